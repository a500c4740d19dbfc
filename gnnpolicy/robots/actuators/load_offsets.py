"""A servo pushes only when it is off its target, so a loaded one must aim past the home pose."""

from collections import Counter
from dataclasses import replace

import mujoco
import numpy as np

from gnnpolicy.robots.actuators.channels import Action
from gnnpolicy.robots.pose.statics import gear_of, joint_actuators, torque_range
from gnnpolicy.robots.robot import Robot


def carrying(
    model: mujoco.MjModel,
    robot: Robot,
    home: mujoco.MjData,
    actions: list[Action],
    torques: np.ndarray,
) -> list[Action]:
    """Return the actions, with each position servo giving `torques` `[nv]` at a zero action."""
    joint_of = joint_actuators(model, robot)
    actuator_counts = Counter(joint_of.values())
    loaded = []
    for action in actions:
        if action.kind == "position" and action.actuator in joint_of:
            joint = joint_of[action.actuator]
            torque = torques[model.jnt_dofadr[joint]] / actuator_counts[joint]
            loaded.append(_with_offset(model, home, action, torque))
        else:
            loaded.append(action)
    return loaded


def _with_offset(
    model: mujoco.MjModel, home: mujoco.MjData, action: Action, torque: float
) -> Action:
    """Return an action whose neutral control gives `torque` at home, as far as its limits allow.

    This solves force = gain * ctrl + bias + position_bias * length for ctrl.
    """
    actuator = action.actuator
    min_torque, max_torque = torque_range(model, actuator)
    force = min(max(torque, min_torque), max_torque) / (gear_of(model, actuator) or 1.0)
    bias, position_bias = model.actuator_biasprm[actuator, :2]
    bias_force = bias + position_bias * home.actuator_length[model.actuator_outadr[actuator]]
    neutral = float((force - bias_force) / model.actuator_gainprm[actuator, 0])
    low, high = model.actuator_ctrlrange[action.ctrl]
    if low >= high:  # no range is given
        low = -np.inf
        high = np.inf
    neutral = min(max(neutral, low), high)
    return replace(
        action,
        neutral=neutral,
        low=max(low, neutral - action.span),
        high=min(high, neutral + action.span),
    )
