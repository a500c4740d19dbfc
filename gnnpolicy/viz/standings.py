"""A comparison's results as tables, for the terminal, the report, CSV and LaTeX."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gnnpolicy.viz.answer import Table

Result = Mapping[str, Any]
"""What `compare` returns."""
SETS = {"trained": "trained", "held_out": "held out"}
BY_BODY = "Each body's mean return over the seeds, and in brackets the episodes that fell."
BY_SEED = "Each seed's interquartile mean over the bodies."
_SUMMARY = (
    "Returns with mean actions: the interquartile mean over seeds and bodies, and its 95% "
    "stratified bootstrap interval. Parameters are the policy's, and seconds one run's training."
)
_FIGURES = ("iqm", "low", "high", "mean", "fell", "episodes")
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def entries(result: Result) -> list[Result]:
    """Return the variants, and then doing nothing."""
    return [*result["variants"], *result["doing_nothing"]]


def sets_of(result: Result) -> list[str]:
    """Return the keys of the sets of bodies that have scores."""
    return [key for key in SETS if any(entry[key] for entry in entries(result))]


def remarks(result: Result) -> list[str]:
    """Return what the summary's figures are, and how far to trust them."""
    return [_SUMMARY, *result["notes"]]


def _return_format(result: Result) -> str:
    """Give the largest return at least three digits, and all the others as many decimals."""
    returns = [abs(body["return_mean"]) for entry in entries(result) for body in entry["bodies"]]
    return f"z.{min(6, max(0, 2 - math.floor(math.log10(max(returns) or 1))))}f"


def summary(result: Result) -> Table:
    """Return a row for each variant."""
    form, sets, rows = _return_format(result), sets_of(result), []
    for entry in entries(result):
        row = [entry["name"], str(len(entry["seeds"]))]
        for one in (entry[key] for key in sets):
            if not one:
                row += ["failed", ""]
                continue
            interval = "" if one["low"] is None else f" [{one['low']:{form}}, {one['high']:{form}}]"
            row += [f"{one['iqm']:{form}}{interval}", f"{one['fell']}/{one['episodes']}"]
        costs = (entry.get(key) for key in ("parameters", "seconds"))
        rows.append(row + ["" if cost is None else f"{cost:,.0f}" for cost in costs])
    scores = [title for key in sets for title in (SETS[key], "fell")]
    return Table(["variant", "seeds", *scores, "parameters", "seconds"], rows)


def by_seed(result: Result) -> Table:
    """Return each variant's seeds, one by one."""
    form, sets = _return_format(result), sets_of(result)
    rows = [
        [entry["name"], *(", ".join(f"{x:{form}}" for x in entry[key]["by_seed"]) for key in sets)]
        for entry in result["variants"]
        if entry["seeds"]
    ]
    return Table(["variant", *(SETS[key] for key in sets)], rows)


def by_body(result: Result) -> Table:
    """Return a row for each body, and a column for each variant."""
    form, scored, rows = _return_format(result), [x for x in entries(result) if x["seeds"]], []
    for cells in zip(*(entry["bodies"] for entry in scored), strict=True):
        rows.append([cells[0]["body"], SETS["held_out" if cells[0]["held_out"] else "trained"]])
        for one in cells:
            falls = f"{sum(one['fell'])}/{one['episodes'] * len(one['fell'])}"
            rows[-1].append(f"{one['return_mean']:{form}} ({falls})")
    return Table(["body", "", *(entry["name"] for entry in scored)], rows, 2)


def summary_csv(result: Result) -> str:
    """Return a row of unrounded figures for each variant."""
    costs, figures = ("steps", "parameters", "seconds"), [(x, y) for x in SETS for y in _FIGURES]
    rows = [
        [
            *(entry["name"], len(entry["seeds"])),
            *(entry[key] and entry[key][figure] for key, figure in figures),
            *map(entry.get, costs),
        ]
        for entry in entries(result)
    ]
    return _csv([["variant", "seeds", *map("_".join, figures), *costs], *rows])


def bodies_csv(result: Result) -> str:
    """Return a row for each variant, body and seed."""
    rows = [
        [entry["name"], body["body"], int(body["held_out"]), *figures, body["episodes"]]
        for entry in entries(result)
        for body in entry["bodies"]
        for figures in zip(entry["seeds"], body["returns"], body["fell"], strict=True)
    ]
    return _csv([["variant", "body", "held_out", "seed", "return", "fell", "episodes"], *rows])


def _csv(rows: Iterable[Sequence[Any]]) -> str:
    def inert(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()


def latex(table: Table, comments: Sequence[str]) -> str:
    """Return a `tabular` with the rules of booktabs, below comments."""

    def line(cells: Sequence[str], words: int = table.words) -> str:
        plain = [" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in cells]
        names = [re.sub("-(?=-)", "-{}", cell) for cell in plain[:words]]  # or it is a dash
        text = " & ".join(names + [cell.replace("-", "$-$") for cell in plain[words:]])
        # After the last row's end, these two would be read as its options.
        return ("{}" if text.startswith(("[", "*")) else "") + text + r" \\"

    columns = "l" * table.words + "r" * (len(table.headers) - table.words)
    lines = ["% " + " ".join(comment.split()) for comment in comments]
    head = line(table.headers, len(table.headers))
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule"]
    return "\n".join([*lines, *map(line, table.rows), r"\bottomrule", r"\end{tabular}", ""])
