"""`plot_body`: the graph, drawn on the robot's shape. It needs no OpenGL."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from mujoco import MjData, MjModel, mjtGeom

from gnnpolicy.config import settings
from gnnpolicy.errors import require
from gnnpolicy.output import PathLike, output_path, replacing
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.graph import NODE_TYPES
from gnnpolicy.robots.loading import BodySource, load_body
from gnnpolicy.robots.scene import floor as ground

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_PALETTE = ("#000000", "#0072B2", "#009E73", "#E69F00", "#56B4E9", "#D55E00", "#CC79A7", "#F0E442")
COLOURS = dict(zip(NODE_TYPES, _PALETTE, strict=True))
SIDE, TOP, ANGLE = "from the right, facing →", "from above, facing →", "at an angle"
_VIEWS = {  # the page's right and up, in the robot's forward, left and up
    SIDE: [[1, 0, 0], [0, 0, 1]],
    TOP: [[1, 0, 0], [0, 1, 0]],
    ANGLE: [[0.82, 0.57, 0], [-0.24, 0.35, 0.91]],
}
_MOST_LABELS = 60
_LEG, _FOOT = _PALETTE[3], _PALETTE[5]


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
        draw(axes, loaded, title, title == ANGLE)
        axes.set_title(title, fontsize=10, color="0.35")
    figure.suptitle(loaded.name, parse_math=False)
    handles, labels = panels[ANGLE].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)
    return path


def draw(axes: Any, body: Body, seen: str, labelled: bool, qpos: Any = None) -> None:
    """Draw a body's shape and graph in one of the three views, by default in its home pose."""
    home, links = body.home.data, [node.body for node in body.nodes]
    data = home if qpos is None else ground.posed(body.model, qpos)
    model, view = body.model, body.home.frame @ np.array(_VIEWS[seen]).T
    own = np.isin(model.body_rootid, model.body_rootid[body.robot.bodies])
    for geom in np.flatnonzero(own[model.geom_bodyid] & (model.geom_group < 4)).tolist():
        axes.fill(*_outline(model, data, geom, view).T, fc="0.85", ec="0.7", lw=0.4, alpha=0.6)
    if qpos is None and body.legs:
        _draw_legs(axes, body, view, seen == SIDE)
    offsets = np.array([node.anchor for node in body.nodes]) - home.xpos[links]
    then, now = (pose.xmat[links].reshape(-1, 3, 3) for pose in (home, data))
    points = (data.xpos[links] + np.einsum("nij,nkj,nk->ni", now, then, offsets)) @ view
    for kind, style, name in (("parent", "-", "tree edge"), ("coupling", "--", "coupling")):
        ends = [points[[e.source, e.target]] for e in body.edges if e.type == kind]
        if ends:  # one line, lifted between the edges
            line = np.concatenate([np.vstack([pair, [np.nan] * 2]) for pair in ends])
            axes.plot(*line.T, style, color="0.3", lw=1.2, label=name)

    # Nodes in one place, such as the joints of a hip, are rings inside one another.
    places = [tuple(np.round(point / (0.02 * body.size))) for point in points]
    later = np.array([places[i + 1 :].count(place) for i, place in enumerate(places)])
    driven = {action.node for action in body.actions} | {0}
    kinds = [(node.type, index in driven) for index, node in enumerate(body.nodes)]
    for index, (kind, is_driven) in enumerate(kinds):
        name = kind if is_driven else f"{kind}, passive"
        axes.plot(
            *points[index],
            "o",
            markersize=8 + 4 * min(later[index], 3),
            markerfacecolor=COLOURS[kind] if is_driven else "white",
            markeredgecolor="white" if is_driven else COLOURS[kind],
            markeredgewidth=1 if is_driven else 1.8,
            label=name if kinds.index(kinds[index]) == index else None,
        )
        if labelled and len(points) <= _MOST_LABELS:
            place = {"xytext": (9, 3 + 9 * later[index]), "textcoords": "offset points"}
            text = body.nodes[index].name[:30]
            axes.annotate(text, points[index], fontsize=7.5, parse_math=False, **place)
    axes.set_aspect("equal", adjustable="datalim")
    axes.axis("off")


def _draw_legs(axes: Any, body: Body, view: np.ndarray, with_floor: bool) -> None:
    """Draw each leg from its hip to its foot, where the feet touch, and the centre of mass."""
    home = body.home.data
    for leg in body.legs:
        first = leg is body.legs[0]
        foot = leg.patch.mean(axis=0)
        bones = np.vstack([home.xanchor[list(leg.joints)], foot]) @ view
        axes.plot(*bones.T, color=_LEG, lw=6, alpha=0.45, label="leg" if first else None)
        axes.fill(*(leg.patch @ view).T, color=_FOOT, lw=2)
        axes.plot(*foot @ view, "^", color=_FOOT, markersize=8, label="foot" if first else None)
    centre = home.subtree_com[body.robot.root_body] @ view
    axes.plot(*centre, "x", color=_FOOT, markersize=9, zorder=3, label="centre of mass")
    if with_floor and body.stands:
        axes.axhline(body.level, color="0.6", lw=0.8)


def _outline(model: MjModel, data: MjData, geom: int, view: np.ndarray) -> np.ndarray:
    """Return a geom's convex silhouette, `[corners, 2]`: its furthest point in each direction."""
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    rotation = data.geom_xmat[geom].reshape(3, 3)
    ways = np.column_stack([np.cos(angles), np.sin(angles)]) @ view.T @ rotation
    kind, size = mjtGeom(model.geom_type[geom]), model.geom_size[geom]
    ends = np.sign(ways * [0, 0, 1]) * size[1]
    if kind == mjtGeom.mjGEOM_SPHERE:
        points = ways * size[0]
    elif kind == mjtGeom.mjGEOM_CAPSULE:
        points = ways * size[0] + ends
    elif kind == mjtGeom.mjGEOM_CYLINDER:
        points = _unit(ways * [1, 1, 0]) * size[0] + ends
    elif kind == mjtGeom.mjGEOM_ELLIPSOID:
        points = _unit(ways * size) * size
    else:
        corners = np.array(list(product((-1, 1), repeat=3))) * size
        if kind == mjtGeom.mjGEOM_MESH:
            start = model.mesh_vertadr[model.geom_dataid[geom]]
            corners = model.mesh_vert[start : start + model.mesh_vertnum[model.geom_dataid[geom]]]
        points = corners[np.argmax(corners @ ways.T, axis=0)]
    return (data.geom_xpos[geom] + points @ rotation.T) @ view


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
