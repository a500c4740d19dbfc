"""Where the floor is, and how far a pose is from it."""

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtGeom, mjtJoint

from gnnpolicy.robots.robot import Robot

DOWN = np.array([0.0, 0.0, -1.0])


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
    """Return the height of the highest fixed surface under the robot that it can touch."""
    own = solid_geoms(model, robot)
    touches = (model.geom_contype & np.bitwise_or.reduce(model.geom_conaffinity[own])) != 0
    touches |= (model.geom_conaffinity & np.bitwise_or.reduce(model.geom_contype[own])) != 0
    touches[model.pair_geom1[np.isin(model.pair_geom2, own)]] = True
    touches[model.pair_geom2[np.isin(model.pair_geom1, own)]] = True
    start = data.subtree_com[robot.root_body] - 1e-3 * DOWN
    # A marker or a pebble under the robot is not its floor. A plane's bound is 0, for endless.
    footprint = np.linalg.norm((data.geom_xpos[own] - start)[:, :2], axis=1).max(initial=0)
    wide = (model.geom_rbound == 0) | (model.geom_rbound > footprint)
    heights = []
    for geom in np.flatnonzero(touches & wide & (model.body_weldid[model.geom_bodyid] == 0)):
        kind, rotation = mjtGeom(model.geom_type[geom]), data.geom_xmat[geom]
        if kind == mjtGeom.mjGEOM_PLANE:
            # A plane is endless, and holds up even what starts beneath it.
            normal = rotation[2::3]
            if normal[2] > 0.5:
                heights.append(start[2] - normal @ (start - data.geom_xpos[geom]) / normal[2])
            continue
        if kind == mjtGeom.mjGEOM_HFIELD:
            distance = mujoco.mj_rayHfield(model, data, geom, start, DOWN)
        elif kind in (mjtGeom.mjGEOM_MESH, mjtGeom.mjGEOM_SDF):
            distance = mujoco.mj_rayMesh(model, data, geom, start, DOWN)
        else:
            size = model.geom_size[geom]
            distance = mujoco.mju_rayGeom(data.geom_xpos[geom], rotation, size, start, DOWN, kind)
        if distance >= 0:
            heights.append(start[2] - distance)
    return float(max(heights)) if heights else None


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
