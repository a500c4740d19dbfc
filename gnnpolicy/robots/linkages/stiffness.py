"""MuJoCo's default constraint is soft: under a robot's weight, a light rod yields like rubber."""

from collections.abc import Iterable

import mujoco
import numpy as np

from gnnpolicy.errors import listed
from gnnpolicy.robots.linkages.mechanism import Linkage
from gnnpolicy.robots.robot import label

_RIGID_IMPEDANCE = 0.9999  # the highest that MuJoCo takes


def stiffen(
    spec: mujoco.MjSpec, model: mujoco.MjModel, linkages: Iterable[Linkage], notes: list[str]
) -> bool:
    """Make rigid each equality of some linkages that has MuJoCo's default. Return if any had."""
    solref = np.zeros(mujoco.mjNREF)
    solimp = np.zeros(mujoco.mjNIMP)
    mujoco.mj_defaultSolRefImp(solref, solimp)
    motors: set[int] = set()
    for linkage in linkages:
        for index in linkage.equalities:
            equality = spec.equalities[index]
            if np.allclose(equality.solref, solref) and np.allclose(equality.solimp, solimp):
                make_rigid(equality, model.opt.timestep)
                motors.update(linkage.motors)
    if motors:
        names = listed([label(model, "joint", motor) for motor in sorted(motors)])
        notes.append(
            f"MuJoCo's default constraints would yield under its weight, so the linkages of these "
            f"motors are made rigid: {names}. An equality that gives solref or solimp is kept."
        )
    return bool(motors)


def make_rigid(equality: mujoco.MjsEquality, timestep: float) -> None:
    """Make an equality as stiff as a physics step of so many seconds allows."""
    equality.solref = [2 * timestep, 1]
    equality.solimp[:2] = _RIGID_IMPEDANCE
