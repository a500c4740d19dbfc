"""The recipe `agile` of `walk`: follow a command in a given style, fast and over obstacles.

The reward is `alive_weight * exp(-costs / 4)`. It is never negative, so a fall is never worth it.
Lengths are in the standing leg length L, and times in T = sqrt(L/g).
"""

from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.settings import Settings
from gnnpolicy.config.task import TaskConfig
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask, Terms
from gnnpolicy.tasks.walking import gait
from gnnpolicy.tasks.walking.agile_commands import drawn_range, random_commands, randomize_style
from gnnpolicy.tasks.walking.leg_units import (
    base_height_error,
    command_unit,
    control_period,
    leg_constant,
    leg_model_of,
)
from gnnpolicy.tasks.walking.legged import (
    AVERAGING_TIME,
    TOUCHING,
    LeggedWalk,
    feet_too_close,
    foot_heights,
)
from gnnpolicy.tasks.walking.rolling import can_roll, wheels_of
from gnnpolicy.tasks.walking.scan import OFFSETS, height_scan
from gnnpolicy.tasks.walking.style import USUAL_LIFT, gait_style, leg_offsets

_COST_SCALE = 4.0
_LARGEST_LEG_COST = 1.5
# The mean motion, the gait, the motion's error, and the two of the gait's steering.
_MEMORY_WIDTHS = (3, gait.STATE_SIZE, 3, 1, 1)
_MEMORY_PER_LEG = 3
# A squared error is flat near zero, so these two costs also have a linear part.
_LINEAR_TILT = 0.1875
_LINEAR_HEIGHT = 0.125
_BOUNCING_WEIGHT = 0.625
_LARGEST_ROCKING = 1.875
_UNEVEN = 0.03  # the relief in a leg's scan, above which its ground is not level
_HASTE_TIME = 2.4  # over which haste is averaged, so that one early step costs little
_ROLLING_SPEED = 2.0  # the fastest command on wheels
_WHEEL_RESERVE = 0.9  # the share of the wheels' top speed that a command may ask for


class _Memory(NamedTuple):
    """Views of `episodes.memory`, after the mean motion."""

    gait_state: Tensor
    gate: Tensor
    limited_command: Tensor
    height: Tensor
    """Of the trunk, as the style asks for it."""
    error: Tensor
    """The leaky average of the motion less the rate-limited command."""
    haste: Tensor
    """The leaky average of the policy's."""
    unasked: Tensor
    """How much it steps where the command needs no steps."""
    planned_lift: Tensor
    """This and the rest are `[num_envs, legs]`."""
    descent: Tensor
    """Each foot's speed downward, while it is in the air."""
    landing_speed: Tensor


