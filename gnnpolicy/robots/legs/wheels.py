"""Tell wheels, casters and rotary legs from other joints, by their shape."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint

from gnnpolicy.robots.legs.geometry import Hull, hull_of
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor

# Bounds on the vertical component of a joint's unit axis:
_MAX_WHEEL_TILT = 0.7
_MAX_AXLE_TILT = 0.3  # of a rotary leg
_MIN_SWIVEL_UPRIGHT = 0.9
_MIN_TRAIL = 2e-3  # m, by which a caster's wheel lies behind its swivel
# As shares of a wheel's radius:
_MAX_OFF_AXIS = 0.1  # of its centre
_MAX_WHEEL_HEIGHT = 0.25  # above the robot's lowest point, for it to count as resting
_MIN_BONE = 0.7  # the thigh's and the shin's length, in a leg that ends in the wheel
_MIN_ROTARY_LEGS = 4
_PARALLEL = 0.9  # the cosine between a wheel's axis and a joint that bends its leg


@dataclass(frozen=True, eq=False)
class Wheel:
    """The driven wheel at the end of a leg."""

    joint: int
    radius: float
    """In metres."""
    hub: Hull
    """One ball of that radius, on the axis. It stays in place however the wheel turns."""


def wheel_of_leg(
    model: mujoco.MjModel, data: mujoco.MjData, chain: list[int], geom: int
) -> Wheel | None:
    """Return the wheel at the end of a chain of driven joints, or None if the chain is no leg.

    A leg has a hip and a knee that bend it in the wheel's plane. A car's steering, a strut or a
    rocker has not. `geom` is the round shape of the chain's last joint.
    """
    *above, joint = chain
    axis = data.xaxis[joint]
    bending = [
        hinge
        for hinge in above
        if model.jnt_type[hinge] == mjtJoint.mjJNT_HINGE
        and abs(data.xaxis[hinge] @ axis) > _PARALLEL
    ]
    wheel = _measured(model, data, joint, geom)
    bones = np.cross(np.diff(data.xanchor[[*bending, joint]], axis=0), axis)
    has_thigh_and_shin = (np.linalg.norm(bones, axis=1) > _MIN_BONE * wheel.radius).sum() >= 2
    return wheel if has_thigh_and_shin else None


def _measured(model: mujoco.MjModel, data: mujoco.MjData, joint: int, geom: int) -> Wheel:
    """Return a wheel whose radius is its shape's furthest reach from the axis."""
    shape = hull_of(model, [geom])
    axis = data.xaxis[joint]
    offsets = shape.centres(data) - data.xanchor[joint]
    radius = float((np.linalg.norm(np.cross(offsets, axis), axis=1) + shape.radii).max())
    along_axis = offsets @ axis
    centre = data.xanchor[joint] + axis * (along_axis.min() + along_axis.max()) / 2
    in_geom = (centre - data.geom_xpos[geom]) @ data.geom_xmat[geom].reshape(3, 3)
    return Wheel(joint, radius, Hull(np.array([geom]), in_geom[None], np.array([radius])))


