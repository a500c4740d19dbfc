"""`Reward`: the weighted sum of the tasks' terms and the user's, with a tally of each term."""

import logging
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.errors import Error
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.user.state import numpy_view, per_simulation

_TRIES = 8  # steps without one finite reward, after which the run stops
log = logging.getLogger("gnnpolicy")


class Reward:
    """Computes each term once for all the robots that share a task."""

    def __init__(self, state: RobotState) -> None:
        self._tables = [_TermTable(task, part) for task, part in state.by_task]
        self._has_been_finite = False
        self._broken_steps = 0

    def __call__(self) -> Tensor:
        """Return the reward for the step just taken, `[num_envs]`."""
        rewards = [table.compute() for table in self._tables]
        return rewards[0] if len(rewards) == 1 else torch.cat(rewards)

    @property
    def terms(self) -> list[dict[str, Tensor]]:
        """The last step's weighted terms by name, for each run of robots that share a task."""
        return [dict(zip(table.names, table.values.T, strict=True)) for table in self._tables]

    def tally(self, diverged: np.ndarray) -> None:
        """Add the last step's terms to their sums, except where it diverged."""
        for table in self._tables:
            lost = diverged[table.state.rows]
            values = table.values[table.state.tensor(~lost)] if lost.any() else table.values
            table.sums += values.sum(dim=0)

    def take_sums(self) -> Counter[str]:
        """Return the sum of each term since the last call."""
        sums: Counter[str] = Counter()
        for table in self._tables:
            sums.update(dict(zip(table.names, table.sums.tolist(), strict=True)))
            table.sums.zero_()
        return sums

    def not_finite(self, reward: np.ndarray, diverged: np.ndarray) -> np.ndarray:
        """Return where the reward is not finite. If the physics is sound there, say so."""
        broken = ~np.isfinite(reward)
        self._has_been_finite |= not broken.all()
        if (broken & ~diverged).any():
            self._broken_steps += 1
            cause = (
                f"{self._culprit(int(np.argmax(broken & ~diverged)))} is not finite, though the "
                "simulation is sound. Look in it for a division by zero, or a root or logarithm "
                "of a negative number."
            )
            if self._broken_steps >= _TRIES and not self._has_been_finite:
                raise Error(cause)
            if self._broken_steps == 1:
                log.warning("%s Such episodes end, and count as diverged.", cause)
        return broken

    def _culprit(self, env_id: int) -> str:
        table = next(table for table in self._tables if env_id < table.state.rows.stop)
        values = table.values[env_id - table.state.rows.start].tolist()
        for name, value in zip(table.names, values, strict=True):
            if name in table.task.user_rewards and not np.isfinite(value):
                return f"Your term {name}"
        return f"{type(table.task).__name__}.reward"


class _TermTable:
    """The terms of robots that share a task. A term that no robot weights is left out."""

    def __init__(self, task: TensorTask, state: RobotState) -> None:
        self.task = task
        self.state = state
        all_terms = [robot_task.reward_terms() for robot_task in state.robot_tasks]
        self._built_in = tuple(
            name for name in all_terms[0] if any(terms[name][0] for terms in all_terms)
        )
        self._functions = [all_terms[0][name][1] for name in self._built_in]
        for name in task.user_rewards.keys() & set(self._built_in):
            raise Error(f"The task already has a term called {name}. Rename your function.")
        self.names = [*self._built_in, *task.user_rewards]
        self.values = state.tensor(np.zeros((state.num_envs, len(self.names))))
        """The last step's weighted terms, `[num_envs, terms]`."""
        self.sums = self.values.sum(dim=0)

    def compute(self) -> Tensor:
        state = self.state
        columns = [function(state) for function in self._functions]
        columns += [self._user_term(name) for name in self.task.user_rewards]
        if columns:
            self.values = torch.stack(columns, dim=1) * state.stacked(_weights, self._built_in)
        built_in, from_user = self.values.tensor_split([len(self._built_in)], dim=1)
        total = self.task.combine(state, built_in.sum(dim=1))
        return total + from_user.sum(dim=1) if self.task.user_rewards else total

    def _user_term(self, name: str) -> Tensor:
        _, function = self.task.user_rewards[name]
        by_robot = []
        first = self.state.rows.start // self.state.sims
        for robot in range(first, first + len(self.state.robot_tasks)):
            part = self.state.whole.part(robot, robot + 1)
            with numpy_view(part) as view:
                by_robot.append(per_simulation(f"Your term {name}", function(view), part, float))
        return torch.cat(by_robot)


def _weights(task: TensorTask, built_in: tuple[str, ...]) -> np.ndarray:
    terms = task.reward_terms()
    weights = [terms[name][0] for name in built_in]
    return np.array([*weights, *(weight for weight, _ in task.user_rewards.values())], dtype=float)
