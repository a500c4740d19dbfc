"""What one control input of an actuator means: its kind, its useful range and its gain.

Most actuators have one input. One that has several numbers them by `channel`, from 0.
"""

from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain, mjtJoint

from gnnpolicy.errors import Error
from gnnpolicy.robots.couplings import transmission
from gnnpolicy.robots.robot import label
from gnnpolicy.robots.stated import stated_numbers

STATED_RANGE = "gnnpolicy/range/{}"
"""The `<numeric>` with the lowest and highest control of each of an actuator's inputs."""
STATED_GAIN = "gnnpolicy/gain/{}"
"""The `<numeric>` with the force that one unit of an actuator's control adds."""

_DEFAULT_REACH = {"force": 1.0, "position": np.pi, "velocity": 10.0}
_PASSING_DYNAMICS = [
    mjtDyn.mjDYN_NONE.value,
    mjtDyn.mjDYN_FILTER.value,
    mjtDyn.mjDYN_FILTEREXACT.value,
]
"""Those whose force settles at the gain times the control."""
_WORTH_NARROWING = 0.99
"""A range is cut to its force limits only if they leave less than this share of it."""


class Range(NamedTuple):
    """The lowest and the highest value of a control."""

    low: float
    high: float


def control_kind(model: mujoco.MjModel, actuator: int, channel: int) -> str:
    """Return what a control sets: `force`, `position`, `velocity` or `muscle`."""
    gain_type = mjtGain(model.actuator_gaintype[actuator])
    integrates = model.actuator_dyntype[actuator] == mjtDyn.mjDYN_INTEGRATOR
    if gain_type == mjtGain.mjGAIN_MUSCLE:
        return "muscle"
    if gain_type == mjtGain.mjGAIN_SO3:
        return "velocity" if integrates else "position"
    if gain_type in (mjtGain.mjGAIN_PID, mjtGain.mjGAIN_DCMOTOR):
        input_name = mujoco.mj_actuatorInputName(model, actuator, channel)
        return {"pos": "position", "vel": "velocity"}.get(input_name, "force")
    has_affine_bias = model.actuator_biastype[actuator] == mjtBias.mjBIAS_AFFINE
    if not has_affine_bias or model.actuator_gainprm[actuator, 0] == 0:
        return "force"
    _, length_bias, velocity_bias = model.actuator_biasprm[actuator, :3]
    if length_bias:
        return "velocity" if integrates else "position"
    return "velocity" if velocity_bias else "force"


def servo_line(model: mujoco.MjModel, actuator: int) -> tuple[float, float]:
    """Return (offset, slope): the control `offset + slope * length` leaves a servo no force."""
    gain_type = mjtGain(model.actuator_gaintype[actuator])
    if gain_type not in (mjtGain.mjGAIN_FIXED, mjtGain.mjGAIN_AFFINE):
        return 0.0, 1.0
    offset, slope = -model.actuator_biasprm[actuator, :2] / model.actuator_gainprm[actuator, 0]
    return offset, slope


def control_gain(model: mujoco.MjModel, actuator: int, kind: str, channel: int = 0) -> float:
    """Return roughly the actuator force that one unit of control adds."""
    stated = stated_numbers(model, STATED_GAIN.format(label(model, "actuator", actuator)), 1)
    if stated is not None:
        return float(stated[0])
    gain_type = model.actuator_gaintype[actuator]
    parameters = model.actuator_gainprm[actuator]
    if gain_type == mjtGain.mjGAIN_MUSCLE:  # which pulls, so its force is negative
        peak_force, scale = parameters[2:4]
        acceleration = max(model.actuator_acc0[model.actuator_outadr[actuator]], 1e-9)
        return -float(peak_force if peak_force > 0 else scale / acceleration)
    if gain_type == mjtGain.mjGAIN_PID:
        _, length_bias, velocity_bias = model.actuator_biasprm[actuator, :3]
        return float({"position": -length_bias, "velocity": -velocity_bias}.get(kind, 1.0))
    if gain_type == mjtGain.mjGAIN_DCMOTOR:
        resistance, torque_constant = parameters[:2]
        in_volts = mujoco.mj_actuatorInputName(model, actuator, channel) == "voltage"
        return float(torque_constant / resistance) if in_volts else 1.0
    return float(parameters[0])


