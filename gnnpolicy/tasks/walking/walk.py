"""`walk`: follow a commanded velocity. This is its plain recipe, and the base of the others."""

from dataclasses import astuple
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.settings import Settings
from gnnpolicy.robots.scene import floor
from gnnpolicy.tasks import leg_rewards
from gnnpolicy.tasks.general import Mobile
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import Terms, goal_numbers
from gnnpolicy.tasks.walking.style import configured_style

STEERING = 0.3
"""The share of the usual sideways speed and turning rate that a sprint or a climb is given."""
# As shares of the largest speed:
_BACKWARD = 0.5
_SIDEWAYS = 0.3


class Walk(Mobile):
    """Follow a commanded velocity and turning rate, upright and smoothly."""

    name = "walk"
    any_heading = True
    command_seconds = 3.0
    averaging_seconds = 0.2
    """The time constant of `mean_motion`."""
    default_settings: ClassVar[Settings] = {}
    """Those of the recipe, which replace the schema's."""
    has_trial: ClassVar[bool] = False
    """Whether `eval` gives the walking trial, and `render` a tour of commands."""

    @cached_property
    def largest_command(self) -> np.ndarray:
        """In m/s ahead, m/s sideways, and rad/s. Errors and observed commands are in these."""
        body = self.body
        speed = self.config.max_speed or 0.6 * body.pace
        turning_rate = self.config.max_turn or 0.25 * body.pace / body.size
        return np.array([speed, speed, turning_rate])

    @cached_property
    def free_axes(self) -> np.ndarray:
        """Which of the three commands the root is free to follow."""
        body = self.body
        _, directions = floor.travel(body.model, body.robot, body.home.data)
        can_sidestep = np.abs(directions @ body.home.frame[:, 1]).max() > 0.1
        return np.array([True, can_sidestep, can_sidestep])

    def sample_style(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        index = state.tensor(env_ids)
        state.episodes.style[index] = state.stacked(configured_style)[index]
        state.episodes.sighted[index] = self.config.sighted

    def sample_commands(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        # Mostly forward. Were all ways equally likely, no gait would pay until it could be steered,
        # and the robot would learn to stand still.
        count = len(env_ids)
        shares = rng.uniform([0, -_SIDEWAYS, -1], [1, _SIDEWAYS, 1], (count, 3))
        shares[:, 0] *= rng.choice([1, 0, -_BACKWARD], count, p=[0.65, 0.15, 0.2])
        shares[:, 1:] *= rng.random((count, 2)) < [0.3, 0.85]
        shares *= rng.random((count, 1)) < 0.94
        index = state.tensor(env_ids)
        command = state.tensor(shares) * state.constant("largest_command")[index]
        return self.in_ranges(state, command, rng) * state.constant("free_axes")[index]

    def in_ranges(self, state: RobotState, command: Tensor, rng: np.random.Generator) -> Tensor:
        """Draw again the axes of `[count, 3]` whose range is set. A 0 stays, if it is in range."""
        for axis, ends in enumerate(astuple(self.config.commands)):
            if ends:
                low, high = ends
                stays_zero = (command[:, axis] == 0) & (low <= 0 <= high)
                command[:, axis] = state.tensor(rng.uniform(low, high, len(command))) * ~stays_zero
        return command

    @property
    def goal_range(self) -> np.ndarray:
        """A stop can always be asked for."""
        ends = self.usual_goal_range()
        for axis, given in enumerate(astuple(self.config.commands)):
            if given:
                ends[:, axis] = min(given[0], 0), max(given[1], 0)
        return ends

    @property
    def sprint_limits(self) -> tuple[float, np.ndarray] | None:
        vx, *steering = astuple(self.config.commands)
        walking_speed = float(self.largest_command[0])
        if vx or self.goal_range[1, 0] <= walking_speed:
            return None
        return walking_speed, np.array([1, *(1 if ends else STEERING for ends in steering)])

    def usual_goal_range(self) -> np.ndarray:
        """Return the ends of what `sample_commands` draws if no range is set, `[2, 3]`."""
        shares = np.array([[-_BACKWARD, -_SIDEWAYS, -1], [1, _SIDEWAYS, 1]])
        return shares * self.largest_command * self.free_axes

    def parse_goal(self, goal: Any) -> np.ndarray:
        return goal_numbers((0, 0, 0) if goal is None else goal, 3, "(vx, vy, yaw_rate)")

    def observed_command(self, state: RobotState) -> Tensor:
        command = state.episodes.command / state.constant("largest_command")
        return torch.cat([state.heading[:, None], command, torch.zeros_like(command)], dim=1)

    def update_memory(self, state: RobotState) -> None:
        # Every stride sways and surges. Charging for that would teach the robot not to step.
        rate = (state.constant("dt") / state.constant("averaging_seconds")).clamp(max=1)
        mean_motion(state).lerp_(state.motion, rate[:, None])

    def is_moving(self, state: RobotState) -> Tensor:
        return (state.episodes.command != 0).any(dim=1)

    def progress(self, state: RobotState) -> Tensor:
        velocity = state.episodes.command[:, :2]
        asked = velocity.norm(dim=1)
        made = (state.motion[:, :2] * velocity).sum(dim=1) / asked.clamp(min=1e-9)
        return torch.stack([made, asked], dim=1)

    def reward_terms(self) -> Terms:
        return self.regularization() | {
            "velocity": (1.0, _velocity_tracking),
            "turning": (-self.config.turn_weight, _turning_error),
            "stand_still": (-self.config.stand_still_weight, self._motion_at_a_stop),
        }

    def _motion_at_a_stop(self, state: RobotState) -> Tensor:
        return leg_rewards.joint_motion(state) * ~self.is_moving(state)


def mean_motion(state: RobotState) -> Tensor:
    """Return the leaky average of `state.motion`, `[num_envs, 3]`, as a view of the memory."""
    return state.episodes.memory[:, :3]


def _relative_error(state: RobotState) -> Tensor:
    return (mean_motion(state) - state.episodes.command) / state.constant("largest_command")


def _velocity_tracking(state: RobotState) -> Tensor:
    """1 when the velocity is as commanded, less 1.5 for an error of the largest command."""
    return 1 - 1.5 * _relative_error(state)[:, :2].norm(dim=1)


def _turning_error(state: RobotState) -> Tensor:
    return _relative_error(state)[:, 2].abs()
