"""`LimbWheels`: what a leg's node is told of its wheel, and how it drives it.

Speeds are those of the rim, ahead, in L/T. A leg without a wheel has zeros.
"""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.policies.legs import Legs
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.rolling import wheel_constant, wheels_of

WHEEL_DESCRIPTORS = ("has_wheel", "radius", "gain", "strength", "top_speed")
_SPEED_SCALE = 0.3  # what an action of 1 adds to the speed
_SLOW = 0.05  # below this speed, what is added against dry friction fades out
_EDGE = 0.4  # in radii: a wheel rolls over a lower step, and is lifted over one twice as high


class LimbWheels:
    """Constants are `[legs, sims or 1, ...]`. `Wheels` describes most of them."""

    def __init__(self, state: RobotState, legs: Legs) -> None:
        self._state = state
        self._legs = legs
        self.radius = legs.constant(wheel_constant, "radius")[..., None]
        self._rim_speed = legs.constant(wheel_constant, "rim_speed")[..., None]
        self._top_speed = legs.constant(wheel_constant, "top_speed")[..., None]
        self._lead = legs.constant(wheel_constant, "lead")[..., None]
        self._drag = legs.constant(wheel_constant, "drag")[..., None]
        self._edge = torch.where(self.radius > 0, _EDGE * self.radius, 1e6)
        self.descriptors = legs.constant(_descriptors)
        self._dofs = state.stacked(wheel_constant, "dof")
        self._source = state.stacked(_source)
        self._slope = state.stacked(_slope)

    def speed(self) -> Tensor:
        """Return what each wheel's encoder tells, `[legs, sims, 1]`."""
        speeds = self._state.data("qvel").gather(1, self._dofs)
        return self._rim_speed * self._legs.by_leg(speeds[..., None])

    def edge_in_sight(self, scan: Tensor) -> Tensor:
        """Return from 0 to 1 whether a leg's scan has an edge to step over. A slope has none."""
        under, ahead, far_ahead, behind, _ = scan.split(1, dim=-1)
        bends = [behind - 2 * under + ahead, under - 2 * ahead + far_ahead]
        return (torch.maximum(bends[0].abs(), bends[1].abs()) / self._edge - 1).clamp(0, 1)

    def controls(self, planned: Tensor, action: Tensor) -> Tensor:
        """Return what turns the wheels, `[num_envs, channels]`. The other channels get 0."""
        for_friction = self._drag * (planned / _SLOW).clamp(-1, 1)
        speeds = self._lead * (planned + _SPEED_SCALE * action) + for_friction
        speeds = speeds.clamp(-self._top_speed, self._top_speed)
        return self._slope * self._legs.by_env(speeds).gather(1, self._source)


def _descriptors(task: TensorTask) -> np.ndarray:
    """`WHEEL_DESCRIPTORS`, `[legs, descriptors]`, each scaled to about 1."""
    wheels = wheels_of(task.body)
    has_wheel = wheels.radius > 0
    columns = [
        has_wheel,
        4 * wheels.radius,
        np.log(wheels.gain.clip(0.2, 20) / 2.5),
        np.log(wheels.strength.clip(0.1, 6) / 2),
        wheels.top_speed / 2,
    ]
    return np.column_stack(columns) * has_wheel[:, None]


def _channels(task: TensorTask) -> dict[int, int]:
    """Return the control channel of each leg that has a wheel, by the leg's place."""
    channels = joint_servos(task.body).action
    legs = enumerate(task.body.legs)
    return {index: channels[leg.wheel.joint] for index, leg in legs if leg.wheel}


def _source(task: TensorTask) -> np.ndarray:
    """The leg whose speed each channel gets, `[channels]`."""
    source = np.zeros(len(task.body.actions), np.int64)
    for leg, channel in _channels(task).items():
        source[channel] = leg
    return source


def _slope(task: TensorTask) -> np.ndarray:
    """Each channel's control for a speed of 1. A torque motor's channel gets the rad/s."""
    body = task.body
    servos = joint_servos(body)
    per_radian = np.where(servos.motor, 1.0, servos.slope)[list(body.wheel_radii)]
    channels = _channels(task)
    slope = np.zeros(len(body.actions))
    slope[list(channels.values())] = per_radian / wheels_of(body).rim_speed[list(channels)]
    return slope
