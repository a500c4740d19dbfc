"""Whether a search's best design beats the original, from rounds that treated both alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit
from scipy.stats import linregress

from gnnpolicy.evolution.codesign.objectives import (
    INVALID_REASON,
    OBJECTIVES,
    Result,
    relative_gain,
    signed_scores,
)
from gnnpolicy.evolution.evaluation.timestep import depends_on_timestep

BETTER = "better"
"""The best candidate wins: its gain's confidence interval lies above zero."""
REQUIRED = "required"
"""The best candidate wins, because the original is not allowed."""
NOISE = "noise"
TIMESTEP = "timestep"
UNSOUND = "unsound"
SHORT = "short"
"""The episodes were too short to compare the two."""
UNMET = "unmet"
"""The best candidate misses a requirement, and the original comes at least as near."""
CLOSEST = "closest"
"""Both miss a requirement, and the best candidate comes nearer."""
CANDIDATE_WINS = (BETTER, REQUIRED, CLOSEST)
PENALTY = 4.0
"""The gain that a design must give up in a search, for each share that it is over a limit."""

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
_TREND_QUANTILE = 0.9  # of a one-sided test
_LEAST_IMPROVEMENT = 0.02  # over the rounds that count, as a share of the original's score
_TOLERATED_LOSS = 0.5  # of the gain, at half the timestep
_STANDARD_DEVIATIONS = 2  # of one round's gain, since half the timestep gets one round


class Pair(NamedTuple):
    """The two finalists' results on the same episodes."""

    original: Result
    candidate: Result


class Merit(NamedTuple):
    """How a design stands in a search."""

    gain: float | None
    """Over a reference, as a mean over the objectives. None if it cannot be used."""
    violation: float

    @property
    def penalised(self) -> float:
        return -np.inf if self.gain is None else self.gain - PENALTY * self.violation


def is_improving(merits: Sequence[float]) -> bool:
    """Whether merits rise from round to round, beyond chance and by enough to matter."""
    if not np.isfinite(merits).all():
        return False
    trend = linregress(range(len(merits)), merits)
    is_sure = trend.slope > stdtrit(len(merits) - 2, _TREND_QUANTILE) * trend.stderr
    return bool(is_sure and trend.slope * len(merits) > _LEAST_IMPROVEMENT)


def confidence_interval(samples: np.ndarray) -> dict[str, float]:
    """Return the mean of two or more samples, with Student's 95% confidence interval."""
    count = len(samples)
    mean = float(samples.mean())
    half_width = float(stdtrit(count - 1, _UPPER_QUANTILE) * samples.std(ddof=1) / count**0.5)
    return {"mean": mean, "low": mean - half_width, "high": mean + half_width}


def judge(
    rounds: Sequence[Pair],
    at_half_timestep: Pair,
    objectives: Sequence[str],
    original_is_allowed: bool,
) -> tuple[str, dict[str, Any] | None]:
    """Return the verdict of a paired t-test, and the gain if both bodies have scores.

    A round's gain is (candidate - original) / |the original's mean|, averaged over the objectives.
    """
    pairs = [*rounds, at_half_timestep]
    original = signed_scores([pair.original for pair in pairs], objectives)
    candidate = signed_scores([pair.candidate for pair in pairs], objectives)
    candidate_is_valid = not any(pair.candidate[INVALID_REASON] for pair in pairs)
    if not np.isfinite([original, candidate]).all():
        return (REQUIRED if candidate_is_valid else UNSOUND), None

    reference = original[: len(rounds)].mean(axis=0)
    gains = relative_gain(candidate, reference) - relative_gain(original, reference)
    gains_by_objective = gains[: len(rounds)].T
    round_gains = gains[: len(rounds)].mean(axis=1)
    gain_at_half = float(gains[-1].mean())
    gain: dict[str, Any] = confidence_interval(round_gains) | {"half_timestep": gain_at_half}
    gain["objectives"] = {
        name: confidence_interval(samples)
        for name, samples in zip(objectives, gains_by_objective, strict=True)
    }

    if not candidate_is_valid:
        return UNSOUND, gain
    if not original_is_allowed:
        return REQUIRED, gain
    if gain["low"] <= 0:
        return NOISE, gain
    noise = _STANDARD_DEVIATIONS * round_gains.std(ddof=1)
    if depends_on_timestep(gain["mean"], gain_at_half, _TOLERATED_LOSS, noise):
        return TIMESTEP, gain
    return BETTER, gain


def scores_of(results: Sequence[Result], objectives: Sequence[str]) -> dict[str, float | None]:
    """Return each objective's mean, in its own unit, or None if that is not finite."""
    signed_means = signed_scores(results, objectives).mean(axis=0).tolist()
    return {
        name: OBJECTIVES[name].sign * mean if np.isfinite(mean) else None
        for name, mean in zip(objectives, signed_means, strict=True)
    }


def fitness_of(
    results: Sequence[Result], original: Sequence[Result], objectives: Sequence[str]
) -> float:
    """Return one number to maximise: the signed score, or with several, 1 plus the mean gain."""
    scores = signed_scores(results, objectives).mean(axis=0)
    if len(objectives) == 1:
        return float(np.nan_to_num(scores[0]))
    reference = np.nan_to_num(signed_scores(original, objectives).mean(axis=0))
    return float(np.nan_to_num(1 + relative_gain(scores, reference).mean()))


def summary(
    results: Sequence[Result], original: Sequence[Result], objectives: Sequence[str]
) -> dict[str, Any]:
    """Return a body's `fitness` and its `scores`."""
    return {
        "fitness": fitness_of(results, original, objectives),
        "scores": scores_of(results, objectives),
    }
