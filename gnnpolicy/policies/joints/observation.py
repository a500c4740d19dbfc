"""What the joint graph's nodes observe: built-in features, and then the user's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.interface import Observation, Observed, torch_generator
from gnnpolicy.envs.joint_graph.feature_choice import feature_names, vector_of
from gnnpolicy.envs.joint_graph.features import (
    COMMAND,
    FEATURES,
    FIELDS,
    LIMIT,
    join,
    node_features,
)
from gnnpolicy.envs.joint_graph.user_features import user_columns
from gnnpolicy.errors import Error
from gnnpolicy.policies.joints.clock import JointClock
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask

_VECTORS = slice(FEATURES.index("axis_x"), FEATURES.index("up_z") + 1)
_FORWARD = slice(FEATURES.index("forward_x"), FEATURES.index("forward_z") + 1)
_UP = slice(FEATURES.index("up_x"), FEATURES.index("up_z") + 1)
_SPIN = slice(FEATURES.index("spin_x"), FEATURES.index("spin_z") + 1)
_POINT_FIELDS = ("xpos", "subtree_com", "xanchor")
_NOISY = FEATURES[: FEATURES.index("last_action")]
_USUAL_SIZES = {
    "velocity": 10.0,
    "spin": 5.0,
    "ball_spin": 5.0,
    "motion": 2.0,
    "to_com": 0.2,
    "height": 0.2,
    "goal": 0.0,
    "pull": 0.0,
    "drive": 0.0,
}
"""By which `task.random.noise` is scaled. Any other is 1. Commands are known exactly."""


class JointObservation(Observation):
    """A node for the root and for each joint."""

    def __init__(self, state: RobotState, config: Config) -> None:
        self._state = state
        self._is_onboard = config.sensors == "onboard"
        self._random = config.task.random
        self._goal_size = config.network.goal_size
        for task in state.robot_tasks:
            _check_goal_fits(task, self._goal_size)
        self._clock = JointClock(state, config) if config.network.clock else None
        self.history_size = JointClock.history_size if self._clock else 0
        bodies = [task.body_with_objects for task in state.robot_tasks]
        self.graph = join(bodies)
        # The networks read float32. The constants in float64 take the precision of the readings.
        self.graph.apply(
            lambda tensor: tensor.to(state.dtype) if tensor.dtype == torch.float64 else tensor
        )
        self.features = feature_names(config.network)
        self._user_columns = config.network.own_features
        self._kept = _as_slices(
            [FEATURES.index(name) for name in self.features if name in FEATURES]
        )
        self._unpadded = state.tensor(_unpadded_rows(bodies))
        is_measured = [not name.startswith(("height", "motion")) for name in FEATURES]
        self._known_onboard = torch.tensor(is_measured)
        sizes = [_USUAL_SIZES.get(vector_of(name), 1.0) for name in _NOISY]
        self._noise = self._random.noise * torch.tensor(sizes)

    def __call__(self, history: Tensor) -> Observed:
        features = node_features(self._readings(), self.graph)
        further, next_history = self._further_features(history)
        return Observed(self._chosen(self._onboard(features), further), next_history)

    def for_training(self, history: Tensor, rng: np.random.Generator) -> Observed:
        actual = node_features(self._readings(), self.graph)
        further, next_history = self._further_features(history)
        is_biased = self._random.imu or self._random.gyro
        if not (self._is_onboard or self._random.noise or is_biased):
            return Observed(self._chosen(actual, further), next_history)
        sensed = self._biased(actual) if is_biased else actual.clone()
        if self._random.noise:
            noise = torch.randn(*actual.shape[:2], len(_NOISY), generator=torch_generator(rng))
            sensed[..., : len(_NOISY)] += noise * self._noise
        actor_view = self._chosen(self._onboard(sensed), further)
        return Observed(
            torch.cat([actor_view, self._chosen(actual, further)], dim=-1), next_history
        )

    def remember(self, history: Tensor, observed: Observed, action: Tensor) -> Tensor:
        return history if observed.reference is None else observed.reference

    def reads(self, field: str) -> bool:
        home = self._state.robot_tasks[0].body.home.data
        earlier = FIELDS[: FIELDS.index(field)]
        start = 1 + COMMAND + sum(getattr(home, name).size for name in earlier)
        end = start + getattr(home, field).size
        sources = {"drive": self.graph.drive_readings, "last_action": self.graph.ctrl_readings}
        return any(
            bool(((start <= rows) & (rows < end)).any())
            for name, rows in sources.items()
            if name in self.features
        )

    def _readings(self) -> Tensor:
        """Return `[readings, sims]`: for each robot a zero, its command, and its `FIELDS`."""
        state = self._state
        command = state.for_each_task(lambda task, part: task.observed_command(part))
        fields = [self._over_floor(name).flatten(1) for name in FIELDS]
        by_env = torch.cat([torch.zeros_like(command[:, :1]), command, *fields], dim=1)
        if len(state.robot_tasks) == 1:
            return by_env.T.contiguous()
        padded = by_env.unflatten(0, (-1, state.sims)).transpose(1, 2).flatten(0, 1)
        return padded.index_select(0, self._unpadded)

    def _over_floor(self, name: str) -> Tensor:
        """Return a field as it would be if the ground under the robot were as high as the floor."""
        state = self._state
        values = state.data(name)
        if name in _POINT_FIELDS and not state.is_flat:
            values = values.clone()
            values[..., 2] -= (state.ground_height - state.constant("body.level"))[:, None]
        return values

    def _further_features(self, history: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """Return the columns after the usual ones, and the clock's next history."""
        state = self._state
        further = []
        next_history = None
        if self._goal_size > 3:
            command = state.episodes.command.float().unflatten(0, (-1, state.sims))
            further.append(command[self.graph.batch, :, 3:].clamp(-LIMIT, LIMIT))
        if self._clock:
            rhythm, next_history = self._clock(history)
            further.append(rhythm)
        if self._user_columns:
            further.append(user_columns(state, self._user_columns, joint_links))
        return further, next_history

    def _chosen(self, features: Tensor, further: list[Tensor]) -> Tensor:
        """Return the usual features that are kept, and then the further ones."""
        parts = [features[..., columns] for columns in self._kept] + further
        return parts[0].contiguous() if len(parts) == 1 else torch.cat(parts, dim=-1)

    def _biased(self, features: Tensor) -> Tensor:
        """Turn the vectors as the IMU's bias does, to first order, and add the gyro's."""
        graph = self.graph
        by_robot = self._state.episodes.imu_bias.float().unflatten(0, (-1, self._state.sims))
        tilt_bias, gyro_bias = by_robot[graph.batch, :, None].split(3, dim=-1)
        root = features[graph.root_node[graph.batch], :, None]
        left = torch.linalg.cross(root[..., _UP], root[..., _FORWARD])
        frame = torch.cat([root[..., _FORWARD], left, root[..., _UP]], dim=-2)
        vectors = features[..., _VECTORS].unflatten(-1, (-1, 3))
        sensed = features.clone()
        sensed[..., _VECTORS] += torch.linalg.cross(tilt_bias @ frame, vectors).flatten(-2)
        sensed[graph.root_node, :, _SPIN] += (gyro_bias @ frame)[graph.root_node, :, 0]
        return sensed

    def _onboard(self, features: Tensor) -> Tensor:
        """Onboard, keep what encoders and an IMU can tell: no height, linear velocity or heading.

        The vectors are then turned from the task frame to the direction that the root faces.
        """
        if not self._is_onboard:
            return features
        forward = features[self.graph.root_node[self.graph.batch], :, _FORWARD][..., :2]
        cos, sin = torch.nn.functional.normalize(forward, dim=-1).split(1, dim=-1)
        x, y, z = features[..., _VECTORS].unflatten(-1, (-1, 3)).unbind(-1)
        turned = torch.stack([cos * x + sin * y, cos * y - sin * x, z], dim=-1).flatten(-2)
        parts = [features[..., : _VECTORS.start], turned, features[..., _VECTORS.stop :]]
        return torch.cat(parts, dim=-1) * self._known_onboard


def joint_links(task: TensorTask) -> list[int]:
    """Return the MuJoCo body of each node."""
    return [node.body for node in task.body_with_objects.nodes]


def _check_goal_fits(task: TensorTask, goal_size: int) -> None:
    if max(3, task.goal_size) != max(3, goal_size):
        raise Error(
            f"This policy reads a goal of {goal_size} numbers, and not of {task.goal_size}. "
            "Give it a task like its own, or train it on this one with --init."
        )


def _as_slices(columns: Sequence[int]) -> list[slice]:
    """Return ascending columns as slices, which are quicker to copy."""
    starts = [column for column in columns if column - 1 not in columns]
    ends = [column + 1 for column in columns if column + 1 not in columns]
    return list(map(slice, starts, ends))


def _unpadded_rows(bodies: Sequence[Body]) -> np.ndarray:
    """Return which of the robots' padded readings, in a row, are real."""
    sizes = np.array(
        [[1 + COMMAND, *(getattr(body.home.data, name).size for name in FIELDS)] for body in bodies]
    )
    widths = sizes.max(axis=0)
    is_real = [np.arange(width) < sizes[:, [field]] for field, width in enumerate(widths)]
    return np.flatnonzero(np.hstack(is_real))
