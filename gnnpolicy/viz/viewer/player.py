"""`Player`: one simulation that a person steers and shoves, with no viewer in it."""

import copy
from collections import deque
from typing import NamedTuple

import mujoco
import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.policies.kinds import env_for, kind_of
from gnnpolicy.rl.acting import act
from gnnpolicy.robots.scene import floor
from gnnpolicy.runs.policy import Policy
from gnnpolicy.tasks.general import RunTask
from gnnpolicy.tasks.reach import Reach
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.user.state import State
from gnnpolicy.tasks.walking.agile import Agile
from gnnpolicy.tasks.walking.scan import world_scan_points
from gnnpolicy.tasks.walking.style import STYLE_NAMES, configured_style
from gnnpolicy.tasks.walking.walk import Walk

_SECONDS_AVERAGED = 1.5  # every stride sways and surges
_DRAWS = 4096
_ENDLESS = 2**31 - 1


class Axis(NamedTuple):
    """A quantity that is measured, and that can be asked for if it has a range."""

    name: str
    unit: str
    low: float = 0.0
    high: float = 0.0
    sprint: float = 0.0
    """If it is more than `high`, the most that can be asked for."""

    @property
    def steerable(self) -> bool:
        return self.high > self.low


def axes_of(task: TensorTask) -> list[Axis]:
    """Return three axes, each with the range of goals that training draws."""
    axes = [Axis("Ahead", "m/s"), Axis("Left", "m/s"), Axis("Turn", "rad/s")]
    if isinstance(task, RunTask) and task.body.robot.root == "free":
        return [*axes[:2], Axis("Heading", "rad", -np.pi, np.pi)]
    if not task.body.robot.mobile:
        axes = [Axis(f"Tip {name}", "m") for name in "xyz"]
    if not isinstance(task, Walk | Reach):
        return axes
    one_environment = np.zeros(_DRAWS, dtype=int)
    goals = task.sample_commands(
        RobotState.of(task), one_environment, np.random.default_rng(0)
    ).numpy()
    if isinstance(task, Walk):
        goals[0] = 0  # a stop can always be asked for
    if isinstance(task, Agile) and not task.config.commands.vx:
        axes[0] = axes[0]._replace(sprint=task.sprint_speed)
    ends = zip(axes, goals.min(axis=0).tolist(), goals.max(axis=0).tolist(), strict=True)
    return [axis._replace(low=low, high=high) for axis, low, high in ends]


class Player:
    """Drives a body with mean actions. An episode that ends is followed by the next."""

    def __init__(
        self, policy: Policy, task: TensorTask, seed: int = 0, endless: bool = True
    ) -> None:
        """With `endless`, a task that is steered has no time limit."""
        if policy.config.task.random.siblings:
            raise Error(
                "play shows one robot, and not its siblings. Leave task.random.siblings out."
            )
        self.task = copy.copy(task)
        self.body = task.body
        self.axes = axes_of(task)
        self.steered = any(axis.steerable for axis in self.axes)
        self._by_heading = self.axes[2].name == "Heading"
        if self.steered:
            self.task.command_seconds = 0.0
            self.task.length = _ENDLESS if endless else task.length
        self.actor = copy.deepcopy(policy.actor)
        self._env = env_for([self.task], policy.config, 1, seed, 1)
        self.rest = np.zeros(3)
        """What is asked at first, for each axis."""
        if isinstance(task, Reach):
            self.rest[:] = self.state.goal[0]
        elif self._by_heading:
            self.rest[2] = self.body.home.heading
        self.asked = self.rest.copy()
        self.takes_style = kind_of(policy.config.network).takes_style
        self.style = configured_style(task)[: len(STYLE_NAMES)]
        """What is asked of a policy that takes a style, in the order of `STYLE_NAMES`."""
        self.sighted = task.config.sighted
        self.seconds = 0.0
        self.falls = 0
        self._motion: deque[np.ndarray] = deque(maxlen=max(1, round(_SECONDS_AVERAGED / task.dt)))
        self._begin()

    @property
    def state(self) -> State:
        """The simulation as it is now."""
        return State(self._env.state)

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
        episodes = self._env.state.episodes
        if self.steered:
            goal = self.asked[2] if self._by_heading else self.asked
            episodes.command.numpy()[0] = self.task.parse_goal(goal)
        if self.takes_style:
            episodes.style.numpy()[0, : len(self.style)] = self.style
            episodes.sighted.numpy()[0] = self.sighted
        step = next(self._steps).step
        self.seconds += self.task.dt
        fell = bool(step.terminated.any())
        self.falls += fell
        if step.restarted.any():
            self._begin()
        else:
            self._motion.append(self._env.state.motion.numpy()[0])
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

    @property
    def scan(self) -> np.ndarray:
        """The points of the ground that a sighted policy is shown, `[points, 3]` in the world."""
        state = self._env.state
        points = world_scan_points(state)
        return np.column_stack([points[0, :, :2], state.ground_under(points)[0]])

    def shove(self, speed: float, angle: float) -> None:
        """Add a level velocity to the robot, or on a fixed base to its tip, as far as it can move.

        `speed` is in m/s, and `angle` in radians to the left of where the robot faces.
        """
        state = self.state
        body = self.body
        model = body.model
        link = body.robot.root_body if body.robot.mobile else body.tip.body
        point = state.root_position[0] if body.robot.mobile else state.tip[0]
        moving, turning = np.zeros((2, 3, model.nv))
        mujoco.mj_jac(model, floor.posed(model, state.qpos[0]), moving, turning, point, link)
        if body.robot.mobile:
            moving[:, turning.any(axis=0)] = 0
        angle += state.heading[0]
        kick = speed * np.array([np.cos(angle), np.sin(angle), 0])
        # The cut-off keeps a stretched arm's joints from being asked for any speed at all.
        state.qvel[0] += np.linalg.lstsq(moving, kick, rcond=0.1)[0]
        self._env.simulation.changed()
