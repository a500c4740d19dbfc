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
_WHOLE_NUMBERS_FROM = 100  # smaller figures get three significant digits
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
    if comparison["verdict"] in verdict.CANDIDATE_WINS:
        lines.append("Nothing has checked the new design's strength, stiffness, heat or cost.")
    return lines


def scores(comparison: Comparison) -> Table:
    """Return the original beside the best candidate: the objectives, and then ordinary commands.

    Episodes that were too short for a verdict give no rows.
    """
    won = comparison["verdict"] in verdict.CANDIDATE_WINS
    headers = ["", "original", "new" if won else "best other", "gain", "95% interval"]
    if comparison["verdict"] == verdict.SHORT or comparison.get("shortfall"):
        return Table(headers, [])
    return Table(headers, _objective_rows(comparison) + _ordinary_rows(comparison))


def _objective_rows(comparison: Comparison) -> list[list[str]]:
    original = comparison["original"]["scores"]
    candidate = comparison["challenger"]["scores"]
    gain = comparison["gain"]
    rows = []
    for name in original:
        interval = gain["objectives"][name] if gain else None
        title = OBJECTIVES[name].title
        rows.append([title, _number(original[name]), _number(candidate[name]), *_gain(interval)])
    if gain and len(original) > 1:
        rows.append(["mean gain", "", "", *_gain(gain)])
    if gain:
        rows.append(["at half the timestep", "", "", _percent(gain["half_timestep"]), ""])
    return rows


def _ordinary_rows(comparison: Comparison) -> list[list[str]]:
    """Return how both bodies do at ordinary commands. These figures have no gains."""
    original = comparison["original"]
    candidate = comparison["challenger"]
    cruise = f" at {comparison['cruise']:.2g} m/s" if comparison["cruise"] else ""
    titles = {"mass": "mass, kg", "power": f"power{cruise}, W", "peak_torque": "peak torque, N m"}
    if "return" not in original["scores"]:
        titles["return_mean"] = OBJECTIVES["return"].title
    rows = [
        [title, _number(original[key]), _number(candidate[key]), "", ""]
        for key, title in titles.items()
    ]
    falls = [f"{body['falls']}/{body['episodes']}" for body in (original, candidate)]
    rows.append(["falls", *falls, "", ""])
    return rows


def changes(design: Mapping[str, Any]) -> Table:
    """Return how the best design, or one of the front, differs from the original."""
    rows = []
    for change in design["changes"]:
        was = change["was"]
        now = change["now"]
        relative_change = f"{now / was - 1:+z.0%}" if was else ""
        rows.append([change["name"], change["unit"], f"{was:.4g}", f"{now:.4g}", relative_change])
    return Table(["what changed", "unit", "was", "now", "by"], rows, words=2)


def front(comparison: Comparison) -> Table:
    """Return the designs that no other beats at every objective, numbered from 1."""
    objectives = list(comparison["original"]["scores"])
    rows = []
    for number, design in enumerate(comparison.get("front", []), start=1):
        source = design["source"] if design["changes"] else f"{design['source']} (the original)"
        figures = [_number(design["scores"][name]) for name in objectives]
        rows.append([str(number), source, *figures])
    titles = [OBJECTIVES[name].title for name in objectives]
    return Table(["", "Pareto front, before fine-tuning", *titles], rows, words=2)


def _gain(interval: Mapping[str, float] | None) -> list[str]:
    if not interval:
        return ["", ""]
    mean, low, high = (_percent(interval[key]) for key in ("mean", "low", "high"))
    return [mean, f"{low} to {high}"]


def _percent(share: float) -> str:
    return f"{share:+z.1%}"


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if abs(value) >= _WHOLE_NUMBERS_FROM else f"{value:#.3g}"
