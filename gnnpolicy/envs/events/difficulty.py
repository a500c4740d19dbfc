"""`Difficulty`: the levels of each environment, which scale pushes, ground, delay and speed."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.events.event import Event
from gnnpolicy.tasks.state import RobotState

_LEVEL_STEP = 0.1


class Difficulty(Event):
    """A level rises after a whole episode, and sinks after a fall, between 0 and 1.

    So each environment settles where its robot falls half of the time, and training spends its
    steps on what the robot cannot yet do. Stairs have a level of their own. Else a robot that is
    easily pushed over would never meet a high step.
    """

    def __init__(self, state: RobotState, first_level: float) -> None:
        self._state = state
        state.episodes.level.fill_(first_level)
        state.episodes.stair_level.fill_(first_level)

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        episodes = self._state.episodes
        index = self._state.tensor(env_ids)
        change = torch.where(episodes.terminated[index], -_LEVEL_STEP, _LEVEL_STEP)
        change *= episodes.steps[index] > 0
        on_stairs = episodes.on_stairs[index]
        _shift(episodes.level, index, change * ~on_stairs)
        _shift(episodes.stair_level, index, change * on_stairs)


def _shift(level: Tensor, index: Tensor, change: Tensor) -> None:
    level[index] = (level[index] + change).clamp(0, 1)
