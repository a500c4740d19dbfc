"""`run` and `balance`, and what all tasks for mobile robots share. They scale to the robot."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks import leg_rewards, rewards
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask, Terms, random_pushes

_RUNNING_SPEED = 0.3  # in the robot's pace: what a terrain curriculum expects of `run`
_BALANCE_PUSH = 0.25  # in the robot's pace


class Mobile(TensorTask):
    """What the general tasks for mobile robots share: staying up, smoothly and thriftily."""

    needs = "a mobile robot"

    @classmethod
    def fits(cls, body: Body) -> bool:
        return body.robot.mobile

    def regularization(self) -> Terms:
        """Return the reward for staying alive, and the terms that shape how the robot moves."""
        config = self.config
        return self._foot_terms() | {
            "alive": (config.alive_weight if self.body.stands else 0.0, rewards.alive),
            "tilt": (-config.tilt_weight, rewards.tilt),
            "action_rate": (-config.smooth_weight, rewards.action_rate),
            "power": (-config.energy_weight, rewards.power),
            "torque": (-config.torque_weight, leg_rewards.torque),
            "acceleration": (-config.acceleration_weight, leg_rewards.acceleration),
            "joint_limits": (-config.joint_limits_weight, leg_rewards.joint_limits),
            "contacts": (-config.contacts_weight, leg_rewards.contacts),
            "posture": (-config.posture_weight, leg_rewards.posture),
        }

    def _foot_terms(self) -> Terms:
        config = self.config
        # A landing is one event at any control rate, so it counts for as long as a unit of time.
        steps_per_unit = self.body.height / self.body.pace / self.dt
        terms: Terms = {
            "air_time": (config.air_time_weight * steps_per_unit, self._air_time),
            "clearance": (-config.clearance_weight, leg_rewards.clearance),
            "slip": (-config.slip_weight, leg_rewards.slip),
            "impact": (-config.impact_weight * steps_per_unit, leg_rewards.impact),
        }
        for name, (weight, _) in terms.items():
            if weight and not self.body.legs:
                raise Error(f"No legs were found on {self.body.name}. Set task.{name}_weight to 0.")
        return terms

    def _air_time(self, state: RobotState) -> Tensor:
        return leg_rewards.air_time(state) * self.is_moving(state)

    def is_moving(self, state: RobotState) -> Tensor:
        """Return where the robot is asked to move, `[num_envs]`."""
        return torch.ones_like(state.episodes.terminated)

    def terminated(self, state: RobotState) -> Tensor:
        is_low = state.height < self.config.min_height * state.constant("body.height")
        is_tilted = state.up[:, 2] < self.config.min_up
        return (is_low | is_tilted) & state.constant("body.stands")


class RunTask(Mobile):
    """Go as fast as possible in the direction faced at home."""

    name = "run"

    def reward_terms(self) -> Terms:
        is_free = self.body.robot.root == "free"
        drift_weight = self.config.drift_weight if is_free else 0.0
        heading_weight = self.config.heading_weight if is_free and self.body.stands else 0.0
        return self.regularization() | {
            "progress": (1.0, rewards.progress),
            "drift": (-drift_weight, rewards.drift),
            "heading": (-heading_weight, rewards.heading_error),
        }

    def progress(self, state: RobotState) -> Tensor:
        made = rewards.progress(state)
        return torch.stack([made, torch.full_like(made, _RUNNING_SPEED)], dim=1)


class Balance(Mobile):
    """Stay upright and in place after a shove; on a fixed base, keep the tip up."""

    name = "balance"
    needs = "any robot"

    @classmethod
    def fits(cls, body: Body) -> bool:
        return True

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        super().randomize_start(state, env_ids, rng)
        pace = state.constant("body.pace").numpy()[env_ids]
        state.push(env_ids, random_pushes(_BALANCE_PUSH * pace, rng))

    def reward_terms(self) -> Terms:
        return self.regularization() | {
            "height": (1.0, lambda state: 1 - rewards.height_error(state)),
            "drift": (-self.config.drift_weight, rewards.wandering),
        }

    def terminated(self, state: RobotState) -> Tensor:
        has_drooped = rewards.height_error(state) > 1 - self.config.min_height
        is_mobile = state.constant("body.robot.mobile")
        return torch.where(is_mobile, super().terminated(state), has_drooped)
