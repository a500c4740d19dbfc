"""Make a URDF's joint limits mean to MuJoCo what they mean to ROS."""

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.errors import listed
from gnnpolicy.robots.io.urdf.text import UrdfFacts

_ENDLESS = 100.0  # rad or m. Converters write 999, 1e16 or inf for "no limit".
_OPEN_SPAN = 2 * np.pi  # rad or m, as wide as the range of a servo on a joint without limits
_MIMIC_SLACK = 0.05  # of a follower's travel, by which its leader may take it past its limits
_ROUNDING = 1e-6  # rad or m


def close_open_ranges(spec: mujoco.MjSpec, facts: UrdfFacts, notes: list[str]) -> None:
    """Keep the one stop of a joint whose other limit stands for "none". MuJoCo needs two."""
    closed = []
    for joint in spec.joints:
        low, high = joint.range
        has_low = abs(low) < _ENDLESS
        has_high = abs(high) < _ENDLESS
        if joint.name in facts.bounded and low < high and has_low != has_high:
            if has_low:
                joint.range = [low, max(low, 0) + _OPEN_SPAN]
            else:
                joint.range = [min(high, 0) - _OPEN_SPAN, high]
            closed.append(f"{joint.name} [{joint.range[0]:.3g}, {joint.range[1]:.3g}]")
    if closed:
        notes.append(f"Joints with one huge limit keep the other, and get: {listed(closed)}.")


def drop_unusable_limits(spec: mujoco.MjSpec, facts: UrdfFacts, notes: list[str]) -> None:
    """Remove the ranges and efforts that stand for "none"."""
    unusable = []
    for joint in spec.joints:
        low, high = joint.range
        has_one_axis = joint.type in (mjtJoint.mjJNT_HINGE, mjtJoint.mjJNT_SLIDE)
        if has_one_axis and not -_ENDLESS < low < high < _ENDLESS:
            joint.range = [0, 0]
            joint.limited = False
            if joint.name in facts.bounded:
                unusable.append(joint.name)
        if joint.name in facts.unrated or not np.isfinite(joint.actfrcrange[1]):
            joint.actfrcrange = [0, 0]
    if unusable:
        notes.append(
            f"Absent, equal, reversed or huge limits are taken as none: {listed(unusable)}."
        )


def enforce_limits(spec: mujoco.MjSpec, facts: UrdfFacts) -> None:
    """Apply a range that gives only one end, and leave a planar root undriven."""
    for joint in spec.joints:
        if joint.name in facts.bounded and joint.range[0] < joint.range[1]:
            joint.limited = True
        # MuJoCo makes three joints of a planar one, and gives its limits to the first.
        if joint.name.removesuffix("_TX") in facts.planar and not joints_above(joint.parent):
            joint.range = [0, 0]
            joint.limited = False
            joint.actfrcrange = [0, 0]


def joints_above(link: mujoco.MjsBody) -> list[mujoco.MjsJoint]:
    """Return the joints between a link's parent and the world."""
    joints = []
    while link := link.parent:
        joints += link.joints
    return joints


def lock_joints(spec: mujoco.MjSpec, facts: UrdfFacts, notes: list[str]) -> None:
    """Weld each joint whose two limits are the same, at that position."""
    locked = [joint for joint in spec.joints if joint.name in facts.locked]
    if not locked:
        return
    names = [joint.name for joint in locked]
    notes.append(f"Joints with equal limits are locked: {listed(names)}.")
    for mimic in [equality for equality in spec.equalities if equality.name2 in facts.locked]:
        spec.delete(mimic)
    for joint in locked:
        _move_link(joint, facts.locked[joint.name])
        spec.delete(joint)


def _move_link(joint: mujoco.MjsJoint, position: float) -> None:
    """Put a joint's link where it is when the joint is at a position, in rad or m."""
    link = joint.parent
    axis = joint.axis / np.linalg.norm(joint.axis)
    quat = link.quat.copy()
    if joint.type == mjtJoint.mjJNT_SLIDE:
        shift = np.zeros(3)
        mujoco.mju_rotVecQuat(shift, position * axis, quat)
        link.pos = link.pos + shift
    else:
        mujoco.mju_quatIntegrate(quat, axis, position)
        link.quat = quat


def check_mimics(spec: mujoco.MjSpec, facts: UrdfFacts, notes: list[str]) -> None:
    """Note each joint that cannot follow the one that it mimics."""
    joints = {joint.name: joint for joint in spec.joints}
    if orphans := [name for name, leader in facts.mimics.items() if leader not in joints]:
        notes.append(
            f"These mimic a missing or fixed joint, so they move alone: {listed(orphans)}."
        )
    jammed = []
    for mimic in spec.equalities:
        if mimic.type != mujoco.mjtEq.mjEQ_JOINT or not {mimic.name1, mimic.name2} <= joints.keys():
            continue
        low, high = joints[mimic.name1].range
        leader_range = joints[mimic.name2].range
        offset, multiplier = mimic.data[:2]
        driven_low, driven_high = np.sort(offset + multiplier * leader_range)
        slack = _MIMIC_SLACK * (driven_high - driven_low) + _ROUNDING
        both_limited = low < high and leader_range[0] < leader_range[1]
        if both_limited and max(low - driven_low, driven_high - high) > slack:
            jammed.append(
                f"{mimic.name1} allows [{low:.3g}, {high:.3g}], and {mimic.name2} asks for "
                f"[{driven_low:.3g}, {driven_high:.3g}]"
            )
    if jammed:
        notes.append(
            f"The limits of a mimic joint jam its leader: {listed(jammed, 2)}. Correct those "
            "limits, or the multiplier."
        )


def soften_limits(spec: mujoco.MjSpec, facts: UrdfFacts, notes: list[str]) -> None:
    """Narrow ranges to their soft limits, so that the home pose and the servos keep to those."""
    for name, (soft_low, soft_high) in facts.soft_limits.items():
        joint = spec.joint(name)
        if joint is None or name in facts.mimics:
            continue
        low, high = joint.range
        new_low = max(low, soft_low)
        new_high = min(high, soft_high)
        if new_low < new_high and (new_low, new_high) != (low, high):
            joint.range = (new_low, new_high)
            facts.hard_limits[name] = (low, high)
    if names := list(facts.hard_limits):
        notes.append(f"Targets keep to the soft limits of <safety_controller>: {listed(names)}.")


def restore_hard_limits(spec: mujoco.MjSpec, facts: UrdfFacts) -> None:
    """Undo `soften_limits` once the servos have their ranges: the stops are where they were."""
    for name, limits in facts.hard_limits.items():
        spec.joint(name).range = limits
