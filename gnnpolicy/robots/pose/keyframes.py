"""The poses that a file itself gives: its keyframes, its default pose and its joints' ranges."""

import re
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.config.body import AS_IN_FILE
from gnnpolicy.config.field import Table
from gnnpolicy.errors import Error, listed, suggest
from gnnpolicy.robots.couplings import joints_of, mimics, qpos_joints
from gnnpolicy.robots.linkages.closing import close_linkages
from gnnpolicy.robots.notes import Routine
from gnnpolicy.robots.robot import Robot, label
from gnnpolicy.robots.scene import floor

HOME_KEYFRAMES = ("home", "stand", "standing")
_NEAR_LIMIT = 0.05  # as a share of a joint's range
# Of the inverse kinematics that keep feet in place:
_IK_ITERATIONS = 20
_IK_MAX_STEP = 0.2  # rad
_IK_CUTOFF = 0.05  # singular values below this share of the largest are dropped
_UNLIMITED_RANGE = (-9, 9)  # rad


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
        notes.append(
            Routine(f"The home pose is the keyframe '{label(model, 'keyframe', keyframe)}'.")
        )
    else:
        qpos = default_pose(model, robot, notes)
    close_linkages(model, robot, model.qpos0, qpos)
    if isinstance(wanted, str):
        return Given(qpos, keyframe, frozenset(robot.joints if named else ()))
    held = {_joint(model, robot, name, position): position for name, position in wanted.items()}
    before = qpos.copy()
    for joint, position in held.items():
        qpos[model.jnt_qposadr[joint]] = position
    close_linkages(model, robot, before, qpos)
    follow_leaders(model, qpos)
    notes.append("Joints that body.home names are where it puts them.")
    return Given(qpos, -1, frozenset(held))


def _keyframe(model: mujoco.MjModel, name: str) -> int:
    """Return the id of the keyframe that `body.home` names."""
    names = [model.key(key).name for key in range(model.nkey)]
    if name not in names:
        advice = suggest(name, filter(None, names)) if any(names) else "Give a table of joints."
        raise Error(f"body.home: it has no keyframe named '{name}'. {advice}")
    return names.index(name)


def _joint(model: mujoco.MjModel, robot: Robot, name: str, position: float) -> int:
    """Return the id of a joint that `body.home` names, if the position is inside its limits."""
    joints = {
        label(model, "joint", joint): joint for joint in robot.joints if _is_scalar(model, joint)
    }
    if name not in joints:
        raise Error(f"body.home: it has no hinge or slide named '{name}'. {suggest(name, joints)}")
    low, high = model.jnt_range[joints[name]]
    if model.jnt_limited[joints[name]] and not low - 1e-6 <= position <= high + 1e-6:
        raise Error(
            f"body.home puts '{name}' at {position:g}, outside its limits. Give a position from "
            f"{low:.4g} to {high:.4g}, in radians or metres."
        )
    return joints[name]


def _is_scalar(model: mujoco.MjModel, joint: int) -> bool:
    return mjtJoint(model.jnt_type[joint]) in (mjtJoint.mjJNT_HINGE, mjtJoint.mjJNT_SLIDE)


def home_keyframe(model: mujoco.MjModel, robot: Robot) -> int:
    """Return the keyframe that a file means as its home pose, or -1."""
    names = [model.key(key).name.strip().lower() for key in range(model.nkey)]
    for name in HOME_KEYFRAMES:
        if name in names:
            return names.index(name)
    # <attach> prefixes a robot's keyframes, and they leave the other robots at qpos0.
    robot_qpos = np.isin(qpos_joints(model), robot.root_joints + robot.joints)
    for key, name in enumerate(names):
        is_prefixed = re.search(f"[^a-z]({'|'.join(HOME_KEYFRAMES)})$", name)
        if is_prefixed and not np.allclose(
            model.key_qpos[key, robot_qpos], model.qpos0[robot_qpos]
        ):
            return key
    # Several other keyframes are samples of a motion, and empty ones only repeat qpos0.
    return 0 if model.nkey == 1 and not np.allclose(model.key_qpos[0], model.qpos0) else -1


def _keyframe_pose(model: mujoco.MjModel, robot: Robot, keyframe: int) -> np.ndarray:
    """Return a keyframe's qpos."""
    qpos = model.key_qpos[keyframe].copy()
    if model.key(keyframe).name.strip().lower() not in HOME_KEYFRAMES:
        # An attached robot's keyframe knows nothing of where it was put in the scene.
        addresses, directions = floor.travel(model, robot, floor.posed(model, qpos))
        level = np.array(addresses, dtype=int)[np.abs(directions[:, 2]) < 0.1]
        qpos[level] = model.qpos0[level]
    return qpos


