"""`Siblings`: another generated robot in each simulation, of the same plan as its batch's."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gnnpolicy.envs.events.event import Event
from gnnpolicy.errors import Error
from gnnpolicy.robots.generators.named import Kin, kin_of
from gnnpolicy.robots.loading import resolve
from gnnpolicy.tasks.choice import on_another_body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask

FIRST = 1_000_000
LAST = 900_000_000
"""The numbers that are drawn. Training never meets the others, so they can serve for tests."""
Assign = Callable[[np.ndarray, Sequence[TensorTask]], None]


class Siblings(Event):
    """Draws a robot for each simulation, and with some chance a new one for each episode."""

    def __init__(self, state: RobotState, chance: float, assign: Assign) -> None:
        self._state = state
        self._chance = chance
        self._assign = assign
        kins = [kin_for(task) for task in state.robot_tasks]
        self._plans = np.repeat([kin.plan for kin in kins], state.sims)
        self._plan_counts = np.repeat([kin.plans for kin in kins], state.sims)
        self.numbers = np.zeros(state.num_envs, dtype=np.int64)
        """The N of each environment's robot, or 0 before the first draw."""

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        is_due = (self.numbers[env_ids] == 0) | (rng.random(len(env_ids)) < self._chance)
        renewed = env_ids[is_due]
        self.numbers[renewed] = draw_numbers(self._plans[renewed], self._plan_counts[renewed], rng)
        self.restore(renewed)

    def buffers(self) -> dict[str, Tensor]:
        return {"siblings": torch.from_numpy(self.numbers)}

    def restore(self, env_ids: np.ndarray) -> None:
        state = self._state
        tasks = [
            sibling(state.robot_tasks[env_id // state.sims], int(self.numbers[env_id]))
            for env_id in env_ids
        ]
        if tasks:
            self._assign(env_ids, tasks)


def kin_for(task: TensorTask) -> Kin:
    if (kin := kin_of(task.body.name)) is None:
        raise Error(
            f"task.random.siblings needs a generated robot such as robot-0, and "
            f"{task.body.name} is not one. Set it to 0."
        )
    return kin


def draw_numbers(plans: ArrayLike, plan_counts: ArrayLike, rng: np.random.Generator) -> np.ndarray:
    """Return the N of a new robot for each of these plans, whose families have so many plans."""
    counts = np.asarray(plan_counts)
    return rng.integers(FIRST // counts + 1, LAST // counts) * counts + plans


def sibling(task: TensorTask, number: int) -> TensorTask:
    """Return the same task for the robot of this number in its robot's family."""
    return on_another_body(task, resolve(f"{kin_for(task).family}-{number}", task.body.config))
