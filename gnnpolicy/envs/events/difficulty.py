"""`Difficulty`: the levels of each environment, which scale pushes, ground, delay and speed."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.events.event import Event
from gnnpolicy.envs.events.pushes import Pushes
from gnnpolicy.tasks.state import RobotState

_LEVEL_STEP = 0.1
_STUCK = 0.7  # of the distance asked: a robot that makes less on stairs has failed at them


class Difficulty(Event):
    """A level rises after a whole episode, and sinks after a fall, between 0 and 1.

    So each environment settles where its robot falls half of the time, and training spends its
    steps on what the robot cannot yet do. Pushes and stairs have levels of their own. Else a robot
    that is easily pushed over would never meet a high step, and one that falls in a sprint would
    never be pushed hard. Stairs must also be climbed, since standing before them is safe.
    """

    def __init__(self, state: RobotState, first_level: float, pushes: Pushes | None) -> None:
        self._state = state
        self._pushes = pushes
        state.episodes.set_levels(first_level)
        self._progress = torch.zeros(state.num_envs, 2)
        """The sums of the speeds made and asked in this episode."""

    def after_step(self) -> None:
        speeds = self._state.for_each_task(lambda task, part: task.progress(part))
        self._progress += speeds.nan_to_num()

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        episodes = self._state.episodes
        index = self._state.tensor(env_ids)
        fell = episodes.terminated[index]
        on_stairs = episodes.on_stairs[index]
        made, asked = self._progress[index].unbind(dim=1)
        self._progress[index] = 0.0
        is_stuck = on_stairs & (made < _STUCK * asked)
        change = torch.where(fell | is_stuck, -_LEVEL_STEP, _LEVEL_STEP)
        change *= episodes.steps[index] > 0
        staggered = torch.zeros_like(fell)
        if self._pushes:
            staggered = self._state.tensor(self._pushes.is_staggering()[env_ids])
        # A fall lowers only the level of its cause.
        _shift(episodes.level, index, change * (~on_stairs & ~(fell & staggered)))
        _shift(episodes.push_level, index, change * (~on_stairs & (~fell | staggered)))
        _shift(episodes.stair_level, index, change * on_stairs)

    def buffers(self) -> dict[str, Tensor]:
        return {"stair_progress": self._progress}


def _shift(level: Tensor, index: Tensor, change: Tensor) -> None:
    level[index] = (level[index] + change).clamp(0, 1)
