"""The home pose: where episodes start, and what orientations and servo offsets refer to."""

import re
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.errors import listed
from gnnpolicy.robots import ground
from gnnpolicy.robots.couplings import joints_of, qpos_joints
from gnnpolicy.robots.robot import Robot, label

HOME_KEYFRAMES = ("home", "stand", "standing")
HEADINGS = {"+x": 0.0, "+y": np.pi / 2, "-x": np.pi, "-y": -np.pi / 2}


@dataclass(frozen=True, eq=False)
class Home:
    """A robot at rest, before its first action."""

    data: mujoco.MjData
    """The pose, with its kinematics."""
    keyframe: int
    """The keyframe it came from, or -1."""
    heading: float
    """The world direction that the robot faces, in radians."""
    floor: float | None
    """The height of the floor, for a robot that stands on one."""
    gap: float
    """The distance from the floor up to the robot's lowest point."""

    @property
    def frame(self) -> np.ndarray:
        """The robot's forward, left and up as world vectors, in the columns of a `[3, 3]`."""
        cos, sin = np.cos(self.heading), np.sin(self.heading)
        return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def find_home(model: mujoco.MjModel, robot: Robot, forward: str, notes: list[str]) -> Home:
    """Return the home keyframe's pose, or else the default pose made legal, clear of the floor."""
    keyframe = _home_keyframe(model, robot)
    if keyframe >= 0:
        qpos = model.key_qpos[keyframe].copy()
        if model.key(keyframe).name.strip().lower() not in HOME_KEYFRAMES:
            # An attached robot's keyframe knows nothing of where it was put in the scene.
            addresses, directions = ground.travel(model, robot, ground.posed(model, qpos))
            level = np.array(addresses, dtype=int)[np.abs(directions[:, 2]) < 0.1]
            qpos[level] = model.qpos0[level]
        notes.append(f"The home pose is the keyframe '{label(model, 'keyframe', keyframe)}'.")
    else:
        qpos = _within_limits(model, robot, notes)
    data = ground.posed(model, qpos)
    heading = _heading(model, robot, data, forward, notes)
    floor = ground.floor_height(model, robot, data) if ground.can_fall(model, robot, data) else None
    if floor is None:
        return Home(data, keyframe, heading, None, 0.0)

    lowest = min(ground.lowest_point(model, data, g) for g in ground.solid_geoms(model, robot))
    gap, stature = lowest - floor, data.subtree_com[robot.root_body, 2] - lowest
    # Keep the author's height if it is nearly right. A keyframe may hover, or sink in a little.
    low, high = (-0.1 * stature, np.inf) if keyframe >= 0 else (-1e-6, 0.3 * stature)
    if not low <= gap <= high:
        addresses, directions = ground.travel(model, robot, data)
        lift = 0.01 * stature - gap
        qpos[addresses] += np.linalg.lstsq(directions.T, -lift * ground.DOWN)[0]
        data, gap = ground.posed(model, qpos), gap + lift
        notes.append(f"The robot is moved {lift:+.3f} m in height, to stand on the floor.")
    return Home(data, keyframe, heading, floor, gap)


def _home_keyframe(model: mujoco.MjModel, robot: Robot) -> int:
    names = [model.key(key).name.strip().lower() for key in range(model.nkey)]
    for name in HOME_KEYFRAMES:
        if name in names:
            return names.index(name)
    # <attach> prefixes a robot's keyframes, and they leave the other robots at qpos0.
    own = np.isin(qpos_joints(model), robot.root_joints + robot.joints)
    for key, name in enumerate(names):
        ends_so = re.search(f"[^a-z]({'|'.join(HOME_KEYFRAMES)})$", name)
        if ends_so and not np.allclose(model.key_qpos[key, own], model.qpos0[own]):
            return key
    # Several other keyframes are samples of a motion, and empty ones only repeat qpos0.
    return 0 if model.nkey == 1 and not np.allclose(model.key_qpos[0], model.qpos0) else -1


