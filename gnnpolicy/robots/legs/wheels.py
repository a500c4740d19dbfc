"""Tell wheels, casters and rotary legs from other joints, by their shape."""

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint

from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor as ground


def find_wheels(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[dict[int, float], set[int]]:
    """Return the radius of each joint that should drive a wheel, and the joints of casters.

    A wheel is an endless last hinge, about level, with a shape centred on its axis.
    """
    shapes = round_shapes(model, data)
    radii = {
        joint: float(model.geom_rbound[geom])
        for joint, geom in shapes.items()
        if abs(data.xaxis[joint, 2]) < 0.7
    }
    casters: set[int] = set()
    for joint, geom in shapes.items():
        swivels = _endless_above(model, joint)
        larger = sum(radius > 1.05 * model.geom_rbound[geom] for radius in radii.values())
        if model.geom_type[geom] == mjtGeom.mjGEOM_SPHERE and larger > 1:  # a ball, beside wheels
            casters |= {joint, *swivels}
        elif joint in radii and swivels and abs(data.xaxis[swivels[0], 2]) > 0.9:
            ahead = np.cross(data.xaxis[swivels[0]], data.xaxis[joint])
            if abs(ahead @ (data.xanchor[joint] - data.xanchor[swivels[0]])) > 2e-3:  # it trails
                casters |= {joint, swivels[0]}
    return {joint: radius for joint, radius in radii.items() if joint not in casters}, casters


def round_shapes(model: mujoco.MjModel, data: mujoco.MjData) -> dict[int, int]:
    """Return the geom that each endless last hinge spins in place, whichever way it points."""
    endless = np.flatnonzero((model.jnt_type == mjtJoint.mjJNT_HINGE.value) & ~model.jnt_limited)
    geoms = {joint: _round_shape(model, data, joint) for joint in endless.tolist()}
    return {joint: geom for joint, geom in geoms.items() if geom >= 0}


def rolls(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData) -> bool:
    """Whether a robot would rest on all its wheels, unlike a drone that is tipped on its side."""
    shapes, (wheels, casters) = round_shapes(model, data), find_wheels(model, data)
    if len(wheels) < 2 or set(shapes) - set(wheels) - casters:
        return False
    lowest = min(ground.lowest_point(model, data, g) for g in ground.solid_geoms(model, robot))
    return all(
        ground.lowest_point(model, data, shapes[joint]) < lowest + 0.25 * radius
        for joint, radius in wheels.items()
    )


def _endless(model: mujoco.MjModel, joint: int) -> bool:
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
    return largest if np.linalg.norm(off_axis) < 0.1 * model.geom_rbound[largest] else -1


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
        above = model.body_weldid[model.body_parentid[link]]
        on_trunk = model.body_dofnum[above] == 6 and model.body_jntnum[link] == 1
        if not on_trunk or not _endless(model, joint) or abs(data.xaxis[joint, 2]) > 0.3:
            continue
        geoms = _solid_on(model, link)
        if (
            len(geoms)
            and not _carries_a_joint(model, link)
            and _round_shape(model, data, joint) < 0
        ):
            centres = np.linalg.norm(data.geom_xpos[geoms] - data.xanchor[joint], axis=1)
            lengths[joint] = float((centres + model.geom_rbound[geoms]).max())
    return lengths if len(lengths) >= 4 else {}


def _carries_a_joint(model: mujoco.MjModel, link: int) -> bool:
    return bool((model.body_weldid[model.body_parentid[model.jnt_bodyid]] == link).any())


def _solid_on(model: mujoco.MjModel, link: int) -> np.ndarray:
    on_link = model.body_weldid[model.geom_bodyid] == link
    return np.flatnonzero(on_link & (model.geom_contype != 0))
