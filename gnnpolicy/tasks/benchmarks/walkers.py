"""The tasks of NerveNet's five walkers."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.benchmarks.gymnasium import Locomotion
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import Terms


class _Walker(Locomotion):
    own_dt, ctrl_weight, noise = 0.008, 1e-3, 5e-3
    heights: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    pitch: ClassVar[float] = np.inf
    lowest: ClassVar[dict[str, float]] = {}
    """How high each of some sites must stay."""
    watches_state: ClassVar[bool] = True

    @cached_property
    def _sites(self) -> dict[int, float]:
        sites = map(self.body.model.site, range(self.body.model.nsite))
        return {site.id: self.lowest[site.name] for site in sites if site.name in self.lowest}

    def reward_terms(self) -> Terms:
        effort = -self.ctrl_weight, rewards.effort
        return super().reward_terms() | {"alive": (1.0, rewards.alive), "effort": effort}

    def ended(self, state: State) -> np.ndarray:
        height, (low, high) = state.xpos[:, self.body.robot.root_body, 2], self.heights
        alive = (low < height) & (height < high) & (np.abs(state.qpos[:, 2]) < self.pitch)
        for site, floor in self._sites.items():
            alive &= state.site_xpos[:, site, 2] > floor
        if self.watches_state:
            alive &= (np.abs(np.hstack([state.qpos[:, 2:], state.qvel])) < 100).all(axis=1)
        return ~alive


class Hopper(_Walker):
    name, heights, pitch = "walker-hopper", (0.7, np.inf), 0.2


class HalfHumanoid(_Walker):
    name, heights, pitch, watches_state = "walker-halfhumanoid", (0.8, 2.0), 1.0, False


class Ostrich(HalfHumanoid):
    name, lowest = "walker-ostrich", {"head": 1.1}


class Horse(_Walker):
    name, lowest = "walker-horse", {"rear": 0.7, "front": 0.7, "head": 1.2}
    ctrl_weight, noise, gaussian_speeds = 0.1, 0.1, True


class Wolf(Horse):
    name = "walker-wolf"


TASKS = (Hopper, HalfHumanoid, Ostrich, Horse, Wolf)
