"""A row of `evaluate` in words, for the terminal and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]
"""One body's entry in what `evaluate` returns."""
AGILITY_HEADERS = ("agility", "score", "fails at")
_AGILITY_PARTS = {
    "shoves": ("shoves", 16),
    "changes": ("changes of command", 4),
    "faults": ("faults", 5),
    "stairs": ("stairs", 3),
}
"""The label and the number of episodes of each part that is counted."""


def verdict(row: Row) -> str:
    """Return the heading, which tells of every fall under a command alone."""
    trial = row["trial"]
    if not trial["walks"]:
        return "does not walk"
    falls = []
    if row["fell"]:
        falls.append(f"in {row['fell']} of {len(row['returns'])} episodes")
    if failed_changes := trial.get("failed", {}).get("changes"):
        falls.append(f"at {len(failed_changes)} of 4 changes of command")
    if falls:
        success = "follows steady commands" if trial["follows"] else "walks"
        return f"{success}, but falls {' and '.join(falls)}"
    if trial["follows"]:
        return "follows every command"
    return "walks, but does not follow every command"


def agility_rows(trial: Mapping[str, Any]) -> list[list[str]]:
    """Return the cells under `AGILITY_HEADERS`."""
    failed = trial["failed"]
    speed = trial["top_speed"] * trial["speed_unit"]
    rows = [
        ["top speed", f"{speed:.2f} m/s ({trial['top_speed']:.2f} v)", _mildest(failed["speed"])]
    ]
    for part, (label, episodes) in _AGILITY_PARTS.items():
        passes = trial[f"{part}_of_{episodes}"]
        if passes is None:
            rows.append([label, "not played", "(they need the robot's file, on a level plane)"])
        else:
            failures = _mildest(failed[part]) if part == "shoves" else ", ".join(failed[part])
            rows.append([label, f"{passes} of {episodes}", failures])
    return rows


def _mildest(failures: Sequence[str]) -> str:
    """Return the first of some failures, and how many others there are."""
    if len(failures) > 1:
        return f"{failures[0]}, and {len(failures) - 1} more"
    return "".join(failures)