def stated_range(model: mujoco.MjModel, actuator: int, channel: int) -> Range | None:
    """Return the range that the model states by `STATED_RANGE`, if it does."""
    name = STATED_RANGE.format(label(model, "actuator", actuator))
    numbers = stated_numbers(model, name, 2 * model.actuator_ctrlnum[actuator])
    if numbers is None:
        return None
    low, high = numbers.reshape(-1, 2)[channel]
    if low >= high:
        raise Error(f"The <numeric> '{name}' is a range of controls. Put the lower number first.")
    return Range(low, high)


def written_range(model: mujoco.MjModel, actuator: int, channel: int) -> Range | None:
    """Return a control's `ctrlrange`, if it has one."""
    low, high = model.actuator_ctrlrange[model.actuator_ctrladr[actuator] + channel]
    return Range(low, high) if low < high else None


def assumed_range(model: mujoco.MjModel, actuator: int, kind: str) -> Range:
    """Return a range for a control that has none, from the limits of what it drives."""
    if kind == "muscle":
        return Range(0.0, 1.0)
    joint = _scalar_joint(model, actuator)
    gear = _gear(model, actuator)
    gain = control_gain(model, actuator, kind)
    ends = np.array([-1, 1]) * _DEFAULT_REACH[kind]
    if kind == "position" and (limits := _joint_limits(model, actuator)):
        ends = np.array(limits)
    elif kind == "force" and gain and model.actuator_forcelimited[actuator]:
        ends = model.actuator_forcerange[actuator] / gain
    elif kind == "force" and gain * gear and joint is not None and model.jnt_actfrclimited[joint]:
        ends = model.jnt_actfrcrange[joint] / (gain * gear)
    return Range(float(ends.min()), float(ends.max()))


def useful_range(model: mujoco.MjModel, actuator: int, kind: str, written: Range) -> Range:
    """Return the part of a `ctrlrange` that the limits of force or of position leave."""
    if kind == "force":
        return _unsaturated(model, actuator, written)
    if kind == "position" and (limits := _joint_limits(model, actuator)):
        # A target beyond a joint's limit would drive it into the stop.
        return Range(*np.clip(written, limits.low, limits.high))
    return written


def _unsaturated(model: mujoco.MjModel, actuator: int, written: Range) -> Range:
    """Return the part of a plain motor's range in which no force limit clips it."""
    gain = model.actuator_gainprm[actuator, 0]
    is_plain = (
        model.actuator_gaintype[actuator] == mjtGain.mjGAIN_FIXED.value
        and model.actuator_biastype[actuator] == mjtBias.mjBIAS_NONE.value
        and model.actuator_dyntype[actuator] in _PASSING_DYNAMICS
    )
    if not is_plain or not gain:
        return written
    ranges = [np.array(written)]
    if model.actuator_forcelimited[actuator]:
        ranges.append(model.actuator_forcerange[actuator] / gain)
    element, target, _ = transmission(model, actuator)
    gear = _gear(model, actuator)
    if element == "joint" and gear and model.jnt_actfrclimited[target]:
        ranges.append(model.jnt_actfrcrange[target] / (gain * gear))
    if element == "tendon" and model.tendon_actfrclimited[target]:
        ranges.append(model.tendon_actfrcrange[target] / gain)
    low = max(ends.min() for ends in ranges)
    high = min(ends.max() for ends in ranges)
    if 0 < high - low < _WORTH_NARROWING * (written.high - written.low):
        return Range(float(low), float(high))
    return written


def _joint_limits(model: mujoco.MjModel, actuator: int) -> Range | None:
    """Return the controls with which a position servo aims at its joint's limits, if it has any."""
    joint = _scalar_joint(model, actuator)
    if joint is None or not model.jnt_limited[joint]:
        return None
    offset, slope = servo_line(model, actuator)
    return Range(*sorted(offset + slope * _gear(model, actuator) * model.jnt_range[joint]))


def _scalar_joint(model: mujoco.MjModel, actuator: int) -> int | None:
    """Return the hinge or slide that an actuator drives, if it drives one."""
    element, target, _ = transmission(model, actuator)
    scalar_types = (mjtJoint.mjJNT_SLIDE.value, mjtJoint.mjJNT_HINGE.value)
    return target if element == "joint" and model.jnt_type[target] in scalar_types else None


def _gear(model: mujoco.MjModel, actuator: int) -> float:
    return float(model.actuator_gear[model.actuator_outadr[actuator], 0])
