"""Where the floor is, and how far a pose is from it. Heights are the world's z, in metres."""

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtGeom, mjtJoint

from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.stated import stated_numbers

DOWN = np.array([0.0, 0.0, -1.0])
STATED_FLOOR = "gnnpolicy/floor"
"""The `<numeric>` that says that the ground is level, at this height, whatever the geoms say."""
FACES_UP = 0.5
"""The least z of the normal of a surface that can be stood on: a slope of 60 degrees."""
_MOST_PROBES = 40
_OFF_THE_SEAM = np.array([1e-6, 2e-6])
"""Keeps a probe off the seams between tiles, which lie at round numbers as robots do."""


def posed(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    """Return data with the kinematics, tendons and transmissions of a pose, without contacts."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_tendon(model, data)
    mujoco.mj_transmission(model, data)
    return data


def travel(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData
) -> tuple[list[int], np.ndarray]:
    """Return the qpos addresses that move the root, and their world directions, `[n, 3]`."""
    if robot.mobile and model.jnt_type[robot.root_joints[0]] == mjtJoint.mjJNT_FREE:
        start = int(model.jnt_qposadr[robot.root_joints[0]])
        return [start, start + 1, start + 2], np.eye(3)
    slides = [joint for joint in robot.root_joints if model.jnt_type[joint] == mjtJoint.mjJNT_SLIDE]
    return [int(model.jnt_qposadr[joint]) for joint in slides], data.xaxis[slides]


def can_fall(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData) -> bool:
    """Whether gravity can pull the root down, and contacts could stop it."""
    needed = (
        mjtDisableBit.mjDSBL_GRAVITY.value
        | mjtDisableBit.mjDSBL_CONTACT.value
        | mjtDisableBit.mjDSBL_CONSTRAINT.value
    )
    _, directions = travel(model, robot, data)
    can_sink = np.any(np.abs(directions @ DOWN) > 0.1)
    return bool(can_sink and model.opt.gravity[2] < 0 and not model.opt.disableflags & needed)


def solid_geoms(model: mujoco.MjModel, robot: Robot) -> np.ndarray:
    """Return the ids of the robot's geoms that can touch something."""
    is_solid = (model.geom_contype | model.geom_conaffinity) != 0
    is_solid[model.pair_geom1] = True
    is_solid[model.pair_geom2] = True
    return np.flatnonzero(is_solid & np.isin(model.geom_bodyid, robot.bodies))


def stated_floor(model: mujoco.MjModel) -> float | None:
    """Return the height that the model states by `STATED_FLOOR`, if it does."""
    numbers = stated_numbers(model, STATED_FLOOR, 1)
    return None if numbers is None else float(numbers[0])


def floor_height(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData) -> float | None:
    """Return the height of the highest fixed surface that holds the robot up.

    That is one geom as wide as the robot, or narrow ones that lie under most of it. A marker or a
    pebble is no floor. The robot may start sunk into its floor, as one written at height 0 does.
    """
    if (stated := stated_floor(model)) is not None:
        return stated
    wide, narrow = ground_geoms(model, robot, data)
    start = data.subtree_com[robot.root_body].copy()
    start[2] = max(start[2], data.xipos[robot.root_body, 2]) + 1e-3
    heights = [_top(model, data, geom, start) for geom in wide.tolist()]
    heights.append(_top_of_tiles(model, data, narrow, solid_geoms(model, robot), start[2]))
    highest = max(heights)
    return float(highest) if np.isfinite(highest) else None


def ground_geoms(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fixed geoms that the robot can touch: those wider than it, and the others."""
    robot_geoms = solid_geoms(model, robot)
    is_ground = touchable(model, robot_geoms) & (model.body_treeid[model.geom_bodyid] < 0)
    offsets = data.geom_xpos[robot_geoms] - data.subtree_com[robot.root_body]
    footprint_radius = np.linalg.norm(offsets[:, :2], axis=1).max(initial=0)
    is_plane = model.geom_rbound == 0
    is_wide = is_plane | (model.geom_rbound > footprint_radius)
    return np.flatnonzero(is_ground & is_wide), np.flatnonzero(is_ground & ~is_wide)


def touchable(model: mujoco.MjModel, geoms: np.ndarray) -> np.ndarray:
    """Return which geoms can collide with any of `geoms`, `[ngeom]`."""
    touches = (model.geom_contype & np.bitwise_or.reduce(model.geom_conaffinity[geoms])) != 0
    touches |= (model.geom_conaffinity & np.bitwise_or.reduce(model.geom_contype[geoms])) != 0
    touches[model.pair_geom1[np.isin(model.pair_geom2, geoms)]] = True
    touches[model.pair_geom2[np.isin(model.pair_geom1, geoms)]] = True
    return touches


def _top_of_tiles(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    tiles: np.ndarray,
    robot_geoms: np.ndarray,
    root_height: float,
) -> float:
    """Return the height of narrow geoms that lie under at least half of the robot's, or -inf."""
    if not len(tiles) or not len(robot_geoms):
        return -np.inf
    stride = 1 + len(robot_geoms) // _MOST_PROBES
    tops = []
    for position in data.geom_xpos[robot_geoms[::stride]]:
        probe = np.append(position[:2] + _OFF_THE_SEAM, root_height)
        distances = np.linalg.norm(data.geom_xpos[tiles, :2] - probe[:2], axis=1)
        near_tiles = tiles[distances <= model.geom_rbound[tiles]]
        tops.append(max((_top(model, data, tile, probe) for tile in near_tiles), default=-np.inf))
    median = sorted(tops)[len(tops) // 2]
    if not np.isfinite(median):
        return -np.inf
    # On uneven tiles it must clear the highest, but a post that it leans on is not one of them.
    return max(top for top in tops if top <= max(median, root_height))


def _top(model: mujoco.MjModel, data: mujoco.MjData, geom: int, point: np.ndarray) -> float:
    """Return the height of a geom's top at a point's x and y, or -inf if it is wholly overhead."""
    geom_type = model.geom_type[geom]
    if geom_type in (mjtGeom.mjGEOM_PLANE.value, mjtGeom.mjGEOM_SDF.value):  # an SDF may be a room
        return hit(model, data, geom, point, DOWN)
    centre_height = data.geom_xpos[geom, 2]
    reach = 2 * model.geom_rbound[geom]
    above = np.append(point[:2], centre_height + reach)
    below = np.append(point[:2], centre_height - reach)
    # Terrain holds up even what starts beneath it, unless it is turned over as a ceiling.
    normal = data.geom_xmat[geom].reshape(3, 3)[:, 2]
    is_terrain = geom_type == mjtGeom.mjGEOM_HFIELD.value and normal[2] > FACES_UP
    if not is_terrain and hit(model, data, geom, below, -DOWN) > point[2]:
        return -np.inf
    return hit(model, data, geom, above, DOWN)


def hit(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int, start: np.ndarray, direction: np.ndarray
) -> float:
    """Return the height at which an upright ray meets a geom, or -inf."""
    geom_type = mjtGeom(model.geom_type[geom])
    position = data.geom_xpos[geom]
    rotation = data.geom_xmat[geom]
    if geom_type == mjtGeom.mjGEOM_PLANE:
        # A plane is endless, and holds up even what starts beneath it.
        normal = rotation.reshape(3, 3)[:, 2]
        if normal[2] <= FACES_UP:
            return -np.inf
        return float(start[2] - normal @ (start - position) / normal[2])
    if geom_type == mjtGeom.mjGEOM_HFIELD:
        distance = mujoco.mj_rayHfield(model, data, geom, start, direction)
    elif geom_type in (mjtGeom.mjGEOM_MESH, mjtGeom.mjGEOM_SDF):
        distance = mujoco.mj_rayMesh(model, data, geom, start, direction)
    else:
        size = model.geom_size[geom]
        distance = mujoco.mju_rayGeom(position, rotation, size, start, direction, geom_type)
    return float(start[2] + distance * direction[2]) if distance >= 0 else -np.inf


def lowest_point(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    """Return the height of a geom's lowest point."""
    geom_type = model.geom_type[geom]
    size = model.geom_size[geom]
    radius, half_length, _ = size  # of the round types
    up = data.geom_xmat[geom].reshape(3, 3)[2]  # the world's z in the geom's frame
    if geom_type == mjtGeom.mjGEOM_SPHERE:
        depth = radius
    elif geom_type == mjtGeom.mjGEOM_CAPSULE:
        depth = radius + half_length * abs(up[2])
    elif geom_type == mjtGeom.mjGEOM_CYLINDER:
        depth = radius * np.hypot(up[0], up[1]) + half_length * abs(up[2])
    elif geom_type == mjtGeom.mjGEOM_ELLIPSOID:
        depth = np.linalg.norm(size * up)
    elif geom_type == mjtGeom.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        first = model.mesh_vertadr[mesh]
        depth = -np.min(model.mesh_vert[first : first + model.mesh_vertnum[mesh]] @ up)
    else:
        depth = size @ np.abs(up)
    return float(data.geom_xpos[geom, 2] - depth)
