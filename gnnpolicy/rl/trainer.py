"""`Trainer`: the training loop. `Trainer.learn` collects a rollout, and then updates."""

import copy
import time
from collections.abc import Sequence
from typing import Any

import torch

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.acting import Acting
from gnnpolicy.rl.collectors import Collector
from gnnpolicy.rl.cuda_graphs import Recorded
from gnnpolicy.rl.episode_stats import mean_of
from gnnpolicy.rl.ppo import PPO
from gnnpolicy.rl.schedules import scheduled
from gnnpolicy.rl.storage import Rollout

Rollouts = Sequence[Rollout | None]
"""One for each learner, on its device. In a game, None is a side that does not learn this time."""
_AVERAGED_SHARE = 10  # the stored policy averages over one in this many of the updates so far


class Trainer:
    """One rank's part of training. Its state, with the other ranks', is a checkpoint.

    Attributes:
        actor: the actor that learns, on `device`, as `critic` is.
        policy: the caller's actor, on the CPU, where it is scored and stored. It is a running
            average of `actor`.
        learners: one `PPO`, or in a game one for each side.
        graph: that of the latest rollout, on `device`.
        steps: control steps so far, over all ranks.
    """

    graph: GraphBatch

    def __init__(self, collector: Collector, actor: Actor, critic: Critic) -> None:
        self.collector = collector
        self.pg = collector.pg
        self.device = collector.device
        self.policy = actor
        self._averaging = collector.config.learner.averaging
        actor, critic = copy.deepcopy((actor, critic))  # together, since they may share a trunk
        self.actor = actor.to(self.device)
        self.critic = critic.to(self.device)
        self.learners = self._make_learners()
        self._acting: Acting = self.actor
        if self.device.type != "cpu" and actor.is_recordable:
            self._acting = Recorded(self.actor, self.device)
        self._host_graph: GraphBatch | None = None
        self.steps = 0
        self.updates = 0
        self.seconds = 0.0

    def _make_learners(self) -> list[PPO]:
        collector = self.collector
        return [PPO(self.actor, self.critic, collector.config.learner, collector.generator)]

    def learn(self) -> dict[str, float]:
        """Collect a rollout and make one update. Return the update's diagnostics."""
        with torch_threads(self.collector.threads):
            if not self.steps:
                self._prime_normalisers()
            rollouts = self.collect()
            diagnostics = self.update(rollouts)
            self._average_policy()
        return diagnostics

    @torch_threads(1)  # torch's idle threads spin, and would take cores from the physics
    def collect(self) -> Rollouts:
        """Run the actor in this rank's simulations."""
        self.collector.advance()
        if self.collector.graph is not self._host_graph:
            self._host_graph = self.collector.graph
            self.graph = self._host_graph
            if self.device.type != "cpu":
                self.graph = self.graph.clone().to(self.device)
        rollout = self.collector.collect(self._acting, self.graph)
        self.steps += int(self.pg.sum(torch.tensor([rollout.steps])))
        return [rollout.to(self.device)]

    def update(self, rollouts: Rollouts) -> dict[str, float]:
        """Let each learner learn from its rollout, and return their mean diagnostics."""
        config = self.collector.config.learner
        # Only gamma's schedule reads the length, which costs an exchange between the ranks.
        episode_length = self.collector.episode_length() if config.gamma_halving else 0.0
        for learner in self.learners:
            learner.config = scheduled(config, self.updates, episode_length)
        diagnostics = [
            learner.update(rollout, self.graph, self.collector.shard)
            for learner, rollout in zip(self.learners, rollouts, strict=True)
            if rollout
        ]
        return diagnostics[0] if len(diagnostics) == 1 else mean_of(diagnostics)

    def iterate(self) -> dict[str, Any]:
        """Time a call of `learn`, and return a row of metrics, over all ranks."""
        start_time = time.perf_counter()
        steps_before = self.steps
        diagnostics = self.learn()
        episode_metrics = self.collector.metrics()
        seconds = time.perf_counter() - start_time
        self.updates += 1
        self.seconds += seconds
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "steps_per_second": (self.steps - steps_before) / seconds,
            **episode_metrics,
            **diagnostics,
        }

    def _prime_normalisers(self) -> None:
        """Spend a rollout on the inputs' statistics, unless the networks came with some.

        Without them, the first update would see features of very different sizes.
        """
        normalisers = self.actor.normalisers() + self.critic.normalisers()
        if all(normaliser.count for normaliser in normalisers):
            return
        for learner, rollout in zip(self.learners, self.collect(), strict=True):
            if rollout:
                learner.update_normalisers(rollout, self.graph, self.collector.shard)

    def _average_policy(self) -> None:
        """Move `policy` toward `actor`: policy += rate * (actor - policy)."""
        rate = averaging_rate(self.updates, self._averaging)
        learned = self.actor.state_dict()
        if rate == 1:
            self.policy.load_state_dict(learned)
            return
        for name, average in self.policy.state_dict().items():
            latest = learned[name].cpu()
            average.copy_(average.lerp(latest, rate) if average.is_floating_point() else latest)

    def state_dict(self, ranks: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
        """Return what all ranks have alike, with the state of each one's collector."""
        actors = {"actor": self.actor}
        if self._averaging > 1 or self.collector.config.learner.keep_start:
            actors = {"actor": self.policy, "learning_actor": self.actor}
        return {
            "steps": self.steps,
            "updates": self.updates,
            "seconds": self.seconds,
            **{name: actor.state_dict() for name, actor in actors.items()},
            "critic": self.critic.state_dict(),
            "learners": {str(i): learner.state_dict() for i, learner in enumerate(self.learners)},
            "ranks": {str(rank): state for rank, state in enumerate(ranks)},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`. With another number of ranks, episodes start afresh."""
        self.steps = state["steps"]
        self.updates = state["updates"]
        self.seconds = state["seconds"]
        self.policy.load_state_dict(state["actor"])
        self.actor.load_state_dict(state.get("learning_actor", state["actor"]))
        self.critic.load_state_dict(state["critic"])
        for index, learner_state in state["learners"].items():  # a saved policy has none
            self.learners[int(index)].load_state_dict(learner_state)
        if len(state["ranks"]) == self.pg.size:
            self.collector.load_state_dict(state["ranks"][str(self.pg.rank)])


def averaging_rate(updates: int, longest: int) -> float:
    """Return the newest weights' share of an average over a tenth of the updates, or `longest`."""
    return 1 / min(1 + updates / _AVERAGED_SHARE, longest)
