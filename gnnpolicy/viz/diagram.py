"""`plot_body`: the graph, drawn on the robot's shape. It needs no OpenGL."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from mujoco import MjData

from gnnpolicy.config import settings
from gnnpolicy.errors import require
from gnnpolicy.output import PathLike, output_path, replacing
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.graph import NODE_TYPES
from gnnpolicy.robots.loading import BodySource, load_body
from gnnpolicy.robots.scene import floor
from gnnpolicy.viz.silhouettes import drawn_geoms, outline

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_PALETTE = ("#000000", "#0072B2", "#009E73", "#E69F00", "#56B4E9", "#D55E00", "#CC79A7", "#F0E442")
COLOURS = dict(zip(NODE_TYPES, _PALETTE, strict=True))
SIDE = "from the right, facing →"
TOP = "from above, facing →"
ANGLE = "at an angle"
_VIEWS = {  # the page's right and up, in the robot's forward, left and up
    SIDE: [[1, 0, 0], [0, 0, 1]],
    TOP: [[1, 0, 0], [0, 1, 0]],
    ANGLE: [[0.82, 0.57, 0], [-0.24, 0.35, 0.91]],
}
_MOST_LABELS = 60
_LONGEST_LABEL = 30  # characters
_SAME_PLACE = 0.02  # nodes in one square of this side, in body sizes, are drawn as rings
LEG = "#E69F00"
FOOT = "#D55E00"


def plot_body(body: BodySource, *, out: PathLike, config: settings.ConfigSource = None) -> Path:
    """Draw a body in its home pose, with its legs and its nodes, and return the file.

    Args:
        body: a path, a name, a `Body` or an `MjSpec`.
        out: a .png, .svg or .pdf file.
        config: a TOML path or a nested dict, whose `body` settings apply.
    """
    path = output_path(out, (".png", ".svg", ".pdf"))
    figures = require("matplotlib.figure", "viz", "Plotting")
    loaded = load_body(body, config=config)
    figure = figures.Figure(figsize=(12, 8), layout="constrained")
    panels = figure.subplot_mosaic([[SIDE, ANGLE], [TOP, ANGLE]], width_ratios=[2, 3])
    for title, axes in panels.items():
        draw(axes, loaded, title, labelled=title == ANGLE)
        axes.set_title(title, fontsize=10, color="0.35")
    figure.suptitle(loaded.name, parse_math=False)
    handles, labels = panels[ANGLE].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)
    return path


def draw(
    axes: "Axes", body: Body, view_name: str, labelled: bool, qpos: np.ndarray | None = None
) -> None:
    """Draw a body's shape and graph in one of the three views, by default in its home pose."""
    model = body.model
    data = body.home.data if qpos is None else floor.posed(model, qpos)
    view = body.home.frame @ np.array(_VIEWS[view_name]).T  # [3, 2], from the world to the page
    for geom in drawn_geoms(body):
        axes.fill(*outline(model, data, geom, view).T, fc="0.85", ec="0.7", lw=0.4, alpha=0.6)
    if qpos is None and body.legs:
        _draw_legs(axes, body, view, with_floor=view_name == SIDE)
    points = _node_positions(body, data) @ view
    _draw_edges(axes, body, points)
    _draw_nodes(axes, body, points, labelled and len(points) <= _MOST_LABELS)
    axes.set_aspect("equal", adjustable="datalim")
    axes.axis("off")


def _node_positions(body: Body, data: MjData) -> np.ndarray:
    """Return where each node's anchor is in the pose of `data`, `[nodes, 3]` in the world.

    An anchor is fixed to its link: p = x + R R_home^T (p_home - x_home), where x and R are the
    link's position and rotation.
    """
    home = body.home.data
    links = [node.body for node in body.nodes]
    home_offsets = np.array([node.anchor for node in body.nodes]) - home.xpos[links]
    home_rotations = home.xmat[links].reshape(-1, 3, 3)
    rotations = data.xmat[links].reshape(-1, 3, 3)
    return data.xpos[links] + np.einsum("nij,nkj,nk->ni", rotations, home_rotations, home_offsets)


def _draw_edges(axes: "Axes", body: Body, points: np.ndarray) -> None:
    """Draw the edges between the nodes' `points`, `[nodes, 2]` on the page."""
    for kind, style, name in (("parent", "-", "tree edge"), ("coupling", "--", "coupling")):
        segments = [points[[edge.source, edge.target]] for edge in body.edges if edge.type == kind]
        if segments:  # drawn as one line, which matplotlib breaks at each NaN
            line = np.concatenate([np.vstack([ends, [np.nan, np.nan]]) for ends in segments])
            axes.plot(*line.T, style, color="0.3", lw=1.2, label=name)


def _draw_nodes(axes: "Axes", body: Body, points: np.ndarray, labelled: bool) -> None:
    """Draw a dot for each node, which is hollow if no action drives it.

    Nodes in one place, such as the joints of a hip, are rings inside one another.
    """
    squares = [tuple(np.round(point / (_SAME_PLACE * body.size))) for point in points]
    driven = {action.node for action in body.actions} | {0}  # the root is drawn filled too
    in_legend = set()
    for index, node in enumerate(body.nodes):
        rings_inside = squares[index + 1 :].count(squares[index])
        is_driven = index in driven
        name = node.type if is_driven else f"{node.type}, passive"
        axes.plot(
            *points[index],
            "o",
            markersize=8 + 4 * min(rings_inside, 3),
            markerfacecolor=COLOURS[node.type] if is_driven else "white",
            markeredgecolor="white" if is_driven else COLOURS[node.type],
            markeredgewidth=1 if is_driven else 1.8,
            label=None if name in in_legend else name,
        )
        in_legend.add(name)
        if labelled:
            axes.annotate(
                node.name[:_LONGEST_LABEL],
                points[index],
                xytext=(9, 3 + 9 * rings_inside),
                textcoords="offset points",
                fontsize=7.5,
                parse_math=False,
            )


def _draw_legs(axes: "Axes", body: Body, view: np.ndarray, with_floor: bool) -> None:
    """Draw each leg from its hip to its foot, where the feet touch, and the centre of mass."""
    home = body.home.data
    for leg in body.legs:
        first = leg is body.legs[0]
        foot = leg.patch.mean(axis=0)
        bones = np.vstack([home.xanchor[list(leg.chain)], foot]) @ view
        axes.plot(*bones.T, color=LEG, lw=6, alpha=0.45, label="leg" if first else None)
        axes.fill(*(leg.patch @ view).T, color=FOOT, lw=2)
        axes.plot(*foot @ view, "^", color=FOOT, markersize=8, label="foot" if first else None)
    centre = home.subtree_com[body.robot.root_body] @ view
    axes.plot(*centre, "x", color=FOOT, markersize=9, zorder=3, label="centre of mass")
    if with_floor and body.stands:
        axes.axhline(body.level, color="0.6", lw=0.8)
