"""The stepping pattern that a limb policy's actions are added to, with simple balance feedback.

Units and mirrors are those of `LegModel`. A pair of gains is for forward and for outward.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpolicy.policies.pattern.legs import PatternLegs, quarter_turn
from gnnpolicy.robots.legs.leg_model import SOLE
from gnnpolicy.tasks.walking.stride import SWING, lift

_NEVER = 1e3
Gain = Any
"""In the tables, a number or a pair. From `gains_of`, a tensor."""


@dataclass(frozen=True)
class Gains:
    """How the feet answer the command and the trunk. `excess` is speed beyond that asked."""

    lift: Gain
    feedforward: Gain
    """The share of a servo's lag that is made up for in advance."""
    stride: Gain
    integral_gain: Gain
    """How much further it strides for a lasting error: of velocity, and of turning rate."""
    strut: Gain
    """How far the ground's force is taken to point at the centre of mass, and not straight up."""
    level: Gain
    """How far a swinging foot keeps its height when the trunk leans."""
    swing_lean: Gain
    swing_rate: Gain
    swing_excess: Gain
    swing_drift: Gain
    righting: Gain = 0.0
    """How far a planted foot pushes down on the side that the trunk leans to."""
    swing_support: Gain = 0.0
    """For how far the planted feet are from where they should be."""
    stance_offset: Gain = 0.0
    stance_lean: Gain = 0.0
    stance_excess: Gain = 0.0
    sole_lean: Gain = 0.0
    sole_excess: Gain = 0.0
    sole_level: Gain = 0.0
    twist: Gain = 0.0
    slope_deadband: Gain = _NEVER
    """A lasting lean beyond this is taken for the slope of the ground."""
    push_deadband: Gain = _NEVER
    """An excess beyond this is taken for a push. It makes a standing robot step."""
    capture_gain: Gain = 0.0
    """How much further a swinging foot reaches for that part of the excess."""
    run_speed: Gain = _NEVER
    """A faster command is a run, which pitches and surges. The reflexes and the trim then fade."""


