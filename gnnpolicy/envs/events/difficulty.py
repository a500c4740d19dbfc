"""`Difficulty`: one level for each environment, which scales pushes, ground, delay and speed."""

import numpy as np
import torch

from gnnpolicy.envs.events.event import Event
from gnnpolicy.tasks.state import RobotState

_LEVEL_STEP = 0.1


class Difficulty(Event):
    """`episodes.level` rises after a whole episode, and sinks after a fall, between 0 and 1.

    So each environment settles where its robot falls half of the time, and training spends its
    steps on what the robot cannot yet do.
    """

    def __init__(self, state: RobotState, first_level: float) -> None:
        self._state = state
        state.episodes.level.fill_(first_level)

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        episodes = self._state.episodes
        index = self._state.tensor(env_ids)
        change = torch.where(episodes.terminated[index], -_LEVEL_STEP, _LEVEL_STEP)
        has_played = episodes.steps[index] > 0
        episodes.level[index] = (episodes.level[index] + change * has_played).clamp(0, 1)
