"""`Feet`: where a robot's feet are, and what touches what. Nothing is computed until it is read."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from gnnpolicy.robots.legs.leg_model import foot_radii

if TYPE_CHECKING:
    from gnnpolicy.tasks.state import State

_FOOT = 0.2  # the share of a leg's reach, from its end, that counts as the foot


class Feet:
    """Arrays of `[sims, legs, ...]`, in SI units. The legs are in the order of `inspect`."""

    def __init__(self, state: "State") -> None:
        self._state, self._known = state, (np.zeros(0), np.zeros(0), np.zeros(0))
        self.shape: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None
        """If the simulations have legs of their own, it returns their points and radii."""
        self.history: np.ndarray | None = None
        """Time in the air and speed downward: of now, and of a landing. None until it is read."""

    @cached_property
    def links(self) -> list[int]:
        """The id of each foot's body."""
        return [leg.foot for leg in self._state.body.legs]

    @cached_property
    def _usual_shape(self) -> tuple[np.ndarray, np.ndarray]:
        body = self._state.body
        return np.reshape([leg.point for leg in body.legs], (1, -1, 3)), foot_radii(body)

    @property
    def position(self) -> np.ndarray:
        """Each foot's lowest point."""
        state, (point, radius) = self._state, self.shape() if self.shape else self._usual_shape
        rotations = state.xmat[:, self.links].reshape(state.sims, -1, 3, 3)
        points = state.xpos[:, self.links] + np.einsum("slij,slj->sli", rotations, point)
        points[..., 2] -= radius
        return points

    def ground(self, position: np.ndarray) -> np.ndarray:
        """Return the height of the ground under feet at these positions."""
        state, above = self._state, position.copy()
        # A soft foot sinks in, so the ground is looked for from higher up.
        above[..., 2] += state.body.height / 2
        return state.surface.under(above)

    @property
    def height(self) -> np.ndarray:
        """Above the ground under it."""
        position = self.position
        return position[..., 2] - self.ground(position)

    @property
    def velocity(self) -> np.ndarray:
        """That of the lowest point, so a ball that rolls has none."""
        state = self._state
        arms = self.position - state.subtree_com[:, state.body.model.body_rootid[self.links]]
        return state.cvel[:, self.links, 3:] + np.cross(state.cvel[:, self.links, :3], arms)

    @property
    def force(self) -> np.ndarray:
        """That of all contacts on the foot's body. It is slow to compute."""
        return self._state.cfrc_ext[:, self.links, 3:]

    @property
    def contact(self) -> np.ndarray:
        """Whether it touches something."""
        return self._contacts()[0]

    @property
    def other_contacts(self) -> np.ndarray:
        """Whether each link touches something other than with a foot, `[sims, nbody]`."""
        return self._contacts()[1]

    @property
    def air_time(self) -> np.ndarray:
        """How long it has been off the ground."""
        return self._tracked()[..., 0]

    @property
    def landed_after(self) -> np.ndarray:
        """If it has just landed, how long it was off the ground. Else 0."""
        return self._tracked()[..., 2]

    @property
    def landing_speed(self) -> np.ndarray:
        """If it has just landed, how fast it was coming down. Else 0."""
        return self._tracked()[..., 3]

    def advance(self, dt: float) -> None:
        """Take a control step into the history, if that is kept."""
        if self.history is not None:
            down, now = self.contact[..., None], self.history[..., :2].copy()
            self.history[..., 2:] = now * down
            descent = np.maximum(-self.velocity[..., 2], 0)
            self.history[..., :2] = np.stack([now[..., 0] + dt, descent], axis=-1) * ~down

    def _tracked(self) -> np.ndarray:
        if self.history is None:
            self.history = np.zeros((self._state.sims, len(self.links), 4))
        return self.history

    @cached_property
    def _data(self) -> mujoco.MjData:
        return mujoco.MjData(self._state.body.model)

    def _contacts(self) -> tuple[np.ndarray, np.ndarray]:
        state = self._state
        if not np.array_equal(self._known[0], state.qpos):
            self._known = state.qpos.copy(), *self._find_contacts()
        return self._known[1:]

    def _find_contacts(self) -> tuple[np.ndarray, np.ndarray]:
        state, body, model, found = self._state, self._state.body, self._state.body.model, []
        for sim in range(state.sims):
            contact = state.batch.get_data(sim, self._data).contact
            real = (contact.exclude == 0) & (contact.geom >= 0).all(axis=1)
            found.append((np.full(real.sum(), sim), contact.geom[real], contact.pos[real]))
        sims, geoms, points = (np.concatenate(parts) for parts in zip(*found, strict=True))
        sims, points, links = (
            sims.repeat(2),
            points.repeat(2, axis=0),
            model.geom_bodyid[geoms].ravel(),
        )
        # A foot is often the end of a shin, and then only that end counts.
        sizes = [np.inf if leg.flat else 2 * leg.radius + _FOOT * leg.reach for leg in body.legs]
        on_foot = model.body_weldid[links, None] == model.body_weldid[self.links]
        on_foot &= np.linalg.norm(points[:, None] - self.position[sims], axis=-1) < sizes
        feet, others = (np.zeros((state.sims, n), bool) for n in (len(self.links), model.nbody))
        np.logical_or.at(feet, sims, on_foot)
        elsewhere = ~on_foot.any(axis=1) & np.isin(links, body.robot.bodies)
        others[sims[elsewhere], links[elsewhere]] = True
        return feet, others