class Agile(LeggedWalk):
    """Follow the command and the style, and keep the feet to the open-loop gait's lift."""

    default_length = 500
    default_settings: ClassVar[Settings] = {
        "task.alive_weight": 4.0,
        "task.velocity_weight": 12.0,
        "task.height_weight": 12.0,
        "task.rocking_weight": 0.8,
        "task.tilt_weight": 8.0,
        "task.smooth_weight": 0.3,
        "task.energy_weight": 0.4,
        "task.torque_weight": 6.0,
        "task.clearance_weight": 2.0,
        "task.slip_weight": 5.0,
        "task.impact_weight": 3.0,
        "task.stand_still_weight": 2.0,
        "task.min_up": 0.77,
        "task.min_height": 0.5,
        "task.reset_noise": 0.02,
        "task.random.curriculum": True,
        "task.random.ground": 0.52,
        "task.random.shove": 1.3,
        "task.random.delay": 0.03,
        "task.random.noise": 0.02,
        "task.random.friction": 0.6,
        "task.random.motor": 0.15,
        "task.random.payload": 0.2,
        "task.random.com": 0.04,
        "task.random.encoder": 0.015,
        "task.random.imu": 0.02,
        "task.random.arms": 1.3,
        "task.random.style": 0.6,
        "task.random.sprint": 0.3,
        "task.random.sight": 0.6,
    }

    def __init__(self, body: Body, config: TaskConfig, dt: float) -> None:
        super().__init__(body, config, dt)
        self.memory_size = sum(_MEMORY_WIDTHS) + _MEMORY_PER_LEG * len(body.legs)

    @cached_property
    def largest_command(self) -> np.ndarray:
        """At a walk. A sluggish robot is asked for less."""
        usual = [0.35, 0.16, 0.22] if self.is_biped else [0.5, 0.28, 0.32]
        ahead, aside, turning_rate = command_unit(self) * usual / self.slowness
        speed = self.config.max_speed or ahead
        return np.array([speed, aside * speed / ahead, self.config.max_turn or turning_rate])

    @property
    def slowness(self) -> float:
        return max(1.0, float(leg_model_of(self.body).stretch[0]))

    @property
    def sprint_speed(self) -> float:
        """The fastest command in m/s. Only robots on wheels, or on two or four legs, sprint."""
        if self.rolls and not self.config.max_speed:
            top_speed = _WHEEL_RESERVE * wheels_of(self.body).top_speed.min()
            return float(min(_ROLLING_SPEED, top_speed) * command_unit(self)[0])
        fastest = {2: 1.0, 4: 1.8}.get(len(self.body.legs))
        if not fastest or self.config.max_speed:
            return float(self.largest_command[0])
        return fastest * float(command_unit(self)[0]) / self.slowness

    @property
    def rolls(self) -> bool:
        return can_roll(self.body)

    @property
    def has_gaits(self) -> bool:
        """Whether training may choose among them."""
        return len(self.body.legs) == 4 and self.config.style.gait == "auto"

    # Commands

    def sample_style(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        """A gait and sight last for an episode. The rest of the style changes with the command."""
        episodes = state.episodes
        random = self.config.random
        index = state.tensor(env_ids)
        last_gait = episodes.style[index, 0]
        last_sighted = episodes.sighted[index]
        super().sample_style(state, env_ids, rng)
        if random.style:
            randomize_style(state, env_ids, last_gait, random.style, rng)
        sees = state.tensor(rng.random(len(env_ids)) < random.sight)
        episodes.sighted[index] |= torch.where(episodes.steps[index] == 0, sees, last_sighted)

    def sample_commands(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        commands = random_commands(state, env_ids, self.config.random.sprint, rng)
        return self.in_ranges(state, commands, rng)

    def usual_goal_range(self) -> np.ndarray:
        return drawn_range(self.largest_command, self.sprint_speed)

    # Reward

    def update_memory(self, state: RobotState) -> None:
        """The task runs its own copy of the gait, so that any policy can be rewarded for it."""
        super().update_memory(state)
        memory = _memory(state)
        unit = state.stacked(command_unit)
        robot = gait_constants(state)
        command = state.episodes.command / unit
        steering = state.episodes.steering
        now = gait.advance_gait(memory.gait_state, command, gait_style(state), robot, steering)
        memory.haste.lerp_(steering[:, :1] * now.gate, robot.dt / _HASTE_TIME)
        memory.unasked.copy_(now.unasked)
        raised = gait.foot_raise(now.clock + leg_offsets(state)[..., 0], now.style.swing)
        memory.planned_lift.copy_(now.style.lift * now.gate * raised)
        memory.gait_state.copy_(now.next_state)
        memory.error.lerp_(state.motion / unit - now.command, robot.dt / AVERAGING_TIME)
        is_touching = foot_heights(state) < TOUCHING
        memory.landing_speed.copy_(memory.descent * is_touching)
        descent = (-state.feet.velocity[..., 2] / unit[:, :1]).clamp(min=0)
        memory.descent.copy_(descent * ~is_touching)

    def reward_terms(self) -> Terms:
        """To these, `Mobile` adds `action_rate`, `power`, `torque` and the optional terms.

        Its `clearance`, `slip`, `impact` and `tilt` are replaced by the ones in this file.
        """
        config = self.config
        terms = self.regularization()
        del terms["alive"]  # `combine` has it
        return terms | {
            "velocity": (-config.velocity_weight, _velocity_error),
            "turning": (-8.0 * config.turn_weight, _turning_error),
            "clearance": (-config.clearance_weight, _clearance_error),
            "steering": (-config.clearance_weight / 2, _steering),
            "slip": (-config.slip_weight, _slip),
            "impact": (-config.impact_weight, _impact),
            "stand_still": (-config.stand_still_weight, _foot_motion_at_a_stop),
            "tilt": (-config.tilt_weight, _tilt),
            "height": (-config.height_weight, _height_error),
            "rocking": (-config.rocking_weight, _rocking),
            "effort": (-config.effort_weight / len(self.body.legs), rewards.effort),
            "crowding": (-config.crowding_weight if self.is_biped else 0.0, feet_too_close),
        }

    def combine(self, state: RobotState, total: Tensor) -> Tensor:
        return self.config.alive_weight * (total / _COST_SCALE).exp() * rewards.healthy(state)


def gait_constants(state: RobotState) -> gait.GaitConstants:
    """Return them for each environment, each `[num_envs, 1]`."""
    return split_gait_constants(state, state.stacked(robot_gait_constants))


def split_gait_constants(state: RobotState, constants: Tensor) -> gait.GaitConstants:
    """Name the last axis of `robot_gait_constants`. Without any wheels, theirs are left out."""
    robot = gait.GaitConstants(*constants.split(1, dim=-1))
    if any(task.body.wheel_radii for task in state.robot_tasks):
        return robot
    return robot._replace(rolls=None, half_wheelbase=None)


def robot_gait_constants(task: TensorTask) -> np.ndarray:
    """The fields of `GaitConstants`."""
    legs = task.body.legs
    model = leg_model_of(task.body)
    is_biped = len(legs) == 2
    rolls = can_roll(task.body)
    can_stand = not is_biped or rolls or all(leg.flat for leg in legs)
    half_wheelbase = 0.0 if is_biped else np.ptp(model.place[:, 0]) / 2
    constants = [control_period(task), model.stretch[0], is_biped, can_stand, rolls, half_wheelbase]
    return np.array(constants, dtype=float)


def ground_slope(state: RobotState) -> Tensor:
    """Return the ground's slope ahead and to the left, as the scan tells it, `[num_envs, 2]`."""
    under, _, far_ahead, behind, outward = height_scan(state).unbind(dim=-1)
    ahead = (far_ahead - behind) / (OFFSETS[2, 0] - OFFSETS[3, 0])
    left = (outward - under) * state.stacked(leg_constant, "side") / OFFSETS[4, 1]
    return torch.stack([state.feet.mean(ahead), state.feet.mean(left)], dim=1)


def _memory(state: RobotState) -> _Memory:
    ends = np.cumsum(_MEMORY_WIDTHS).tolist()
    _, gait_state, error, haste, unasked, by_leg = state.episodes.memory.tensor_split(ends, dim=1)
    _, gate, limited_command, style_change = gait_state.split(gait.STATE_WIDTHS, dim=1)
    *_, height = style_change.unbind(dim=1)
    leg_values = by_leg.unflatten(1, (-1, _MEMORY_PER_LEG)).unbind(dim=-1)
    return _Memory(gait_state, gate, limited_command, height, error, haste, unasked, *leg_values)


def _over_legs(state: RobotState, costs: Tensor) -> Tensor:
    """Return the mean of the legs' costs. A leg without strength has none."""
    return state.feet.mean(
        costs.clamp(max=_LARGEST_LEG_COST) * state.stacked(leg_constant, "alive")
    )


def _is_uneven(state: RobotState) -> Tensor:
    """Return where the ground near the feet has steps or bumps, or is steep, `[num_envs]`."""
    if state.is_flat:
        return torch.zeros_like(state.episodes.terminated)
    scan = height_scan(state)
    return state.feet.mean(scan.amax(dim=-1) - scan.amin(dim=-1)) > _UNEVEN


def _foot_speed(state: RobotState) -> Tensor:
    """Return each foot's speed along the ground, `[num_envs, legs]`. A rolling wheel has none."""
    return state.feet.velocity[..., :2].norm(dim=-1) / state.stacked(command_unit)[:, :1]


def _velocity_error(state: RobotState) -> Tensor:
    return _memory(state).error[:, :2].norm(dim=1).clamp(max=0.7)


def _turning_error(state: RobotState) -> Tensor:
    return _memory(state).error[:, 2].abs().clamp(max=0.4)


def _clearance_error(state: RobotState) -> Tensor:
    """How far each foot is from the gait's lift. On uneven ground, a higher step costs little."""
    excess = foot_heights(state).clamp(min=0) - _memory(state).planned_lift
    too_high = excess * torch.where(_is_uneven(state), 0.15, 1.0)[:, None]
    return _over_legs(state, torch.maximum(-excess, too_high) / USUAL_LIFT)


def _steering(state: RobotState) -> Tensor:
    """A lasting change of the clock's rate, and needless steps.

    Uneven ground excuses most of it, and a push all.
    """
    memory = _memory(state)
    cost = (memory.haste.abs() + memory.unasked)[:, 0] * (1 - state.episodes.stagger).clamp(min=0)
    return cost * torch.where(_is_uneven(state), 0.15, 1.0)


def _slip(state: RobotState) -> Tensor:
    return _over_legs(state, _foot_speed(state) * (foot_heights(state) < TOUCHING))


def _impact(state: RobotState) -> Tensor:
    return _over_legs(state, _memory(state).landing_speed)


def _foot_motion_at_a_stop(state: RobotState) -> Tensor:
    return _over_legs(state, _foot_speed(state) * (1 - _memory(state).gate))


def _tilt(state: RobotState) -> Tensor:
    """The trunk's lean: from upright on two legs, and else from most of the ground's slope."""
    lean = state.up_in_root[:, :2]
    if not state.is_flat:
        lean = lean - 0.7 * ground_slope(state) * ~state.constant("is_biped")[:, None]
    size = lean.norm(dim=1)
    return size * (_LINEAR_TILT + size)


def _height_error(state: RobotState) -> Tensor:
    error = (base_height_error(state) - _memory(state).height).abs()
    error = error * torch.where(_is_uneven(state), 0.5, 1.0)
    return error * (_LINEAR_HEIGHT + error)


def _rocking(state: RobotState) -> Tensor:
    """The squared rates of roll and pitch, of bouncing, and of turning other than as asked."""
    unit = state.stacked(command_unit)
    roll_and_pitch = (state.gyro[:, :2] / unit[:, 2:]).square().sum(dim=1)
    bouncing = (state.root_cvel[:, 5] / unit[:, 0]).square()
    twisting = (state.ang_vel[:, 2] / unit[:, 2] - _memory(state).limited_command[:, 2]).square()
    return (roll_and_pitch + _BOUNCING_WEIGHT * bouncing + twisting).clamp(max=_LARGEST_ROCKING)
