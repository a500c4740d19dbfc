"""The tasks of NerveNet's five walkers."""

import math
from typing import ClassVar

import numpy as np
from torch import Tensor

from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.benchmarks.gymnasium import Locomotion, is_bounded, within
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import Terms


class _Walker(Locomotion):
    prescribed_dt = 0.008
    ctrl_weight = 1e-3
    reset_noise = 5e-3
    heights: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """Between which the torso must stay."""
    largest_pitch: ClassVar[float] = math.inf
    lowest_sites: ClassVar[dict[str, float]] = {}
    """How high each of some sites must stay."""
    must_be_bounded: ClassVar[bool] = True

    @property
    def site_floors(self) -> np.ndarray:
        """How high each site must stay, `[nsite]`."""
        model = self.body.model
        names = [model.site(site).name for site in range(model.nsite)]
        return np.array([self.lowest_sites.get(name, -math.inf) for name in names])

    def reward_terms(self) -> Terms:
        return super().reward_terms() | {
            "alive": (1.0, rewards.alive),
            "effort": (-self.ctrl_weight, rewards.effort),
        }

    def terminated(self, state: RobotState) -> Tensor:
        height = state.pick("xpos", state.constant("body.robot.root_body"))[:, 2]
        pitch = state.data("qpos")[:, 2]
        healthy = within(height, *self.heights) & (pitch.abs() < self.largest_pitch)
        if self.lowest_sites:
            # Padding has a height and a floor of 0, which passes.
            healthy &= (state.data("site_xpos")[..., 2] >= state.constant("site_floors")).all(dim=1)
        if self.must_be_bounded:
            healthy &= is_bounded(state)
        return ~healthy


class Hopper(_Walker):
    name = "walker-hopper"
    heights = (0.7, math.inf)
    largest_pitch = 0.2


class HalfHumanoid(_Walker):
    name = "walker-halfhumanoid"
    heights = (0.8, 2.0)
    largest_pitch = 1.0
    must_be_bounded = False


class Ostrich(HalfHumanoid):
    name = "walker-ostrich"
    lowest_sites: ClassVar[dict[str, float]] = {"head": 1.1}


class Horse(_Walker):
    name = "walker-horse"
    lowest_sites: ClassVar[dict[str, float]] = {"rear": 0.7, "front": 0.7, "head": 1.2}
    ctrl_weight = 0.1
    reset_noise = 0.1
    gaussian_speeds = True


class Wolf(Horse):
    name = "walker-wolf"


TASKS = (Hopper, HalfHumanoid, Ostrich, Horse, Wolf)
