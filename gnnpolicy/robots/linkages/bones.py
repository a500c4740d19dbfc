"""Which side of a linkage is the limb itself, and which is cranks and rods that drive it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.robots.couplings import joints_between
from gnnpolicy.robots.legs.geometry import hull_of
from gnnpolicy.robots.linkages.finding import find_linkages
from gnnpolicy.robots.linkages.mechanism import Linkage, Mechanism, mechanisms
from gnnpolicy.robots.robot import Robot, driven_joints
from gnnpolicy.robots.scene import floor

_STILL = 0.01  # a joint with less than this share of the fastest one's speed is not moved


@dataclass(frozen=True)
class LimbLinkage:
    """A linkage that bends one limb."""

    linkage: Linkage
    bones: tuple[int, ...]
    """Those of its joints that lie between the trunk and the limb's end, and that motors move."""
    motor_of: dict[int, int]
    """One bone's joint for each motor, with that motor. Any other bones follow these."""

    @property
    def inputs(self) -> list[int]:
        """The joints that decide its pose: the keys of `motor_of`, and any motors left over."""
        spare = [motor for motor in self.linkage.motors if motor not in self.motor_of.values()]
        return [*self.motor_of, *spare]


def limb_linkages(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData) -> list[LimbLinkage]:
    """Return the linkages that each bend one limb, in a pose in which they are closed."""
    linkages = [linkage for linkage in find_linkages(model, robot) if linkage.motors]
    found = []
    for mechanism in mechanisms(model, linkages):
        linkage = mechanism.linkage
        path = _path_to_end(model, robot, data, linkage)
        if path and _is_within_limb(model, robot, linkage, path):
            found.append(_on_path(mechanism, data.qpos, path))
    return [linked for linked in found if linked.bones]


def bone_joints(driven: Sequence[int], linkages: Sequence[LimbLinkage]) -> list[int]:
    """Return the driven joints, with each linkage's motors replaced by the joints of its bones."""
    motors = {motor for linked in linkages for motor in linked.linkage.motors}
    bones = {bone for linked in linkages for bone in linked.bones}
    return sorted(set(driven) - motors | bones)


def linkages_of(chain: Sequence[int], linkages: Sequence[LimbLinkage]) -> tuple[LimbLinkage, ...]:
    """Return the linkages whose bones are all in a chain."""
    return tuple(linked for linked in linkages if set(linked.bones) <= set(chain))


def chain_motors(chain: Sequence[int], linkages: Sequence[LimbLinkage]) -> tuple[int, ...]:
    """Return the driven joints that move a chain of bones, in the order of those bones."""
    motor_of = {joint: joint for joint in chain}
    for linked in linkages:
        for bone in linked.bones:
            del motor_of[bone]
        motor_of |= linked.motor_of
    return tuple(motor_of[joint] for joint in chain if joint in motor_of)


def _carrying(model: mujoco.MjModel, body: int) -> set[int]:
    """Return the joints that move a body."""
    return joints_between(model, int(body), 0)


def _path_to_end(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData, linkage: Linkage
) -> set[int]:
    """Return the joints above the furthest solid shape that a linkage moves, if it moves any.

    A rod ends on the bone that it pushes, so that bone, or one beyond it, reaches further.
    """
    joints = set(linkage.joints)
    geoms = [
        geom
        for geom in floor.solid_geoms(model, robot)
        if joints & _carrying(model, model.geom_bodyid[geom])
    ]
    if not geoms:
        return set()
    above = {joint: _carrying(model, model.jnt_bodyid[joint]) for joint in joints}
    mounts = set.intersection(*above.values()) - joints - set(robot.root_joints)
    topmost = [joint for joint in joints if min(above[joint] & joints) == joint]
    origin = data.xanchor[[max(mounts)] if mounts else topmost].mean(axis=0)
    hull = hull_of(model, geoms)
    distances = np.linalg.norm(hull.centres(data) - origin, axis=1) + hull.radii
    return _carrying(model, model.geom_bodyid[hull.geoms[distances.round(9).argmax()]])


def _is_within_limb(model: mujoco.MjModel, robot: Robot, linkage: Linkage, path: set[int]) -> bool:
    """Whether the joints beside a path hang from it and carry no motor, unlike another limb's."""
    beside = set(linkage.joints) - path
    others = set(driven_joints(model, robot)) - set(linkage.joints)
    mounts = {mount for joint in beside for mount in _carrying(model, model.jnt_bodyid[joint])}
    carries_motor = any(beside & _carrying(model, model.jnt_bodyid[joint]) for joint in others)
    return mounts & others <= path and not carries_motor


def _on_path(mechanism: Mechanism, qpos: np.ndarray, path: set[int]) -> LimbLinkage:
    """Return a linkage with its bones, and each motor paired with the bone that it moves most."""
    model = mechanism.model
    linkage = mechanism.linkage
    joints = [
        joint
        for joint in linkage.joints
        if joint in path and model.jnt_type[joint] != mjtJoint.mjJNT_BALL.value
    ]
    tangent = mechanism.tangent(qpos, linkage.motors)
    speeds = tangent[model.jnt_dofadr[joints]] / np.abs(tangent).max(axis=0)  # [joints, motors]
    is_idle_spring = (model.jnt_stiffness[joints] > 0) & (np.abs(speeds).max(axis=1) < _STILL)
    bones = tuple(compress(joints, ~is_idle_spring))

    # Gaussian elimination, so that each pair adds a motion which those before it cannot make.
    # A motor that is itself a bone's joint is paired with itself.
    is_itself = np.equal.outer(joints, linkage.motors)
    motor_of = {}
    while np.abs(speeds).max(initial=0) > _STILL**2:
        merit = np.abs(speeds).round(6) * np.where(is_itself, 1 / _STILL, 1)
        row, column = np.unravel_index(merit.argmax(), merit.shape)
        if joints[row] not in bones:
            break
        motor_of[joints[row]] = linkage.motors[column]
        speeds = speeds - np.outer(speeds[:, column], speeds[row]) / speeds[row, column]
    return LimbLinkage(linkage, bones if motor_of else (), dict(sorted(motor_of.items())))
