"""The rhythm of a stride, and `walk` as a limb policy learns it.

Lengths are in the standing leg length L, and times in T = sqrt(L/g).
"""

import shlex
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from mujoco import mjtEq

from gnnpolicy.config.task import TaskConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.legs.leg_model import LegModel, Wiring, leg_model, moved_joints, stack, wiring
from gnnpolicy.robots.robot import label
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.general import Walk
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import Terms

STEP = 0.12
"""The time between actions."""
PERIOD = 2.4
"""That of a stride."""
SWING = 0.42
"""The share of a stride that a foot spends in the air."""
SLOWEST = 0.02
"""A smaller command is a stop."""
_CLEARANCE, _TOUCHING = 0.18, 0.015
_AVERAGED, _COMMAND_LASTS = 1.2, 16.0


def slots(legs: int) -> int:
    """Return the actions of each leg: they move its foot, and a biped's also turn its sole."""
    return 6 if legs == 2 else 3


def lift(phase: Any, xp: Any = np) -> Any:
    """Return how high a foot should be, from 0 to 1, at a phase from 0 to 1."""
    return xp.sin(np.pi * (phase / SWING).clip(0, 1))


class Stride(NamedTuple):
    """How the feet moved in the last step, `[legs, sims]`."""

    height: np.ndarray
    speed: np.ndarray
    """Along the ground."""
    position: np.ndarray
    """`[legs, sims, 3]`."""


