"""`Task`: the base of every task, ours and the user's."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.config.task import TaskConfig
from gnnpolicy.config.usercode import USER_PREFIX
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import Pose, State
from gnnpolicy.tasks.terrain.tiles import Terrain

Terms = dict[str, tuple[float, Callable[[State], np.ndarray]]]
"""A reward's terms by name. Each is a weight, and a pure function from the state to `[sims]`."""


class Task:
    """Reward, ending, reset and goal, for many simulations of one body at once.

    Subclass it and write `reward`, or `reward_terms`.
    Keep what changes during an episode in `state.memory`,
    which is checkpointed, and not on the task.
    """

    name: ClassVar[str] = ""
    needs: ClassVar[str] = "any robot"
    """The bodies that `fits` accepts, in words."""
    own_dt: ClassVar[float | None] = None
    """The control period, if the task prescribes one."""
    default_length: ClassVar[int] = 1000
    """The control steps in an episode, unless `task.length` says otherwise."""
    goal_seconds: float = 0.0
    """How long a goal lasts. At 0, as long as its episode."""
    memory_shape: tuple[int, ...] = (3,)
    """That of `state.memory`, for one simulation."""
    measurable: ClassVar[bool] = True
    """Whether `observed_command` needs only the goal and the robot's own sensors."""
    lagged: ClassVar[bool] = False
    """Whether the reward reads derived fields as `mj_step` leaves them, one physics step old."""
    any_heading: ClassVar[bool] = False
    """Whether the robot may start facing any way."""
    plain: Body
    """The body without the terrain and the payload."""
    terrain: Terrain | None = None
    own_terms: Terms = {}  # noqa: RUF012
    """The user's terms, which are added to `reward`. Replace it, and never change it."""
    own_features: Mapping[str, Callable[[Any], Any]] = {}
    """The user's node features, by name, which the observation computes."""

    def __init_subclass__(cls) -> None:
        # A run stores this name. The prefix keeps a user's task from passing for one of ours.
        if not cls.__module__.startswith("gnnpolicy.tasks."):
            cls.name = USER_PREFIX + cls.__name__

    def __init__(self, body: Body, config: TaskConfig, dt: float) -> None:
        self.body, self.plain, self.config = body, body, config
        self.length = config.length or self.default_length
        timestep = body.model.opt.timestep
        self.substeps = max(1, round(dt / timestep))
        self.dt = round(self.substeps * timestep, 12)
        """Seconds between actions: a whole number of physics steps."""

    @classmethod
    def fits(cls, body: Body) -> bool:
        """Whether the task makes sense for a body."""
        return True

    def new_state(self, sims: int, threads: int = 1) -> State:
        """Return simulations with room for this task's goal and memory."""
        state = State(self.body, sims, threads)
        state.goal = np.array(self.draw_goals(sims, np.random.default_rng(0)), dtype=float)
        state.memory = np.zeros((sims, *self.memory_shape))
        return state

    def advance_memory(self, state: State) -> None:
        """Take the step just made into `state.memory`, before it is rewarded."""

    def reward_terms(self) -> Terms:
        """Return the terms whose weighted sum is the reward."""
        raise Error(f"The task {type(self).__name__} has no reward. Give it `reward(self, state)`.")

    def reward(self, state: State) -> np.ndarray:
        """Return the reward for the step just taken, `[sims]`."""
        terms = self.reward_terms().items()
        state.terms = {name: weight * term(state) for name, (weight, term) in terms if weight}
        return sum(state.terms.values(), np.zeros(state.sims))

    def ended(self, state: State) -> np.ndarray:
        """Return which simulations have failed or finished, `[sims]`. Time limits are not this."""
        return np.zeros(state.sims, dtype=bool)

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        """Vary the start of the simulations `sims`, which have just been put in the home pose."""
        model, robot = self.body.model, self.body.robot
        noise = self.config.reset_noise * rng.uniform(-1, 1, (len(sims), model.nv))
        turning = np.isin(model.dof_jntid, robot.joints)
        turning &= model.jnt_type[model.dof_jntid] != mjtJoint.mjJNT_SLIDE.value
        turning &= model.jnt_type[model.dof_jntid] != mjtJoint.mjJNT_FREE.value
        for sim, twist in zip(sims, noise * turning, strict=True):
            mujoco.mj_integratePos(model, state.qpos[sim], twist, 1.0)

    def draw_goals(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return new rows of `state.goal`, `[count, ...]`."""
        return np.tile(self.parse_goal(None), (count, 1))

    def position(self, state: State) -> np.ndarray:
        """Return the point whose progress counts, `[sims, 3]`."""
        return state.root_position

    def progress(self, state: State) -> tuple[Any, Any]:
        """Return the speed made and the speed asked, by which a terrain's curriculum judges."""
        return 0.0, 0.0

    def measures(self, state: State) -> dict[str, np.ndarray]:
        """Return what else `evaluate` should report of an episode's last state, each `[sims]`."""
        return {}

    def parse_goal(self, goal: Any) -> np.ndarray:
        """Return a row of `state.goal` for what a caller asks: here a heading, in radians."""
        heading = self.body.home.heading if goal is None else goal
        return np.array([*goal_numbers(heading, 1, "a heading in radians"), 0.0, 0.0])

    def observed_command(self, state: Pose) -> tuple[Any, Any, Any]:
        """Return the task frame's heading, a goal in that frame, and the tip: 1, 3 and 3 wide."""
        return state.goal.reshape(state.sims, -1)[:, :1], state.zeros(3), state.zeros(3)


class OwnTask(Task):
    """A task that only the body of its name can do."""

    needs = "the built-in body of the same name"

    @classmethod
    def fits(cls, body: Body) -> bool:
        return body.origin.task == cls.name


def jitter(
    state: State, sims: np.ndarray, rng: np.random.Generator, pose: float, speed: float | None
) -> None:
    """Start from qpos0 with uniform noise. Speeds get that of `speed`, or at None 0.1 N(0, 1)."""
    model = state.body.model
    state.qpos[sims] = model.qpos0 + rng.uniform(-pose, pose, (len(sims), model.nq))
    shape = len(sims), model.nv
    state.qvel[sims] = (
        0.1 * rng.standard_normal(shape) if speed is None else rng.uniform(-speed, speed, shape)
    )


def goal_numbers(goal: Any, count: int, meaning: str) -> np.ndarray:
    """Return a caller's goal as `count` finite numbers."""
    try:
        numbers = np.asarray(goal, dtype=float).reshape(count)
    except (TypeError, ValueError):
        numbers = np.full(count, np.nan)
    if not np.isfinite(numbers).all():
        raise Error(f"The goal of this task is {meaning}, not {goal!r}.")
    return numbers