def find_wheels(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[dict[int, float], set[int]]:
    """Return the radius of each joint that should drive a wheel, and the joints of casters.

    A wheel is an endless last hinge, about level, with a shape centred on its axis.
    """
    shapes = round_shapes(model, data)
    radii = {
        joint: float(model.geom_rbound[geom])
        for joint, geom in shapes.items()
        if abs(data.xaxis[joint, 2]) < _MAX_WHEEL_TILT
    }
    casters: set[int] = set()
    for joint, geom in shapes.items():
        swivels = _endless_above(model, joint)
        larger_wheels = sum(radius > 1.05 * model.geom_rbound[geom] for radius in radii.values())
        if model.geom_type[geom] == mjtGeom.mjGEOM_SPHERE and larger_wheels > 1:  # a ball caster
            casters |= {joint, *swivels}
        elif joint in radii and swivels and _trails(data, joint, swivels[0]):
            casters |= {joint, swivels[0]}
    return {joint: radius for joint, radius in radii.items() if joint not in casters}, casters


def _trails(data: mujoco.MjData, wheel: int, swivel: int) -> bool:
    """Whether a wheel lies behind an upright swivel, unlike a steered one, which lies under it."""
    rolling_direction = np.cross(data.xaxis[swivel], data.xaxis[wheel])
    trail = abs(rolling_direction @ (data.xanchor[wheel] - data.xanchor[swivel]))
    return bool(abs(data.xaxis[swivel, 2]) > _MIN_SWIVEL_UPRIGHT and trail > _MIN_TRAIL)


def round_shapes(model: mujoco.MjModel, data: mujoco.MjData) -> dict[int, int]:
    """Return the geom that each endless last hinge spins in place, whichever way it points."""
    endless = np.flatnonzero((model.jnt_type == mjtJoint.mjJNT_HINGE.value) & ~model.jnt_limited)
    geoms = {joint: _round_shape(model, data, joint) for joint in endless.tolist()}
    return {joint: geom for joint, geom in geoms.items() if geom >= 0}


def rolls(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData) -> bool:
    """Whether a robot would rest on all its wheels, unlike a drone that is tipped on its side."""
    shapes = round_shapes(model, data)
    wheels, casters = find_wheels(model, data)
    if len(wheels) < 2 or set(shapes) - set(wheels) - casters:
        return False
    lowest = min(floor.lowest_point(model, data, geom) for geom in floor.solid_geoms(model, robot))
    return all(
        floor.lowest_point(model, data, shapes[joint]) < lowest + _MAX_WHEEL_HEIGHT * radius
        for joint, radius in wheels.items()
    )


def _endless(model: mujoco.MjModel, joint: int) -> bool:
    """Whether a joint is a hinge without limits."""
    return bool(model.jnt_type[joint] == mjtJoint.mjJNT_HINGE and not model.jnt_limited[joint])


def _round_shape(model: mujoco.MjModel, data: mujoco.MjData, joint: int) -> int:
    """Return the geom that an endless last hinge spins in place, or -1."""
    link = model.jnt_bodyid[joint]
    if not _endless(model, joint) or _carries_a_joint(model, link):
        return -1
    geoms = _solid_on(model, link)
    if not len(geoms):
        return -1
    largest = int(geoms[model.geom_rbound[geoms].argmax()])
    off_axis = np.cross(data.geom_xpos[largest] - data.xanchor[joint], data.xaxis[joint])
    is_centred = np.linalg.norm(off_axis) < _MAX_OFF_AXIS * model.geom_rbound[largest]
    return largest if is_centred else -1


def _endless_above(model: mujoco.MjModel, joint: int) -> list[int]:
    """Return the unbroken run of endless hinges above a joint, nearest first."""
    link = model.body_weldid[model.body_parentid[model.jnt_bodyid[joint]]]
    above = int(model.body_jntadr[link])
    if model.body_jntnum[link] != 1 or not _endless(model, above):
        return []
    return [above, *_endless_above(model, above)]


def find_rotary_legs(model: mujoco.MjModel, data: mujoco.MjData) -> dict[int, float]:
    """Return the length of each leg that is one spoke on an endless axle, if there are four."""
    lengths = {}
    for joint in range(model.njnt):
        link = model.jnt_bodyid[joint]
        parent = model.body_weldid[model.body_parentid[link]]
        on_trunk = model.body_dofnum[parent] == 6 and model.body_jntnum[link] == 1
        if not on_trunk or not _endless(model, joint) or abs(data.xaxis[joint, 2]) > _MAX_AXLE_TILT:
            continue
        geoms = _solid_on(model, link)
        if not len(geoms) or _carries_a_joint(model, link) or _round_shape(model, data, joint) >= 0:
            continue
        distances = np.linalg.norm(data.geom_xpos[geoms] - data.xanchor[joint], axis=1)
        lengths[joint] = float((distances + model.geom_rbound[geoms]).max())
    return lengths if len(lengths) >= _MIN_ROTARY_LEGS else {}


def _carries_a_joint(model: mujoco.MjModel, link: int) -> bool:
    parent_links = model.body_weldid[model.body_parentid[model.jnt_bodyid]]
    return bool((parent_links == link).any())


def _solid_on(model: mujoco.MjModel, link: int) -> np.ndarray:
    """Return the colliding geoms of a body, and of all that is welded to it."""
    on_link = model.body_weldid[model.geom_bodyid] == link
    return np.flatnonzero(on_link & (model.geom_contype != 0))
