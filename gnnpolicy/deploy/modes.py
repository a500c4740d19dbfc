"""`Modes`: the life of a run, from limp to walking and back.

The next mode and its gains are looked up in tables, so an export has no branches.
"""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.deploy.channels import Channels
from gnnpolicy.deploy.lying_pose import lying_turns
from gnnpolicy.deploy.sample_check import SampleCheck
from gnnpolicy.deploy.status import ASKABLE, Mode
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.robot import label
from gnnpolicy.tasks import constants
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.leg_units import time_unit
from gnnpolicy.tasks.walking.walk import Walk

_RAMP_SPEED = 0.6  # rad/s, of the fastest target while the robot rises or lies down
_SLIDE_PER_RADIAN = 0.1  # m
_LOOKAHEAD = 0.15  # a share of the way between lying and standing
_ARRIVED = 1e-3  # rad
_SETTLING_TIME = 0.3  # s, for the joints to catch up with their targets
_STOPPING_TIME = 12.0  # sqrt(L/g), in which the gait runs down from a sprint
_FALL_TIME = 0.06  # s of samples that are tilted too far
_FALL_TILT = 60.0  # degrees
_BIPED_FALL_TILT = 45.0
_LIMP = (Mode.LIMP, Mode.TRIPPED)


def next_mode(mode: Mode, asked: Mode, is_done: bool, has_alarm: bool) -> Mode:
    """Return the mode of this step.

    Args:
        mode: that of the step before.
        asked: what the caller asks for.
        is_done: whether `mode` may be left. A limp robot is then upright and has a good sample, a
            standing one has had time to stop, and the others have reached their poses.
        has_alarm: whether the robot has fallen, or its samples are lost.
    """
    if asked == Mode.LIMP or (mode, asked) == (Mode.LIMP, Mode.LIE):
        return Mode.LIMP
    if has_alarm or mode == Mode.TRIPPED:
        return Mode.TRIPPED
    if mode == Mode.LIMP:
        return Mode.RISE if is_done else Mode.LIMP
    if asked != Mode.LIE:
        is_up = mode in (Mode.STAND, Mode.WALK) or (mode == Mode.RISE and is_done)
        return asked if is_up else Mode.RISE
    if mode == Mode.WALK or (mode == Mode.STAND and not is_done):
        return Mode.STAND
    return Mode.LIMP if mode == Mode.LIE and is_done else Mode.LIE


