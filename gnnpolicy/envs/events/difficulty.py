"""`Difficulty`: the levels of each environment, which scale pushes, ground, delay and speed."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.events.event import Event
from gnnpolicy.envs.events.pushes import Pushes
from gnnpolicy.tasks.state import RobotState

_LEVEL_STEP = 0.1


class Difficulty(Event):
    """A level rises after a whole episode, and sinks after a fall, between 0 and 1.

    So each environment settles where its robot falls half of the time, and training spends its
    steps on what the robot cannot yet do. Pushes and stairs have levels of their own. Else a robot
    that is easily pushed over would never meet a high step, and one that falls in a sprint would
    never be pushed hard.
    """

    def __init__(self, state: RobotState, first_level: float, pushes: Pushes | None) -> None:
        self._state = state
        self._pushes = pushes
        state.episodes.set_levels(first_level)

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        episodes = self._state.episodes
        index = self._state.tensor(env_ids)
        fell = episodes.terminated[index]
        change = torch.where(fell, -_LEVEL_STEP, _LEVEL_STEP)
        change *= episodes.steps[index] > 0
        on_stairs = episodes.on_stairs[index]
        staggered = torch.zeros_like(fell)
        if self._pushes:
            staggered = self._state.tensor(self._pushes.is_staggering()[env_ids])
        # A fall lowers only the level of its cause.
        _shift(episodes.level, index, change * (~on_stairs & ~(fell & staggered)))
        _shift(episodes.push_level, index, change * (~on_stairs & (~fell | staggered)))
        _shift(episodes.stair_level, index, change * on_stairs)


def _shift(level: Tensor, index: Tensor, change: Tensor) -> None:
    level[index] = (level[index] + change).clamp(0, 1)
