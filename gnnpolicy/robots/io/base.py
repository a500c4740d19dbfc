"""Decide whether a robot's base floats or is bolted down, and make it so."""

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.couplings import qpos_joints
from gnnpolicy.robots.io.files import compile_spec
from gnnpolicy.robots.legs.chains import find_limbs
from gnnpolicy.robots.legs.orientation import upright_matrix, upright_turn
from gnnpolicy.robots.legs.wheels import find_wheels, round_shapes
from gnnpolicy.robots.pose.record import read_record
from gnnpolicy.robots.pose.standing import has_free_joint, would_stand
from gnnpolicy.robots.robot import Robot, find_robot
from gnnpolicy.robots.scene import floor as ground

_NO_LEGS = "it has no legs or wheels"


def lift_free_joints(spec: mujoco.MjSpec) -> None:
    """Move each floating joint above any dummy link, such as `odom`, as MuJoCo requires."""
    for joint in [joint for joint in spec.joints if joint.type == mjtJoint.mjJNT_FREE]:
        top = joint.parent
        while top.parent.name != spec.worldbody.name:
            top = top.parent
        if not top.joints:
            spec.delete(joint)
            top.add_freejoint()


def choose_urdf_base(spec: mujoco.MjSpec, on_world: bool, wanted: str, notes: list[str]) -> None:
    """Float a URDF's base if the file or the robot's shape calls for it.

    Args:
        spec: changed in place.
        on_world: whether the file's root link is `world`.
        wanted: `auto`, `free` or `fixed`.
        notes: added to.
    """
    top = max(spec.worldbody.bodies, key=lambda body: len(body.find_all("joint")))
    floating = any(joint.type == mjtJoint.mjJNT_FREE for joint in spec.joints)
    if floating or top.joints or wanted != "auto":
        return
    if on_world:
        floats, reason = False, "the file fixes it to the link 'world'"
    else:
        model = compile_spec(spec)
        if find_robot(model, "", [], urdf=True).mobile:
            return
        floats, reason = _looks_mobile(model, model.body(top.name).id)
    if floats:
        top.add_freejoint()
    notes.append(_verdict(top.name, floats, reason))


def _verdict(base: str, floats: bool, reason: str) -> str:
    choice, other = ("floats", "fixed") if floats else ("is fixed", "free")
    return f"The base '{base}' {choice}, since {reason}. --body.root {other} overrides."


def _looks_mobile(model: mujoco.MjModel, top: int) -> tuple[bool, str]:
    """Judge a robot, compiled with a fixed base, by its shape. Return the verdict and reason."""
    data = ground.posed(model, model.qpos0)
    lowest = data.xipos[:, 2].copy()
    lowest[(model.body_mass == 0)] = np.inf
    for geom in np.flatnonzero(model.geom_contype).tolist():
        body = model.geom_bodyid[geom]
        lowest[body] = min(lowest[body], ground.lowest_point(model, data, geom))
    own = model.body_rootid == top
    base = own & (model.body_treeid < 0)
    base_lowest, links = lowest[base].min(), np.flatnonzero(own & (model.body_jntnum > 0))
    for body in range(model.nbody - 1, 0, -1):
        lowest[model.body_parentid[body]] = min(lowest[[body, model.body_parentid[body]]])
    above = model.body_weldid[model.body_parentid[links]]

    # Wheels need not reach lower than the base does: it may have a skid.
    wheels = find_wheels(model, data)[0]
    if sum(lowest[model.jnt_bodyid[j]] < base_lowest + 0.25 * r for j, r in wheels.items()) > 1:
        return True, "it stands on wheels"
    # Legs: two branches of one link that reach under the base. Fingers are too light.
    weighty = (above == 0) | (model.body_subtreemass[links] > 0.03 * model.body_subtreemass[top])
    if np.bincount(above[weighty & (lowest[links] < base_lowest - 1e-3)], minlength=1).max() > 1:
        return True, "two of its limbs reach under it"
    centre = np.average(data.xipos[base], axis=0, weights=model.body_mass[base] + 1e-9)
    limbs = data.subtree_com[links[above == 0]] - centre
    limbs /= np.linalg.norm(limbs, axis=1, keepdims=True) + 1e-9
    if len(limbs) > 2 and np.linalg.norm(limbs.mean(axis=0)) < 0.5:
        return True, "it has limbs on all sides"
    masses = [model.body_mass[base].sum(), *np.bincount(model.body_weldid, model.body_mass)[links]]
    extent = np.ptp(data.xipos[links], axis=0) if len(links) > 3 else np.zeros(3)
    if extent[2] < 0.1 * extent.max() and max(masses) < 2.5 * min(masses):
        return True, "it is a level chain of like links"
    return False, _NO_LEGS


def override_base(
    spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, config: BodyConfig, notes: list[str]
) -> bool:
    """Obey `body.root`. Return whether the spec changed."""
    if config.root in ("auto", robot.root):
        return False
    top = int(model.body_rootid[robot.root_body or robot.bodies[0]])
    if config.root == "free" and not robot.mobile and model.body_jntnum[top]:
        raise Error(
            "body.root cannot be free: the limbs hang on the world itself, and there is no base to "
            "set free. Put them in one body, or leave body.root out."
        )
    owner = qpos_joints(model)
    places = np.isin(owner, robot.root_joints)
    joints, bodies = spec.joints, spec.bodies
    for joint in [joints[index] for index in robot.root_joints]:
        spec.delete(joint)
    start, pose = np.count_nonzero(model.jnt_bodyid[owner] < top), []
    if config.root == "free":
        bodies[top].add_freejoint()
        pose = [*model.body_pos[top], *model.body_quat[top]]
    for key, qpos in zip(spec.keys, model.key_qpos, strict=False):
        key.qpos, key.qvel = np.insert(qpos[~places], start, pose), []
    notes.append(f"The base is made {config.root}, as body.root asks.")
    return True


def turn_base(
    spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, config: BodyConfig, notes: list[str]
) -> bool:
    """Obey `body.up` for a base without a free joint to turn. Return whether the spec changed."""
    record = read_record(model)
    turned = record and record.axes.up == config.up
    if turned or config.up in ("auto", "+z") or has_free_joint(model, robot):
        return False
    bodies = spec.bodies
    for index in np.unique(model.body_rootid[robot.bodies]):
        top = bodies[index]
        top.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        top.pos = upright_matrix(config.up) @ model.body_pos[index]
        mujoco.mju_mulQuat(top.quat, upright_turn(config.up), model.body_quat[index])
    notes.append(f"The base is turned so that its {config.up} is up, as body.up asks.")
    return True


def float_legged_base(
    spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, config: BodyConfig, notes: list[str]
) -> bool:
    """Free a URDF's base that its zero pose made look fixed, if legs or wheels can carry it."""
    guesses = [note for note in notes if _NO_LEGS in note]
    if not guesses or config.home == AS_IN_FILE:
        return False
    data = ground.posed(model, model.qpos0)
    if len(find_limbs(model, robot, data)) < 2 and len(round_shapes(model, data)) < 2:
        return False
    top = spec.bodies[model.body_rootid[robot.bodies[0]]]
    joint = top.add_freejoint()
    floating = compile_spec(spec)
    if would_stand(floating, find_robot(floating, config.robot, [], urdf=True), config.up):
        notes[notes.index(guesses[0])] = _verdict(
            top.name, True, "it has legs or wheels to stand on"
        )
    else:
        spec.delete(joint)
    return True
