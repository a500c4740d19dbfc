"""A model's geoms as triangles, for a viewer that knows nothing of MuJoCo."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtGeom

MOST_HEIGHTS = 1_000_000
"""A larger height field is thinned to about this many points."""
_AROUND = 24  # segments around an axis
_ARC = 7  # points on a quarter circle along it
# A box's six faces, each as four of the corners that `product((-1, 1), repeat=3)` lists.
_BOX = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)


class Surface(NamedTuple):
    """Triangles that run anticlockwise when seen from outside."""

    vertices: np.ndarray
    """`[n, 3]`, in metres."""
    faces: np.ndarray
    """`[m, 3]`, of vertices' indices."""


def surface(model: mujoco.MjModel, geom: int) -> Surface:
    """Return the surface of any geom but a plane, in its body's frame."""
    vertices, faces = _unplaced(model, geom)
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, model.geom_quat[geom])
    return Surface(vertices @ rotation.reshape(3, 3).T + model.geom_pos[geom], faces)


def joined(surfaces: Sequence[Surface]) -> Surface:
    """Return several surfaces as one."""
    starts = np.cumsum([0, *(len(part.vertices) for part in surfaces[:-1])])
    faces = [part.faces + start for part, start in zip(surfaces, starts, strict=True)]
    return Surface(np.vstack([part.vertices for part in surfaces]), np.vstack(faces))


def _unplaced(model: mujoco.MjModel, geom: int) -> Surface:
    """Return a geom's surface in its own frame."""
    kind = mjtGeom(model.geom_type[geom])
    size = model.geom_size[geom]
    asset = model.geom_dataid[geom]
    if kind in (mjtGeom.mjGEOM_MESH, mjtGeom.mjGEOM_SDF):
        return Surface(
            model.mesh_vert[model.mesh_vertadr[asset] :][: model.mesh_vertnum[asset]],
            model.mesh_face[model.mesh_faceadr[asset] :][: model.mesh_facenum[asset]],
        )
    if kind == mjtGeom.mjGEOM_HFIELD:
        return _height_field(model, asset)
    if kind == mjtGeom.mjGEOM_BOX:
        corners = np.array(list(product((-1, 1), repeat=3))) * size
        # Each face is cut into two triangles along a diagonal.
        return Surface(corners, np.vstack([_BOX[:, :3], _BOX[:, [0, 2, 3]]]))
    angles = np.linspace(0, np.pi / 2, _ARC)
    arc = np.column_stack([np.cos(angles), np.sin(angles)])
    if kind == mjtGeom.mjGEOM_CYLINDER:  # the rim is there twice, so that it is shaded as an edge
        return _revolved(np.array([[1, 1], [1, 1], [0, 1]]) * size[:2])
    if kind == mjtGeom.mjGEOM_CAPSULE:
        return _revolved(size[0] * arc + [0, size[1]])
    sphere = _revolved(arc)
    radii = size if kind == mjtGeom.mjGEOM_ELLIPSOID else size[0]
    return Surface(sphere.vertices * radii, sphere.faces)


def _revolved(upper: np.ndarray) -> Surface:
    """Turn an outline about z. `upper` is its upper half, `[n, 2]` of radius and z, going up."""
    radius, height = np.vstack([upper[::-1] * [1, -1], upper]).T[..., None]
    angles = np.linspace(0, 2 * np.pi, _AROUND + 1)
    return _grid(radius * np.cos(angles), radius * np.sin(angles), height)


def _height_field(model: mujoco.MjModel, field: int) -> Surface:
    shape = (model.hfield_nrow[field], model.hfield_ncol[field])
    size = model.hfield_size[field]
    heights = model.hfield_data[model.hfield_adr[field] :][: np.prod(shape)].reshape(shape)
    stride = math.ceil(math.sqrt(heights.size / MOST_HEIGHTS))
    rows, columns = (np.append(np.arange(0, count - 1, stride), count - 1) for count in shape)
    half_length, half_width, top, _ = size
    column_x = half_length * (2 * columns / columns[-1] - 1)
    row_y = half_width * (2 * rows / rows[-1] - 1)
    return _grid(column_x, row_y[:, None], top * heights[np.ix_(rows, columns)])


def _grid(*coordinates: np.ndarray) -> Surface:
    """Return the sheet through x, y and z, which broadcast to `[rows, columns]`."""
    points = np.stack(np.broadcast_arrays(*coordinates), axis=-1)
    index = np.arange(points.size // 3).reshape(points.shape[:2])
    lower_left = index[:-1, :-1]
    lower_right = index[:-1, 1:]
    upper_right = index[1:, 1:]
    upper_left = index[1:, :-1]
    two_triangles = [lower_left, lower_right, upper_right, lower_left, upper_right, upper_left]
    return Surface(points.reshape(-1, 3), np.stack(two_triangles, axis=-1).reshape(-1, 3))
