"""What each leg observes, from joint encoders and an IMU alone, and the pattern that answers it.

Its history is a clock and some leaky averages. From those the policy senses the robot that it is
on: how its feet trail their targets, and how its speed falls short of the command.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.interface import Observation, Observed
from gnnpolicy.policies.legs import bounded, sensed_imu
from gnnpolicy.policies.pattern.gait_generator import Balance, GaitGenerator
from gnnpolicy.policies.pattern.legs import PatternLegs, quarter_turn
from gnnpolicy.robots.legs.leg_model import JOINTS, LEG_DESCRIPTORS
from gnnpolicy.tasks.state import RobotState, rotate
from gnnpolicy.tasks.walking.leg_units import base_height_error, command_unit
from gnnpolicy.tasks.walking.legged import foot_heights, motion_error
from gnnpolicy.tasks.walking.stride import SLOWEST

# Runs store these names.
_REMEMBERED = {
    "gate": 1,  # 1 while walking, 0 while standing
    "smooth_command": 3,
    "odometry": 2,  # the trunk's velocity, as the planted feet tell it
    "drift": 5,  # the filtered errors of velocity and turning rate, and the filtered lean
    "tracking": 9,  # the foot's filtered error: plain, and times the stride's sine and cosine
}
_SENSED = {
    "pattern": 6,  # where the stepping pattern puts the foot, and how it turns the sole
    "pattern_velocity": 3,
    "load": 6,  # the wrench at home that would load the joints as the ground is expected to
    "foot": 6,
    "foot_velocity": 6,
    "last_action": 6,
    "rhythm": 5,
    "lean": 2,  # the level part of the projected gravity
    "ang_vel": 3,
    "command": 3,
    "wanted": 4,  # the velocity that the command asks of this hip, plain and times the sweep
    "excess": 2,  # the velocity error
    "descriptors": len(LEG_DESCRIPTORS),
}
_PRIVILEGED = {"velocity": 3, "error": 3, "sag": 1, "foot_height": 1}
WIDTHS = _REMEMBERED | _SENSED
COLUMNS = {
    name: slice(end - width, end)
    for (name, width), end in zip(WIDTHS.items(), accumulate(WIDTHS.values()), strict=True)
}
LIMB_FEATURES = tuple(f"{name}_{i}" for name, width in WIDTHS.items() for i in range(width))
CRITIC_FEATURES = tuple(f"{name}_{i}" for name, width in _PRIVILEGED.items() for i in range(width))
FOOT_SCALE = {False: (0.22, 0.16, 0.14, 0, 0, 0), True: (0.15, 0.12, 0.08, 0.06, 0.06, 0.06)}
"""What an action of 1 adds to the pattern, on many legs and on two."""


class _History(NamedTuple):
    """The parts of the history. The first three are `_REMEMBERED`."""

    gate_and_command: Tensor
    odometry: Tensor
    filtered: Tensor
    """Leaky averages of the motion's error (3), the lean (2) and the foot's error (9)."""
    last_action: Tensor
    foot_target: Tensor
    clock: Tensor
    """In strides."""


class _Readings(NamedTuple):
    """The sensors and the command, in each leg's own mirror and units."""

    joints: Tensor
    """Positions, and then speeds."""
    lean: Tensor
    gyro: Tensor
    command: Tensor


class _Odometry(NamedTuple):
    """What the planted feet tell of the trunk's motion."""

    load_share: Tensor
    """The share of the weight that each foot is expected to carry, `[legs, sims, 1]`."""
    lean_rate: Tensor
    velocity: Tensor
    """Level. It is the mean of this step's measurement and the last estimate."""
    error: Tensor
    """That velocity and the turning rate, less the smoothed command, `[legs, sims, 3]`."""


