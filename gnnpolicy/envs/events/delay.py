"""`Delay`: the time that controls take to reach the motors."""

import math

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.task import TaskConfig
from gnnpolicy.envs.events.event import Event
from gnnpolicy.tasks.state import RobotState

_AT_LOWEST_LEVEL = 0.4  # of the random delay


class Delay(Event):
    """Holds controls back by `task.latency`, and by up to `task.random.delay` more."""

    def __init__(self, state: RobotState, config: TaskConfig) -> None:
        self._state = state
        self._config = config
        shortest_dt = min(task.dt for task in state.robot_tasks)
        longest = math.ceil((config.latency + config.random.delay) / shortest_dt)
        self._ages = state.tensor(np.arange(longest + 1.0))
        channels = max(len(task.body.actions) for task in state.robot_tasks)
        self.history = state.tensor(np.zeros((state.num_envs, longest + 1, channels)))
        """The latest controls, newest first."""
        self.delay_steps = state.tensor(np.zeros(state.num_envs))
        """Each environment's delay, in control steps."""

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        state = self._state
        index = state.tensor(env_ids)
        drawn = state.tensor(rng.uniform(0, self._config.random.delay, len(env_ids)))
        share = _AT_LOWEST_LEVEL + (1 - _AT_LOWEST_LEVEL) * state.episodes.level[index]
        steps = (self._config.latency + share * drawn) / state.constant("dt")[index]
        has_played = state.episodes.steps[index] > 0
        keeps = has_played & (not self._config.random.redraw)
        self.delay_steps[index] = torch.where(keeps, self.delay_steps[index], steps)
        # As if the home pose had been asked for all along.
        self.history[index] = state.constant("body.scaling.neutral")[index, None]

    def before_step(self, controls: Tensor, rng: np.random.Generator) -> Tensor:
        self.history.copy_(torch.cat([controls[:, None], self.history[:, :-1]], dim=1))
        # A delay between two whole steps mixes their controls.
        weights = (1 - (self.delay_steps[:, None] - self._ages).abs()).clamp(min=0)
        return (weights[..., None] * self.history).sum(dim=1)

    def buffers(self) -> dict[str, Tensor]:
        return {"delayed_controls": self.history, "delay": self.delay_steps}
