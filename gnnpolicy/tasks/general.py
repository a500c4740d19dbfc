"""Tasks for any mobile robot. They scale themselves to its height and weight."""

from functools import cached_property

import numpy as np

from gnnpolicy.bodies.body import Body
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import Task

GRAVITY = 9.81


class Mobile(Task):
    """What the general tasks for mobile robots share: staying up, smoothly and thriftily."""

    needs = "a mobile robot"

    @classmethod
    def fits(cls, body: Body) -> bool:
        return body.robot.mobile

    @cached_property
    def stands(self) -> bool:
        """Whether the robot is on a floor, unlike one that swims or flies."""
        return self.body.home.floor is not None

    @cached_property
    def height(self) -> float:
        """The root's height when the robot stands in its home pose, in metres."""
        return max(float(self.body.nodes[0].com[2]) - self.body.level - self.body.home.gap, 1e-3)

    @cached_property
    def speed(self) -> float:
        """A brisk speed for this robot, in m/s: on legs, that of Froude number 1."""
        return float(np.sqrt(GRAVITY * self.height)) if self.stands else 0.25 * self.body.size

    def upkeep(self, state: State) -> np.ndarray:
        """Return the reward for staying alive, less the costs of tilt, jerks and power."""
        config = self.config
        jerk = np.square(state.action - state.last_action).mean(axis=1)
        power = np.abs(state.qfrc_actuator * state.qvel).sum(axis=1)
        return (
            config.alive_weight * self.stands
            - config.tilt_weight * (1 - state.up[:, 2])
            - config.smooth_weight * jerk
            - config.energy_weight * power / (self.body.mass * GRAVITY * self.speed)
        )

    def ended(self, state: State) -> np.ndarray:
        if not self.stands:
            return super().ended(state)
        low = state.height < self.config.min_height * self.height
        return low | (state.up[:, 2] < self.config.min_up)


class Run(Mobile):
    """Go as fast as possible in the direction faced at home."""

    name = "run"

    def reward(self, state: State) -> np.ndarray:
        cos, sin = np.cos(state.goal[:, 0]), np.sin(state.goal[:, 0])
        vx, vy, _ = state.velocity.T / self.speed
        reward = cos * vx + sin * vy + self.upkeep(state)
        if self.body.robot.root == "free":
            reward -= self.config.drift_weight * np.abs(cos * vy - sin * vx)
            if self.stands:
                reward -= self.config.heading_weight * (
                    1 - np.cos(state.heading - state.goal[:, 0])
                )
        return reward