class LimbWalk(Walk):
    """Follow the command with real steps: feet that lift in time, and do not slip."""

    default_length = 400

    def __init__(self, body: Body, config: TaskConfig, dt: float) -> None:
        super().__init__(body, config, dt)
        if reason := obstacle(body):
            raise Error(
                f"A limb policy cannot drive {body.name}, since {reason}. Train the joint graph, "
                f"which fits any robot: gnnpolicy train {shlex.quote(body.name)}"
            )
        self.legs: LegModel
        """Of the body, or of each simulation's own."""
        self.use([(leg_model(body), wiring(body))])
        self._nominal_units = self.units[0]
        self.feet = [leg.foot for leg in body.legs]
        self.memory_shape = (1 + len(self.feet), 3)  # the mean motion, and where each foot was
        self.goal_seconds = _COMMAND_LASTS * float(self.legs.time[0, 0])

    def use(self, robots: Sequence[tuple[LegModel, Wiring]]) -> None:
        """Take the legs and servos of one body, or of one of its plan for each simulation."""
        models, wirings = zip(*robots, strict=True)
        self.legs = stack(models)
        self.wiring = wirings[0]._replace(offset=np.hstack([one.offset for one in wirings]))
        length, time = self.legs.length[0], self.legs.time[0]
        self.units = np.column_stack([length / time, length / time, 1 / time])
        """The robot's own units of a command, `[sims or 1, 3]`."""

    def new_state(self, sims: int, threads: int = 1) -> State:
        state, actions = super().new_state(sims, threads), len(self.feet) * slots(len(self.feet))
        state.action, state.raw_action, state.last_action = np.zeros((3, sims, actions))
        state.feet.shape = lambda: (self.legs.point.swapaxes(0, 1), self.legs.radius.T)
        return state

    @staticmethod
    def natural_dt(body: Body) -> float:
        """Return the seconds between actions that suit a robot of this size."""
        return STEP * float(np.sqrt(body.leg_length / GRAVITY))

    @cached_property
    def largest(self) -> np.ndarray:
        """The largest command at a walk: m/s ahead, m/s sideways, and rad/s."""
        biped, supple = len(self.feet) == 2, len(self.body.legs[0].joints) > 2
        usual = [0.32, 0.14, 0.16] if biped else [0.46, 0.2 if supple else 0.14, 0.24]
        ahead, aside, turn = usual * self._nominal_units
        speed = self.config.max_speed or ahead
        return np.array([speed, aside * speed / ahead, self.config.max_turn or turn])

    def draw_goals(self, count: int, rng: np.random.Generator) -> np.ndarray:
        command = rng.uniform(-1, 1, (count, 3)) * (rng.random((count, 3)) < 0.6)
        command[:, 0] *= np.where(command[:, 0] < 0, 0.7, 1)
        if len(self.feet) == 4 and len(self.body.legs[0].joints) > 2 and not self.config.max_speed:
            running = rng.random(count) < 0.15
            command[running] *= 0.3
            command[running, 0] = rng.uniform(0.9, 1.8, running.sum())
        return self.in_ranges(command * self.largest * (rng.random((count, 1)) < 0.96), rng)

    def position(self, state: State) -> np.ndarray:
        root = self.body.robot.root_body
        rotation = state.xmat[:, root].reshape(-1, 3, 3)
        return state.xpos[:, root] + (rotation @ self.legs.root_offset[0, ..., None])[..., 0]

    def sag(self, state: State) -> np.ndarray:
        """Return how far the root is above its standing height, `[sims]`."""
        feet, flat = state.feet, state.surface.flat
        # On stairs the ground under the root jumps. That under all the feet does so far less.
        ground = self.body.level if flat else feet.ground(feet.position).mean(axis=1)
        height = self.position(state)[:, 2] - ground
        return (height - self.legs.height[0]) / self.legs.length[0]

    def foot_positions(self, state: State) -> np.ndarray:
        """Return the lowest point of each foot, from the ground, `[legs, sims, 3]`."""
        points = state.feet.position
        points[..., 2] -= state.feet.ground(points)
        return points.swapaxes(0, 1) / self.legs.length[..., None]

    def advance_memory(self, state: State) -> None:
        step, feet = self.dt / self.legs.time[0], self.foot_positions(state)
        velocity = rewards.along(state.velocity, state.heading)
        motion = np.column_stack([*velocity, state.ang_vel[:, 2]]) / self.units
        # Every stride sways and surges. Charging for that would teach the robot not to step.
        state.memory[:, 0] += (step / _AVERAGED)[:, None] * (motion - state.memory[:, 0])
        moved = (feet - state.memory[:, 1:].swapaxes(0, 1)) * (state.steps > 1)[:, None]
        state.memory[:, 1:] = feet.swapaxes(0, 1)
        state.stride = Stride(feet[..., 2], np.hypot(moved[..., 0], moved[..., 1]) / step, feet)

    def ended(self, state: State) -> np.ndarray:
        low = (
            self.sag(state) * self.legs.length[0]
            < (self.config.min_height - 1) * self.legs.height[0]
        )
        return low | (state.up[:, 2] < self.config.min_up)

    def reward_terms(self) -> Terms:
        config, biped = self.config, len(self.feet) == 2
        return self.regularization() | {
            "velocity": (-8.0, self._velocity_error),
            "turning": (-6.0 * config.turn_weight, self._turning_error),
            "clearance": (-config.clearance_weight, self._clearance_error),
            "slip": (-config.slip_weight, self._slip),
            "stand_still": (-config.stand_still_weight, self._fidgeting),
            "sag": (-8.0, lambda state: self.sag(state) ** 2),
            "rocking": (-0.7, self._rocking),
            "effort": (-0.02 / len(self.feet), rewards.effort),
            "crowding": (-12.0 * biped, self._crowding),
            "fall": (-20.0, self.ended),
        }

    def error(self, state: State) -> np.ndarray:
        """Return the mean motion less the command, `[sims, 3]`."""
        return state.memory[:, 0] - state.goal / self.units

    def moving(self, state: State) -> np.ndarray:
        return np.abs(state.goal / self.units).sum(axis=1) > SLOWEST

    def _over_legs(self, values: np.ndarray) -> np.ndarray:
        return (np.minimum(values, 1) * self.legs.alive).mean(axis=0)

    def _velocity_error(self, state: State) -> np.ndarray:
        return np.minimum(np.hypot(*self.error(state).T[:2]), 0.6)

    def _turning_error(self, state: State) -> np.ndarray:
        return np.minimum(np.abs(self.error(state)[:, 2]), 0.3)

    @cached_property
    def _clearance(self) -> float:
        """How high the feet should rise. The robot is blind, so each step must clear a stair."""
        ground = self.config.terrain
        stairs, rough = (ground.kind in (kind, "mixed") for kind in ("stairs", "rough"))
        highest = max(1.3 * ground.step * stairs, ground.roughness * rough)
        return max(_CLEARANCE, highest * self.body.height / self.body.leg_length)

    def _clearance_error(self, state: State) -> np.ndarray:
        legs = self.legs
        phase = (state.steps * self.dt / (PERIOD * legs.stretch * legs.time) + legs.phase) % 1
        wanted = lift(phase) * self.moving(state)
        return self._over_legs(
            np.abs(np.maximum(state.stride.height, 0) / self._clearance - wanted)
        )

    def _slip(self, state: State) -> np.ndarray:
        return self._over_legs(state.stride.speed * (state.stride.height < _TOUCHING))

    def _fidgeting(self, state: State) -> np.ndarray:
        return self._over_legs(state.stride.speed) * ~self.moving(state)

    def _rocking(self, state: State) -> np.ndarray:
        return np.minimum(np.square(state.ang_vel[:, :2]).sum(axis=1) * self.legs.time[0] ** 2, 1)

    def _crowding(self, state: State) -> np.ndarray:
        """How much too near a biped's feet are. In a model they may pass through each other."""
        left, right = state.stride.position
        _, gap = rewards.along(left - right, state.heading)
        return np.maximum((1.8 * self.legs.place[0, :, 1]).clip(0.22, 0.3) - gap, 0)


def obstacle(body: Body) -> str | None:
    """Return why a limb policy cannot drive a body, if it cannot."""
    model = body.model
    loops = np.isin(model.eq_type, [mjtEq.mjEQ_CONNECT.value, mjtEq.mjEQ_WELD.value])
    if body.robot.root == "planar":
        return "it moves only in a plane"
    if not body.robot.mobile:
        return "its base is fixed (if it should not be, add --body.root free)"
    if (loops & model.eq_active0).any():
        return "its links form a closed loop"
    if len(body.legs) < 2:
        return "fewer than two legs were found on it"
    driven = joint_servos(body).action
    if idle := [joint for leg in body.legs for joint in moved_joints(leg) if driven[joint] < 0]:
        return f"no position servo or torque motor drives '{label(model, 'joint', idle[0])}'"
    return None
