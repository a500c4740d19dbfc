"""`GoalLimits`: keep a goal within what a policy was trained for."""

from typing import Any

import numpy as np
from torch import Tensor

from gnnpolicy.deploy.sample_check import LARGEST
from gnnpolicy.tasks.state import RobotState

_TOLERANCE = 1e-5  # so that a goal at an end of its range is within it in float32 too


class GoalLimits:
    """A box, whose sideways speed and turning rate narrow evenly from a walk to the top speed."""

    def __init__(self, state: RobotState) -> None:
        task = state.robot_tasks[0]
        self._range = task.goal_range
        self._sprint = task.sprint_limits
        self._low, self._high = state.tensor(self._range.clip(-LARGEST, LARGEST))
        if self._sprint:
            self._walking_speed, shares = self._sprint
            self._top_speed = float(self._range[1, 0])
            self._narrowing = state.tensor((1 - shares) / (self._top_speed - self._walking_speed))

    def __call__(self, goal: Tensor) -> tuple[Tensor, Tensor]:
        """Return the nearest goal within the limits, `[3]`, and whether it is the one given."""
        low = self._low
        high = self._high
        if self._sprint:
            excess = goal[:1].clamp(self._walking_speed, self._top_speed) - self._walking_speed
            share = 1 - excess * self._narrowing
            low = low * share
            high = high * share
        command = goal.clamp(low, high)
        return command, (goal - command).abs().sum(dim=0, keepdim=True) <= _TOLERANCE

    def describe(self) -> dict[str, Any]:
        """Return the metadata."""
        if not np.isfinite(self._range).all():
            return {}
        limits = {"low": self._range[0].tolist(), "high": self._range[1].tolist()}
        if self._sprint:
            limits |= {"sprint_from": self._sprint[0], "sprint_shares": self._sprint[1].tolist()}
        return {"command_range": limits}
