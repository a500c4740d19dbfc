"""Control channels: how an action in [-1, 1] becomes a control, and what that control does."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtTrn

from gnnpolicy.errors import listed
from gnnpolicy.robots.actuators import controls
from gnnpolicy.robots.couplings import transmission
from gnnpolicy.robots.graph import Node
from gnnpolicy.robots.notes import Routine
from gnnpolicy.robots.pose.home import Home
from gnnpolicy.robots.robot import Robot, label

KINDS = ("force", "position", "velocity", "muscle")
_SWITCHABLE_GROUPS = range(31)
"""The actuator groups that have a bit in `opt.disableactuator`."""


@dataclass(frozen=True, eq=False)
class Action:
    """One control input. The control is `clip(neutral + span * action, low, high)`."""

    ctrl: int
    """Its index in `data.ctrl`."""
    actuator: int
    node: int
    target: str
    """The name of the joint, tendon, site or body that it drives."""
    kind: str
    """One of `KINDS`."""
    neutral: float
    span: float
    low: float
    high: float
    effect: np.ndarray
    """The torque and the force, as world vectors at home, of an action of 1. Shape `[2, 3]`."""


def build_actions(
    model: mujoco.MjModel,
    robot: Robot,
    home: Home,
    nodes: list[Node],
    node_of: dict[int, int],
    servo_span: float,
    notes: list[str],
) -> list[Action]:
    """Return the robot's control channels, in the order of `data.ctrl`.

    `node_of` gives each actuator's node. `servo_span` is the angle from home, in radians, that an
    action of 1 asks of a mobile robot's servo. Assumptions are added to `notes`.
    """
    actions = []
    assumed: list[str] = []
    narrowed: list[str] = []
    for actuator in robot.actuators:
        if _is_disabled(model, actuator):
            continue
        element, target, _ = transmission(model, actuator)
        node = nodes[node_of[actuator]]
        for channel in range(model.actuator_ctrlnum[actuator]):
            ctrl = int(model.actuator_ctrladr[actuator]) + channel
            kind = controls.control_kind(model, actuator, channel)
            low, high = _control_range(model, actuator, channel, assumed, narrowed)
            neutral = (low + high) / 2
            span = (high - low) / 2
            if kind == "position":
                neutral = np.clip(_holding_ctrl(model, home, actuator, channel), low, high)
                if not robot.mobile:
                    span = max(neutral - low, high - neutral)
                elif node.type in ("hinge", "ball"):
                    span = servo_span * abs(_ctrl_per_radian(model, actuator))
                else:
                    span *= min(1.0, 2 * servo_span)
                low = max(low, neutral - span)
                high = min(high, neutral + span)
            elif home.keyframe >= 0 and model.key_ctrl[home.keyframe, ctrl]:
                # The keyframe's control holds the pose, as a rotor's thrust does in a hover.
                neutral = np.clip(model.key_ctrl[home.keyframe, ctrl], low, high)
                span = max(neutral - low, high - neutral)
            force = span * controls.control_gain(model, actuator, kind, channel)
            action = Action(
                ctrl=ctrl,
                actuator=actuator,
                node=node_of[actuator],
                target=label(model, element, target),
                kind=kind,
                neutral=neutral,
                span=span,
                low=low,
                high=high,
                effect=force * _unit_wrench(model, home.data, actuator, channel, node),
            )
            actions.append(action)
    if idle := model.nu - len(actions):
        notes.append(
            f"{idle} of {model.nu} controls are disabled or not the robot's, and stay still."
        )
    if assumed:
        note = f"No ctrlrange is given, so one is assumed: {listed(assumed)}."
        # A mobile robot's servo moves within its span of home, so its range seldom matters.
        is_routine = robot.mobile and all(action.kind == "position" for action in actions)
        notes.append(Routine(note) if is_routine else note)
    if narrowed:
        notes.append(f"Controls keep to what a motor's force limit can use: {listed(narrowed)}.")
    return actions


def hold_delayed_controls(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Fill each delayed actuator's history with its present control. A reset leaves zeros."""
    history_lengths = model.actuator_history[:, 0]
    for actuator in np.flatnonzero(history_lengths):
        first = model.actuator_ctrladr[actuator]
        present = data.ctrl[first : first + model.actuator_ctrlnum[actuator]]
        history = np.tile(present, (history_lengths[actuator], 1))
        mujoco.mj_initCtrlHistory(model, data, actuator, None, history)


