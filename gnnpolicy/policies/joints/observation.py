"""What a policy observes of robots. Training, `Controller` and the export all use these objects.

An observation is `[nodes, sims, features]`. The actor reads its first features and the critic its
last, so the critic may be told more: the two views then lie side by side.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.joint_graph.feature_choice import vector_of
from gnnpolicy.envs.joint_graph.features import FEATURES, FIELDS, GraphBatch, join, node_features
from gnnpolicy.envs.joint_graph.user_features import compute
from gnnpolicy.errors import Error, listed
from gnnpolicy.tasks.state import Pose, State
from gnnpolicy.tasks.task import Task

_VECTORS = slice(FEATURES.index("axis_x"), FEATURES.index("up_z") + 1)
_FORWARD, _UP, _SPIN = (FEATURES.index(f"{name}_x") for name in ("forward", "up", "spin"))
_KNOWN_ONBOARD = torch.tensor([not name.startswith(("height", "motion")) for name in FEATURES])
# Joint speeds, spins and velocities are larger than the rest. Goals and commands are known exactly.
_USUAL = {"velocity": 10, "spin": 5, "ball_spin": 5, "motion": 2, "to_com": 0.2, "height": 0.2}
_USUAL |= dict.fromkeys(("goal", "pull", "drive"), 0)
_NOISY = FEATURES[: FEATURES.index("last_action")]
_USUAL_SIZE = torch.tensor([_USUAL.get(vector_of(name), 1.0) for name in _NOISY])


class Observation:
    """The node features of some robots, each at its task.

    It may keep a history, `[nodes, sims, history_size]`, which is zero when an episode begins.
    """

    graph: GraphBatch
    history_size = 0

    def read(self, states: Sequence[Pose]) -> Tensor:
        """Return the numbers that the features are made of, `[readings, sims]`."""
        raise NotImplementedError

    def __call__(self, readings: Tensor, history: Tensor) -> Tensor:
        """Return what the actor sees."""
        raise NotImplementedError

    def for_training(
        self, states: Sequence[State], history: Tensor, noise: float, rng: np.random.Generator
    ) -> Tensor:
        """Return what the actor sees through noisy sensors, and what only the critic does."""
        raise NotImplementedError

    def remember(self, history: Tensor, seen: Tensor, action: Tensor) -> Tensor:
        """Return the history after a step in which the actor saw this, and acted so."""
        return history


class JointObservation(Observation):
    """A node for the root and for each joint, with those of `FEATURES` named, and the user's."""

    def __init__(self, tasks: Sequence[Task], sensors: str, features: Sequence[str]) -> None:
        self._tasks, self._onboard = tasks, sensors == "onboard"
        self.graph = join([task.body for task in tasks])
        self.features, self._own = features, [name for name in features if name not in FEATURES]
        self._kept = _runs([FEATURES.index(name) for name in features if name in FEATURES])

    def read(self, states: Sequence[Pose]) -> Tensor:
        columns = []
        for task, state in zip(self._tasks, states, strict=True):
            columns += [state.zeros(1), *task.observed_command(state)]
            columns += [_over_floor(state, name).reshape(state.sims, -1) for name in FIELDS]
        if self._own:
            columns += map(self._read_own, self._tasks, states)
        return torch.as_tensor(states[0].xp.concat(columns, axis=1)).T.contiguous()

    def _read_own(self, task: Task, state: Any) -> np.ndarray:
        """Return `[sims, nodes * columns]`, which end the readings."""
        columns = compute(task.own_features, state)
        if columns.keys() != set(self._own):
            raise Error(
                f"On {task.body.name} your features give {listed([*columns]) or 'nothing'}, and "
                f"the network reads {listed(self._own)}. Give every body the same columns."
            )
        return np.stack([columns[name] for name in self._own], axis=-1).reshape(state.sims, -1)

    def __call__(self, readings: Tensor, history: Tensor) -> Tensor:
        return self._chosen(self._sensed(node_features(readings, self.graph)), readings)

    def for_training(
        self, states: Sequence[State], history: Tensor, noise: float, rng: np.random.Generator
    ) -> Tensor:
        readings = self.read(states)
        sensed = actual = node_features(readings, self.graph)
        biased = any(state.imu_bias is not None for state in states)
        if not self._onboard and not noise and not biased:
            return self._chosen(actual, readings)
        if biased:
            sensed = self._biased(actual, states)
        if noise:
            drawn = rng.standard_normal((*actual.shape[:2], len(_NOISY)), dtype=np.float32)
            sensed = sensed.clone()
            sensed[..., : len(_NOISY)] += torch.from_numpy(drawn) * (noise * _USUAL_SIZE)
        return torch.cat([self._chosen(x, readings) for x in (self._sensed(sensed), actual)], -1)

    def _chosen(self, features: Tensor, readings: Tensor) -> Tensor:
        """Return the built-in features that are kept, and then the user's."""
        parts, nodes = [features[..., run] for run in self._kept], len(features)
        if self._own:
            parts.append(readings[-nodes * len(self._own) :].unflatten(0, (nodes, -1)).mT.float())
        return parts[0].contiguous() if len(parts) == 1 else torch.cat(parts, dim=-1)

    def _biased(self, features: Tensor, states: Sequence[State]) -> Tensor:
        """Turn the vectors as the IMU's bias does, to first order, and add the gyro's."""
        biases = [np.zeros((s.sims, 6)) if s.imu_bias is None else s.imu_bias for s in states]
        bias = torch.from_numpy(np.stack(biases, dtype=np.float32))[self.graph.batch, :, None]
        root = features[self.graph.root_node[self.graph.batch], :, None]
        forward, up = root[..., _FORWARD : _FORWARD + 3], root[..., _UP : _UP + 3]
        frame = torch.cat([forward, torch.linalg.cross(up, forward), up], dim=-2)
        vectors, sensed = features[..., _VECTORS].unflatten(-1, (-1, 3)), features.clone()
        sensed[..., _VECTORS] += torch.linalg.cross(bias[..., :3] @ frame, vectors).flatten(-2)
        roots = self.graph.root_node
        sensed[roots, :, _SPIN : _SPIN + 3] += (bias[..., 3:] @ frame)[roots, :, 0]
        return sensed

    def _sensed(self, features: Tensor) -> Tensor:
        """Onboard, keep what encoders and an IMU can tell: no height, linear velocity or heading.

        The vectors are then turned from the task frame to the direction that the root faces.
        """
        if not self._onboard:
            return features
        forward = features[self.graph.root_node[self.graph.batch], :, _FORWARD : _FORWARD + 2]
        cos, sin = torch.nn.functional.normalize(forward, dim=-1).split(1, dim=-1)
        x, y, z = features[..., _VECTORS].unflatten(-1, (-1, 3)).unbind(-1)
        turned = torch.stack([cos * x + sin * y, cos * y - sin * x, z], dim=-1).flatten(-2)
        parts = features[..., : _VECTORS.start], turned, features[..., _VECTORS.stop :]
        return torch.cat(parts, dim=-1) * _KNOWN_ONBOARD


def _runs(columns: Sequence[int]) -> list[slice]:
    """Return ascending columns as slices, which are quicker to copy."""
    starts = [column for column in columns if column - 1 not in columns]
    ends = [column + 1 for column in columns if column + 1 not in columns]
    return list(map(slice, starts, ends))


def _over_floor(state: Pose, name: str) -> Any:
    """Return a field as it would be if the ground under the robot were as high as the floor."""
    values = getattr(state, name)
    if name in ("xpos", "subtree_com", "xanchor") and np.ndim(ground := state.ground):
        return values - np.multiply.outer(ground - state.body.level, [[0, 0, 1]])
    return values
