"""Gymnasium's six locomotion tasks, for many simulations at once, to the last digit."""

from typing import ClassVar

import numpy as np

from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import OwnTask, Terms, jitter


def _within(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (low < values) & (values < high)


class Locomotion(OwnTask):
    """Speed along x, a reward for staying healthy, and a cost of effort."""

    speed_weight: ClassVar[float] = 1.0
    healthy_reward: ClassVar[float] = 0.0
    ctrl_weight: ClassVar[float]
    noise: ClassVar[float]
    gaussian_speeds: ClassVar[bool] = False

    def position(self, state: State) -> np.ndarray:
        position = np.zeros((state.sims, 3))
        position[:, 0] = state.qpos[:, 0]
        return position

    def reward_terms(self) -> Terms:
        return {
            "speed": (self.speed_weight, rewards.speed_x),
            "alive": (self.healthy_reward, lambda state: ~self.ended(state)),
            "effort": (-self.ctrl_weight, lambda state: np.square(state.ctrl).sum(axis=1)),
        }

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        jitter(state, sims, rng, self.noise, None if self.gaussian_speeds else self.noise)


class Hopper(Locomotion):
    name, own_dt, healthy_reward, ctrl_weight, noise = "Hopper-v5", 0.008, 1.0, 1e-3, 5e-3

    def ended(self, state: State) -> np.ndarray:
        sane = _within(np.hstack([state.qpos[:, 2:], state.qvel]), -100, 100).all(axis=1)
        return ~(sane & (state.qpos[:, 1] > 0.7) & _within(state.qpos[:, 2], -0.2, 0.2))


class HalfCheetah(Locomotion):
    name, own_dt, ctrl_weight, noise, gaussian_speeds = "HalfCheetah-v5", 0.05, 0.1, 0.1, True


class Walker2d(Locomotion):
    name, own_dt, healthy_reward, ctrl_weight, noise = "Walker2d-v5", 0.008, 1.0, 1e-3, 5e-3

    def ended(self, state: State) -> np.ndarray:
        return ~(_within(state.qpos[:, 1], 0.8, 2.0) & _within(state.qpos[:, 2], -1, 1))


class Swimmer(Locomotion):
    name, own_dt, ctrl_weight, noise = "Swimmer-v5", 0.04, 1e-4, 0.1


class Ant(Locomotion):
    name, own_dt, healthy_reward, ctrl_weight, noise = "Ant-v5", 0.05, 1.0, 0.5, 0.1
    gaussian_speeds = lagged = True

    def position(self, state: State) -> np.ndarray:
        return state.xpos[:, 1]

    def reward_terms(self) -> Terms:
        return super().reward_terms() | {"contact": (-5e-4, rewards.contact)}

    def ended(self, state: State) -> np.ndarray:
        return (state.qpos[:, 2] < 0.2) | (state.qpos[:, 2] > 1.0)


class Humanoid(Locomotion):
    name, own_dt, healthy_reward, ctrl_weight, noise = "Humanoid-v5", 0.015, 5.0, 0.1, 0.01
    speed_weight, lagged = 1.25, True

    def position(self, state: State) -> np.ndarray:
        return state.subtree_com[:, 1]

    def _impact(self, state: State) -> np.ndarray:
        return np.minimum(5e-7 * np.square(state.contact_forces()).sum(axis=(1, 2)), 10.0)

    def reward_terms(self) -> Terms:
        return super().reward_terms() | {"contact": (-1.0, self._impact)}

    def ended(self, state: State) -> np.ndarray:
        return ~_within(state.qpos[:, 2], 1.0, 2.0)


TASKS = (Hopper, HalfCheetah, Walker2d, Ant, Swimmer, Humanoid)
