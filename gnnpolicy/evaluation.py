"""`evaluate`: score a policy on bodies."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from gnnpolicy import settings
from gnnpolicy.bodies.loading import BodySource, expand
from gnnpolicy.config import RandomConfig
from gnnpolicy.errors import Error
from gnnpolicy.networks.contract import Actor
from gnnpolicy.policy import Policy
from gnnpolicy.processors import core_count, torch_threads
from gnnpolicy.runs.run import PolicySource, as_policy
from gnnpolicy.sim.simulator import Episode, Simulator
from gnnpolicy.sim.variation import NOMINAL
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.tasks.task import Task

_MOST_SIMS = 50


def evaluate(
    policy: PolicySource,
    bodies: BodySource | Iterable[BodySource] | None = None,
    *,
    task: TaskChoice = None,
    episodes: int = 10,
    stochastic: bool = False,
    seed: int = 0,
    config: settings.ConfigSource = None,
) -> list[dict[str, Any]]:
    """Run whole episodes, and return a row for each body.

    Args:
        policy: a policy, a run or a run's folder.
        bodies: one body or many. By default, those it was trained on.
        task: by default a named body's own, else the run's if it fits, else a general one.
        episodes: per body.
        stochastic: sample actions as in training, instead of taking their mean.
        seed: of the starting states and the samples.
        config: a TOML path or a nested dict of `body` and `task` settings to use instead of the
            run's. Randomisation is off unless it is given here.

    Returns:
        Dicts with `body`, `task`, `returns`, `return_mean`, `return_std`, and the means of
        `length` (control steps), `distance` and `sideways` (m) and `speed` (m/s), and the number of
        episodes that `fell` or `diverged`. For `reach`, `misses` lists each episode's last distance
        from the target (m).
    """
    episodes = settings.number("episodes", episodes, int, 1, 100_000)
    seed = settings.number("seed", seed, int, 0, 2**32 - 1)
    policy = as_policy(policy)
    given = settings.read(config)
    chosen = from_caller(task or given.get("task.name"))
    named = [] if bodies is None else expand(bodies)
    policy = _with_settings(policy, given, bool(named))
    tasks = [policy.task_on(source, chosen) for source in named or policy.bodies]
    random = policy.config.task.random
    return [score(policy, one, episodes, seed, core_count(), stochastic, random) for one in tasks]


def _with_settings(policy: Policy, given: dict[str, Any], has_bodies: bool) -> Policy:
    stored = settings.flatten(asdict(policy.config))
    for key in sorted(key for key in given if given[key] != stored[key]):
        if not key.startswith(("body.", "task.")):
            raise Error(
                f"{key} has no effect on a trained policy. Give body and task settings only."
            )
        if key.startswith("body.") and key != "body.dt" and not has_bodies:
            raise Error(f"{key} says how a robot file is read, so name the file as well.")
    nominal = replace(policy.config, task=replace(policy.config.task, random=NOMINAL))
    return Policy(policy.actor, settings.apply(nominal, given), policy.bodies, policy.layout)


def score(
    policy: Policy,
    task: Task,
    episodes: int,
    seed: int,
    threads: int,
    stochastic: bool = False,
    random: RandomConfig = NOMINAL,
) -> dict[str, Any]:
    """Return one row of `evaluate`."""
    generator = torch.Generator().manual_seed(seed) if stochastic else None
    played: list[Episode] = []
    while len(played) < episodes:
        sims = min(_MOST_SIMS, episodes - len(played))
        seeds = seed, len(played)
        simulator = Simulator([task], sims, seeds, threads, policy.config.sensors, random)
        played += _first_episodes(policy.actor, simulator, generator)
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
    } | {name: [e.measures[name] for e in played] for name in played[0].measures}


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
