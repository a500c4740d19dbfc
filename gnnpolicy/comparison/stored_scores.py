"""Read a job's stored scores, and tell a whole file from a damaged one."""

import json
from pathlib import Path
from typing import Any

_COSTS = ("steps", "seconds", "parameters")
_LARGEST = 1e300  # so that sums of scores stay finite


def read_scores(file: Path, bodies: int, episodes: int, has_run: bool) -> dict[str, Any] | None:
    """Return what a file holds, or None unless it has every figure that the tables need."""
    try:
        scores = json.loads(file.read_bytes())
        rows = scores["rows"]
        figures = [row[key] for row in rows for key in ("return_mean", "fell", "diverged")]
        figures += [figure for row in rows for figure in dict(row.get("agility", {})).values()]
        if has_run:
            figures += [scores[key] for key in _COSTS]
        counts = [len(row["returns"]) for row in rows]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    are_numbers = all(type(figure) in (int, float) and abs(figure) < _LARGEST for figure in figures)
    return scores if are_numbers and counts == [episodes] * bodies else None
