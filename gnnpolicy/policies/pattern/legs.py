"""`PatternLegs`: the legs' constants, and their kinematics to second order about the stance."""

from dataclasses import fields

import torch
from torch import Tensor

from gnnpolicy.policies.legs import Legs
from gnnpolicy.robots.legs.leg_model import JOINTS, LegModel
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.walking.leg_units import control_period, leg_constant
from gnnpolicy.tasks.walking.stride import PERIOD

_LARGEST_ACTION = 3.0


def quarter_turn(vectors: Tensor) -> Tensor:
    """Return the level part of vectors `[..., 2 or 3]`, turned left by 90 degrees."""
    return torch.stack([-vectors[..., 1], vectors[..., 0]], dim=-1)


class PatternLegs(Legs):
    """Constants are `[legs, sims or 1, ...]`, in the robot's own units."""

    def __init__(self, state: RobotState) -> None:
        super().__init__(state)
        names = [item.name for item in fields(LegModel)]
        self.model = LegModel(**{name: self.constant(leg_constant, name) for name in names})
        self.step = self.robot_constant(control_period)[..., None]
        """The control period."""
        self.period = PERIOD * self.model.stretch[..., None]
        """That of a stride."""
        self._level_mirror = self.mirror[..., :2].contiguous()
        has_several = len(state.robot_tasks) > 1
        self._same_robot = (self.robot[:, None] == self.robot).float() if has_several else None

    def total(self, values: Tensor) -> Tensor:
        """Give each leg the sum over its robot's legs. One robot's legs share a row."""
        if self._same_robot is None:
            return values.sum(0, keepdim=True)
        return (self._same_robot @ values.flatten(1)).view(values.shape)

    def total_level(self, vectors: Tensor) -> Tensor:
        """Do so for level vectors, which each leg has in its own mirror."""
        return self.total(vectors * self._level_mirror) * self._level_mirror

    def jacobian_change(self, dq: Tensor) -> Tensor:
        """Return H dq, `[..., 3, JOINTS]`, for the joints' turn from home, `[..., JOINTS, 1]`."""
        return (self.model.hessian @ dq).view(*dq.shape[:-2], 3, JOINTS)

    def by_slot(self, action: Tensor) -> Tensor:
        return super().by_slot(action).clamp(-_LARGEST_ACTION, _LARGEST_ACTION)
