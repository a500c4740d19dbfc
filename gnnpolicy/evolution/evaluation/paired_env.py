"""`PairedEvalEnv`: a robot's variations, under the same commands, starts and pushes."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.motor_meter import MotorMeter
from gnnpolicy.envs.multi_robot_env import MultiRobotEnv
from gnnpolicy.envs.randomization import IN_THE_MODEL, SECONDS_PER_PUSH, largest_shove
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.vec_env import Step
from gnnpolicy.evolution.evaluation.episodes import (
    EpisodeResult,
    EpisodeSpec,
    EpisodeTrace,
    Timeline,
    summarise_episode,
)
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.acting import Acting, act
from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.robots.legs.leg_model import leg_model, wiring
from gnnpolicy.robots.scene.payload import trunk_of
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.gait import LimbWalk
from gnnpolicy.tasks.general import Walk
from gnnpolicy.tasks.task import Task

_FORWARD = (1, 0, 0)  # of a command: ahead, sideways and turning
_FORCE_Z = 2  # of `xfrc_applied`
_PUSH_STREAM = 1  # keeps an episode's pushes apart from its other random numbers


def batch_key(task: Task, config: Config) -> Hashable:
    """Return a key that is equal for bodies that can share a batch, and then cost less Python."""
    model_is_randomised = any(getattr(config.task.random, name) for name in IN_THE_MODEL)
    if model_is_randomised or task.terrain or not isinstance(task, LimbWalk):
        return id(task)
    model = task.body.model
    data = task.body.home.data
    sizes = (model.nq, model.nv, model.nu, model.nbody, model.ngeom, model.nbvh)
    leg_arrays = (task.legs.side, task.wiring.source, task.wiring.slope)
    leg_bytes = tuple(bytes(array) for array in leg_arrays)
    return (sizes, data.nbuffer, data.narena, task.dt, task.substeps, tuple(task.feet), leg_bytes)


class PairedEvalEnv(MultiRobotEnv):
    """One simulation for each `EpisodeSpec`. Two with one seed meet the same disturbances."""

    def __init__(
        self,
        rows: Sequence[Sequence[EpisodeSpec]],
        original: Task,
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
        # This class does the pushing, with a generator for each episode, so that a body that
        # falls does not change the pushes that the others get.
        without_pushes = replace(config.task.random, push=0.0, shove=0.0)
        env_config = replace(config, task=replace(config.task, random=without_pushes))
        super().__init__([], len(rows[0]), rows[0][0].seed, threads, env_config)
        self._rows = rows
        self._timeline = Timeline(length)
        self._max_push = largest_shove(original.body, config.task.random)
        self._push_probability = original.dt / SECONDS_PER_PUSH
        self._push_rngs = [
            [np.random.default_rng([*spec.seed, _PUSH_STREAM]) for spec in row] for row in rows
        ]
        # Each is `[rows, sims]`. A speed of None becomes NaN: the task draws its own commands.
        self._speeds = np.array([[spec.condition.speed for spec in row] for row in rows], float)
        self._rises = np.array([[spec.condition.rise for spec in row] for row in rows], float)
        self._loads = np.array([[spec.condition.load for spec in row] for row in rows], float)
        self.hold([self._make_batch(row, original) for row in rows])

    def _make_batch(self, row: Sequence[EpisodeSpec], original: Task) -> RobotEnv:
        """Return a row's simulations, each with its own body, and started from its own seed."""
        batch_task = copy.copy(row[0].task)
        if isinstance(batch_task, Walk) and isinstance(original, Walk):
            batch_task.largest = original.largest
            has_set_commands = any(spec.condition.speed is not None for spec in row)
            batch_task.goal_seconds = 0.0 if has_set_commands else original.goal_seconds
        robot = self.make_robot_env(batch_task, 0)
        tasks = [spec.task for spec in row]
        if len(set(tasks)) > 1:
            assert isinstance(batch_task, LimbWalk)
            robot.use([task.body for task in tasks])
            legs = {task: (leg_model(task.body), wiring(task.body)) for task in set(tasks)}
            batch_task.use([legs[task] for task in tasks])
        for sim, spec in enumerate(row):
            robot.begin(np.array([sim]), np.random.default_rng(spec.seed))
        return robot

    def observe(self) -> Tensor:
        """Set the commands and the loads, and then observe."""
        for row, robot in enumerate(self.robots):
            state = robot.state
            commanded = ~np.isnan(self._speeds[row])
            if commanded.any():
                speed = self._timeline.command(self._speeds[row], self._rises[row], state.steps)
                state.goal[commanded] = np.outer(speed, _FORWARD)[commanded]
            if self._loads[row].any():
                weight = GRAVITY * self._loads[row] * self._timeline.load_share(state.steps)
                state.xfrc_applied[:, trunk_of(state.body), _FORCE_Z] = -weight
        return super().observe()

    def step(self, action: Tensor, always_final: bool = False) -> Step:
        if self._max_push:
            for robot, rngs in zip(self.robots, self._push_rngs, strict=True):
                for sim, rng in enumerate(rngs):
                    if rng.random() < self._push_probability:
                        robot.state.shove(np.array([sim]), self._max_push, rng)
        return super().step(action, always_final)

    @torch_threads(1)
    def play(self, actor: Acting) -> list[list[EpisodeResult]]:
        """Play one episode in each simulation, with mean actions. Return `[rows][sims]`."""
        length = self._timeline.length
        shape = (len(self.robots), self.sims)
        alive = np.ones(shape, bool)
        diverged = np.zeros(shape, bool)
        trace = EpisodeTrace(*(np.zeros((*shape, length)) for _ in EpisodeTrace._fields))
        peak_torques = [np.zeros_like(robot.state.qvel) for robot in self.robots]
        meters = [MotorMeter(robot.state) for robot in self.robots]
        for robot, meter in zip(self.robots, meters, strict=True):
            robot.meter = meter
            robot.limit[:] = length + 1  # a reset at the time limit would wipe the last step

        for time, transition in enumerate(islice(act(self, actor), length)):
            step = transition.step
            for episode in step.episodes:
                if alive[episode.group, episode.sim] and episode.diverged:
                    diverged[episode.group, episode.sim] = True
            trace.reward[..., time] = np.where(alive, step.reward, 0.0)
            alive &= ~step.terminated
            trace.alive[..., time] = alive
            for row, robot in enumerate(self.robots):
                sims = alive[row]
                trace.forward_speed[row, sims, time] = _forward_speed(robot)[sims]
                trace.power[row, sims, time] = meters[row].power[sims]
                if time >= length - self._timeline.measured_steps:
                    highest = np.maximum(peak_torques[row], meters[row].peak_torque)
                    peak_torques[row][sims] = highest[sims]

        def result_at(row: int, sim: int) -> EpisodeResult:
            sim_trace = EpisodeTrace(*(series[row, sim] for series in trace))
            spec = self._rows[row][sim]
            return summarise_episode(
                spec, sim_trace, peak_torques[row][sim], bool(diverged[row, sim])
            )

        return [[result_at(row, sim) for sim in range(self.sims)] for row in range(len(self._rows))]


def _forward_speed(robot: RobotEnv) -> np.ndarray:
    """Return `[sims]`, in m/s: along the robot's heading, or its first if the task fixes that."""
    state = robot.state
    heading = state.heading if robot.task.any_heading else state.body.home.heading
    forward, _ = rewards.along(state.velocity, np.asarray(heading))
    return forward
