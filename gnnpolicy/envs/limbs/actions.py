"""From where the feet should go to the servos' targets."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.actions import ActionMap
from gnnpolicy.envs.limbs.legs import Legs, times
from gnnpolicy.envs.limbs.observation import COLUMNS, foot_scale
from gnnpolicy.envs.limbs.pattern import gains_of
from gnnpolicy.robots.leg_model import JOINTS
from gnnpolicy.tasks.gait import LimbWalk


class LimbActions(ActionMap):
    """An action moves a foot away from the stepping pattern. Joints outside the legs are held.

    A torque motor's channel gets its joint's target, which a PD loop must turn into a torque.
    """

    def __init__(self, tasks: Sequence[LimbWalk], legs: Legs) -> None:
        self._legs, self._scale, self._lead = legs, foot_scale(legs), gains_of(legs).lead[..., :1]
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
        legs, model = self._legs, self._legs.model
        pattern, velocity, load = (
            seen[..., COLUMNS[name]] for name in ("pattern", "pattern_velocity", "load")
        )
        inverse = model.inverse[..., :3]
        turned = straight = times(model.inverse, pattern + self._scale * legs.by_leg(action))
        for _ in range(2):  # relaxed, since a full step overshoots at a nearly straight knee
            curved = times(legs.bend(turned), turned) / 2
            turned = turned.lerp(straight - times(inverse, curved), 0.6)
        lead = self._lead * model.lag * times(inverse, velocity)
        sag = model.give * times(model.jacobian.mT, load)
        target = (model.rest + (turned + lead - sag).clamp(-1.5, 1.5)).clamp(model.low, model.high)
        by_joint = target.transpose(1, 2).flatten(0, 1)
        return self._offset + self._slope * by_joint[self._source]
