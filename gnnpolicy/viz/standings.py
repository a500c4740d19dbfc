"""A comparison's results as tables, for the terminal, the report and the files."""

import math
from collections.abc import Mapping
from typing import Any

from gnnpolicy.spreadsheet import Cell, as_csv
from gnnpolicy.viz.answer import Table

Result = Mapping[str, Any]
"""What `compare` returns."""
SETS = {"trained": "trained", "held_out": "held out"}
BY_BODY = "Each body's mean return over the seeds, and in brackets the episodes that fell."
BY_SEED = "Each seed's interquartile mean over the bodies."
AGILITY = (
    "The agility trial: the share of its shoves, changes of command, faults and stairs that were "
    "passed, and the top speed as a Froude number. Each is a mean over robots, with its 95% "
    "interval over seeds."
)
_SUMMARY = (
    "Returns with mean actions: the interquartile mean over seeds and bodies, and with several "
    "seeds its 95% interval. Parameters are the policy's, and seconds one run's training."
)
_FIGURES = ("iqm", "low", "high", "mean", "fell", "episodes")
_OVER_SEEDS = ("low_over_seeds", "high_over_seeds")
_MOST_DECIMALS = 6


def entries(result: Result) -> list[Result]:
    """Return the variants, and then doing nothing."""
    return [*result["variants"], *result["doing_nothing"]]


def sets_of(result: Result) -> list[str]:
    """Return the keys of the sets of bodies that have scores."""
    return [key for key in SETS if any(entry[key] for entry in entries(result))]


def remarks(result: Result) -> list[str]:
    """Return what the summary's figures are, and how far to trust them."""
    return [_SUMMARY, *result["notes"]]


def interval(figures: Result) -> list[float]:
    """Return the two ends of the interval over seeds, or nothing if there is only one seed."""
    return [figures[end] for end in _OVER_SEEDS if figures[end] is not None]


def _return_format(result: Result) -> str:
    """Give the largest return at least three digits, and all the others as many decimals."""
    returns = [abs(body["return_mean"]) for entry in entries(result) for body in entry["bodies"]]
    exponent = math.floor(math.log10(max(returns) or 1))
    decimals = min(_MOST_DECIMALS, max(0, 2 - exponent))
    return f"z.{decimals}f"


def summary(result: Result) -> Table:
    """Return a row for each variant."""
    return_format = _return_format(result)
    sets = sets_of(result)
    rows = []
    for entry in entries(result):
        row = [entry["name"], str(len(entry["seeds"]))]
        for key in sets:
            row += _score_cells(entry[key], return_format)
            if _has_successes(result):
                rate = (entry[key] or {}).get("success_rate")
                row.append("" if rate is None else f"{rate:.0%}")
        for key in ("parameters", "seconds"):
            cost = entry.get(key)
            row.append("" if cost is None else f"{cost:,.0f}")
        rows.append(row)
    counts = ["fell", "success"] if _has_successes(result) else ["fell"]
    scores = [title for key in sets for title in (SETS[key], *counts)]
    return Table(["variant", "seeds", *scores, "parameters", "seconds"], rows)


def _has_successes(result: Result) -> bool:
    return any("success_rate" in (entry[key] or {}) for entry in entries(result) for key in SETS)


def has_agility(result: Result) -> bool:
    return "agility" in result["variants"][0]


def agility(result: Result) -> Table:
    """Return a row for each group of held-out robots and each variant."""
    rows = [
        [
            split,
            entry["name"],
            _with_interval(figures["passed"], ".0%"),
            _with_interval(figures["top_speed"], "z.2f"),
        ]
        for split, entry, figures in _agility_entries(result)
    ]
    return Table(["robots", "variant", "passed", "top speed"], rows, 2)


def agility_csv(result: Result) -> str:
    """Return the rows of `agility`, unrounded."""
    columns = [(key, part) for key in ("passed", "top_speed") for part in ("mean", "low", "high")]
    rows = [
        [split, entry["name"], *(figures[key][part] for key, part in columns)]
        for split, entry, figures in _agility_entries(result)
    ]
    return as_csv([["robots", "variant", *map("_".join, columns)], *rows])


def _agility_entries(result: Result) -> list[tuple[str, Result, Result]]:
    return [
        (split, entry, entry["agility"][split])
        for split in result["variants"][0]["agility"]
        for entry in entries(result)
        if entry["agility"][split]
    ]


def _with_interval(figure: Result, style: str) -> str:
    text = format(figure["mean"], style)
    if figure["low"] is None:
        return text
    return f"{text} [{figure['low']:{style}}, {figure['high']:{style}}]"


def _score_cells(figures: Result | None, return_format: str) -> list[str]:
    """Return the cells of one set of bodies: the score with its interval, and the falls."""
    if not figures:
        return ["failed", ""]
    score = format(figures["iqm"], return_format)
    if ends := interval(figures):
        low, high = ends
        score += f" [{low:{return_format}}, {high:{return_format}}]"
    return [score, f"{figures['fell']}/{figures['episodes']}"]


def by_seed(result: Result) -> Table:
    """Return each variant's seeds, one by one."""
    return_format = _return_format(result)
    sets = sets_of(result)
    rows = [
        [
            entry["name"],
            *(
                ", ".join(f"{score:{return_format}}" for score in entry[key]["by_seed"])
                for key in sets
            ),
        ]
        for entry in result["variants"]
        if entry["seeds"]
    ]
    return Table(["variant", *(SETS[key] for key in sets)], rows)


def by_body(result: Result) -> Table:
    """Return a row for each body, and a column for each variant."""
    return_format = _return_format(result)
    scored = [entry for entry in entries(result) if entry["seeds"]]
    rows = []
    for by_variant in zip(*(entry["bodies"] for entry in scored), strict=True):
        first = by_variant[0]
        row = [first["body"], SETS["held_out" if first["held_out"] else "trained"]]
        for figures in by_variant:
            seeds = len(figures["fell"])
            falls = f"{sum(figures['fell'])}/{figures['episodes'] * seeds}"
            row.append(f"{figures['return_mean']:{return_format}} ({falls})")
        rows.append(row)
    return Table(["body", "", *(entry["name"] for entry in scored)], rows, 2)


def summary_csv(result: Result) -> str:
    """Return a row of unrounded figures for each variant."""
    costs = ("steps", "parameters", "seconds")
    scores = [(key, figure) for key in SETS for figure in _FIGURES]
    further = [*_OVER_SEEDS, "success_rate"] if _has_successes(result) else _OVER_SEEDS
    intervals = [(key, end) for key in SETS for end in further]
    rows: list[list[Cell]] = [
        ["variant", "seeds", *map("_".join, scores), *costs, *map("_".join, intervals)]
    ]
    for entry in entries(result):
        row = [entry["name"], len(entry["seeds"])]
        row += [entry[key] and entry[key][figure] for key, figure in scores]
        row += [entry.get(cost) for cost in costs]
        row += [entry[key] and entry[key].get(end) for key, end in intervals]
        rows.append(row)
    return as_csv(rows)


def bodies_csv(result: Result) -> str:
    """Return a row for each variant, body and seed."""
    rows = [
        [entry["name"], body["body"], int(body["held_out"]), *figures, body["episodes"]]
        for entry in entries(result)
        for body in entry["bodies"]
        for figures in zip(entry["seeds"], body["returns"], body["fell"], strict=True)
    ]
    return as_csv([["variant", "body", "held_out", "seed", "return", "fell", "episodes"], *rows])
