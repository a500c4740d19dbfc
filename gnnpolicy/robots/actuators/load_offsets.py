"""A servo pushes only when it is off its target, so a loaded one must aim past the home pose."""

from collections import Counter
from dataclasses import replace

import mujoco
import numpy as np

from gnnpolicy.robots.actuators.channels import Action
from gnnpolicy.robots.pose.statics import joint_actuators, torque_range
from gnnpolicy.robots.robot import Robot


def carrying(
    model: mujoco.MjModel,
    robot: Robot,
    home: mujoco.MjData,
    actions: list[Action],
    torques: np.ndarray,
) -> list[Action]:
    """Return the actions, with each position servo giving `torques` `[nv]` at a zero action."""
    joints = joint_actuators(model, robot)
    sharing = Counter(joints.values())
    moved = []
    for action in actions:
        if action.kind == "position" and action.actuator in joints:
            joint = joints[action.actuator]
            torque = torques[model.jnt_dofadr[joint]] / sharing[joint]
            moved.append(_aimed(model, home, action, torque))
        else:
            moved.append(action)
    return moved


def _aimed(model: mujoco.MjModel, home: mujoco.MjData, action: Action, torque: float) -> Action:
    actuator, out = action.actuator, model.actuator_outadr[action.actuator]
    least, most = torque_range(model, actuator)
    force = min(max(torque, least), most) / (model.actuator_gear[out, 0] or 1.0)
    offset, slope = model.actuator_biasprm[actuator, :2]
    bias = offset + slope * home.actuator_length[out]
    neutral = float((force - bias) / model.actuator_gainprm[actuator, 0])
    low, high = model.actuator_ctrlrange[action.ctrl]
    if low >= high:
        low, high = -np.inf, np.inf
    neutral = min(max(neutral, low), high)
    low, high = max(low, neutral - action.span), min(high, neutral + action.span)
    return replace(action, neutral=neutral, low=low, high=high)
