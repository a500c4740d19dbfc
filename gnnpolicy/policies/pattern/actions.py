"""From where the feet should go to the servos' targets."""

import torch
from torch import Tensor

from gnnpolicy.envs.interface import ActionMap, Observed
from gnnpolicy.policies.pattern.gains import gains_of
from gnnpolicy.policies.pattern.legs import PatternLegs
from gnnpolicy.policies.pattern.observation import COLUMNS, foot_scale

_RELAXATION = 0.6  # the share of a correction that is made: all of it overshoots at a straight knee
_FURTHEST = 1.5  # rad, that a target is from rest
_VELOCITY_AND_LOAD = slice(COLUMNS["pattern_velocity"].start, COLUMNS["load"].stop)


class PatternActions(ActionMap):
    """An action moves a foot away from the stepping pattern.

    With J and H the foot's Jacobian and Hessian at home, a turn dq of the joints moves it by
    x = J dq + dq' H dq / 2. That is solved for dq by two relaxed fixed-point iterations, which
    start from the linear solution.
    """

    def __init__(self, legs: PatternLegs) -> None:
        self._legs = legs
        self._scale = foot_scale(legs)
        model = legs.model
        inverse = model.inverse[..., :3]
        self._relaxed_inverse = _RELAXATION / 2 * inverse
        # A target leads its joint by the servo's lag, and by how far the load will turn it back.
        for_lag = (gains_of(legs).feedforward[..., :1] * model.lag)[..., None] * inverse
        for_load = -model.give[..., None] * model.jacobian.mT
        self._feedforward = torch.cat([for_lag, for_load], dim=-1)
        self._rest = model.rest[..., None]
        self._low = (model.rest - _FURTHEST).clamp(model.low, model.high)[..., None]
        self._high = (model.rest + _FURTHEST).clamp(model.low, model.high)[..., None]

    def __call__(self, action: Tensor, observed: Observed) -> Tensor:
        legs = self._legs
        features = observed.features
        foot = features[..., COLUMNS["pattern"]] + self._scale * legs.by_slot(action)
        dq_linear = legs.model.inverse @ foot[..., None]
        first = self._correction(dq_linear)
        dq = dq_linear - (1 - _RELAXATION) * first - self._correction(dq_linear - first)
        target = self._rest + dq + self._feedforward @ features[..., _VELOCITY_AND_LOAD, None]
        return legs.controls(target.clamp(self._low, self._high)[..., 0])

    def _correction(self, dq: Tensor) -> Tensor:
        """Return how far to turn the joints back, since a foot moves along a curve."""
        return self._relaxed_inverse @ (self._legs.jacobian_change(dq) @ dq)
