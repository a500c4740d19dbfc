"""What drives each joint, seen as a servo that is given a target position, or a wheel's speed."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from gnnpolicy.robots.actuators import speed_limit
from gnnpolicy.robots.actuators.channels import Action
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
    takes_speed: np.ndarray
    """Whether it is a leg's wheel. Its kp is 0, and its servo gives kd * (target - speed)."""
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


_servos: WeakKeyDictionary[Body, JointServos] = WeakKeyDictionary()


def joint_servos(body: Body) -> JointServos:
    """Return what a body's actuators come to. All callers share the arrays, which are read-only."""
    if body not in _servos:
        _servos[body] = _read_actuators(body)
        for array in vars(_servos[body]).values():
            array.flags.writeable = False
    return _servos[body]


def _read_actuators(body: Body) -> JointServos:
    model = body.model
    servos = _undriven(body)
    joint_of = statics.joint_actuators(model, body.robot)
    for index, action in enumerate(body.actions):
        actuator = action.actuator
        if actuator not in joint_of:
            continue
        joint = joint_of[actuator]
        if action.kind not in ("force", "velocity" if servos.takes_speed[joint] else "position"):
            continue
        if servos.action[joint] >= 0 and not servos.motor[joint]:
            continue  # a servo beats a second actuator on the same joint
        servos.action[joint] = index
        servos.motor[joint] = action.kind == "force"
        servos.torque[joint] = np.abs(statics.torque_range(model, actuator)).min()
        if action.kind == "position":
            _read_position_servo(servos, body, action, joint)
        elif action.kind == "velocity":
            _read_velocity_servo(servos, body, action, joint)
        else:
            gear = statics.gear_of(model, actuator)
            servos.slope[joint] = 1 / (model.actuator_gainprm[actuator, 0] * gear)
    if servos.motor.any():
        kp, kd = servo_gains(body, servos.torque, explicit=True)
        servos.kp[servos.motor] = kp[servos.motor]
        servos.kd[servos.motor] = kd[servos.motor]
    servos.kd[:] += joint_damping(model)
    return servos


def _undriven(body: Body) -> JointServos:
    """Return the arrays of a body without actuators."""
    model = body.model
    return JointServos(
        action=np.full(model.njnt, -1),
        motor=np.zeros(model.njnt, bool),
        takes_speed=np.isin(np.arange(model.njnt), list(body.wheel_radii)),
        kp=np.ones(model.njnt),  # not 0, since callers divide by it
        kd=np.zeros(model.njnt),
        torque=np.zeros(model.njnt),
        offset=np.zeros(model.njnt),
        slope=np.zeros(model.njnt),
        damping=joint_damping(model),
        speed=np.full(model.njnt, np.inf),
        low=np.where(model.jnt_limited, model.jnt_range[:, 0], -np.inf),
        high=np.where(model.jnt_limited, model.jnt_range[:, 1], np.inf),
    )


def _read_velocity_servo(servos: JointServos, body: Body, action: Action, joint: int) -> None:
    """Fill in the entries of a wheel with a velocity servo. Its range gives the top speed."""
    model = body.model
    actuator = action.actuator
    gear = statics.gear_of(model, actuator)
    gain = model.actuator_gainprm[actuator, 0]
    bias, _, velocity_bias = model.actuator_biasprm[actuator, :3]
    servos.kp[joint] = 0.0
    servos.kd[joint] = -velocity_bias * gear**2
    servos.offset[joint] = -bias / gain
    servos.slope[joint] = -velocity_bias * gear / gain
    if model.actuator_ctrllimited[action.ctrl]:
        ctrl_range = model.actuator_ctrlrange[action.ctrl]
        servos.speed[joint] = abs((ctrl_range - servos.offset[joint]) / servos.slope[joint]).min()


def _read_position_servo(servos: JointServos, body: Body, action: Action, joint: int) -> None:
    """Fill in the entries of a joint with a position servo.

    MuJoCo's torque is gear * (gain * ctrl + bias + position_bias * gear * q + velocity_bias *
    gear * dq). Setting that equal to kp * (target - q) - kd * dq gives the entries.
    """
    model = body.model
    actuator = action.actuator
    gear = statics.gear_of(model, actuator)
    gain = model.actuator_gainprm[actuator, 0]
    bias, position_bias, velocity_bias = model.actuator_biasprm[actuator, :3]
    servos.kp[joint] = -position_bias * gear**2
    servos.kd[joint] = -velocity_bias * gear**2
    servos.offset[joint] = -bias / gain
    servos.slope[joint] = -position_bias * gear / gain

    servos.damping[joint] -= speed_limit.servo_part(model, actuator, joint)
    _, top_speed = speed_limit.recorded(model, joint) or (0, 0)
    servos.speed[joint] = top_speed or np.inf
    if model.actuator_ctrllimited[action.ctrl]:
        ctrl_range = model.actuator_ctrlrange[action.ctrl]
        target_range = np.sort((ctrl_range - servos.offset[joint]) / servos.slope[joint])
        low, high = target_range.clip(servos.low[joint], servos.high[joint])
        servos.low[joint] = low
        servos.high[joint] = high
