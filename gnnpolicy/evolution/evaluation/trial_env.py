"""Trials: simulations that keep account of how each body does, and whether it does so honestly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mujoco import mjtTrn
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.multi_robot_env import MultiRobotEnv
from gnnpolicy.envs.vec_env import Step
from gnnpolicy.rl.collectors import VecCollector
from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.storage import Rollout
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.task import Task

DIVERGED, THRUST = "it diverged", "it gains speed in flight"
_SETTLING, _LONGEST_SETTLING = 1 / 3, 100
"""The share of a trial, up to so many steps, that does not count: a body is still falling over."""
_MOST_THRUST = 0.25  # m/s², as a mean over the whole trial


@dataclass(frozen=True)
class RolloutStats:
    """One body's sums over its steps. Those of several ranks add up."""

    steps: float
    reward: float
    endings: float
    speed: float
    diverged: float
    thrust: float
    """The acceleration along the direction of travel, where nothing is there to push against."""
    thrust_squared: float

    def flaw(self) -> str | None:
        """Return why the body must be dropped, if it must."""
        if self.diverged:
            return DIVERGED
        beyond_chance = self.thrust > 3 * self.thrust_squared**0.5
        return THRUST if beyond_chance and self.thrust > _MOST_THRUST * self.steps else None

    def result(self, task: Task) -> dict[str, float]:
        """Estimate what whole episodes would give, if they ended as often as these did."""
        hazard = self.endings / self.steps
        length = -np.expm1(-hazard * task.length) / hazard if hazard else task.length
        return {
            "return_mean": float(length * self.reward / self.steps),
            "length": float(length),
            "distance": float(length * task.dt * self.speed / self.steps),
            "speed": self.speed / self.steps,
            "mass": task.body.mass,
        }


class Trial(MultiRobotEnv):
    """Simulations that remember what `rollout_stats` needs."""

    def __init__(
        self, tasks: Sequence[Task], sims: int, seed: Any, threads: int, config: Config
    ) -> None:
        super().__init__(tasks, sims, seed, threads, config)
        self._log: list[tuple[np.ndarray, ...]] = []
        self._diverged = np.zeros(len(tasks))
        self._centres = [w.state.subtree_com[:, w.task.body.robot.root_body] for w in self.robots]

    def step(self, action: Tensor, always_final: bool = False) -> Step:
        step = super().step(action, always_final)
        for episode in step.episodes:
            self._diverged[episode.group] += episode.diverged
        motion = np.array([robot.state.velocity for robot in self.robots]), np.array(self._centres)
        self._log.append((step.reward, step.terminated, step.restarted, *motion))
        return step

    def rollout_stats(self) -> np.ndarray:
        """Return the fields of each body's `RolloutStats`, `[bodies, fields]`."""
        counted = self._log[min(int(_SETTLING * len(self._log)), _LONGEST_SETTLING) :]
        columns = [np.nan_to_num(np.stack(column, axis=1)) for column in zip(*counted, strict=True)]
        rows = []
        for group, robot in enumerate(self.robots):
            reward, ended, restarted, velocity, centre = (column[group] for column in columns)
            task, diverged = robot.task, self._diverged[group]
            if diverged:
                rows.append([reward.size, 0, 0, 0, diverged, 0, 0])
                continue
            ahead, thrust = velocity @ task.body.home.frame[:, 0], np.zeros(0)
            if _is_ballistic(task.body):
                thrust = thrust_in_flight(
                    centre, restarted, task.dt, task.body.model.opt.gravity[2]
                )
            sums = reward.sum(), ended.sum(), ahead.sum(), 0, thrust.sum(), thrust @ thrust
            rows.append([reward.size, *sums])
        return np.array(rows, dtype=float)


def thrust_in_flight(centre: Any, restarted: Any, dt: float, gravity: float) -> np.ndarray:
    """Return the level accelerations of a centre of mass `[time, sims, 3]` that is in free fall.

    Each is along the direction of travel. Physics makes them zero.
    """
    steps = np.diff(centre, axis=0)
    acceleration, way = np.diff(steps, axis=0) / dt**2, (steps[1:] + steps[:-1])[..., :2]
    falling = (acceleration[..., 2] < 0.98 * gravity) & ~restarted[1:-1] & ~restarted[2:]
    way = way / (np.linalg.norm(way, axis=-1, keepdims=True) + 1e-12)
    return (acceleration[..., :2] * way).sum(axis=-1)[falling]


def _is_ballistic(body: Body) -> bool:
    """Whether only the floor and gravity act on the body as a whole."""
    model, root = body.model, body.robot.root_joints
    dofs = np.isin(model.dof_jntid, root)
    internal = [mjtTrn.mjTRN_JOINT.value, mjtTrn.mjTRN_TENDON.value]
    others = (
        *(model.opt.density, model.opt.viscosity, model.opt.gravity[:2], model.body_gravcomp),
        *(model.dof_damping[dofs], model.dof_armature[dofs], model.jnt_stiffness[list(root)]),
        ~np.isin(model.actuator_trntype, internal),
    )
    return body.stands and not any(np.any(other) for other in others)


class TrialCollector(VecCollector):
    """A new trial for each generation, so that a checkpoint needs no simulation's state."""

    def begin(self, tasks: Sequence[Task], shard: Shard, key: Sequence[int]) -> Trial:
        """Start these bodies afresh. All that is random follows from the run's seed and `key`."""
        seeds = np.random.SeedSequence([self.seed, *key]).generate_state(2).tolist()
        self.generator.manual_seed(seeds[0])
        self.hold(trial := Trial(tasks, shard.sims, seeds[1], self.threads, self.config), shard)
        return trial

    def hold(self, env: MultiRobotEnv, shard: Shard) -> None:
        """Collect from these simulations from now on."""
        self.env, self.shard, self.graph, self.memory = env, shard, env.graph, None

    def note(self, rollout: Rollout) -> None:
        """The trial keeps the scores."""
