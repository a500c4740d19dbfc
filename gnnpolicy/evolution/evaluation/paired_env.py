"""`Bench`: a robot's variations side by side, under the same commands, starts and shoves."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.motor_meter import MotorMeter
from gnnpolicy.envs.multi_robot_env import MultiRobotEnv
from gnnpolicy.envs.randomization import IN_THE_MODEL, SECONDS_PER_PUSH, largest_shove
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.vec_env import Step
from gnnpolicy.evolution.codesign.objectives import Condition, Played
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.acting import Acting, act
from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.robots.legs.leg_model import leg_model, wiring
from gnnpolicy.robots.scene.payload import trunk_of
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.gait import LimbWalk
from gnnpolicy.tasks.general import Walk
from gnnpolicy.tasks.task import Task

_SETTLING = 0.15
"""The share of an episode in which a robot gets going, and which does not count."""
_STARTING = 0.6  # of that time, in which the command rises from nothing
_NEARLY = 0.98  # of the top speed, so that a plateau counts from its beginning
_HELD = 0.4  # of an episode, over which a top speed is the mean. Less would reward surging.
_SHORT = 0.1  # of an episode: for a limb policy, two strides


class Slot(NamedTuple):
    """What one simulation plays."""

    task: Task
    condition: Condition
    seed: tuple[int, ...]
    """It decides the start, the shoves, the task's own commands and `task.random`."""


def layout(task: Task, config: Config) -> Hashable:
    """Return a key that is equal for bodies that can share a batch, and then cost less Python."""
    varied = any(getattr(config.task.random, name) for name in IN_THE_MODEL)
    if varied or task.terrain or not isinstance(task, LimbWalk):
        return id(task)
    model, data = task.body.model, task.body.home.data
    sizes = model.nq, model.nv, model.nu, model.nbody, model.ngeom, model.nbvh
    wires = task.legs.side, task.wiring.source, task.wiring.slope
    return *sizes, data.nbuffer, data.narena, task.dt, task.substeps, *task.feet, *map(bytes, wires)


