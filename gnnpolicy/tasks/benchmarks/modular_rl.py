"""The tasks of modular-rl's four families (Huang et al., 2020).

Where a limit differs within a family, it goes by the number of links, not by a file's name.
"""

import math
from typing import ClassVar

import numpy as np
from mujoco import mjtJoint
from torch import Tensor

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.modular_rl import TASK_PREFIX
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.benchmarks.gymnasium import is_bounded, planar_position, within
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask, Terms, start_near_qpos0

_PLANAR = "a root whose first joints slide along x, slide along z and turn about y"


class FamilyTask(TensorTask):
    """Speed along x, a reward for each step, and a cost of effort.

    The root's x, height and pitch are the first three entries of `qpos`.
    """

    prescribed_dt = 0.008
    alive_weight: ClassVar[float] = 1.0
    effort_weight: ClassVar[float] = 1e-3

    @classmethod
    def heights(cls, links: int) -> tuple[float, float]:
        """Return the heights between which an episode goes on."""
        return -math.inf, math.inf

    @property
    def healthy_heights(self) -> tuple[float, float]:
        return self.heights(len(self.body.robot.bodies))

    @classmethod
    def fits(cls, body: Body) -> bool:
        robot = body.robot
        if robot.root != "planar" or robot.root_joints != (0, 1, 2):
            return False
        low, high = cls.heights(len(robot.bodies))
        axes = body.home.data.xaxis
        alignments = [axes[0, 0], axes[1, 2], abs(axes[2, 1])]
        turns = body.model.jnt_type[2] == mjtJoint.mjJNT_HINGE.value
        return bool(turns and np.allclose(alignments, 1) and low < body.model.qpos0[1] < high)

    def position(self, state: RobotState) -> Tensor:
        return planar_position(state)

    def reward_terms(self) -> Terms:
        return {
            "speed": (1.0, rewards.speed_x),
            "alive": (self.alive_weight, rewards.alive),
            "effort": (-self.effort_weight, _clipped_effort),
        }

    def terminated(self, state: RobotState) -> Tensor:
        low, high = state.constant("healthy_heights").T
        height, pitch = state.data("qpos")[:, 1:3].T
        return ~(within(height, low, high) & (pitch.abs() < 1))

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        start_near_qpos0(state, env_ids, rng, 0.005, 0.005)


def _clipped_effort(state: RobotState) -> Tensor:
    """The benchmark's own learner never acts outside [-1, 1], so the clipped action counts."""
    return state.episodes.action.square().sum(dim=1)


class Cheetah(FamilyTask):
    """Run along +x, as modular-rl's cheetahs do."""

    name = TASK_PREFIX + "cheetah"
    needs = _PLANAR
    prescribed_dt = 0.04
    alive_weight = 0.0
    effort_weight = 0.1

    def terminated(self, state: RobotState) -> Tensor:
        return TensorTask.terminated(self, state)

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        start_near_qpos0(state, env_ids, rng, 0.1, None)


class Walker(FamilyTask):
    """Walk along +x without falling, as modular-rl's walkers do."""

    name = TASK_PREFIX + "walker"
    needs = f"{_PLANAR}, with z starting near 1.25"

    @classmethod
    def heights(cls, links: int) -> tuple[float, float]:
        shorter = {2: 0.26, 3: 0.26, 4: 0.136}.get(links, 0.0)
        return 0.8 - shorter, 2.0 - shorter


class Hopper(FamilyTask):
    """Hop along +x without falling, as modular-rl's hoppers do."""

    name = TASK_PREFIX + "hopper"
    needs = f"3 to 5 links, and {Walker.needs}"

    @classmethod
    def heights(cls, links: int) -> tuple[float, float]:
        return {3: 0.45, 4: 0.6, 5: 0.95}.get(links, math.inf), math.inf

    def terminated(self, state: RobotState) -> Tensor:
        return super().terminated(state) | ~is_bounded(state)


class Humanoid(FamilyTask):
    """Walk along +x without falling, as modular-rl's planar humanoids do."""

    name = TASK_PREFIX + "humanoid"
    needs = Walker.needs

    @classmethod
    def heights(cls, links: int) -> tuple[float, float]:
        return 0.4, 2.1


TASKS = (Cheetah, Walker, Hopper, Humanoid)
