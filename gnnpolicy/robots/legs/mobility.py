"""Which ways a robot's legs can step, from how their joints move the feet."""

from collections import Counter

import mujoco
import numpy as np

from gnnpolicy.robots.couplings import joints_between
from gnnpolicy.robots.legs.leg import Leg

_USEFUL_RANGE = 0.3  # rad. A hinge with less counts for that much less.
_DAMPING = 0.02  # so that a lever of much under 0.14 of a leg's reach counts for nothing
_LEAST_SHARE = 0.2  # of a wanted motion, that the legs must be able to make
_FORWARD, _LEFT, _, _YAW = np.eye(4)


class Mobility:
    """What legs can do in a pose. `frame` has forward, left and up in its columns."""

    def __init__(
        self, model: mujoco.MjModel, legs: tuple[Leg, ...], data: mujoco.MjData, frame: np.ndarray
    ) -> None:
        self._legs = legs
        paths = [joints_between(model, 0, leg.foot) for leg in legs]
        feet_moved = Counter(joint for path in paths for joint in path)
        self._jacobians = [
            _jacobian(model, leg, [joint for joint in path if feet_moved[joint] == 1], data, frame)
            for leg, path in zip(legs, paths, strict=True)
        ]

    @property
    def steps_ahead(self) -> bool:
        return self._share(_FORWARD, rows=3) > _LEAST_SHARE

    @property
    def steps_sideways(self) -> bool:
        return self._share(_LEFT, rows=3) > _LEAST_SHARE

    def notes(self) -> list[str]:
        """Return what the robot cannot do, and why."""
        notes = []
        is_biped = len(self._legs) == 2
        has_soles = all(leg.flat for leg in self._legs)
        if not self.steps_ahead:
            notes.append("It cannot step ahead, since no joint swings its feet that way.")
        if not self.steps_sideways:
            turning = "" if is_biped else " It turns only by sliding them."
            notes.append(
                f"It cannot step sideways, since no joint swings its feet that way.{turning}"
            )
        if is_biped and has_soles and self._share(_YAW, rows=4) < _LEAST_SHARE:
            notes.append(
                "It cannot turn except by sliding its soles, since no joint turns them about the "
                "vertical."
            )
        if is_biped and not has_soles:
            notes.append("It has no soles to stand on, so it stays up only by moving its feet.")
        return notes

    def _share(self, wanted: np.ndarray, rows: int) -> float:
        """Return the mean share of a motion that damped least squares makes, on its first rows."""
        shares = []
        for jacobian in self._jacobians:
            gram = jacobian[:rows] @ jacobian[:rows].T
            made = gram @ np.linalg.solve(gram + _DAMPING * np.eye(rows), wanted[:rows])
            shares.append(made @ wanted[:rows])
        return float(np.mean(shares))


def _jacobian(
    model: mujoco.MjModel, leg: Leg, joints: list[int], data: mujoco.MjData, frame: np.ndarray
) -> np.ndarray:
    """Return how its joints move a foot ahead, left and up, in reaches, and yaw it. `[4, dofs]`."""
    linear, angular = np.zeros((2, 3, model.nv))
    mujoco.mj_jac(model, data, linear, angular, leg.patch.mean(axis=0), leg.foot)
    dofs = np.flatnonzero(np.isin(model.dof_jntid, joints))
    owners = model.dof_jntid[dofs]
    is_hinge = model.jnt_type[owners] == mujoco.mjtJoint.mjJNT_HINGE.value
    room = np.ptp(model.jnt_range[owners], axis=1) / _USEFUL_RANGE
    weights = np.where(is_hinge & model.jnt_limited[owners], room.clip(max=1), 1.0)
    return np.vstack([frame.T @ linear / leg.reach, angular[2]])[:, dofs] * weights
