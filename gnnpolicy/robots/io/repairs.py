"""Make a robot's file fit to train on. Each change leaves a note."""

import mujoco
import numpy as np

from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.actuators.mjcf_servos import fit_servos
from gnnpolicy.robots.actuators.rotors import mark_rotors
from gnnpolicy.robots.actuators.urdf_servos import add_servos
from gnnpolicy.robots.body import Body, Origin, analyse
from gnnpolicy.robots.io.assets.meshes import blank_missing_textures, gather_meshes
from gnnpolicy.robots.io.base import float_legged_base, override_base, turn_base
from gnnpolicy.robots.io.files import Parsed, compile_spec, explained
from gnnpolicy.robots.io.numbers import check_radians
from gnnpolicy.robots.io.urdf.simulable import repair_urdf
from gnnpolicy.robots.pose import keyframes as poses
from gnnpolicy.robots.pose.home import record_home
from gnnpolicy.robots.pose.record import erase_record
from gnnpolicy.robots.robot import Robot, find_robot, label
from gnnpolicy.robots.scene import floor as ground
from gnnpolicy.robots.timestep import fit_timestep

_EVERY_GROUP = 2**31 - 1


def prepare(parsed: Parsed, config: BodyConfig, notes: list[str]) -> mujoco.MjModel:
    """Repair the parsed spec in place, and return its model."""
    spec, urdf = parsed.spec, parsed.urdf is not None
    if parsed.urdf:
        repair_urdf(spec, parsed.urdf, config, notes)
    fit_timestep(spec, config, notes)
    mark_rotors(spec)
    model = compile_spec(spec) if urdf else _compile_mjcf(spec, notes)
    if not urdf and not spec.compiler.degree:
        check_radians(spec, _hinge_ranges(model))
    robot = find_robot(model, config.robot, [], urdf)
    for change in (float_legged_base, override_base, turn_base):
        if change(spec, model, robot, config, notes):
            model = compile_spec(spec)
            robot = find_robot(model, config.robot, [], urdf)
    if parsed.urdf:
        _note_guessed_bases(model, parsed.urdf.massless_bases, notes)
    # A file that this library wrote holds its pose, which the settings overrule.
    asked = {config.home, config.up, config.forward, config.root} != {"auto"}
    if asked and erase_record(spec):
        model = compile_spec(spec)
    initial = parsed.urdf.initial if parsed.urdf and config.home != AS_IN_FILE else {}
    if _add_initial(spec, model, robot, initial):
        notes.append("The initial values of <ros2_control> are taken as the keyframe 'home'.")
        model = compile_spec(spec)

    data = ground.posed(model, model.qpos0)
    if ground.can_fall(model, robot, data) and ground.floor_height(model, robot, data) is None:
        if not len(ground.solid_geoms(model, robot)):
            raise Error(
                "No geom of the robot can collide, so it would fall for ever. Set contype and "
                "conaffinity to 1 on its feet, or use --body.root fixed."
            )
        _add_floor(spec)
        notes.append("There is no floor under the robot, so one is added at height 0.")
        model = compile_spec(spec)

    body = analyse(model, spec, Origin(""), config, urdf, repairing=True)
    if body.home.chosen:
        record_home(spec, model, body.robot, body.home)
        notes += body.home.notes
    _free_overlaps(spec, body, urdf, notes)
    if parsed.urdf:
        add_servos(spec, body, parsed.urdf.speeds, notes)
        return compile_spec(spec)
    refitted = fit_servos(spec, body, notes)
    return compile_spec(spec) if refitted or body.home.chosen else model


def _hinge_ranges(model: mujoco.MjModel) -> dict[str, list[float]]:
    limited = model.jnt_limited & (model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE.value)
    hinges = np.flatnonzero(limited).tolist()
    return {label(model, "joint", hinge): model.jnt_range[hinge].tolist() for hinge in hinges}


def _note_guessed_bases(model: mujoco.MjModel, bases: list[str], notes: list[str]) -> None:
    """Note the mass that each base without one was given, if it has turned out to move."""
    for name in bases:
        base = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, name)
        if base > 0 and model.body_treeid[base] >= 0:
            mass = model.body_mass[model.body_weldid == model.body_weldid[base]].sum()
            notes.append(
                f"The root link '{name}' has no mass, so {mass:.3g} kg is guessed. Give it an "
                "<inertial>."
            )


