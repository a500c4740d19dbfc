"""`SampleCheck`: whether a robot's sensors can have given a sample.

Every test is a comparison that a NaN fails, and all readings are tested at once, so that an export
needs few operations.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.deploy.channels import Channels
from gnnpolicy.deploy.kinematics import up_of
from gnnpolicy.deploy.status import Status
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.walking.leg_units import time_unit

FAULTS = (Status.JOINTS, Status.IMU, Status.OTHER_INPUT)
LARGEST = 1e9
"""No reading is larger, whatever its unit."""
_OTHER_LIMITS = {"root_linvel": 1e3, "root_height": 1e4}  # m/s and m
_QUATERNION_LENGTHS = (0.5, 2.0)
# How far a joint may be past a limit, in rad. A simulated stop yields to a strong torque motor.
_PAST_LIMIT = 0.5
_PAST_LIMIT_WITHOUT_SERVO = np.pi
# Speeds, in rad/s, and in rad/T for legs, where T = sqrt(L/g):
_FASTEST = 1e3
_FASTEST_SERVO = 80.0
_FASTEST_LEG_SERVO = 16.0
_FASTEST_GYRO = 35.0  # the full scale of most gyros
_FASTEST_LEGGED_TURN = 6.0
_OVERSPEED = 3.0  # a blow can turn a joint at so many times its motor's top speed
# Between samples, a reading may change by a slack, and by more than its measured speed explains.
_JOINT_SLACK = 0.35  # rad
_LEG_SLACK_SPEED = 3.0  # rad/T. A short leg can move and stop again between two samples.
_TILT_SLACK = 0.25  # rad
_SPEED_MARGIN = 2.0
_FAR_FROM_ZERO = 0.3  # rad, summed over the joints


class _Bound(NamedTuple):
    """What one reading may be."""

    fault: Status
    low: float = -LARGEST
    high: float = LARGEST
    slack: float = np.inf
    """How far it may move in a step, beyond what its speed explains."""
    speed: int = 0
    """The place of the reading that is its speed."""


class SampleCheck:
    """Its readings are a row of numbers that are made from a sample.

    They are `joint_pos` and `joint_vel`; for a mobile robot, the world's up in the root's frame
    and the lengths of `root_quat` and `root_gyro`; all else in the sample; and last the sum of the
    sizes of the positions.
    """

    def __init__(
        self,
        body: Body,
        dt: float,
        channels: Channels,
        joints: Sequence[int],
        sample: Mapping[str, Tensor],
    ) -> None:
        """Take the ids of the joints in `joint_pos`, and any sample, for its names and sizes."""
        self._has_imu = "root_quat" in sample
        known = ("joint_pos", "joint_vel", "root_quat", "root_gyro")
        self._joint_inputs = [name for name in known[:2] if name in sample]
        self._other_inputs = [name for name in sample if name not in known]
        self.position_places: dict[int, int] = {}
        """Where each joint's position is in the readings, by its id."""
        bounds = self._joint_bounds(body, dt, channels, joints)
        self.up_places = slice(len(bounds), len(bounds) + 3)
        if self._has_imu:
            bounds += _imu_bounds(body, channels, first_place=len(bounds))
        for name in self._other_inputs:
            limit = _OTHER_LIMITS.get(name, LARGEST)
            bounds += [_Bound(Status.OTHER_INPUT, -limit, limit)] * len(sample[name])
        bounds.append(_Bound(Status.JOINTS))

        self.size = len(bounds)
        dtype = next(iter(sample.values())).dtype
        faults, low, high, slack, speed = zip(*bounds, strict=True)
        self._low = torch.tensor(low, dtype=dtype)
        self._high = torch.tensor(high, dtype=dtype)
        self._slack = torch.tensor(slack, dtype=dtype).clamp(max=2 * LARGEST)
        self._speed_places = torch.tensor(speed)
        self._speed_to_change = _SPEED_MARGIN * dt
        self._blame = torch.tensor([[part == fault for part in faults] for fault in FAULTS])
        self._blame = self._blame.to(dtype)
        self._counts = self._blame.sum(dim=1)
        # A bus that has died reads exactly 0 for every joint, which joints reach only gradually.
        self._slack_at_zero = self._slack.clone()
        self._slack_at_zero[-1] = _FAR_FROM_ZERO
        self._has_speed = torch.tensor(np.isfinite(slack))

    def _joint_bounds(
        self, body: Body, dt: float, channels: Channels, joints: Sequence[int]
    ) -> list[_Bound]:
        """Return those of the positions and then of the speeds. Only a servo's are tight."""
        model = body.model
        top_speeds = joint_servos(body).speed
        per_time = 1 / time_unit(body) if body.legs else 0.0
        position_count = sum(len(body.home.data.joint(joint).qpos) for joint in joints)
        positions: list[_Bound] = []
        speeds: list[_Bound] = []
        for joint in joints:
            self.position_places[joint] = len(positions)
            at_home = body.home.data.joint(joint)
            has_servo = joint in channels.joint
            position = _Bound(Status.JOINTS)
            fastest = _FASTEST
            if model.jnt_limited[joint] and len(at_home.qpos) == 1:
                reach = [*model.jnt_range[joint], at_home.qpos[0]]
                margin = _PAST_LIMIT if has_servo else _PAST_LIMIT_WITHOUT_SERVO
                position = position._replace(low=min(reach) - margin, high=max(reach) + margin)
            if has_servo and body.legs and joint in body.hinges:
                slack = max(_JOINT_SLACK, _LEG_SLACK_SPEED * per_time * dt)
                position = position._replace(slack=slack, speed=position_count + len(speeds))
                driven = _OVERSPEED * np.nan_to_num(top_speeds[joint], posinf=0.0)
                fastest = max(_FASTEST_SERVO, _FASTEST_LEG_SERVO * per_time, driven)
            positions += [position] * len(at_home.qpos)
            speeds += [_Bound(Status.JOINTS, -fastest, fastest)] * len(at_home.qvel)
        return positions + speeds

    def readings(self, sample: Mapping[str, Tensor]) -> Tensor:
        """Return `[size]`."""
        parts = [sample[name] for name in self._joint_inputs]
        extent = parts[0].abs().sum(dim=0, keepdim=True) if parts else self._counts[:1]
        if self._has_imu:
            quaternion = sample["root_quat"]
            parts.append(up_of(quaternion.float()).to(quaternion.dtype))
            parts += [_length(quaternion), _length(sample["root_gyro"])]
        return torch.cat([*parts, *(sample[name] for name in self._other_inputs), extent])

    def faults(self, readings: Tensor, last: Tensor, recency: Tensor) -> Tensor:
        """Return 1 for each of `FAULTS` that the readings show, and 0 for the others.

        Args:
            readings: this step's.
            last: the latest that were good.
            recency: `[1]`: 1 over their age in steps, or 0 if there have been none. The allowed
                change grows with the age, so a true change is believed in the end.
        """
        in_range = (readings >= self._low) & (readings <= self._high)
        is_zero = readings[-1:] == 0
        slack = torch.where(is_zero, self._slack_at_zero, self._slack)
        recency = torch.where(is_zero, recency.ceil(), recency)
        speeds = torch.maximum(readings.abs(), last.abs()).index_select(0, self._speed_places)
        explained = torch.where(self._has_speed, speeds * self._speed_to_change, 0.0)
        is_near = (readings - last).abs() * recency <= slack + explained
        passes = self._blame @ (in_range & is_near).to(readings.dtype)
        return (passes < self._counts).to(readings.dtype)


def _imu_bounds(body: Body, channels: Channels, first_place: int) -> list[_Bound]:
    """Return those of the world's up, and of the two lengths. Torque motors can fling a body."""
    up = _Bound(Status.IMU)
    fastest = _FASTEST
    if body.legs and (channels.joint >= 0).any():
        up = up._replace(slack=_TILT_SLACK, speed=first_place + 4)
        fastest = max(_FASTEST_GYRO, _FASTEST_LEGGED_TURN / time_unit(body))
    return [up, up, up, _Bound(Status.IMU, *_QUATERNION_LENGTHS), _Bound(Status.IMU, 0, fastest)]


def _length(vector: Tensor) -> Tensor:
    return (vector * vector).sum(dim=0, keepdim=True).sqrt()
