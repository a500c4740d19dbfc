"""Sensors that contradict each other, which needs no model of the robot to see."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from gnnpolicy.errors import listed
from gnnpolicy.identification.findings import Finding
from gnnpolicy.identification.rig import Rig
from gnnpolicy.identification.trace import Trace

_SPAN = 0.06  # s, over which a rate is compared with the change that it should make
_MOVING = 0.3  # rad/s
_LEAST_MOTION = 0.3  # s above that rate, to judge a sensor by
_FAR_BEYOND = 0.2  # rad, past a joint's limit
_MOST_MISMATCH = 0.7  # of the larger of the two rates, in the median step


def reconcile(rig: Rig, trace: Trace) -> tuple[Trace, list[Finding]]:
    """Return a trace whose rates agree with its angles, and what had to be mended for that."""
    findings = []
    slopes = np.gradient(trace.position, trace.time, axis=0)
    mismatches = [
        _mismatch(trace, slopes[:, [joint]], trace.speed[:, [joint]])
        for joint in range(len(rig.names))
    ]
    is_wrong = np.greater(mismatches, _MOST_MISMATCH)
    if names := [name for name, wrong in zip(rig.names, is_wrong, strict=True) if wrong]:
        text = f"The speeds of {listed(names, 12)} are not those at which their angles change."
        remedy = "Give joint_vel in rad/s, with the order and the signs of joint_pos."
        findings.append(Finding("speed", names, text, remedy))
        trace = replace(trace, speed=np.where(is_wrong, slopes, trace.speed))

    if _mismatch(trace, _spins(trace, trace.quat), trace.gyro) <= _MOST_MISMATCH:
        return trace, findings
    for shift, given, wanted in ((1, "last", "root_quat_xyzw"), (-1, "first", "root_quat")):
        quat = np.roll(trace.quat, shift, axis=1)
        if _mismatch(trace, _spins(trace, quat), trace.gyro) < _MOST_MISMATCH / 2:
            text = f"The IMU's quaternion has w {given}, and was taken the other way."
            findings.append(Finding("quaternion", [], text, f"Give it to the Driver as {wanted}."))
            return replace(trace, quat=quat), findings
    text = "The gyro's rates are not those at which the quaternion turns."
    remedy = (
        "Give the gyro in rad/s, and the quaternion that turns the gyro's axes into the world's."
    )
    findings.append(Finding("gyro", [], text, remedy))
    return replace(trace, gyro=_spins(trace, trace.quat)), findings


def out_of_range(rig: Rig, trace: Trace) -> list[int]:
    """Return the joints whose readings are mostly beyond their limits."""
    angles = np.median(trace.position[trace.is_sound], axis=0)
    excesses = np.maximum(rig.low - angles, angles - rig.high)
    return np.flatnonzero(excesses > _FAR_BEYOND).tolist()


def stray_findings(rig: Rig, trace: Trace) -> list[Finding]:
    """Return a finding for each joint whose readings are beyond its limits."""
    angles = np.median(trace.position[trace.is_sound], axis=0)
    return [
        Finding(
            "range",
            [rig.names[joint]],
            f"{rig.names[joint]} reads {angles[joint]:.2f} rad, and its range in the file is "
            f"{rig.low[joint]:.2f} to {rig.high[joint]:.2f}.",
            "Move it by hand, and check its zero, its sign and its unit.",
        )
        for joint in out_of_range(rig, trace)
    ]


def _spins(trace: Trace, quat: np.ndarray) -> np.ndarray:
    """Return what a gyro would read, if the quaternions are right, `[steps, 3]`."""
    attitudes = Rotation.from_quat(quat, scalar_first=True)
    turns = (attitudes[:-1].inv() * attitudes[1:]).as_rotvec()
    angles = np.vstack([np.zeros(3), turns.cumsum(axis=0)])
    return np.gradient(angles, trace.time, axis=0)


def _mismatch(trace: Trace, derived: np.ndarray, measured: np.ndarray) -> float:
    """Return by what share two rates, `[steps, axes]`, differ. With little motion it is 0."""
    steps = min(max(round(_SPAN / trace.period), 3), len(trace.time))

    def spans(values: np.ndarray) -> np.ndarray:
        return values[: len(values) // steps * steps].reshape(-1, steps, *values.shape[1:])

    is_sound = spans(trace.is_sound).all(axis=1)
    rates = np.array([spans(derived).mean(axis=1), spans(measured).mean(axis=1)])[:, is_sound]
    sizes = np.linalg.norm(rates, axis=2).max(axis=0)
    # A joint that chatters on its stop has a speed at each reading, and goes nowhere.
    is_moving = np.linalg.norm(rates[0], axis=1) > _MOVING
    if is_moving.sum() * steps * trace.period < _LEAST_MOTION:
        return 0.0
    differences = np.linalg.norm(rates[0] - rates[1], axis=1)
    return float(np.median(differences[is_moving] / sizes[is_moving]))
