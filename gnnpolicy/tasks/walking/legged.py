"""`LeggedWalk`: what the recipes of `walk` that are made for legs share."""

import numpy as np
from torch import Tensor

from gnnpolicy.config.task import TaskConfig
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState, along
from gnnpolicy.tasks.walking.leg_units import (
    base_height_error,
    command_unit,
    leg_model_of,
    time_unit,
)
from gnnpolicy.tasks.walking.walk import Walk, mean_motion

AVERAGING_TIME = 1.2
"""Of the motion, in sqrt(L/g)."""
TOUCHING = 0.015
"""In leg lengths: a lower foot is on the ground."""
_COMMAND_TIME = 16.0


class LeggedWalk(Walk):
    """Its times and lengths are in the robot's own units."""

    needs = "a robot with two or more legs"
    has_trial = True

    def __init__(self, body: Body, config: TaskConfig, dt: float) -> None:
        super().__init__(body, config, dt)
        self.is_biped = len(body.legs) == 2
        self.averaging_seconds = AVERAGING_TIME * time_unit(body)
        self.command_seconds = _COMMAND_TIME * time_unit(body)

    @classmethod
    def fits(cls, body: Body) -> bool:
        return body.robot.mobile and len(body.legs) >= 2

    @property
    def least_foot_gap(self) -> float:
        """The sideways distance that a biped's feet should keep, in leg lengths."""
        return float(np.clip(1.8 * leg_model_of(self.body).place[0, 1], 0.22, 0.3))

    def terminated(self, state: RobotState) -> Tensor:
        sunk = -base_height_error(state) * state.constant("body.leg_length")
        is_low = sunk > (1 - self.config.min_height) * state.constant("body.height")
        return is_low | (state.up[:, 2] < self.config.min_up)


def foot_heights(state: RobotState) -> Tensor:
    """Return each foot's height above the ground in leg lengths, `[num_envs, legs]`."""
    return state.feet.height / state.constant("body.leg_length")[:, None]


def feet_too_close(state: RobotState) -> Tensor:
    """How much too near a biped's feet are. In a model they may pass through each other."""
    feet = state.feet.position
    _, gap = along(feet[:, 0] - feet[:, 1], state.heading)
    return (state.constant("least_foot_gap") - gap / state.constant("body.leg_length")).clamp(min=0)


def motion_error(state: RobotState) -> Tensor:
    """Return the mean motion less the command, `[num_envs, 3]`."""
    return (mean_motion(state) - state.episodes.command) / state.stacked(command_unit)
