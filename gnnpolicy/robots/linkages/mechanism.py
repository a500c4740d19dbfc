"""A linkage's kinematics: how its joints move together, and the poses in which it is closed.

Its constraints are c(q) = 0, with the Jacobian A. If some joints are moved by dq, the others must
follow by the solution of A_others dq_others = -A_moved dq. Where that leaves a choice, as of a
rod's spin or of a leaf spring's bend, the smallest motion is taken, and springs bend least.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

_SPRING_COST = 1e4  # of bending a linkage's stiffest spring, over that of turning a free joint
_CUTOFF = 1e-5  # singular values below this share of the largest are of redundant constraints
_LARGEST_STEP = 0.3  # rad. A longer one could jump to another way of assembling the links.
_NEWTON_STEPS = 15
_CONVERGED = 1e-6  # rad, the largest step
_CLOSED = 1e-3  # m or rad: the gap that may be left, as by axes that are not quite parallel
_MOST_STEPS = 60
_JAMMED = 0.01  # the share of a joint's pull on the constraints that the others cannot take up


@dataclass(frozen=True)
class Linkage:
    """Joints that constraints tie together. All ids are MuJoCo's."""

    motors: tuple[int, ...]
    """Its driven joints."""
    passive: tuple[int, ...]
    equalities: tuple[int, ...]
    tendons: tuple[int, ...]
    """Those whose limits are so tight that they fix a length."""

    @property
    def joints(self) -> list[int]:
        return sorted(self.motors + self.passive)