class Bench(MultiRobotEnv):
    """Rows of equally many slots. The bodies of a row have one `layout`."""

    def __init__(
        self,
        rows: Sequence[Sequence[Slot]],
        original: Task,
        steps: int,
        threads: int,
        config: Config,
    ) -> None:
        """An episode has `steps`. Commands and shoves are sized to the `original`."""
        random = replace(config.task.random, push=0.0, shove=0.0)
        calm = replace(config, task=replace(config.task, random=random))
        super().__init__([], len(rows[0]), rows[0][0].seed, threads, calm)
        self._rows, self._steps, self._settling = rows, steps, max(1, int(_SETTLING * steps))
        self._counted = max(1, steps - self._settling)
        self._push = largest_shove(original.body, config.task.random)
        self._chance = original.dt / SECONDS_PER_PUSH
        # Each slot has dice of its own, so a body that falls changes nobody's luck.
        self._dice = [[np.random.default_rng([*x.seed, 1]) for x in row] for row in rows]
        self._asked = np.array([[x.condition[1:] for x in row] for row in rows], dtype=float)
        self.hold([self._robot_of(row, original) for row in rows])

    def _robot_of(self, row: Sequence[Slot], original: Task) -> RobotEnv:
        tasks, task = [slot.task for slot in row], copy.copy(row[0].task)
        if isinstance(task, Walk) and isinstance(original, Walk):
            steered = any(slot.condition.speed is not None for slot in row)
            task.largest, task.goal_seconds = (
                original.largest,
                original.goal_seconds * (not steered),
            )
        robot = self.make_robot_env(task, 0)
        if len(set(tasks)) > 1:
            assert isinstance(task, LimbWalk)
            robot.use([one.body for one in tasks])
            legs = {one: (leg_model(one.body), wiring(one.body)) for one in set(tasks)}
            task.use([legs[one] for one in tasks])
        for sim, slot in enumerate(row):
            robot.begin(np.array([sim]), np.random.default_rng(slot.seed))
        return robot

    def observe(self) -> Tensor:
        """Set the commands and the loads, and then observe."""
        for robot, asked in zip(self.robots, self._asked, strict=True):
            state, (speed, rise, load) = robot.state, asked.T
            if (steered := ~np.isnan(speed)).any():
                ahead = self._command(speed, rise, state.steps)
                state.goal[steered] = np.outer(ahead, [1, 0, 0])[steered]
            if load.any():
                weight = GRAVITY * load * np.minimum(1, state.steps / self._steps)
                state.xfrc_applied[:, trunk_of(state.body), 2] = -weight
        return super().observe()

    def _command(self, speed: Any, rise: Any, steps: Any) -> Any:
        """Return the speed that is asked so many steps into an episode."""
        starting = np.minimum(1, (1 + steps) / (_STARTING * self._settling))
        return speed * starting + rise * np.clip((steps - self._settling) / self._counted, 0, 1)

    def step(self, action: Tensor, always_final: bool = False) -> Step:
        for robot, row in zip(self.robots, self._dice, strict=True) if self._push else ():
            for sim, dice in enumerate(row):
                if dice.random() < self._chance:
                    robot.state.shove(np.array([sim]), self._push, dice)
        return super().step(action, always_final)

    @torch_threads(1)
    def play(self, actor: Acting) -> list[list[Played]]:
        """Play one episode in each slot, with mean actions."""
        going = np.ones((len(self.robots), self.sims), bool)
        diverged = ~going
        log, peaks = [], [np.zeros_like(robot.state.qvel) for robot in self.robots]
        meters = [MotorMeter(robot.state) for robot in self.robots]
        for robot, meter in zip(self.robots, meters, strict=True):
            robot.meter = meter
            robot.limit[:] = self._steps + 1  # a reset would wipe the last step's motion
        for time, now in enumerate(islice(act(self, actor), self._steps)):
            for episode in now.step.episodes:
                place = episode.group, episode.sim
                diverged[place] |= going[place] and episode.diverged
            reward, going = now.step.reward * going, going & ~now.step.terminated
            ahead, watts = np.zeros((2, *going.shape))
            for row, (robot, up) in enumerate(zip(self.robots, going, strict=True)):
                state = robot.state
                own = state.heading if robot.task.any_heading else state.body.home.heading
                ahead[row, up] = rewards.along(state.velocity, np.asarray(own))[0][up]
                watts[row, up] = meters[row].power[up]
                if time >= self._steps - self._counted:
                    peaks[row][up] = np.maximum(peaks[row], meters[row].peak_torque)[up]
            log.append([reward, going, ahead, watts])
        series = np.moveaxis(np.array(log, dtype=float), (0, 1), (3, 2))  # [rows, sims, 4, time]
        return [
            list(map(self._summed, *own))
            for own in zip(self._rows, series, peaks, diverged, strict=True)
        ]

    def _summed(self, slot: Slot, series: np.ndarray, peaks: np.ndarray, diverged: bool) -> Played:
        (reward, going, ahead, watts), task, asked = series, slot.task, slot.condition.speed
        body, counted = task.body, slice(-self._counted, None)
        (top, reached), recent = top_speed(ahead, int(going.sum())), _running_mean(ahead, _SHORT)
        stalled = (recent < asked / 2) if asked else np.zeros(len(ahead), bool)
        stalled[: self._settling] = False
        carried = np.logical_and.accumulate((going > 0) & ~stalled).mean()
        dofs, whole = body.model.jnt_dofadr, task.length / self._steps if going[-1] else 1.0
        driven = [node for x in body.actions if (node := body.nodes[x.node]).joint >= 0]
        return Played(
            reward=float(whole * reward.sum()),
            steps=float(whole * max(1, going.sum())),
            speed=float(ahead[counted].mean()),
            top_speed=top,
            top_command=float(self._command(asked or 0.0, slot.condition.rise, reached)),
            power=float(watts[counted].mean()),
            peak_torques={node.name: float(peaks[dofs[node.joint]]) for node in driven},
            load=float(slot.condition.load * carried),
            mass=body.mass,
            fell=not going[-1],
            diverged=bool(diverged),
        )


def top_speed(ahead: np.ndarray, upright: int) -> tuple[float, int]:
    """Return the highest lasting speed, and the step by which it was reached.

    `ahead` has each step's speed, and the robot stayed up for `upright` of them.
    """
    lasting = _running_mean(ahead, _HELD)
    if upright < len(ahead):  # a lunge that ends in a fall is no speed
        lasting = lasting[: max(0, upright - round(_SHORT * len(ahead)))]
    top = float(lasting.max(initial=0))
    return top, int(np.argmax([*(lasting >= _NEARLY * top), True]))


def _running_mean(series: np.ndarray, share: float) -> np.ndarray:
    count = max(1, round(share * len(series)))
    return np.convolve(series, np.ones(count) / count)[: len(series)]
