"""Whether a robot file has been edited since a release that kept no digest of it stored it.

Files are read differently now, so the two models may differ without an edit. Only what every
release reads alike is evidence: the names of joints, and the masses and sizes of links.
"""

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint

_ROUNDING = 1e-4
"""A stored copy has six digits. This is their relative error, with a margin."""


def shows_an_edit(fresh: mujoco.MjModel, stored: mujoco.MjModel) -> bool:
    """Whether a file's model, as it is read now, is plainly not that of the stored copy."""
    # Reading may have become able to weld a joint, but it invents none.
    if not _joint_names(fresh) <= _joint_names(stored):
        return True
    if fresh.nbody != stored.nbody:
        return True
    return not all(
        _agree(measure(fresh), measure(stored)) for measure in (_masses, _link_offsets, _geom_sizes)
    )


def _joint_names(model: mujoco.MjModel) -> set[bytes]:
    """Return the names of all but free joints, less letters that a wrong encoding garbled."""
    joints = np.flatnonzero(model.jnt_type != mjtJoint.mjJNT_FREE.value)
    return {model.joint(joint).name.encode("ascii", "ignore") for joint in joints}


def _masses(model: mujoco.MjModel) -> np.ndarray:
    return model.body_mass


def _link_offsets(model: mujoco.MjModel) -> np.ndarray:
    """Return each link's distance from its parent. A root may have been put elsewhere."""
    return np.linalg.norm(model.body_pos[model.body_parentid > 0], axis=1)


def _geom_sizes(model: mujoco.MjModel) -> np.ndarray:
    """Return the sorted sizes of the links' colliding shapes, but for meshes."""
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    is_primitive = model.geom_type != mjtGeom.mjGEOM_MESH.value
    return np.sort(model.geom_rbound[collides & is_primitive & (model.geom_bodyid > 0)])


def _agree(fresh: np.ndarray, stored: np.ndarray) -> bool:
    return fresh.shape == stored.shape and np.allclose(fresh, stored, rtol=_ROUNDING, atol=1e-7)
