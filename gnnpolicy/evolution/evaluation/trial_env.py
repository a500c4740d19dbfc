"""`TrialEnv`: simulations that record how each body does, and the collector that steps them."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.vec_env import Step
from gnnpolicy.evolution.evaluation.rollout_stats import RolloutStats, TrialTrace
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.rl.collectors import VecCollector
from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.storage import Rollout
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.walk import Walk


def follows_commands(task: TensorTask) -> bool:
    """Whether the task tells the robot how fast to go."""
    return isinstance(task, Walk)


def at_half_timestep(task: TensorTask) -> TensorTask:
    """Return the same body and task, with twice the physics steps of half the length."""
    model = copy.copy(task.body.model)
    model.opt.timestep /= 2
    finer_task = task.with_body(replace(task.body, model=model))
    finer_task.substeps = 2 * task.substeps
    return finer_task


class TrialEnv(RobotEnv):
    """`sims` simulations of each task's body, which record every step for `rollout_stats`."""

    def __init__(
        self,
        tasks: Sequence[TensorTask],
        sims: int,
        seed: int | Sequence[int],
        threads: int,
        config: Config,
    ) -> None:
        super().__init__(kind_of(config.network), tasks, config, sims, seed, threads)
        self._steps: list[TrialTrace] = []
        """One entry for each step, whose arrays begin with `[bodies, sims]`."""
        self._diverged = np.zeros(len(tasks))

    def step(self, action: Tensor, with_final: bool = False) -> Step:
        step = super().step(action, with_final)
        for episode in step.episodes:
            self._diverged[episode.group] += episode.diverged
        state = self.state
        centres = state.pick("subtree_com", state.constant("body.robot.root_body"))
        velocity = state.episodes.velocity.numpy().reshape(-1, self.sims, 3).copy()
        centre_of_mass = centres.numpy().reshape(-1, self.sims, 3)
        self._steps.append(
            TrialTrace(step.reward, step.terminated, step.restarted, velocity, centre_of_mass)
        )
        return step

    def rollout_stats(self) -> list[RolloutStats]:
        """Return each body's sums over the steps so far."""
        by_field = [np.stack(series, axis=1) for series in zip(*self._steps, strict=True)]
        stats = []
        for index, task in enumerate(self.state.robot_tasks):
            trace = TrialTrace(*(series[index] for series in by_field))
            stats.append(RolloutStats.of(trace, self._diverged[index], task.body, task.dt))
        return stats


class TrialCollector(VecCollector):
    """It gets new simulations for each generation, so a checkpoint needs no simulation's state."""

    def begin_trial(
        self, tasks: Sequence[TensorTask], shard: Shard, key: Sequence[int]
    ) -> TrialEnv:
        """Start these bodies afresh. All that is random follows from the run's seed and `key`."""
        seeds = np.random.SeedSequence([self.seed, *key])
        action_seed, env_seed = seeds.generate_state(2).tolist()
        env = TrialEnv(tasks, shard.sims, env_seed, self.threads, self.config)
        self.set_env(env, shard, action_seed)
        return env

    def set_env(self, env: RobotEnv, shard: Shard, action_seed: int) -> None:
        """Collect from these simulations from now on, with action noise from this seed."""
        self.generator.manual_seed(action_seed)
        self.env = env
        self.shard = shard
        self.graph = env.graph
        self.hidden_state = None

    def note(self, rollout: Rollout) -> None:
        """Keep no episode statistics, since the environment has its own."""
