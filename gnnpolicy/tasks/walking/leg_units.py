"""A legged robot's own units, and its `LegModel` for each environment.

Lengths are in the standing leg length L, and times in T = sqrt(L/g).
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.legs.leg_model import LegModel, leg_model
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask

_leg_models: WeakKeyDictionary[Body, LegModel] = WeakKeyDictionary()


def leg_model_of(body: Body) -> LegModel:
    """Return `leg_model(body)`, which is computed once."""
    if body not in _leg_models:
        _leg_models[body] = leg_model(body)
    return _leg_models[body]


def leg_constant(task: TensorTask, name: str) -> Any:
    """A field of the robot's `LegModel`, `[legs, ...]`."""
    return getattr(leg_model_of(task.body), name)


def time_unit(body: Body) -> float:
    """Return T, in seconds."""
    return float(np.sqrt(body.leg_length / GRAVITY))


def command_unit(task: TensorTask) -> np.ndarray:
    """L/T, L/T and 1/T, in SI units."""
    speed = task.body.leg_length / time_unit(task.body)
    return np.array([speed, speed, 1 / time_unit(task.body)])


def control_period(task: TensorTask) -> float:
    """The control period, in T."""
    return task.dt / time_unit(task.body)


def base_height_error(state: RobotState) -> Tensor:
    """Return how far the root is above its standing height, in L, `[num_envs]`."""
    # On stairs the ground under the root jumps. That under all the feet does so far less.
    ground = state.ground_height if state.is_flat else state.feet.mean(state.feet.ground)
    height = state.root_position[:, 2] - ground
    return (height - state.constant("body.height")) / state.constant("body.leg_length")