def _within_limits(model: mujoco.MjModel, robot: Robot, notes: list[str]) -> np.ndarray:
    qpos = model.qpos0.copy()
    moved = []
    for joint in robot.joints:
        address, (low, high) = model.jnt_qposadr[joint], model.jnt_range[joint]
        scalar = mjtJoint(model.jnt_type[joint]) in (mjtJoint.mjJNT_HINGE, mjtJoint.mjJNT_SLIDE)
        # A limit that is missed by a hair, as by a knee that stops at 2 degrees, means "straight".
        slack = 0.05 * (high - low)
        if scalar and model.jnt_limited[joint] and not low <= qpos[address] <= high:
            near = low - slack <= qpos[address] <= high + slack
            qpos[address] = np.clip(qpos[address], low, high) if near else (low + high) / 2
            moved.append(joint)
    if moved:
        names = listed([label(model, "joint", joint) for joint in moved])
        notes.append(f"The home pose moves joints that start outside their limits inside: {names}.")
    if moved and robot.mobile:
        _keep_feet_in_place(model, robot, qpos, moved)
    for mimic in np.flatnonzero(model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value):
        if model.eq_active0[mimic] and model.eq_obj2id[mimic] >= 0:
            follower, leader = model.jnt_qposadr[[model.eq_obj1id[mimic], model.eq_obj2id[mimic]]]
            turned = np.polyval(model.eq_data[mimic, 4::-1], qpos[leader] - model.qpos0[leader])
            qpos[follower] = model.qpos0[follower] + turned
    return qpos


def _keep_feet_in_place(
    model: mujoco.MjModel, robot: Robot, qpos: np.ndarray, moved: list[int]
) -> None:
    """Turn the other hinges of each bent limb until its tip is again where it was, from above."""
    data, solid = ground.posed(model, model.qpos0), ground.solid_geoms(model, robot)
    links = np.unique(model.jnt_bodyid[list(robot.joints)])
    above = model.body_weldid[model.body_parentid]
    branches = np.bincount(above[links], minlength=model.nbody)
    limbs = []
    for foot in links[branches[links] == 0]:
        joints, link = list(joints_of(model, foot)), above[foot]
        while link in links and branches[link] == 1:
            joints, link = joints + list(joints_of(model, link)), above[link]
        geoms = solid[model.body_weldid[model.geom_bodyid[solid]] == foot]
        hinges = [j for j in joints if j not in moved and model.jnt_type[j] == mjtJoint.mjJNT_HINGE]
        if len(geoms) and hinges and set(joints) & set(moved):
            arms = data.geom_xpos[geoms] - data.xanchor[joints[0]]
            lengths = np.linalg.norm(arms, axis=1, keepdims=True) + 1e-9
            arms *= 1 + model.geom_rbound[geoms, None] / lengths
            tip = data.xanchor[joints[0]] + max(arms, key=np.linalg.norm)
            limbs.append(
                (foot, hinges, tip, (tip - data.xpos[foot]) @ data.xmat[foot].reshape(3, 3))
            )
    for _ in range(20):
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        for foot, hinges, target, offset in limbs:
            tip = data.xpos[foot] + data.xmat[foot].reshape(3, 3) @ offset
            jacobian = np.cross(data.xaxis[hinges], tip - data.xanchor[hinges])[:, :2].T
            step = np.linalg.lstsq(jacobian, (target - tip)[:2], rcond=0.05)[0].round(6)
            ends = np.where(model.jnt_limited[hinges, None], model.jnt_range[hinges], [-9, 9]).T
            addresses = model.jnt_qposadr[hinges]
            qpos[addresses] = np.clip(qpos[addresses] + step.clip(-0.2, 0.2), *ends)


def _heading(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData, forward: str, notes: list[str]
) -> float:
    if forward != "auto":
        return HEADINGS[forward]
    directions = ground.travel(model, robot, data)[1]
    if robot.root == "planar" and np.all(np.abs(directions[:, 0]) < 0.1):
        notes.append("Forward is +y, since the root cannot move along x.")
        return HEADINGS["+y"]
    return 0.0
