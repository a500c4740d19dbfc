"""The policies that drive a trial's bodies: one that all share, or one for each body."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple, dataclass, fields, replace
from typing import Any, NamedTuple

import torch

from gnnpolicy.config.usercode import UserCode
from gnnpolicy.evolution.evaluation.rollout_stats import RolloutStats
from gnnpolicy.evolution.evaluation.trial_env import TrialCollector
from gnnpolicy.evolution.selection.truncation import Generation
from gnnpolicy.evolution.spaces.space import Genome
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.node_networks import DescriptorActor
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.models.transfer import inherit
from gnnpolicy.policies.joints.sizing import with_rows_for
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl.distributed import ALONE, ProcessGroup, partition
from gnnpolicy.rl.episode_stats import mean_of
from gnnpolicy.rl.trainer import Trainer
from gnnpolicy.robots.body import Body
from gnnpolicy.runs.checkpoint import decode, encode
from gnnpolicy.runs.run import Run
from gnnpolicy.tasks.task import TensorTask

_NETWORK_KEYS = ("actor", "critic")


@dataclass(frozen=True)
class ActorCritic:
    """The networks that drive a body. The last three fields are for a body that has its own."""

    actor: Actor
    critic: Critic
    model_spec: ModelSpec
    lr: float = 0.0
    learner_state: dict[str, Any] | None = None
    """The state of an optimiser that fits these networks, if there is one."""
    is_trained: bool = False
    """Whether the weights have learned anything, so that a fresh optimiser must warm up."""

    def state_dict(self) -> dict[str, Any]:
        return {
            "actor": self.actor.state_dict(),
            "critic": self.critic.state_dict(),
            "layout": asdict(self.model_spec),
            "rate": self.lr,
            "learner": self.learner_state,
        }

    def parameter_shapes(self) -> list[torch.Size]:
        return [weight.shape for weight in (*self.actor.parameters(), *self.critic.parameters())]


class TrialOutcome(NamedTuple):
    """A generation's trial, over all ranks."""

    stats: list[RolloutStats]
    """For each body."""
    steps: int
    metrics: dict[str, float]
    """The learner's diagnostics."""


class SharedPolicy:
    """One actor and one critic, trained on the whole population in one batch."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        self._config = run.config
        self._pg = pg
        self._collector = TrialCollector(run.config, pg)
        self._trainer = Trainer(self._collector, *run.networks())
        self._networks = ActorCritic(run.policy.actor, self._trainer.critic, run.policy.model_spec)
        if run.init:
            self._trainer.learners[0].start_warmup()

    def train(
        self,
        generation: Generation,
        task_of: Callable[[Genome], TensorTask],
        updates: int,
        noise_scale: float,
    ) -> TrialOutcome:
        """Run a generation's trial, learning all the while."""
        config = self._config
        trainer = self._trainer
        steps_before = trainer.steps
        population = len(generation.ids)
        shard = partition(self._pg, generation.node_counts, config.learner.sims, population)
        tasks = [task_of(generation.genomes[index]) for index in shard.bodies]
        env = self._collector.begin_trial(tasks, shard, [generation.number])
        if isinstance(trainer.actor, DescriptorActor):
            trainer.actor.fix_noise(config.network.log_std + math.log(noise_scale))
        metrics = [trainer.learn() for _ in range(updates)]
        local_stats = dict(zip(shard.bodies, env.rollout_stats(), strict=True))
        stats = _sum_over_ranks(self._pg, local_stats, population)
        return TrialOutcome(stats, trainer.steps - steps_before, mean_of(metrics))

    def of(self, candidate_id: int | None) -> ActorCritic:
        """Return the networks that drive a candidate."""
        return self._networks

    def state_dict(self) -> dict[str, Any]:
        """Return all but the weights, which a checkpoint holds as the run's policy."""
        state = self._trainer.state_dict()
        return {key: value for key, value in state.items() if key not in _NETWORK_KEYS}

    def load_state_dict(self, state: dict[str, Any], checkpoint: dict[str, Any]) -> None:
        self._trainer.load_state_dict(state | {key: checkpoint[key] for key in _NETWORK_KEYS})


