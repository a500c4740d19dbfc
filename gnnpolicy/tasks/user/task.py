"""`Task`, which users subclass, and the adapter that runs one among the built-in tasks."""

import copy
from collections.abc import Callable
from functools import cache
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from gnnpolicy.config.task import TaskConfig
from gnnpolicy.config.usercode import USER_PREFIX
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask, Terms
from gnnpolicy.tasks.user.state import State, numpy_view, per_simulation


class Task:
    """Reward, ending and reset, for many simulations of one body at once, in numpy.

    Subclass it and write `reward`. Keep what changes during an episode in `state.memory`, which is
    checkpointed, and not on the task.
    """

    def __init__(self, body: Body, config: TaskConfig, dt: float) -> None:
        self.body = body
        self.config = config
        """The `task` settings."""
        self.dt = dt
        """Seconds between actions."""

    def reward(self, state: State) -> np.ndarray:
        """Return the reward for the step just taken, `[sims]`."""
        raise Error(f"The task {type(self).__name__} has no reward. Give it `reward(self, state)`.")

    def ended(self, state: State) -> np.ndarray:
        """Return which simulations have failed or finished, `[sims]`. Time limits are not this."""
        return np.zeros(state.sims, dtype=bool)

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        """Vary the start of the simulations `sims`, which have just been put in the home pose."""
        tensors = state._state
        tensors.simulation.changed()  # a subclass may have written to `qpos` already
        TensorTask.randomize_start(tensors.robot_tasks[0], tensors, np.asarray(sims), rng)


class NumpyTask(TensorTask):
    """Calls a user's `Task` for one robot at a time."""

    is_batched = False
    user_class: ClassVar[type[Task]]

    def __init__(self, body: Body, config: TaskConfig, dt: float) -> None:
        super().__init__(body, config, dt)
        self.user_task = self.user_class(body, config, self.dt)

    def with_body(self, body: Body) -> Self:
        task = super().with_body(body)
        task.user_task = copy.copy(self.user_task)
        task.user_task.body = body
        return task

    def update_memory(self, state: RobotState) -> None:
        # The user's `reward` is where memory is written, so it runs before `ended` reads that.
        self._reward = self._call(self.user_task.reward, "reward", float, state)

    def reward_terms(self) -> Terms:
        return {"task": (1.0, lambda state: self._reward)}

    def terminated(self, state: RobotState) -> Tensor:
        return self._call(self.user_task.ended, "ended", bool, state)

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        with numpy_view(state) as view:
            self.user_task.reset(view, env_ids, rng)
        state.simulation.changed()

    def _call(
        self, method: Callable[[State], np.ndarray], name: str, dtype: type, state: RobotState
    ) -> Tensor:
        with numpy_view(state) as view:
            values = method(view)
        return per_simulation(f"{self.user_class.__name__}.{name}", values, state, dtype)


@cache
def adapted(user_class: type[Task]) -> type[TensorTask]:
    """Return the kind of task that runs a user's class.

    A run stores its name. The prefix keeps a user's task from passing for one of ours.
    """
    members = {"user_class": user_class, "name": USER_PREFIX + user_class.__name__}
    return type(user_class.__name__, (NumpyTask,), members)
