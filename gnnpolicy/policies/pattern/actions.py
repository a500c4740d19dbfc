"""From where the feet should go to the servos' targets."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.policies.joints.actions import ActionMap
from gnnpolicy.policies.pattern.gait_generator import gains_of
from gnnpolicy.policies.pattern.legs import Legs
from gnnpolicy.policies.pattern.observation import COLUMNS, foot_scale
from gnnpolicy.robots.legs.leg_model import JOINTS
from gnnpolicy.tasks.gait import LimbWalk

_RELAXED = 0.6  # the share of a correction that is made: all of it overshoots at a straight knee
_FURTHEST = 1.5  # that a target is from rest
_VELOCITY_AND_LOAD = slice(COLUMNS["pattern_velocity"].start, COLUMNS["load"].stop)


class LimbActions(ActionMap):
    """An action moves a foot away from the stepping pattern. Joints outside the legs are held.

    A torque motor's channel gets its joint's target, which a PD loop must turn into a torque.
    """

    def __init__(self, tasks: Sequence[LimbWalk], legs: Legs) -> None:
        self._legs, self._scale, model = legs, foot_scale(legs), legs.model
        inverse = model.inverse[..., :3]
        self._correcting = _RELAXED / 2 * inverse
        # A target leads its joint by the servo's lag, and by how far the load will turn it back.
        lead = (gains_of(legs).lead[..., :1] * model.lag)[..., None] * inverse
        self._leading = torch.cat([lead, -model.give[..., None] * model.jacobian.mT], dim=-1)
        self._rest, self._low, self._high = (
            x[..., None]
            for x in (
                model.rest,
                (model.rest - _FURTHEST).clamp(model.low, model.high),
                (model.rest + _FURTHEST).clamp(model.low, model.high),
            )
        )
        self.counts = torch.bincount(legs.graph.action_group).tolist()
        sims, first, wiring = legs.model.side.shape[1], 0, []
        for task in tasks:
            source, slope, offset = task.wiring
            wiring.append((source + first, slope, np.broadcast_to(offset, (len(offset), sims))))
            first += JOINTS * len(task.feet)
        self._source, self._slope, self._offset = (
            torch.from_numpy(np.concatenate(parts)) for parts in zip(*wiring, strict=True)
        )

    def __call__(self, action: Tensor, seen: Tensor) -> Tensor:
        legs = self._legs
        foot = seen[..., COLUMNS["pattern"]] + self._scale * legs.by_leg(action)
        straight = legs.model.inverse @ foot[..., None]
        first = self._correction(straight)
        turned = straight - (1 - _RELAXED) * first - self._correction(straight - first)
        target = self._rest + turned + self._leading @ seen[..., _VELOCITY_AND_LOAD, None]
        by_joint = target.clamp(self._low, self._high).transpose(1, 2).reshape(-1, seen.shape[1])
        return self._offset + self._slope * by_joint.index_select(0, self._source)

    def _correction(self, turned: Tensor) -> Tensor:
        """Return how far to turn the joints back, since a foot moves along a curve."""
        return self._correcting @ (self._legs.bend(turned) @ turned)
