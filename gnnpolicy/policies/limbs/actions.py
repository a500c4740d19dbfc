"""From where the feet should go to the servos' targets."""

from torch import Tensor

from gnnpolicy.envs.interface import ActionMap, Observed
from gnnpolicy.policies.legs import bounded
from gnnpolicy.policies.limbs.legs import LimbLegs, times
from gnnpolicy.policies.limbs.observation import PLAN_WIDTHS
from gnnpolicy.policies.limbs.slots import SLOT_WIDTHS
from gnnpolicy.robots.actuators.overshoot import FADE

_RELAXATION = 0.6  # the share of a correction that is made: all of it overshoots at a straight knee
_FURTHEST = 1.5  # rad, that a bone is asked to turn from home
_FEEDFORWARD = 0.85  # the share of a servo's lag that is made up for in advance
_LOOKAHEAD = 0.2  # T: a joint that rushes at a limit counts as being where it will be by then


class LimbActions(ActionMap):
    """An action moves a foot away from the open-loop plan, and adds to its wheel's speed.

    x = J dq + dq' H dq / 2 is solved for the joints' turn dq by two relaxed fixed-point
    iterations, which start from the linear solution.
    """

    def __init__(self, legs: LimbLegs) -> None:
        self._legs = legs
        self._from_displacement = legs.inverse[..., :3]
        self._furthest = _FURTHEST / legs.ratio

    def __call__(self, action: Tensor, observed: Observed) -> Tensor:
        legs = self._legs
        assert observed.reference is not None
        plan = observed.reference[..., : sum(PLAN_WIDTHS)]
        _, planned_velocity, load_share, rolling = plan.split(PLAN_WIDTHS, dim=-1)
        foot, by_slot = legs.foot_target(plan, action)
        dq_linear = times(legs.inverse, foot + legs.stance_shift)
        first = self._correction(dq_linear)
        dq = dq_linear - (1 - _RELAXATION) * first - self._correction(dq_linear - first)
        dq = dq.clamp(-self._furthest, self._furthest)
        # A target leads its joint by the servo's lag, and by how far the weight turns it back.
        for_lag = _FEEDFORWARD * legs.lag * times(self._from_displacement, planned_velocity)
        vertical_lever = legs.jacobian[..., 2, :] + legs.jacobian_change(dq)[..., 2, :]
        for_load = -legs.give * vertical_lever * load_share
        controls = legs.controls(self._within_reach(legs.rest + dq + for_lag + for_load))
        if legs.wheels:
            _, wheel_action, _ = by_slot.split(SLOT_WIDTHS, dim=-1)
            return controls + legs.wheels.controls(rolling, wheel_action)
        return controls

    def _within_reach(self, targets: Tensor) -> Tensor:
        """Clamp targets. One may pass a limit by its overshoot, less as the joint nears that."""
        legs = self._legs
        positions, speeds = legs.joint_state()
        positions = bounded(positions + _LOOKAHEAD * legs.time * speeds)
        below = legs.overshoot * ((positions - legs.low) / FADE).clamp(0, 1)
        above = legs.overshoot * ((legs.high - positions) / FADE).clamp(0, 1)
        return targets.clamp(legs.low - below, legs.high + above)

    def _correction(self, dq: Tensor) -> Tensor:
        """Return how far to turn the joints back, since a foot moves along a curve."""
        curve = times(self._legs.jacobian_change(dq), dq) / 2
        return _RELAXATION * times(self._from_displacement, curve)
