"""Which of a run's weights scored best. They are kept inside its checkpoint."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from torch import nn

KEY = "best_checkpoint"
WINDOW = 10
"""The updates over which the training return is averaged."""
_COVERED = 0.75
"""The share of a window's steps that its finished episodes must add up to."""
_COMPARABLE = 0.9
"""The share of the highest terrain level so far, from which on scores are compared."""


def scoring(row: dict[str, Any]) -> float:
    """Return what a line of metrics scored with mean actions, or NaN if it has no scoring."""
    if "eval/nash_conv" in row:
        return -row["eval/nash_conv"]
    scores = [value for key, value in row.items() if key.startswith("eval/")]
    return fmean(scores) if scores else math.nan


def settled_return(metrics: Sequence[dict[str, Any]]) -> float:
    """Return the mean return of the last updates' episodes, or NaN if they are not typical.

    Short episodes end first. While those that have ended add up to far fewer steps than were
    taken, the long ones are still missing from the mean.
    """
    rows = metrics[-WINDOW:]
    if len(rows) < WINDOW:
        return math.nan
    steps_before = metrics[-WINDOW - 1]["steps"] if len(metrics) > WINDOW else 0
    steps_taken = rows[-1]["steps"] - steps_before
    steps_in_episodes = sum(row["episodes"] * row["length"] for row in rows)
    if not steps_in_episodes >= _COVERED * steps_taken > 0:  # also if a length is NaN
        return math.nan
    return fmean([row["return"] for row in rows], weights=[row["episodes"] for row in rows])


def snapshot(actor: nn.Module, critic: nn.Module, steps: int) -> dict[str, Any]:
    """Return a copy of the networks' weights, as a checkpoint has them."""
    copies = {
        name: {key: tensor.to("cpu", copy=True) for key, tensor in network.state_dict().items()}
        for name, network in (("actor", actor), ("critic", critic))
    }
    return copies | {"steps": steps}


def better(
    incumbent: dict[str, Any] | None, weights: dict[str, Any], score: float, level: float = 0.0
) -> dict[str, Any] | None:
    """Return the best so far, given one more `snapshot` with its score and terrain level.

    Harder ground lowers the return, so only weights on about the hardest so far compete.
    """
    if not math.isfinite(score):
        return incumbent
    hardest = max(level, incumbent["hardest"]) if incumbent else level
    lowest_level = _COMPARABLE * hardest
    if (
        incumbent
        and incumbent["level"] >= lowest_level
        and (level < lowest_level or score < incumbent["score"])
    ):
        return incumbent | {"hardest": hardest}
    return weights | {"score": score, "level": level, "hardest": hardest}
