"""The fitted motors: how sure each number is, and the settings that train with them."""

from typing import Any

import numpy as np

from gnnpolicy.identification import fitting
from gnnpolicy.identification.diagnosis import BLOCKS, Explanation
from gnnpolicy.identification.intervals import LONGEST_LATENCY, Intervals
from gnnpolicy.identification.rig import Rig

ROTOR_NAMES = ("friction", "damping", "inertia")
"""Those of the rows of `Fit.rotors`, and of their settings in `task.motors`."""
_LIVELY = 0.5  # rad/s
_LEAST_LIVELY_SHARE = 0.1  # of the intervals, for a type of motor to be fitted
_MOST_MISFIT = 0.5
_MOST_LATENCY_ERROR = 0.005  # s
_MOST_STRENGTH_ERROR = 0.1  # of the strength
_NEARLY_NONE = 1e-6  # for a fitted 0, which as a setting would take the file's
_DELAY_MARGIN = 0.01  # s


def describe_fit(rig: Rig, explanation: Explanation, intervals: Intervals) -> dict[str, Any]:
    """Return the fit, with an error of two standard errors between stretches of the recording."""
    fit = explanation.fit
    equations = explanation.equations
    motion = equations.motion
    others = fitting.jackknife(rig, equations, fit, intervals.blocks(BLOCKS))

    def error(name: str) -> np.ndarray:
        return 2 * np.sqrt(BLOCKS - 1) * np.std([getattr(other, name) for other in others], axis=0)

    lively_shares = (np.abs(motion.mean_speed) > _LIVELY).mean(axis=0)
    motors = []
    for index, is_of_type in enumerate(rig.motor_types):
        if lively_shares[is_of_type].max() > _LEAST_LIVELY_SHARE:
            motor: dict[str, Any] = {"joints": np.array(rig.names)[is_of_type].tolist()}
            for row, name in enumerate(ROTOR_NAMES):
                motor[name] = float(fit.rotors[row, index])
                motor[f"{name}_error"] = float(error("rotors")[row, index])
            motors.append(motor)
    torque = motion.torque(fit.latency)[:, rig.is_modelled]
    noise = fit.noise[len(rig.root_dofs) :][rig.is_modelled]
    # The noise has a ceiling. What it cannot take up is left in the errors.
    errors = fitting.judge(rig, equations, fit).errors
    unexplained = np.mean(noise**2) * max(np.median(np.mean(errors**2, axis=1)), 1)
    return {
        "latency": max(fit.latency, 0.0),
        "latency_error": float(error("latency")),
        "strength": fit.strength,
        "strength_error": float(error("strength")),
        "motors": motors,
        "misfit": float(np.sqrt(unexplained / max(np.mean(torque**2), 1e-30))),
    }


def doubt_about(fit: dict[str, Any]) -> str:
    """Return why a fit from `describe_fit` is not to be trained with, or nothing."""
    weakest, strongest = fitting.STRENGTH_RANGE
    is_at_bound = not 1.01 * weakest < fit["strength"] < 0.99 * strongest
    if is_at_bound or fit["latency"] > 0.99 * LONGEST_LATENCY or fit["misfit"] > _MOST_MISFIT:
        return (
            "No wiring and no motors that were tried explain this recording, so trust none of it. "
            "Check that the file is this robot's, that angles are in rad, and that the drivers ran "
            "the recorded gains. Then record again, with the robot hanging."
        )
    is_vague = fit["strength_error"] > _MOST_STRENGTH_ERROR * fit["strength"]
    if is_vague or fit["latency_error"] > _MOST_LATENCY_ERROR:
        return "The recording has too little motion to fit the motors. Record 30 s of walking."
    return ""


def training_settings(fit: dict[str, Any]) -> dict[str, Any]:
    """Return a fit from `describe_fit` as nested settings."""
    motors: dict[str, Any] = {"strength": round(fit["strength"], 3)}
    for name in ROTOR_NAMES if fit["motors"] else ():
        motors[name] = {
            joint: float(f"{max(motor[name], _NEARLY_NONE):.3g}")
            for motor in fit["motors"]
            for joint in motor["joints"]
        }
    latency = round(fit["latency"], 4)
    return {"task": {"latency": latency, "random": {"delay": _DELAY_MARGIN}, "motors": motors}}
