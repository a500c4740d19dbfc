"""`Trainer`: collect, update and measure, one iteration at a time."""

import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch

from gnnpolicy.config import Config
from gnnpolicy.learning.ppo import PPO
from gnnpolicy.learning.rollout import Rollout, collect
from gnnpolicy.networks.contract import Actor, Critic
from gnnpolicy.sim.simulator import Simulator
from gnnpolicy.tasks.task import Task
from gnnpolicy.threads import core_count, torch_threads

_RECENT_EPISODES = 32


class Trainer:
    """All that changes during training, and so all that a checkpoint holds."""

    def __init__(self, tasks: Sequence[Task], actor: Actor, critic: Critic, config: Config) -> None:
        self.config, self.actor, self.critic = config, actor, critic
        self.threads = config.threads or core_count()
        self.sims = sims_per_body(config, len(tasks))
        self.simulator = Simulator(
            tasks, self.sims, config.seed, self.threads, config.sensors, config.task.random
        )
        self.generator = torch.Generator().manual_seed(config.seed)
        self.learner = PPO(actor, critic, config.learner, self.generator)
        self.steps, self.updates, self.seconds = 0, 0, 0.0
        self._recent: list[list[list[float]]] = [[] for _ in tasks]

    def iterate(self) -> dict[str, Any]:
        """Collect a rollout, learn from it, and return the metrics."""
        began, steps_before = time.perf_counter(), self.steps
        if not self.actor.normaliser.count:
            # Without statistics, the first update would see features of wildly different sizes.
            with torch_threads(self.threads):
                self.learner.observe(self._collect())
        rollout = self._collect()
        with torch_threads(self.threads):
            diagnostics = self.learner.update(rollout, self.simulator.topology)
        seconds = time.perf_counter() - began
        self.updates += 1
        self.seconds += seconds
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "steps_per_second": (self.steps - steps_before) / seconds,
            **self._episode_metrics(),
            "episodes": len(rollout.episodes),
            "diverged": sum(bool(episode.diverged) for episode in rollout.episodes),
            **diagnostics,
        }

    @torch.no_grad()
    @torch_threads(1)  # torch's idle threads spin, and would take cores from the physics
    def _collect(self) -> Rollout:
        policy = self.actor.on(self.simulator.topology)
        rollout = collect(self.simulator, policy, self.config.learner.horizon, self.generator)
        self.steps += rollout.reward.numel()
        for episode in rollout.episodes:
            recent = self._recent[episode.group]
            recent.append([episode.total, episode.length])
            del recent[:-_RECENT_EPISODES]
        return rollout

    def _episode_metrics(self) -> dict[str, float]:
        """Average each body's latest episodes, or until one ends those under way."""
        returns, lengths = [], []
        for world, recent in zip(self.simulator.worlds, self._recent, strict=True):
            returns.append(fmean([total for total, _ in recent] or world.returns))
            lengths.append(fmean([length for _, length in recent] or world.state.steps))
        metrics = {"return": fmean(returns), "length": fmean(lengths)}
        if len(returns) > 1:
            names = distinct([world.task.body.name for world in self.simulator.worlds])
            metrics |= {f"return/{n}": value for n, value in zip(names, returns, strict=True)}
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "updates": self.updates,
            "seconds": self.seconds,
            "recent": self._recent,
            "actor": self.actor.state_dict(),
            "critic": self.critic.state_dict(),
            "learner": self.learner.state_dict(),
            "simulator": self.simulator.state_dict(),
            "generator": self.generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.updates, self.seconds = state["steps"], state["updates"], state["seconds"]
        self._recent = state["recent"]
        self.actor.load_state_dict(state["actor"])
        self.critic.load_state_dict(state["critic"])
        self.learner.load_state_dict(state["learner"])
        self.simulator.load_state_dict(state["simulator"])
        self.generator.set_state(state["generator"])


def sims_per_body(config: Config, bodies: int) -> int:
    """Share the simulations out evenly, rounding up."""
    return -(-config.learner.sims // bodies)


def distinct(names: Sequence[str]) -> list[str]:
    """Return the names, with a position added to any that has come before."""
    return [f"{name}#{i}" if name in names[:i] else name for i, name in enumerate(names)]
