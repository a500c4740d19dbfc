"""What a robot's design is judged by: the episodes that each objective needs, and its score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gnnpolicy.errors import Error, suggest
from gnnpolicy.evolution.evaluation.episodes import EpisodeKind

Result = dict[str, Any]
"""What `result_of` returns, and under `INVALID_REASON` why the body must be dropped, or None.

Checkpoints store these, and a user's fitness gets a copy.
"""
INVALID_REASON = "flaw"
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
    "mass": Objective("mass", "mass, kg", -1, ("mission",)),
    "price": Objective("price", "price of the motors", -1, ("mission",)),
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
