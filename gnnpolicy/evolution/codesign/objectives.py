"""What a robot's design is judged by: the episodes that each objective needs, and its score."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from gnnpolicy.errors import Error, suggest
from gnnpolicy.evolution.evaluation.episodes import Condition, EpisodeKind, EpisodeResult
from gnnpolicy.robots.body import GRAVITY

Result = dict[str, Any]
"""What `result_of` returns, and under `INVALID_REASON` why the body must be dropped, or None.

Checkpoints store these, and a user's fitness gets a copy.
"""
INVALID_REASON = "flaw"
WORST_COST = 100.0
"""The cost of transport of a robot that gets nowhere."""
_TRACKING_SHARE = 0.9  # of the command: a slower robot has not kept up
_FOREMOST_WEIGHT = 0.8  # of an island's own objective
_COMMON_WEIGHT = 0.2  # shared by all objectives


class Objective(NamedTuple):
    """A score of a design."""

    key: str
    """Where a result has it."""
    title: str
    sign: int
    """1 if more is better, and -1 if less is."""
    episode_kinds: tuple[EpisodeKind, ...]
    """Those that it needs, for a robot that follows commands."""


OBJECTIVES = {
    "speed": Objective("speed", "speed, m/s", 1, ("fast",)),
    "energy": Objective("cost_of_transport", "cost of transport", -1, ("cruise",)),
    "payload": Objective("payload", "payload, kg", 1, ("loaded",)),
    "return": Objective("return_mean", "return", 1, ("task",)),
    "fitness": Objective("fitness", "your fitness", 1, ("fast", "cruise", "task")),
}


def parse_objectives(names: Sequence[str], has_fitness: bool) -> tuple[str, ...]:
    """Return objectives' names as they are stored. The user's fitness is one, if there is any."""
    words = [word for name in names for word in name.lower().replace(",", " ").split()]
    if has_fitness:
        words.append("fitness")
    for word in words:
        if word not in OBJECTIVES:
            raise Error(f"There is no objective '{word}'. {suggest(word, OBJECTIVES)}")
    return tuple(dict.fromkeys(words))


def result_of(
    episodes: Mapping[Condition, Sequence[EpisodeResult]], dt: float, reference_mass: float
) -> Result:
    """Sum up a body's episodes. A user's fitness gets this.

    An entry whose own kind of episode was not played is taken from the first kind that was.

    Args:
        dt: the control period, in s.
        reference_mass: what the cost of transport is reckoned for, in kg.
    """
    by_kind = {condition.kind: condition for condition in episodes}
    task_condition = by_kind.get("task", next(iter(episodes)))
    cruise_condition = by_kind.get("cruise", task_condition)
    task_episodes = episodes[task_condition]
    cruise_episodes = episodes[cruise_condition]
    fast_episodes = _best_speed_level(episodes)
    all_episodes = [episode for group in episodes.values() for episode in group]
    # The other kinds go on until the robot fails, so their falls say nothing.
    ordinary_episodes = [
        episode
        for condition, group in episodes.items()
        if condition.kind in ("cruise", "task")
        for episode in group
    ]

    steps = fmean(episode.steps for episode in task_episodes)
    power = fmean(episode.power for episode in cruise_episodes)
    cruise_speed = fmean(episode.mean_speed for episode in cruise_episodes)
    speed = cruise_speed
    if fast_episodes:
        speed = fmean(episode.top_speed for episode in fast_episodes)
    peak_torques = {
        joint: max(episode.peak_torques[joint] for episode in all_episodes)
        for joint in all_episodes[0].peak_torques
    }
    result = {
        "return_mean": fmean(episode.reward for episode in task_episodes),
        "length": steps,
        "speed": speed,
        "mean_speed": fmean(episode.mean_speed for episode in task_episodes),
        "distance": speed * steps * dt,
        "mass": all_episodes[0].mass,
        "cruise_speed": cruise_speed,
        "power": power,
        "energy": power * steps * dt,
        "cost_of_transport": cost_of_transport(
            power, cruise_speed, reference_mass, cruise_condition.speed
        ),
        "peak_torque": max(peak_torques.values(), default=0.0),
        "peak_torques": peak_torques,
        "episodes": len(ordinary_episodes),
        "falls": sum(episode.fell for episode in ordinary_episodes),
    }
    if fast_episodes:
        result["top_command"] = fmean(episode.top_command for episode in fast_episodes)
    if "loaded" in by_kind:
        result["payload"] = fmean(episode.load for episode in episodes[by_kind["loaded"]])
    return result


def _best_speed_level(
    episodes: Mapping[Condition, Sequence[EpisodeResult]],
) -> Sequence[EpisodeResult]:
    """Return the `fast` episodes of the range of commands at which the body was fastest."""
    levels = [group for condition, group in episodes.items() if condition.kind == "fast"]
    return max(levels, key=lambda group: sum(episode.top_speed for episode in group), default=())


def cost_of_transport(power: float, speed: float, mass: float, command: float | None) -> float:
    """Return power / (mass * g * speed), from W, m/s and kg.

    Going slowly must not pay, so below nine tenths of a `command`, the cost is divided by the
    square of the share of that speed which the robot made.
    """
    if speed <= 0 or power <= 0:
        return WORST_COST
    share = min(1.0, speed / (_TRACKING_SHARE * command)) if command else 1.0
    return min(WORST_COST, power / (mass * GRAVITY * speed) / share**2)


def signed_scores(results: Sequence[Result], objectives: Sequence[str]) -> np.ndarray:
    """Return `[results, objectives]`, so that more is always better. A missing score is NaN."""
    scores = np.empty((len(results), len(objectives)))
    for column, name in enumerate(objectives):
        objective = OBJECTIVES[name]
        values = [result.get(objective.key, np.nan) for result in results]
        scores[:, column] = objective.sign * np.array(values, dtype=float)
    return scores


def relative_gain(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return signed scores as gains over a reference: 0.2 is a fifth more speed, or less energy."""
    return (scores - reference) / np.where(reference == 0, 1.0, np.abs(reference))


def island_weights(objectives: int) -> np.ndarray:
    """Return `[islands, objectives]`: a row with all objectives alike, and then each foremost."""
    even = np.full((1, objectives), 1 / objectives)
    if objectives == 1:
        return even
    return np.vstack([even, _FOREMOST_WEIGHT * np.eye(objectives) + _COMMON_WEIGHT * even])


def is_pareto_optimal(scores: np.ndarray) -> np.ndarray:
    """Return which rows of signed scores `[results, objectives]` no other row dominates."""
    rows = scores[:, None]
    rivals = scores[None]
    dominated_by = (rivals >= rows).all(-1) & (rivals > rows).any(-1)
    return np.asarray(~dominated_by.any(-1))
