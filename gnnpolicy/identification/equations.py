"""The robot's equations of motion along a recording, by inverse dynamics.

Over each interval, for each degree of freedom:

    motors' torque = rigid-body torque + friction and rotor inertia - outside forces

No sensor gives the root's linear acceleration, the floor's forces or a tether's. Each is a random
variable here, which may be large only in the directions in which it can act.
"""

from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from gnnpolicy.identification.intervals import Motion
from gnnpolicy.identification.rig import ROOT_DOFS, Rig
from gnnpolicy.robots.scene.payload import trunk_of

_TOUCHING = 0.025  # of the standing height: a link this far above the lowest may still bear load
_MOST_OTHER_CONTACTS = 2  # links on the floor at once, beside a foot for each leg
_FLOOR_FORCE = np.array([0.15, 0.15, 0.5])  # the usual size on one link, in the robot's weight
_SMALLEST_PATCH = 0.01  # of the height that counts as touching
_ROOT_ACCELERATION = 0.3  # its usual size, in g
SLIDING = 0.2  # rad/s, above which dry friction has its full size


@dataclass(frozen=True)
class Equations:
    """Rows are `Rig.dofs`. Forces are in N, and torques in N m."""

    motion: Motion
    rigid: np.ndarray
    """What the file's links and springs need for the motion, `[intervals, rows]`."""
    trunk: np.ndarray
    """What the trunk needs more for a load of the robot's mass, and for that load's offset by one
    standing height along each axis: `[intervals, rows, 4]`."""
    rotors: np.ndarray
    """What a unit of dry friction, damping and rotor inertia needs, `[3, intervals, joints]`."""
    shaking: np.ndarray
    """The covariance from the root's linear acceleration, `[intervals, rows, rows]`."""
    floor: np.ndarray
    """The covariance from the floor's forces, if the lowest link is on it."""
    clearance: np.ndarray
    """The root's height over the robot's lowest point, `[intervals]`."""
    velocity: np.ndarray
    """The root's velocity if the links on the floor do not slip, `[intervals, 3]`."""


class _Poses(NamedTuple):
    """MuJoCo's fields in the middle of each interval, with the root at the origin."""

    torque: np.ndarray
    com_jacobian: np.ndarray
    com: np.ndarray
    cdof: np.ndarray
    xpos: np.ndarray
    xmat: np.ndarray
    qvel: np.ndarray


def equations_of(rig: Rig, motion: Motion) -> Equations:
    """Return the equations of some intervals."""
    model = rig.model
    position = motion.positions.mean(axis=0)
    poses = _inverse_dynamics(rig, motion, position)
    rigid = poses.torque[:, rig.dofs]
    stretch = position - model.qpos_spring[rig.qpos]
    rigid[:, len(rig.root_dofs) :] += model.jnt_stiffness[rig.joints] * stretch
    sliding = np.tanh(motion.speeds / SLIDING).mean(axis=0)
    rotors = np.array([sliding, motion.mean_speed, motion.acceleration])
    count, rows = rigid.shape
    trunk = np.zeros((count, rows, 4))
    shaking = np.zeros((count, rows, rows))
    contacts = (shaking, np.zeros(count), np.zeros((count, 3)))
    if rig.is_free:
        trunk[:, :ROOT_DOFS] = _trunk_loads(rig, poses)
        per_acceleration = _ROOT_ACCELERATION * rig.weight * poses.com_jacobian[:, :, rig.dofs]
        shaking = per_acceleration.mT @ per_acceleration
        contacts = _contacts(rig, poses, motion.seconds, _TOUCHING * rig.body.height)
    return Equations(motion, rigid, trunk, rotors, shaking, *contacts)


def _inverse_dynamics(rig: Rig, motion: Motion, position: np.ndarray) -> _Poses:
    model = rig.model
    root = rig.body.robot.root_body
    count = len(position)
    qpos = np.tile(rig.body.home.data.qpos, (count, 1))
    qvel = np.zeros((count, model.nv))
    qacc = np.zeros((count, model.nv))
    qpos[:, rig.qpos] = position
    qvel[:, rig.qvel] = motion.mean_speed
    qacc[:, rig.qvel] = motion.acceleration
    if rig.is_free:
        ends = [(end.quat, end.gyro, end.position, end.speed) for end in (motion.start, motion.end)]
        attitudes, spins = rig.root_motion(*map(np.concatenate, zip(*ends, strict=True)))
        first, last = attitudes.as_quat(scalar_first=True).reshape(2, count, 4)
        # MuJoCo normalises this sum, which is then the attitude half way.
        halfway = first + np.copysign(1, np.vecdot(first, last))[:, None] * last
        qpos[:, rig.root_qpos : rig.root_qpos + 7] = np.hstack([np.zeros((count, 3)), halfway])
        qvel[:, rig.root_dofs[3:]] = (spins[:count] + spins[count:]) / 2
        qacc[:, rig.root_dofs[3:]] = (spins[count:] - spins[:count]) / motion.seconds

    data = mujoco.MjData(model)
    inputs = (data.qpos, data.qvel, data.qacc)
    outputs = (data.subtree_com[root], data.cdof, data.xpos, data.xmat)
    com, cdof, xpos, xmat = (np.empty((count, *field.shape)) for field in outputs)
    torque = np.empty((count, model.nv))
    com_jacobian = np.empty((count, 3, model.nv))
    for row in range(count):
        for field, values in zip(inputs, (qpos, qvel, qacc), strict=True):
            field[:] = values[row]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        mujoco.mj_rne(model, data, 1, torque[row])
        mujoco.mj_jacSubtreeCom(model, data, com_jacobian[row], root)
        com[row], cdof[row], xpos[row], xmat[row] = outputs
    return _Poses(torque, com_jacobian, com, cdof, xpos, xmat.reshape(count, -1, 3, 3), qvel)


