"""Control channels: how an action in [-1, 1] becomes a control, and what that control does."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain, mjtJoint, mjtTrn

from gnnpolicy.errors import listed
from gnnpolicy.robots.couplings import transmission
from gnnpolicy.robots.graph import Node
from gnnpolicy.robots.legacy import is_legacy
from gnnpolicy.robots.pose.home import Home
from gnnpolicy.robots.robot import Robot, label

KINDS = ("force", "position", "velocity", "muscle")
_DEFAULT_REACH = {"force": 1.0, "position": np.pi, "velocity": 10.0}
_PASSING_DYNAMICS = [
    kind.value for kind in (mjtDyn.mjDYN_NONE, mjtDyn.mjDYN_FILTER, mjtDyn.mjDYN_FILTEREXACT)
]
"""Those whose force settles at the gain times the control."""


@dataclass(frozen=True, eq=False)
class Action:
    """One control input. The control is `clip(neutral + span * action, low, high)`."""

    ctrl: int
    actuator: int
    node: int
    target: str
    """The name of the joint, tendon, site or body that it drives."""
    kind: str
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
    """Return the robot's control channels, in the order of `data.ctrl`."""
    actions, unbounded, narrowed = [], [], []
    for actuator in robot.actuators:
        if _disabled(model, actuator):
            continue
        element, target, _ = transmission(model, actuator)
        node = node_of[actuator]
        for channel in range(model.actuator_ctrlnum[actuator]):
            ctrl = int(model.actuator_ctrladr[actuator]) + channel
            kind = _kind(model, actuator, channel)
            low, high = model.actuator_ctrlrange[ctrl]
            if low >= high:
                low, high = _assumed_range(model, actuator, kind)
                unbounded.append(f"'{label(model, 'actuator', actuator)}' [{low:.3g}, {high:.3g}]")
            elif kind == "force" and (useful := _unsaturated(model, actuator, low, high)):
                low, high = useful
                narrowed.append(f"'{label(model, 'actuator', actuator)}' [{low:.3g}, {high:.3g}]")
            elif kind == "position" and not is_legacy(model):
                # A target beyond a joint's limit would drive it into the stop.
                low, high = np.clip([low, high], *_joint_limits(model, actuator) or (low, high))
            neutral, span = (low + high) / 2, (high - low) / 2
            if kind == "position":
                neutral = np.clip(_holding_ctrl(model, home, actuator, channel), low, high)
                if not robot.mobile:
                    span = max(neutral - low, high - neutral)
                elif nodes[node].type in ("hinge", "ball"):
                    span = servo_span * abs(_ctrl_per_radian(model, actuator))
                else:
                    span *= min(1.0, 2 * servo_span)
                low, high = max(low, neutral - span), min(high, neutral + span)
            elif home.keyframe >= 0 and model.key_ctrl[home.keyframe, ctrl]:  # as a rotor hovers
                neutral = np.clip(model.key_ctrl[home.keyframe, ctrl], low, high)
                span = max(neutral - low, high - neutral)
            effect = span * _gain(model, actuator, kind, channel)
            effect *= _direction(model, home.data, actuator, channel, nodes[node])
            name = label(model, element, target)
            actions.append(
                Action(ctrl, actuator, node, name, kind, neutral, span, low, high, effect)
            )
    if idle := model.nu - len(actions):
        notes.append(
            f"{idle} of {model.nu} controls are disabled or not the robot's, and stay still."
        )
    if unbounded:
        notes.append(f"No ctrlrange is given, so one is assumed: {listed(unbounded)}.")
    if narrowed:
        notes.append(f"Controls keep to what a motor's force limit can use: {listed(narrowed)}.")
    return actions


