"""The fields of `MjData` that a step leaves at zero, unless a sensor happens to need them."""

import mujoco
import numpy as np
from mujoco.batch import Batch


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
"""The function that computes each."""
_NEED_FORCES = (mujoco.mj_rnePostConstraint, mujoco.mj_inverse)


def compute_on_request(
    name: str, batch: Batch, model: mujoco.MjModel, data: mujoco.MjData, solved: bool
) -> np.ndarray:
    """Return one of `ON_REQUEST` for each simulation, `[sims, ...]`.

    Args:
        name: the field.
        batch: the simulations, which are left as they are.
        model: scratch, overwritten with each simulation's model.
        data: scratch, likewise.
        solved: whether the batch holds the forces of its contacts. After a step's forward
            stages, the contacts have been found again, but not solved.
    """
    function, values = ON_REQUEST[name], []
    for sim in range(len(batch.state)):
        batch.get_model(sim, model)
        batch.get_data(sim, data)
        if function in _NEED_FORCES and not solved:
            mujoco.mj_forward(model, data)
        function(model, data)
        values.append(getattr(data, name).copy())
    return np.array(values)
