"""A comparison's learning curves and final scores, as a PDF for a paper."""

import logging
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from gnnpolicy.errors import require
from gnnpolicy.output import replacing
from gnnpolicy.viz.report import charts, progress
from gnnpolicy.viz.report.differences import Group
from gnnpolicy.viz.standings import SETS, Result, interval, sets_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Publishers refuse Type 3 fonts, and a name with $ in it is no formula.
_STYLE = {"pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False, "font.size": 9}
_WIDTH = 5.5  # inches, that of a page's text
_HEIGHT = 3.0
_LINE_HEIGHT = 0.17
_LABEL_WIDTH = 24  # characters
_MOST_COLUMNS = 4
log = logging.getLogger("gnnpolicy")


def write_curves(groups: Sequence[Group], result: Result, path: Path) -> None:
    """Write a page for each plot, which LaTeX can include one by one."""
    pdf = require("matplotlib.backends.backend_pdf", "viz", "Plotting")
    training_return = partial(progress.finite_metric, key="return")
    starts = [progress.start_returns(group.runs) for group in groups]
    with (
        require("matplotlib", "viz", "Plotting").rc_context(_STYLE),
        _one_note_on_the_font(path),
        replacing(path) as scratch,
        pdf.PdfPages(scratch, metadata={"CreationDate": None}) as pages,
    ):
        pages.savefig(_final_scores(result))
        for x_metric in ("steps", "seconds"):
            pages.savefig(_learning(groups, x_metric, "training return", training_return, starts))
        if any(_scored(row) is not None for group in groups for row in group.runs[0].metrics):
            bodies = SETS[sets_of(result)[-1]].replace(" ", "-")
            pages.savefig(_learning(groups, "steps", f"return on {bodies} bodies", _scored))


@contextmanager
def _one_note_on_the_font(path: Path) -> Iterator[None]:
    """matplotlib warns of each letter that its font lacks, each time that it draws one."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph ")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield
    missing = []
    for warning in caught:
        if glyph := re.match(r"Glyph (\d+) ", str(warning.message)):
            missing.append(chr(int(glyph[1])))
        else:
            warnings.warn(warning.message, stacklevel=1)
    if missing:
        log.warning(
            "The font of %s lacks %s, and shows boxes instead. Rename those variants, which "
            "trains nothing again, or set font.family in a matplotlibrc to a font that has them.",
            path.name,
            "".join(dict.fromkeys(missing)),
        )


def _wrapped(name: str) -> str:
    return textwrap.fill(name, _LABEL_WIDTH)


def _scored(row: progress.Row) -> float | None:
    """Return the mean of an update's `eval/` scores, if it has any and all are finite."""
    scores = [progress.finite_metric(row, key) for key in row if key.startswith("eval/")]
    finite = [score for score in scores if score is not None]
    return fmean(finite) if finite and len(finite) == len(scores) else None


def _learning(
    groups: Sequence[Group],
    x_metric: str,
    title: str,
    read: Callable[[progress.Row], float | None],
    starts: Sequence[Sequence[float]] = (),
) -> "Figure":
    """Plot what `read` takes from each update against `x_metric`, with a line for each group."""
    axes = charts.new_axes(_WIDTH, _HEIGHT)
    curves = [progress.curves(group.runs, x_metric, read) for group in groups]
    charts.draw_lines(axes, curves, x_metric, starts=starts)
    axes.set_ylabel(title)
    figure = charts.figure_of(axes)
    _add_legend(figure, [group.name for group in groups], has_starts=any(starts))
    return figure


def _add_legend(figure: "Figure", names: Sequence[str], has_starts: bool) -> None:
    """Put the names below the plot, in as many columns as fit, and lengthen the page for them."""
    line = require("matplotlib.lines", "viz", "Plotting").Line2D
    handles = [
        line([], [], color=charts.colour(index), ls=charts.dashes(index), lw=1.4)
        for index in range(len(names))
    ]
    if has_starts:
        handles.append(line([], [], color="0.4", ls="", marker="D"))
        names = [*names, "starting score"]
    for columns in range(_MOST_COLUMNS, 0, -1):
        legend = figure.legend(
            handles, ["-"] * len(names), loc="outside lower center", ncols=columns, frameon=False
        )
        # Afterwards, since a label that begins with _ would be dropped.
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(_wrapped(name))
        box = legend.get_window_extent()
        if box.width / figure.dpi < 0.97 * _WIDTH or columns == 1:
            break
        legend.remove()
    figure.set_size_inches(_WIDTH, _HEIGHT + box.height / figure.dpi)


def _final_scores(result: Result) -> "Figure":
    """Draw each interquartile mean on its interval, with a dot for each seed."""
    variants = [entry for entry in result["variants"] if entry["seeds"]]
    sets = sets_of(result)
    figures = require("matplotlib.figure", "viz", "Plotting")
    names = [_wrapped(entry["name"]) for entry in variants]
    row_height = _LINE_HEIGHT * max(2, *(len(name.splitlines()) for name in names))
    figure = figures.Figure((_WIDTH, 0.9 + row_height * len(variants)), layout="constrained")
    panels = figure.subplots(1, len(sets), sharey=True, squeeze=False)[0]
    for axes, key in zip(panels, sets, strict=True):
        for row, entry in enumerate(variants):
            _draw_score(axes, row, entry[key])
        for entry in result["doing_nothing"]:
            if entry[key]:
                axes.axvline(entry[key]["iqm"], c="0.5", ls=":", lw=1)
        axes.set(title=SETS[key], xlabel="IQM of the return")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(variants)), names)
    panels[0].set_ylim(len(variants) - 0.5, -0.5)
    return figure


def _draw_score(axes: "Axes", row: int, figures: Result) -> None:
    """Draw one variant's interval as a bar, its interquartile mean as a tick, and its seeds."""
    colour = charts.colour(row)
    if ends := interval(figures):
        axes.plot(ends, [row, row], c=colour, lw=9, alpha=0.35, solid_capstyle="butt")
    axes.plot([figures["iqm"]] * 2, [row - 0.3, row + 0.3], c="black", lw=1.2)
    axes.plot(figures["by_seed"], [row] * len(figures["by_seed"]), "o", c=colour, ms=3)