class Modes:
    """Modes are tensors `[1]` of their numbers, and poses are controls, `[nu]`."""

    def __init__(
        self, task: TensorTask, channels: Channels, check: SampleCheck, dtype: torch.dtype
    ) -> None:
        body = task.body
        _check_fit(task, channels)

        def tensor(values: object) -> Tensor:
            return torch.tensor(np.array(values, dtype=float), dtype=dtype)

        self.fall_tilt = _BIPED_FALL_TILT if len(body.legs) == 2 else _FALL_TILT
        """In degrees from the root's attitude at home."""
        self.fall_steps = max(2, int(_FALL_TIME / task.dt + 1e-6))
        self._least_up = float(np.cos(np.radians(self.fall_tilt)))
        self._up_places = check.up_places
        self._home_up = tensor([constants.root_axes(task)[:, 2]])

        cases = product(Mode, ASKABLE, (False, True), (False, True))
        self._transitions = tensor([next_mode(*case) for case in cases])
        self._strides = tensor([[4 * len(ASKABLE), 4, 2, 1]])
        self._askable = tensor(ASKABLE)
        self._patience = tensor([_steps_until_done(task, mode) for mode in Mode])
        self._kp = tensor([channels.kp * (mode not in _LIMP) for mode in Mode])
        self._kd = tensor([channels.kd for _ in Mode])

        is_target = channels.joint >= 0
        is_hinge = np.isin(channels.joint, body.hinges)
        per_radian = channels.slope * np.where(is_hinge, 1.0, _SLIDE_PER_RADIAN)
        to_radians = np.divide(1, per_radian, out=np.zeros_like(per_radian), where=is_target)
        self.lying_pose = _lying_pose(body, channels)
        fold = self.lying_pose - channels.home
        self._fold = tensor(fold)
        # Its product with a change of pose is the share of the way from standing to lying.
        self._to_depth = tensor(np.linalg.pinv((fold * to_radians)[:, None]) * to_radians)
        self._to_radians = tensor(to_radians)
        self._ramp_step = _RAMP_SPEED * task.dt
        self._position_places = torch.tensor(
            [check.position_places.get(joint, 0) for joint in channels.joint]
        )
        self._offset = tensor(channels.offset)
        self._slope = tensor(channels.slope)
        self._is_target = torch.tensor(is_target)

    def is_askable(self, mode: Tensor) -> Tensor:
        return (mode == self._askable).to(mode.dtype).sum(dim=0, keepdim=True) > 0

    def attitude(self, readings: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether the robot is upright, and whether it is not. A NaN says neither."""
        up = self._home_up @ readings[self._up_places]
        return up >= self._least_up, up < self._least_up

    def advance(self, mode: Tensor, asked: Tensor, timer: Tensor, has_alarm: Tensor) -> Tensor:
        """Return `next_mode`. The timer counts the steps for which a mode's work has been done."""
        is_done = timer >= self._patience.index_select(0, _index(mode, len(Mode)))
        case = torch.cat([mode, asked, is_done.to(mode.dtype), has_alarm])
        row = _index(self._strides @ case, len(self._transitions))
        return self._transitions.index_select(0, row)

    def gains(self, mode: Tensor) -> tuple[Tensor, Tensor]:
        row = mode.long()
        return self._kp.index_select(0, row)[0], self._kd.index_select(0, row)[0]

    def measured_pose(self, readings: Tensor) -> Tensor:
        """Return the controls that ask each joint to stay where it is."""
        return self._offset + self._slope * readings.index_select(0, self._position_places)

    def ramp(self, targets: Tensor, standing: Tensor, mode: Tensor) -> tuple[Tensor, Tensor]:
        """Return the targets a step further up, or in `LIE` down, and whether they have arrived.

        They head for a point a little ahead of them on the line between the lying and the standing
        pose. So legs that lie anyhow are first drawn in under the robot, and only then lift it.
        """
        depth = (self._to_depth @ (targets - standing)).clamp(0, 1)
        lookahead = torch.where(mode == Mode.LIE.value, _LOOKAHEAD, -_LOOKAHEAD)
        waypoint = standing + self._fold * (depth + lookahead).clamp(0, 1)
        gap = waypoint - targets
        distance = (gap * self._to_radians).abs().amax(dim=0, keepdim=True)
        moved = targets + gap * (self._ramp_step / distance.clamp(min=self._ramp_step))
        return torch.where(self._is_target, moved, standing), distance < _ARRIVED


def _index(number: Tensor, count: int) -> Tensor:
    """Return a row of a table, whatever a caller has written into the state."""
    return number.clamp(0, count - 1).long()


def _lying_pose(body: Body, channels: Channels) -> np.ndarray:
    """Return the controls on the belly, where the legs carry no load."""
    turns = lying_turns(body)[channels.joint]
    positions = body.home.data.qpos[body.model.jnt_qposadr[channels.joint]] + turns
    controls = (channels.offset + channels.slope * positions).clip(channels.low, channels.high)
    return np.where(turns != 0, controls, channels.home)


def _steps_until_done(task: TensorTask, mode: Mode) -> int:
    is_biped = len(task.body.legs) == 2  # it needs its policy at once, to keep its balance
    seconds = {
        Mode.STAND: _STOPPING_TIME * time_unit(task.body),
        Mode.LIE: _SETTLING_TIME,
        Mode.RISE: 0.0 if is_biped else _SETTLING_TIME,
    }
    return max(1, round(seconds.get(mode, 0.0) / task.dt))


def _check_fit(task: TensorTask, channels: Channels) -> None:
    body = task.body
    if not isinstance(task, Walk) or not body.stands:
        raise Error(
            f"Modes are for a robot that stands on a floor and can be told to stop, and this is "
            f"{body.name} at the task '{task.name}'. Leave the mode out, or train it to walk."
        )
    for action in body.actions:
        if channels.joint[action.ctrl] < 0 and not channels.kd[action.ctrl]:  # nor a wheel's
            name = label(body.model, "actuator", action.actuator)
            raise Error(
                f"Modes need a servo for each joint, and '{name}' of {body.name} is none. Leave "
                "the mode out, or train with --body.servo.motors."
            )
