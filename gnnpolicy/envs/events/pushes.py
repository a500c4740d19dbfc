"""`Pushes`: a sudden level velocity of the root, now and then."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.task import RandomConfig
from gnnpolicy.envs.events.event import Event
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask, random_pushes

SECONDS_PER_PUSH = 2.0
_ON_STAIRS = 0.3  # of a push on other ground
_STAGGER_SECONDS = 1.2
_STAGGERING_PUSH = 0.25  # of the largest: it sets `episodes.stagger` to 1
_MOST_STAGGER = 1.7
_FADING_TIME = 3.0  # in sqrt(h/g), for the stagger to sink by 1


def largest_push(body: Body, config: RandomConfig) -> float:
    """Return it in m/s."""
    scaled = config.shove * body.pace / (3 if len(body.legs) == 2 else 1)
    return max(config.push, scaled)


class Pushes(Event):
    """Each environment is pushed about once in `SECONDS_PER_PUSH`."""

    def __init__(self, state: RobotState, config: RandomConfig) -> None:
        self._state = state
        self._config = config
        self._dt = state.constant("dt").numpy()
        self.seconds_since = np.full(state.num_envs, np.inf)
        """Since each environment's last push in this episode."""

    def before_step(self, controls: Tensor, rng: np.random.Generator) -> Tensor:
        state = self._state
        episodes = state.episodes
        self.seconds_since += self._dt
        episodes.stagger.sub_(state.stacked(_fading)).clamp_(min=0)
        env_ids = np.flatnonzero(rng.random(len(self._dt)) < self._dt / SECONDS_PER_PUSH)
        if len(env_ids):
            at_top_level = state.stacked(_largest_push, self._config)
            largest = at_top_level * episodes.push_level
            largest = torch.where(episodes.on_stairs, _ON_STAIRS * largest, largest)
            # With a curriculum the largest push is at the robot's limit, where it learns most.
            skew = 2.0 if self._config.curriculum else 1.0
            pushes = random_pushes(largest.numpy()[env_ids], rng, skew)
            state.push(env_ids, pushes)
            self.seconds_since[env_ids] = 0.0
            index = state.tensor(env_ids)
            stagger = state.tensor(pushes).norm(dim=1) / (_STAGGERING_PUSH * at_top_level[index])
            episodes.stagger[index] = (episodes.stagger[index] + stagger).clamp(max=_MOST_STAGGER)
        return controls

    def is_staggering(self) -> np.ndarray:
        """Return where the last push is so recent that a fall now is put down to it."""
        return self.seconds_since < _STAGGER_SECONDS

    def place(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        self.seconds_since[env_ids] = np.inf
        self._state.episodes.stagger[self._state.tensor(env_ids)] = 0.0

    def buffers(self) -> dict[str, Tensor]:
        return {"seconds_since_push": torch.from_numpy(self.seconds_since)}


def _largest_push(task: TensorTask, config: RandomConfig) -> float:
    return largest_push(task.body, config)


def _fading(task: TensorTask) -> float:
    """By how much the stagger sinks in a control step."""
    return task.dt * task.body.pace / (_FADING_TIME * task.body.height)