MANY_LEGS = Gains(
    lift=0.22,
    feedforward=0.85,
    stride=(1.1, 1.0),
    integral_gain=(2.5, 8.0),
    strut=0.3,
    level=0.7,
    righting=0.15,
    swing_lean=0.6,
    swing_rate=0.1,
    swing_excess=(0.2, 0.35),
    swing_drift=0.07,
    slope_deadband=0.04,
    push_deadband=0.12,
    capture_gain=0.5,
    run_speed=0.45,
)
# These come from a random search on generated bipeds.
TWO_LEGS = Gains(
    lift=0.18,
    feedforward=0.96,
    stride=(0.86, 0.8),
    integral_gain=(0.0, 1.0),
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


def gains_of(legs: PatternLegs) -> Gains:
    """Return each leg's gains, `[legs, sims or 1, 2]`. A single gain is there twice."""

    def each(name: str) -> Tensor:
        on_two = legs.step.new_tensor(getattr(TWO_LEGS, name)).expand(2)
        on_many = legs.step.new_tensor(getattr(MANY_LEGS, name)).expand(2)
        return torch.where(legs.is_biped[:, None, None], on_two, on_many)

    gains = Gains(*(each(item.name) for item in fields(Gains)))
    # Sluggish motors trail a high or long step, which then tips the robot over.
    slow = torch.where(legs.is_biped[:, None], 0, legs.model.stretch - 1)[..., None] ** 2
    return replace(
        gains,
        lift=gains.lift * (1 - 0.5 * slow),
        stride=gains.stride * (1 - 0.25 * slow),
        integral_gain=gains.integral_gain * (1 - slow * slow.new_tensor([1, 0.5])),
    )


class GaitPhase(NamedTuple):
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
    push: Tensor
    offset: Tensor
    """Of the foot from the open loop, as `support` is of the planted feet together."""
    support: Tensor


class GaitGenerator:
    """The pattern of some legs. On one robot each operation costs more than its arithmetic, so
    whatever is constant is worked out here.
    """

    def __init__(self, legs: PatternLegs, straddle: float) -> None:
        model = legs.model
        gains = gains_of(legs)
        offset = model.phase[..., None]
        half_stance = legs.period * (1 - SWING) / 2
        is_biped = legs.is_biped[:, None, None]
        self._step = legs.step
        self._phases = torch.cat([offset, offset + legs.step / legs.period], dim=-1)
        """Of now, and of one control step later."""
        self._angles = 2 * torch.pi * torch.cat([offset, offset + 0.25], dim=-1)
        """Those whose sines are the stride's sine and cosine."""
        self._integral_gain = torch.cat([gains.integral_gain[..., :1], gains.integral_gain], dim=-1)
        self._turning = quarter_turn(model.place)
        """The velocity of each hip for a unit of turning rate."""
        self._stride = gains.stride * half_stance
        self._twist = SOLE * gains.twist[..., :1] * half_stance
        self._lift = gains.lift[..., :1]
        self._lift_rate = self._lift / legs.step
        self._has_bipeds = bool(legs.is_biped.any())
        self._outward = is_biped * offset.new_tensor([0.0, 1.0])
        self._inset = 0.6 * (0.16 - model.place[..., 1:2])
        self._slant = gains.strut / model.place[..., 2:].clamp(max=-0.2)
        self._downhill = -model.place[..., 2:]
        self._upright = gains.strut - 1
        self._straddle = ~is_biped * offset.new_tensor([0.0, straddle])
        self._run_speed = gains.run_speed[..., :1]
        self._deadbands = torch.cat([gains.slope_deadband, gains.push_deadband], dim=-1)
        identity = torch.eye(2 * len(Balance._fields), device=offset.device)
        self._responses = torch.cat(_responses(gains, Balance(*identity.split(2, dim=-1))), dim=-1)

    def phase(self, clock: Tensor, gate: Tensor) -> GaitPhase:
        """Return the rhythm at a time in strides. `gate` is 1 while walking, 0 while standing."""
        phase = clock + self._phases
        phase = phase - phase.floor()
        swung = (phase / SWING).clip(0, 1)
        # The foot leaves and meets the ground at the ground's own speed, or it would scuff.
        matching = phase + swung * swung * (2 * SWING * swung - 3 * SWING)
        sweep = -2 / (1 - SWING) * matching - (torch.pi * swung).cos()
        waves = (2 * torch.pi * clock + self._angles).sin()
        height = lift(phase)
        shapes = torch.cat([waves, height, sweep, (2 * height[..., :1]).clamp(max=1)], dim=-1)
        return GaitPhase(*(gate * shapes).split(1, dim=-1))

    def gain_schedule(self, speed: Tensor) -> Tensor:
        """Return 1 at a walk, and ever more as the speed asked becomes a run."""
        return 1 + (speed / self._run_speed).square().square()

    def target_velocity(
        self, command: Tensor, drift: Tensor, gain_schedule: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the velocity wanted of each hip and the turning rate, given the lasting errors."""
        integral_gain = (self._integral_gain * drift / gain_schedule.sqrt()).clamp(-0.25, 0.25)
        velocity, turn = (command - integral_gain).split([2, 1], dim=-1)
        return velocity + turn * self._turning, turn

    def open_loop(self, phase: GaitPhase, gate: Tensor, wanted: Tensor) -> tuple[Tensor, ...]:
        """Return each foot's displacement, level and up, and then the rate of each."""
        stride = wanted * self._stride
        level = stride * phase.sweep
        if self._has_bipeds:
            # To walk, the stance nears a usual width. A side step widens it, to part the feet.
            level = level + self._outward * (stride.abs() + gate * self._inset)
        level_rate = stride * ((phase.next_sweep - phase.sweep) / self._step)
        return (
            level,
            self._lift * phase.lift,
            level_rate,
            self._lift_rate * (phase.next_lift - phase.lift),
        )

    def twist(self, phase: GaitPhase, turn: Tensor) -> Tensor:
        """Return how far each sole turns about the vertical."""
        return self._twist * turn * phase.sweep

    def disturbances(
        self, lean: Tensor, excess: Tensor, gain_schedule: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the slope and the push: the lasting lean and the excess beyond a stride's own."""
        sensed = torch.cat([lean, excess], dim=-1)
        deadbands = self._deadbands * gain_schedule
        return (sensed - sensed.clamp(-deadbands, deadbands)).split(2, dim=-1)

    def stance(self, slope: Tensor) -> Tensor:
        """Return each foot's place at rest. On a slope it is downhill, under the weight."""
        return self._straddle + self._downhill * slope

    def slant(self, centre: Tensor, slope: Tensor) -> Tensor:
        """Return the ground's level force for each unit of its push, from the feet's `centre`."""
        return self._slant * centre + self._upright * slope

    def feedback(
        self, up: Tensor, down: Tensor, gate: Tensor, balance: Balance, foot: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return what is added to each foot's place, level and up, and its sole's roll and pitch.

        `up` and `down` say how far it is in the air and planted. `foot` is from the centre of mass.
        """
        responses = torch.cat(balance, dim=-1) @ self._responses
        stance, swing, planted, lifted = responses.split([2, 2, 4, 4], dim=-1)
        level = (gate * down * stance + up * swing).clamp(-0.4, 0.4)
        slope, sole = (down * planted + up * lifted).split(2, dim=-1)
        return level, (slope * foot).sum(-1, keepdim=True), sole


def _responses(gains: Gains, balance: Balance) -> list[Tensor]:
    """Return a foot's level shift in stance and in swing, and for each a slope and a sole's turn.

    All are linear in `balance`, so the responses to unit vectors are a matrix that gives them.
    """
    stance = (
        gains.stance_offset * balance.offset
        + gains.stance_lean * balance.lean
        + gains.stance_excess * balance.excess
    )
    swing = (
        gains.swing_support * balance.support
        + gains.swing_lean * balance.lean
        + gains.swing_rate * balance.lean_rate
        + gains.swing_excess * balance.excess
        + gains.swing_drift * balance.drift
        + gains.capture_gain * balance.push
    )
    planted = gains.sole_lean * balance.lean + gains.sole_excess * balance.excess
    planted = SOLE * quarter_turn(planted)
    lifted = SOLE * quarter_turn(gains.sole_level * balance.lean)
    return [
        stance,
        swing,
        -gains.righting * balance.lean,
        planted,
        gains.level * balance.lean,
        lifted,
    ]
