"""How far a linkage can move, before one of its joints meets a limit or it nears a dead point."""

from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.robots.linkages.bones import LimbLinkage
from gnnpolicy.robots.linkages.mechanism import Mechanism, mechanisms

_FIRST_STEP = 0.32  # rad
_LAST_STEP = 0.005
_LEVERAGE_CHANGE = 5  # the factor by which the motors' leverage may differ from that at the start


def travels(
    model: mujoco.MjModel, linkages: Sequence[LimbLinkage], qpos: np.ndarray
) -> dict[int, tuple[float, float]]:
    """Return the least and the greatest position of each motor, and of the bone paired with it.

    Each such bone is swept both ways from the closed pose `qpos`, while the others stand still.
    A motor that moves several gets the sum of what they need, so that they can move at once.
    """
    ranges = {}
    solvers = mechanisms(model, [linked.linkage for linked in linkages])
    for linked, mechanism in zip(linkages, solvers, strict=True):
        low = qpos.copy()
        high = qpos.copy()
        for bone in linked.motor_of:
            ends = [_sweep(mechanism, linked.inputs, qpos, bone, way) for way in (-1, 1)]
            low += np.min([qpos, *ends], axis=0) - qpos
            high += np.max([qpos, *ends], axis=0) - qpos
        for joint in (*linked.motor_of, *linked.motor_of.values()):
            address = model.jnt_qposadr[joint]
            ranges[joint] = (low[address], high[address])
    return ranges


def _sweep(
    mechanism: Mechanism, inputs: list[int], start: np.ndarray, joint: int, way: int
) -> np.ndarray:
    """Return the furthest pose, within half a turn, as one of `inputs` moves up or down."""
    model = mechanism.model
    limited = [
        other
        for other in mechanism.linkage.joints
        if model.jnt_limited[other] and model.jnt_type[other] != mjtJoint.mjJNT_BALL.value
    ]
    addresses = model.jnt_qposadr[limited]
    low = np.minimum(model.jnt_range[limited, 0], start[addresses]) - 1e-6
    high = np.maximum(model.jnt_range[limited, 1], start[addresses]) + 1e-6
    motor_dofs = model.jnt_dofadr[list(mechanism.linkage.motors)]
    tangent = mechanism.tangent(start, inputs)
    first_leverage = np.linalg.det(tangent[motor_dofs])

    qpos = start
    step = _FIRST_STEP
    travelled = 0.0
    while step >= _LAST_STEP and travelled < np.pi:
        predicted = qpos.copy()
        mujoco.mj_integratePos(model, predicted, tangent[:, inputs.index(joint)].copy(), way * step)
        pose = mechanism.closed(predicted, inputs)
        if pose is not None and np.all((low <= pose[addresses]) & (pose[addresses] <= high)):
            next_tangent = mechanism.tangent(pose, inputs)
            change = np.linalg.det(next_tangent[motor_dofs]) / first_leverage
            if 1 / _LEVERAGE_CHANGE < change < _LEVERAGE_CHANGE:
                qpos = pose
                tangent = next_tangent
                travelled += step
                continue
        step /= 2
    return qpos
