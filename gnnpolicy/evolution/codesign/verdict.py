"""Whether a search's winner beats the original, from rounds in which both were treated alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from gnnpolicy.evolution.codesign.objectives import OBJECTIVES, relative, signed

BETTER, NOISE, TIMESTEP, UNSOUND, REQUIRED = "better", "noise", "timestep", "unsound", "required"
"""The challenger wins with the first, and with the last, when the original is not allowed."""
SHORT = "short"
"""The episodes were too short to compare the two."""
Results = Sequence[Mapping[str, Any]]


def interval(samples: np.ndarray) -> dict[str, float]:
    """Return the mean of two or more samples, with Student's 95% confidence interval."""
    count, mean = len(samples), float(samples.mean())
    reach = float(stdtrit(count - 1, 0.975) * samples.std(ddof=1) / count**0.5)
    return {"mean": mean, "low": mean - reach, "high": mean + reach}


def judge(
    rounds: tuple[Results, Results], finer: Results, objectives: Sequence[str], allowed: bool
) -> tuple[str, dict[str, Any] | None]:
    """Return the verdict, and the gain if both bodies have scores.

    Args:
        rounds: the original's result in each round, and the challenger's.
        finer: one more result of each, at half the timestep.
        objectives: whose gains are averaged.
        allowed: whether the original is itself within the bounds and budgets.
    """
    old, new = (signed([*own, last], objectives) for own, last in zip(rounds, finer, strict=True))
    sound = not any(result["flaw"] for result in [*rounds[1], finer[1]])
    if not np.isfinite([old, new]).all():
        return REQUIRED if sound else UNSOUND, None
    usual = old[:-1].mean(axis=0)
    *gains, at_half = relative(new, usual) - relative(old, usual)
    overall, half = np.mean(gains, axis=1), float(at_half.mean())
    gain: dict[str, Any] = interval(overall) | {"half_timestep": half}
    gain["objectives"] = dict(zip(objectives, map(interval, np.transpose(gains)), strict=True))
    if not sound:
        return UNSOUND, gain
    if not allowed:
        return REQUIRED, gain
    if gain["low"] <= 0:
        return NOISE, gain
    return TIMESTEP if half < gain["mean"] / 2 - 2 * overall.std(ddof=1) else BETTER, gain


def scores_of(results: Results, objectives: Sequence[str]) -> dict[str, float | None]:
    """Return each objective's mean, in its own unit, or None if that is not finite."""
    signs = [OBJECTIVES[name].sign for name in objectives]
    means = dict(
        zip(objectives, (signs * signed(results, objectives).mean(0)).tolist(), strict=True)
    )
    return {name: mean if np.isfinite(mean) else None for name, mean in means.items()}


def fitness_of(results: Results, original: Results, objectives: Sequence[str]) -> float:
    """Return one number to maximise: the signed score, or with several, 1 plus the mean gain."""
    own, reference = (signed(some, objectives).mean(axis=0) for some in (results, original))
    fitness = own[0] if len(own) == 1 else 1 + relative(own, np.nan_to_num(reference)).mean()
    return float(np.nan_to_num(fitness))


def summary(results: Results, original: Results, objectives: Sequence[str]) -> dict[str, Any]:
    """Return a body's `fitness` and its `scores`."""
    scores = scores_of(results, objectives)
    return {"fitness": fitness_of(results, original, objectives), "scores": scores}
