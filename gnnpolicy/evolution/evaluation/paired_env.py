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
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.vec_env import Step
from gnnpolicy.evolution.evaluation.episodes import (
    STEADY_KINDS,
    EpisodeResult,
    EpisodeSpec,
    EpisodeTrace,
    Timeline,
    summarise_episode,
)
from gnnpolicy.evolution.evaluation.joint_loads import LoadRecorder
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
from gnnpolicy.tasks.walking.legged import TOUCHING, foot_heights
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.training.agility.stairs import StairGround

_TRIM_SECONDS = 0.7  # in which a steady command rises by the speed that the robot lacks
_TRIMS = (-0.3, 0.5)  # the furthest that it moves, as shares of the speed asked
_STEERING_GAIN = 1.5  # rad/s for each rad by which a robot on a mission has turned away
_MOST_STEERING = 0.5  # rad/s
_FORCE_Z = 2  # of `xfrc_applied`
_PUSH_STREAM = 1  # keeps an episode's pushes apart from its other random numbers


def batch_key(task: TensorTask, config: Config) -> Hashable:
    """Return a key that is equal for bodies that can share a batch, and then cost less Python."""
    body = task.body
    is_randomised = any(getattr(config.task.random, name) for name in IN_THE_MODEL)
    is_randomised |= config.task.motors != AS_IN_THE_FILE
    # Each simulation would then get a copy of the meshes, which fills the memory.
    copies_meshes = is_randomised and body.model.nmesh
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
        kinds = np.array([spec.condition.kind for spec in self._specs])
        self._is_steady = np.isin(kinds, STEADY_KINDS)
        self._is_mission = kinds == "mission"
        self._trims = np.zeros(len(kinds))
        styled = [(row, spec) for row, spec in enumerate(self._specs) if spec.condition.style]
        self._styled_rows = [row for row, _ in styled]
        self._styles = [spec.condition.style.row(spec.task) for _, spec in styled]  # type: ignore[union-attr]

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
        if any(flights := [spec.condition.flight for spec in self._specs]):
            self.state.ground = StairGround(original.body, flights)
        for row in mixed_rows:
            self.assign(row * sims + np.arange(sims), tasks[row])
        for env_id, spec in enumerate(self._specs):
            self.reset(np.array([env_id]), np.random.default_rng(spec.seed))

    def observe(self) -> Tensor:
        """Set the commands, the styles and the loads, and then observe."""
        episodes = self.state.episodes
        steps = episodes.steps.numpy()
        is_commanded = ~np.isnan(self._speeds)
        self._trims[steps == 0] = 0.0
        speed = self._timeline.command(self._speeds, self._rises, steps) * (1 + self._trims)
        command = np.column_stack([speed, np.zeros_like(speed), self._steering()])
        episodes.command.numpy()[is_commanded] = command[is_commanded]
        if self._styles:
            episodes.style.numpy()[self._styled_rows] = self._styles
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
        if self._is_steady.any():
            self._trim_commands()
        return super().step(action, with_final)

    def _trim_commands(self) -> None:
        """Without this, a body that overshoots its command would seem to save energy."""
        state = self.state
        is_going = state.episodes.steps.numpy() >= self._timeline.settling_steps
        lack = np.nan_to_num(1 - self._forward_speed() / self._speeds)
        change = lack * state.constant("dt").numpy() / _TRIM_SECONDS
        self._trims = np.clip(self._trims + change * (self._is_steady & is_going), *_TRIMS)

    def _steering(self) -> np.ndarray:
        """Return the turning rates that keep the robots on a mission heading for their stairs."""
        if not self._is_mission.any():
            return np.zeros(self.state.num_envs)
        turn = (self.state.heading - self.state.constant("body.home.heading")).numpy()
        rate = (-_STEERING_GAIN * np.sin(turn)).clip(-_MOST_STEERING, _MOST_STEERING)
        return np.nan_to_num(rate) * self._is_mission

    @torch_threads(1)
    def play(self, actor: Acting, in_detail: bool = False) -> list[list[EpisodeResult]]:
        """Play one episode in each simulation, with mean actions. Return `[rows][sims]`.

        `in_detail` adds each joint's envelope of torque and speed, and a clip.
        """
        state = self.state
        length = self._timeline.length
        measured_steps = self._timeline.measured_steps
        alive = np.ones(state.num_envs, bool)
        diverged = np.zeros(state.num_envs, bool)
        trace = EpisodeTrace(*(np.zeros((state.num_envs, length)) for _ in EpisodeTrace._fields))
        poses = np.zeros((state.num_envs, length * in_detail, state.data("qpos").shape[1]))
        recorder = LoadRecorder(state, in_detail)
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
            power, driving_power = recorder.record(alive & (time >= length - measured_steps))
            trace.forward_speed[alive, time] = self._forward_speed()[alive]
            trace.power[alive, time] = power[alive]
            trace.driving_power[alive, time] = driving_power[alive]
            if in_detail:
                poses[:, time] = state.data("qpos").numpy()
                trace.slip[alive, time] = self._slip()[alive]

        results = []
        for env_id, spec in enumerate(self._specs):
            episode_trace = EpisodeTrace(*(series[env_id] for series in trace))
            joints = recorder.loads(env_id, spec.task.body, measured_steps)
            has_diverged = bool(diverged[env_id])
            results.append(
                summarise_episode(spec, episode_trace, joints, has_diverged, poses[env_id])
            )
        return [results[start : start + self.sims] for start in range(0, len(results), self.sims)]

    def _forward_speed(self) -> np.ndarray:
        """Return `[num_envs]`, in m/s: along the heading, or the first where that is fixed."""
        state = self.state
        is_free = state.tensor(state.robot_tasks[0].any_heading & ~self._is_mission)
        heading = state.heading.where(is_free, state.constant("body.home.heading"))
        forward, _ = along(state.episodes.velocity, heading)
        return forward.numpy()

    def _slip(self) -> np.ndarray:
        """Return the mean level speed of the feet on the ground, `[num_envs]` in m/s."""
        state = self.state
        if not all(task.body.legs for task in state.robot_tasks):
            return np.zeros(state.num_envs)
        is_down = foot_heights(state) < TOUCHING
        sliding = state.feet.mean(state.feet.velocity[..., :2].norm(dim=-1) * is_down)
        return (sliding / state.feet.mean(is_down.to(state.dtype)).clamp(min=1e-9)).numpy()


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
