"""Tasks for any mobile robot. They scale themselves to its height and weight."""

from dataclasses import astuple
from functools import cached_property
from typing import Any

import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene import floor as ground
from gnnpolicy.tasks import leg_rewards, rewards
from gnnpolicy.tasks.state import Pose, State
from gnnpolicy.tasks.task import Task, Terms, goal_numbers


class Mobile(Task):
    """What the general tasks for mobile robots share: staying up, smoothly and thriftily."""

    needs = "a mobile robot"

    @classmethod
    def fits(cls, body: Body) -> bool:
        return body.robot.mobile

    def regularization(self) -> Terms:
        """Return the reward for staying alive, and the terms that shape how the robot moves."""
        config = self.config
        return self._foot_terms() | {
            "alive": (config.alive_weight * self.body.stands, rewards.alive),
            "tilt": (-config.tilt_weight, rewards.tilt),
            "action_rate": (-config.smooth_weight, rewards.action_rate),
            "power": (-config.energy_weight, rewards.power),
            "torque": (-config.torque_weight, leg_rewards.torque),
            "acceleration": (
                -config.acceleration_weight,
                lambda state: leg_rewards.acceleration(state, self.dt),
            ),
            "joint_limits": (-config.joint_limits_weight, leg_rewards.joint_limits),
            "contacts": (-config.contacts_weight, leg_rewards.contacts),
            "posture": (-config.posture_weight, leg_rewards.posture),
        }

    def _foot_terms(self) -> Terms:
        # A landing is one event at any control rate, so it counts for as long as a unit of time.
        config, steps = self.config, self.body.height / self.body.pace / self.dt
        terms: Terms = {
            "air_time": (
                config.air_time_weight * steps,
                lambda state: leg_rewards.air_time(state) * self.moving(state),
            ),
            "clearance": (-config.clearance_weight, leg_rewards.clearance),
            "slip": (-config.slip_weight, leg_rewards.slip),
            "impact": (-config.impact_weight * steps, leg_rewards.impact),
        }
        for name, (weight, _) in terms.items():
            if weight and not self.body.legs:
                raise Error(f"No legs were found on {self.body.name}. Set task.{name}_weight to 0.")
        return terms

    def moving(self, state: State) -> np.ndarray:
        """Return where the robot is asked to move, `[sims]`."""
        return np.ones(state.sims, dtype=bool)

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

    def progress(self, state: State) -> tuple[Any, Any]:
        return rewards.progress(state), 0.3


class Walk(Mobile):
    """Follow a commanded velocity and turning rate, upright and smoothly."""

    name = "walk"
    goal_seconds = 3.0
    any_heading = True
    _SECONDS_AVERAGED = 0.2

    @cached_property
    def largest(self) -> np.ndarray:
        """The largest command: m/s ahead, m/s again, and rad/s."""
        body, config = self.body, self.config
        speed = config.max_speed or 0.6 * body.pace
        return np.array([speed, speed, config.max_turn or 0.25 * body.pace / body.size])

    def in_ranges(self, command: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw again the axes of `[count, 3]` whose range is set. A 0 stays, if it is in range."""
        for axis, ends in enumerate(astuple(self.config.commands)):
            if ends:
                kept = (command[:, axis] == 0) & (ends[0] <= 0 <= ends[1])
                command[:, axis] = rng.uniform(ends[0], ends[1], len(command)) * ~kept
        return command

    def moving(self, state: State) -> np.ndarray:
        return state.goal.any(axis=1)

    def progress(self, state: State) -> tuple[Any, Any]:
        asked = np.hypot(*state.goal.T[:2])
        made = (np.array(rewards.along(state.velocity, state.heading)) * state.goal.T[:2]).sum(0)
        return made / np.maximum(asked, 1e-9), asked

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
        return self.in_ranges(command * (rng.random((count, 1)) < 0.94), rng) * self._possible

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
            "stand_still": (
                -self.config.stand_still_weight,
                lambda state: leg_rewards.joint_motion(state) * ~self.moving(state),
            ),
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
