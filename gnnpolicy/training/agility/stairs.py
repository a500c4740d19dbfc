"""The agility trial's stairs: solid flights of steps up, a landing, and as many steps down.

Each flight has a lane of its own, far to the left of home. Distances ahead are from the world's
origin, along the robot's heading at home.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from mujoco import MjSpec, mjtGeom
from torch import Tensor

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.io.files import compile_spec
from gnnpolicy.robots.scene.surface import Surface
from gnnpolicy.tasks.terrain.tiles import Site

# In the root's standing height:
_APPROACH = 3.0
_LANDING = 3.0
_RUN_OUT = 1.0
_HALF_WIDTH = 20.0
_LANE_SPACING = 300.0
_ON_THE_FLOOR = 1e-6  # m


@dataclass(frozen=True)
class Flight:
    """One flight. Lengths are in m."""

    lane: int
    rise: float
    tread: float
    robot_height: float
    steps: int = 4

    @property
    def left(self) -> float:
        """How far to the left its lane is."""
        return self.lane * _LANE_SPACING * self.robot_height

    @property
    def half_length(self) -> float:
        """Of the lowest step, which lies under all the others."""
        return _LANDING * self.robot_height / 2 + (self.steps - 1) * self.tread

    @property
    def middle(self) -> float:
        """How far ahead the middle of the landing is."""
        return _APPROACH * self.robot_height + self.half_length

    @property
    def finish(self) -> float:
        """How far ahead the root must get to have crossed it."""
        return self.middle + self.half_length + _RUN_OUT * self.robot_height


def with_stairs(body: Body, flights: Sequence[Flight]) -> Body | None:
    """Return the body in a model that has the flights, which is only good for simulating.

    Return None for a compiled model, and for a robot that does not stand on a level plane.
    """
    spec = spec_with_stairs(body, flights)
    return replace(body, model=compile_spec(spec)) if spec else None


def spec_with_stairs(body: Body, flights: Sequence[Flight]) -> MjSpec | None:
    """Return a copy of the body's spec with the flights, unless it cannot be given any."""
    floor = _level_plane(body)
    if floor is None or body.source is None:
        return None
    site = Site(body, floor, body)
    for flight in flights:
        centre = body.home.frame[:2, :2] @ [flight.middle, flight.left]
        for step in range(flight.steps):
            half_length = flight.half_length - step * flight.tread
            half_sizes = [half_length, _HALF_WIDTH * body.height, flight.rise / 2]
            site.add_box(centre, (step + 0.5) * flight.rise, half_sizes, body.home.heading)
    return site.spec


def _level_plane(body: Body) -> int | None:
    """Return the geom of the endless floor that the robot stands on, if it has one."""
    home = body.home.data
    for geom in Surface(body).geoms.tolist():
        is_plane = body.model.geom_type[geom] == mjtGeom.mjGEOM_PLANE.value
        is_level = np.isclose(home.geom_xmat[geom, -1], 1, rtol=0, atol=1e-9)
        if is_plane and is_level and abs(home.geom_xpos[geom, 2] - body.level) < _ON_THE_FLOOR:
            return geom
    return None


class StairGround:
    """The `Ground` of episodes that each have a flight, or a level floor."""

    is_flat = False

    def __init__(self, body: Body, flights: Sequence[Flight | None]) -> None:
        no_flight = Flight(lane=0, rise=0.0, tread=1.0, robot_height=body.height)
        shapes = [
            [flight.rise, flight.tread, flight.middle, flight.half_length, flight.steps]
            for flight in (flight or no_flight for flight in flights)
        ]
        self._shapes = torch.tensor(shapes, dtype=torch.float64)
        self._forward = torch.tensor(body.home.frame[:, 0])
        self._level = body.level

    def under(self, points: Tensor, rows: slice) -> Tensor:
        rise, tread, middle, half_length, steps = self._shapes[rows].split(1, dim=1)
        from_edge = half_length - (points @ self._forward - middle).abs()
        return self._level + rise * (from_edge / tread).ceil().clamp(min=0).minimum(steps)