def default_pose(model: mujoco.MjModel, robot: Robot, notes: list[str]) -> np.ndarray:
    """Return qpos0, with every joint inside its limits."""
    qpos = model.qpos0.copy()
    moved = []
    for joint in robot.joints:
        address = model.jnt_qposadr[joint]
        low, high = model.jnt_range[joint]
        position = qpos[address]
        if _is_scalar(model, joint) and model.jnt_limited[joint] and not low <= position <= high:
            # A limit that is just missed, as by a knee that stops at 2 degrees, means "straight".
            slack = _NEAR_LIMIT * (high - low)
            is_near = low - slack <= position <= high + slack
            qpos[address] = np.clip(position, low, high) if is_near else (low + high) / 2
            moved.append(joint)
    if moved:
        names = listed([label(model, "joint", joint) for joint in moved])
        notes.append(
            f"These joints start outside their limits, and are moved within them: {names}."
        )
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


def follow_leaders(model: mujoco.MjModel, qpos: np.ndarray) -> None:
    """Move each joint that mimics another to where that one puts it."""
    for mimic in mimics(model) if model.neq else ():
        follower, leader = model.jnt_qposadr[[model.eq_obj1id[mimic], model.eq_obj2id[mimic]]]
        coefficients = model.eq_data[mimic, :5]  # of a quartic, the constant first
        displacement = np.polyval(coefficients[::-1], qpos[leader] - model.qpos0[leader])
        qpos[follower] = model.qpos0[follower] + displacement


@dataclass(frozen=True, eq=False)
class _PinnedTip:
    """The end of a limb, which is to stay where it was."""

    body: int
    offset: np.ndarray
    """The tip in that body's frame."""
    target: np.ndarray
    """Where it was, in the world."""
    hinges: list[int]
    """The joints that may turn to bring it back."""


def _keep_feet_in_place(
    model: mujoco.MjModel, robot: Robot, qpos: np.ndarray, moved: list[int]
) -> None:
    """Turn the other hinges of each bent limb until its tip is again where it was, from above."""
    data = floor.posed(model, model.qpos0)
    tips = _pinned_tips(model, robot, data, moved)
    for _ in range(_IK_ITERATIONS):
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        for tip in tips:
            hinges = tip.hinges
            position = data.xpos[tip.body] + data.xmat[tip.body].reshape(3, 3) @ tip.offset
            jacobian = np.cross(data.xaxis[hinges], position - data.xanchor[hinges])[:, :2].T
            error = (tip.target - position)[:2]
            step = np.linalg.lstsq(jacobian, error, rcond=_IK_CUTOFF)[0].round(6)
            step = step.clip(-_IK_MAX_STEP, _IK_MAX_STEP)
            limited = model.jnt_limited[hinges, None]
            low, high = np.where(limited, model.jnt_range[hinges], _UNLIMITED_RANGE).T
            addresses = model.jnt_qposadr[hinges]
            qpos[addresses] = np.clip(qpos[addresses] + step, low, high)


def _pinned_tips(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData, moved: list[int]
) -> list[_PinnedTip]:
    """Return the tip, as in `data`, of each limb that has a `moved` joint and another hinge."""
    solid = floor.solid_geoms(model, robot)
    links = np.unique(model.jnt_bodyid[list(robot.joints)])
    parent_link = model.body_weldid[model.body_parentid]
    child_counts = np.bincount(parent_link[links], minlength=model.nbody)
    tips = []
    for foot in links[child_counts[links] == 0]:
        joints = list(joints_of(model, foot))  # from the foot up to a fork
        link = parent_link[foot]
        while link in links and child_counts[link] == 1:
            joints += joints_of(model, link)
            link = parent_link[link]
        geoms = solid[model.body_weldid[model.geom_bodyid[solid]] == foot]
        hinges = [
            joint
            for joint in joints
            if joint not in moved and model.jnt_type[joint] == mjtJoint.mjJNT_HINGE
        ]
        if len(geoms) and hinges and set(joints) & set(moved):
            # The tip is the point of the geoms' bounding spheres that is furthest from the ankle.
            ankle = data.xanchor[joints[0]]
            extents = data.geom_xpos[geoms] - ankle
            distances = np.linalg.norm(extents, axis=1, keepdims=True) + 1e-9
            extents *= 1 + model.geom_rbound[geoms, None] / distances
            target = ankle + max(extents, key=np.linalg.norm)
            offset = (target - data.xpos[foot]) @ data.xmat[foot].reshape(3, 3)
            tips.append(_PinnedTip(foot, offset, target, hinges))
    return tips
