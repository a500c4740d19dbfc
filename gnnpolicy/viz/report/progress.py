"""A run's metrics as curves, without any figure from episodes that had not ended."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gnnpolicy.runs.run import Run
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.viz.report.charts import Curve

Row = Mapping[str, Any]
START = "start_return"


def finite_metric(row: Row, key: str) -> float | None:
    """Return a metric, or None if it is missing, null or not finite."""
    value = row.get(key)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def start_return(run: Run) -> float | None:
    """Return the score of the weights that a run started from, if it has stored one."""
    return finite_metric(run.metrics[0], START) if run.metrics else None


def start_returns(runs: Sequence[Run]) -> list[float]:
    """Return the starting scores that some runs have stored."""
    return [score for run in runs if (score := start_return(run)) is not None]


def last_row(run: Run) -> dict[str, float | None]:
    """Return the `steps`, `seconds` and `return` of a run's last update."""
    rows = finished_rows(run) or [{}]
    return {key: finite_metric(rows[-1], key) for key in ("steps", "seconds", "return")}


def curves(runs: Sequence[Run], x_metric: str, read: Callable[[Row], float | None]) -> list[Curve]:
    """Return a curve of `read` against `x_metric`, for each run that has any point."""
    run_curves = []
    for run in runs:
        points = [(finite_metric(row, x_metric), read(row)) for row in finished_rows(run)]
        if points := [point for point in points if None not in point]:
            x_values, y_values = np.array(points).T
            run_curves.append((x_values, y_values))
    return run_curves


def finished_rows(run: Run) -> list[Row]:
    """Return the metrics, with returns and lengths only where whole episodes gave them.

    Training stores null until then, and counts them in `finished`. Rows without that key may hold
    sums over the episodes under way, which grow with every step, however the policy does.
    """
    rows: list[Row] = []
    episodes = 0
    are_whole = False
    for row in run.metrics:
        episodes += row.get("episodes", 1) or 0
        if run.search:
            # A search cuts its episodes short, so their count says nothing. A null return shows
            # that the run stored only the returns of whole ones.
            are_whole = are_whole or finite_metric(row, "return") is None
        else:
            are_whole = are_whole or (episodes > 0 and _every_body_has_ended_one(run, row))
        is_trusted = are_whole or "finished" in row
        rows.append(row if is_trusted else _without_episodes(row))
    return rows


def _without_episodes(row: Row) -> Row:
    return {key: row[key] for key in row if key.split("/")[0] not in ("return", "length")}


def _every_body_has_ended_one(run: Run, row: Row) -> bool:
    """Whether that is certain, given that some episode has ended."""
    bodies = len(run.policy.bodies)
    if bodies <= 1:
        return True
    # A body that has ended none counts with all its steps so far, in the mean length over bodies.
    steps_each = row["steps"] / run.config.learner.sims
    time_limit = run.config.task.length or TensorTask.default_length
    return steps_each >= time_limit or (finite_metric(row, "length") or 0) < steps_each / bodies
