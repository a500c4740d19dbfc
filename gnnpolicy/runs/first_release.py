"""Compare a robot's file with a copy that the first release stored, by what the file says.

How files are read has changed since, so both are stripped of what reading adds: a floor, and for
a URDF its servos, its exclusions and a floating base.
"""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.io.assets.meshes import blank_missing_textures, gather_meshes
from gnnpolicy.robots.io.files import Parsed, compile_spec, explained
from gnnpolicy.robots.io.urdf.simulable import make_simulable
from gnnpolicy.robots.io.urdf.text import UrdfFacts

PHYSICAL = re.compile(
    r"(body|jnt|dof|geom|site|tendon|wrap|actuator|eq|pair|exclude|key|hfield)_"
    r"(?!rgba|matid|group|pathadr|.*0$)|qpos0|mesh_vert$"
)
"""The model's arrays, less those for looks and the constants that MuJoCo derives at qpos0."""
# These turn on a last digit: the axes of a symmetric inertia, and the compiler's shortcuts.
_UNSTABLE = re.compile(r".*(iquat|sameframe|simple|bvh|length$|Madr)")
_SET_FOR_SERVOS = re.compile(r"dof_(armature|damping)|jnt_actfrc")
_EVERY_GROUP = 2**31 - 1  # which only an added floor collides with


def is_source_of(parsed: Parsed, stored: mujoco.MjSpec, config: BodyConfig) -> bool:
    """Whether the first release made `stored` from `parsed`. Both specs are changed."""
    spec, facts = parsed.spec, parsed.urdf
    if facts:
        make_simulable(spec, replace(facts, options=set()), [])
        if not _same_servos(spec, facts, stored, config):
            return False
    else:
        _load_assets(spec)
    rebased = config.root != "auto"
    if rebased:  # which removed the root's joints, and its place in each keyframe
        kept = {joint.name for joint in stored.joints}
        for joint in [joint for joint in spec.joints if joint.name not in kept]:
            spec.delete(joint)
    for one in (spec, stored):
        _strip(one, facts is not None, rebased)
    first, second = _compile_as_stored(spec), compile_spec(stored)
    names = [name for name in dir(first) if PHYSICAL.match(name) and not _UNSTABLE.match(name)]
    names = [name for name in names if not (facts and _SET_FOR_SERVOS.match(name))]
    names = [name for name in names if not (rebased and name.startswith("key_"))]
    options = [name for name in dir(first.opt) if not name.startswith("_")]
    return (
        _names(first) == _names(second)
        and all(_close(getattr(first, name), getattr(second, name)) for name in names)
        and all(_close(getattr(first.opt, name), getattr(second.opt, name)) for name in options)
    )


def _load_assets(spec: mujoco.MjSpec) -> None:
    try:
        compile_spec(spec)
    except Error:
        gather_meshes(spec, [])
        blank_missing_textures(spec, [])


def _strip(spec: mujoco.MjSpec, urdf: bool, rebased: bool) -> None:
    added = [geom for geom in spec.worldbody.geoms if geom.contype == _EVERY_GROUP]
    if urdf:
        added += [*spec.actuators, *spec.excludes]
    if urdf or rebased:
        added += [joint for joint in spec.joints if joint.type == mjtJoint.mjJNT_FREE]
    if rebased:
        added += spec.keys
    for element in added:
        spec.delete(element)


def _compile_as_stored(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Write a spec and read it again, which rounds its numbers and may reorder its geoms."""
    with tempfile.TemporaryDirectory() as folder, explained():
        file = str(Path(folder) / "body.mjz")
        spec.encode(file, spec.compile())
        return mujoco.MjSpec.from_file(file).compile()


def _same_servos(
    spec: mujoco.MjSpec, facts: UrdfFacts, stored: mujoco.MjSpec, config: BodyConfig
) -> bool:
    """Whether each stored servo has the effort, speed and damping that the file now gives."""
    for servo in stored.actuators:
        written, kept = spec.joint(servo.target), stored.joint(servo.target)
        if written is None or kept.type == mjtJoint.mjJNT_BALL:
            continue  # a name that differs is found later, and a ball has no limits
        torque = kept.actfrcrange[1]
        if not _close(config.servo.torque or written.actfrcrange[1] or torque, torque):
            return False
        speed = config.servo.speed or max(facts.speeds.get(servo.target, 0.0), 0.0)
        stiffness, damping = -servo.biasprm[1], written.damping[0]
        if speed and stiffness:
            damping = max(damping, min(torque, stiffness) / speed)
        too_fast = speed and not stiffness and servo.ctrlrange[1] > 1.001 * speed  # of a wheel
        if too_fast or not _close(damping, kept.damping[0]):
            return False
    return True


def _names(model: mujoco.MjModel) -> list[bytes]:
    """Return the bodies' and joints' names, less the letters that a wrong encoding garbled."""
    names = [model.body(body).name for body in range(model.nbody)]
    names += [model.joint(joint).name for joint in range(model.njnt)]
    return [name.encode("ascii", "ignore") for name in names]


def _close(first: np.ndarray | float, second: np.ndarray | float) -> bool:
    """Whether two values agree to the six digits that a stored copy has, with a margin."""
    if callable(first):
        return True
    return np.shape(first) == np.shape(second) and np.allclose(first, second, 1e-4, 1e-7)