def _trunk_loads(rig: Rig, poses: _Poses) -> np.ndarray:
    """Return the root's rows of `Equations.trunk`. Only the loads' weight counts."""
    trunk = trunk_of(rig.body)
    root_axes = poses.xmat[:, rig.body.robot.root_body]
    lift = rig.weight * root_axes[:, 2]  # in the root's frame
    centre = poses.xpos[:, trunk] + poses.xmat[:, trunk] @ rig.model.body_ipos[trunk]
    loads = np.zeros((len(lift), ROOT_DOFS, 4))
    loads[:, 2, 0] = rig.weight
    loads[:, 3:, 0] = np.cross(np.einsum("ni,nij->nj", centre, root_axes), lift)
    loads[:, 3:, 1:] = np.cross(rig.body.height * np.eye(3), lift[:, None]).mT
    return loads


def _contacts(
    rig: Rig, poses: _Poses, seconds: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `floor`, `clearance` and `velocity` of `Equations`. The floor is level."""
    ups = poses.xmat[:, rig.links, 2].transpose(1, 0, 2)
    heights = (ups @ rig.balls.mT).transpose(1, 0, 2) + poses.xpos[:, rig.links, 2:] - rig.radii
    lowest = heights.min(axis=2)
    nearest = lowest.argsort(axis=1)[:, : max(len(rig.legs), 4) + _MOST_OTHER_CONTACTS]
    rows = np.arange(len(heights))[:, None]
    lowest = lowest[rows, nearest]
    links = rig.links[nearest]

    # A link touches with a patch: the balls that are about as low as its lowest.
    points = rig.balls[nearest] @ poses.xmat[rows, links].mT + poses.xpos[rows, links][:, :, None]
    points[..., 2] = heights[rows, nearest]
    shares = _bell((points[..., 2] - lowest[..., None]) / tolerance)
    shares /= shares.sum(axis=2, keepdims=True)
    centres = np.einsum("nlb,nlbi->nli", shares, points)
    # The load may lie anywhere on it. So a flat sole bears torque, and an edge none about itself.
    arms = np.cross(points - centres[:, :, None], [0, 0, 1])
    spreads = (shares[..., None] * arms).mT @ arms
    spreads[..., 2, 2] = (
        np.trace(spreads, axis1=2, axis2=3) * (_FLOOR_FORCE[0] / _FLOOR_FORCE[2]) ** 2
    )
    patches = np.linalg.cholesky(spreads + (_SMALLEST_PATCH * tolerance) ** 2 * np.eye(3))

    axes = poses.cdof[:, None, rig.dofs] * rig.moved_by[nearest][..., None]
    levers = (centres - poses.com[:, None])[:, :, None]
    turning = axes[..., :3]
    moving = axes[..., 3:] + np.cross(turning, levers)
    velocities = np.einsum("nlri,nr->nli", moving, poses.qvel[:, rig.dofs])
    # A link that lands or lifts off in the interval is lower at one end than in the middle.
    closing = np.abs(velocities[..., 2] - velocities[:, :1, 2]) * seconds / 2
    loads = _bell((lowest - lowest[:, :1] - closing).clip(min=0) / tolerance)
    forces = rig.weight * loads[..., None, None] * _FLOOR_FORCE
    wrenches = np.concatenate([moving * forces, turning @ patches * forces[..., 2:]], axis=3)
    columns = wrenches.transpose(0, 2, 1, 3).reshape(len(heights), len(rig.dofs), -1)
    resting = _bell((lowest - lowest[:, :1]) / tolerance)[..., None]
    velocity = -(resting * velocities).sum(axis=1) / resting.sum(axis=1)
    return columns @ columns.mT, -lowest[:, 0], velocity


def _bell(distance: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.square(distance.clip(max=10)))
