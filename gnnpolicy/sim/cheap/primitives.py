"""Boxes, spheres, cylinders and capsules in place of the collision meshes that they match."""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtSameFrame
from scipy.spatial.transform import Rotation

from gnnpolicy.robots.body import Body

_TOLERANCE = 0.01  # of the robot's size
_FOOT_TOLERANCE = 0.002  # likewise
_NEARLY_A_SPHERE = 0.05  # a capsule's straight half, over its radius
_DIRECTIONS = np.random.default_rng(0).standard_normal((128, 3))
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)


class Primitive(NamedTuple):
    """A shape at the centre of a mesh's bounding box, and inside that box."""

    kind: mjtGeom
    size: np.ndarray
    """As in `geom_size`."""
    axis: int
    """Which axis of the mesh's frame becomes the shape's z axis."""
    reach: np.ndarray
    """How far the shape extends from its centre along each of `_DIRECTIONS`, in m."""


def matching_primitives(body: Body) -> dict[int, Primitive]:
    """Return a primitive for each of the robot's collision meshes that one matches, by geom."""
    model = body.model
    is_solid = (model.geom_contype | model.geom_conaffinity) != 0
    is_solid[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    is_mesh = model.geom_type == mjtGeom.mjGEOM_MESH.value
    in_robot = np.isin(model.geom_bodyid, body.robot.bodies)
    foot_welds = model.body_weldid[[leg.foot for leg in body.legs]]
    matches = {}
    for geom in np.flatnonzero(is_solid & is_mesh & in_robot).tolist():
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        centre, half_sizes = model.geom_aabb[geom].reshape(2, 3)
        # MuJoCo collides with a mesh's convex hull. The largest difference in reach between two
        # convex shapes is the furthest that a point of either lies from the other.
        reach = (_DIRECTIONS.astype(vertices.dtype) @ vertices.T).max(axis=1) - _DIRECTIONS @ centre
        shapes = list(_shapes_within(half_sizes))
        distances = [abs(shape.reach - reach).max() for shape in shapes]
        is_foot = model.body_weldid[model.geom_bodyid[geom]] in foot_welds
        if min(distances) <= (_FOOT_TOLERANCE if is_foot else _TOLERANCE) * body.size:
            matches[geom] = shapes[np.argmin(distances)]
    return matches


def put_primitive(model: mujoco.MjModel, geom: int, shape: Primitive) -> None:
    """Turn a mesh geom into a shape. Its link's mass and bounding volumes stay as they are."""
    centre, half_sizes = model.geom_aabb[geom].reshape(2, 3).copy()
    axes = np.roll(np.arange(3), 2 - shape.axis)
    frame = Rotation.from_quat(model.geom_quat[geom], scalar_first=True)
    turned = frame * Rotation.from_matrix(np.eye(3)[:, axes])
    model.geom_pos[geom] += frame.apply(centre)
    model.geom_quat[geom] = turned.as_quat(scalar_first=True)
    model.geom_sameframe[geom] = mjtSameFrame.mjSAMEFRAME_NONE.value
    model.geom_type[geom] = shape.kind.value
    model.geom_dataid[geom] = -1
    model.geom_size[geom] = shape.size
    model.geom_aabb[geom] = [0, 0, 0, *half_sizes[axes]]
    model.geom_rbound[geom] = np.linalg.norm(half_sizes)


def _shapes_within(half_sizes: np.ndarray) -> Iterator[Primitive]:
    """Yield the largest shape of each kind, and along each axis, that a box holds."""
    yield Primitive(mjtGeom.mjGEOM_BOX, half_sizes, 2, abs(_DIRECTIONS) @ half_sizes)
    radius = half_sizes.min()
    reach = np.full(len(_DIRECTIONS), radius)
    yield Primitive(mjtGeom.mjGEOM_SPHERE, np.array([radius, 0, 0]), 2, reach)
    for axis, half_length in enumerate(half_sizes):
        radius = np.delete(half_sizes, axis).min()
        along = abs(_DIRECTIONS[:, axis])
        reach = half_length * along + radius * np.sqrt(1 - along**2)
        yield Primitive(mjtGeom.mjGEOM_CYLINDER, np.array([radius, half_length, 0]), axis, reach)
        if (straight := half_length - radius) > _NEARLY_A_SPHERE * radius:
            reach = straight * along + radius
            yield Primitive(mjtGeom.mjGEOM_CAPSULE, np.array([radius, straight, 0]), axis, reach)
