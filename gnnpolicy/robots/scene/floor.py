"""Where the floor is, and how far a pose is from it."""

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtGeom, mjtJoint

from gnnpolicy.robots.legacy import is_legacy
from gnnpolicy.robots.robot import Robot

DOWN = np.array([0.0, 0.0, -1.0])
_PROBES = 40


def posed(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    """Return data with the kinematics, tendons and transmissions of a pose, without contacts."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
        stage(model, data)
    return data


def travel(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData
) -> tuple[list[int], np.ndarray]:
    """Return the qpos addresses that move the root, and their world directions, `[n, 3]`."""
    if robot.mobile and model.jnt_type[robot.root_joints[0]] == mjtJoint.mjJNT_FREE:
        start = int(model.jnt_qposadr[robot.root_joints[0]])
        return [start, start + 1, start + 2], np.eye(3)
    slides = [j for j in robot.root_joints if model.jnt_type[j] == mjtJoint.mjJNT_SLIDE]
    return [int(model.jnt_qposadr[joint]) for joint in slides], data.xaxis[slides]


def can_fall(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData) -> bool:
    """Whether gravity can pull the root down, and contacts could stop it."""
    off = (
        mjtDisableBit.mjDSBL_GRAVITY.value
        | mjtDisableBit.mjDSBL_CONTACT.value
        | mjtDisableBit.mjDSBL_CONSTRAINT.value
    )
    sinks = np.any(np.abs(travel(model, robot, data)[1] @ DOWN) > 0.1)
    return bool(sinks and model.opt.gravity[2] < 0 and not model.opt.disableflags & off)


def solid_geoms(model: mujoco.MjModel, robot: Robot) -> np.ndarray:
    """Return the robot's geoms that can touch something."""
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[model.pair_geom1] = solid[model.pair_geom2] = True
    return np.flatnonzero(solid & np.isin(model.geom_bodyid, robot.bodies))


def floor_height(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData) -> float | None:
    """Return the height of the highest fixed surface that holds the robot up.

    That is one geom as wide as the robot, or narrow ones that lie under most of it. A marker or a
    pebble is no floor. The robot may start sunk into its floor, as one written at height 0 does.
    """
    own = solid_geoms(model, robot)
    fixed = touchable(model, own) & (model.body_treeid[model.geom_bodyid] < 0)
    start = data.subtree_com[robot.root_body] - 1e-3 * DOWN
    footprint = np.linalg.norm((data.geom_xpos[own] - start)[:, :2], axis=1).max(initial=0)
    wide = (model.geom_rbound == 0) | (model.geom_rbound > footprint)  # a plane's bound is 0
    if is_legacy(model):
        geoms = np.flatnonzero(fixed & wide & (model.body_weldid[model.geom_bodyid] == 0))
        heights = [hit(model, data, geom, start, DOWN) for geom in geoms.tolist()]
    else:
        start[2] = max(start[2], data.xipos[robot.root_body, 2] + 1e-3)
        heights = [_top(model, data, geom, start) for geom in np.flatnonzero(fixed & wide).tolist()]
        heights.append(_top_of_tiles(model, data, np.flatnonzero(fixed & ~wide), own, start[2]))
    highest = max(heights, default=-np.inf)
    return float(highest) if np.isfinite(highest) else None


def touchable(model: mujoco.MjModel, own: np.ndarray) -> np.ndarray:
    """Return which geoms can collide with one of `own`, `[ngeom]`."""
    touches = (model.geom_contype & np.bitwise_or.reduce(model.geom_conaffinity[own])) != 0
    touches |= (model.geom_conaffinity & np.bitwise_or.reduce(model.geom_contype[own])) != 0
    touches[model.pair_geom1[np.isin(model.pair_geom2, own)]] = True
    touches[model.pair_geom2[np.isin(model.pair_geom1, own)]] = True
    return touches


def _top_of_tiles(
    model: mujoco.MjModel, data: mujoco.MjData, tiles: np.ndarray, own: np.ndarray, level: float
) -> float:
    """Return the height of narrow geoms that lie under at least half of the robot's, or -inf."""
    if not len(tiles) or not len(own):
        return -np.inf
    tops = []
    for x, y, _ in data.geom_xpos[own[:: 1 + len(own) // _PROBES]]:
        # The offset keeps the probe off the seams, which lie at round numbers as robots do.
        point = np.array([x + 1e-6, y + 2e-6, level])
        distance = np.linalg.norm(data.geom_xpos[tiles, :2] - point[:2], axis=1)
        near = tiles[distance <= model.geom_rbound[tiles]]
        tops.append(max((_top(model, data, tile, point) for tile in near), default=-np.inf))
    middle = sorted(tops)[len(tops) // 2]
    if not np.isfinite(middle):
        return -np.inf
    # On uneven tiles it must clear the highest, but a post that it leans on is not one of them.
    return max(top for top in tops if top <= max(middle, level))


def _top(model: mujoco.MjModel, data: mujoco.MjData, geom: int, point: np.ndarray) -> float:
    """Return the height of a geom's top at a point's x and y, or -inf if it is wholly overhead."""
    kind = model.geom_type[geom]
    if kind in (mjtGeom.mjGEOM_PLANE.value, mjtGeom.mjGEOM_SDF.value):  # an SDF may be a room
        return hit(model, data, geom, point, DOWN)
    centre, reach = data.geom_xpos[geom, 2], 2 * model.geom_rbound[geom]
    above, below = (np.array([*point[:2], centre + side]) for side in (reach, -reach))
    # Terrain holds up even what starts beneath it, unless it is turned over as a ceiling.
    is_terrain = kind == mjtGeom.mjGEOM_HFIELD.value and data.geom_xmat[geom, 8] > 0.5
    if not is_terrain and hit(model, data, geom, below, -DOWN) > point[2]:
        return -np.inf
    return hit(model, data, geom, above, DOWN)


def hit(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int, start: np.ndarray, direction: np.ndarray
) -> float:
    """Return the height at which an upright ray meets a geom, or -inf."""
    kind, rotation = mjtGeom(model.geom_type[geom]), data.geom_xmat[geom]
    if kind == mjtGeom.mjGEOM_PLANE:
        # A plane is endless, and holds up even what starts beneath it.
        normal = rotation[2::3]
        if normal[2] <= 0.5:
            return -np.inf
        return float(start[2] - normal @ (start - data.geom_xpos[geom]) / normal[2])
    if kind == mjtGeom.mjGEOM_HFIELD:
        distance = mujoco.mj_rayHfield(model, data, geom, start, direction)
    elif kind in (mjtGeom.mjGEOM_MESH, mjtGeom.mjGEOM_SDF):
        distance = mujoco.mj_rayMesh(model, data, geom, start, direction)
    else:
        position, size = data.geom_xpos[geom], model.geom_size[geom]
        distance = mujoco.mju_rayGeom(position, rotation, size, start, direction, kind)
    return float(start[2] + distance * direction[2]) if distance >= 0 else -np.inf


def lowest_point(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    """Return the height of a geom's lowest point."""
    kind, size = model.geom_type[geom], model.geom_size[geom]
    up = data.geom_xmat[geom, 6:]  # the world's z in the geom's frame
    if kind == mjtGeom.mjGEOM_SPHERE:
        depth = size[0]
    elif kind == mjtGeom.mjGEOM_CAPSULE:
        depth = size[0] + size[1] * abs(up[2])
    elif kind == mjtGeom.mjGEOM_CYLINDER:
        depth = size[0] * np.hypot(up[0], up[1]) + size[1] * abs(up[2])
    elif kind == mjtGeom.mjGEOM_ELLIPSOID:
        depth = np.linalg.norm(size * up)
    elif kind == mjtGeom.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        start = model.mesh_vertadr[mesh]
        depth = -np.min(model.mesh_vert[start : start + model.mesh_vertnum[mesh]] @ up)
    else:
        depth = size @ np.abs(up)
    return float(data.geom_xpos[geom, 2] - depth)
