"""`Trainer`: collect, update and measure, one iteration at a time."""

import copy
import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch

from gnnpolicy.envs import nests
from gnnpolicy.models.base import Acting, Actor, Critic, Memory
from gnnpolicy.processors import find_device, torch_threads
from gnnpolicy.rl.collectors import Collector
from gnnpolicy.rl.ppo import PPO
from gnnpolicy.rl.storage import Rollout


class Trainer:
    """One rank's part of training. Its state, with the other ranks', is a checkpoint."""

    def __init__(self, collector: Collector, actor: Actor, critic: Critic) -> None:
        self.collector, self.pg, config = collector, collector.pg, collector.config
        self.device = find_device(config.device, self.pg.local_rank)
        # The caller's actor stays on the CPU, where it is scored and bound, and is kept up to date.
        self._callers_actor = actor
        actor, critic = copy.deepcopy((actor, critic))  # together, since they may share a trunk
        self.actor, self.critic = actor.to(self.device), critic.to(self.device)
        self.learners = [
            PPO(*pair, config.learner, collector.generator)
            for pair in zip(self.actor.members(), self.critic.members(), strict=True)
        ]
        self.steps, self.updates, self.seconds = 0, 0, 0.0

    def iterate(self) -> dict[str, Any]:
        """Collect rollouts, learn from them, and return the metrics of all ranks together."""
        began, steps_before = time.perf_counter(), self.steps
        diagnostics = self.learn()
        episodes = self.collector.scores.metrics()
        seconds = time.perf_counter() - began
        self.updates += 1
        self.seconds += seconds
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "steps_per_second": (self.steps - steps_before) / seconds,
            **episodes,
            **diagnostics,
        }

    def learn(self) -> dict[str, float]:
        """Make one update. Return its diagnostics, as means over the learners."""
        collector, measured = self.collector, []
        if not self.steps and not all(n.count for n in self._normalisers()):
            # Without statistics, the first update would see features of wildly different sizes.
            with torch_threads(collector.threads):
                for learner, rollout in self._collect():
                    learner.observe(rollout, self._graph, collector.shard)
        with torch_threads(collector.threads):
            for learner, rollout in self._collect():
                measured.append(learner.update(rollout, self._graph, collector.shard))
            self._callers_actor.load_state_dict(self.actor.state_dict())
        if len(measured) < 2:
            return measured[0] if measured else {}
        return {key: fmean(one[key] for one in measured) for key in measured[0]}

    def _normalisers(self) -> list[Any]:
        return self.actor.normalisers() + self.critic.normalisers()

    @torch.no_grad()
    @torch_threads(1)  # torch's idle threads spin, and would take cores from the physics
    def _collect(self) -> list[tuple[PPO, Rollout]]:
        self.collector.advance()
        graph = self.collector.graph
        self._graph = graph if self.device.type == "cpu" else graph.clone().to(self.device)
        rollouts = self.collector.collect(
            [self._acting(learner.actor) for learner in self.learners]
        )
        pairs = [
            (one, r.to(self.device)) for one, r in zip(self.learners, rollouts, strict=True) if r
        ]
        self.steps += int(self.pg.sum(torch.tensor([sum(r.steps for r in rollouts if r)])))
        return pairs

    def _acting(self, actor: Actor) -> Acting:
        policy = actor.on(self._graph)

        def from_cpu(observation: nests.Nest, memory: Memory = None) -> tuple[Any, Memory]:
            distribution, memory = policy(*nests.move((observation, memory), self.device))
            return distribution.to("cpu"), nests.move(memory, "cpu")

        return policy if self.device.type == "cpu" else from_cpu

    def state_dict(self, ranks: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
        """Return what all ranks have alike, with each one's `own_state()`."""
        return {
            "steps": self.steps,
            "updates": self.updates,
            "seconds": self.seconds,
            "actor": self.actor.state_dict(),
            "critic": self.critic.state_dict(),
            "learners": {str(i): learner.state_dict() for i, learner in enumerate(self.learners)},
            "ranks": {str(rank): state for rank, state in enumerate(ranks)},
        }

    def own_state(self) -> dict[str, Any]:
        """Return what differs between ranks."""
        return self.collector.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`. With another number of ranks, episodes start afresh."""
        self.steps, self.updates, self.seconds = state["steps"], state["updates"], state["seconds"]
        self.actor.load_state_dict(state["actor"])
        self.critic.load_state_dict(state["critic"])
        for i, learner in enumerate(self.learners):
            learner.load_state_dict(state["learners"][str(i)])
        if len(state["ranks"]) == self.pg.size:
            self.collector.load_state_dict(state["ranks"][str(self.pg.rank)])