def hold_delayed_controls(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Fill each delayed actuator's history with its present control. A reset leaves zeros."""
    if is_legacy(model):
        return
    for actuator in np.flatnonzero(model.actuator_history[:, 0]):
        start, count = model.actuator_ctrladr[actuator], model.actuator_ctrlnum[actuator]
        values = np.tile(data.ctrl[start : start + count], (model.actuator_history[actuator, 0], 1))
        mujoco.mj_initCtrlHistory(model, data, actuator, None, values)


def _disabled(model: mujoco.MjModel, actuator: int) -> bool:
    group = int(model.actuator_group[actuator])
    return 0 <= group <= 30 and bool(model.opt.disableactuator >> group & 1)


def _kind(model: mujoco.MjModel, actuator: int, channel: int) -> str:
    gain, bias = mjtGain(model.actuator_gaintype[actuator]), model.actuator_biasprm[actuator]
    if gain == mjtGain.mjGAIN_MUSCLE:
        return "muscle"
    integrates = model.actuator_dyntype[actuator] == mjtDyn.mjDYN_INTEGRATOR
    if gain == mjtGain.mjGAIN_SO3:
        return "velocity" if integrates else "position"
    if gain in (mjtGain.mjGAIN_PID, mjtGain.mjGAIN_DCMOTOR):
        name = mujoco.mj_actuatorInputName(model, actuator, channel)
        return {"pos": "position", "vel": "velocity"}.get(name, "force")
    affine = model.actuator_biastype[actuator] == mjtBias.mjBIAS_AFFINE
    if not affine or model.actuator_gainprm[actuator, 0] == 0:
        return "force"
    if bias[1]:
        return "velocity" if integrates else "position"
    return "velocity" if bias[2] else "force"


def _servo_line(model: mujoco.MjModel, actuator: int) -> tuple[float, float]:
    """Return (a, b) such that the control `a + b * length` leaves a servo without force."""
    if mjtGain(model.actuator_gaintype[actuator]) not in (
        mjtGain.mjGAIN_FIXED,
        mjtGain.mjGAIN_AFFINE,
    ):
        return 0.0, 1.0
    offset, slope = -model.actuator_biasprm[actuator, :2] / model.actuator_gainprm[actuator, 0]
    return offset, slope


def _ctrl_per_radian(model: mujoco.MjModel, actuator: int) -> float:
    gear = np.linalg.norm(model.actuator_gear[model.actuator_outadr[actuator]])
    return float(_servo_line(model, actuator)[1] * (gear or 1.0))


def _holding_ctrl(model: mujoco.MjModel, home: Home, actuator: int, channel: int) -> float:
    """Return the control with which a position servo holds the home pose."""
    start, count = model.actuator_ctrladr[actuator], model.actuator_ctrlnum[actuator]
    if home.keyframe >= 0 and model.key_ctrl[home.keyframe].any():
        return float(model.key_ctrl[home.keyframe, start + channel])
    out, outputs = model.actuator_outadr[actuator], model.actuator_outnum[actuator]
    length = home.data.actuator_length[out : out + outputs]
    if outputs == 3 and count == 4:  # an orientation given as a quaternion
        quaternion = np.array([1.0, 0, 0, 0])
        mujoco.mju_quatIntegrate(quaternion, length, 1)
        return float(quaternion[channel])
    offset, slope = _servo_line(model, actuator)
    return float(offset + slope * length[min(channel, outputs - 1)])


def _joint_limits(model: mujoco.MjModel, actuator: int) -> list[float]:
    """Return the controls with which a position servo aims at its joint's limits, if it has any."""
    element, joint, _ = transmission(model, actuator)
    scalar = element == "joint" and model.jnt_type[joint] >= int(mjtJoint.mjJNT_SLIDE)
    if not scalar or not model.jnt_limited[joint]:
        return []
    offset, slope = _servo_line(model, actuator)
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    return sorted(offset + slope * gear * model.jnt_range[joint])


def _assumed_range(model: mujoco.MjModel, actuator: int, kind: str) -> tuple[float, float]:
    """Return a range for a control that has none, from the limits of what it drives."""
    if kind == "muscle":
        return 0.0, 1.0
    element, target, _ = transmission(model, actuator)
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    scalar = element == "joint" and model.jnt_type[target] >= int(mjtJoint.mjJNT_SLIDE)
    gain = _gain(model, actuator, kind)
    ends = np.array([-1, 1]) * _DEFAULT_REACH[kind]
    if kind == "position" and (limits := _joint_limits(model, actuator)):
        ends = np.array(limits)
    elif kind == "force" and gain and model.actuator_forcelimited[actuator]:
        ends = model.actuator_forcerange[actuator] / gain
    elif kind == "force" and gain * gear and scalar and model.jnt_actfrclimited[target]:
        ends = model.jnt_actfrcrange[target] / (gain * gear)
    return float(ends.min()), float(ends.max())


def _unsaturated(
    model: mujoco.MjModel, actuator: int, low: float, high: float
) -> tuple[float, float] | None:
    """Return the part of a plain motor's range that its force limits leave, if they cut it."""
    gain = model.actuator_gainprm[actuator, 0]
    plain = (
        model.actuator_gaintype[actuator] == mjtGain.mjGAIN_FIXED.value
        and model.actuator_biastype[actuator] == mjtBias.mjBIAS_NONE.value
        and model.actuator_dyntype[actuator] in _PASSING_DYNAMICS
    )
    if not plain or not gain or is_legacy(model):
        return None
    ranges = [(low, high)]
    if model.actuator_forcelimited[actuator]:
        ranges.append(model.actuator_forcerange[actuator] / gain)
    element, target, _ = transmission(model, actuator)
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    if element == "joint" and gear and model.jnt_actfrclimited[target]:
        ranges.append(model.jnt_actfrcrange[target] / (gain * gear))
    if element == "tendon" and model.tendon_actfrclimited[target]:
        ranges.append(model.tendon_actfrcrange[target] / gain)
    start, end = max(map(min, ranges)), min(map(max, ranges))
    return (float(start), float(end)) if 0 < end - start < 0.99 * (high - low) else None


def _gain(model: mujoco.MjModel, actuator: int, kind: str, channel: int = 0) -> float:
    """Return roughly the force that one unit of control adds."""
    family, gain = model.actuator_gaintype[actuator], model.actuator_gainprm[actuator]
    if family == mjtGain.mjGAIN_MUSCLE:
        acceleration = max(model.actuator_acc0[model.actuator_outadr[actuator]], 1e-9)
        return -float(gain[2] if gain[2] > 0 else gain[3] / acceleration)
    if family == mjtGain.mjGAIN_PID:
        column = {"position": 1, "velocity": 2}.get(kind)
        return -float(model.actuator_biasprm[actuator, column]) if column else 1.0
    if family == mjtGain.mjGAIN_DCMOTOR:
        in_volts = mujoco.mj_actuatorInputName(model, actuator, channel) == "voltage"
        resistance, constant = gain[:2]
        return float(constant / resistance) if in_volts and not is_legacy(model) else 1.0
    return float(gain[0])


def _direction(
    model: mujoco.MjModel, data: mujoco.MjData, actuator: int, channel: int, node: Node
) -> np.ndarray:
    """Return the torque and force of a unit of actuator force, about the node's anchor."""
    kind, outputs = model.actuator_trntype[actuator], model.actuator_outnum[actuator]
    # The last three of an orientation's controls go with its three outputs.
    out = model.actuator_outadr[actuator] + max(
        0, channel + outputs - model.actuator_ctrlnum[actuator]
    )
    if kind == mjtTrn.mjTRN_BODY:  # adhesion pulls along contacts, which have no direction yet
        return np.array([[0.0, 0.0, 0.0], [0.0, 0.0, -1.0]])
    site, reference = model.actuator_trnid[actuator]
    if kind == mjtTrn.mjTRN_SITE:
        rotation = data.site_xmat[site if reference < 0 else reference].reshape(3, 3)
        return model.actuator_gear[out].reshape(2, 3)[::-1] @ rotation.T
    row = slice(data.moment_rowadr[out], data.moment_rowadr[out] + data.moment_rownnz[out])
    turn, push = (data.actuator_moment[row] @ data.cdof[data.moment_colind[row]]).reshape(2, 3)
    lever = node.anchor - data.subtree_com[model.body_rootid[node.body]]
    return np.array([turn, push + np.cross(turn, lever)])
