"""`Task`, which users subclass, and the adapter that runs one among the built-in tasks."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config import settings
from gnnpolicy.config.schema import MAX_GOAL
from gnnpolicy.config.task import TaskConfig
from gnnpolicy.config.usercode import USER_PREFIX
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import SUCCESSES, TensorTask, Terms, goal_numbers
from gnnpolicy.tasks.user.state import State, numpy_view, per_simulation


class Task:
    """Reward, ending and reset, for many simulations of one body at once, in numpy.

    Subclass it and write `reward`. So that runs repeat and resume, use only `rng` for randomness,
    and keep what changes during an episode in `state.memory`, not on the task.

    Attributes:
        goal_size: set it to the numbers in `state.goal`, which every node reads. At 0, the goal is
            a heading.
        objects: set it to the names of bodies in the scene, which then become nodes of the graph.
        body: the `Body`.
        config: the `task` settings.
        dt: seconds between actions.
    """

    goal_size: ClassVar[int] = 0
    objects: ClassVar[Sequence[str]] = ()

    def __init__(self, body: Body, config: TaskConfig, dt: float) -> None:
        self.body = body
        self.config = config
        self.dt = dt

    def reward(self, state: State) -> np.ndarray:
        """Return the reward for the step just taken, `[sims]`."""
        raise Error(f"The task {type(self).__name__} has no reward. Give it `reward(self, state)`.")

    def ended(self, state: State) -> np.ndarray:
        """Return which simulations have failed or finished, `[sims]`. Time limits are not this."""
        return np.zeros(state.sims, dtype=bool)

    def success(self, state: State) -> np.ndarray | None:
        """Return which episodes have succeeded if they end now, `[sims]`. None keeps no count."""
        return None

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        """Vary the start of the simulations `sims`, which have just been put in the home pose.

        By default it adds noise to the joints. A start that has `ended` is drawn again.
        """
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

    def measures(self, state: RobotState) -> dict[str, Tensor]:
        with numpy_view(state) as view:
            values = self.user_task.success(view)
        if values is None:
            return {}
        return {
            SUCCESSES: per_simulation(f"{self.user_class.__name__}.success", values, state, bool)
        }

    def _call(
        self, method: Callable[[State], np.ndarray], name: str, dtype: type, state: RobotState
    ) -> Tensor:
        with numpy_view(state) as view:
            values = method(view)
        return per_simulation(f"{self.user_class.__name__}.{name}", values, state, dtype)


class HeadingTask(NumpyTask):
    """A user's task that declares no goal. Its first number is then a heading, as for `run`."""

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        super().randomize_start(state, env_ids, rng)
        self._check_goal(state)

    def update_memory(self, state: RobotState) -> None:
        super().update_memory(state)
        self._check_goal(state)

    def _check_goal(self, state: RobotState) -> None:
        if state.episodes.command[:, 1:].any():
            raise Error(
                f"{self.user_class.__name__} writes a goal that it does not declare, so the policy "
                "would read it as a heading. Add a line such as `goal_size = 3` to the class."
            )


class GoalTask(NumpyTask):
    """A user's task with a goal or objects of its own, which the policy sees."""

    def parse_goal(self, goal: Any) -> np.ndarray:
        size = self.goal_size
        numbers = goal_numbers(np.zeros(size) if goal is None else goal, size, f"{size} numbers")
        return np.pad(numbers, (0, max(0, 3 - size)))

    def observed_command(self, state: RobotState) -> Tensor:
        heading = state.heading if self.body.robot.mobile else state.constant("body.home.heading")
        return torch.cat([heading[:, None], state.episodes.command[:, :3], state.tip], dim=1)


@cache
def adapted(user_class: type[Task]) -> type[TensorTask]:
    """Return the kind of task that runs a user's class.

    A run stores its name. The prefix keeps a user's task from passing for one of ours.
    """
    name = user_class.__name__
    size = settings.number(f"{name}.goal_size", user_class.goal_size, int, 0, MAX_GOAL)
    objects = user_class.objects
    members: dict[str, Any] = {"user_class": user_class, "name": USER_PREFIX + name}
    if not size and not objects:
        return type(name, (HeadingTask,), members)
    members["goal_size"] = size
    members["objects"] = (objects,) if isinstance(objects, str) else tuple(dict.fromkeys(objects))
    return type(name, (GoalTask,), members)
