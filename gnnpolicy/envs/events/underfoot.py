"""`GroundUnderfoot`: a new terrain for each episode, which exists only under the feet.

The terrain is a formula: a slope, with square bumps, or stairs that go up and down from a landing.
Before each step, the plane and the step of each foot are moved to where that formula puts the
ground. Horizontal points and directions are complex numbers, measured from the robot's home.
"""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.events.event import Event
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.terrain.underfoot import HIDDEN

_UNEVEN_SHARE = 0.25  # of the episodes
_STAIRS_SHARE = 0.32
_BIPED_EASE = 0.57  # of the other robots' obstacles
_ROUGHNESS = 0.23  # of the highest step
_STEEPNESS = 0.87  # the slope, for each leg length of the highest step
_TREADS = (0.65, 1.2)  # in leg lengths
_LANDING = 0.45  # in leg lengths, beyond the furthest foot
_CLEARANCE = 0.04  # in leg lengths, that a moving plane keeps from its foot
_RISE_UNDER_WHEELS = 0.015  # in leg lengths, in one step


class GroundUnderfoot(Event):
    """Also the state's `Ground`, so that heights and scans are measured from it."""

    is_flat = False

    def __init__(self, state: RobotState, highest_step: float) -> None:
        """`highest_step` is in leg lengths, at the top level."""
        self._state = state
        self._highest_step = highest_step
        count = state.num_envs
        self.rise = np.zeros(count)
        """Of a stair, in m, or 0 if there are none."""
        self.tread = np.ones(count)
        """Also the width of a bump."""
        self.roughness = np.zeros(count)
        self.uphill = np.ones(count, complex)
        """The direction in which the stairs go up."""
        self.slope = np.zeros(count, complex)
        legs = state.episodes.flight.shape[1]
        self.anchor = np.zeros((count, legs), complex)
        """A point of each foot's plane, whose height is `plane_height`."""
        self.plane_height = np.zeros((count, legs))
        state.ground = self

    def under(self, points: Tensor, rows: slice) -> Tensor:
        heights = self._height(self._horizontal(points, rows), rows)
        return self._state.tensor(heights + self._constant("body.level")[rows, None])

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        """Draw each new episode's terrain, up to its environment's level."""
        state = self._state
        count = len(env_ids)
        length = self._constant("body.leg_length")[env_ids]
        highest = self._highest_step * state.stacked(_ease).numpy()[env_ids]
        kind = rng.random(count)
        has_stairs = (kind > 1 - _STAIRS_SHARE) & (highest > 0)
        uneven = highest * state.episodes.level.numpy()[env_ids] * (kind < _UNEVEN_SHARE)
        rise = highest * state.episodes.stair_level.numpy()[env_ids]
        # Most stairs are near the highest that the robot has reached.
        rise *= rng.triangular(0.25, 1, 1, count)
        self.rise[env_ids] = has_stairs * length * (0.01 + rise)
        self.tread[env_ids] = length * rng.uniform(*_TREADS, count)
        self.roughness[env_ids] = length * _ROUGHNESS * uneven * rng.random(count)
        steepness = _STEEPNESS * uneven * rng.random(count) * (rng.random(count) < 0.6)
        self.slope[env_ids] = steepness * np.exp(1j * rng.uniform(-np.pi, np.pi, count))
        # The stairs lie roughly ahead, and a third of them lead down.
        turn = 0.5 * rng.standard_normal(count) + np.pi * (rng.random(count) < 0.35)
        self.uphill[env_ids] = np.exp(1j * (turn + self._constant("body.home.heading")[env_ids]))
        state.episodes.on_stairs[state.tensor(env_ids)] = state.tensor(has_stairs)

    def place(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        """Each plane starts at the floor's height under its foot, and keeps its tilt throughout."""
        state = self._state
        self.anchor[env_ids] = state.stacked(_home_feet).numpy()[env_ids] @ [1, 1j]
        self.plane_height[env_ids] = 0.0
        slope = self.slope[env_ids]
        zeros = np.zeros(len(env_ids))
        # The shortest turn from the vertical to the plane's normal, as a quaternion.
        tilt = np.column_stack([1 + np.hypot(1, abs(slope)), slope.imag, -slope.real, zeros])
        tilt /= np.linalg.norm(tilt, axis=1, keepdims=True)
        half_turn = np.angle(self.uphill[env_ids]) / 2
        turn = np.column_stack([np.cos(half_turn), zeros, zeros, np.sin(half_turn)])
        quaternions = np.tile(np.stack([tilt, turn], axis=1), (1, self.anchor.shape[1], 1))
        self._write("mocap_quat", env_ids, quaternions)

    def before_step(self, controls: Tensor, rng: np.random.Generator) -> Tensor:
        everywhere = slice(None)
        position = self._state.feet.position
        feet = self._horizontal(position, everywhere)
        floor_height = self._constant("body.level")[:, None]
        # A lifted foot's plane goes to the terrain's height there, but never into the foot.
        clearance = _CLEARANCE * self._constant("body.leg_length")[:, None]
        highest = position[..., 2].numpy() - floor_height - clearance
        plane_under_foot = (
            self.plane_height + ((feet - self.anchor) * self.slope.conj()[:, None]).real
        )
        is_lifted = highest > plane_under_foot
        terrain = self._height(feet, everywhere)
        # A wheel may never be lifted, so its plane goes there under it, a little in each step.
        largest_rise = self._state.stacked(_largest_rise).numpy()
        rise = (terrain - plane_under_foot).clip(-largest_rise, largest_rise)
        wanted = np.where(is_lifted, np.minimum(terrain, highest), plane_under_foot + rise)
        moves = is_lifted | (largest_rise > 0)
        np.copyto(self.anchor, feet, where=moves)
        np.copyto(self.plane_height, wanted, where=moves)

        # On stairs a foot's step is the tread above the nearest edge, and its plane that below.
        edge, top = self._nearest_edges(feet)
        has_stairs = self.rise[:, None] > 0
        np.copyto(self.plane_height, top - self.rise[:, None], where=has_stairs)
        points = np.stack([self.anchor, edge], axis=-1) + self._origins()[:, None, None]
        heights = np.stack([self.plane_height, np.where(has_stairs, top, HIDDEN)], axis=-1)
        places = np.stack([points.real, points.imag, heights + floor_height[..., None]], axis=-1)
        self._write("mocap_pos", np.arange(len(places)), places.reshape(len(places), -1, 3))
        return controls

    def buffers(self) -> dict[str, Tensor]:
        names = ("rise", "tread", "roughness", "uphill", "slope", "anchor", "plane_height")
        arrays = {f"ground_{name}": torch.from_numpy(getattr(self, name)) for name in names}
        return {
            name: torch.view_as_real(array) if array.is_complex() else array
            for name, array in arrays.items()
        }

    def _height(self, points: np.ndarray, rows: slice) -> np.ndarray:
        """Return the terrain's height above the floor, at points `[environments, count]`."""
        env_ids = np.arange(self._state.num_envs)[rows]
        heights = (points * self.slope[rows, None].conj()).real.copy()

        has_stairs = self.rise[rows] > 0
        on_stairs = env_ids[has_stairs]
        along = (points[has_stairs] * self.uphill[on_stairs, None].conj()).real
        stairs_away = (abs(along) - self._landings()[on_stairs]) / self.tread[on_stairs, None]
        stairs_up = np.copysign(np.ceil(stairs_away).clip(0), along)
        heights[has_stairs] += self.rise[on_stairs, None] * stairs_up

        has_bumps = self.roughness[rows] > 0
        on_bumps = env_ids[has_bumps]
        cell = points[has_bumps] * (1 / self.tread[on_bumps, None])
        # A hash of the cell's coordinates gives each bump a height that needs no table.
        angle = np.floor(cell.real) * 12.9898 + np.floor(cell.imag) * 78.233
        bump = (43758.5453 * torch.from_numpy(angle).sin()).frac().abs().numpy()
        heights[has_bumps] += self.roughness[on_bumps, None] * (bump - 0.5)
        return heights

    def _nearest_edges(self, feet: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the point of the nearest stair's edge for each foot, and that edge's height."""
        uphill = self.uphill[:, None]
        tread = self.tread[:, None]
        along = (feet * uphill.conj()).real
        number = np.round((abs(along) - self._landings()) / tread).clip(0)
        edge_along = np.copysign(self._landings() + number * tread, along)
        top = self.rise[:, None] * np.where(along >= 0, number + 1, -number)
        return feet + (edge_along - along) * uphill, top

    def _write(self, name: str, env_ids: np.ndarray, values: np.ndarray) -> None:
        """Write to the robots that have ground underfoot. The others keep their own scene."""
        state = self._state
        for robot, sims, rows in state.simulation.split(env_ids):
            if state.robot_tasks[robot].has_ground_underfoot:
                array = state.simulation.batches[robot].array(name)
                array[sims] = values[rows, : array.shape[1]]

    def _horizontal(self, points: Tensor, rows: slice) -> np.ndarray:
        # A diverged simulation's points may be anything.
        coordinates = points.nan_to_num(0.0, 0.0, 0.0).numpy()
        return coordinates[..., :2].view(complex)[..., 0] - self._origins()[rows, None]

    def _origins(self) -> np.ndarray:
        return self._state.stacked(_origin).numpy() @ [1, 1j]

    def _landings(self) -> np.ndarray:
        """Return how far the first stairs are from home, `[num_envs, 1]`."""
        return self._state.stacked(_landing).numpy()[:, None]

    def _constant(self, path: str) -> np.ndarray:
        return self._state.constant(path).numpy()


def _origin(task: TensorTask) -> np.ndarray:
    return task.body.home.data.xpos[task.body.robot.root_body, :2]


def _home_feet(task: TensorTask) -> np.ndarray:
    feet = [leg.patch.mean(axis=0)[:2] for leg in task.body.legs]
    return np.reshape(feet, (-1, 2)) - _origin(task)


def _largest_rise(task: TensorTask) -> np.ndarray:
    """How far each plane may move in a step while its foot is on it, `[legs]`, in m."""
    has_wheel = np.array([bool(leg.wheel) for leg in task.body.legs])
    return has_wheel * _RISE_UNDER_WHEELS * task.body.leg_length


def _landing(task: TensorTask) -> float:
    furthest = np.linalg.norm(_home_feet(task), axis=1).max(initial=0)
    return float(furthest + _LANDING * task.body.leg_length)


def _ease(task: TensorTask) -> float:
    if not task.has_ground_underfoot:
        return 0.0
    return _BIPED_EASE if len(task.body.legs) == 2 else 1.0
