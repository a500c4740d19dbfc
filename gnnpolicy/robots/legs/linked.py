"""A leg with linkages, seen from its motors: how they move its foot, and with what leverage."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from gnnpolicy.robots.legs.leg import Leg
from gnnpolicy.robots.linkages.finding import find_linkages, loops, tied_joints
from gnnpolicy.robots.linkages.mechanism import motor_tangents
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor

_FINITE_DIFFERENCE = 1e-3  # rad, of the fastest joint


class FootDerivatives(NamedTuple):
    """Of a foot by its leg's motors, along the world's axes, in metres and radians."""

    linear: np.ndarray
    """`[motors, 3]`: the displacement of the foot's point."""
    angular: np.ndarray
    """`[motors, 3]`: the foot's turn."""
    curvature: np.ndarray
    """`[motors, motors, 3]`: the second derivative of that displacement."""


def foot_derivatives(
    model: mujoco.MjModel, leg: Leg, motors: Sequence[int], qpos: np.ndarray
) -> FootDerivatives:
    """Return how some of a leg's motors move its foot from a closed pose."""
    tangents = leg_tangents(model, leg, motors, qpos)
    linear, angular = _foot_speeds(model, leg, motors, qpos)
    curvature = []
    for tangent in tangents:
        step = _FINITE_DIFFERENCE / np.abs(tangent).max()
        speeds = []
        for way in (1, -1):
            pose = qpos.copy()
            mujoco.mj_integratePos(model, pose, tangent, way * step)
            speeds.append(_foot_speeds(model, leg, motors, pose)[0])
        curvature.append((speeds[0] - speeds[1]) / (2 * step))
    return FootDerivatives(linear, angular, np.array(curvature))


def motor_ratios(model: mujoco.MjModel, legs: Sequence[Leg], qpos: np.ndarray) -> np.ndarray:
    """Return how far a leg's bones turn for a unit of each motor's travel, `[njnt]`.

    It is 1 without a linkage. For a motor that turns several bones, it is the root of the sum of
    squares. A servo of stiffness k then holds the bones as one of k / ratio² on each of them would.
    """
    ratios = np.ones(model.njnt)
    for linked in (linked for leg in legs for linked in leg.linkages):
        tangents = motor_tangents(model, [linked.linkage], qpos)
        bone_dofs = model.jnt_dofadr[list(linked.motor_of)]
        for motor in linked.motor_of.values():
            ratios[motor] = np.linalg.norm(tangents[motor][bone_dofs])
    return ratios


def foreign_loop(model: mujoco.MjModel, robot: Robot, legs: Sequence[Leg]) -> int | None:
    """Return an equality whose loop holds a leg or the root, and is no linkage of that one leg."""
    followed = [linked.linkage for leg in legs for linked in leg.linkages]
    linkages = find_linkages(model, robot)
    followed += [linkage for linkage in linkages if not (linkage.motors and legs)]
    solved = {equality for linkage in followed for equality in linkage.equalities}
    # Where no legs were found, a loop that is no linkage may be what hides them.
    chains = [leg.chain for leg in legs] or [robot.joints]
    moving = set(robot.root_joints).union(*chains)
    for equality in loops(model):
        if equality not in solved and moving & tied_joints(model, equality):
            return equality
    return None


def leg_tangents(
    model: mujoco.MjModel, leg: Leg, motors: Sequence[int], qpos: np.ndarray
) -> np.ndarray:
    """Return every joint's speed for a unit speed of each motor, `[motors, nv]`."""
    linked = motor_tangents(model, [linked.linkage for linked in leg.linkages], qpos)
    alone = np.eye(model.nv)[model.jnt_dofadr]
    return np.array([linked.get(motor, alone[motor]) for motor in motors])


def _foot_speeds(
    model: mujoco.MjModel, leg: Leg, motors: Sequence[int], qpos: np.ndarray
) -> np.ndarray:
    """Return the foot's linear and angular velocity for each motor's, `[2, motors, 3]`."""
    data = floor.posed(model, qpos)
    point = data.xpos[leg.foot] + data.xmat[leg.foot].reshape(3, 3) @ leg.point
    jacobians = np.zeros((2, 3, model.nv))
    mujoco.mj_jac(model, data, jacobians[0], jacobians[1], point, leg.foot)
    return leg_tangents(model, leg, motors, qpos) @ jacobians.swapaxes(1, 2)
