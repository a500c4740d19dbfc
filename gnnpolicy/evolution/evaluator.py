"""`Evaluator`: from how a body has done, in a trial or in the final, to its fitness."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from statistics import fmean
from typing import Any

from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.final import examine
from gnnpolicy.evolution.selection import Candidate
from gnnpolicy.evolution.spaces.space import as_json
from gnnpolicy.evolution.trial import RolloutStats
from gnnpolicy.models.base import Actor


class Evaluator:
    """Gives each candidate a fitness, or the reason to drop it."""

    def __init__(
        self, cache: BodyCache, fitness: Callable[..., Any] | None, config: Config
    ) -> None:
        self._cache, self._fitness, self._config = cache, fitness, config

    def of_trial(
        self, tried: Sequence[Candidate], rows: Sequence[Sequence[float]]
    ) -> tuple[dict[int, float | str], float]:
        """From rows of `RolloutStats`, return the outcomes by id, and the mean return."""
        outcomes, returns = {}, []
        for one, row in zip(tried, rows, strict=True):
            stats = RolloutStats(*row)
            result = stats.result(self._cache.task_of(one.genome))
            outcomes[one.id] = stats.flaw() or self._fitness_of(one, result)
            returns.append(result["return_mean"])
        return outcomes, fmean(returns)

    def of_final(self, one: Candidate, actor: Actor, episodes: int) -> float | str:
        """Play a finalist's episodes, and return its outcome."""
        tasks = self._cache.task_of(one.genome), self._cache.at_half_step(one.genome)
        result = examine(actor, *tasks, episodes, self._config)
        return result if isinstance(result, str) else self._fitness_of(one, result)

    def _fitness_of(self, one: Candidate, result: dict[str, float]) -> float | str:
        if not self._fitness:
            return result["return_mean"]
        value = self._fitness(as_json(one.genome), dict(result))
        if not isinstance(value, Real):
            raise Error(f"fitness(genome, result) must return a number, not {value!r}.")
        return float(value) if math.isfinite(value) else "its fitness is not finite"
