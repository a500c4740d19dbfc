"""Tasks for any mobile robot. They scale themselves to its height and weight."""

from functools import cached_property
from typing import Any

import numpy as np

from gnnpolicy.robots import ground
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import Pose, State
from gnnpolicy.tasks.task import Task, Terms, goal_numbers


class Mobile(Task):
    """What the general tasks for mobile robots share: staying up, smoothly and thriftily."""

    needs = "a mobile robot"

    @classmethod
    def fits(cls, body: Body) -> bool:
        return body.robot.mobile

    def regularization(self) -> Terms:
        """Return the reward for staying alive, and the costs of tilt, jerks and power."""
        config = self.config
        return {
            "alive": (config.alive_weight * self.body.stands, rewards.alive),
            "tilt": (-config.tilt_weight, rewards.tilt),
            "action_rate": (-config.smooth_weight, rewards.action_rate),
            "power": (-config.energy_weight, rewards.power),
        }

    def ended(self, state: State) -> np.ndarray:
        if not self.body.stands:
            return super().ended(state)
        low = state.height < self.config.min_height * self.body.height
        return low | (state.up[:, 2] < self.config.min_up)


class RunTask(Mobile):
    """Go as fast as possible in the direction faced at home."""

    name = "run"

    def reward_terms(self) -> Terms:
        config, free = self.config, self.body.robot.root == "free"
        return self.regularization() | {
            "progress": (1.0, rewards.progress),
            "drift": (-config.drift_weight * free, rewards.drift),
            "heading": (-config.heading_weight * free * self.body.stands, rewards.heading_error),
        }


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

    def advance_memory(self, state: State) -> None:
        velocity = rewards.along(state.velocity, state.heading)
        motion = np.column_stack([*velocity, state.ang_vel[:, 2]])
        # Every stride sways and surges. Charging for that would teach the robot not to step.
        state.memory += min(1.0, self.dt / self._SECONDS_AVERAGED) * (motion - state.memory)

    def _error(self, state: State) -> np.ndarray:
        return ((state.memory - state.goal) / self.largest).T

    def reward_terms(self) -> Terms:
        return self.regularization() | {
            "velocity": (1.0, lambda state: 1 - 1.5 * np.hypot(*self._error(state)[:2])),
            "turning": (-self.config.turn_weight, lambda state: np.abs(self._error(state)[2])),
        }

    def parse_goal(self, goal: Any) -> np.ndarray:
        return goal_numbers((0, 0, 0) if goal is None else goal, 3, "(vx, vy, yaw_rate)")

    def observed_command(self, state: Pose) -> tuple[Any, Any, Any]:
        return state.heading[:, None], state.goal / state.constant(self.largest), state.zeros(3)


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

    def reward_terms(self) -> Terms:
        return self.regularization() | {
            "height": (1.0, lambda state: 1 - rewards.sag(state)),
            "drift": (-self.config.drift_weight, rewards.wandering),
        }

    def ended(self, state: State) -> np.ndarray:
        if self.body.robot.mobile:
            return super().ended(state)
        return rewards.sag(state) > 1 - self.config.min_height
