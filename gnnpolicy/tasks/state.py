"""`RobotState`: all the simulations of all the robots, as built-in tasks and policies see them."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.sim.batch import RobotBatch
from gnnpolicy.sim.simulation import Simulation
from gnnpolicy.tasks import constants
from gnnpolicy.tasks.caching import per_step
from gnnpolicy.tasks.episodes import Episodes, Sizes
from gnnpolicy.tasks.feet import Feet
from gnnpolicy.tasks.terrain.ground import Ground, SceneGround

if TYPE_CHECKING:
    from gnnpolicy.tasks.task import TensorTask

Constant = Callable[..., Any]
"""A function from a task, and any further arguments, to a number or an array."""
_constants_by_task: "WeakKeyDictionary[TensorTask, dict[Hashable, np.ndarray]]"
_constants_by_task = WeakKeyDictionary()


class RobotState:
    """Tensors of `[num_envs, ...]`, in SI units and the world's frame.

    Each robot has `sims` rows in a block. Where robots differ in size, tensors are padded with
    zeros. What belongs to the robot and not to the moment comes from `stacked`.
    """

    dtype = torch.float64
    measured_ground: Tensor | None = None
    """Heights that a caller has measured at the scan's points, less that of the root's origin."""

    def __init__(
        self,
        tasks: Sequence["TensorTask"],
        simulation: Simulation,
        action_counts: Sequence[int],
        whole: "tuple[RobotState, slice] | None" = None,
    ) -> None:
        """Take a task and a number of actions for each robot. `whole` is for `part`."""
        self.robot_tasks = list(tasks)
        self.simulation = simulation
        self.action_counts = list(action_counts)
        self.sims = simulation.sims
        self.num_envs = simulation.num_envs
        self._stacks: dict[tuple[Any, ...], Tensor] = {}
        self._parts: dict[tuple[int, int], RobotState] = {}
        sizes = Sizes(
            actions=max(action_counts),
            dofs=max(task.body.model.nv for task in tasks),
            legs=max(len(task.body.legs) for task in tasks),
            memory=max(task.memory_size for task in tasks),
            command=max(3, *(task.goal_size for task in tasks)),
        )
        self.whole, self.rows = whole or (self, slice(0, self.num_envs))
        """The state of all robots, and this one's rows in it."""
        if whole:
            self.episodes: Episodes = self.whole.episodes.part(self.rows, sizes)
        else:
            self.episodes = Episodes.blank(self.num_envs, sizes, self.dtype)
            self._env_tasks = [task for task in tasks for _ in range(self.sims)]
            self.ground: Ground = SceneGround([task.body for task in tasks], self.sims)
            self.tracks_flight = False
            """Whether something has read the feet's air time, which must then be kept."""
        self.feet = Feet(self)

    @staticmethod
    def of(task: "TensorTask", sims: int = 1, actions: int | None = None) -> "RobotState":
        """Return simulations of one robot, outside any environment."""
        simulation = Simulation([RobotBatch(task.body, sims)])
        return RobotState([task], simulation, [actions or len(task.body.actions)])

    def part(self, start: int, stop: int) -> "RobotState":
        """Return a view of the robots from `start` to `stop`, without the others' padding."""
        if stop - start == len(self.robot_tasks):
            return self
        if (start, stop) not in self._parts:
            robots = slice(start, stop)
            rows = slice(start * self.sims, stop * self.sims)
            self._parts[start, stop] = RobotState(
                self.robot_tasks[robots],
                self.simulation.part(robots),
                self.action_counts[robots],
                whole=(self, rows),
            )
        return self._parts[start, stop]

    @cached_property
    def by_task(self) -> list[tuple["TensorTask", "RobotState"]]:
        """The runs of robots whose task is computed in one go, each with its first task."""
        tasks = self.robot_tasks
        starts = [
            robot
            for robot, task in enumerate(tasks)
            if not robot or not task.is_batched or type(task) is not type(tasks[robot - 1])
        ]
        stops = [*starts[1:], len(tasks)]
        return [(tasks[i], self.part(i, j)) for i, j in zip(starts, stops, strict=True)]

    def for_each_task(self, compute: Callable[["TensorTask", "RobotState"], Tensor]) -> Tensor:
        """Return what a function gives for each of `by_task`, joined."""
        results = [compute(task, part) for task, part in self.by_task]
        return results[0] if len(results) == 1 else torch.cat(results)

    # Constants

    @property
    def env_tasks(self) -> list["TensorTask"]:
        """The task of each environment. Some may have been given a robot of their own."""
        return self.whole._env_tasks[self.rows]

    def stacked(self, constant: Constant, *arguments: Hashable) -> Tensor:
        """Return `constant(task, *arguments)` for each environment's task, `[num_envs, ...]`."""
        key = (constant, *arguments)
        if key not in self._stacks:
            tasks = self.env_tasks
            places = {task: place for place, task in enumerate(dict.fromkeys(tasks))}
            distinct = constants.pad_and_stack([_constant_of(task, key) for task in places])
            with torch.inference_mode(False):
                self._stacks[key] = self.tensor(distinct[[places[task] for task in tasks]])
        return self._stacks[key]

    def constant(self, path: str) -> Tensor:
        """Return an attribute of each environment's task, such as `body.mass`."""
        return self.stacked(constants.attribute, path)

    @cached_property
    def action_count(self) -> Tensor:
        """Each environment's number of actions, `[num_envs]`."""
        return self.tensor(np.repeat(self.action_counts, self.sims))

    def replace_tasks(self, env_ids: Sequence[int], tasks: Sequence["TensorTask"]) -> None:
        """Give some environments the constants of other robots, of the same sizes."""
        for env_id, task in zip(env_ids, tasks, strict=True):
            self._env_tasks[env_id] = task
            for state in (self, *self._parts.values()):
                if state.rows.start <= env_id < state.rows.stop:
                    state._replace_row(env_id - state.rows.start, task)
        self.simulation.changed()

    def _replace_row(self, row: int, task: "TensorTask") -> None:
        for key, stack in self._stacks.items():
            values = _constant_of(task, key)
            stack[row][tuple(slice(size) for size in values.shape)] = self.tensor(values)

    def tensor(self, values: Any) -> Tensor:
        """Return numbers as a tensor, and any floats in the state's precision."""
        tensor = torch.from_numpy(np.array(values))
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor

    # Physics

    def data(self, name: str) -> Tensor:
        """Return a field of `MjData`, such as `qpos` or `site_xpos`."""
        return self.simulation.read(name)

    def pick(self, name: str, ids: Tensor) -> Tensor:
        """Return a field at each environment's own ids, `[num_envs]` or `[num_envs, count]`."""
        values = self.data(name)
        rows = self._env_index if ids.ndim == 1 else self._env_index[:, None]
        if not values.is_contiguous():
            return values[rows, ids]
        # Whole rows of one table are copied several times as fast as by two indices.
        picked = values.flatten(0, 1).index_select(0, (rows * values.shape[1] + ids).flatten())
        return picked.view(*ids.shape, *values.shape[2:])

    @cached_property
    def _env_index(self) -> Tensor:
        return torch.arange(self.num_envs)

    def push(self, env_ids: np.ndarray, velocity: np.ndarray) -> None:
        """Add level velocities, `[len(env_ids), 2]` in m/s, to some environments' roots."""
        index = self.tensor(env_ids)
        change = self.stacked(constants.push_map)[index] @ self.tensor(velocity)[..., None]
        self.simulation.write("qvel", env_ids, self.data("qvel")[index] + change[..., 0])

    def ground_under(self, points: Tensor) -> Tensor:
        """Return the ground's height under points `[num_envs, count, 3]`."""
        if self.is_flat:
            return self.constant("body.level")[:, None].expand(points.shape[:2])
        return self.whole.ground.under(points, self.rows)

    @property
    def is_flat(self) -> bool:
        """Whether every robot is on a level floor, or on none."""
        return self.whole.ground.is_flat

    # The root

    @per_step
    def root_rotation(self) -> Tensor:
        """The root link's own axes, in the columns of `[num_envs, 3, 3]`."""
        return self.pick("xmat", self.constant("body.robot.root_body")).view(-1, 3, 3)

    @per_step
    def root_origin(self) -> Tensor:
        """The origin of the root link's frame, `[num_envs, 3]`."""
        return self.pick("xpos", self.constant("body.robot.root_body"))

    @per_step
    def root_position(self) -> Tensor:
        """The root link's centre of mass, `[num_envs, 3]`."""
        return self.root_origin + rotate(self.root_rotation, self.stacked(constants.root_offset))

    @per_step
    def frame(self) -> Tensor:
        """The root's forward, left and up, in the columns of `[num_envs, 3, 3]`."""
        return self.root_rotation @ self.stacked(constants.root_axes)

    @property
    def forward(self) -> Tensor:
        """The direction that the root faces, `[num_envs, 3]`."""
        return self.frame[..., 0]

    @property
    def up(self) -> Tensor:
        """The root's direction that was up at home, `[num_envs, 3]`."""
        return self.frame[..., 2]

    @per_step
    def heading(self) -> Tensor:
        """The root's turn about the vertical, from world +x, `[num_envs]`."""
        return torch.atan2(self.forward[:, 1], self.forward[:, 0])

    @per_step
    def root_cvel(self) -> Tensor:
        """The root's angular velocity, and its velocity at the robot's centre of mass."""
        return self.pick("cvel", self.constant("body.robot.root_body"))

    @property
    def ang_vel(self) -> Tensor:
        """The root's angular velocity, `[num_envs, 3]`."""
        return self.root_cvel[:, :3]

    @property
    def up_in_root(self) -> Tensor:
        """The world's up along the root's forward, left and up: minus the projected gravity."""
        return self.frame[:, 2]

    @per_step
    def gyro(self) -> Tensor:
        """The root's angular velocity about its own forward, left and up, `[num_envs, 3]`."""
        return rotate(self.frame.mT, self.ang_vel)

    @per_step
    def ground_height(self) -> Tensor:
        """Of the ground under the root, `[num_envs]`."""
        if self.is_flat:
            return self.constant("body.level")
        return self.ground_under(self.root_position[:, None])[:, 0]

    @property
    def height(self) -> Tensor:
        """The root's height above the ground under it, `[num_envs]`."""
        return self.root_position[:, 2] - self.ground_height

    @property
    def motion(self) -> Tensor:
        """The last step's speeds ahead and to the left, and the turning rate, `[num_envs, 3]`."""
        ahead, left = along(self.episodes.velocity, self.heading)
        return torch.stack([ahead, left, self.ang_vel[:, 2]], dim=1)

    # The rest of the robot

    @per_step
    def tip(self) -> Tensor:
        """The far end of the longest limb, `[num_envs, 3]`."""
        link = self.constant("body.tip.body")
        rotation = self.pick("xmat", link).view(-1, 3, 3)
        return self.pick("xpos", link) + rotate(rotation, self.constant("body.tip.offset"))

    @property
    def torque(self) -> Tensor:
        """What the motors give the joints, `[num_envs, nv]`. It falls with their speed."""
        return self._net_torque(self.data("qfrc_actuator")[:, None], self.data("qvel")[:, None])[
            :, 0
        ]

    @property
    def substep_torque(self) -> Tensor:
        """That after each physics step of a step that recorded, `[num_envs, substeps, nv]`."""
        return self._net_torque(self.data("substep_qfrc_actuator"), self.data("substep_qvel"))

    def _net_torque(self, gross: Tensor, speed: Tensor) -> Tensor:
        linear, cubic = self.stacked(constants.motor_damping).split(1, dim=1)
        return gross - speed * (linear + cubic * speed.square())


def rotate(rotation: Tensor, vector: Tensor) -> Tensor:
    """Return `rotation @ vector` for `[..., 3, 3]` and `[..., 3]`."""
    return (rotation @ vector[..., None])[..., 0]


def along(vector: Tensor, heading: Tensor) -> tuple[Tensor, Tensor]:
    """Return the parts of vectors `[..., 2 or 3]` along a heading, and to its left."""
    cos = heading.cos()
    sin = heading.sin()
    x = vector[..., 0]
    y = vector[..., 1]
    return cos * x + sin * y, cos * y - sin * x


def _constant_of(task: "TensorTask", key: tuple[Any, ...]) -> np.ndarray:
    known = _constants_by_task.setdefault(task, {})
    if key not in known:
        constant, *arguments = key
        known[key] = np.asarray(constant(task, *arguments))
    return known[key]
