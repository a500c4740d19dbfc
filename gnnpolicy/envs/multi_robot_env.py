"""`MultiRobotEnv`: several bodies stepped as one, with tensors in and out."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.kinds import observation_and_actions
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.vec_env import Step
from gnnpolicy.errors import Error
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.gait import LimbWalk
from gnnpolicy.tasks.task import Task


def check_actuated(body: Body) -> None:
    """Refuse a body that a policy cannot move."""
    if not body.actions:
        raise Error(
            f"{body.name} has no actuators, so a policy has nothing to move. "
            "Add an <actuator> section with a <motor> or <position> for each driven joint."
        )


class MultiRobotEnv:
    """The same number of simulations of each body. Episodes restart in the step that ends them."""

    def __init__(
        self, tasks: Sequence[Task], sims: int, seed: Any, threads: int, config: Config
    ) -> None:
        self.sims, self._threads, self._config = sims, threads, config
        self._seed = np.ravel(seed).tolist()
        self.rng = np.random.default_rng(self._seed)
        if tasks:
            self.hold([self.make_robot_env(task, key) for key, task in enumerate(tasks)])

    def make_robot_env(self, task: Task, key: int, batch: Batch | None = None) -> RobotEnv:
        """Return simulations of a body. They are the same whenever the key is."""
        check_actuated(task.body)
        if isinstance(task, LimbWalk) and joint_servos(task.body).motor.any():
            raise Error(
                f"{task.body.name} has torque motors, and a limb policy needs servos. Give its "
                "file with --body.servo.motors, or drive it with `policy.bind`."
            )
        rng = np.random.default_rng([*self._seed, 1 + key])
        config = self._config.task
        return RobotEnv(
            task, self.sims, self._threads, rng, config.random, config.terrain.curriculum, batch
        )

    @torch.inference_mode(False)  # the graph takes part in gradients
    def hold(self, robots: Sequence[RobotEnv]) -> None:
        """Step these from now on."""
        self.robots, tasks = list(robots), [robot.task for robot in robots]
        self.observation, self.actions = observation_and_actions(self._config, tasks)
        self.graph = self.observation.graph
        size, counts = self.observation.history_size, self.graph.ptr.diff().tolist()
        self._history = np.zeros((sum(counts), self.sims, size), np.float32)
        # Each robot keeps a view of its own part, which it blanks, stores and takes along.
        for robot, own in zip(robots, np.split(self._history, np.cumsum(counts)[:-1]), strict=True):
            own[:] = robot.history if robot.history.size else 0
            robot.history, robot.renewed = own, False
        self._action_ends = np.cumsum(self.actions.counts)[:-1]
        self._ctrl_ends = np.cumsum([len(task.body.actions) for task in tasks])[:-1]
        self._seen = torch.zeros(0)

    def observe(self) -> Tensor:
        """Return `[nodes, sims, features]`."""
        states, noise = [robot.state for robot in self.robots], self._config.task.random.noise
        history = torch.from_numpy(self._history)
        self._seen = self.observation.for_training(states, history, noise, self.rng)
        return self._seen

    def step(self, action: Tensor, always_final: bool = False) -> Step:
        """Apply `[actions, sims]`, the bodies' actions one after the other.

        With `always_final`, a termination has its final observation too.
        """
        controls = np.split(self.actions(action, self._seen).numpy().T, self._ctrl_ends, axis=1)
        actions = np.split(action.numpy().T.astype(np.float64), self._action_ends, axis=1)
        if self._history.size:
            before = torch.from_numpy(self._history)
            self._history[:] = self.observation.remember(before, self._seen, action).numpy()
        results = list(map(RobotEnv.step, self.robots, actions, controls))
        reward, terminated, truncated, diverged = map(np.stack, zip(*results, strict=True))
        ended = terminated | truncated
        # A new goal changes the value by far more than any action does. So that it adds no noise
        # to the advantages, the learner sees a time limit there, though the episode goes on.
        due = np.stack([robot.goals_due() for robot in self.robots])
        truncated |= due
        wanted = ended if always_final else truncated & ~terminated
        final = self.observe().nan_to_num() if wanted.any() else None
        episodes = []
        for group in np.flatnonzero((ended | due).any(axis=1)).tolist():
            robot = self.robots[group]
            if due[group].any():
                robot.draw_goals(np.flatnonzero(due[group] & ~ended[group]))
            if len(sims := np.flatnonzero(ended[group])):
                episodes += robot.episodes(group, sims, terminated[group], diverged[group])
                robot.reset(sims)
        if any(robot.renewed for robot in self.robots):
            self.hold(self.robots)
        flags = terminated, truncated, ended, np.ones_like(ended)
        return Step(self.observe(), reward, *flags, final, episodes)

    def take_rewards(self) -> Counter[str]:
        """Return the sum of each reward term, and the number of `STEPS`, since the last call."""
        sums: Counter[str] = Counter()
        for robot in self.robots:
            sums.update(robot.reward_sums)
            robot.reward_sums.clear()
        return sums

    def restart(self) -> None:
        """Begin a new episode everywhere."""
        for robot in self.robots:
            robot.reset(np.arange(robot.state.sims))
        self.hold(self.robots)

    def under_way(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each body's returns and lengths so far, `[sims]`."""
        return [(robot.returns, robot.state.steps) for robot in self.robots]

    def state_dict(self) -> dict[str, Any]:
        """Return all that is needed to continue exactly, with the same bodies."""
        robots = {str(group): robot.state_dict() for group, robot in enumerate(self.robots)}
        return {"worlds": robots, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`."""
        self.rng.bit_generator.state = state["rng"]
        for group, robot in enumerate(self.robots):
            robot.load_state_dict(state["worlds"][str(group)])
        self.hold(self.robots)