class PerRobotPolicies:
    """An actor and a critic for each body. The method says what children and survivors keep."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        self._config = run.config
        self._code = code
        self._pg = pg
        self._initial = ActorCritic(*run.networks(), run.policy.model_spec, run.config.learner.lr)
        self._has_init = bool(run.init)
        self._living: dict[int, ActorCritic] = {}
        """By the candidate's id."""

    def train(
        self,
        generation: Generation,
        task_of: Callable[[Genome], TensorTask],
        updates: int,
        noise_scale: float,
    ) -> TrialOutcome:
        """Train each body alone. The ranks share the bodies out, and then exchange the weights.

        These policies learn their action noise, so `noise_scale` does not apply.
        """
        pg = self._pg
        population = len(generation.ids)
        local_stats = {}
        trained = {}
        metrics = []
        steps = 0
        for index in range(pg.rank, population, pg.size):
            candidate_id = generation.ids[index]
            parent_id = generation.parents[index]
            task = task_of(generation.genomes[index])
            start = self.starting_policy(task.body, candidate_id, parent_id, generation.number)
            collector = TrialCollector(self._config, ALONE)
            collector.threads = max(1, collector.threads // pg.local_size)
            shard = partition(ALONE, [1], self._config.learner.sims, 1)
            env = collector.begin_trial([task], shard, [generation.number, candidate_id])
            trainer = _make_trainer(collector, start)
            metrics += [trainer.learn() for _ in range(updates)]
            [local_stats[index]] = env.rollout_stats()
            steps += trainer.steps
            [learner] = trainer.learners
            end = ActorCritic(
                trainer.actor, trainer.critic, start.model_spec, learner.lr, learner.state_dict()
            )
            trained[str(candidate_id)] = end.state_dict()
        self.load_state_dict(self._merge_over_ranks(trained))
        stats = _sum_over_ranks(pg, local_stats, population)
        return TrialOutcome(stats, int(pg.sum(torch.tensor([steps]))), mean_of(metrics))

    def _merge_over_ranks(self, states: dict[str, Any]) -> dict[str, Any]:
        if self._pg.size == 1:
            return states
        for part in self._pg.gather(encode(states)):
            states |= decode(part)
        return decode(self._pg.broadcast(encode(states)))

    def starting_policy(
        self, body: Body, candidate_id: int, parent_id: int | None, generation: int
    ) -> ActorCritic:
        """Return the networks that a body begins a generation with."""
        method = self._config.search.method
        if candidate_id in self._living and method != "ess":
            return self._living[candidate_id]
        seed = hash((self._config.seed, generation, candidate_id)) % 2**32
        child = self._fresh_policy(body, seed)
        if method == "nge" and parent_id is not None:
            parent = self._living[parent_id]
        elif self._has_init and generation == 0:
            parent = self._initial
        else:
            return child
        inherit(child.actor, parent.actor)
        inherit(child.critic, parent.critic)
        optimiser_fits = child.parameter_shapes() == parent.parameter_shapes()
        learner_state = parent.learner_state if optimiser_fits else None
        return replace(child, lr=parent.lr, learner_state=learner_state, is_trained=True)

    def _fresh_policy(self, body: Body, seed: int) -> ActorCritic:
        config = self._config
        model_spec = with_rows_for(config.network, self._initial.model_spec.for_body(body), body)
        actor, critic = make_networks(config.network, model_spec, seed, self._code)
        return ActorCritic(actor, critic, model_spec, config.learner.lr)

    def of(self, candidate_id: int | None) -> ActorCritic:
        """Return the networks that drive a candidate, or for None the untrained ones."""
        return self._initial if candidate_id is None else self._living[candidate_id]

    def state_dict(self) -> dict[str, Any]:
        return {str(number): policy.state_dict() for number, policy in self._living.items()}

    def load_state_dict(
        self, state: dict[str, Any], checkpoint: dict[str, Any] | None = None
    ) -> None:
        self._living = {int(key): self._restore(int(key), saved) for key, saved in state.items()}

    def _restore(self, candidate_id: int, saved: dict[str, Any]) -> ActorCritic:
        model_spec = ModelSpec(**saved["layout"])
        if known := self._living.get(candidate_id):
            actor, critic = copy.deepcopy((known.actor, known.critic))
        else:
            actor, critic = make_networks(self._config.network, model_spec, 0, self._code)
        actor.load_state_dict(saved["actor"])
        critic.load_state_dict(saved["critic"])
        learner_state = saved["learner"]
        return ActorCritic(actor, critic, model_spec, saved["rate"], learner_state, is_trained=True)


def _make_trainer(collector: TrialCollector, policy: ActorCritic) -> Trainer:
    """Return a trainer that goes on with a policy's optimiser and learning rate."""
    trainer = Trainer(collector, policy.actor, policy.critic)
    [learner] = trainer.learners
    if policy.learner_state:
        # The children of one parent share this state, so each gets a copy.
        learner.load_state_dict(decode(encode(policy.learner_state)))
    elif policy.is_trained:
        learner.start_warmup()
    learner.lr = policy.lr
    return trainer


def _sum_over_ranks(
    pg: ProcessGroup, local_stats: Mapping[int, RolloutStats], population: int
) -> list[RolloutStats]:
    """Return every body's stats, from each rank's stats by the body's index."""
    table = torch.zeros(population, len(fields(RolloutStats)), dtype=torch.float64)
    for index, stats in local_stats.items():
        table[index] = torch.tensor(astuple(stats), dtype=torch.float64)
    return [RolloutStats(*row) for row in pg.sum(table).tolist()]
