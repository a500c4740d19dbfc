"""The stepping pattern that a limb policy's actions are added to, with simple balance feedback.

Units and mirrors are those of `LegModel`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gnnpolicy.policies.pattern.gains import Gains, gains_of
from gnnpolicy.policies.pattern.legs import PatternLegs, quarter_turn
from gnnpolicy.robots.legs.leg_model import SOLE
from gnnpolicy.tasks.walking.stride import SWING, lift

_LARGEST_TRIM = 0.25  # of a command, for a lasting error
_LARGEST_SHIFT = 0.4  # of a foot, by the feedback
_BIPED_HALF_WIDTH = 0.16  # of the stance that a walking biped nears
_BIPED_NARROWING = 0.6  # the share of the way to that width that it goes
_LOWEST_STANCE = 0.2  # bounds the slant of the ground's force under a low robot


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


class FootPath(NamedTuple):
    """A foot's displacement from home, `[legs, sims, 2]` level and `[legs, sims, 1]` up."""

    level: Tensor
    lift: Tensor
    level_rate: Tensor
    lift_rate: Tensor


class Feedback(NamedTuple):
    """What the balance feedback adds to a foot's path."""

    level: Tensor
    lift: Tensor
    sole: Tensor
    """Its roll and pitch, `[legs, sims, 2]`."""


class GaitGenerator:
    """The pattern of some legs.

    On one robot a torch call costs more than its arithmetic, so all constants are computed once.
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
        self._inset = _BIPED_NARROWING * (_BIPED_HALF_WIDTH - model.place[..., 1:2])
        self._slant = gains.strut / model.place[..., 2:].clamp(max=-_LOWEST_STANCE)
        self._downhill = -model.place[..., 2:]
        self._upright = gains.strut - 1
        self._straddle = ~is_biped * offset.new_tensor([0.0, straddle])
        self._run_speed = gains.run_speed[..., :1]
        self._deadbands = torch.cat([gains.slope_deadband, gains.push_deadband], dim=-1)
        # The feedback is linear, so its responses to unit vectors are a matrix that gives it.
        identity = torch.eye(2 * len(Balance._fields))
        unit_vectors = Balance(*identity.split(2, dim=-1))
        self._responses = torch.cat(_responses(gains, unit_vectors), dim=-1)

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
        trim = self._integral_gain * drift / gain_schedule.sqrt()
        trimmed = command - trim.clamp(-_LARGEST_TRIM, _LARGEST_TRIM)
        velocity, turn = trimmed.split([2, 1], dim=-1)
        return velocity + turn * self._turning, turn

    def open_loop(self, phase: GaitPhase, gate: Tensor, hip_velocity: Tensor) -> FootPath:
        """Return where each foot must be to carry its hip at that velocity."""
        stride = hip_velocity * self._stride
        level = stride * phase.sweep
        if self._has_bipeds:
            # To walk, the stance nears a usual width. A side step widens it, to part the feet.
            level = level + self._outward * (stride.abs() + gate * self._inset)
        level_rate = stride * ((phase.next_sweep - phase.sweep) / self._step)
        lift_rate = self._lift_rate * (phase.next_lift - phase.lift)
        return FootPath(level, self._lift * phase.lift, level_rate, lift_rate)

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
        self, airborne: Tensor, planted: Tensor, gate: Tensor, balance: Balance, foot: Tensor
    ) -> Feedback:
        """Return the responses of stance and of swing, mixed by how far each foot is in either.

        `foot` is its level place from the centre of mass. The feet's plane is tilted about that.
        """
        responses = torch.cat(balance, dim=-1) @ self._responses
        stance, swing, stance_turns, swing_turns = responses.split([2, 2, 4, 4], dim=-1)
        shift = gate * planted * stance + airborne * swing
        tilt, sole = (planted * stance_turns + airborne * swing_turns).split(2, dim=-1)
        return Feedback(
            level=shift.clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT),
            lift=(tilt * foot).sum(-1, keepdim=True),
            sole=sole,
        )


def _responses(gains: Gains[Tensor], balance: Balance) -> list[Tensor]:
    """Return a foot's level shift in stance and in swing, and for each a tilt and a sole's turn."""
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
    stance_tilt = -gains.righting * balance.lean
    sole_response = gains.sole_lean * balance.lean + gains.sole_excess * balance.excess
    stance_sole = SOLE * quarter_turn(sole_response)
    swing_tilt = gains.level * balance.lean
    swing_sole = SOLE * quarter_turn(gains.sole_level * balance.lean)
    return [stance, swing, stance_tilt, stance_sole, swing_tilt, swing_sole]
