"""`Evaluator`: from how a body has done, in a trial or in the final, to its fitness."""

import copy
import logging
import math
import traceback
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.evaluation.final import examine
from gnnpolicy.evolution.evaluation.trial_env import RolloutStats
from gnnpolicy.evolution.selection.truncation import Candidate
from gnnpolicy.evolution.spaces.space import as_json
from gnnpolicy.models.base import Actor

NOT_FINITE = "its fitness is not finite"
log = logging.getLogger("gnnpolicy")


class Standings(NamedTuple):
    """The final's results. The lists have an entry for each finalist."""

    outcomes: list[float | str]
    """A fitness, or the reason to be dropped."""
    returns: list[float]
    half_step: bool
    """Whether these are the scores at half the timestep."""


class Evaluator:
    """Gives each candidate a fitness, or the reason to drop it."""

    def __init__(
        self, cache: BodyCache, fitness: Callable[..., Any] | None, config: Config
    ) -> None:
        self._cache, self._fitness, self._config = cache, fitness, config

    def of_trial(
        self, tried: Sequence[Candidate], rows: Sequence[Sequence[float]]
    ) -> dict[int, float | str]:
        """From rows of `RolloutStats`, return the outcomes by id."""
        outcomes = {}
        for one, row in zip(tried, rows, strict=True):
            stats = RolloutStats(*row)
            result = stats.result(self._cache.task_of(one.genome))
            outcomes[one.id] = stats.flaw() or self._fitness_of(one, result)
        return outcomes

    def of_final(
        self, finalists: Sequence[Candidate], actors: Sequence[Actor], episodes: int
    ) -> Standings:
        """Play the finalists' episodes, and return their outcomes.

        If none is sound, those that only depend on the timestep stay, with their finer scores.
        """
        strict, lenient, returns = [], [], []
        for one, actor in zip(finalists, actors, strict=True):
            result, flaw = examine(actor, self._cache.task_of(one.genome), episodes, self._config)
            outcome = self._fitness_of(one, result) if result else str(flaw)
            strict.append(flaw or outcome)
            lenient.append(outcome)
            returns.append(result["return_mean"] if result else math.nan)
        if _any_fitness(strict) or not _any_fitness(lenient):
            return Standings(strict, returns, half_step=False)
        log.warning(
            "Every body in the final was unsound, or lost over a tenth of its return at half the "
            "timestep. The winner is the best at half the timestep, and its file has that timestep."
        )
        return Standings(lenient, returns, half_step=True)

    def _fitness_of(self, one: Candidate, result: dict[str, float]) -> float | str:
        if not self._fitness:
            return result["return_mean"]
        value = call_fitness(self._fitness, one.genome, result)
        return value if math.isfinite(value) else NOT_FINITE


def _any_fitness(outcomes: Sequence[float | str]) -> bool:
    return not all(isinstance(outcome, str) for outcome in outcomes)


def call_fitness(fitness: Callable[..., Any], genome: Any, result: dict[str, Any]) -> float:
    """Return the user's fitness, which gets copies. Whatever it raises becomes a message."""
    try:
        value = fitness(as_json(genome), copy.deepcopy(result))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        keys = f" result has: {', '.join(result)}." if isinstance(error, KeyError) else ""
        raise Error(
            f"Your fitness raised {type(error).__name__}: {error} ({place.filename}, line "
            f"{place.lineno}).{keys} Correct it, and repeat the command with --resume."
        ) from error
    if not isinstance(value, Real):
        raise Error(f"fitness(genome, result) must return a number, not {value!r}.")
    return float(value)
