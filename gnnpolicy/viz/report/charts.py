"""The pictures of a report, as data URIs. No text of the user's goes into them."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import networkx as nx
import numpy as np

from gnnpolicy.errors import require
from gnnpolicy.robots.body import Body
from gnnpolicy.viz.diagram import ANGLE, SIDE, draw

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Curve = tuple[np.ndarray, np.ndarray]
"""The x and the y of its points, each `[points]`, with x ascending."""
Scores = Mapping[str, float | None]
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", ":")  # for when the colours run out
_POINTS = 200  # a longer curve is thinned to between this many and twice as many
_NO_PARENT = -1  # the family tree's root, above the genomes that have no parent


class Band(NamedTuple):
    """The range and the median of several curves. Each field is `[points]`."""

    x_values: np.ndarray
    low: np.ndarray
    median: np.ndarray
    high: np.ndarray


def colour(index: int) -> str:
    """Return the colour of a line, in a chart and in its legend."""
    return PALETTE[index % len(PALETTE)]


def dashes(index: int) -> str:
    """Return the style of a line, in a chart and in its legend."""
    return _DASHES[index // len(PALETTE) % len(_DASHES)]


def band(curves: Sequence[Curve]) -> Band:
    """Return the band of some curves, as far as all of them go.

    A curve counts only from its own first point.
    """
    shortest = min((x_values for x_values, _ in curves), key=lambda x_values: x_values[-1])
    stride = max(1, len(shortest) // _POINTS)
    x_values = shortest[::-stride][::-1]  # counted from the end, so that the last point is kept
    y_values = [np.interp(x_values, *curve, left=np.nan) for curve in curves]
    low, median, high = np.nanpercentile(y_values, [0, 50, 100], axis=0)
    return Band(x_values, low, median, high)


def lines(
    groups: Sequence[Sequence[Curve]],
    x_label: str,
    logarithmic: bool,
    starts: Sequence[Sequence[float]] = (),
) -> str:
    """Return a picture of `draw_lines`."""
    axes = new_axes(4.4, 2.7)
    draw_lines(axes, groups, x_label, logarithmic, starts)
    return data_uri(axes)


def draw_lines(
    axes: "Axes",
    groups: Sequence[Sequence[Curve]],
    x_label: str,
    logarithmic: bool = False,
    starts: Sequence[Sequence[float]] = (),
) -> None:
    """Draw each group's median, its range as a band, and the median of its `starts` at zero."""
    for index, curves in enumerate(groups):
        if curves:
            x_values, low, median, high = band(curves)
            marker = "o" if len(x_values) < 3 else None
            axes.plot(
                x_values, median, color=colour(index), lw=1.4, ls=dashes(index), marker=marker
            )
            axes.fill_between(x_values, low, high, color=colour(index), alpha=0.18, lw=0)
    for index, scores in enumerate(starts):
        if scores:
            axes.plot(0, np.median(scores), "D", color=colour(index), clip_on=False, zorder=3)
    axes.set(xlabel=x_label, xlim=(0, None), yscale="log" if logarithmic else "linear")
    if not any(groups):
        axes.set_xticks([0])
        axes.set_title("Too few episodes have ended.", y=0.8, color="0.4", fontsize="medium")
    axes.xaxis.set_major_formatter(require("matplotlib.ticker", "viz", "Plotting").EngFormatter())
    axes.grid(color="0.92")


def portrait(body: Body, qpos: np.ndarray | None = None) -> str:
    """Draw a body with its graph."""
    axes = new_axes(3.6, 2.7)
    upright = body.robot.root == "planar" and body.stands
    draw(axes, body, SIDE if upright else ANGLE, labelled=False, qpos=qpos)
    return data_uri(axes)


def family_tree(genomes: Sequence[Mapping[str, Any]], winner: int | None) -> str:
    """Draw who descends from whom, coloured by fitness, with the winner's ancestry in red."""
    scored = {genome["id"]: genome for genome in genomes if genome["fitness"] is not None}
    family = nx.DiGraph()
    family.add_node(_NO_PARENT)
    for child, genome in scored.items():
        family.add_edge(_NO_PARENT if genome["parent"] is None else genome["parent"], child)
    # x is the generation. y is the place in a depth-first walk, which keeps relatives together.
    positions = {
        node: (scored[node]["generation"], row)
        for row, node in enumerate(nx.dfs_preorder_nodes(family, _NO_PARENT))
        if node != _NO_PARENT
    }
    ancestry = nx.ancestors(family, winner) | {winner} if winner in scored else set()
    axes = new_axes(9, 4.5)
    for children, line_colour, width in ((scored, "0.75", 0.4), (ancestry, "#D55E00", 2)):
        points = []  # of one line, which matplotlib breaks at each NaN
        for parent, child in family.in_edges(children):
            if parent != _NO_PARENT:
                points += [positions[parent], positions[child], (np.nan, np.nan)]
        axes.plot(*np.reshape(points, (-1, 2)).T, zorder=1, c=line_colour, lw=width)
    fitness = [scored[node]["fitness"] for node in positions]
    generations, rows = np.reshape(list(positions.values()), (-1, 2)).T
    dots = axes.scatter(generations, rows, c=fitness, s=7, linewidths=0)
    axes.figure.colorbar(dots, label="last fitness")
    axes.set(xlabel="generation of birth", yticks=[])
    axes.locator_params(axis="x", integer=True)
    return data_uri(axes)


def trade_off(tried: Sequence[Scores], front: Sequence[Scores], titles: Mapping[str, str]) -> str:
    """Draw designs by two scores. The first of those `tried` is the original."""
    axes = new_axes(5.2, 3.8)
    points = _score_points(tried, list(titles))
    front_points = _score_points(front, list(titles))
    original = points[:1]
    others = points[1:]
    axes.scatter(others[:, 0], others[:, 1], c="0.7", s=18, label="other designs")
    axes.scatter(front_points[:, 0], front_points[:, 1], c=PALETTE[0], s=34, label="Pareto front")
    axes.scatter(original[:, 0], original[:, 1], c=PALETTE[1], s=110, marker="*", label="original")
    for number, point in enumerate(front_points, 1):
        axes.annotate(
            str(number), point, xytext=(5, 5), textcoords="offset points", color=PALETTE[0]
        )
    x_title, y_title = titles.values()
    axes.set(xlabel=x_title, ylabel=y_title, axisbelow=True)
    axes.margins(0.08)
    axes.grid(color="0.92")
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return data_uri(axes)


def _score_points(designs: Sequence[Scores], names: Sequence[str]) -> np.ndarray:
    """Return two named scores of each design, `[designs, 2]`, with NaN for a missing one."""
    rows = [[scores[name] for name in names] for scores in designs]
    return np.array(rows, dtype=float).reshape(-1, 2)


def new_axes(width: float, height: float) -> "Axes":
    """Return the axes of a new figure of so many inches."""
    figures = require("matplotlib.figure", "viz", "Plotting")
    axes = figures.Figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def figure_of(axes: "Axes") -> "Figure":
    """Return the figure that `new_axes` made for some axes."""
    return cast("Figure", axes.figure)


def data_uri(axes: "Axes") -> str:
    """Return the axes' figure as a PNG in a data URI."""
    file = io.BytesIO()
    figure_of(axes).savefig(file, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
