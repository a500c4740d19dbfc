"""The pictures of a report, as data URIs. No text of the user's goes into them."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from gnnpolicy.errors import require
from gnnpolicy.robots.body import Body
from gnnpolicy.viz.diagram import ANGLE, SIDE, draw

Curve = tuple[np.ndarray, np.ndarray]
Scores = Mapping[str, float | None]
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", ":")  # for when the colours run out
_POINTS = 200


def colour(index: int) -> str:
    """Return the colour of a line, in a chart and in its legend."""
    return PALETTE[index % len(PALETTE)]


def dashes(index: int) -> str:
    """Return the style of a line, in a chart and in its legend."""
    return _DASHES[index // len(PALETTE) % len(_DASHES)]


def band(curves: Sequence[Curve]) -> tuple[np.ndarray, ...]:
    """Return x, and the lowest, median and highest y of the curves, as far as all of them go.

    A curve counts only from its own first point.
    """
    shortest = min((x for x, _ in curves), key=lambda x: x[-1])
    x = shortest[:: -max(1, len(shortest) // _POINTS)][::-1]
    heights = [np.interp(x, *curve, left=np.nan) for curve in curves]
    return x, *np.nanpercentile(heights, [0, 50, 100], axis=0)


def lines(
    groups: Sequence[Sequence[Curve]],
    across: str,
    logarithmic: bool,
    starts: Sequence[Sequence[float]] = (),
) -> str:
    """Return a picture of `draw_lines`."""
    axes = new_axes(4.4, 2.7)
    draw_lines(axes, groups, across, logarithmic, starts)
    return _uri(axes)


def draw_lines(
    axes: Any,
    groups: Sequence[Sequence[Curve]],
    across: str,
    logarithmic: bool = False,
    starts: Sequence[Sequence[float]] = (),
) -> None:
    """Draw each group's median, its range as a band, and the median of its `starts` at zero."""
    for index, curves in enumerate(groups):
        if curves:
            x, low, middle, high = band(curves)
            marker = "o" if len(x) < 3 else None
            axes.plot(x, middle, color=colour(index), lw=1.4, ls=dashes(index), marker=marker)
            axes.fill_between(x, low, high, color=colour(index), alpha=0.18, lw=0)
    for index, scores in enumerate(starts):
        if scores:
            axes.plot(0, np.median(scores), "D", color=colour(index), clip_on=False, zorder=3)
    axes.set(xlabel=across, xlim=(0, None), yscale="log" if logarithmic else "linear")
    if not any(groups):
        axes.set_xticks([0])
        axes.set_title("Too few episodes have ended.", y=0.8, color="0.4", fontsize="medium")
    axes.xaxis.set_major_formatter(require("matplotlib.ticker", "viz", "Plotting").EngFormatter())
    axes.grid(color="0.92")


def portrait(body: Body, qpos: Any = None) -> str:
    """Draw a body with its graph."""
    axes = new_axes(3.6, 2.7)
    upright = body.robot.root == "planar" and body.stands
    draw(axes, body, SIDE if upright else ANGLE, labelled=False, qpos=qpos)
    return _uri(axes)


def family_tree(genomes: Sequence[Mapping[str, Any]], winner: int | None) -> str:
    """Draw who descends from whom, coloured by fitness, with the winner's ancestry in red."""
    tried = {one["id"]: one for one in genomes if one["fitness"] is not None}
    family = nx.DiGraph()
    family.add_node(-1)
    family.add_edges_from((-1 if x["parent"] is None else x["parent"], i) for i, x in tried.items())
    rows = enumerate(nx.dfs_preorder_nodes(family, -1))
    place = {i: (tried[i]["generation"], row) for row, i in rows if i >= 0}
    axes = new_axes(9, 4.5)
    line = nx.ancestors(family, winner) | {winner} if winner in tried else set()
    for chosen, style in ((tried, {"c": "0.75", "lw": 0.4}), (line, {"c": "#D55E00", "lw": 2})):
        edges = [(place[a], place[b], (np.nan,) * 2) for a, b in family.in_edges(chosen) if a >= 0]
        axes.plot(*np.reshape(edges, (-1, 2)).T, zorder=1, **style)
    fitness = [tried[i]["fitness"] for i in place]
    dots = axes.scatter(*np.reshape([*place.values()], (-1, 2)).T, c=fitness, s=7, linewidths=0)
    axes.figure.colorbar(dots, label="last fitness")
    axes.set(xlabel="generation of birth", yticks=[])
    axes.locator_params(axis="x", integer=True)
    return _uri(axes)


def trade_off(tried: Sequence[Scores], front: Sequence[Scores], titles: Mapping[str, str]) -> str:
    """Draw designs by two scores. The first of those `tried` is the original."""
    axes = new_axes(5.2, 3.8)
    points, best = (
        np.array([[one[name] for name in titles] for one in some], dtype=float).reshape(-1, 2)
        for some in (tried, front)
    )
    axes.scatter(*points[1:].T, c="0.7", s=18, label="other designs")
    axes.scatter(*best.T, c=PALETTE[0], s=34, label="Pareto front")
    axes.scatter(*points[:1].T, c=PALETTE[1], s=110, marker="*", label="original")
    for number, point in enumerate(best, 1):
        axes.annotate(number, point, xytext=(5, 5), textcoords="offset points", color=PALETTE[0])
    axes.set(**dict(zip(("xlabel", "ylabel"), titles.values(), strict=True)), axisbelow=True)
    axes.margins(0.08)
    axes.grid(color="0.92")
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return _uri(axes)


def new_axes(width: float, height: float) -> Any:
    """Return the axes of a new figure of so many inches."""
    figures = require("matplotlib.figure", "viz", "Plotting")
    axes = figures.Figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _uri(axes: Any) -> str:
    file = io.BytesIO()
    axes.figure.savefig(file, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
