"""Tasks for any mobile robot. They scale themselves to its height and weight."""

from functools import cached_property
from typing import Any

import numpy as np

from gnnpolicy.robots import ground
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import Task, goal_numbers


class Mobile(Task):
    """What the general tasks for mobile robots share: staying up, smoothly and thriftily."""

    needs = "a mobile robot"

    @classmethod
    def fits(cls, body: Body) -> bool:
        return body.robot.mobile

    def regularization(self, state: State) -> np.ndarray:
        """Return the reward for staying alive, less the costs of tilt, jerks and power."""
        config = self.config
        power = np.abs(state.qfrc_actuator * state.qvel).sum(axis=1)
        return (
            config.alive_weight * self.body.stands
            - config.tilt_weight * (1 - state.up[:, 2])
            - config.smooth_weight * state.jerk
            - config.energy_weight * power / (self.body.mass * GRAVITY * self.body.pace)
        )

    def ended(self, state: State) -> np.ndarray:
        if not self.body.stands:
            return super().ended(state)
        low = state.height < self.config.min_height * self.body.height
        return low | (state.up[:, 2] < self.config.min_up)


class RunTask(Mobile):
    """Go as fast as possible in the direction faced at home."""

    name = "run"

    def reward(self, state: State) -> np.ndarray:
        ahead, aside = _along(state.velocity / self.body.pace, state.goal[:, 0])
        reward = ahead + self.regularization(state)
        if self.body.robot.root == "free":
            reward -= self.config.drift_weight * np.abs(aside)
            if self.body.stands:
                reward -= self.config.heading_weight * (
                    1 - np.cos(state.heading - state.goal[:, 0])
                )
        return reward


class Walk(Mobile):
    """Follow a commanded velocity and turning rate, upright and smoothly."""

    name = "walk"
    goal_seconds = 3.0
    _SECONDS_AVERAGED = 0.2

    @cached_property
    def largest(self) -> np.ndarray:
        """The largest command: m/s ahead, m/s again, and rad/s."""
        body, config = self.body, self.config
        speed = config.max_speed or 0.6 * body.pace
        return np.array([speed, speed, config.max_turn or 0.25 * body.pace / body.size])

    @cached_property
    def _possible(self) -> np.ndarray:
        """Which of the three commands the root is free to follow."""
        directions = ground.travel(self.body.model, self.body.robot, self.body.home.data)[1]
        sideways = np.abs(directions @ self.body.home.frame[:, 1]).max() > 0.1
        return np.array([True, sideways, sideways])

    def draw_goals(self, count: int, rng: np.random.Generator) -> np.ndarray:
        # Mostly forward. Were all ways equally likely, no gait would pay until it could be steered,
        # and the robot would learn to stand still.
        command = rng.uniform([0, -0.3, -1], [1, 0.3, 1], (count, 3)) * self.largest
        command[:, 0] *= rng.choice([1, 0, -0.5], count, p=[0.65, 0.15, 0.2])
        command[:, 1:] *= rng.random((count, 2)) < [0.3, 0.85]
        return command * (rng.random((count, 1)) < 0.94) * self._possible

    def reward(self, state: State) -> np.ndarray:
        motion = np.column_stack([*_along(state.velocity, state.heading), state.spin[:, 2]])
        # Every stride sways and surges. Charging for that would teach the robot not to step.
        state.memory += min(1.0, self.dt / self._SECONDS_AVERAGED) * (motion - state.memory)
        ahead, aside, turn = ((state.memory - state.goal) / self.largest).T
        miss = 1.5 * np.hypot(ahead, aside) + self.config.turn_weight * np.abs(turn)
        return 1 - miss + self.regularization(state)

    def parse_goal(self, goal: Any) -> np.ndarray:
        return goal_numbers((0, 0, 0) if goal is None else goal, 3, "(vx, vy, yaw_rate)")

    def command(self, state: State) -> np.ndarray:
        return np.column_stack(
            [state.heading, state.goal / self.largest, np.zeros((state.sims, 3))]
        )


class Balance(Mobile):
    """Stay upright and in place after a shove; on a fixed base, keep the tip up."""

    name = "balance"
    needs = "any robot"

    @classmethod
    def fits(cls, body: Body) -> bool:
        return True

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        super().reset(state, sims, rng)
        state.shove(sims, 0.25 * self.body.pace, rng)

    def _sag(self, state: State) -> np.ndarray:
        """How far the root, or on a fixed base the tip, has sunk, as a share of its height."""
        if self.body.robot.mobile:
            return np.abs(1 - state.height / self.body.height) * self.body.stands
        return (self.body.tip.point[2] - state.tip[:, 2]).clip(0) / self.body.size

    def reward(self, state: State) -> np.ndarray:
        wandering = np.linalg.norm(state.velocity, axis=1) / self.body.pace
        return (
            1 - self._sag(state) - self.config.drift_weight * wandering + self.regularization(state)
        )

    def ended(self, state: State) -> np.ndarray:
        if self.body.robot.mobile:
            return super().ended(state)
        return self._sag(state) > 1 - self.config.min_height


def _along(velocity: np.ndarray, heading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the speeds along a heading and to its left."""
    cos, sin = np.cos(heading), np.sin(heading)
    return cos * velocity[:, 0] + sin * velocity[:, 1], cos * velocity[:, 1] - sin * velocity[:, 0]
