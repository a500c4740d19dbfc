"""`PairedEvalEnv`: a robot's variations, under the same commands, starts and pushes."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.events.pushes import SECONDS_PER_PUSH, largest_push
from gnnpolicy.envs.events.randomization import IN_THE_MODEL
from gnnpolicy.envs.motor_loads import motor_loads
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.vec_env import Step
from gnnpolicy.evolution.evaluation.episodes import (
    EpisodeResult,
    EpisodeSpec,
    EpisodeTrace,
    Timeline,
    summarise_episode,
)
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.acting import Acting, act
from gnnpolicy.robots.actuators.real_motors import AS_IN_THE_FILE
from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.robots.scene.payload import trunk_of
from gnnpolicy.sim.batch import RobotBatch, data_layout
from gnnpolicy.tasks.state import along
from gnnpolicy.tasks.task import TensorTask, random_pushes
from gnnpolicy.tasks.walking.leg_units import leg_model_of
from gnnpolicy.tasks.walking.walk import Walk

_FORWARD = (1, 0, 0)  # of a command: ahead, sideways and turning
_FORCE_Z = 2  # of `xfrc_applied`
_PUSH_STREAM = 1  # keeps an episode's pushes apart from its other random numbers


def batch_key(task: TensorTask, config: Config) -> Hashable:
    """Return a key that is equal for bodies that can share a batch, and then cost less Python."""
    body = task.body
    is_randomised = any(getattr(config.task.random, name) for name in IN_THE_MODEL)
    is_randomised |= config.task.motors != AS_IN_THE_FILE
    copies_meshes = (
        is_randomised and body.model.nmesh
    )  # for each simulation, which fills the memory
    if copies_meshes or task.terrain or not kind_of(config.network).sees_each_robot:
        return id(task)
    legs = tuple((leg.flat, *leg.joints) for leg in body.legs)
    return data_layout(body.model), task.dt, task.substeps, legs, bytes(leg_model_of(body).side)


class PairedEvalEnv(RobotEnv):
    """One simulation for each `EpisodeSpec`. Two with one seed meet the same disturbances."""

    def __init__(
        self,
        rows: Sequence[Sequence[EpisodeSpec]],
        original: TensorTask,
        length: int,
        threads: int,
        config: Config,
    ) -> None:
        """
        Args:
            rows: of equal length. Each is one batch, so its bodies have one `batch_key`.
            original: the robot that commands and pushes are sized to.
            length: the control steps of an episode.
        """
        self._specs = list(chain(*rows))
        self._timeline = Timeline(length)
        self._largest_push = largest_push(original.body, config.task.random)
        self._push_probability = original.dt / SECONDS_PER_PUSH
        # This class does the pushing, with a generator for each episode, so that a body that
        # falls does not change the pushes that the others get.
        self._push_rngs = [
            np.random.default_rng([*spec.seed, _PUSH_STREAM]) for spec in self._specs
        ]
        without_pushes = replace(config.task.random, push=0.0, shove=0.0)
        config = replace(config, task=replace(config.task, random=without_pushes))
        # A speed of None becomes NaN: the task draws its own commands.
        self._speeds = np.array([spec.condition.speed for spec in self._specs], float)
        self._rises = np.array([spec.condition.rise for spec in self._specs], float)
        self._loads = np.array([spec.condition.load for spec in self._specs], float)

        tasks = [_commanded_alike(row, original) for row in rows]
        sims = len(rows[0])
        first_tasks = [row_tasks[0] for row_tasks in tasks]
        mixed_rows = [row for row, row_tasks in enumerate(tasks) if len(set(row_tasks)) > 1]
        # Any row may take any spare batch that fits it, so either all are pools or none is.
        pools = [_pooled_batch(task, sims, threads) for task in first_tasks] if mixed_rows else []
        kind = kind_of(config.network)
        super().__init__(
            kind, first_tasks, config, sims, rows[0][0].seed, threads, spare_batches=pools
        )
        for row in mixed_rows:
            self.assign(row * sims + np.arange(sims), tasks[row])
        for env_id, spec in enumerate(self._specs):
            self.reset(np.array([env_id]), np.random.default_rng(spec.seed))

    def observe(self) -> Tensor:
        """Set the commands and the loads, and then observe."""
        episodes = self.state.episodes
        steps = episodes.steps.numpy()
        is_commanded = ~np.isnan(self._speeds)
        speed = self._timeline.command(self._speeds, self._rises, steps)
        episodes.command.numpy()[is_commanded] = np.outer(speed, _FORWARD)[is_commanded]
        if self._loads.any():
            weights = GRAVITY * self._loads * self._timeline.load_share(steps)
            for batch, weight in zip(
                self.simulation.batches, weights.reshape(-1, self.sims), strict=True
            ):
                batch.array("xfrc_applied")[:, trunk_of(batch.bodies[0]), _FORCE_Z] = -weight
        return super().observe()

    def step(self, action: Tensor, with_final: bool = False) -> Step:
        for env_id, rng in enumerate(self._push_rngs if self._largest_push else ()):
            if rng.random() < self._push_probability:
                velocity = random_pushes(np.array([self._largest_push]), rng)
                self.state.push(np.array([env_id]), velocity)
        return super().step(action, with_final)

    @torch_threads(1)
    def play(self, actor: Acting) -> list[list[EpisodeResult]]:
        """Play one episode in each simulation, with mean actions. Return `[rows][sims]`."""
        state = self.state
        length = self._timeline.length
        alive = np.ones(state.num_envs, bool)
        diverged = np.zeros(state.num_envs, bool)
        trace = EpisodeTrace(*(np.zeros((state.num_envs, length)) for _ in EpisodeTrace._fields))
        peak_torques = np.zeros(state.data("qvel").shape)
        self.records_substeps = True
        state.episodes.limit[:] = length + 1  # a reset at the time limit would wipe the last step

        for time, transition in enumerate(islice(act(self, actor), length)):
            step = transition.step
            for episode in step.episodes:
                env_id = episode.group * self.sims + episode.sim
                diverged[env_id] |= alive[env_id] and episode.diverged
            trace.reward[:, time] = np.where(alive, step.reward.ravel(), 0.0)
            alive &= ~step.terminated.ravel()
            trace.alive[:, time] = alive
            loads = motor_loads(state)
            trace.forward_speed[alive, time] = self._forward_speed()[alive]
            trace.power[alive, time] = loads.power.numpy()[alive]
            if time >= length - self._timeline.measured_steps:
                peak_torques[alive] = np.maximum(peak_torques, loads.peak_torque.numpy())[alive]

        results = []
        for env_id, spec in enumerate(self._specs):
            episode_trace = EpisodeTrace(*(series[env_id] for series in trace))
            results.append(
                summarise_episode(spec, episode_trace, peak_torques[env_id], bool(diverged[env_id]))
            )
        return [results[start : start + self.sims] for start in range(0, len(results), self.sims)]

    def _forward_speed(self) -> np.ndarray:
        """Return `[num_envs]`, in m/s: along the heading, or the first if the task fixes that."""
        state = self.state
        is_free = state.robot_tasks[0].any_heading
        heading = state.heading if is_free else state.constant("body.home.heading")
        forward, _ = along(state.episodes.velocity, heading)
        return forward.numpy()


def _pooled_batch(task: TensorTask, sims: int, threads: int) -> RobotBatch:
    """Return a batch that can still be given other robots after its models were randomised."""
    batch = RobotBatch(task.body, sims, threads, task.reads_contact_forces)
    batch.hand_over(task.body)
    return batch


def _commanded_alike(row: Sequence[EpisodeSpec], original: TensorTask) -> list[TensorTask]:
    """Return each episode's task, with commands of the original's size and duration."""
    copies = {spec.task: copy.copy(spec.task) for spec in row}
    has_set_commands = any(spec.condition.speed is not None for spec in row)
    for task in copies.values():
        if isinstance(task, Walk) and isinstance(original, Walk):
            task.largest_command = original.largest_command
            task.command_seconds = 0.0 if has_set_commands else original.command_seconds
    return [copies[spec.task] for spec in row]
