"""The returns and lengths that training reports."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from gnnpolicy.envs.robot_env import LEVEL, STEPS
from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.rl.distributed import ProcessGroup

RECENT_EPISODES = 32
_SCORED_SHARE = 0.9  # of the bodies, before their mean is given
_COLUMNS = ("return", "length", "count", "finished", "met", "active", "episodes", "diverged")
"""What is summed over the ranks for each body. The last three are of the latest rollout."""


class EpisodeStats:
    """One rank's latest whole episodes of each body.

    Short episodes end first, so the earliest to end would understate a policy that seldom falls.
    A body has no figure until half of its simulations have finished an episode, or the finished
    episodes are longer than any that is still under way.
    """

    def __init__(self, names: Sequence[str], pg: ProcessGroup, kept: int = RECENT_EPISODES) -> None:
        self.names = distinct(names)
        self._pg = pg
        self._kept = kept
        self._recent: list[list[list[float]]] = [[] for _ in names]
        """For each body, the return and the length of its latest episodes."""
        self._sums = np.zeros((len(names), len(_COLUMNS)))

    def note(
        self, ended: Iterable[tuple[int, Episode]], lengths_under_way: Mapping[int, np.ndarray]
    ) -> None:
        """Take in a rollout's episodes, and each active body's steps so far, `[sims]`."""
        sums = _columns(self._sums)
        for name in ("active", "episodes", "diverged"):
            sums[name][:] = 0
        for body, episode in ended:
            self._recent[body].append([episode.total, episode.length])
            del self._recent[body][: -self._kept]
            sums["finished"][body] += 1
            sums["episodes"][body] += 1
            sums["diverged"][body] += episode.diverged
        for body, under_way in lengths_under_way.items():
            returns, lengths = np.reshape(self._recent[body], (-1, 2)).T
            half_finished = 2 * sums["finished"][body] >= len(under_way)
            outlasted = lengths.sum() > len(lengths) * np.max(under_way, initial=0)
            if half_finished or outlasted:
                sums["return"][body] = returns.sum()
                sums["length"][body] = lengths.sum()
                sums["count"][body] = len(returns)
            sums["active"][body] = 1
            sums["met"][body] = 1

    def metrics(self) -> dict[str, float]:
        """Return the means over all ranks and bodies, and those of the last rollout's bodies."""
        sums = _columns(self._pg.sum(torch.tensor(self._sums)).numpy())
        scored = sums["count"] > 0
        counts = np.where(scored, sums["count"], np.nan)
        returns = sums["return"] / counts
        lengths = sums["length"] / counts
        metrics = {"return": math.nan, "length": math.nan}
        if scored.any() and scored.sum() >= _SCORED_SHARE * np.count_nonzero(sums["met"]):
            metrics = {"return": fmean(returns[scored]), "length": fmean(lengths[scored])}
        if len(self.names) > 1:
            for body in np.flatnonzero(sums["active"]):
                mean = float(returns[body]) if scored[body] else math.nan
                metrics[f"return/{self.names[body]}"] = mean
        totals = {name: int(sums[name].sum()) for name in ("episodes", "finished", "diverged")}
        return metrics | totals

    def state_dict(self) -> dict[str, Any]:
        return {"recent": self._recent, "columns": torch.from_numpy(self._sums)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._recent = state["recent"]
        self._sums = state["columns"].numpy()


def _columns(sums: np.ndarray) -> dict[str, np.ndarray]:
    """Return views of the columns of `[bodies, columns]`, by name."""
    return dict(zip(_COLUMNS, sums.T, strict=True))


def mean_rewards(sums: Mapping[str, float], pg: ProcessGroup) -> dict[str, float]:
    """Return each reward term's mean for a step, on rank 0, from every rank's sums of them."""
    total: Counter[str] = Counter()
    for part in pg.gather(json.dumps(sums).encode()):  # ranks may hold bodies with other tasks
        total.update(json.loads(part))
    steps = total.pop(STEPS, 0)
    names = {name: name[1:] if name == LEVEL else f"reward/{name}" for name in total}
    return {names[name]: value / steps for name, value in total.items()}


def mean_of(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each metric."""
    if not rows:
        return {}
    return {key: fmean(row[key] for row in rows) for key in rows[0]}


def distinct(names: Sequence[str]) -> list[str]:
    """Return the names, with a position added to any that has come before."""
    seen: set[str] = set()
    unique = []
    for position, name in enumerate(names):
        unique.append(f"{name}#{position}" if name in seen else name)
        seen.add(name)
    return unique
