"""The user's own node features: plain functions of the state, read after the built-in ones."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
from torch import Tensor

from gnnpolicy.config import usercode
from gnnpolicy.config.task import DEFAULT_DT, TaskConfig
from gnnpolicy.envs.joint_graph.feature_choice import vector_of
from gnnpolicy.envs.joint_graph.features import FEATURES, LIMIT
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.user.state import State

Feature = Callable[[Any], Any] | str
Features = Feature | Iterable[Feature]
UserFeatures = Mapping[str, Callable[[Any], Any]]
Samples = dict[str, list[float]]
Links = Callable[[TensorTask], Sequence[int]]
"""Gives the MuJoCo body of each node of a graph."""

READABLE = (
    *("body", "sims", "links", "steps", "goal"),
    *("root_position", "height", "heading", "forward", "up", "ang_vel", "tip", "contact_forces"),
    *("qpos", "qvel", "act", "ctrl", "mocap_pos", "xpos", "xquat", "xmat", "xipos", "xanchor"),
    *("xaxis", "cvel", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "subtree_com"),
    *("subtree_linvel", "subtree_angmom", "ten_length", "ten_velocity", "actuator_length"),
    *("actuator_velocity", "qfrc_bias", "cfrc_ext", "feet"),
)
"""What follows from the state of one instant. The rest of a `State` is blank in a `Controller`."""
READABLE_OF_FEET = ("position", "velocity", "height", "contact", "force", "other_contacts")
MOST_COLUMNS = 1024
_SOUND_SPEED = 1e3


class _Readable:
    """Some attributes of an object, whose arrays cannot be written to."""

    def __init__(
        self, source: Any, names: Sequence[str], label: str, links: Sequence[int] = ()
    ) -> None:
        self._links = links
        self._source = source
        self._names = names
        self._label = label

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._names:
            raise Error(
                f"A feature cannot read {self._label}.{name}. It may read what a Controller "
                f"knows too: {', '.join(self._names)}."
            )
        if name == "feet":
            return _Readable(self._source.feet, READABLE_OF_FEET, "state.feet")
        if name == "links":
            return np.array(self._links)
        value = getattr(self._source, name)
        return np.broadcast_to(value, value.shape) if isinstance(value, np.ndarray) else value


def find_features(given: Iterable[Any]) -> UserFeatures:
    """Return functions or `file.py:name` by their names."""
    found: dict[str, Any] = {}
    for function in map(usercode.find, given):
        if isinstance(function, type) or not callable(function):
            raise Error(
                f"A feature of your own is a function of the state, or file.py:name, and not "
                f"{function!r}. The built-in ones are there unless they are dropped."
            )
        name = usercode.name_of(function).removeprefix(usercode.USER_PREFIX)
        if name in found or name in (*FEATURES, *map(vector_of, FEATURES)):
            raise Error(f"Two features are called {name}. Give your function another name.")
        found[name] = function
    return found


def user_columns(state: RobotState, names: Sequence[str], links: Links) -> Tensor:
    """Return the columns of these names for all robots, `[nodes, sims, columns]`."""
    by_robot = []
    for robot, task in enumerate(state.robot_tasks):
        columns = compute(task.user_features, State(state.part(robot, robot + 1)), links(task))
        if columns.keys() != set(names):
            raise Error(
                f"On {task.body.name} your features give {listed([*columns]) or 'nothing'}, "
                f"and the network reads {listed(names)}. Give every body the same columns."
            )
        by_robot.append(np.stack([columns[name].T for name in names], axis=-1))
    return state.tensor(np.concatenate(by_robot)).float()


def compute(features: UserFeatures, state: State, links: Sequence[int]) -> dict[str, np.ndarray]:
    """Return each column, `[sims, nodes]`. Those of a feature with several are numbered."""
    columns = {}
    for name, function in features.items():
        values = _checked(
            name, function(_Readable(state, READABLE, "state", links)), state, len(links)
        )
        for index, column in enumerate(np.moveaxis(values, -1, 0)):
            label = f"{name}_{index}" if values.shape[-1] > 1 else name
            if label in columns:
                raise Error(f"Two features are called {label}. Give your function another name.")
            columns[label] = column
    return columns


def _checked(name: str, result: Any, state: State, nodes: int) -> np.ndarray:
    """Return `[sims, nodes, columns]`, finite and within `LIMIT`."""
    sims = state.sims
    values = np.asarray(result)
    padded: np.ndarray = values.reshape(values.shape + (1,) * (3 - values.ndim))
    fits = 1 <= values.ndim <= 3 and padded.shape[:2] in ((sims, nodes), (sims, 1))
    if not (fits and values.dtype.kind in "biuf" and 0 < padded.shape[2] <= MOST_COLUMNS):
        raise Error(
            f"Your feature {name} must return numbers of shape [sims], [sims, nodes] or "
            f"[sims, nodes or 1, up to {MOST_COLUMNS}], and {state.body.name} has sims = {sims} "
            f"and nodes = {nodes}. It returned {values.dtype} of shape {list(values.shape)}."
        )
    if (broken := ~np.isfinite(padded).all(axis=(1, 2))).any():
        if (np.abs(state.qvel[broken]) < _SOUND_SPEED).all(axis=1).any():
            raise Error(
                f"Your feature {name} is not finite, though the simulation is sound. Look in it "
                "for a division by zero, or a root or logarithm of a negative number."
            )
        padded = np.nan_to_num(padded)
    return np.broadcast_to(padded.astype(float).clip(-LIMIT, LIMIT), (sims, nodes, padded.shape[2]))


def sample(features: UserFeatures, body: Body, links: Links, goal_size: int) -> Samples:
    """Return a few numbers for each column, from fixed poses, by which to know it again."""
    if not features:
        return {}
    task = TensorTask(body, TaskConfig(), DEFAULT_DT)
    task.goal_size = goal_size
    state = _poses(task, len(links(task)))
    first, again = (_sums(compute(features, state, links(task))) for _ in range(2))
    if name := differing(first, again):
        raise Error(
            f"Your feature {name} gives other values each time that it sees one state. "
            "Take out its randomness or its memory."
        )
    return first


def differing(stored: Samples, now: Samples) -> str:
    """Return a column that the two do not agree on, or ""."""
    for name in (*stored, *now):
        if not (name in stored and name in now and np.allclose(stored[name], now[name], 1e-4)):
            return name
    return ""


def _sums(columns: Mapping[str, np.ndarray]) -> Samples:
    """Each simulation's sum over the nodes, with weights that tell those apart."""
    return {
        name: (values @ (2 + np.sin(np.arange(values.shape[1])))).tolist()
        for name, values in columns.items()
    }


def _poses(task: TensorTask, nodes: int) -> State:
    """Return poses from home to far from it. No step is taken, since steps amplify rounding."""
    body = task.body
    model = body.model
    sims = 9 if nodes == 8 else 8  # so that a transposed result shows
    state = RobotState.of(task, sims)
    [batch] = state.simulation.batches

    def spread(size: int) -> np.ndarray:
        """Return fixed numbers from -1 to 1 with no pattern, `[sims, size]`."""
        return np.sin(np.outer(1 + np.arange(sims), 1 + np.arange(size)) ** 2 / 3)

    batch.put_home(np.arange(sims))
    moves = spread(model.nv) * np.linspace(0, 0.7, sims)[:, None]
    for qpos, move in zip(batch.array("qpos"), moves, strict=True):
        mujoco.mj_integratePos(model, qpos, move, 1.0)
    batch.array("qvel")[:] = 5 * moves[::-1]
    body.write_ctrl(batch.array("ctrl"), spread(len(body.actions)))
    state.episodes.command.copy_(state.tensor(spread(max(3, task.goal_size))))
    state.episodes.steps.copy_(state.tensor(np.arange(sims) ** 3))
    batch.forward()
    return State(state)
