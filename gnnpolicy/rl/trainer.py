"""`Trainer`: collect, update and measure, one iteration at a time."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState
from gnnpolicy.processors import find_device, torch_threads
from gnnpolicy.rl.acting import Acting
from gnnpolicy.rl.collectors import Collector
from gnnpolicy.rl.ppo import PPO
from gnnpolicy.rl.storage import move


def averaging_rate(updates: int, most: int) -> float:
    """Return the newest weights' share of an average over a tenth of the updates, or `most`."""
    return 1 / min(1 + updates / 10, most)


class Trainer:
    """One rank's part of training. Its state, with the other ranks', is a checkpoint."""

    def __init__(self, collector: Collector, actor: Actor, critic: Critic) -> None:
        self.collector, self.pg, config = collector, collector.pg, collector.config
        self.device = find_device(config.device, self.pg.local_rank)
        self.policy = actor
        """The caller's actor, on the CPU, where it is scored. It follows the one that learns."""
        self._averaging = config.learner.averaging
        actor, critic = copy.deepcopy((actor, critic))  # together, since they may share a trunk
        self.actor, self.critic = actor.to(self.device), critic.to(self.device)
        self.learners = self._make_learners()
        self.steps, self.updates, self.seconds = 0, 0, 0.0

    def iterate(self) -> dict[str, Any]:
        """Collect rollouts, learn from them, and return the metrics of all ranks together."""
        began, steps_before = time.perf_counter(), self.steps
        diagnostics = self.learn()
        episodes = self.collector.metrics()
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
        """Collect a rollout and make one update. Return its diagnostics."""
        normalisers = self.actor.normalisers() + self.critic.normalisers()
        with torch_threads(self.collector.threads):
            if not self.steps and not all(normaliser.count for normaliser in normalisers):
                # Without statistics, the first update would see features of wildly different sizes.
                self._feed(PPO.observe)
            diagnostics = self._feed(PPO.update)
            self._follow()
        return diagnostics

    def _follow(self) -> None:
        rate, learned = averaging_rate(self.updates, self._averaging), self.actor.state_dict()
        if rate == 1:
            self.policy.load_state_dict(learned)
            return
        for name, held in self.policy.state_dict().items():
            new = learned[name].cpu()
            held.copy_(held.lerp(new, rate) if held.is_floating_point() else new)

    def _make_learners(self) -> list[PPO]:
        collector = self.collector
        return [PPO(self.actor, self.critic, collector.config.learner, collector.generator)]

    def _feed(self, method: Callable[..., Any]) -> Any:
        """Collect a rollout, and give it to a method of the learner."""
        collector, device = self.collector, self.device
        with torch_threads(1):  # torch's idle threads spin, and would take cores from the physics
            collector.advance()
            graph = collector.graph if device.type == "cpu" else collector.graph.clone().to(device)
            rollout = collector.collect(self._from_cpu(self.actor, graph))
        self.steps += int(self.pg.sum(torch.tensor([rollout.steps])))
        return method(self.learners[0], rollout.to(device), graph, collector.shard)

    def _from_cpu(self, actor: Actor, graph: GraphBatch) -> Acting:
        """Return the actor as the simulations, which are on the CPU, must call it."""

        def carried(observation: Any, _: GraphBatch, memory: HiddenState = None) -> Acted:
            observation, memory = move((observation, memory), self.device)
            return move(actor(observation, graph, memory), "cpu")

        return actor if self.device.type == "cpu" else carried

    def state_dict(self, ranks: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
        """Return what all ranks have alike, with the state of each one's collector."""
        actors = {"actor": self.actor}
        if self._averaging > 1:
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
        self.steps, self.updates, self.seconds = state["steps"], state["updates"], state["seconds"]
        self.policy.load_state_dict(state["actor"])
        self.actor.load_state_dict(state.get("learning_actor", state["actor"]))
        self.critic.load_state_dict(state["critic"])
        for index, learner in state["learners"].items():  # a saved policy has none
            self.learners[int(index)].load_state_dict(learner)
        if len(state["ranks"]) == self.pg.size:
            self.collector.load_state_dict(state["ranks"][str(self.pg.rank)])
