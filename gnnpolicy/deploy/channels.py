"""`Channels`: what each of a model's controls means to the control step."""

from dataclasses import dataclass

import mujoco
import numpy as np

from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.overshoot import overshoots
from gnnpolicy.robots.body import Body


@dataclass(frozen=True)
class Channels:
    """Each array is `[nu]`. A control that is not the robot's stays at `home`."""

    home: np.ndarray
    """The control that holds the home pose."""
    low: np.ndarray
    """With `high`, the range of all that a policy may give."""
    high: np.ndarray
    is_effort: np.ndarray
    """Whether it asks for a force or a speed, which must not be held for long."""
    joint: np.ndarray
    """The id of the joint whose position it is a target for, or -1."""
    offset: np.ndarray
    """For such a joint, the control is `offset + slope * target`. Otherwise the slope is 0."""
    slope: np.ndarray
    kp: np.ndarray
    """With `kd`, the gains of a joint's servo. One that is given a speed has only `kd`."""
    kd: np.ndarray


def read_channels(body: Body, targets_for_motors: bool) -> Channels:
    """Read a body's actuators. With `targets_for_motors`, a PD loop is over each torque motor."""
    model = body.model
    data = mujoco.MjData(model)
    body.put_home(data)
    channels = Channels(
        home=data.ctrl.copy(),
        low=data.ctrl.copy(),
        high=data.ctrl.copy(),
        is_effort=np.zeros(model.nu, bool),
        joint=np.full(model.nu, -1),
        offset=data.ctrl.copy(),
        slope=np.zeros(model.nu),
        kp=np.zeros(model.nu),
        kd=np.zeros(model.nu),
    )
    for action in body.actions:
        channels.low[action.ctrl] = action.low
        channels.high[action.ctrl] = action.high
        channels.is_effort[action.ctrl] = action.kind != "position"

    servos = joint_servos(body)
    overshoot = overshoots(body, servos)
    for joint in np.flatnonzero((servos.action >= 0) & (targets_for_motors | ~servos.motor)):
        ctrl = body.actions[servos.action[joint]].ctrl
        is_motor = servos.motor[joint]
        offset = 0.0 if is_motor else servos.offset[joint]
        slope = 1.0 if is_motor else servos.slope[joint]
        channels.kp[ctrl] = servos.kp[joint]
        channels.kd[ctrl] = servos.kd[joint] - servos.damping[joint]
        if servos.takes_speed[joint]:
            channels.home[ctrl] = channels.offset[ctrl] = offset
            reach = servos.speed[joint] * np.array([-1, 1])
        else:
            channels.is_effort[ctrl] = False
            channels.joint[ctrl] = joint
            channels.offset[ctrl] = offset
            channels.slope[ctrl] = slope
            limits = np.array([servos.low[joint], servos.high[joint]])
            reach = limits + overshoot[joint] * np.array([-1, 1])
            if is_motor:
                sag = body.holding_torques[model.jnt_dofadr[joint]] / servos.kp[joint]
                channels.home[ctrl] = np.clip(data.qpos[model.jnt_qposadr[joint]] + sag, *limits)
        # An action's range is in torques for a motor, and may be wider than a servo's joint.
        ends = [*(offset + slope * reach)]
        if not is_motor:
            ends += [channels.low[ctrl], channels.high[ctrl]]
        channels.low[ctrl] = min(ends)
        channels.high[ctrl] = max(ends)
    return channels
