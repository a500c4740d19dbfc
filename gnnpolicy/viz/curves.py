"""A comparison's learning curves and final scores, as a PDF for a paper."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from gnnpolicy.errors import require
from gnnpolicy.output import replacing
from gnnpolicy.viz import charts
from gnnpolicy.viz.comparison import Group
from gnnpolicy.viz.standings import SETS, Result, sets_of

Metrics = dict[str, Any]
# Publishers refuse Type 3 fonts, and a name with $ in it is no formula.
_STYLE = {"pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False, "font.size": 9}
_WIDTH = 5.5  # inches, as is a page's text
_INTERVAL = {"lw": 9, "alpha": 0.35, "solid_capstyle": "butt"}


def write_curves(groups: Sequence[Group], result: Result, path: Path) -> None:
    """Write a page for each plot, which LaTeX can include one by one."""
    pdf = require("matplotlib.backends.backend_pdf", "viz", "Plotting")
    plots = [("steps", "training return", _return), ("seconds", "training return", _return)]
    if any(_scored(row) is not None for group in groups for row in group.runs[0].metrics):
        bodies = SETS[sets_of(result)[-1]].replace(" ", "-")
        plots.append(("steps", f"return on {bodies} bodies", _scored))
    with (
        require("matplotlib", "viz", "Plotting").rc_context(_STYLE),
        replacing(path) as partial,
        pdf.PdfPages(partial, metadata={"CreationDate": None}) as pages,
    ):
        pages.savefig(_final_scores(result))
        for plot in plots:
            pages.savefig(_learning(groups, *plot))


def _wrapped(name: str) -> str:
    return textwrap.fill(name, 24)


def _return(row: Metrics) -> float | None:
    return row["return"]


def _scored(row: Metrics) -> float | None:
    scores = [value for key, value in row.items() if key.startswith("eval/")]
    return fmean(scores) if scores else None


def _learning(
    groups: Sequence[Group], across: str, title: str, read: Callable[[Metrics], float | None]
) -> Any:
    def curves(group: Group) -> list[charts.Curve]:
        points = [
            [(row[across], y) for row in run.metrics if (y := read(row)) is not None]
            for run in group.runs
        ]
        return [(np.array(some)[:, 0], np.array(some)[:, 1]) for some in points if some]

    axes, each = charts.new_axes(_WIDTH, 3.0), [curves(group) for group in groups]
    charts.draw_lines(axes, each, across)
    axes.set_ylabel(title)
    names = [group.name for group, some in zip(groups, each, strict=True) if some]
    legend = axes.figure.legend(axes.lines, ["-"] * len(names), loc="outside right", frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(
            _wrapped(name)
        )  # afterwards, since a label that begins with _ would be dropped
    return axes.figure


def _final_scores(result: Result) -> Any:
    """Draw each interquartile mean on its interval, with a dot for each seed."""
    variants, sets = [entry for entry in result["variants"] if entry["seeds"]], sets_of(result)
    figures = require("matplotlib.figure", "viz", "Plotting")
    figure = figures.Figure((_WIDTH, 0.9 + 0.3 * len(variants)), layout="constrained")
    panels = figure.subplots(1, len(sets), sharey=True, squeeze=False)[0]
    for axes, key in zip(panels, sets, strict=True):
        for row, one in enumerate(entry[key] for entry in variants):
            colour = charts.colour(row)
            if one["low"] is not None:
                axes.plot([one["low"], one["high"]], [row] * 2, c=colour, **_INTERVAL)
            axes.plot([one["iqm"]] * 2, [row - 0.3, row + 0.3], c="black", lw=1.2)
            axes.plot(one["by_seed"], [row] * len(one["by_seed"]), "o", c=colour, ms=3)
        for entry in result["doing_nothing"]:
            if entry[key]:
                axes.axvline(entry[key]["iqm"], c="0.5", ls=":", lw=1)
        axes.set(title=SETS[key], xlabel="IQM of the return")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(variants)), [_wrapped(entry["name"]) for entry in variants])
    panels[0].set_ylim(len(variants) - 0.5, -0.5)
    return figure