_HISTORY_SIZES = {
    "gate_and_command": WIDTHS["gate"] + WIDTHS["smooth_command"],
    "odometry": WIDTHS["odometry"],
    "filtered": WIDTHS["drift"] + WIDTHS["tracking"],
    "last_action": WIDTHS["last_action"],
    "foot_target": 3,
    "clock": 1,
}
_HISTORY_WIDTHS = [_HISTORY_SIZES[name] for name in _History._fields]
# The columns of `_History.filtered`.
_FILTERED_ERROR = slice(0, 3)
_FILTERED_VELOCITY_ERROR = slice(0, 2)
_FILTERED_LEAN = slice(3, 5)
_DRIFT = slice(0, WIDTHS["drift"])
_TRACKING = slice(WIDTHS["drift"], None)
# The columns of a foot's state.
_DISPLACEMENT = slice(0, 3)
_LEVEL_DISPLACEMENT = slice(0, 2)
_POSE = slice(0, 6)
_LEVEL_VELOCITY = slice(6, 8)
_POSE_RATE = slice(6, 12)

_LEAST_LOAD = 1e-3  # so that the shares are defined when no foot carries
_REMEMBERED_WIDTH = sum(_REMEMBERED.values())
_GATE_AND_COMMAND_TIMES = (0.6, 0.8, 0.8, 0.8)
_FILTER_TIME = 3.0
_PUSHED_GATE = 3.0  # the filter aims at this and is cut off at 1, so it gets there sooner
_JOINT_NOISE = [0.4] * JOINTS + [3.0] * JOINTS
_IMU_NOISE = (0.8, 0.8, 1.2, 1.2, 1.2)


def foot_scale(legs: PatternLegs) -> Tensor:
    """Return each leg's `FOOT_SCALE`, `[legs, 1, SLOTS]`."""
    scales = [FOOT_SCALE[is_biped] for is_biped in legs.is_biped.tolist()]
    return torch.tensor(scales)[:, None]


