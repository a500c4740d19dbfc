"""What drives each joint, seen as a servo that is given a target position."""

from dataclasses import dataclass

import numpy as np
from mujoco import mjtDyn, mjtGain

from gnnpolicy.robots.actuators import speed_limit as back_emf
from gnnpolicy.robots.actuators.gains import servo_gains
from gnnpolicy.robots.actuators.rotors import joint_damping
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.pose import statics


@dataclass(frozen=True)
class JointServos:
    """Each array is `[njnt]`, in SI units at the joint."""

    action: np.ndarray
    """Which of the body's actions drives it, or -1 if no plain servo or motor does."""
    motor: np.ndarray
    """Whether that takes a torque. Its gains are then those that a PD loop should use."""
    kp: np.ndarray
    kd: np.ndarray
    """With all of the joint's damping, be it written on the joint or on an actuator."""
    torque: np.ndarray
    """The highest."""
    offset: np.ndarray
    """A servo's control is `offset + slope * target`, and a motor's `slope * torque`."""
    slope: np.ndarray
    damping: np.ndarray
    """The part of `kd` that is the mechanism's, and not the servo's."""
    speed: np.ndarray
    """The top speed, at which the motor has no torque left. It is infinite if there is none."""
    low: np.ndarray
    """With `high`, the targets that both the joint's limits and the servo's range allow."""
    high: np.ndarray


def joint_servos(body: Body) -> JointServos:
    """Read a body's actuators."""
    model, count = body.model, body.model.njnt
    servos = JointServos(
        np.full(count, -1), np.zeros(count, bool), np.ones(count), *np.zeros((8, count))
    )
    servos.damping[:] = joint_damping(model)
    servos.speed[:] = np.inf
    servos.low[:], servos.high[:] = np.where(
        model.jnt_limited, model.jnt_range.T, [[-np.inf], [np.inf]]
    )
    urdf = body.name.lower().endswith(".urdf")
    joints = statics.joint_actuators(model, body.robot)
    for index, action in enumerate(body.actions):
        actuator = action.actuator
        plain = (
            model.actuator_gaintype[actuator] == mjtGain.mjGAIN_FIXED.value
            and model.actuator_dyntype[actuator] != mjtDyn.mjDYN_INTEGRATOR.value
        )
        if actuator not in joints or action.kind not in ("position", "force") or not plain:
            continue
        joint, gear = joints[actuator], model.actuator_gear[model.actuator_outadr[actuator], 0]
        if servos.action[joint] >= 0 and not servos.motor[joint]:
            continue  # a servo beats a second actuator on the same joint
        gain, (bias, stiffness, damping) = (
            model.actuator_gainprm[actuator, 0],
            model.actuator_biasprm[actuator, :3],
        )
        servos.action[joint] = index
        servos.motor[joint] = action.kind == "force"
        servos.torque[joint] = np.abs(statics.torque_range(model, actuator)).min()
        servos.slope[joint] = 1 / (gain * gear)
        if action.kind == "position":
            servos.kp[joint], servos.kd[joint] = -stiffness * gear**2, -damping * gear**2
            servos.offset[joint], servos.slope[joint] = -bias / gain, -stiffness * gear / gain
            servos.damping[joint] -= back_emf.servo_part(model, actuator, joint, urdf)
            servos.speed[joint] = (back_emf.recorded(model, joint) or (0, 0))[1] or np.inf
            if model.actuator_ctrllimited[action.ctrl]:
                ends = (
                    model.actuator_ctrlrange[action.ctrl] - servos.offset[joint]
                ) / servos.slope[joint]
                limits = servos.low[joint], servos.high[joint]
                servos.low[joint], servos.high[joint] = np.sort(ends).clip(*limits)
    if servos.motor.any():
        for own, advised in zip((servos.kp, servos.kd), servo_gains(body, True), strict=True):
            own[servos.motor] = advised[servos.motor]
    servos.kd[:] += joint_damping(model)
    return servos
