"""`TrialEnv`: simulations that record how each body does, and the collector that steps them."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.multi_robot_env import MultiRobotEnv
from gnnpolicy.envs.vec_env import Step
from gnnpolicy.evolution.evaluation.rollout_stats import RolloutStats, TrialTrace
from gnnpolicy.rl.collectors import VecCollector
from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.storage import Rollout
from gnnpolicy.tasks.general import Walk
from gnnpolicy.tasks.task import Task


def follows_commands(task: Task) -> bool:
    """Whether the task tells the robot how fast to go."""
    return isinstance(task, Walk)


def at_half_timestep(task: Task) -> Task:
    """Return the same body and task, with twice the physics steps of half the length."""
    model = copy.copy(task.body.model)
    model.opt.timestep /= 2
    finer_task = copy.copy(task)
    finer_task.body = replace(task.body, model=model)
    finer_task.substeps = 2 * task.substeps
    return finer_task


class TrialEnv(MultiRobotEnv):
    """`sims` simulations of each task's body, which record every step for `rollout_stats`."""

    def __init__(
        self,
        tasks: Sequence[Task],
        sims: int,
        seed: int | Sequence[int],
        threads: int,
        config: Config,
    ) -> None:
        super().__init__(tasks, sims, seed, threads, config)
        self._steps: list[TrialTrace] = []
        """One entry for each step, whose arrays begin with `[bodies, sims]`."""
        self._diverged = np.zeros(len(tasks))
        # These are views, which every physics step updates.
        self._centres_of_mass = [
            robot.state.subtree_com[:, robot.task.body.robot.root_body] for robot in self.robots
        ]

    def step(self, action: Tensor, always_final: bool = False) -> Step:
        step = super().step(action, always_final)
        for episode in step.episodes:
            self._diverged[episode.group] += episode.diverged
        velocity = np.array([robot.state.velocity for robot in self.robots])
        centre_of_mass = np.array(self._centres_of_mass)
        self._steps.append(
            TrialTrace(step.reward, step.terminated, step.restarted, velocity, centre_of_mass)
        )
        return step

    def rollout_stats(self) -> list[RolloutStats]:
        """Return each body's sums over the steps so far."""
        by_field = [np.stack(series, axis=1) for series in zip(*self._steps, strict=True)]
        stats = []
        for index, robot in enumerate(self.robots):
            trace = TrialTrace(*(series[index] for series in by_field))
            task = robot.task
            stats.append(RolloutStats.of(trace, self._diverged[index], task.body, task.dt))
        return stats


class TrialCollector(VecCollector):
    """It gets new simulations for each generation, so a checkpoint needs no simulation's state."""

    def begin_trial(self, tasks: Sequence[Task], shard: Shard, key: Sequence[int]) -> TrialEnv:
        """Start these bodies afresh. All that is random follows from the run's seed and `key`."""
        seeds = np.random.SeedSequence([self.seed, *key])
        action_seed, env_seed = seeds.generate_state(2).tolist()
        env = TrialEnv(tasks, shard.sims, env_seed, self.threads, self.config)
        self.set_env(env, shard, action_seed)
        return env

    def set_env(self, env: MultiRobotEnv, shard: Shard, action_seed: int) -> None:
        """Collect from these simulations from now on, with action noise from this seed."""
        self.generator.manual_seed(action_seed)
        self.env = env
        self.shard = shard
        self.graph = env.graph
        self.memory = None

    def note(self, rollout: Rollout) -> None:
        """Keep no episode statistics, since the environment has its own."""
