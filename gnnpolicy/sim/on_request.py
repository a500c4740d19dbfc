"""What MuJoCo gives only through a call for each simulation. This is slow."""

import copy

import mujoco
import numpy as np
from mujoco.batch import Batch

from gnnpolicy.robots.body import Body
from gnnpolicy.sim.sensors import slot_links


def _energy(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    mujoco.mj_energyPos(model, data)
    mujoco.mj_energyVel(model, data)


ON_REQUEST = {
    "cacc": mujoco.mj_rnePostConstraint,
    "cfrc_ext": mujoco.mj_rnePostConstraint,
    "cfrc_int": mujoco.mj_rnePostConstraint,
    "subtree_linvel": mujoco.mj_subtreeVel,
    "subtree_angmom": mujoco.mj_subtreeVel,
    "energy": _energy,
    "qfrc_inverse": mujoco.mj_inverse,
}
"""The fields of `MjData` that a step leaves at zero, and the function that computes each."""
_NEED_FORCES = (mujoco.mj_rnePostConstraint, mujoco.mj_inverse)


class OneByOne:
    """Copies each simulation of a batch into scratch space, and leaves the batch as it is."""

    def __init__(self, batch: Batch, model: mujoco.MjModel) -> None:
        self._batch = batch
        self._model = copy.copy(model)
        self._data = mujoco.MjData(model)

    def field(self, name: str, solved: bool) -> np.ndarray:
        """Return one of `ON_REQUEST`, `[sims, ...]`.

        `solved` says whether the batch holds the forces of its contacts. After a forward pass to
        the velocity stage, the contacts have been found again, but not solved.
        """
        function = ON_REQUEST[name]
        values = []
        for sim in range(self._batch.nsim):
            self._batch.get_model(sim, self._model)
            self._batch.get_data(sim, self._data)
            if function in _NEED_FORCES and not solved:
                mujoco.mj_forward(self._model, self._data)
            function(self._model, self._data)
            values.append(getattr(self._data, name).copy())
        return np.array(values)

    def contacts(self, body: Body) -> np.ndarray:
        """Return what contact sensors would, for a compiled model that cannot be given any."""
        links = slot_links(body)
        slots = np.zeros((self._batch.nsim, len(links), 4))
        for sim, filled in enumerate(slots):
            contact = self._batch.get_data(sim, self._data).contact
            active = (contact.exclude == 0) & (contact.geom >= 0).all(axis=1)
            touching = body.model.geom_bodyid[contact.geom[active]]
            for link in np.intersect1d(links, touching):
                points = contact.pos[active][(touching == link).any(axis=1)]
                places = np.flatnonzero(links == link)[: len(points)]
                filled[places, 0] = 1
                filled[places, 1:] = points[: len(places)]
        return slots
