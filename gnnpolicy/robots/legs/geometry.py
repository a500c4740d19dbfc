"""Geoms as balls whose hull they are, so that feet of any shape are measured in one way."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import mujoco
import numpy as np
from mujoco import mjtGeom

# Points on unit shapes: a box, a capsule's axis, a level circle and a sphere.
_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
_ENDS = np.array([[0.0, 0.0, -1.0], [0.0, 0.0, 1.0]])
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_RING = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros(len(_ANGLES))])
_LATITUDES = _ANGLES[np.pi + 1e-9 >= _ANGLES] - np.pi / 2
_GLOBE = np.concatenate(
    [np.cos(latitude) * _RING + [0, 0, np.sin(latitude)] for latitude in _LATITUDES]
)


@dataclass(frozen=True, eq=False)
class Hull:
    """Balls fixed to geoms. A corner is a ball of radius 0."""

    geoms: np.ndarray
    """`[balls]`."""
    offsets: np.ndarray
    """`[balls, 3]`, each in its geom's frame."""
    radii: np.ndarray
    """`[balls]`."""

    def centres(self, data: mujoco.MjData) -> np.ndarray:
        """Return the balls' places in the world, `[balls, 3]`."""
        rotations = data.geom_xmat[self.geoms].reshape(-1, 3, 3)
        return data.geom_xpos[self.geoms] + np.einsum("nij,nj->ni", rotations, self.offsets)

    def main_body(self, model: mujoco.MjModel, data: mujoco.MjData, among: np.ndarray) -> int:
        """Return the body whose balls, of those `among`, are spread the widest."""
        bodies = model.geom_bodyid[self.geoms[among]]
        centres = self.centres(data)[among]
        owners = sorted(set(bodies.tolist()))
        if len(owners) == 1:
            return int(owners[0])
        spreads = [centres[bodies == body].var(axis=0).sum() for body in owners]
        return int(owners[np.argmax(np.round(spreads, 9))])


def hull_of(model: mujoco.MjModel, geoms: Iterable[int]) -> Hull:
    """Return the balls of one geom or more."""
    owners = []
    offsets = []
    radii = []
    for geom in geoms:
        points, radius = _balls(model, geom)
        owners.append(np.full(len(points), geom))
        offsets.append(points)
        radii.append(np.full(len(points), radius))
    return Hull(np.concatenate(owners), np.concatenate(offsets), np.concatenate(radii))


def _balls(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, float]:
    """Return the centres `[balls, 3]`, in a geom's frame, and the radius of its balls."""
    kind = mjtGeom(model.geom_type[geom])
    size = model.geom_size[geom]
    if kind == mjtGeom.mjGEOM_SPHERE:
        return np.zeros((1, 3)), size[0]
    if kind == mjtGeom.mjGEOM_CAPSULE:
        return _ENDS * size[1], size[0]
    if kind == mjtGeom.mjGEOM_CYLINDER:
        return np.concatenate([_RING * size[0] + end for end in _ENDS * size[1]]), 0.0
    if kind == mjtGeom.mjGEOM_ELLIPSOID:
        return _GLOBE * size, 0.0
    if kind == mjtGeom.mjGEOM_MESH:
        return _outer_vertices(model, model.geom_dataid[geom]), 0.0
    return _CORNERS * size, 0.0


def _outer_vertices(model: mujoco.MjModel, mesh: int) -> np.ndarray:
    """Return the vertices of a mesh's convex hull, `[n, 3]`, or all if MuJoCo has made no hull."""
    start = model.mesh_vertadr[mesh]
    vertices = model.mesh_vert[start : start + model.mesh_vertnum[mesh]]
    if model.mesh_graphadr[mesh] < 0:
        return vertices
    # A convex hull's record: its counts of vertices and faces, their edges, then their ids.
    record = model.mesh_graph[model.mesh_graphadr[mesh] :]
    count = record[0]
    return vertices[record[2 + count : 2 + 2 * count]]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Return vectors `[..., n]` of length 1. A zero one stays zero."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def margin(points: np.ndarray, centre: np.ndarray) -> float:
    """Return how far inside the hull of `[n, 3]` points a centre is, seen from above.

    That is the least, over 24 level directions, of how far the points reach past the centre in
    that direction. It is negative for a centre outside.
    """
    extents = ((points - centre) @ _RING.T).max(axis=0)
    return float(extents.min())


def path_length(points: np.ndarray) -> float:
    """Return the length of the line through `[n, 3]` points."""
    return float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum())
