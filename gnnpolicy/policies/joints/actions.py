"""How a policy's actions become controls, in training, `Controller` and the export alike."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.robots.body import Body


class ActionMap:
    """From `[actions, sims]` to the controls of the robots' own channels, `[channels, sims]`."""

    counts: list[int]
    """Each robot's number of actions."""

    def __call__(self, action: Tensor, seen: Tensor) -> Tensor:
        raise NotImplementedError


class JointActions(ActionMap):
    """An action for each control channel. From -1 to 1 it spans what that channel may be asked."""

    def __init__(self, bodies: Sequence[Body]) -> None:
        self.counts = [len(body.actions) for body in bodies]
        rows = np.hstack([body.scaling[1:] for body in bodies])
        self._neutral, self._span, self._low, self._high = torch.from_numpy(rows)[..., None]

    def __call__(self, action: Tensor, seen: Tensor) -> Tensor:
        return (self._neutral + self._span * action.clamp(-1, 1)).clamp(self._low, self._high)
