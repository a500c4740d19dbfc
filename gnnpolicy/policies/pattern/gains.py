"""The gains of the stepping pattern and of its balance feedback, for two legs and for more.

Units and mirrors are those of `LegModel`. A pair of gains is for forward and for outward.
"""

from dataclasses import dataclass, fields, replace
from typing import Generic, TypeVar

import torch
from torch import Tensor

from gnnpolicy.policies.pattern.legs import PatternLegs

_NEVER = 1e3
Gain = TypeVar("Gain")
"""In the tables, it is `Tabled`. From `gains_of`, a tensor."""
Tabled = float | tuple[float, float]


@dataclass(frozen=True)
class Gains(Generic[Gain]):
    """How the feet answer the command and the trunk. `excess` is speed beyond that asked."""

    lift: Gain
    """How high a foot rises."""
    feedforward: Gain
    """The share of a servo's lag that is made up for in advance."""
    stride: Gain
    """A factor on the step length that would give the velocity asked."""
    integral_gain: Gain
    """How much further it strides for a lasting error: of velocity, and of turning rate."""
    strut: Gain
    """How far the ground's force is taken to point at the centre of mass, and not straight up."""
    level: Gain
    """How far a swinging foot keeps its height when the trunk leans."""
    righting: Gain
    """How far a planted foot pushes down on the side that the trunk leans to."""

    # A swinging foot's level shift, for a unit of each field of `Balance`.
    swing_lean: Gain
    swing_rate: Gain
    swing_excess: Gain
    swing_drift: Gain
    swing_support: Gain
    capture_gain: Gain
    """That for a push."""

    # The same for a planted foot.
    stance_offset: Gain
    stance_lean: Gain
    stance_excess: Gain

    # A planted sole's roll and pitch.
    sole_lean: Gain
    sole_excess: Gain
    sole_level: Gain
    """A swinging sole's, for a unit of lean."""
    twist: Gain
    """A factor on the turn of a sole about the vertical that would give the turning rate asked."""

    slope_deadband: Gain
    """A lasting lean beyond this is taken for the slope of the ground."""
    push_deadband: Gain
    """An excess beyond this is taken for a push. It makes a standing robot step."""
    run_speed: Gain
    """A faster command is a run, which pitches and surges. The deadbands then widen."""


MANY_LEGS: Gains[Tabled] = Gains(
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
    swing_support=0.0,
    capture_gain=0.5,
    stance_offset=0.0,
    stance_lean=0.0,
    stance_excess=0.0,
    sole_lean=0.0,
    sole_excess=0.0,
    sole_level=0.0,
    twist=0.0,
    slope_deadband=0.04,
    push_deadband=0.12,
    run_speed=0.45,
)
# These come from a random search on generated bipeds.
TWO_LEGS: Gains[Tabled] = Gains(
    lift=0.18,
    feedforward=0.96,
    stride=(0.86, 0.8),
    integral_gain=(0.0, 1.0),
    strut=1.0,
    level=0.92,
    righting=0.0,
    swing_lean=(1.0, 0.95),
    swing_rate=(0.16, 0.23),
    swing_excess=(0.65, 1.14),
    swing_drift=(0.13, 0.32),
    swing_support=(-0.54, -0.3),
    capture_gain=0.0,
    stance_offset=(0.88, 0.74),
    stance_lean=(-1.15, -0.73),
    stance_excess=(0.14, 0.11),
    sole_lean=(0.87, 0.43),
    sole_excess=(0.31, 0.24),
    sole_level=(-0.83, -0.35),
    twist=1.07,
    slope_deadband=_NEVER,
    push_deadband=_NEVER,
    run_speed=_NEVER,
)


def gains_of(legs: PatternLegs) -> Gains[Tensor]:
    """Return each leg's gains, `[legs, sims or 1, 2]`. A single gain is there twice."""

    def by_leg(name: str) -> Tensor:
        on_two = legs.step.new_tensor(getattr(TWO_LEGS, name)).expand(2)
        on_many = legs.step.new_tensor(getattr(MANY_LEGS, name)).expand(2)
        return torch.where(legs.is_biped[:, None, None], on_two, on_many)

    gains = Gains(**{item.name: by_leg(item.name) for item in fields(Gains)})
    # Sluggish motors trail a high or long step, which then tips the robot over.
    slowness = torch.where(legs.is_biped[:, None], 0, legs.model.stretch - 1)[..., None] ** 2
    return replace(
        gains,
        lift=gains.lift * (1 - 0.5 * slowness),
        stride=gains.stride * (1 - 0.25 * slowness),
        integral_gain=gains.integral_gain * (1 - slowness * slowness.new_tensor([1, 0.5])),
    )
