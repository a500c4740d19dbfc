"""What each leg observes, from joint encoders and an IMU alone.

Its history is a clock and some leaky averages. From those the policy senses the robot that it is
on: how its feet trail their targets, and how its speed falls short of the command.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gnnpolicy.policies.joints.observation import Observation
from gnnpolicy.policies.pattern.gait_generator import Balance, Pattern
from gnnpolicy.policies.pattern.legs import Legs, per_leg, quarter_turn
from gnnpolicy.robots.legs.leg_model import JOINTS, LEG_DESCRIPTORS, moved_joints
from gnnpolicy.tasks.gait import SLOWEST, LimbWalk
from gnnpolicy.tasks.state import Pose, State

_REMEMBERED = {
    "gate": 1,  # 1 while walking, 0 while standing
    "smooth_command": 3,
    "odometry": 2,  # the trunk's velocity, as the planted feet tell it
    "drift": 5,  # the lasting errors of velocity and turning rate, and the lasting lean
    "tracking": 9,  # the foot's lasting error: plain, and in step with the stride's sine and cosine
}
_SENSED = {
    "pattern": 6,  # where the stepping pattern puts the foot, and how it turns the sole
    "pattern_velocity": 3,
    "load": 6,  # the wrench at home that would load the joints as the ground is expected to
    "foot": 6,
    "foot_velocity": 6,
    "last_action": 6,
    "rhythm": 5,
    "lean": 2,
    "ang_vel": 3,
    "command": 3,
    "wanted": 4,  # the velocity that the command asks of this hip, plain and times the sweep
    "excess": 2,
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

_HISTORY = [4, 2, 14, 6, 3, 1]  # `_REMEMBERED` in three parts, last action, foot's target, clock
_LEAN, _KEPT = COLUMNS["drift"].start + 3, sum(_REMEMBERED.values())
_MOST_ASKED = torch.tensor([1.0, 1e3, 1e3, 1e3])
_SECOND_ORDER = torch.tensor([0.5, 1.0])  # of a displacement, and of its rate
_JOINT_NOISE = torch.tensor([0.4] * JOINTS + [3.0] * JOINTS)
_IMU_NOISE = torch.tensor([0.8, 0.8, 1.2, 1.2, 1.2])


def foot_scale(legs: Legs) -> Tensor:
    """Return each leg's `FOOT_SCALE`, `[legs, 1, SLOTS]`."""
    return torch.tensor([FOOT_SCALE[biped] for biped in legs.biped.tolist()])[:, None]


