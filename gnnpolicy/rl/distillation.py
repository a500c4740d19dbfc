"""Distillation: a student imitates a teacher on its own rollouts, and then goes on with PPO.

That is DAgger (Ross et al., 2011). A student that starts at random would only show the teacher
falls, so at first the teacher has a share in each action, which fades out.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.vec_env import Steppable
from gnnpolicy.models.base import Actor
from gnnpolicy.rl.acting import Acting
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.rl.robot_collector import RobotCollector
from gnnpolicy.rl.storage import Rollout
from gnnpolicy.rl.teacher import Teacher
from gnnpolicy.rl.trainer import Rollouts, Trainer
from gnnpolicy.tasks.task import TensorTask

_HANDOVER = 0.25  # the part of the imitation after which the student acts alone
_LAST_RATE = 0.1  # of the first learning rate, at the end of the imitation


class TaughtCollector(RobotCollector):
    """While the imitation lasts, a rollout's actions are those that the teacher would take."""

    progress = 0.0
    """Of the imitation, which is over at 1."""

    def __init__(
        self,
        teacher: tuple[Actor, Config],
        task_of: Callable[[int], TensorTask],
        names: Sequence[str],
        costs: Sequence[float],
        config: Config,
        pg: ProcessGroup,
    ) -> None:
        self._teacher_policy = teacher
        super().__init__(task_of, names, costs, config, pg)

    def equip(self, env: RobotEnv) -> None:
        self._teacher = Teacher(env, *self._teacher_policy)
        env.events.append(self._teacher)

    def stepped(self) -> Steppable:
        return self._teacher if self.progress < 1 else self.env

    def collect(self, actor: Acting, graph: GraphBatch) -> Rollout:
        self._teacher.share = max(0.0, 1 - self.progress / _HANDOVER)
        self._teacher.labels = []
        rollout = super().collect(actor, graph)
        if self.progress >= 1:
            return rollout
        return replace(rollout, action=torch.cat(self._teacher.labels, dim=1))


class Distillation(Trainer):
    """The critic learns all along, so that it is ready when PPO begins."""

    collector: TaughtCollector

    def collect(self) -> Rollouts:
        self.collector.progress = self.steps / self.collector.config.learner.teacher_steps
        return super().collect()

    def update(self, rollouts: Rollouts) -> dict[str, float]:
        [learner] = self.learners
        progress = self.collector.progress
        learner.set_imitating(progress < 1)
        if progress >= 1:
            return super().update(rollouts)
        learner.lr = self.collector.config.learner.lr * (1 - (1 - _LAST_RATE) * progress)
        diagnostics = super().update(rollouts)
        if self.steps >= self.collector.config.learner.teacher_steps:
            learner.repeat_warmup()
        return diagnostics | {"imitation_loss": diagnostics["policy_loss"]}
