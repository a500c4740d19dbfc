"""The open-loop gait: a clock, and the path of a foot that does not react to anything.

The limb policy's actions are added to that path, and the recipe `agile` rewards its foot lift. The
policy may also steer the gait itself: its clock's rate, and whether it steps. On wheels, the gait
steps only for the part of a command that rolling cannot give.

Lengths are in the standing leg length L, and times in T = sqrt(L/g). Tensors end in an axis of
their own, and may be for environments or for legs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gnnpolicy.tasks.walking.style import USUAL_LIFT, USUAL_PERIOD, USUAL_SWING, GaitStyle

STATE_WIDTHS = (1, 1, 3, 4)
"""Of the gait's state: its clock, its gate, the command, and the style less the usual one."""
STATE_SIZE = sum(STATE_WIDTHS)
STEERING_SIZE = 2
"""A policy's haste, which speeds the clock up, and its urge to step. Zeros leave the gait alone."""
SLOWEST_COMMAND = 0.002
"""A smaller command is a stop."""
_SLOWEST_STEPPING = 0.05  # it steps on until the rate-limited command has run down to this
_COMMAND_TIME = 0.8
_LARGEST_ACCELERATION = 0.3
_GATE_TIME = 0.6
_URGENCY = 2.5  # the urge to step opens the gate faster than a command, to catch a shove in time
_STYLE_TIME = 1.5
_LONGEST_STANCE = 0.9
_LONGEST_BIPED_STANCE = 0.65
_HASTE = 0.5  # the logarithm of the clock's rate, for a haste of 1
_MOST_HASTE = 1.4  # which about doubles the rate
# How fast wheels may slide sideways in a turn, as a share of their speed ahead. With more, they
# resist the turn, and skidding takes as much energy as stepping.
_SKID = 0.02


class GaitConstants(NamedTuple):
    """What the gait needs to know of a robot."""

    dt: Tensor
    """The control period."""
    stretch: Tensor
    """How much longer than usual its stride takes."""
    is_biped: Tensor
    """1 or 0, as is the next."""
    can_stand: Tensor
    """A biped on point feet cannot, so it steps even at a stop."""
    rolls: Tensor | None = None
    """1 if wheels carry it ahead, and else 0. This and the next are None if no robot has wheels."""
    half_wheelbase: Tensor | None = None
    """How far its wheels are ahead of or behind its middle, which makes them skid in a turn."""


class Gait(NamedTuple):
    """The gait during one control step."""

    clock: Tensor
    """In strides, from 0 to 1."""
    gate: Tensor
    """1 while stepping, 0 while standing."""
    command: Tensor
    """After the rate limit."""
    style: GaitStyle
    """After a filter, and with a fast command's shorter stance."""
    strides: Tensor
    """By which the clock advances in this step."""
    unasked: Tensor
    """How much of the stepping is from the policy's urge alone, from 0 to 1."""
    next_state: Tensor


def advance_gait(
    state: Tensor, command: Tensor, style: GaitStyle, robot: GaitConstants, steering: Tensor
) -> Gait:
    """Return the gait for a command and a style. `state` is zero when an episode begins."""
    clock, gate, limited, style_change = state.split(STATE_WIDTHS, dim=-1)
    haste, urge = steering.split(1, dim=-1)
    acceleration = (command - limited) / _COMMAND_TIME
    acceleration = acceleration.clamp(-_LARGEST_ACCELERATION, _LARGEST_ACCELERATION)
    limited = limited + acceleration * robot.dt
    is_stepping = _to_step(command, robot) > SLOWEST_COMMAND
    is_stepping = is_stepping | (_to_step(limited, robot) > _SLOWEST_STEPPING)
    is_stepping = is_stepping | (robot.can_stand < 0.5)
    asked = is_stepping.to(gate.dtype)
    unasked = (1 - asked) * urge.clamp(0, 1)
    gate_rate = robot.dt / _GATE_TIME * (1 + _URGENCY * unasked)
    gate = gate.lerp(asked + unasked, gate_rate)

    asked_change = [
        style.period - USUAL_PERIOD,
        style.swing - USUAL_SWING,
        style.lift - USUAL_LIFT,
        style.height,
    ]
    style_change = style_change.lerp(torch.cat(asked_change, dim=-1), robot.dt / _STYLE_TIME)
    period_change, swing_change, lift_change, height = style_change.split(1, dim=-1)
    # A foot can sweep only so far on the ground. A faster command shortens the stance, first by
    # more time in the air, and then by a shorter period.
    speed = less_rolling(limited, robot)[..., :2].norm(dim=-1, keepdim=True)
    swing = USUAL_SWING + swing_change + 0.15 * ((speed - 0.4) / 0.6).clamp(0, 1)
    longest_stance = _LONGEST_STANCE + (_LONGEST_BIPED_STANCE - _LONGEST_STANCE) * robot.is_biped
    longest_period = longest_stance / ((1 - swing) * speed + 1e-3)
    period = torch.minimum((USUAL_PERIOD + period_change) * robot.stretch, longest_period)

    strides = robot.dt / period * (_HASTE * haste.clamp(-_MOST_HASTE, _MOST_HASTE)).exp()
    next_clock = _fraction(clock + strides)
    next_state = torch.cat([next_clock, gate, limited, style_change], dim=-1)
    style = GaitStyle(period, swing, USUAL_LIFT + lift_change, height)
    return Gait(clock, gate, limited, style, strides, unasked, next_state)


def less_rolling(motion: Tensor, robot: GaitConstants) -> Tensor:
    """Return a command or a velocity without the speed ahead, where wheels give that."""
    if robot.rolls is None:
        return motion
    return torch.cat([motion[..., :1] * (1 - robot.rolls), motion[..., 1:]], dim=-1)


def _to_step(command: Tensor, robot: GaitConstants) -> Tensor:
    """Return how much of a command needs steps. On wheels, a side step or a sharp turn does."""
    if robot.rolls is None or robot.half_wheelbase is None:
        return command.abs().sum(-1, keepdim=True)
    ahead, aside, turning = command.abs().split(1, dim=-1)
    skid = (turning * robot.half_wheelbase - _SKID * ahead).clamp(min=0)
    return aside + (ahead + turning).lerp(skid, robot.rolls)


def foot_sweep(phase: Tensor, swing: Tensor) -> Tensor:
    """Return a foot's place along its stride: -1 when it lifts, at phase 0, and 1 when it lands.

    In the air it follows a cubic, which leaves and meets the ground at the ground's own speed.
    """
    phase = _fraction(phase)
    flown = (phase / swing).clamp(max=1)
    eased = 2 * flown * flown * (3 - 2 * flown) - 1
    matched = 2 * swing / (1 - swing) * flown * (1 - flown) * (1 - 2 * flown)
    on_ground = 1 - 2 * (phase - swing) / (1 - swing)
    return torch.where(phase < swing, eased - matched, on_ground)


def foot_raise(phase: Tensor, swing: Tensor) -> Tensor:
    """Return how high a foot is, as a share of its lift."""
    flown = (_fraction(phase) / swing).clamp(max=1)
    return (torch.pi * flown).sin().clamp(min=0) ** 1.5


def _fraction(strides: Tensor) -> Tensor:
    return strides - strides.floor()
