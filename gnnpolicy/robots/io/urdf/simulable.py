"""From a parsed URDF to a spec that compiles into the robot that its author meant."""

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.io.assets.meshes import gather_meshes
from gnnpolicy.robots.io.base import choose_urdf_base, lift_free_joints
from gnnpolicy.robots.io.numbers import check_radians
from gnnpolicy.robots.io.urdf import limits
from gnnpolicy.robots.io.urdf.links import repair_links
from gnnpolicy.robots.io.urdf.text import UrdfFacts

TIMESTEP = 0.005  # s
_HIDDEN_GROUP = 3  # MuJoCo's viewers show the geom groups 0 to 2
_SIZE_COUNTS = {
    mjtGeom.mjGEOM_SPHERE: 1,
    mjtGeom.mjGEOM_CAPSULE: 2,
    mjtGeom.mjGEOM_CYLINDER: 2,
    mjtGeom.mjGEOM_BOX: 3,
}


def repair_urdf(
    spec: mujoco.MjSpec, facts: UrdfFacts, config: BodyConfig, notes: list[str]
) -> None:
    """Repair `spec` in place. It has no servos yet."""
    hinges = [joint for joint in spec.joints if joint.type == mjtJoint.mjJNT_HINGE]
    check_radians(spec, {hinge.name: hinge.range for hinge in hinges})
    limits.lock_joints(spec, facts, notes)
    limits.close_open_ranges(spec, facts, notes)
    _check_floating_joints(spec)
    make_simulable(spec, facts, notes)
    limits.enforce_limits(spec, facts)
    limits.check_mimics(spec, facts, notes)
    limits.soften_limits(spec, facts, notes)
    choose_urdf_base(spec, facts.roots[:1] == ["world"], config.root, notes)


def make_simulable(spec: mujoco.MjSpec, facts: UrdfFacts, notes: list[str]) -> None:
    """Make the repairs without which the links would not compile, weigh or collide."""
    _drop_loose_links(spec, facts, notes)
    if not spec.joints:
        raise Error("It has no moving joints. Give it a revolute, continuous or prismatic one.")
    spec.compiler.fusestatic = False  # it would merge the base into the world
    _set_default_options(spec, facts)
    limits.drop_unusable_limits(spec, facts, notes)
    _drop_empty_shapes(spec, notes)
    gather_meshes(spec, notes, urdf=True)
    lift_free_joints(spec)
    facts.massless_bases = repair_links(spec, notes)
    _hide_collision_shapes(spec)


def _drop_loose_links(spec: mujoco.MjSpec, facts: UrdfFacts, notes: list[str]) -> None:
    """Keep only the largest tree of links."""
    loose = [name for name in facts.roots[1:] if name != spec.worldbody.name]
    for name in loose:
        spec.delete(spec.body(name))
    if loose:
        notes.append(
            f"No joint ties these links to the robot, so they are left out: {listed(loose)}."
        )


def _set_default_options(spec: mujoco.MjSpec, facts: UrdfFacts) -> None:
    """Choose the timestep and the integrator, unless the file or the caller has."""
    option = spec.option
    default = mujoco.MjOption()
    if "timestep" not in facts.options and option.timestep == default.timestep:
        option.timestep = TIMESTEP
    if "integrator" not in facts.options and option.integrator == default.integrator:
        option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST


def _hide_collision_shapes(spec: mujoco.MjSpec) -> None:
    """Hide the collision shapes of each link that has visual ones."""
    for link in spec.bodies:
        if all(geom.contype for geom in link.geoms):
            continue
        for geom in link.geoms:
            if geom.contype:
                geom.group = _HIDDEN_GROUP


def _check_floating_joints(spec: mujoco.MjSpec) -> None:
    """Refuse a floating joint that frees one part of a robot from the rest."""
    for joint in spec.joints:
        if joint.type != mjtJoint.mjJNT_FREE:
            continue
        link = joint.parent
        top = link
        while top.parent.parent:
            top = top.parent
        is_real = link.mass > 0 or link.geoms or link.bodies
        if is_real and len(top.find_all("joint")) > len(link.find_all("joint")):
            raise Error(
                f"The floating joint '{joint.name}' hangs on '{link.parent.name}', which is part "
                "of a jointed robot. Give it a parent link named 'world', or make it fixed."
            )


def _drop_empty_shapes(spec: mujoco.MjSpec, notes: list[str]) -> None:
    empty = [geom for geom in spec.geoms if _is_empty(geom)]
    if empty:
        links = [geom.parent.name for geom in empty]
        notes.append(f"Shapes without size are left out, in: {listed(links)}.")
    for geom in empty:
        spec.delete(geom)


def _is_empty(geom: mujoco.MjsGeom) -> bool:
    """Whether any of the sizes that a geom's type uses is not positive."""
    size_count = _SIZE_COUNTS.get(geom.type, 0)
    return bool(np.any(geom.size[:size_count] <= 0))