class LimbObservation(Observation):
    """A node for each leg, with `LIMB_FEATURES`. The critic also gets `CRITIC_FEATURES`."""

    history_size = sum(_HISTORY)

    def __init__(self, tasks: Sequence[LimbWalk], legs: Legs) -> None:
        self._tasks, self._legs, self.graph = tasks, legs, legs.graph
        self._pattern, self._scale = Pattern(legs, tasks[0].config.straddle), foot_scale(legs)
        self._home = pad(legs.model.home, (0, JOINTS))
        self._alive = legs.model.alive[..., None] + 1e-3
        self._quickly = legs.step / torch.tensor([0.6, 0.8, 0.8, 0.8])  # for the gate and command
        self._slowly, self._tick = legs.step / 3, legs.step / legs.period
        rows, start = [], 0
        for task in tasks:
            model = task.body.model
            for leg in task.body.legs:
                joints = np.resize(moved_joints(leg), JOINTS)
                trunk = model.nq + model.nv + np.arange(8)
                own = model.jnt_qposadr[joints], model.nq + model.jnt_dofadr[joints], trunk
                rows.append(start + np.concatenate(own))
            start += model.nq + model.nv + 8
        self._rows = torch.from_numpy(np.array(rows))
        time, pace = legs.model.time[..., None], (legs.model.length / legs.model.time)[..., None]
        self._units = torch.cat(
            [
                *(torch.ones_like(legs.model.home), time.expand_as(legs.model.home)),
                *(-legs.mirror[..., :2], legs.axial * time),
                legs.planar * torch.cat([1 / pace, 1 / pace, time], dim=-1),
            ],
            dim=-1,
        )

    def read(self, states: Sequence[Pose]) -> Tensor:
        """Return `[legs, sims, readings]`: joint positions and speeds, lean, gyro and command."""
        return self.arrange(torch.as_tensor(self.sensors(states)).float())

    @staticmethod
    def sensors(states: Sequence[Pose]) -> np.ndarray:
        """Return `[sims, n]`: of each robot, qpos, qvel, the level part of up, gyro and command."""
        columns = []
        for state in states:
            frame = state.frame
            gyro = (state.ang_vel[:, None] @ frame)[:, 0]
            columns += [state.qpos, state.qvel, frame[:, 2, :2], gyro, state.goal]
        return np.concatenate(columns, axis=1)

    def arrange(self, sensors: Tensor) -> Tensor:
        """Give each leg its part of the sensors, in its own mirror and units. This is linear."""
        return per_leg(sensors.T, self._rows) * self._units

    def __call__(self, readings: Tensor, history: Tensor) -> Tensor:
        legs, model, pattern = self._legs, self._legs.model, self._pattern
        joints, lean, gyro, command = readings.split([2 * JOINTS, 2, 3, 3], dim=-1)
        asked, odometry, lasting, last, target, clock = history.split(_HISTORY, dim=-1)
        bend, feet = self._feet(joints)
        foot, place = feet[..., :3], model.place + feet[..., :3]
        level_place, height = place.split([2, 1], dim=-1)

        # On a slope all goes on as on the flat: the lean is from the ground, not from the horizon.
        slope, shove, haste = self._surprises(history)
        lean, lasting = lean - slope, lasting - pad(slope, (3, 9))
        moving = command.abs().sum(-1, keepdim=True) > SLOWEST
        shoved = shove.abs().sum(-1, keepdim=True) > 0
        # Aiming past 1 opens the gate quickly.
        stepping = torch.where(moving, 1.0, 3.0 * shoved)
        asked = asked.lerp(torch.cat([stepping, command], dim=-1), self._quickly)
        asked = asked.clamp(max=_MOST_ASKED)
        gate, smooth = asked.split([1, 3], dim=-1)
        now = pattern.rhythm(clock, gate)
        planted = 1 - now.airborne
        carries = (planted + 1e-3) * self._alive
        share = carries / legs.total(carries)

        lean_rate, turning = -quarter_turn(gyro), gyro[..., 2:]
        planted_velocity = feet[..., 6:8] + height * lean_rate + turning * quarter_turn(place)
        odometry = 0.5 * (odometry - legs.total_level(share * planted_velocity))
        error, miss = torch.cat([odometry, turning], dim=-1) - smooth, target - foot
        errors = torch.cat([error, lean, miss, miss * now.sin, miss * now.cos], dim=-1)
        lasting, excess = lasting.lerp(errors, self._slowly), error[..., :2]

        wanted, turn = pattern.aim(smooth, lasting[..., :3], haste)
        level, lift, *rates = pattern.open_loop(now, gate, wanted)
        offset = feet[..., :2] - level
        support, centre = (legs.total_level(share * x) for x in (offset, level_place))
        felt = Balance(lean, lean_rate, excess, lasting[..., :2], shove, offset, support)
        shift, raised, sole = pattern.feedback(now.airborne, planted, gate, felt, level_place)
        force = torch.cat([share * pattern.slant(centre, slope), share], dim=-1)
        load = pad(force, (0, 3)) + (force[..., None, :] @ bend @ model.inverse).squeeze(-2)
        features = [  # in the order of `WIDTHS`
            *(asked, odometry, lasting),  # from "gate" to "tracking"
            *(
                level + shift + pattern.stance(slope),
                lift + raised,
                sole,
                pattern.twist(now, turn),
            ),  # "pattern"
            *(*rates, load, feet, last),  # from "pattern_velocity" to "last_action"
            *(now.sin, now.cos, now.lift, now.sweep, planted),  # "rhythm"
            *(lean, gyro, command, wanted, wanted * now.sweep, excess),
            model.descriptors.expand(-1, readings.shape[1], -1),
        ]
        return torch.cat(features, dim=-1)

    def _surprises(self, history: Tensor) -> tuple[Tensor, ...]:
        """Return the ground's slope, any shove and the haste, as the last step has told them."""
        asked, odometry = history[..., 1:3], history[..., COLUMNS["odometry"]]
        lean, haste = history[..., _LEAN : _LEAN + 2], self._pattern.haste(asked[..., :1])
        return *self._pattern.surprises(lean, odometry - asked, haste), haste

    def _feet(self, joints: Tensor) -> tuple[Tensor, Tensor]:
        """Return `Legs.bend`, and each foot's displacement and turn from home, and their rates."""
        motion = (joints - self._home).unflatten(-1, (2, JOINTS)).mT
        bend = self._legs.bend(motion[..., :1])
        bent = pad(bend @ motion * _SECOND_ORDER, (0, 0, 0, 3))
        return bend, (self._legs.model.jacobian @ motion + bent).mT.flatten(-2)

    def remember(self, history: Tensor, seen: Tensor, action: Tensor) -> Tensor:
        last = self._legs.by_leg(action)
        target = seen[..., COLUMNS["pattern"]] + self._scale * last
        clock = history[..., -1:] + self._tick
        slope, *_ = self._surprises(history)
        kept = seen[..., :_KEPT] + pad(slope, (_LEAN, _KEPT - _LEAN - 2))
        return torch.cat([kept, last, target[..., :3], clock - clock.floor()], dim=-1)

    def for_training(
        self, states: Sequence[State], history: Tensor, noise: float, rng: np.random.Generator
    ) -> Tensor:
        legs, sensed = self._legs, [state.sensed() for state in states]
        readings = self.read(sensed).nan_to_num().clamp(-100, 100)
        if noise:
            shapes = (*readings.shape[:2], 2 * JOINTS), (len(states), readings.shape[1], 5)
            joints, imu = (torch.from_numpy(rng.standard_normal(s, np.float32)) for s in shapes)
            mirrors = torch.cat([legs.mirror[..., :2], legs.axial], dim=-1)
            drawn = torch.cat([joints * _JOINT_NOISE, imu[legs.robot] * _IMU_NOISE * mirrors], -1)
            readings[..., :-3] += noise * drawn
        trunks, feet = [], []
        for task, state in zip(self._tasks, states, strict=True):
            flow = state.cvel[:, task.body.robot.root_body, None, 3:]
            velocity = (flow @ state.frame)[:, 0] / task.units[:, :1]
            trunks.append(np.column_stack([velocity, task.error(state), task.sag(state)]))
            feet.append(state.memory[:, 1:, 2].T)
        trunk = torch.from_numpy(np.stack(trunks, dtype=np.float32))[legs.robot]
        trunk[..., :6] *= torch.cat([legs.mirror, legs.planar], dim=-1)
        heights = torch.from_numpy(np.concatenate(feet, dtype=np.float32))[..., None]
        return torch.cat([self(readings, history), trunk, heights], dim=-1)
