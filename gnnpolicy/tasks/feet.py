"""`Feet`: where the robots' feet are, and what touches what."""

import weakref
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.robots.legs.leg_model import foot_radii
from gnnpolicy.sim.batch import CONTACTS
from gnnpolicy.sim.sensors import slot_links
from gnnpolicy.tasks.caching import per_step

if TYPE_CHECKING:
    from gnnpolicy.tasks.state import RobotState
    from gnnpolicy.tasks.task import TensorTask

_FOOT_SHARE = 0.2  # of a leg's reach, from its end, that counts as the foot


class Feet:
    """Tensors of `[num_envs, legs, ...]`, in SI units. The legs are in the order of `inspect`."""

    def __init__(self, state: "RobotState") -> None:
        self._state = weakref.proxy(state)
        self.simulation = state.simulation

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of `[num_envs, legs]` over each robot's own legs."""
        return (values * self._state.stacked(_leg_weights)).sum(dim=1)

    @per_step
    def position(self) -> Tensor:
        """Each foot's lowest point."""
        state = self._state
        links = state.stacked(_foot_links)
        rotations = state.pick("xmat", links).unflatten(-1, (3, 3))
        offsets = (rotations @ state.stacked(_foot_points)[..., None])[..., 0]
        return state.pick("xpos", links) + offsets - state.stacked(_foot_drops)

    @per_step
    def ground(self) -> Tensor:
        """The height of the ground under each foot."""
        state = self._state
        if state.is_flat:
            return state.ground_under(self.position)
        # A soft foot sinks in, so the ground is looked for from higher up.
        above = self.position.clone()
        above[..., 2] += state.constant("body.height")[:, None] / 2
        return state.ground_under(above)

    @per_step
    def height(self) -> Tensor:
        """Above the ground under it."""
        return self.position[..., 2] - self.ground

    @per_step
    def velocity(self) -> Tensor:
        """That of the lowest point, so a ball that rolls has none."""
        state = self._state
        # MuJoCo's `cvel` is the velocity at the centre of mass of the foot's whole tree.
        arms = self.position - state.pick("subtree_com", state.stacked(_foot_trees))
        angular, linear = state.pick("cvel", state.stacked(_foot_links)).split(3, dim=-1)
        return linear + torch.linalg.cross(angular, arms)

    @property
    def force(self) -> Tensor:
        """That of all contacts on the foot's body."""
        return self._state.pick("cfrc_ext", self._state.stacked(_foot_links))[..., 3:]

    @property
    def contact(self) -> Tensor:
        """Whether it touches something."""
        return self._slots_on_foot.any(dim=1)

    @property
    def other_contacts(self) -> Tensor:
        """Whether each link touches something other than with a foot, `[num_envs, nbody]`."""
        state = self._state
        elsewhere = state.data(CONTACTS)[..., 0] * ~self._slots_on_foot.any(dim=2)
        counts = elsewhere.new_zeros(state.data("xpos").shape[:2])
        return counts.scatter_add(1, state.stacked(_slot_links), elsewhere) > 0

    @per_step
    def _slots_on_foot(self) -> Tensor:
        """Whether each contact slot holds a contact of each foot, `[num_envs, slots, legs]`."""
        filled, points = self._state.data(CONTACTS).split([1, 3], dim=-1)
        distance = (points[:, :, None] - self.position[:, None]).norm(dim=-1)
        return (filled > 0) & (distance < self._state.stacked(_foot_sizes))

    @property
    def air_time(self) -> Tensor:
        """How long it has been off the ground."""
        self._state.whole.tracks_flight = True
        return self._state.episodes.flight[..., 0]

    @property
    def landed_after(self) -> Tensor:
        """If it has just landed, how long it was off the ground. Else 0."""
        self._state.whole.tracks_flight = True
        return self._state.episodes.landing[..., 0]

    @property
    def landing_speed(self) -> Tensor:
        """If it has just landed, how fast it was coming down. Else 0."""
        self._state.whole.tracks_flight = True
        return self._state.episodes.landing[..., 1]

    def track_flight(self) -> None:
        """Take the control step just made into the air times and the landings."""
        episodes = self._state.episodes
        touching = self.contact[..., None]
        episodes.landing.copy_(episodes.flight * touching)
        air_time = episodes.flight[..., 0] + self._state.constant("dt")[:, None]
        descent = (-self.velocity[..., 2]).clamp(min=0)
        episodes.flight.copy_(torch.stack([air_time, descent], dim=-1) * ~touching)


def _leg_weights(task: "TensorTask") -> np.ndarray:
    count = len(task.body.legs)
    return np.full(count, 1 / max(1, count))


def _foot_links(task: "TensorTask") -> np.ndarray:
    return np.array([leg.foot for leg in task.body.legs], dtype=np.int64)


def _foot_trees(task: "TensorTask") -> np.ndarray:
    return task.body.model.body_rootid[_foot_links(task)].astype(np.int64)


def _foot_points(task: "TensorTask") -> np.ndarray:
    return np.reshape([leg.point for leg in task.body.legs], (-1, 3))


def _foot_drops(task: "TensorTask") -> np.ndarray:
    """From the centre of each ball foot down to its lowest point, `[legs, 3]`."""
    return np.outer(foot_radii(task.body), [0.0, 0.0, 1.0])


def _slot_links(task: "TensorTask") -> np.ndarray:
    return slot_links(task.body).astype(np.int64)


def _foot_sizes(task: "TensorTask") -> np.ndarray:
    """How near to a foot a slot's contact must be to count as its own, `[slots, legs]`."""
    body = task.body
    welds = body.model.body_weldid
    # A foot is often the end of a shin, and then only that end counts.
    sizes = [np.inf if leg.flat else 2 * leg.radius + _FOOT_SHARE * leg.reach for leg in body.legs]
    is_rigid = welds[slot_links(body), None] == welds[_foot_links(task)]
    return np.where(is_rigid, sizes, 0.0)
