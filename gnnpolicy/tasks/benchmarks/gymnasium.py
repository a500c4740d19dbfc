"""Gymnasium's six locomotion tasks, for many simulations at once, to the last digit."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import BodySpecificTask, Terms, start_near_qpos0


def within(values: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    return (low < values) & (values < high)


def is_bounded(state: RobotState) -> Tensor:
    """Whether all positions but the root's x and z, and all speeds, are under 100."""
    values = torch.cat([state.data("qpos")[:, 2:], state.data("qvel")], dim=1)
    return values.abs().amax(dim=1) < 100


def planar_position(state: RobotState) -> Tensor:
    """The first entry of `qpos`, as a point on the x axis."""
    return torch.nn.functional.pad(state.data("qpos")[:, :1], (0, 2))


class Locomotion(BodySpecificTask):
    """Speed along x, a reward for staying healthy, and a cost of effort."""

    speed_weight: ClassVar[float] = 1.0
    healthy_reward: ClassVar[float] = 0.0
    ctrl_weight: ClassVar[float]
    reset_noise: ClassVar[float]
    gaussian_speeds: ClassVar[bool] = False

    def position(self, state: RobotState) -> Tensor:
        return planar_position(state)

    def reward_terms(self) -> Terms:
        return {
            "speed": (self.speed_weight, rewards.speed_x),
            "alive": (self.healthy_reward, rewards.healthy),
            "effort": (-self.ctrl_weight, lambda state: state.data("ctrl").square().sum(dim=1)),
        }

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        speed_noise = None if self.gaussian_speeds else self.reset_noise
        start_near_qpos0(state, env_ids, rng, self.reset_noise, speed_noise)


class Hopper(Locomotion):
    name = "Hopper-v5"
    prescribed_dt = 0.008
    healthy_reward = 1.0
    ctrl_weight = 1e-3
    reset_noise = 5e-3

    def terminated(self, state: RobotState) -> Tensor:
        height, pitch = state.data("qpos")[:, 1:3].T
        return ~(is_bounded(state) & (height > 0.7) & within(pitch, -0.2, 0.2))


class HalfCheetah(Locomotion):
    name = "HalfCheetah-v5"
    prescribed_dt = 0.05
    ctrl_weight = 0.1
    reset_noise = 0.1
    gaussian_speeds = True


class Walker2d(Locomotion):
    name = "Walker2d-v5"
    prescribed_dt = 0.008
    healthy_reward = 1.0
    ctrl_weight = 1e-3
    reset_noise = 5e-3

    def terminated(self, state: RobotState) -> Tensor:
        height, pitch = state.data("qpos")[:, 1:3].T
        return ~(within(height, 0.8, 2.0) & within(pitch, -1, 1))


class Swimmer(Locomotion):
    name = "Swimmer-v5"
    prescribed_dt = 0.04
    ctrl_weight = 1e-4
    reset_noise = 0.1


class Ant(Locomotion):
    name = "Ant-v5"
    prescribed_dt = 0.05
    healthy_reward = 1.0
    ctrl_weight = 0.5
    reset_noise = 0.1
    gaussian_speeds = True
    stale_kinematics = True
    reads_contact_forces = True

    def position(self, state: RobotState) -> Tensor:
        return state.data("xpos")[:, 1]

    def reward_terms(self) -> Terms:
        return super().reward_terms() | {"contact": (-5e-4, rewards.contact)}

    def terminated(self, state: RobotState) -> Tensor:
        height = state.data("qpos")[:, 2]
        return (height < 0.2) | (height > 1.0)


class Humanoid(Locomotion):
    name = "Humanoid-v5"
    prescribed_dt = 0.015
    speed_weight = 1.25
    healthy_reward = 5.0
    ctrl_weight = 0.1
    reset_noise = 0.01
    stale_kinematics = True
    reads_contact_forces = True

    def position(self, state: RobotState) -> Tensor:
        return state.data("subtree_com")[:, 1]

    def reward_terms(self) -> Terms:
        return super().reward_terms() | {"contact": (-1.0, _impact)}

    def terminated(self, state: RobotState) -> Tensor:
        return ~within(state.data("qpos")[:, 2], 1.0, 2.0)


def _impact(state: RobotState) -> Tensor:
    return (5e-7 * state.data("cfrc_ext").square().sum(dim=(1, 2))).clamp(max=10.0)


TASKS = (Hopper, HalfCheetah, Walker2d, Ant, Swimmer, Humanoid)
