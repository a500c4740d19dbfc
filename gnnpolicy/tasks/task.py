"""`TensorTask`: the base of the built-in tasks, which are computed for all robots at once."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.task import TaskConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene.objects import with_objects
from gnnpolicy.tasks import constants
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.terrain.tiles import Terrain

Terms = dict[str, tuple[float, Callable[[RobotState], Tensor]]]
"""A reward's terms by name. Each is a weight, and a pure function that gives `[num_envs]`."""
UserFunction = Callable[[Any], Any]
"""A function of the numpy `State`."""
SUCCESSES = "successes"
"""The measure of whether an episode has succeeded."""


class TensorTask:
    """One robot at one task.

    A method that takes a `RobotState` is called once for all robots that have this kind of task,
    on the first of them. So it reads whatever depends on the robot through `state.stacked` or
    `state.constant`, and never from `self.body`.
    """

    name: ClassVar[str] = ""
    needs: ClassVar[str] = "any robot"
    """The bodies that `fits` accepts, in words."""
    prescribed_dt: ClassVar[float | None] = None
    """The control period, if the task prescribes one."""
    default_length: ClassVar[int] = 1000
    """The control steps in an episode, unless `task.length` says otherwise."""
    is_batched: ClassVar[bool] = True
    """Whether one call serves several robots."""
    measurable: ClassVar[bool] = True
    """Whether `observed_command` needs only the command and the robot's own sensors."""
    stale_kinematics: ClassVar[bool] = False
    """Whether the reward reads derived fields as `mj_step` leaves them, one physics step old."""
    reads_contact_forces: ClassVar[bool] = False
    """Whether such a reward reads `cfrc_ext`."""
    any_heading: ClassVar[bool] = False
    """Whether the robot may start facing any way."""
    command_seconds: float = 0.0
    """How long a command lasts. At 0, as long as its episode."""
    memory_size: int = 3
    """The width of `episodes.memory`."""
    goal_size: int = 3
    """The numbers of a command. With fewer than three, the others are 0."""
    objects: tuple[str, ...] = ()
    """The names of the bodies in the scene that the joint graph has nodes for."""

    def __init__(self, body: Body, config: TaskConfig, dt: float) -> None:
        self.body = body
        self.plain = body
        """The body without the terrain and the payload."""
        self.config = config
        self.length = config.length or self.default_length
        timestep = body.model.opt.timestep
        self.substeps = max(1, round(dt / timestep))
        self.dt = round(self.substeps * timestep, 12)
        """Seconds between actions: a whole number of physics steps."""
        self.terrain: Terrain | None = None
        self.has_ground_underfoot = False
        """Whether each foot has ground of its own, which an environment must move with it."""
        self.user_rewards: Mapping[str, tuple[float, UserFunction]] = {}
        """The user's terms, with their weights, which are added to the task's."""
        self.user_features: Mapping[str, UserFunction] = {}
        """The user's node features, which the observation computes."""

    @classmethod
    def fits(cls, body: Body) -> bool:
        """Whether the task makes sense for a body."""
        return True

    def with_body(self, body: Body) -> Self:
        """Return a copy for the same robot in an edited model, such as one of another timestep."""
        task = copy.copy(self)
        task.body = body
        return task

    @property
    def body_with_objects(self) -> Body:
        return with_objects(self.body, self.objects)

    def reward_terms(self) -> Terms:
        """Return the reward's terms. Weights may depend on the robot."""
        return {}

    def combine(self, state: RobotState, total: Tensor) -> Tensor:
        """Return the reward, from the weighted sum of the terms. A user's are added afterwards."""
        return total

    def update_memory(self, state: RobotState) -> None:
        """Take the step just made into `episodes.memory`, before it is rewarded."""

    def terminated(self, state: RobotState) -> Tensor:
        """Return which episodes have failed or finished, `[num_envs]`. Time limits are not this."""
        return torch.zeros_like(state.episodes.terminated)

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Vary the start of some environments, which have just been put in the home pose."""
        index = state.tensor(env_ids)
        qpos = state.data("qpos")[index]
        scale = self.config.reset_noise * state.stacked(constants.reset_noise_scale)[index]
        qpos += scale * state.tensor(rng.uniform(-1, 1, qpos.shape))
        linked = self.config.reset_noise * state.stacked(constants.linkage_noise)[index]
        qpos += (linked * state.tensor(rng.uniform(-1, 1, (*linked.shape[:2], 1)))).sum(dim=1)
        # Scale each ball joint's quaternion back to unit length.
        balls = state.stacked(constants.ball_quaternions)[index]
        lengths = (balls @ qpos.square()[..., None]).sqrt()
        is_ball = balls.any(dim=1)
        qpos /= (balls * lengths).sum(dim=1).where(is_ball, 1.0)
        state.simulation.write("qpos", env_ids, qpos)

    def sample_style(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Set `episodes.style` and `episodes.sighted`, just before new commands are drawn."""

    def sample_commands(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        """Return new commands for some environments, `[len(env_ids), 3]`."""
        return state.stacked(_default_command)[state.tensor(env_ids)]

    def parse_goal(self, goal: Any) -> np.ndarray:
        """Return the command for what a caller asks: here a heading, in radians."""
        heading = self.body.home.heading if goal is None else goal
        return np.array([*goal_numbers(heading, 1, "a heading in radians"), 0.0, 0.0])

    @property
    def goal_range(self) -> np.ndarray:
        """The lowest and the highest command that training draws, `[2, 3]`, or infinities."""
        return np.repeat([[-np.inf], [np.inf]], max(3, self.goal_size), axis=1)

    @property
    def sprint_limits(self) -> tuple[float, np.ndarray] | None:
        """If training steers less in a sprint: the speed at which one begins, in m/s, and the
        share of each axis of `goal_range` that is left at the top speed, `[3]`.
        """
        return None

    def observed_command(self, state: RobotState) -> Tensor:
        """Return `[num_envs, 7]`: the task frame's heading, a goal in that frame, and the tip."""
        return torch.nn.functional.pad(state.episodes.command[:, :1], (0, 6))

    def position(self, state: RobotState) -> Tensor:
        """Return the point whose progress counts, `[num_envs, 3]`."""
        return state.root_position

    def progress(self, state: RobotState) -> Tensor:
        """Return the speed made and the speed asked, `[num_envs, 2]`, for a terrain curriculum."""
        return state.episodes.velocity.new_zeros(state.num_envs, 2)

    def measures(self, state: RobotState) -> dict[str, Tensor]:
        """Return what else `evaluate` reports of an episode's last state, each `[num_envs]`."""
        return {}


class BodySpecificTask(TensorTask):
    """A task that only the body of its name can do."""

    needs = "the built-in body of the same name"

    @classmethod
    def fits(cls, body: Body) -> bool:
        return body.origin.task == cls.name


def start_near_qpos0(
    state: RobotState,
    env_ids: np.ndarray,
    rng: np.random.Generator,
    position_noise: float | Tensor,
    speed_noise: float | None,
) -> None:
    """Start from `qpos0` with uniform noise. A `speed_noise` of None is Gaussian, of size 0.1."""
    qpos0 = state.constant("body.model.qpos0")[state.tensor(env_ids)]
    noise = state.tensor(rng.uniform(-1, 1, qpos0.shape))
    state.simulation.write("qpos", env_ids, qpos0 + position_noise * noise)
    shape = (len(env_ids), state.episodes.qvel_change.shape[1])
    if speed_noise is None:
        speeds = 0.1 * rng.standard_normal(shape)
    else:
        speeds = rng.uniform(-speed_noise, speed_noise, shape)
    state.simulation.write("qvel", env_ids, torch.from_numpy(speeds))


def random_pushes(largest: np.ndarray, rng: np.random.Generator, skew: float = 1.0) -> np.ndarray:
    """Return level velocities `[count, 2]` in any direction, each of up to its `largest` m/s.

    With a `skew` of 1 all speeds are equally likely, and with 2 the likelihood grows with them.
    """
    angle = rng.uniform(0, 2 * np.pi, len(largest))
    speed = largest * rng.random(len(largest)) ** (1 / skew)
    return speed[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def goal_numbers(goal: Any, count: int, meaning: str) -> np.ndarray:
    """Return a caller's goal as `count` finite numbers."""
    numbers = checked_numbers(goal, count)
    if numbers is None:
        raise Error(f"The goal of this task is {meaning}, not {goal!r}.")
    return numbers


def checked_numbers(given: Any, count: int) -> np.ndarray | None:
    """Return what a caller gave as `count` finite numbers, or None if it is not that."""
    try:
        numbers = np.asarray(given, dtype=float).reshape(count)
    except (TypeError, ValueError):
        return None
    return numbers if np.isfinite(numbers).all() else None


def _default_command(task: TensorTask) -> np.ndarray:
    return task.parse_goal(None)
