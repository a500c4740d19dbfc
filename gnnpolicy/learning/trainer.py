"""`Trainer`: collect, update and measure, one iteration at a time."""

import copy
import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from gnnpolicy.config import Config
from gnnpolicy.learning.ppo import PPO
from gnnpolicy.learning.rollout import Rollout, collect
from gnnpolicy.learning.team import ALONE, Team, deal
from gnnpolicy.networks.contract import Actor, Critic
from gnnpolicy.processors import core_count, find_device, torch_threads
from gnnpolicy.sim.simulator import Simulator
from gnnpolicy.tasks.task import Task

_RECENT_EPISODES = 32


class Trainer:
    """One rank's part of training. Its state, with the other ranks', is a checkpoint."""

    def __init__(
        self,
        tasks: Sequence[Task],
        actor: Actor,
        critic: Critic,
        config: Config,
        team: Team = ALONE,
    ) -> None:
        self.tasks, self.config, self.team = tasks, config, team
        self.threads = max(1, (config.threads or core_count()) // team.local_size)
        self.device = find_device(config.device, team.local_rank)
        self.share = deal(team, [len(task.body.nodes) for task in tasks], config.learner.sims)
        self._names = distinct([task.body.name for task in tasks])
        own = [tasks[body] for body in self.share.bodies]
        for_physics, for_torch = np.random.SeedSequence([config.seed, team.rank]).generate_state(2)
        self.simulator = Simulator(
            own, self.share.sims, for_physics, self.threads, config.sensors, config.task.random
        )
        for world in self.simulator.worlds:
            world.stagger()
        self.generator = torch.Generator().manual_seed(int(for_torch))
        self.topology = self.simulator.topology.clone().to(self.device)
        # The caller's actor stays on the CPU, where it is scored and bound, and is kept up to date.
        self._callers_actor = actor
        self.actor, self.critic = copy.deepcopy(actor).to(self.device), critic.to(self.device)
        self.learner = PPO(self.actor, self.critic, config.learner, self.generator, self.share)
        self.steps, self.updates, self.seconds = 0, 0, 0.0
        self._recent: list[list[list[float]]] = [[] for _ in own]

    def iterate(self) -> dict[str, Any]:
        """Collect a rollout, learn from it, and return the metrics of all ranks together."""
        began, steps_before = time.perf_counter(), self.steps
        if not self.actor.normaliser.count:
            # Without statistics, the first update would see features of wildly different sizes.
            with torch_threads(self.threads):
                self.learner.observe(self._collect())
        rollout = self._collect()
        with torch_threads(self.threads):
            diagnostics = self.learner.update(rollout, self.topology)
            self._callers_actor.load_state_dict(self.actor.state_dict())
            episodes = self._episode_metrics(rollout)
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

    @torch.no_grad()
    @torch_threads(1)  # torch's idle threads spin, and would take cores from the physics
    def _collect(self) -> Rollout:
        policy, horizon = self.actor.on(self.topology), self.config.learner.horizon
        rollout = collect(
            self.simulator, lambda x: policy(x.to(self.device)).to("cpu"), horizon, self.generator
        )
        self.steps += horizon * self.share.total_sims
        kept = (
            _RECENT_EPISODES if self.share.whole_bodies else -(-_RECENT_EPISODES // self.team.size)
        )
        for episode in rollout.episodes:
            recent = self._recent[episode.group]
            recent.append([episode.total, episode.length])
            del recent[:-kept]
        return rollout.to(self.device)

    def _episode_metrics(self, rollout: Rollout) -> dict[str, float]:
        """Average each body's latest episodes, or until one ends those under way."""
        sums = np.zeros((len(self._names), 8))
        for group, world in enumerate(self.simulator.worlds):
            ended = [episode for episode in rollout.episodes if episode.group == group]
            recent = self._recent[group]
            sums[self.share.bodies[group]] = (
                *(*np.reshape(recent, (-1, 2)).sum(axis=0), len(recent)),
                *(world.returns.sum(), world.state.steps.sum(), world.state.sims),
                *(len(ended), sum(episode.diverged for episode in ended)),
            )
        latest, going, counts = np.split(self.team.sum(torch.from_numpy(sums)).numpy(), [3, 6], 1)
        shown = np.where(latest[:, 2:] > 0, latest, going)
        returns, lengths = (shown[:, :2] / shown[:, 2:]).T.tolist()
        metrics = {"return": fmean(returns), "length": fmean(lengths)}
        if len(returns) > 1:
            metrics |= {f"return/{n}": value for n, value in zip(self._names, returns, strict=True)}
        return metrics | {"episodes": int(counts[:, 0].sum()), "diverged": int(counts[:, 1].sum())}

    def state_dict(self, ranks: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
        """Return what all ranks have alike, with each one's `own_state()`."""
        return {
            "steps": self.steps,
            "updates": self.updates,
            "seconds": self.seconds,
            "actor": self.actor.state_dict(),
            "critic": self.critic.state_dict(),
            "learner": self.learner.state_dict(),
            "ranks": {str(rank): state for rank, state in enumerate(ranks)},
        }

    def own_state(self) -> dict[str, Any]:
        """Return what differs between ranks."""
        return {
            "recent": self._recent,
            "simulator": self.simulator.state_dict(),
            "generator": self.generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`. With another number of ranks, episodes start afresh."""
        self.steps, self.updates, self.seconds = state["steps"], state["updates"], state["seconds"]
        self.actor.load_state_dict(state["actor"])
        self.critic.load_state_dict(state["critic"])
        self.learner.load_state_dict(state["learner"])
        if len(state["ranks"]) == self.team.size:
            own = state["ranks"][str(self.team.rank)]
            self._recent = own["recent"]
            self.simulator.load_state_dict(own["simulator"])
            self.generator.set_state(own["generator"])


def distinct(names: Sequence[str]) -> list[str]:
    """Return the names, with a position added to any that has come before."""
    return [f"{name}#{i}" if name in names[:i] else name for i, name in enumerate(names)]
