"""The joint graph's action map: an action for each control channel."""

import torch
from torch import Tensor

from gnnpolicy.envs.interface import ActionMap, ByEnvironment, Observed
from gnnpolicy.tasks.state import RobotState


class JointActions(ActionMap):
    """From -1 to 1, an action spans what its channel may be asked."""

    def __init__(self, state: RobotState) -> None:
        self._robots = len(state.action_counts)
        columns = torch.arange(max(state.action_counts))
        self._is_real = columns < torch.tensor(state.action_counts)[:, None]
        self._by_env = ByEnvironment(state.action_counts)
        self._neutral = state.constant("body.scaling.neutral")
        self._span = state.constant("body.scaling.span")
        self._low = state.constant("body.scaling.low")
        self._high = state.constant("body.scaling.high")

    def __call__(self, action: Tensor, observed: Observed) -> Tensor:
        controls = self._neutral + self._span * self._by_env(action).clamp(-1, 1)
        return controls.clamp(self._low, self._high)

    def action_for(self, controls: Tensor) -> Tensor:
        action = ((controls - self._neutral) / self._span).nan_to_num().clamp(-1, 1)
        return action.float().unflatten(0, (self._robots, -1)).mT[self._is_real]
