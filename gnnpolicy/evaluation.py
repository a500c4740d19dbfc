"""`evaluate`: score a policy on bodies."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from gnnpolicy import settings
from gnnpolicy.bodies.loading import BodySource, expand
from gnnpolicy.networks.contract import Actor
from gnnpolicy.policy import Policy
from gnnpolicy.runs.run import Run, load_run
from gnnpolicy.sim.simulator import Episode, Simulator
from gnnpolicy.tasks.task import Task
from gnnpolicy.threads import core_count, torch_threads

_MOST_SIMS = 50


def evaluate(
    policy: Policy | Run | str | os.PathLike[str],
    bodies: BodySource | Iterable[BodySource] | None = None,
    *,
    task: str | None = None,
    episodes: int = 10,
    stochastic: bool = False,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """Run whole episodes, and return a row for each body.

    Args:
        policy: a policy, a run or a run's folder.
        bodies: one body or many. By default, those it was trained on.
        task: by default a named body's own, else the run's if it fits, else a general one.
        episodes: per body.
        stochastic: sample actions as in training, instead of taking their mean.
        seed: of the starting states and the samples.

    Returns:
        Dicts with `body`, `task`, `returns`, `return_mean`, `return_std`, and the means of
        `length` (control steps), `distance` and `sideways` (m) and `speed` (m/s), and the number of
        episodes that `fell` or `diverged`.
    """
    episodes = settings.number("episodes", episodes, int, 1, 100_000)
    seed = settings.number("seed", seed, int, 0, 2**32 - 1)
    if not isinstance(policy, Policy):
        policy = (policy if isinstance(policy, Run) else load_run(policy)).policy
    sources = ([] if bodies is None else expand(bodies)) or policy.bodies
    tasks = [policy.task_on(source, task) for source in sources]
    return [score(policy.actor, one, episodes, stochastic, seed, core_count()) for one in tasks]


def score(
    actor: Actor, task: Task, episodes: int, stochastic: bool, seed: int, threads: int
) -> dict[str, Any]:
    """Return one row of `evaluate`."""
    generator = torch.Generator().manual_seed(seed) if stochastic else None
    played: list[Episode] = []
    while len(played) < episodes:
        sims = min(_MOST_SIMS, episodes - len(played))
        played += _first_episodes(
            actor, Simulator([task], sims, (seed, len(played)), threads), generator
        )
    returns = [episode.total for episode in played]
    lengths = np.array([episode.length for episode in played])
    ahead, sideways, _ = (np.array([e.shift for e in played]) @ task.body.home.frame).T
    return {
        "body": task.body.name,
        "task": task.name,
        "returns": returns,
        "return_mean": float(np.mean(returns)),
        "return_std": float(np.std(returns)),
        "length": float(lengths.mean()),
        "distance": float(ahead.mean()),
        "sideways": float(np.abs(sideways).mean()),
        "speed": float(ahead.sum() / (lengths.sum() * task.dt)),
        "fell": int((lengths < task.length).sum()),
        "diverged": sum(bool(episode.diverged) for episode in played),
    }


@torch.no_grad()
@torch_threads(1)
def _first_episodes(
    actor: Actor, simulator: Simulator, generator: torch.Generator | None
) -> list[Episode]:
    """Return each simulation's first episode. Counting later ones would favour the short."""
    policy, observation = actor.on(simulator.topology), simulator.observe()
    first: dict[int, Episode] = {}
    while len(first) < observation.shape[1]:
        distribution = policy(observation)
        step = simulator.step(distribution.sample(generator) if generator else distribution.mean)
        observation = step.observation
        for episode in step.episodes:
            first.setdefault(episode.sim, episode)
    return [first[sim] for sim in sorted(first)]
