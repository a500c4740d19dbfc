"""The joint graph's action map: an action for each control channel."""

from torch import Tensor

from gnnpolicy.envs.interface import ActionMap, ByEnvironment, Observed
from gnnpolicy.tasks.state import RobotState


class JointActions(ActionMap):
    """From -1 to 1, an action spans what its channel may be asked."""

    def __init__(self, state: RobotState) -> None:
        self._by_env = ByEnvironment(state.action_counts)
        self._neutral = state.constant("body.scaling.neutral")
        self._span = state.constant("body.scaling.span")
        self._low = state.constant("body.scaling.low")
        self._high = state.constant("body.scaling.high")

    def __call__(self, action: Tensor, observed: Observed) -> Tensor:
        controls = self._neutral + self._span * self._by_env(action).clamp(-1, 1)
        return controls.clamp(self._low, self._high)
