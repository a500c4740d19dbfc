"""The final: whole fresh episodes with mean actions, and the same again at half the timestep."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.randomization import nominal
from gnnpolicy.evolution.evaluation.trial_env import RolloutStats, Trial
from gnnpolicy.models.base import Actor
from gnnpolicy.rl.acting import first_episodes
from gnnpolicy.tasks.task import Task
from gnnpolicy.training.evaluation import body_row

TIMESTEP = "its score depends on the timestep"
_MOST_LOSS = 0.1
_FEWEST_LENGTHS = 5  # of its own size: a body that has not travelled has exploited nothing


def at_half_step(task: Task) -> Task:
    """Return the same body and task, with physics steps of half the length."""
    model, finer = copy.copy(task.body.model), copy.copy(task)
    model.opt.timestep /= 2
    finer.body, finer.substeps = replace(task.body, model=model), 2 * task.substeps
    return finer


class Finding(NamedTuple):
    """How a finalist has done."""

    result: dict[str, Any] | None
    """If its flaw is `TIMESTEP`, that at half the timestep. With any other flaw it has none."""
    flaw: str | None = None


def examine(actor: Actor, task: Task, episodes: int, config: Config) -> Finding:
    """Play a finalist's episodes at both timesteps."""
    rows, config = [], nominal(config)
    for version in (task, at_half_step(task)):
        trial = Trial([version], episodes, [config.seed, 1], 1, config)
        rows.append(body_row(version, first_episodes(actor, trial, None)))
        if flaw := RolloutStats(*trial.rollout_stats()[0]).flaw():
            return Finding(None, flaw)
    row, half = rows
    loss = row["return_mean"] - half["return_mean"]
    chance = 3 * np.hypot(row["return_std"], half["return_std"]) / episodes**0.5
    travelled = episodes > 1 and abs(row["distance"]) > _FEWEST_LENGTHS * task.body.size
    if travelled and loss > chance + _MOST_LOSS * abs(row["return_mean"]):
        row, flaw = half, TIMESTEP
    result = {key: row[key] for key in ("return_mean", "length", "distance", "speed")}
    return Finding(result | {"mass": task.body.mass}, flaw)
