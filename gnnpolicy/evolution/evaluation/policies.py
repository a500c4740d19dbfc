"""The controllers that try bodies out: one that all share, or one for each species."""

import copy
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from gnnpolicy.config.usercode import UserCode
from gnnpolicy.evolution.evaluation.trial_env import RolloutStats, TrialCollector
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.node_networks import DescriptorActor
from gnnpolicy.models.spec import PUBLISHED, ModelSpec, spec_of
from gnnpolicy.models.transfer import inherit
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl.distributed import ALONE, ProcessGroup, partition
from gnnpolicy.rl.episode_stats import mean_of
from gnnpolicy.rl.trainer import Trainer
from gnnpolicy.runs.checkpoint import decode, encode
from gnnpolicy.runs.run import Run
from gnnpolicy.tasks.task import Task


@dataclass(frozen=True)
class Generation:
    """A generation's trial, as rank 0 announces it. The lists have an entry for each body."""

    number: int
    updates: int
    noise: float
    ids: list[int]
    parents: list[int | None]
    genomes: list[Any]
    nodes: list[int]

    @staticmethod
    def broadcast(own: "Generation | None", pg: ProcessGroup) -> "Generation":
        """Return rank 0's generation on every rank."""
        content = json.dumps(asdict(own)).encode() if own else b""
        return Generation(**json.loads(pg.broadcast(content) if pg.size > 1 else content))


@dataclass(frozen=True)
class ActorCritic:
    """The networks that drive a body."""

    actor: Actor
    critic: Critic
    model_spec: ModelSpec
    rate: float = 0.0
    """A species' learning rate."""
    learner: dict[str, Any] | None = None
    """The state of a species' optimiser, if it has one that fits these networks."""
    taught: bool = False
    """Whether the weights have learned anything, which a fresh optimiser could wreck."""

    def state_dict(self) -> dict[str, Any]:
        weights = {"actor": self.actor.state_dict(), "critic": self.critic.state_dict()}
        return weights | {
            "layout": asdict(self.model_spec),
            "rate": self.rate,
            "learner": self.learner,
        }


Outcome = tuple[Tensor, int, dict[str, float]]
"""Over all ranks: each body's `RolloutStats`, the steps, and the learner's diagnostics."""


class Shared:
    """One actor and one critic, trained on the whole population in one batch."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        self._config, self._pg = run.config, pg
        self._collector = TrialCollector(run.config, pg)
        self._trainer = Trainer(self._collector, *run.networks())
        self._own = ActorCritic(run.policy.actor, self._trainer.critic, run.policy.model_spec)
        if run.init:
            self._trainer.learners[0].start_warmup()

    def train(self, generation: Generation, task_of: Callable[[Any], Task]) -> Outcome:
        """Run a generation's trial, learning all the while."""
        config, trainer, before = self._config, self._trainer, self._trainer.steps
        shard = partition(self._pg, generation.nodes, config.learner.sims, len(generation.ids))
        tasks = [task_of(generation.genomes[place]) for place in shard.bodies]
        trial = self._collector.begin(tasks, shard, [generation.number])
        if isinstance(trainer.actor, DescriptorActor):
            trainer.actor.fix_noise(config.network.log_std + math.log(generation.noise))
        measured = [trainer.learn() for _ in range(generation.updates)]
        stats = _blank_stats(generation)
        stats[shard.bodies] = torch.from_numpy(trial.rollout_stats())
        return self._pg.sum(stats), trainer.steps - before, mean_of(measured)

    def of(self, candidate: int | None) -> ActorCritic:
        """Return a candidate's controller."""
        return self._own

    def state_dict(self) -> dict[str, Any]:
        state = self._trainer.state_dict()
        return {key: value for key, value in state.items() if key not in ("actor", "critic")}

    def load_state_dict(self, state: dict[str, Any], checkpoint: dict[str, Any]) -> None:
        self._trainer.load_state_dict(state | {key: checkpoint[key] for key in ("actor", "critic")})


