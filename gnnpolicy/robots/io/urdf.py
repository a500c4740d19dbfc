"""From a parsed URDF to a spec that compiles into the robot that its author meant."""

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.io.base import choose_urdf_base, lift_free_joints
from gnnpolicy.robots.io.links import repair_links
from gnnpolicy.robots.io.meshes import gather_meshes
from gnnpolicy.robots.io.xml_scan import UrdfFacts

TIMESTEP = 0.005
_ENDLESS = 100.0  # rad or m. Converters write 999, 1e16 or inf for "no limit".
_SIZES = {
    mjtGeom.mjGEOM_SPHERE: 1,
    mjtGeom.mjGEOM_CAPSULE: 2,
    mjtGeom.mjGEOM_CYLINDER: 2,
    mjtGeom.mjGEOM_BOX: 3,
}


def repair_urdf(
    spec: mujoco.MjSpec, facts: UrdfFacts, config: BodyConfig, notes: list[str]
) -> None:
    """Repair `spec` in place. It has no servos yet."""
    loose = [name for name in facts.roots[1:] if name != spec.worldbody.name]
    for name in loose:
        spec.delete(spec.body(name))
    if loose:
        notes.append(
            f"No joint ties these links to the robot, so they are left out: {listed(loose)}."
        )
    if not spec.joints:
        raise Error("It has no moving joints. Give it a revolute, continuous or prismatic one.")
    spec.compiler.fusestatic = False  # which would melt the base into the world
    if spec.option.timestep == mujoco.MjOption().timestep:
        spec.option.timestep = TIMESTEP
    if spec.option.integrator == mujoco.mjtIntegrator.mjINT_EULER:
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    _repair_limits(spec, facts, notes)
    _drop_empty_shapes(spec, notes)
    gather_meshes(spec, notes)
    lift_free_joints(spec)
    repair_links(spec, notes)
    for link in spec.bodies:
        if any(not geom.contype for geom in link.geoms):
            for geom in link.geoms:
                geom.group = 3 if geom.contype else geom.group  # hidden behind what is for show
    choose_urdf_base(spec, facts.roots[:1] == ["world"], config.root, notes)


def _repair_limits(spec: mujoco.MjSpec, facts: UrdfFacts, notes: list[str]) -> None:
    unusable = []
    for joint in spec.joints:
        low, high = joint.range
        scalar = joint.type in (mjtJoint.mjJNT_HINGE, mjtJoint.mjJNT_SLIDE)
        if scalar and not -_ENDLESS < low < high < _ENDLESS:
            joint.range, joint.limited = [0, 0], False
            unusable += [joint.name] * (joint.name in facts.bounded)
        if joint.name in facts.unrated or not np.isfinite(joint.actfrcrange[1]):
            joint.actfrcrange = [0, 0]
    if unusable:
        notes.append(
            f"Absent, equal, reversed or huge limits are taken as none: {listed(unusable)}."
        )
    joints = {joint.name for joint in spec.joints}
    if orphans := [name for name, leader in facts.mimics.items() if leader not in joints]:
        notes.append(
            f"These mimic a missing or fixed joint, so they move alone: {listed(orphans)}."
        )


def _drop_empty_shapes(spec: mujoco.MjSpec, notes: list[str]) -> None:
    empty = [geom for geom in spec.geoms if np.any(geom.size[: _SIZES.get(geom.type, 0)] <= 0)]
    if empty:
        notes.append(
            f"Shapes without size are left out, in: {listed([g.parent.name for g in empty])}."
        )
    for geom in empty:
        spec.delete(geom)