def _free_overlaps(spec: mujoco.MjSpec, body: Body, urdf: bool, notes: list[str]) -> None:
    """Keep links that overlap at home from colliding, unless an MJCF's author posed them so."""
    model, overlaps = body.model, overlapping(body)
    names = listed([" and ".join(label(model, "body", end) for end in pair) for pair in overlaps])
    named = all(model.body(end).name for pair in overlaps for end in pair)
    if urdf or (body.home.solved and named):
        for pair in sorted({*overlaps, *_base_neighbours(body)}):
            spec.add_exclude(bodyname1=model.body(pair[0]).name, bodyname2=model.body(pair[1]).name)
        note = f"Links that overlap at rest do not collide with each other: {names}."
    else:
        note = f"Parts overlap at rest, and may jam: {names}. <exclude> frees them."
    if overlaps:
        notes.append(note)


def _add_initial(
    spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, initial: dict[str, float]
) -> bool:
    """Add a URDF's initial positions as a keyframe. All zeros are only a template's default."""
    joints = [joint for joint in robot.joints if model.joint(joint).name in initial]
    positions = np.array([initial[model.joint(joint).name] for joint in joints])
    if not positions.any() or not np.isfinite(positions).all():
        return False
    ends = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-np.inf, np.inf])
    qpos = poses.default_pose(model, robot, [])
    qpos[model.jnt_qposadr[joints]] = positions.clip(*ends.T)
    poses.follow_leaders(model, qpos)
    spec.add_key(name="home", qpos=qpos)
    return True


def _add_floor(spec: mujoco.MjSpec) -> None:
    plane = mujoco.mjtGeom.mjGEOM_PLANE
    floor = spec.worldbody.add_geom(type=plane, contype=_EVERY_GROUP, conaffinity=_EVERY_GROUP)
    # The file's own defaults may describe something else, such as a mesh that is only seen.
    floor.size, floor.pos, floor.quat = [0, 0, 1], [0, 0, 0], [1, 0, 0, 0]
    floor.group, floor.condim, floor.meshname, floor.fromto = 0, 3, "", [np.nan] * 6


def _compile_mjcf(spec: mujoco.MjSpec, notes: list[str]) -> mujoco.MjModel:
    try:
        model = compile_spec(spec)
    except Error:
        if not spec.meshes and not spec.textures:
            raise
        gather_meshes(spec, notes)
        blank_missing_textures(spec, notes)
        with explained():  # not compile_spec, whose walk over the bodies raises the old failure
            model = spec.compile()
    # A flat plate's inertia is on the very limit of the possible, and storing it rounds it.
    small, middle, large = np.sort(model.body_inertia, axis=1).T
    flat = np.flatnonzero((small > 0) & (small + middle < large * (1 + 2e-5)))
    bodies = spec.bodies if len(flat) else []  # which takes quadratic time
    for index in flat:
        if np.isnan(bodies[index].fullinertia[0]):
            bodies[index].inertia += 2e-5 * large[index] * bodies[index].explicitinertial
        else:
            bodies[index].fullinertia[:3] += 2e-5 * large[index]
    return compile_spec(spec) if len(flat) else model


def overlapping(body: Body) -> list[tuple[int, int]]:
    """Return the pairs of the robot's bodies, its fixed base included, that collide at home."""
    model, data = body.model, mujoco.MjData(body.model)
    data.qpos[:] = body.home.data.qpos
    mujoco.mj_fwdPosition(model, data)
    own = np.isin(model.body_rootid, model.body_rootid[body.robot.bodies])
    geoms = data.contact.geom[(data.contact.dist < -1e-5) & (data.contact.geom >= 0).all(axis=1)]
    pairs = np.sort(model.geom_bodyid[geoms], axis=1)
    return sorted({(int(a), int(b)) for a, b in pairs if own[a] and own[b]})


def _base_neighbours(body: Body) -> list[tuple[int, int]]:
    """Return each fixed link with each first moving one.

    MuJoCo keeps a parent and its child from colliding, except when the parent is fixed.
    """
    model = body.model
    shaped = np.unique(model.geom_bodyid[model.geom_contype == 1]).tolist()
    firsts = {node.body for node in body.nodes if node.parent == 0 and not body.robot.mobile}
    fixed = [link for link in shaped if model.body_treeid[link] < 0]
    moving = [link for link in shaped if model.body_weldid[link] in firsts]
    return [(min(a, b), max(a, b)) for a in fixed for b in moving]
