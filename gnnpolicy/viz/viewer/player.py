"""`Player`: one simulation that a person steers and shoves, with no viewer in it."""

import copy
from collections import deque
from typing import NamedTuple

import mujoco
import numpy as np

from gnnpolicy.envs.multi_robot_env import MultiRobotEnv
from gnnpolicy.errors import Error
from gnnpolicy.rl.acting import act
from gnnpolicy.robots.scene import floor as ground
from gnnpolicy.runs.policy import Policy
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.general import RunTask, Walk
from gnnpolicy.tasks.reach import Reach
from gnnpolicy.tasks.task import Task

_SECONDS_AVERAGED = 1.5  # every stride sways and surges
_ENDLESS = 2**31 - 1


class Axis(NamedTuple):
    """A quantity that is measured, and that can be asked for if it has a range."""

    name: str
    unit: str
    low: float = 0.0
    high: float = 0.0

    @property
    def steerable(self) -> bool:
        return self.high > self.low


def axes_of(task: Task) -> list[Axis]:
    """Return three axes, each with the range of goals that training draws."""
    axes = [Axis("Ahead", "m/s"), Axis("Left", "m/s"), Axis("Turn", "rad/s")]
    if isinstance(task, RunTask) and task.body.robot.root == "free":
        return [*axes[:2], Axis("Heading", "rad", -np.pi, np.pi)]
    if not task.body.robot.mobile:
        axes = [Axis(f"Tip {name}", "m") for name in "xyz"]
    if not isinstance(task, Walk | Reach):
        return axes
    goals = task.draw_goals(4096, np.random.default_rng(0))
    if isinstance(task, Walk):
        goals[0] = 0  # a stop can always be asked for
    ends = zip(axes, goals.min(axis=0).tolist(), goals.max(axis=0).tolist(), strict=True)
    return [axis._replace(low=low, high=high) for axis, low, high in ends]


class Player:
    """Drives a body with mean actions. An episode that ends is followed by the next."""

    def __init__(self, policy: Policy, task: Task, seed: int = 0, endless: bool = True) -> None:
        """With `endless`, a task that is steered has no time limit."""
        if policy.config.task.random.siblings:
            raise Error(
                "play shows one robot, and not its siblings. Leave task.random.siblings out."
            )
        self.task, self.body, self.axes = copy.copy(task), task.body, axes_of(task)
        self.steered = any(axis.steerable for axis in self.axes)
        self._by_heading = self.axes[2].name == "Heading"
        if self.steered:
            self.task.goal_seconds, self.task.length = 0.0, _ENDLESS if endless else task.length
        self.actor = copy.deepcopy(policy.actor)
        self._env = MultiRobotEnv([self.task], 1, seed, 1, policy.config)
        self.state = self._env.robots[0].state
        self.state.bind(["xquat"])
        self.rest = np.zeros(3)
        """What is asked at first, for each axis."""
        if isinstance(task, Reach):
            self.rest[:] = self.state.goal[0]
        elif self._by_heading:
            self.rest[2] = self.body.home.heading
        self.asked, self.seconds, self.falls = self.rest.copy(), 0.0, 0
        self._motion: deque[np.ndarray] = deque(maxlen=max(1, round(_SECONDS_AVERAGED / task.dt)))
        self._begin()

    def _begin(self) -> None:
        # A reset has drawn a goal and observed it, so the actor starts from a new observation.
        self._motion.clear()
        self._steps = act(self._env, self.actor)

    def restart(self) -> None:
        """Begin a new episode, with the same command."""
        self._env.restart()
        self._begin()

    def step(self) -> bool:
        """Take one control step, and return whether the episode ended early, as by a fall."""
        state = self.state
        if self.steered:
            state.goal[0] = self.task.parse_goal(self.asked[2] if self._by_heading else self.asked)
        step = next(self._steps).step
        self.seconds += self.task.dt
        self.falls += (fell := bool(step.terminated.any()))
        if step.restarted.any():
            self._begin()
        else:
            velocity = rewards.along(state.velocity, state.heading)
            self._motion.append(np.concatenate([*velocity, state.ang_vel[:, 2]]))
        return fell

    @property
    def measured(self) -> np.ndarray:
        """Each axis's value, `[3]`. Speeds are recent means, in the robot's own heading."""
        if not self.body.robot.mobile:
            return self.state.tip[0]
        # Tapered weights leave no ripple from a stride that the window cuts in two.
        weights = np.hanning(len(self._motion) + 2)[1:-1]
        motion = np.average(self._motion, 0, weights) if self._motion else np.zeros(3)
        return np.append(motion[:2], self.state.heading) if self._by_heading else motion

    def shove(self, speed: float, angle: float) -> None:
        """Add a level velocity to the robot, or on a fixed base to its tip, as far as it can move.

        `speed` is in m/s, and `angle` in radians to the left of where the robot faces.
        """
        state, body, model = self.state, self.body, self.body.model
        link, point = body.tip.body, state.tip[0]
        if body.robot.mobile:
            link, point = body.robot.root_body, state.root_position[0]
        moving, turning = np.zeros((2, 3, model.nv))
        mujoco.mj_jac(model, ground.posed(model, state.qpos[0]), moving, turning, point, link)
        if body.robot.mobile:
            moving[:, turning.any(axis=0)] = 0
        angle += state.heading[0]
        kick = speed * np.array([np.cos(angle), np.sin(angle), 0])
        # The cut-off keeps a stretched arm's joints from being asked for any speed at all.
        state.qvel[0] += np.linalg.lstsq(moving, kick, rcond=0.1)[0]
