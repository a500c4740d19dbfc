"""Carry a file's own standing pose over to other legs.

`pose/stance_ik.py` finds a stance from nothing, and chooses how far and which way knees bend.
This starts at the author's stance and stays near it, so that an unchanged leg keeps its angles.
"""

import copy
from collections.abc import Mapping

import mujoco
import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.links import Part
from gnnpolicy.robots.legs.leg import Leg
from gnnpolicy.robots.legs.linked import leg_tangents
from gnnpolicy.robots.linkages.closing import close_linkages
from gnnpolicy.robots.pose.keyframes import follow_leaders
from gnnpolicy.robots.scene import floor

_MAX_EXTENSION = 0.95  # hip to foot, over a leg's length, unless the original stands straighter
_ITERATIONS = 12
_POSITION_WEIGHTS = np.array([0.2, 0.2, 1])  # height first: few joints cannot reach x, y and z
_DAMPING = 1e-4
_MAX_STEP = 1 / 3  # rad, for any joint in one iteration


class StanceAdapter:
    """Poses a copy of the robot, of which only the places of joints and feet are changed."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._model = copy.copy(body.model)
        self._data = floor.posed(self._model, body.home.data.qpos)
        self._foot_points = [leg.point for leg in body.legs]  # each in its foot's frame
        self._original_quats = self._data.xquat.copy()
        self._original_feet = self._pose(body.home.data.qpos)
        self._original_hips, self._original_lengths = self._hips_and_lengths(self._original_feet)
        self._original_bottom = self._lowest_foot_at_qpos0()

    def reshape(self, parts: Mapping[int, Part]) -> None:
        """Take on a design."""
        self._model.body_pos[:] = self._body.model.body_pos
        for index, part in parts.items():
            self._model.body_pos[index] += part.move
        self._foot_points = [
            parts.get(leg.foot, Part()).moved(leg.point) for leg in self._body.legs
        ]

    def lift(self) -> float:
        """Return how far the root must rise in `qpos0`, in m, to keep the feet's height."""
        return self._original_bottom - self._lowest_foot_at_qpos0()

    def solve(self) -> tuple[np.ndarray, float]:
        """Return a qpos as crouched as the original's with level feet, and how far it must rise."""
        qpos = self._body.home.data.qpos.copy()
        targets, rise = self._foot_targets(qpos)
        for _ in range(_ITERATIONS):
            feet = self._pose(qpos)
            mujoco.mj_comPos(self._model, self._data)  # which mj_jac needs
            for leg, foot, target in zip(self._body.legs, feet, targets, strict=True):
                self._step(qpos, leg, foot, target)
        return qpos, rise

    def _foot_targets(self, qpos: np.ndarray) -> tuple[np.ndarray, float]:
        """Return where the feet go while the root stays, `[legs, 3]`, and how far they drop in m.

        The original's vectors from hip to foot all grow by one factor: the legs' mean growth, or
        less if that would straighten a leg too far. Sideways, each foot stays where `qpos` has it.
        """
        feet = self._pose(qpos)
        hips, lengths = self._hips_and_lengths(feet)
        growth = lengths / self._original_lengths
        hip_to_foot = self._original_feet - self._original_hips
        headroom = _MAX_EXTENSION * self._original_lengths / np.linalg.norm(hip_to_foot, axis=1)
        scale = min(growth.mean(), (growth * np.maximum(headroom, 1)).min())
        rise = (1 - scale) * hip_to_foot[:, 2].mean()

        forward = self._body.home.frame[:, 0]
        advance = (hips + scale * hip_to_foot - feet) @ forward
        targets = feet + np.outer(advance, forward)
        targets[:, 2] = self._original_feet[:, 2] - rise
        return targets, float(rise)

    def _step(self, qpos: np.ndarray, leg: Leg, foot: np.ndarray, target: np.ndarray) -> None:
        """Move a leg's joints in `qpos` toward its target, by damped least squares.

        With the weighted error e `[6]` of the foot's position and rotation, and its weighted
        Jacobian J `[6, joints]`, the step is dq = (J^T J + damping I)^-1 J^T e. The rotation counts
        only for a flat sole, which so stays level.
        """
        model = self._model
        joints = list(leg.joints)
        full_jacobian = np.zeros((6, model.nv))
        mujoco.mj_jac(model, self._data, full_jacobian[:3], full_jacobian[3:], foot, leg.foot)
        rotation_weights = np.ones(3) if leg.flat else np.zeros(3)
        weights = np.append(_POSITION_WEIGHTS / leg.reach, rotation_weights)
        jacobian = weights[:, None] * full_jacobian @ leg_tangents(model, leg, joints, qpos).T
        error = weights * np.append(target - foot, self._rotation_error(leg.foot))

        hessian = jacobian.T @ jacobian + _DAMPING * np.eye(len(joints))
        dq = np.linalg.solve(hessian, jacobian.T @ error)
        dq /= max(1, np.abs(dq).max() / _MAX_STEP)

        is_limited = model.jnt_limited[joints, None]
        low, high = np.where(is_limited, model.jnt_range[joints], [-np.inf, np.inf]).T
        addresses = model.jnt_qposadr[joints]
        before = qpos.copy()
        qpos[addresses] = (qpos[addresses] + dq).clip(low, high)
        if leg.linkages:
            close_linkages(model, self._body.robot, before, qpos)
        follow_leaders(model, qpos)

    def _rotation_error(self, body: int) -> np.ndarray:
        """Return the rotation vector `[3]`, in the world, that turns a body back as it was."""
        local_error = np.zeros(3)
        mujoco.mju_subQuat(local_error, self._original_quats[body], self._data.xquat[body])
        return self._data.xmat[body].reshape(3, 3) @ local_error

    def _lowest_foot_at_qpos0(self) -> float:
        return float(self._pose(self._model.qpos0)[:, 2].min())

    def _pose(self, qpos: np.ndarray) -> np.ndarray:
        """Pose the robot, and return its feet, `[legs, 3]`."""
        data = self._data
        data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, data)
        feet = [leg.foot for leg in self._body.legs]
        rotations = data.xmat[feet].reshape(-1, 3, 3)
        return np.asarray(data.xpos[feet] + np.einsum("nij,nj->ni", rotations, self._foot_points))

    def _hips_and_lengths(self, feet: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each leg's first joint `[legs, 3]`, and its length along its links `[legs]`."""
        chains = [
            np.vstack([self._data.xanchor[list(leg.chain)], foot])
            for leg, foot in zip(self._body.legs, feet, strict=True)
        ]
        lengths = [np.linalg.norm(np.diff(chain, axis=0), axis=1).sum() for chain in chains]
        return np.array([chain[0] for chain in chains]), np.array(lengths)