def _control_range(
    model: mujoco.MjModel, actuator: int, channel: int, assumed: list[str], narrowed: list[str]
) -> controls.Range:
    """Return the controls that actions may give. List the range if it is assumed or narrowed."""
    if stated := controls.stated_range(model, actuator, channel):
        return stated
    name = label(model, "actuator", actuator)
    kind = controls.control_kind(model, actuator, channel)
    written = controls.written_range(model, actuator, channel)
    if written is None:
        ends = controls.assumed_range(model, actuator, kind)
        assumed.append(f"'{name}' [{ends.low:.3g}, {ends.high:.3g}]")
        return ends
    ends = controls.useful_range(model, actuator, kind, written)
    if kind == "force" and ends != written:
        narrowed.append(f"'{name}' [{ends.low:.3g}, {ends.high:.3g}]")
    return ends


def _is_disabled(model: mujoco.MjModel, actuator: int) -> bool:
    group = int(model.actuator_group[actuator])
    return group in _SWITCHABLE_GROUPS and bool(model.opt.disableactuator >> group & 1)


def _ctrl_per_radian(model: mujoco.MjModel, actuator: int) -> float:
    gear = np.linalg.norm(model.actuator_gear[model.actuator_outadr[actuator]])
    _, slope = controls.servo_line(model, actuator)
    return float(slope * (gear or 1.0))


def _holding_ctrl(model: mujoco.MjModel, home: Home, actuator: int, channel: int) -> float:
    """Return the control with which a position servo holds the home pose."""
    if home.keyframe >= 0 and model.key_ctrl[home.keyframe].any():
        return float(model.key_ctrl[home.keyframe, model.actuator_ctrladr[actuator] + channel])
    first_output = model.actuator_outadr[actuator]
    outputs = model.actuator_outnum[actuator]
    lengths = home.data.actuator_length[first_output : first_output + outputs]
    if outputs == 3 and model.actuator_ctrlnum[actuator] == 4:
        # The controls are a quaternion, and the lengths are the same rotation as a vector.
        quaternion = np.array([1.0, 0, 0, 0])
        mujoco.mju_quatIntegrate(quaternion, lengths, 1)
        return float(quaternion[channel])
    offset, slope = controls.servo_line(model, actuator)
    return float(offset + slope * lengths[min(channel, outputs - 1)])


def _unit_wrench(
    model: mujoco.MjModel, data: mujoco.MjData, actuator: int, channel: int, node: Node
) -> np.ndarray:
    """Return the world torque and force, `[2, 3]`, of a unit of actuator force, at the anchor."""
    transmission_type = model.actuator_trntype[actuator]
    if transmission_type == mjtTrn.mjTRN_BODY:
        # Adhesion pulls along contacts, which have no direction yet, so it is taken as downward.
        return np.array([[0.0, 0.0, 0.0], [0.0, 0.0, -1.0]])
    # The last three of an orientation's controls go with its three outputs.
    extra_controls = model.actuator_ctrlnum[actuator] - model.actuator_outnum[actuator]
    output = model.actuator_outadr[actuator] + max(0, channel - extra_controls)
    if transmission_type == mjtTrn.mjTRN_SITE:
        site, reference = model.actuator_trnid[actuator]
        rotation = data.site_xmat[site if reference < 0 else reference].reshape(3, 3)
        force, torque = model.actuator_gear[output].reshape(2, 3)
        return np.array([torque, force]) @ rotation.T
    first = data.moment_rowadr[output]
    row = slice(first, first + data.moment_rownnz[output])
    # `cdof` has each degree of freedom's axis of motion, about the centre of mass of its tree.
    motion = data.actuator_moment[row] @ data.cdof[data.moment_colind[row]]
    angular, linear = motion.reshape(2, 3)
    lever = node.anchor - data.subtree_com[model.body_rootid[node.body]]
    return np.array([angular, linear + np.cross(angular, lever)])
