"""Carry a file's own standing pose over to other legs."""

import copy
from collections.abc import Mapping

import mujoco
import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.links import Part
from gnnpolicy.robots.pose.keyframes import follow_leaders
from gnnpolicy.robots.scene import floor as ground

_STRAIGHTEST = 0.95  # of a leg's reach, unless the original stands straighter
_STEPS = 12


class Restancer:
    """Poses a copy of the robot, of which only the places of joints and feet are changed."""

    def __init__(self, body: Body) -> None:
        self._body, self._model = body, copy.copy(body.model)
        self._data = ground.posed(self._model, body.home.data.qpos)
        self._points = [leg.point for leg in body.legs]
        self._turns = self._data.xquat.copy()
        self._feet = self._posed(body.home.data.qpos)
        self._hips, self._lengths = self._hips_and_lengths(self._feet)
        self._lowest = self._posed(self._model.qpos0)[:, 2].min()

    def reshape(self, parts: Mapping[int, Part]) -> None:
        """Take on a design."""
        self._model.body_pos[:] = self._body.model.body_pos
        for index, part in parts.items():
            self._model.body_pos[index] += part.move
        self._points = [parts.get(leg.foot, Part()).moved(leg.point) for leg in self._body.legs]

    def lift(self) -> float:
        """Return how much higher the robot must be drawn, for its feet to be as low as before."""
        return float(self._lowest - self._posed(self._model.qpos0)[:, 2].min())

    def solve(self) -> tuple[np.ndarray, float]:
        """Return a qpos as crouched as the original's with level feet, and how far it must rise."""
        qpos, forward = self._body.home.data.qpos.copy(), self._body.home.frame[:, 0]
        feet = self._posed(qpos)
        hips, lengths = self._hips_and_lengths(feet)
        growth, offsets = lengths / self._lengths, self._feet - self._hips
        room = _STRAIGHTEST * self._lengths / np.linalg.norm(offsets, axis=1)
        scale = min(growth.mean(), (growth * np.maximum(room, 1)).min())
        rise = (1 - scale) * offsets[:, 2].mean()
        goals = feet + np.outer((hips + scale * offsets - feet) @ forward, forward)
        goals[:, 2] = self._feet[:, 2] - rise
        for _ in range(_STEPS):
            misses = goals - self._posed(qpos)
            mujoco.mj_comPos(self._model, self._data)
            for leg, miss in enumerate(misses):
                self._step(qpos, leg, goals[leg] - miss, miss)
        return qpos, float(rise)

    def _step(self, qpos: np.ndarray, index: int, foot: np.ndarray, miss: np.ndarray) -> None:
        """Move a leg's joints toward its goal, by damped least squares. A sole stays level."""
        model, leg = self._model, self._body.legs[index]
        joints, jacobian, turn = list(leg.joints), np.zeros((6, model.nv)), np.zeros(3)
        mujoco.mj_jac(model, self._data, jacobian[:3], jacobian[3:], foot, leg.foot)
        mujoco.mju_subQuat(turn, self._turns[leg.foot], self._data.xquat[leg.foot])
        turn = self._data.xmat[leg.foot].reshape(3, 3) @ turn
        # Height matters most, since a leg with few joints cannot have everything.
        weights = np.array([*np.array([0.2, 0.2, 1]) / leg.reach, *[leg.flat] * 3])
        slopes = weights[:, None] * jacobian[:, model.jnt_dofadr[joints]]
        curvature = slopes.T @ slopes + 1e-4 * np.eye(len(joints))
        step = np.linalg.solve(curvature, slopes.T @ (weights * np.append(miss, turn)))
        ends = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-np.inf, np.inf])
        places = model.jnt_qposadr[joints]
        qpos[places] = (qpos[places] + step / max(1, 3 * np.abs(step).max())).clip(*ends.T)
        follow_leaders(model, qpos)

    def _posed(self, qpos: np.ndarray) -> np.ndarray:
        """Pose the robot, and return its feet, `[legs, 3]`."""
        data, feet = self._data, [leg.foot for leg in self._body.legs]
        data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, data)
        turns = data.xmat[feet].reshape(-1, 3, 3)
        return np.asarray(data.xpos[feet] + np.einsum("nij,nj->ni", turns, self._points))

    def _hips_and_lengths(self, feet: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each leg's first joint, and its length from joint to joint to foot."""
        chains = [
            np.vstack([self._data.xanchor[list(leg.joints)], foot])
            for leg, foot in zip(self._body.legs, feet, strict=True)
        ]
        lengths = [np.linalg.norm(np.diff(chain, axis=0), axis=1).sum() for chain in chains]
        return np.array([chain[0] for chain in chains]), np.array(lengths)
