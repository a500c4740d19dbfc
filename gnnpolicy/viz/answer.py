"""A search's answer in words and tables, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gnnpolicy.evolution.codesign import verdict
from gnnpolicy.evolution.codesign.budget import Shortfall
from gnnpolicy.evolution.codesign.objectives import OBJECTIVES

_VERDICTS = {
    verdict.BETTER: "The new design is better than the original.",
    verdict.NOISE: "No design gained beyond noise, so the original is returned.",
    verdict.TIMESTEP: "The gain vanished at half the timestep, so the original is returned.",
    verdict.UNSOUND: "The best design proved unsound in the final, so the original is returned.",
    verdict.SHORT: "There is no verdict, so the original is returned.",
    verdict.REQUIRED: "The original is outside your bounds, budgets or fitness, so the new design "
    "is returned whatever it gains.",
}
_WON = (verdict.BETTER, verdict.REQUIRED)
Comparison = Mapping[str, Any]
"""What `Run.comparison` gives."""


class Table(NamedTuple):
    """Text in rows. The first `words` columns are words, and the rest numbers."""

    headers: list[str]
    rows: list[list[str]]
    words: int = 1


def headline(comparison: Comparison) -> str:
    """Return the verdict and then its limits, a line each."""
    return "\n".join([verdict_line(comparison), *limits(comparison)])


def verdict_line(comparison: Comparison) -> str:
    """Return the verdict alone."""
    return _VERDICTS[comparison["verdict"]]


def limits(comparison: Comparison) -> list[str]:
    """Return what the verdict does not show, or why there is none."""
    lines = []
    if shortfall := comparison.get("shortfall"):
        lines.append(Shortfall(**shortfall).explanation())
    elif comparison["verdict"] == verdict.NOISE:
        lines.append("A longer search, or one under another policy, may still find a gain.")
    elif comparison["gain"]:
        lines.append(
            "These figures are from simulation, under this search's policy and one seed. Under "
            "another policy the original can be the better robot."
        )
    if comparison["verdict"] in _WON:
        lines.append("Nothing has checked the new design's strength, stiffness, heat or cost.")
    return lines


def scores(comparison: Comparison) -> Table:
    """Return the original beside the challenger: the objectives, and then ordinary commands.

    Episodes that were too short for a verdict give no rows.
    """
    won = comparison["verdict"] in _WON
    headers = ["", "original", "new" if won else "best other", "gain", "95% interval"]
    if comparison["verdict"] == verdict.SHORT or comparison.get("shortfall"):
        return Table(headers, [])
    both, gain = (comparison["original"], comparison["challenger"]), comparison["gain"]
    rows = [
        [
            OBJECTIVES[name].title,
            *(_number(one["scores"][name]) for one in both),
            *_gain(gain and gain["objectives"][name]),
        ]
        for name in both[0]["scores"]
    ]
    if gain and len(rows) > 1:
        rows.append(["mean gain", "", "", *_gain(gain)])
    if gain:
        rows.append(["at half the timestep", "", "", _percent(gain["half_timestep"]), ""])
    cruise = f" at {comparison['cruise']:.2g} m/s" if comparison["cruise"] else ""
    titles = {"mass": "mass, kg", "power": f"power{cruise}, W", "peak_torque": "peak torque, N m"}
    if "return" not in both[0]["scores"]:
        titles["return_mean"] = OBJECTIVES["return"].title
    rows += [[title, *(_number(one[key]) for one in both), "", ""] for key, title in titles.items()]
    rows.append(["falls", *(f"{one['falls']}/{one['episodes']}" for one in both), "", ""])
    return Table(headers, rows)


def changes(design: Mapping[str, Any]) -> Table:
    """Return how the best design, or one of the front, differs from the original."""
    rows = [
        [
            *(one["name"], one["unit"], f"{one['was']:.4g}", f"{one['now']:.4g}"),
            f"{one['now'] / one['was'] - 1:+z.0%}" if one["was"] else "",
        ]
        for one in design["changes"]
    ]
    return Table(["what changed", "unit", "was", "now", "by"], rows, 2)


def front(comparison: Comparison) -> Table:
    """Return the designs that no other beats at every objective, numbered from 1."""
    designs, names = comparison.get("front", []), list(comparison["original"]["scores"])
    rows = [
        [
            *(str(number), one["source"] + ("" if one["changes"] else " (the original)")),
            *(_number(one["scores"][name]) for name in names),
        ]
        for number, one in enumerate(designs, 1)
    ]
    return Table(
        ["", "Pareto front, before fine-tuning", *(OBJECTIVES[name].title for name in names)],
        rows,
        2,
    )


def _gain(interval: Mapping[str, float] | None) -> list[str]:
    if not interval:
        return ["", ""]
    mean, low, high = (_percent(interval[key]) for key in ("mean", "low", "high"))
    return [mean, f"{low} to {high}"]


def _percent(share: float) -> str:
    return f"{share:+z.1%}"


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
