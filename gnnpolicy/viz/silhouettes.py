"""A robot's shapes as flat outlines, for pictures that need no OpenGL."""

from itertools import product

import numpy as np
from mujoco import MjData, MjModel, mjtGeom

from gnnpolicy.robots.body import Body

_FIRST_UNDRAWN_GROUP = 4  # of geoms; group 3, which by custom holds collision shapes, is drawn
_OUTLINE_CORNERS = 48


def drawn_geoms(body: Body) -> list[int]:
    """Return the robot's own geoms that are not hidden."""
    model = body.model
    is_robot_link = np.isin(model.body_rootid, model.body_rootid[body.robot.bodies])
    is_drawn = is_robot_link[model.geom_bodyid] & (model.geom_group < _FIRST_UNDRAWN_GROUP)
    return [int(geom) for geom in np.flatnonzero(is_drawn)]


def outline(model: MjModel, data: MjData, geom: int, view: np.ndarray) -> np.ndarray:
    """Return a geom's convex silhouette, `[corners, 2]`: its furthest point in each direction."""
    angles = np.linspace(0, 2 * np.pi, _OUTLINE_CORNERS, endpoint=False)
    rotation = data.geom_xmat[geom].reshape(3, 3)
    # The page's directions in the geom's frame, [corners, 3].
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ view.T @ rotation
    kind = mjtGeom(model.geom_type[geom])
    size = model.geom_size[geom]
    # For a capsule or a cylinder, the end of its axis that lies further in each direction.
    axis_ends = np.sign(directions * [0, 0, 1]) * size[1]
    if kind == mjtGeom.mjGEOM_SPHERE:
        points = directions * size[0]
    elif kind == mjtGeom.mjGEOM_CAPSULE:
        points = directions * size[0] + axis_ends
    elif kind == mjtGeom.mjGEOM_CYLINDER:
        points = _unit(directions * [1, 1, 0]) * size[0] + axis_ends
    elif kind == mjtGeom.mjGEOM_ELLIPSOID:
        points = _unit(directions * size) * size
    else:
        corners = np.array(list(product((-1, 1), repeat=3))) * size
        if kind == mjtGeom.mjGEOM_MESH:
            start = model.mesh_vertadr[model.geom_dataid[geom]]
            corners = model.mesh_vert[start : start + model.mesh_vertnum[model.geom_dataid[geom]]]
        points = corners[np.argmax(corners @ directions.T, axis=0)]
    return (data.geom_xpos[geom] + points @ rotation.T) @ view


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
