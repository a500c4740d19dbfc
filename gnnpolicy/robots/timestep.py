"""Fit a robot's physics step to the control period that the user has asked for."""

import math

import mujoco

from gnnpolicy.config.body import BodyConfig

_TOLERANCE = 1e-4  # of the period; a stored timestep is rounded


def fitted_timestep(timestep: float, config: BodyConfig) -> float:
    """Return `body.timestep`, or else the longest step up to the file's that divides `body.dt`."""
    if config.timestep or not config.dt or timestep <= 0:
        return config.timestep or timestep
    steps = config.dt / timestep
    if math.isclose(steps, round(steps), rel_tol=_TOLERANCE):
        return timestep
    return config.dt / math.ceil(steps)


def fit_timestep(spec: mujoco.MjSpec, config: BodyConfig, notes: list[str]) -> None:
    """Give `spec` the step of `fitted_timestep`, with a note if the user did not ask for it."""
    timestep = fitted_timestep(spec.option.timestep, config)
    if timestep != spec.option.timestep and not config.timestep:
        notes.append(
            f"The physics step is shortened from {spec.option.timestep:.4g} s to {timestep:.4g} s, "
            f"so that body.dt, {config.dt:g} s, is a whole number of steps."
        )
    spec.option.timestep = timestep