class Species:
    """A controller for each body. The method says what children and survivors take over."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        self._config, self._code, self._pg = run.config, code, pg
        self._first = ActorCritic(*run.networks(), run.policy.model_spec, run.config.learner.lr)
        self._has_init = bool(run.init)
        self._living: dict[int, ActorCritic] = {}

    def train(self, generation: Generation, task_of: Callable[[Any], Task]) -> Outcome:
        """Train each species alone. The ranks share them out, and then exchange the weights."""
        pg, stats, steps = self._pg, _blank_stats(generation), 0
        trained, measured = {}, []
        for place in range(pg.rank, len(generation.ids), pg.size):
            number, task = generation.ids[place], task_of(generation.genomes[place])
            own = self.heir(task, number, generation.parents[place], generation.number)
            collector = TrialCollector(self._config, ALONE)
            collector.threads = max(1, collector.threads // pg.local_size)
            shard = partition(ALONE, [1], self._config.learner.sims, 1)
            trial = collector.begin([task], shard, [generation.number, number])
            trainer = Trainer(collector, own.actor, own.critic)
            [learner] = trainer.learners
            if own.learner:
                learner.load_state_dict(decode(encode(own.learner)))  # a copy: siblings share it
            elif own.taught:
                learner.start_warmup()
            learner.lr = own.rate
            measured += [trainer.learn() for _ in range(generation.updates)]
            stats[place] = torch.from_numpy(trial.rollout_stats()[0])
            steps += trainer.steps
            networks = trainer.actor, trainer.critic
            after = ActorCritic(*networks, own.model_spec, learner.lr, learner.state_dict())
            trained[str(number)] = after.state_dict()
        for part in pg.gather(encode(trained)) if pg.size > 1 else ():
            trained |= decode(part)
        self.load_state_dict(decode(pg.broadcast(encode(trained))) if pg.size > 1 else trained)
        return pg.sum(stats), int(pg.sum(torch.tensor([steps]))), mean_of(measured)

    def heir(self, task: Task, number: int, parent: int | None, generation: int) -> ActorCritic:
        """Return the controller that a body begins a generation with."""
        config, method = self._config, self._config.search.method
        if number in self._living and method != "ess":
            return self._living[number]
        own = self._first.model_spec
        model_spec = replace(
            spec_of(task.body), layer=own.layer, network=own.network, probe=own.probe
        )
        model_spec = (
            model_spec.with_joints([task.body]) if config.network.kind in PUBLISHED else model_spec
        )
        seed = hash((config.seed, generation, number)) % 2**32
        networks = make_networks(config.network, model_spec, seed, self._code)
        elder = self._first if self._has_init and not generation else None
        if method == "nge" and parent is not None:
            elder = self._living[parent]
        for new, old in zip(networks, (elder.actor, elder.critic), strict=True) if elder else ():
            inherit(new, old)
        if not elder:
            return ActorCritic(*networks, model_spec, config.learner.lr)
        learner = (
            elder.learner if _shapes(*networks) == _shapes(elder.actor, elder.critic) else None
        )
        return ActorCritic(*networks, model_spec, elder.rate, learner, taught=True)

    def of(self, candidate: int | None) -> ActorCritic:
        """Return a candidate's controller."""
        return self._first if candidate is None else self._living[candidate]

    def state_dict(self) -> dict[str, Any]:
        return {str(number): one.state_dict() for number, one in self._living.items()}

    def load_state_dict(self, state: dict[str, Any], checkpoint: Any = None) -> None:
        known, self._living = self._living, {}
        for number in map(int, state):
            own = state[str(number)]
            model_spec, config = ModelSpec(**own["layout"]), self._config.network
            actor, critic = (
                copy.deepcopy((known[number].actor, known[number].critic))
                if number in known
                else make_networks(config, model_spec, 0, self._code)
            )
            actor.load_state_dict(own["actor"])
            critic.load_state_dict(own["critic"])
            learning = own["rate"], own.get("learner")
            self._living[number] = ActorCritic(actor, critic, model_spec, *learning, taught=True)


def _shapes(*networks: torch.nn.Module) -> list[torch.Size]:
    return [weight.shape for network in networks for weight in network.parameters()]


def _blank_stats(generation: Generation) -> Tensor:
    return torch.zeros(len(generation.ids), len(fields(RolloutStats)), dtype=torch.float64)
