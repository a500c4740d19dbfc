"""The recipe `stride` of `walk`: follow the command with steps that keep to a fixed rhythm.

Lengths are in the standing leg length L, and times in T = sqrt(L/g).
"""

from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.settings import Settings
from gnnpolicy.config.task import TaskConfig
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import Terms
from gnnpolicy.tasks.walking.leg_units import (
    base_height_error,
    command_unit,
    control_period,
    leg_constant,
)
from gnnpolicy.tasks.walking.legged import (
    TOUCHING,
    LeggedWalk,
    feet_too_close,
    foot_heights,
    motion_error,
)
from gnnpolicy.tasks.walking.walk import STEERING

PERIOD = 2.4
"""That of a stride."""
SWING = 0.42
"""The share of a stride that a foot spends in the air."""
SLOWEST = 0.02
"""A smaller command is a stop."""
_CLEARANCE = 0.18
_AXIS_SHARE = 0.6  # of the commands, that have each of the three axes
_STOP_SHARE = 0.04
_BACKWARD = 0.7  # of the largest command ahead, as is the next
_FASTEST_RUN = 1.8
_RUNNING_SHARE = 0.15  # of the commands of a robot that can run


def lift(phase: Tensor) -> Tensor:
    """Return how high a foot should be, from 0 to 1, at a phase from 0 to 1."""
    return (torch.pi * (phase / SWING).clip(0, 1)).sin()


class Stride(LeggedWalk):
    """Follow the command with real steps: feet that lift in time, and do not slip."""

    default_length = 400
    default_settings: ClassVar[Settings] = {
        "task.alive_weight": 4.0,
        "task.tilt_weight": 12.0,
        "task.smooth_weight": 0.2,
        "task.energy_weight": 0.0,
        "task.clearance_weight": 2.0,
        "task.slip_weight": 9.0,
        "task.stand_still_weight": 1.0,
        "task.min_up": 0.82,
        "task.min_height": 0.65,
        "task.reset_noise": 0.02,
    }

    def __init__(self, body: Body, config: TaskConfig, dt: float) -> None:
        super().__init__(body, config, dt)
        self.memory_size = 3 + 3 * len(body.legs)  # the mean motion, and `_foot_memory`

    @cached_property
    def largest_command(self) -> np.ndarray:
        can_sidestep = len(self.body.legs[0].joints) > 2
        usual = [0.32, 0.14, 0.16] if self.is_biped else [0.46, 0.2 if can_sidestep else 0.14, 0.24]
        ahead, aside, turning_rate = usual * command_unit(self)
        speed = self.config.max_speed or ahead
        return np.array([speed, aside * speed / ahead, self.config.max_turn or turning_rate])

    @property
    def can_run(self) -> bool:
        legs = self.body.legs
        return len(legs) == 4 and len(legs[0].joints) > 2 and not self.config.max_speed

    @property
    def swing_height(self) -> float:
        """How high the feet should rise. The robot is blind, so each step must clear a stair."""
        terrain = self.config.terrain
        stair = 1.3 * terrain.step if terrain.kind in ("stairs", "mixed") else 0.0
        bump = terrain.roughness if terrain.kind in ("rough", "mixed") else 0.0
        return max(_CLEARANCE, max(stair, bump) * self.body.height / self.body.leg_length)

    def sample_commands(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        count = len(env_ids)
        shares = rng.uniform(-1, 1, (count, 3)) * (rng.random((count, 3)) < _AXIS_SHARE)
        shares[:, 0] *= np.where(shares[:, 0] < 0, _BACKWARD, 1)
        can_run = state.constant("can_run").numpy()[env_ids]
        running = can_run & (rng.random(count) < _RUNNING_SHARE)
        shares[running] *= STEERING
        shares[running, 0] = rng.uniform(0.9, _FASTEST_RUN, running.sum())
        shares *= rng.random((count, 1)) < 1 - _STOP_SHARE
        command = state.tensor(shares) * state.constant("largest_command")[state.tensor(env_ids)]
        return self.in_ranges(state, command, rng)

    def usual_goal_range(self) -> np.ndarray:
        ahead = _FASTEST_RUN if self.can_run else 1.0
        return np.array([[-_BACKWARD, -1, -1], [ahead, 1, 1]]) * self.largest_command

    def update_memory(self, state: RobotState) -> None:
        super().update_memory(state)
        last_place, speed = _foot_memory(state)
        place = state.feet.position[..., :2] / state.constant("body.leg_length")[:, None, None]
        has_moved = state.episodes.steps > 1
        per_time = (has_moved / state.stacked(control_period))[:, None]
        speed.copy_((place - last_place).norm(dim=-1) * per_time)
        last_place.copy_(place)

    def is_moving(self, state: RobotState) -> Tensor:
        return (state.episodes.command / state.stacked(command_unit)).abs().sum(dim=1) > SLOWEST

    def reward_terms(self) -> Terms:
        config = self.config
        return self.regularization() | {
            "velocity": (-config.velocity_weight, _velocity_error),
            "turning": (-6.0 * config.turn_weight, _turning_error),
            "clearance": (-config.clearance_weight, self._clearance_error),
            "slip": (-config.slip_weight, _slip),
            "stand_still": (-config.stand_still_weight, self._foot_motion_at_a_stop),
            "sag": (-config.height_weight, lambda state: base_height_error(state).square()),
            "rocking": (-config.rocking_weight, _roll_and_pitch_rate),
            "effort": (-config.effort_weight / len(self.body.legs), rewards.effort),
            "crowding": (-config.crowding_weight if self.is_biped else 0.0, feet_too_close),
            "fall": (-20.0, rewards.termination),
        }

    def _clearance_error(self, state: RobotState) -> Tensor:
        """How far each foot is from the height that its phase calls for."""
        time = (state.episodes.steps * state.stacked(control_period))[:, None]
        period = PERIOD * state.stacked(leg_constant, "stretch")[:, :1]
        phase = (time / period + state.stacked(leg_constant, "phase")) % 1
        wanted = lift(phase) * self.is_moving(state)[:, None]
        height = foot_heights(state).clamp(min=0) / state.constant("swing_height")[:, None]
        return _over_legs(state, (height - wanted).abs())

    def _foot_motion_at_a_stop(self, state: RobotState) -> Tensor:
        _, speed = _foot_memory(state)
        return _over_legs(state, speed) * ~self.is_moving(state)


def _foot_memory(state: RobotState) -> tuple[Tensor, Tensor]:
    """Return views of each foot's level place, `[num_envs, legs, 2]`, and of its speed."""
    by_leg = state.episodes.memory[:, 3:].unflatten(1, (-1, 3))
    return by_leg[..., :2], by_leg[..., 2]


def _over_legs(state: RobotState, costs: Tensor) -> Tensor:
    """Return the mean of the legs' costs, each at most 1. A leg without strength has none."""
    return state.feet.mean(costs.clamp(max=1) * state.stacked(leg_constant, "alive"))


def _velocity_error(state: RobotState) -> Tensor:
    return motion_error(state)[:, :2].norm(dim=1).clamp(max=0.6)


def _turning_error(state: RobotState) -> Tensor:
    return motion_error(state)[:, 2].abs().clamp(max=0.3)


def _slip(state: RobotState) -> Tensor:
    _, speed = _foot_memory(state)
    return _over_legs(state, speed * (foot_heights(state) < TOUCHING))


def _roll_and_pitch_rate(state: RobotState) -> Tensor:
    rates = state.ang_vel[:, :2] / state.stacked(command_unit)[:, 2:]
    return rates.square().sum(dim=1).clamp(max=1)
