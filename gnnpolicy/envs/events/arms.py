"""`MovingArms`: the joints outside the legs move, and the policy is not told."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.events.event import Event
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask

_SECONDS_PER_POSE = 2.5
_MOVED_SHARE = 0.4  # of the poses. The others are home.
_SPEED = 2.0  # rad/s
_TRUNK_SHARE = 0.25  # of the robot's mass. A joint that carries more is a waist.
_WAIST_RANGE = 0.3  # of an arm's


class MovingArms(Event):
    """Now and then each such servo's target sets off for a random angle from home."""

    def __init__(self, state: RobotState, largest_angle: float) -> None:
        self._state = state
        self._largest_angle = largest_angle
        self.wanted = torch.zeros_like(state.stacked(_control_per_radian))
        self.angles = torch.zeros_like(self.wanted)

    def place(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        self.angles[self._state.tensor(env_ids)] = 0.0

    def before_step(self, controls: Tensor, rng: np.random.Generator) -> Tensor:
        state = self._state
        dt = state.constant("dt")
        chances = dt.numpy() / _SECONDS_PER_POSE
        env_ids = np.flatnonzero(rng.random(state.num_envs) < chances)
        if len(env_ids):
            angles = rng.uniform(-1, 1, (len(env_ids), self.wanted.shape[1])) * self._largest_angle
            is_moved = rng.random((len(env_ids), 1)) < _MOVED_SHARE
            self.wanted[state.tensor(env_ids)] = state.tensor(angles * is_moved)
        largest_turn = _SPEED * dt[:, None]
        self.angles += (self.wanted - self.angles).clamp(-largest_turn, largest_turn)
        return controls + self.angles * state.stacked(_control_per_radian)

    def buffers(self) -> dict[str, Tensor]:
        return {"arm_angles": self.angles, "wanted_arm_angles": self.wanted}


def _control_per_radian(task: TensorTask) -> np.ndarray:
    """For each channel: 0 unless it is a position servo on a hinge outside the legs."""
    body = task.body
    model = body.model
    servos = joint_servos(body)
    slopes = np.zeros(len(body.actions))
    in_legs = [joint for leg in body.legs for joint in leg.joints] + list(body.wheel_radii)
    for joint in np.setdiff1d(body.hinges, in_legs) if body.legs else ():
        if servos.action[joint] >= 0 and not servos.motor[joint]:
            carried = model.body_subtreemass[model.jnt_bodyid[joint]] / body.mass
            share = _WAIST_RANGE if carried > _TRUNK_SHARE else 1.0
            slopes[servos.action[joint]] = share * servos.slope[joint]
    return slopes