class Mechanism:
    """Solves one linkage. Poses are whole `qpos`, of which only its joints' entries change."""

    def __init__(
        self, model: mujoco.MjModel, linkage: Linkage, scratch: mujoco.MjData | None = None
    ) -> None:
        """`scratch` is overwritten. Mechanisms may share one."""
        self.model = model
        self.linkage = linkage
        self._data = scratch or mujoco.MjData(model)
        self._dofs = np.flatnonzero(np.isin(model.dof_jntid, linkage.joints))
        stiffness = model.jnt_stiffness[model.dof_jntid].clip(0)
        stiffest = stiffness[self._dofs].max() or 1.0
        self._ease = 1 / np.sqrt(1 + _SPRING_COST * stiffness / stiffest)

    def tangent(self, qpos: np.ndarray, inputs: Sequence[int]) -> np.ndarray:
        """Return each joint's speed for a unit speed of each hinge or slide, `[nv, inputs]`."""
        _, jacobian = self._constraints(qpos)
        moved = self.model.jnt_dofadr[list(inputs)]
        speeds = self._cancel(jacobian, jacobian[:, moved], inputs)
        speeds[moved] = np.eye(len(moved))
        return speeds

    def are_independent(self, qpos: np.ndarray, inputs: Sequence[int]) -> bool:
        """Whether each of some joints can move while the rest of them stand still."""
        _, jacobian = self._constraints(qpos)
        pulls = np.linalg.norm(jacobian[:, self.model.jnt_dofadr[list(inputs)]], axis=0)
        left_over = np.linalg.norm(jacobian @ self.tangent(qpos, inputs), axis=0)
        return bool((left_over <= _JAMMED * pulls).all())

    def gap(self, qpos: np.ndarray) -> float:
        """Return how far from closed it is, in metres or radians."""
        errors, _ = self._constraints(qpos)
        return float(np.abs(errors).max(initial=0))

    def closed(self, qpos: np.ndarray, held: Sequence[int]) -> np.ndarray | None:
        """Return the nearest closed pose with the `held` joints as they are, if there is one."""
        qpos = qpos.copy()
        for _ in range(_NEWTON_STEPS):
            errors, jacobian = self._constraints(qpos)
            step = self._cancel(jacobian, errors[:, None], held)[:, 0]
            size = np.abs(step).max()
            if size < _CONVERGED:
                return qpos if np.abs(errors).max(initial=0) < _CLOSED else None
            mujoco.mj_integratePos(self.model, qpos, step, min(1, _LARGEST_STEP / size))
        return None

    def moved(self, qpos: np.ndarray, inputs: Sequence[int], goal: np.ndarray) -> np.ndarray:
        """Return a closed pose after moving `inputs` to the positions `goal`, or as far as they go.

        It gets there in small steps from the closed `qpos`, so no link flips over.
        """
        addresses = self.model.jnt_qposadr[list(inputs)]
        for _ in range(_MOST_STEPS):
            motion = self.tangent(qpos, inputs) @ (goal - qpos[addresses])
            steps_left = max(1, np.abs(motion).max() / _LARGEST_STEP)
            predicted = qpos.copy()
            mujoco.mj_integratePos(self.model, predicted, motion, 1 / steps_left)
            corrected = self.closed(predicted, inputs)
            if corrected is None:
                break
            qpos = corrected
            if steps_left == 1:
                break
        return qpos

    def _cancel(self, jacobian: np.ndarray, errors: np.ndarray, held: Sequence[int]) -> np.ndarray:
        """Return the motions `[nv, n]` of the joints not `held` that undo `[rows, n]` errors."""
        joints = self.model.dof_jntid
        dofs = [dof for dof in self._dofs if joints[dof] not in held]
        ease = self._ease[dofs]
        motions = np.zeros((self.model.nv, errors.shape[1]))
        solution = np.linalg.lstsq(jacobian[:, dofs] * ease, -errors, rcond=_CUTOFF)[0]
        motions[dofs] = ease[:, None] * solution
        return motions

    def _constraints(self, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return c `[rows]` and A `[rows, nv]`."""
        model = self.model
        data = self._data
        data.qpos[:] = qpos
        data.eq_active[:] = False
        data.eq_active[list(self.linkage.equalities)] = True
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_tendon(model, data)
        mujoco.mj_makeConstraint(model, data)
        tendons = list(self.linkage.tendons)
        slack = data.ten_length[tendons] - model.tendon_range[tendons].mean(axis=1)
        errors = np.concatenate([data.efc_pos[: data.ne], slack])
        jacobian = np.zeros((len(errors), model.nv))
        if mujoco.mj_isSparse(model):
            for row in range(data.ne):
                entries = data.efc_J_rowadr[row] + np.arange(data.efc_J_rownnz[row])
                jacobian[row, data.efc_J_colind[entries]] = data.efc_J[entries]
        else:
            jacobian[: data.ne] = data.efc_J.reshape(-1, model.nv)[: data.ne]
        for row, tendon in enumerate(tendons, start=data.ne):
            entries = model.ten_J_rowadr[tendon] + np.arange(model.ten_J_rownnz[tendon])
            jacobian[row, model.ten_J_colind[entries]] = data.ten_J[entries]
        return errors, jacobian


def mechanisms(model: mujoco.MjModel, linkages: Sequence[Linkage]) -> list[Mechanism]:
    """Return a solver for each linkage."""
    scratch = mujoco.MjData(model) if linkages else None
    return [Mechanism(model, linkage, scratch) for linkage in linkages]


def motor_tangents(
    model: mujoco.MjModel, linkages: Sequence[Linkage], qpos: np.ndarray
) -> dict[int, np.ndarray]:
    """Return for each motor's joint the speeds `[nv]` that go with a unit speed of it."""
    tangents: dict[int, np.ndarray] = {}
    for mechanism in mechanisms(model, linkages):
        motors = mechanism.linkage.motors
        tangents.update(zip(motors, mechanism.tangent(qpos, motors).T, strict=True))
    return tangents


def position_rates(model: mujoco.MjModel, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    """Return how fast each entry of a pose changes, `[nq]`, at the speeds `[nv]`."""
    instant = 1e-6  # s
    later = qpos.copy()
    mujoco.mj_integratePos(model, later, np.ascontiguousarray(qvel), instant)
    now = qpos.copy()
    mujoco.mj_normalizeQuat(model, now)
    return (later - now) / instant


def borne_by_motors(
    model: mujoco.MjModel, linkages: Sequence[Linkage], qpos: np.ndarray, torques: np.ndarray
) -> np.ndarray:
    """Return torques `[nv]` with the passive joints' added to their motors', by virtual work."""
    borne = torques.copy()
    for motor, tangent in motor_tangents(model, linkages, qpos).items():
        borne[model.jnt_dofadr[motor]] = tangent @ torques
    return borne
