"""From how a body has done, in a trial or in the final, to its fitness."""

import copy
import logging
import math
import traceback
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

from gnnpolicy.errors import Error
from gnnpolicy.evolution.evaluation.rollout_stats import RolloutStats
from gnnpolicy.evolution.evaluation.trial_env import follows_commands
from gnnpolicy.evolution.selection.truncation import Outcome
from gnnpolicy.evolution.spaces.space import Genome, as_json
from gnnpolicy.tasks.task import TensorTask

NOT_FINITE = "its fitness is not finite"
_NO_SPEED = (
    " 'speed' is how fast a body can go. This task sets the speed by commands, and only a search "
    "on a robot with one shared controller raises them to the limit. Use 'mean_speed'."
)
log = logging.getLogger("gnnpolicy")

FitnessFunction = Callable[[Genome, dict[str, Any]], object]
"""The user's `fitness(genome, result)`."""


class FinalistResult(NamedTuple):
    """How a finalist has done."""

    result: dict[str, float]
    """If it depends on the timestep, that at half the timestep. If otherwise invalid, empty."""
    invalid_reason: str | None = None


def trial_result(measures: dict[str, float], task: TensorTask) -> dict[str, float]:
    """Return the `result` that a fitness gets from a trial or its final.

    In every search, `speed` is how fast a body can go. Without commands a body goes as fast as it
    likes, so that is its mean speed. Under a task's random commands, a trial cannot tell.
    """
    result = measures | {"mass": task.body.mass}
    if not follows_commands(task):
        result["speed"] = measures["mean_speed"]
    return result


class FitnessEvaluator:
    """Gives a body the user's fitness, or else its return, or the reason to drop it."""

    def __init__(self, fitness: FitnessFunction | None) -> None:
        self._fitness = fitness

    def of_trial(self, genome: Genome, task: TensorTask, stats: RolloutStats) -> Outcome:
        """Return the outcome of a generation's trial."""
        if reason := stats.invalid_reason():
            return reason
        measures = stats.estimate_episode(task.length, task.dt)
        return self._outcome(genome, trial_result(measures, task))

    def of_final(
        self, genomes: Sequence[Genome], finalists: Sequence[FinalistResult]
    ) -> tuple[list[Outcome], bool]:
        """Return the finalists' outcomes, and whether they are those at half the timestep.

        If none is valid, those that only depend on the timestep stay, with their finer scores.
        """
        strict: list[Outcome] = []
        lenient: list[Outcome] = []
        for genome, (result, invalid_reason) in zip(genomes, finalists, strict=True):
            outcome = self._outcome(genome, result) if result else str(invalid_reason)
            strict.append(invalid_reason or outcome)
            lenient.append(outcome)
        if _has_fitness(strict) or not _has_fitness(lenient):
            return strict, False
        log.warning(
            "Every body in the final was unsound, or lost over a tenth of its return at half the "
            "timestep. The winner is the best at half the timestep, and its file has that timestep."
        )
        return lenient, True

    def _outcome(self, genome: Genome, result: dict[str, float]) -> Outcome:
        if not self._fitness:
            return result["return_mean"]
        value = call_fitness(self._fitness, genome, result)
        return value if math.isfinite(value) else NOT_FINITE


def _has_fitness(outcomes: Sequence[Outcome]) -> bool:
    return any(not isinstance(outcome, str) for outcome in outcomes)


def call_fitness(fitness: FitnessFunction, genome: Genome, result: dict[str, Any]) -> float:
    """Return the user's fitness, which gets copies. Whatever it raises becomes a message."""
    try:
        value = fitness(as_json(genome), copy.deepcopy(result))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        hint = ""
        if isinstance(error, KeyError):
            hint = f" result has: {', '.join(result)}."
            if error.args == ("speed",) and "speed" not in result:
                hint += _NO_SPEED
        raise Error(
            f"Your fitness raised {type(error).__name__}: {error} ({frame.filename}, line "
            f"{frame.lineno}).{hint} Correct it, and repeat the command with --resume."
        ) from error
    if not isinstance(value, Real):
        raise Error(f"fitness(genome, result) must return a number, not {value!r}.")
    return float(value)
