"""The tasks of modular-rl's four families (Huang et al., 2020).

Where a limit differs within a family, it goes by the number of links, not by a file's name.
"""

from typing import ClassVar

import numpy as np
from mujoco import mjtJoint

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.modular_rl import TASK_PREFIX
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import Task, Terms, jitter

_PLANAR = "a root whose first joints slide along x, slide along z and turn about y"


class FamilyTask(Task):
    """Speed along x, a reward for each step, and a cost of effort.

    The root's x, height and angle are the first three entries of `qpos`.
    """

    own_dt = 0.008
    alive_weight: ClassVar[float] = 1.0
    effort_weight: ClassVar[float] = 1e-3

    @classmethod
    def heights(cls, links: int) -> tuple[float, float]:
        """Return the heights between which an episode goes on."""
        return -np.inf, np.inf

    @classmethod
    def fits(cls, body: Body) -> bool:
        robot, axes = body.robot, body.home.data.xaxis
        if robot.root != "planar" or robot.root_joints != (0, 1, 2):
            return False
        low, high = cls.heights(len(robot.bodies))
        along = [axes[0, 0], axes[1, 2], abs(axes[2, 1])]
        turns = body.model.jnt_type[2] == mjtJoint.mjJNT_HINGE.value
        return bool(turns and np.allclose(along, 1) and low < body.model.qpos0[1] < high)

    def position(self, state: State) -> np.ndarray:
        return state.qpos[:, :1] * [1, 0, 0]

    def reward_terms(self) -> Terms:
        # The benchmark's own learner never acts outside [-1, 1], so the clipped action counts.
        return {
            "speed": (1.0, rewards.speed_x),
            "alive": (self.alive_weight, rewards.alive),
            "effort": (-self.effort_weight, lambda state: np.square(state.action).sum(axis=1)),
        }

    def ended(self, state: State) -> np.ndarray:
        low, high = self.heights(len(self.body.robot.bodies))
        height, angle = state.qpos[:, 1:3].T
        return ~((low < height) & (height < high) & (np.abs(angle) < 1))

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        jitter(state, sims, rng, 0.005, 0.005)


class Cheetah(FamilyTask):
    """Run along +x, as modular-rl's cheetahs do."""

    name, needs = TASK_PREFIX + "cheetah", _PLANAR
    own_dt, alive_weight, effort_weight = 0.04, 0.0, 0.1

    def ended(self, state: State) -> np.ndarray:
        return np.zeros(state.sims, dtype=bool)

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        jitter(state, sims, rng, 0.1, None)


class Walker(FamilyTask):
    """Walk along +x without falling, as modular-rl's walkers do."""

    name, needs = TASK_PREFIX + "walker", f"{_PLANAR}, with z starting near 1.25"

    @classmethod
    def heights(cls, links: int) -> tuple[float, float]:
        shorter = {2: 0.26, 3: 0.26, 4: 0.136}.get(links, 0.0)
        return 0.8 - shorter, 2.0 - shorter


class Hopper(FamilyTask):
    """Hop along +x without falling, as modular-rl's hoppers do."""

    name, needs = TASK_PREFIX + "hopper", f"3 to 5 links, and {Walker.needs}"

    @classmethod
    def heights(cls, links: int) -> tuple[float, float]:
        return {3: 0.45, 4: 0.6, 5: 0.95}.get(links, np.inf), np.inf

    def ended(self, state: State) -> np.ndarray:
        sane = (np.abs(np.hstack([state.qpos[:, 2:], state.qvel])) < 100).all(axis=1)
        return super().ended(state) | ~sane


class Humanoid(FamilyTask):
    """Walk along +x without falling, as modular-rl's planar humanoids do."""

    name, needs = TASK_PREFIX + "humanoid", Walker.needs

    @classmethod
    def heights(cls, links: int) -> tuple[float, float]:
        return 0.4, 2.1


TASKS = (Cheetah, Walker, Hopper, Humanoid)
