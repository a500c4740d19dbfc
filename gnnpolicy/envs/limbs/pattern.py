"""The stepping pattern that a limb policy's actions are added to, with simple balance feedback.

Units and mirrors are those of `LegModel`. A pair of gains is for forward and for outward.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpolicy.envs.limbs.legs import Legs
from gnnpolicy.robots.leg_model import SOLE
from gnnpolicy.tasks.gait import SWING, lift


@dataclass(frozen=True)
class Gains:
    """How the feet answer the command and the trunk. `excess` is speed beyond that asked."""

    lift: Any
    lead: Any
    """The share of a servo's lag that is made up for in advance."""
    stride: Any
    trim: Any
    """How much further it strides for a lasting error: of velocity, and of turning rate."""
    strut: Any
    """How far the ground's force is taken to point at the centre of mass, and not straight up."""
    level: Any
    """How far a swinging foot keeps its height when the trunk leans."""
    swing_lean: Any
    swing_rate: Any
    swing_excess: Any
    swing_drift: Any
    righting: Any = 0.0
    """How far a planted foot pushes down on the side that the trunk leans to."""
    swing_support: Any = 0.0
    """For how far the planted feet are from where they should be."""
    stance_offset: Any = 0.0
    stance_lean: Any = 0.0
    stance_excess: Any = 0.0
    sole_lean: Any = 0.0
    sole_excess: Any = 0.0
    sole_level: Any = 0.0
    twist: Any = 0.0


MANY_LEGS = Gains(
    lift=0.22,
    lead=0.85,
    stride=(1.1, 1.0),
    trim=(1.0, 2.0),
    strut=0.3,
    level=0.7,
    righting=0.15,
    swing_lean=0.6,
    swing_rate=0.1,
    swing_excess=(0.2, 0.35),
    swing_drift=0.07,
)
# These come from a random search on generated bipeds.
TWO_LEGS = Gains(
    lift=0.18,
    lead=0.96,
    stride=(0.86, 0.8),
    trim=(0.0, 1.0),
    strut=1.0,
    level=0.92,
    swing_lean=(1.0, 0.95),
    swing_rate=(0.16, 0.23),
    swing_excess=(0.65, 1.14),
    swing_drift=(0.13, 0.32),
    swing_support=(-0.54, -0.3),
    stance_offset=(0.88, 0.74),
    stance_lean=(-1.15, -0.73),
    stance_excess=(0.14, 0.11),
    sole_lean=(0.87, 0.43),
    sole_excess=(0.31, 0.24),
    sole_level=(-0.83, -0.35),
    twist=1.07,
)


def gains_of(legs: Legs) -> Gains:
    """Return each leg's gains, `[legs, sims or 1, 2]`. A single gain is there twice."""

    def each(name: str) -> Tensor:
        two, many = (torch.tensor(getattr(one, name)).expand(2) for one in (TWO_LEGS, MANY_LEGS))
        return torch.where(legs.biped[:, None, None], two, many)

    gains = Gains(*(each(item.name) for item in fields(Gains)))
    # Sluggish motors trail a high or long step, which then tips the robot over.
    slow = torch.where(legs.biped[:, None], 0, legs.model.stretch - 1)[..., None] ** 2
    return replace(
        gains,
        lift=gains.lift * (1 - 0.5 * slow),
        stride=gains.stride * (1 - 0.25 * slow),
        trim=gains.trim * (1 - slow * torch.tensor([1, 0.5])),
    )


class Rhythm(NamedTuple):
    """Where each leg is in its stride. Each is `[legs, sims, 1]`, and fades out at a stop."""

    gate: Tensor
    """1 while walking, 0 while standing."""
    lift: Tensor
    sweep: Tensor
    """From -1 when the foot lifts to 1 when it lands, and back."""
    planted: Tensor


def rhythm(phase: Tensor, gate: Tensor) -> Rhythm:
    """Return the rhythm at a phase, in strides."""
    phase = phase - phase.floor()
    back, swung = 1 - 2 * (phase - SWING) / (1 - SWING), phase / SWING
    # The foot leaves and meets the ground at the ground's own speed, or it would scuff.
    matching = 2 * SWING / (1 - SWING) * swung * (1 - swung) * (1 - 2 * swung)
    sweep = torch.where(phase < SWING, -(torch.pi * swung).cos() - matching, back)
    height = lift(phase, torch)
    return Rhythm(gate, gate * height, gate * sweep, 1 - gate * (2 * height).clamp(max=1))


def open_loop(legs: Legs, gains: Gains, now: Rhythm, wanted: Tensor) -> Tensor:
    """Return each foot's displacement, `[legs, sims, 3]`, for the velocity `wanted` of its hip."""
    stride = wanted * gains.stride * legs.period * (1 - SWING) / 2
    ahead, outward = (stride * now.sweep).split(1, dim=-1)
    # To walk, a biped's stance nears a usual width. A side step widens it, to keep the feet apart.
    width = legs.model.place[..., 1:2]
    inset = stride[..., 1:].abs() + 0.6 * now.gate * (0.16 - width)
    outward = outward + inset * legs.biped[:, None, None]
    return torch.cat([ahead, outward, gains.lift[..., :1] * now.lift], dim=-1)


class Balance(NamedTuple):
    """What the feedback acts on. Each is a level vector, `[legs, sims, 2]`."""

    lean: Tensor
    lean_rate: Tensor
    excess: Tensor
    drift: Tensor
    """The lasting part of the excess."""
    foot: Tensor
    """From the centre of mass."""
    offset: Tensor
    """Of the foot from the open loop, as `support` is of the planted feet together."""
    support: Tensor


def feedback(gains: Gains, now: Rhythm, felt: Balance) -> Tensor:
    """Return what is added to each foot's displacement, and its sole's roll and pitch: 5 wide."""
    down, up = now.planted, 1 - now.planted
    stance = (
        gains.stance_offset * felt.offset
        + gains.stance_lean * felt.lean
        + gains.stance_excess * felt.excess
    )
    swing = (
        gains.swing_support * felt.support
        + gains.swing_lean * felt.lean
        + gains.swing_rate * felt.lean_rate
        + gains.swing_excess * felt.excess
        + gains.swing_drift * felt.drift
    )
    level = (now.gate * down * stance + up * swing).clamp(-0.4, 0.4)
    raised = up * gains.level - down * gains.righting
    height = (raised * felt.lean * felt.foot).sum(-1, keepdim=True)
    sole = down * (gains.sole_lean * felt.lean + gains.sole_excess * felt.excess)
    pitch, roll = (SOLE * (sole + up * gains.sole_level * felt.lean)).split(1, dim=-1)
    return torch.cat([level, height, -roll, pitch], dim=-1)