class PatternObservation(Observation):
    """A node for each leg, with `LIMB_FEATURES`. The critic also gets `CRITIC_FEATURES`."""

    history_size = sum(_HISTORY_WIDTHS)

    def __init__(self, state: RobotState, legs: PatternLegs, config: Config) -> None:
        self._state = state
        self._legs = legs
        self.graph = legs.graph
        self._noise = config.task.random.noise
        self._gait = GaitGenerator(legs, config.task.straddle)
        self._scale = foot_scale(legs)
        model = legs.model
        self._home = pad(model.home, (0, JOINTS))
        self._alive = model.alive[..., None] + _LEAST_LOAD
        self._command_rates = legs.step / legs.step.new_tensor(_GATE_AND_COMMAND_TIMES)
        self._highest_gate = legs.step.new_tensor([1.0, 1e3, 1e3, 1e3])
        self._second_order = legs.step.new_tensor([0.5, 1.0])  # of a displacement, and of its rate
        self._time = model.time[..., None]
        speed_unit = (model.length / model.time)[..., None]
        per_unit = torch.cat([1 / speed_unit, 1 / speed_unit, self._time], dim=-1)
        self._per_command = legs.planar * per_unit

    def __call__(self, history: Tensor) -> Observed:
        readings = self._read(self._state.up_in_root, self._state.gyro)
        return Observed(self._features(readings, history))

    def for_training(self, history: Tensor, rng: np.random.Generator) -> Observed:
        state = self._state
        legs = self._legs
        readings = _Readings(*map(bounded, self._read(*sensed_imu(state))))
        if self._noise:
            readings = self._with_noise(readings, rng)
        speed_unit = state.stacked(command_unit)[:, :1]
        velocity = rotate(state.frame.mT, state.root_cvel[:, 3:]) / speed_unit
        privileged = [
            legs.spread(velocity) * legs.mirror,
            legs.spread(motion_error(state)) * legs.planar,
            legs.spread(base_height_error(state)[:, None]),
            legs.by_leg(foot_heights(state)[..., None]),
        ]
        return Observed(torch.cat([self._features(readings, history), *privileged], dim=-1))

    def remember(self, history: Tensor, observed: Observed, action: Tensor) -> Tensor:
        before = _History(*history.split(_HISTORY_WIDTHS, dim=-1))
        last_action = self._legs.by_slot(action)
        target = observed.features[..., COLUMNS["pattern"]] + self._scale * last_action
        clock = before.clock + self._legs.step / self._legs.period
        # The features have the lean from the ground. The history keeps it from the horizon.
        slope, _, _ = self._estimate_disturbances(before)
        lean_start = COLUMNS["drift"].start + _FILTERED_LEAN.start
        slope = pad(slope, (lean_start, _REMEMBERED_WIDTH - lean_start - 2))
        kept = observed.features[..., :_REMEMBERED_WIDTH] + slope
        return torch.cat([kept, last_action, target[..., :3], clock - clock.floor()], dim=-1)

    def _read(self, up: Tensor, gyro: Tensor) -> _Readings:
        legs = self._legs
        positions, speeds = legs.joint_state()
        return _Readings(
            joints=torch.cat([positions, speeds * self._time], dim=-1),
            lean=legs.spread(up[:, :2]) * -legs.mirror[..., :2],
            gyro=legs.spread(gyro) * (legs.axial * self._time),
            command=legs.spread(self._state.episodes.command) * self._per_command,
        )

    def _with_noise(self, readings: _Readings, rng: np.random.Generator) -> _Readings:
        state = self._state
        legs = self._legs
        joint_noise = rng.standard_normal(readings.joints.shape) * _JOINT_NOISE
        imu_noise = rng.standard_normal((state.num_envs, len(_IMU_NOISE))) * _IMU_NOISE
        noise_by_leg = legs.spread(state.tensor(self._noise * imu_noise))
        lean_noise, gyro_noise = noise_by_leg.split([2, 3], dim=-1)
        return readings._replace(
            joints=readings.joints + state.tensor(self._noise * joint_noise).float(),
            lean=readings.lean + lean_noise * legs.mirror[..., :2],
            gyro=readings.gyro + gyro_noise * legs.axial,
        )

    def _features(self, readings: _Readings, history: Tensor) -> Tensor:
        """Return `LIMB_FEATURES`, `[legs, sims, features]`."""
        legs = self._legs
        model = legs.model
        gait = self._gait
        before = _History(*history.split(_HISTORY_WIDTHS, dim=-1))
        jacobian_change, foot_state = self._foot_state(readings.joints)
        foot = foot_state[..., _DISPLACEMENT]
        place = model.place + foot
        level_place = place[..., :2]

        # On a slope all goes on as on the flat: the lean is from the ground, not from the horizon.
        slope, push, gain_schedule = self._estimate_disturbances(before)
        lean = readings.lean - slope
        filtered = before.filtered - pad(slope, (_FILTERED_LEAN.start, WIDTHS["tracking"]))

        # The rhythm, and the leaky averages of what went wrong.
        gate, smooth_command = self._gate_and_command(before, readings.command, push)
        phase = gait.phase(before.clock, gate)
        planted = 1 - phase.airborne
        odometry = self._odometry(before, readings.gyro, place, foot_state, planted, smooth_command)
        miss = before.foot_target - foot
        errors = torch.cat([odometry.error, lean, miss, miss * phase.sin, miss * phase.cos], dim=-1)
        filtered = filtered.lerp(errors, legs.step / _FILTER_TIME)

        # The open loop, and the linear feedback that is added to it.
        lasting_error = filtered[..., _FILTERED_ERROR]
        hip_velocity, turn = gait.target_velocity(smooth_command, lasting_error, gain_schedule)
        path = gait.open_loop(phase, gate, hip_velocity)
        offset = foot_state[..., _LEVEL_DISPLACEMENT] - path.level
        balance = Balance(
            lean=lean,
            lean_rate=odometry.lean_rate,
            excess=odometry.error[..., :2],
            drift=filtered[..., _FILTERED_VELOCITY_ERROR],
            push=push,
            offset=offset,
            support=legs.total_level(odometry.load_share * offset),
        )
        feedback = gait.feedback(phase.airborne, planted, gate, balance, level_place)

        terms = {
            "gate": [gate],
            "smooth_command": [smooth_command],
            "odometry": [odometry.velocity],
            "drift": [filtered[..., _DRIFT]],
            "tracking": [filtered[..., _TRACKING]],
            "pattern": [
                path.level + feedback.level + gait.stance(slope),
                path.lift + feedback.lift,
                feedback.sole,
                gait.twist(phase, turn),
            ],
            "pattern_velocity": [path.level_rate, path.lift_rate],
            "load": [self._load(odometry.load_share, level_place, slope, jacobian_change)],
            "foot": [foot_state[..., _POSE]],
            "foot_velocity": [foot_state[..., _POSE_RATE]],
            "last_action": [before.last_action],
            "rhythm": [phase.sin, phase.cos, phase.lift, phase.sweep, planted],
            "lean": [lean],
            "ang_vel": [readings.gyro],
            "command": [readings.command],
            "wanted": [hip_velocity, hip_velocity * phase.sweep],
            "excess": [balance.excess],
            "descriptors": [model.descriptors.expand(-1, history.shape[1], -1)],
        }
        return torch.cat([part for name in WIDTHS for part in terms[name]], dim=-1)

    def _gate_and_command(
        self, before: _History, command: Tensor, push: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the gate, which a command or a push raises to 1, and the filtered command."""
        is_commanded = command.abs().sum(-1, keepdim=True) > SLOWEST
        is_pushed = push.abs().sum(-1, keepdim=True) > 0
        gate_target = torch.where(is_commanded, 1.0, _PUSHED_GATE * is_pushed)
        targets = torch.cat([gate_target, command], dim=-1)
        smoothed = before.gate_and_command.lerp(targets, self._command_rates)
        gate, smooth_command = smoothed.clamp(max=self._highest_gate).split([1, 3], dim=-1)
        return gate, smooth_command

    def _odometry(
        self,
        before: _History,
        gyro: Tensor,
        place: Tensor,
        foot_state: Tensor,
        planted: Tensor,
        smooth_command: Tensor,
    ) -> _Odometry:
        """The planted feet stand still, so their speed under the trunk tells the trunk's own."""
        legs = self._legs
        carrying = (planted + _LEAST_LOAD) * self._alive
        load_share = carrying / legs.total(carrying)
        lean_rate = -quarter_turn(gyro)
        turning_rate = gyro[..., 2:]
        height = place[..., 2:]
        from_joints = foot_state[..., _LEVEL_VELOCITY]
        foot_velocity = from_joints + height * lean_rate + turning_rate * quarter_turn(place)
        velocity = 0.5 * (before.odometry - legs.total_level(load_share * foot_velocity))
        error = torch.cat([velocity, turning_rate], dim=-1) - smooth_command
        return _Odometry(load_share, lean_rate, velocity, error)

    def _load(
        self, load_share: Tensor, level_place: Tensor, slope: Tensor, jacobian_change: Tensor
    ) -> Tensor:
        """Return the wrench at home that loads the joints as the ground's force f does now.

        The joints' torques are (J + H dq)' f, so that wrench is f + (f' H dq J^-1)'.
        """
        legs = self._legs
        centre = legs.total_level(load_share * level_place)
        force = torch.cat([load_share * self._gait.slant(centre, slope), load_share], dim=-1)
        correction = force[..., None, :] @ jacobian_change @ legs.model.inverse
        return pad(force, (0, 3)) + correction[..., 0, :]

    def _estimate_disturbances(self, history: _History) -> tuple[Tensor, Tensor, Tensor]:
        """Return the ground's slope, any push and the gain schedule, from the last step."""
        velocity = history.gate_and_command[..., 1:3]
        gain_schedule = self._gait.gain_schedule(velocity[..., :1])
        lean = history.filtered[..., _FILTERED_LEAN]
        slope, push = self._gait.disturbances(lean, history.odometry - velocity, gain_schedule)
        return slope, push, gain_schedule

    def _foot_state(self, joints: Tensor) -> tuple[Tensor, Tensor]:
        """Return H dq, and each foot's displacement and turn from home and then their rates."""
        motion = (joints - self._home).unflatten(-1, (2, JOINTS)).mT
        jacobian_change = self._legs.jacobian_change(motion[..., :1])
        curved = pad(jacobian_change @ motion * self._second_order, (0, 0, 0, 3))
        return jacobian_change, (self._legs.model.jacobian @ motion + curved).mT.flatten(-2)
