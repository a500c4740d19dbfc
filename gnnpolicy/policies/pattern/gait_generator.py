"""The stepping pattern that a limb policy's actions are added to, with simple balance feedback.

Units and mirrors are those of `LegModel`. A pair of gains is for forward and for outward.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gnnpolicy.policies.pattern.legs import Legs, quarter_turn
from gnnpolicy.robots.legs.leg_model import SOLE
from gnnpolicy.tasks.gait import SWING, lift

_NEVER = 1e3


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
    flat: Any = _NEVER
    """A lasting lean beyond this is taken for the slope of the ground."""
    calm: Any = _NEVER
    """An excess beyond this is taken for a shove. It makes a standing robot step."""
    catch: Any = 0.0
    """How much further a swinging foot reaches for that part of the excess."""
    trot: Any = _NEVER
    """A faster command is a run, which pitches and surges. The reflexes and the trim then fade."""


MANY_LEGS = Gains(
    lift=0.22,
    lead=0.85,
    stride=(1.1, 1.0),
    trim=(2.5, 8.0),
    strut=0.3,
    level=0.7,
    righting=0.15,
    swing_lean=0.6,
    swing_rate=0.1,
    swing_excess=(0.2, 0.35),
    swing_drift=0.07,
    flat=0.04,
    calm=0.12,
    catch=0.5,
    trot=0.45,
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

    sin: Tensor
    cos: Tensor
    lift: Tensor
    next_lift: Tensor
    """One control step later."""
    sweep: Tensor
    """From -1 when the foot lifts to 1 when it lands, and back."""
    next_sweep: Tensor
    airborne: Tensor


class Balance(NamedTuple):
    """What the feedback acts on. Each is a level vector, `[legs, sims, 2]`."""

    lean: Tensor
    lean_rate: Tensor
    excess: Tensor
    drift: Tensor
    """The lasting part of the excess."""
    shove: Tensor
    offset: Tensor
    """Of the foot from the open loop, as `support` is of the planted feet together."""
    support: Tensor


class Pattern:
    """The pattern of some legs. On one robot each operation costs more than its arithmetic, so
    whatever is constant is worked out here.
    """

    def __init__(self, legs: Legs, straddle: float) -> None:
        model, gains = legs.model, gains_of(legs)
        phase, stance = model.phase[..., None], legs.period * (1 - SWING) / 2
        self._phases = torch.cat([phase, phase + legs.step / legs.period], dim=-1)
        self._angles = 2 * torch.pi * torch.cat([phase, phase + 0.25], dim=-1)
        self._trim, self._turning = gains.trim[..., [0, 0, 1]], quarter_turn(model.place)
        self._stride, self._twist = gains.stride * stance, SOLE * gains.twist[..., :1] * stance
        self._lift, self._step = gains.lift[..., :1], legs.step
        self._lift_rate = self._lift / legs.step
        self._outward = legs.biped[:, None, None] * torch.tensor([0.0, 1.0])
        self._inset, self._bipeds = 0.6 * (0.16 - model.place[..., 1:2]), bool(legs.biped.any())
        self._slant = gains.strut / model.place[..., 2:].clamp(max=-0.2)
        self._downhill, self._upright = -model.place[..., 2:], gains.strut - 1
        self._straddle = ~legs.biped[:, None, None] * torch.tensor([0.0, straddle])
        self._trot = gains.trot[..., :1]
        self._usual = torch.cat([gains.flat, gains.calm], dim=-1)
        units = Balance(*torch.eye(2 * len(Balance._fields)).split(2, dim=-1))
        self._responses = torch.cat(_responses(gains, units), dim=-1)

    def rhythm(self, clock: Tensor, gate: Tensor) -> Rhythm:
        """Return the rhythm at a time in strides. `gate` is 1 while walking, 0 while standing."""
        phase = clock + self._phases
        phase = phase - phase.floor()
        swung = (phase / SWING).clip(0, 1)
        # The foot leaves and meets the ground at the ground's own speed, or it would scuff.
        matching = phase + swung * swung * (2 * SWING * swung - 3 * SWING)
        sweep = -2 / (1 - SWING) * matching - (torch.pi * swung).cos()
        waves, height = (2 * torch.pi * clock + self._angles).sin(), lift(phase, torch)
        shapes = torch.cat([waves, height, sweep, (2 * height[..., :1]).clamp(max=1)], dim=-1)
        return Rhythm(*(gate * shapes).split(1, dim=-1))

    def haste(self, speed: Tensor) -> Tensor:
        """Return 1 at a walk, and ever more as the speed asked becomes a run."""
        return 1 + (speed / self._trot).square().square()

    def aim(self, command: Tensor, drift: Tensor, haste: Tensor) -> tuple[Tensor, Tensor]:
        """Return the velocity wanted of each hip and the turning rate, given the lasting errors."""
        trim = (self._trim * drift / haste.sqrt()).clamp(-0.25, 0.25)
        velocity, turn = (command - trim).split([2, 1], dim=-1)
        return velocity + turn * self._turning, turn

    def open_loop(self, now: Rhythm, gate: Tensor, wanted: Tensor) -> tuple[Tensor, ...]:
        """Return each foot's displacement, level and up, and then the rate of each."""
        stride = wanted * self._stride
        level = stride * now.sweep
        if self._bipeds:
            # To walk, the stance nears a usual width. A side step widens it, to part the feet.
            level = level + self._outward * (stride.abs() + gate * self._inset)
        level_rate = stride * ((now.next_sweep - now.sweep) / self._step)
        return (
            level,
            self._lift * now.lift,
            level_rate,
            self._lift_rate * (now.next_lift - now.lift),
        )

    def twist(self, now: Rhythm, turn: Tensor) -> Tensor:
        """Return how far each sole turns about the vertical."""
        return self._twist * turn * now.sweep

    def surprises(self, lean: Tensor, excess: Tensor, haste: Tensor) -> tuple[Tensor, ...]:
        """Return the slope and the shove: the lasting lean and the excess beyond a stride's own."""
        felt, usual = torch.cat([lean, excess], dim=-1), self._usual * haste
        return (felt - felt.clamp(-usual, usual)).split(2, dim=-1)

    def stance(self, slope: Tensor) -> Tensor:
        """Return each foot's place at rest. On a slope it is downhill, under the weight."""
        return self._straddle + self._downhill * slope

    def slant(self, centre: Tensor, slope: Tensor) -> Tensor:
        """Return the ground's level force for each unit of its push, from the feet's `centre`."""
        return self._slant * centre + self._upright * slope

    def feedback(
        self, up: Tensor, down: Tensor, gate: Tensor, felt: Balance, foot: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return what is added to each foot's place, level and up, and its sole's roll and pitch.

        `up` and `down` say how far it is in the air and planted. `foot` is from the centre of mass.
        """
        responses = torch.cat(felt, dim=-1) @ self._responses
        stance, swing, planted, lifted = responses.split([2, 2, 4, 4], dim=-1)
        level = (gate * down * stance + up * swing).clamp(-0.4, 0.4)
        slope, sole = (down * planted + up * lifted).split(2, dim=-1)
        return level, (slope * foot).sum(-1, keepdim=True), sole


def _responses(gains: Gains, felt: Balance) -> list[Tensor]:
    """Return a foot's level shift in stance and in swing, and for each a slope and a sole's turn.

    All are linear in what is felt, so the responses to unit vectors are a matrix that gives them.
    """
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
        + gains.catch * felt.shove
    )
    planted = gains.sole_lean * felt.lean + gains.sole_excess * felt.excess
    planted, lifted = (
        SOLE * quarter_turn(pad(tip, (0, 1))) for tip in (planted, gains.sole_level * felt.lean)
    )
    return [stance, swing, -gains.righting * felt.lean, planted, gains.level * felt.lean, lifted]
