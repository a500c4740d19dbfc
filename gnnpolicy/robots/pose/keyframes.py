"""The poses that a file itself gives: its keyframes, its default pose and its joints' ranges."""

import re
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.config.body import AS_IN_FILE
from gnnpolicy.config.field import Table
from gnnpolicy.errors import Error, listed, suggest
from gnnpolicy.robots.couplings import joints_of, qpos_joints
from gnnpolicy.robots.robot import Robot, label
from gnnpolicy.robots.scene import floor as ground

HOME_KEYFRAMES = ("home", "stand", "standing")


@dataclass(frozen=True, eq=False)
class Given:
    """The pose that the file and the settings give."""

    qpos: np.ndarray
    keyframe: int
    """The keyframe that it is, or -1."""
    held: frozenset[int] = frozenset()
    """The joints that the settings place."""


def given_pose(model: mujoco.MjModel, robot: Robot, wanted: str | Table, notes: list[str]) -> Given:
    """Return the pose that `body.home` asks for, or else the file's own."""
    named = isinstance(wanted, str) and wanted not in ("auto", AS_IN_FILE)
    keyframe = _keyframe(model, str(wanted)) if named else home_keyframe(model, robot)
    if keyframe >= 0:
        qpos = _keyframe_pose(model, robot, keyframe)
        notes.append(f"The home pose is the keyframe '{label(model, 'keyframe', keyframe)}'.")
    else:
        qpos = default_pose(model, robot, notes)
    if isinstance(wanted, str):
        return Given(qpos, keyframe, frozenset(robot.joints if named else ()))
    held = {_joint(model, robot, name, at): at for name, at in wanted.items()}
    for joint, position in held.items():
        qpos[model.jnt_qposadr[joint]] = position
    follow_leaders(model, qpos)
    notes.append("Joints that body.home names are where it puts them.")
    return Given(qpos, -1, frozenset(held))


def _keyframe(model: mujoco.MjModel, name: str) -> int:
    names = [model.key(key).name for key in range(model.nkey)]
    if name not in names:
        advice = suggest(name, filter(None, names)) if any(names) else "Give a table of joints."
        raise Error(f"body.home: it has no keyframe named '{name}'. {advice}")
    return names.index(name)


def _joint(model: mujoco.MjModel, robot: Robot, name: str, position: float) -> int:
    scalar = [joint for joint in robot.joints if model.jnt_type[joint] >= int(mjtJoint.mjJNT_SLIDE)]
    joints = {label(model, "joint", joint): joint for joint in scalar}
    if name not in joints:
        raise Error(f"body.home: it has no hinge or slide named '{name}'. {suggest(name, joints)}")
    low, high = model.jnt_range[joints[name]]
    if model.jnt_limited[joints[name]] and not low - 1e-6 <= position <= high + 1e-6:
        raise Error(
            f"body.home puts '{name}' at {position:g}, outside its limits. Give a position from "
            f"{low:.4g} to {high:.4g}, in radians or metres."
        )
    return joints[name]


def home_keyframe(model: mujoco.MjModel, robot: Robot) -> int:
    """Return the keyframe that a file means as its home pose, or -1."""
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


def _keyframe_pose(model: mujoco.MjModel, robot: Robot, keyframe: int) -> np.ndarray:
    """Return a keyframe's qpos."""
    qpos = model.key_qpos[keyframe].copy()
    if model.key(keyframe).name.strip().lower() not in HOME_KEYFRAMES:
        # An attached robot's keyframe knows nothing of where it was put in the scene.
        addresses, directions = ground.travel(model, robot, ground.posed(model, qpos))
        level = np.array(addresses, dtype=int)[np.abs(directions[:, 2]) < 0.1]
        qpos[level] = model.qpos0[level]
    return qpos


def default_pose(model: mujoco.MjModel, robot: Robot, notes: list[str]) -> np.ndarray:
    """Return qpos0, with every joint inside its limits."""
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
    follow_leaders(model, qpos)
    return qpos


def mid_range_pose(model: mujoco.MjModel, qpos: np.ndarray, joints: list[int]) -> np.ndarray:
    """Return a pose with those of `joints` that are limited hinges in the middle of their range."""
    qpos = qpos.copy()
    for joint in joints:
        if model.jnt_limited[joint] and model.jnt_type[joint] == mjtJoint.mjJNT_HINGE:
            qpos[model.jnt_qposadr[joint]] = model.jnt_range[joint].mean()
    follow_leaders(model, qpos)
    return qpos


def mimics(model: mujoco.MjModel) -> np.ndarray:
    """Return the equalities by which one joint follows another."""
    of_joints = model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value
    return np.flatnonzero(of_joints & model.eq_active0 & (model.eq_obj2id >= 0))


def follow_leaders(model: mujoco.MjModel, qpos: np.ndarray) -> None:
    """Move each joint that mimics another to where that one puts it."""
    for mimic in mimics(model) if model.neq else ():
        follower, leader = model.jnt_qposadr[[model.eq_obj1id[mimic], model.eq_obj2id[mimic]]]
        turned = np.polyval(model.eq_data[mimic, 4::-1], qpos[leader] - model.qpos0[leader])
        qpos[follower] = model.qpos0[follower] + turned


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
