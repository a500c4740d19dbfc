"""The returns and lengths that training reports."""

import json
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


class Scoreboard:
    """One rank's latest episodes of each body, or until one has ended, those under way."""

    def __init__(self, names: Sequence[str], pg: ProcessGroup, kept: int = RECENT_EPISODES) -> None:
        self.names, self._pg, self._kept = distinct(names), pg, kept
        self._recent: list[list[list[float]]] = [[] for _ in names]
        # The sums of return and length, and the count: of recent episodes, then of those going.
        self._sums = np.zeros((len(names), 2, 3))
        self._news = np.zeros((len(names), 3))

    def note(
        self, ended: Iterable[tuple[int, Episode]], going: Mapping[int, tuple[Any, Any]]
    ) -> None:
        """Take in a rollout's episodes, and the returns and lengths so far, by body."""
        self._news[:] = 0
        for body, episode in ended:
            self._recent[body] = [*self._recent[body], [episode.total, episode.length]][
                -self._kept :
            ]
            self._news[body] += 0, 1, episode.diverged
        for body, (returns, lengths) in going.items():
            recent = np.reshape(self._recent[body], (-1, 2))
            self._sums[body, 0] = *recent.sum(axis=0), len(recent)
            self._sums[body, 1] = np.sum(returns), np.sum(lengths), len(returns)
            self._news[body, 0] = 1

    def metrics(self) -> dict[str, float]:
        """Return the means over all ranks and bodies, and those of the last rollout's bodies."""
        own = torch.from_numpy(np.hstack([self._sums.reshape(-1, 6), self._news]))
        latest, going, news = np.hsplit(self._pg.sum(own).numpy(), 3)
        shown = np.where(latest[:, 2:] > 0, latest, going)
        met = np.flatnonzero(shown[:, 2]).tolist()
        returns, lengths = (shown[met, :2] / shown[met, 2:]).T.tolist()
        metrics = {"return": fmean(returns), "length": fmean(lengths)}
        if len(self.names) > 1:
            each = zip(met, returns, strict=True)
            metrics |= {f"return/{self.names[body]}": x for body, x in each if news[body, 0]}
        return metrics | {"episodes": int(news[:, 1].sum()), "diverged": int(news[:, 2].sum())}

    def state_dict(self) -> dict[str, Any]:
        return {"recent": self._recent, "sums": torch.from_numpy(self._sums)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._recent, self._sums = state["recent"], state["sums"].numpy()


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
    return {key: fmean(row[key] for row in rows) for key in (rows[0] if rows else ())}


def distinct(names: Sequence[str]) -> list[str]:
    """Return the names, with a position added to any that has come before."""
    first: dict[str, int] = {}
    return [n if first.setdefault(n, i) == i else f"{n}#{i}" for i, n in enumerate(names)]
