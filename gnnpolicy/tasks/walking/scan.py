"""The height scan: five points of the ground around each foot's place at home."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.leg_units import leg_model_of

OFFSETS = np.array([[0.0, 0.0], [0.3, 0.0], [0.6, 0.0], [-0.3, 0.0], [0.0, 0.3]])
"""From a foot: ahead and outward, in leg lengths."""


def scan_points(body: Body) -> np.ndarray:
    """Return the points in m ahead and left of the root link's origin, `[legs * 5, 2]`."""
    home = body.home
    feet = np.array([leg.patch.mean(axis=0) for leg in body.legs])
    feet = (feet - home.data.xpos[body.robot.root_body]) @ home.frame[:, :2]
    mirror = np.column_stack([np.ones(len(feet)), leg_model_of(body).side])
    points = feet[:, None] + body.leg_length * OFFSETS * mirror[:, None]
    return points.reshape(-1, 2)


def world_scan_points(state: RobotState) -> Tensor:
    """Return the points in the world, at the root's height, `[num_envs, legs * 5, 3]`."""
    ahead, left = state.stacked(_scan_points).unbind(dim=-1)
    x, y, z = state.root_origin[:, None].unbind(dim=-1)
    cos = state.heading.cos()[:, None]
    sin = state.heading.sin()[:, None]
    coordinates = [x + cos * ahead - sin * left, y + sin * ahead + cos * left, z.expand_as(ahead)]
    return torch.stack(coordinates, dim=-1)


def height_scan(state: RobotState) -> Tensor:
    """Return the ground's heights in leg lengths, `[num_envs, legs, 5]`.

    They are measured from the root, so they are 0 when it stands at its usual height on a floor.
    """
    from_root = state.measured_ground
    if from_root is None:
        from_root = _ground_from_root(state)
    heights = from_root + state.stacked(origin_height)[:, None]
    return (heights / state.constant("body.leg_length")[:, None]).unflatten(1, (-1, len(OFFSETS)))


def _ground_from_root(state: RobotState) -> Tensor:
    key = (id(state), _ground_from_root)
    cache = state.simulation.cache
    if key not in cache:
        cache[key] = state.ground_under(world_scan_points(state)) - state.root_origin[:, 2:]
    return cache[key]


def _scan_points(task: TensorTask) -> np.ndarray:
    return scan_points(task.body)


def origin_height(task: TensorTask) -> float:
    """Of the root link's origin above the floor, when the robot stands."""
    body = task.body
    return float(body.home.data.xpos[body.robot.root_body, 2] - body.level - body.home.gap)
