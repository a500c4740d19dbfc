"""A soft servo makes its torque only far from its target, which may lie past its joint's limit.

A limb policy's target may therefore pass a limit. The allowance is whole while the joint is `FADE`
or further from that limit, and shrinks to nothing as it gets there, so no joint is pressed into its
stop. At `FADE` from a limit, the servo can then pull as hard as one with the default gains.
"""

import mujoco
import numpy as np

from gnnpolicy.robots.actuators.gains import leg_stiffness_and_lag
from gnnpolicy.robots.actuators.joint_servos import JointServos, joint_servos
from gnnpolicy.robots.actuators.overrides import overrides
from gnnpolicy.robots.body import GRAVITY, Body

FADE = 0.5  # rad
_MIN_OVERSHOOT = 0.05  # rad. Less is not worth leaving the limits for.
_MAX_OVERSHOOT = 1.0  # rad
_SAME_ANGLE = 1e-3  # rad, within which a control's range counts as its joint's


def overshoots(body: Body, servos: JointServos) -> np.ndarray:
    """Return how far a target may pass `servos.low` and `servos.high`, `[njnt]`, in radians.

    It is 0 where MuJoCo would clamp the control, and where a range narrower than the joint's holds.
    """
    model = body.model
    allowed = _needed_overshoots(body, servos)
    for joint in np.flatnonzero(allowed * ~servos.motor):
        ctrl = body.actions[servos.action[joint]].ctrl
        if model.actuator_ctrllimited[ctrl]:
            ends = (model.actuator_ctrlrange[ctrl] - servos.offset[joint]) / servos.slope[joint]
            room = min(servos.low[joint] - ends.min(), ends.max() - servos.high[joint])
            allowed[joint] = np.clip(room, 0, allowed[joint])
    return allowed


def unclamp_soft_servos(spec: mujoco.MjSpec, body: Body, own_servos: set[str]) -> bool:
    """Stop MuJoCo from clamping the controls of a body's soft servos. Return whether any changed.

    Each keeps its `ctrlrange`, within which the other kinds of policy stay. `own_servos` names the
    joints whose servos the file gave. Those stay as they are, unless the settings give their kp.
    """
    model = body.model
    servos = joint_servos(body)
    given_kp = overrides(body).kp
    changed = False
    for joint in np.flatnonzero(_needed_overshoots(body, servos) * ~servos.motor):
        reach = (servos.low[joint], servos.high[joint])
        spans_joint = np.allclose(reach, model.jnt_range[joint], rtol=0, atol=_SAME_ANGLE)
        may_change = given_kp[joint] or model.joint(joint).name not in own_servos
        action = body.actions[servos.action[joint]]
        if spans_joint and may_change and model.actuator_ctrllimited[action.ctrl]:
            spec.actuators[action.actuator].ctrllimited = mujoco.mjtLimited.mjLIMITED_FALSE
            changed = True
    return changed


def _needed_overshoots(body: Body, servos: JointServos) -> np.ndarray:
    """Return the overshoot that each limited hinge of a leg needs, `[njnt]`, in radians."""
    model = body.model
    needed = np.zeros(model.njnt)
    if not body.legs:
        return needed
    leg_joints = [joint for leg in body.legs for joint in leg.joints]
    hinges = np.intersect1d(leg_joints, body.hinges).astype(int)
    joints = hinges[model.jnt_limited[hinges] & (servos.action[hinges] >= 0)]
    stiffness, _ = leg_stiffness_and_lag(len(body.legs))
    usual_kp = stiffness * body.mass * GRAVITY * body.leg_length * body.motor_ratios[joints] ** 2
    torques = np.minimum(servos.torque[joints], usual_kp * FADE)
    needed[joints] = np.minimum(torques / servos.kp[joints] - FADE, _MAX_OVERSHOOT)
    return np.where(needed < _MIN_OVERSHOOT, 0.0, needed)
