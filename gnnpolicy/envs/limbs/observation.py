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

from gnnpolicy.envs.limbs import pattern
from gnnpolicy.envs.limbs.legs import Legs, times
from gnnpolicy.envs.observations import Observation
from gnnpolicy.robots.leg_model import JOINTS, LEG_DESCRIPTORS, SOLE, moved_joints
from gnnpolicy.tasks.gait import SLOWEST, SWING, LimbWalk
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

_HISTORY = [*_REMEMBERED.values(), 6, 3, 1]  # then the last action, its foot's target, the clock
_JOINT_NOISE = torch.tensor([0.4] * JOINTS + [3.0] * JOINTS)
_IMU_NOISE = torch.tensor([0.8, 0.8, 1.2, 1.2, 1.2])


def foot_scale(legs: Legs) -> Tensor:
    """Return each leg's `FOOT_SCALE`, `[legs, 1, SLOTS]`."""
    return torch.tensor([FOOT_SCALE[biped] for biped in legs.biped.tolist()])[:, None]


class LimbObservation(Observation):
    """A node for each leg, with `LIMB_FEATURES`. The critic also gets `CRITIC_FEATURES`."""

    history_size, reads_links = sum(_HISTORY), False

    def __init__(self, tasks: Sequence[LimbWalk], legs: Legs) -> None:
        self._tasks, self._legs, self.graph = tasks, legs, legs.graph
        self._gains, self._scale = pattern.gains_of(legs), foot_scale(legs)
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
        columns = []
        for state in states:
            frame = state.frame
            gyro = (state.ang_vel[:, None] @ frame)[:, 0]
            columns += [state.qpos, state.qvel, frame[:, 2, :2], gyro, state.goal]
        joined = torch.as_tensor(states[0].xp.concat(columns, axis=1)).float()
        return joined.T[self._rows].transpose(1, 2) * self._units

    def __call__(self, readings: Tensor, history: Tensor) -> Tensor:
        legs, model, gains, step = self._legs, self._legs.model, self._gains, self._legs.step
        position, speed, lean, gyro, command = readings.split([JOINTS, JOINTS, 2, 3, 3], dim=-1)
        gate, smooth, odometry, drift, tracking, last, target, clock = history.split(_HISTORY, -1)
        bend = legs.bend(position - model.home)
        foot, foot_velocity = self._feet(position - model.home, speed, bend)
        place = model.place + foot[..., :3]

        moving = command.abs().sum(-1, keepdim=True) > SLOWEST
        gate, smooth = gate.lerp(moving.float(), step / 0.6), smooth.lerp(command, step / 0.8)
        phase = clock + model.phase[..., None]
        now, soon = (pattern.rhythm(phase + n * step / legs.period, gate) for n in (0, 1))
        sin, cos = gate * (2 * torch.pi * phase).sin(), gate * (2 * torch.pi * phase).cos()
        carries = (now.planted + 1e-3) * (model.alive[..., None] + 1e-3)
        share = carries / legs.total(carries)

        planted_velocity = foot_velocity[..., :3] + torch.linalg.cross(gyro, place)
        odometry = odometry.lerp(-legs.total_level(share * planted_velocity[..., :2]), 0.5)
        excess = odometry - smooth[..., :2]
        errors = torch.cat([excess, gyro[..., 2:] - smooth[..., 2:], lean], dim=-1)
        miss = target - foot[..., :3]
        drift = drift.lerp(errors, step / 3)
        tracking = tracking.lerp(torch.cat([miss, miss * sin, miss * cos], dim=-1), step / 3)

        aimed = smooth - (gains.trim[..., [0, 0, 1]] * drift[..., :3]).clamp(-0.25, 0.25)
        wanted = aimed[..., :2] + aimed[..., 2:] * _quarter_turn(model.place)
        planned, next_planned = (pattern.open_loop(legs, gains, x, wanted) for x in (now, soon))
        offset = foot[..., :2] - planned[..., :2]
        support, centre = (legs.total_level(share * x) for x in (offset, place[..., :2]))
        felt = pattern.Balance(
            lean, -_quarter_turn(gyro), excess, drift[..., :2], place[..., :2], offset, support
        )
        shift, sole = pattern.feedback(gains, now, felt).split([3, 2], dim=-1)
        twist = gains.twist[..., :1] * aimed[..., 2:] * legs.period * (1 - SWING) / 2 * now.sweep
        slant = gains.strut * centre / model.place[..., 2:].clamp(max=-0.2)
        force = torch.cat([share * slant, share], dim=-1)
        load = pad(force, (0, 3)) + times(model.inverse.mT, times(bend.mT, force))
        features = {
            "gate": [gate],
            "smooth_command": [smooth],
            "odometry": [odometry],
            "drift": [drift],
            "tracking": [tracking],
            "pattern": [planned + shift, sole, SOLE * twist],
            "pattern_velocity": [(next_planned - planned) / step],
            "load": [load],
            "foot": [foot],
            "foot_velocity": [foot_velocity],
            "last_action": [last],
            "rhythm": [sin, cos, now.lift, now.sweep, now.planted],
            "lean": [lean],
            "ang_vel": [gyro],
            "command": [command],
            "wanted": [wanted, wanted * now.sweep],
            "excess": [excess],
            "descriptors": [model.descriptors.expand(-1, readings.shape[1], -1)],
        }
        return torch.cat([part for name in WIDTHS for part in features[name]], dim=-1)

    def _feet(self, turned: Tensor, speed: Tensor, bend: Tensor) -> tuple[Tensor, Tensor]:
        """Return each foot's displacement and turn since home, and their rates, 6 wide each."""
        motion = torch.stack([turned, speed], dim=-1)
        bent = pad(bend @ motion, (0, 0, 0, 3))
        straight = self._legs.model.jacobian @ motion
        return straight[..., 0] + bent[..., 0] / 2, straight[..., 1] + bent[..., 1]

    def remember(self, history: Tensor, seen: Tensor, action: Tensor) -> Tensor:
        legs, last = self._legs, self._legs.by_leg(action)
        target = seen[..., COLUMNS["pattern"]] + self._scale * last
        clock = history[..., -1:] + legs.step / legs.period
        kept = seen[..., : sum(_REMEMBERED.values())]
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


def _quarter_turn(vectors: Tensor) -> Tensor:
    """Return the level part of vectors, turned left by 90 degrees."""
    return torch.stack([-vectors[..., 1], vectors[..., 0]], dim=-1)
