"""Make a robot's file fit to train on. Each change leaves a note."""

import mujoco
import numpy as np

from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.actuators.mjcf_servos import fit_servos
from gnnpolicy.robots.actuators.tendon_motors import add_shafts
from gnnpolicy.robots.actuators.urdf_servos import add_servos
from gnnpolicy.robots.body import Body, Origin, analyse
from gnnpolicy.robots.io.assets.meshes import blank_missing_textures, gather_meshes
from gnnpolicy.robots.io.base import float_legged_base, override_base, turn_base
from gnnpolicy.robots.io.files import Parsed, compile_spec, explained
from gnnpolicy.robots.io.leg_notes import leg_notes
from gnnpolicy.robots.io.mjcf import bare
from gnnpolicy.robots.io.numbers import check_radians
from gnnpolicy.robots.io.urdf.simulable import repair_urdf
from gnnpolicy.robots.linkages.stiffness import stiffen
from gnnpolicy.robots.notes import Routine
from gnnpolicy.robots.pose import keyframes
from gnnpolicy.robots.pose.home import record_home
from gnnpolicy.robots.pose.record import erase_record
from gnnpolicy.robots.robot import Robot, find_robot, label
from gnnpolicy.robots.scene import floor
from gnnpolicy.robots.timestep import fit_timestep

_EVERY_GROUP = 2**31 - 1  # a contype or conaffinity with all its bits set
_INERTIA_MARGIN = 2e-5  # of the largest principal moment: more than storing a body rounds away
_OVERLAP_DEPTH = 1e-5  # m


def prepare(parsed: Parsed, config: BodyConfig, notes: list[str]) -> mujoco.MjModel:
    """Repair the parsed spec in place, and return its model."""
    spec = parsed.spec
    is_urdf = parsed.urdf is not None
    if parsed.urdf:
        repair_urdf(spec, parsed.urdf, config, notes)
    fit_timestep(spec, config, notes)
    model = compile_spec(spec) if is_urdf else _compile_mjcf(spec, notes)
    if not is_urdf and not spec.compiler.degree:
        check_radians(spec, _hinge_ranges(model))

    needs_servos = is_urdf or bare.is_bare(spec, model, config)
    if needs_servos and not is_urdf:
        model = bare.complete(spec, model, config, notes)
    model, robot = _settle_base(parsed, model, config, needs_servos, notes)
    model = _settle_keyframes(parsed, model, robot, config, notes)
    model = _ensure_floor(spec, model, robot, notes)

    body = analyse(model, spec, Origin(""), config, needs_servos, repairing=True)
    if config.servo.motors and _ready_linkages(spec, body, notes):
        model = compile_spec(spec)
        body = analyse(model, spec, Origin(""), config, needs_servos, repairing=True)
    if body.home.chosen:
        record_home(spec, model, body.robot, body.home)
        notes += body.home.notes
    notes += leg_notes(body)
    _free_overlaps(spec, body, is_urdf, notes)
    if needs_servos:
        add_servos(spec, body, parsed.urdf.speeds if parsed.urdf else {}, notes)
        return compile_spec(spec)
    refitted = fit_servos(spec, body, notes)
    return compile_spec(spec) if refitted or body.home.chosen else model


def _ready_linkages(spec: mujoco.MjSpec, body: Body, notes: list[str]) -> bool:
    """Let servos drive the legs through their linkages and tendons. Return whether any changed."""
    linkages = [linked.linkage for leg in body.legs for linked in leg.linkages]
    is_stiffened = stiffen(spec, body.model, linkages, notes)
    return add_shafts(spec, body, notes) or is_stiffened


def _settle_base(
    parsed: Parsed, model: mujoco.MjModel, config: BodyConfig, needs_servos: bool, notes: list[str]
) -> tuple[mujoco.MjModel, Robot]:
    """Free, fix or turn the base. Return the model as it then is, and the robot in it."""
    robot = find_robot(model, config.robot, [], needs_servos)
    for change_base in (float_legged_base, override_base, turn_base):
        if change_base(parsed.spec, model, robot, config, notes):
            model = compile_spec(parsed.spec)
            robot = find_robot(model, config.robot, [], needs_servos)
    if parsed.urdf:
        _note_guessed_bases(model, parsed.urdf.massless_bases, notes)
    return model, robot


def _settle_keyframes(
    parsed: Parsed, model: mujoco.MjModel, robot: Robot, config: BodyConfig, notes: list[str]
) -> mujoco.MjModel:
    """Drop a recorded home pose that the settings overrule, and add a URDF's initial pose."""
    # A file that this library wrote holds the pose that was chosen then.
    has_pose_settings = {config.home, config.up, config.forward, config.root} != {"auto"}
    if has_pose_settings and erase_record(parsed.spec):
        model = compile_spec(parsed.spec)
    initial = parsed.urdf.initial if parsed.urdf and config.home != AS_IN_FILE else {}
    if _add_initial(parsed.spec, model, robot, initial):
        notes.append("The initial values of <ros2_control> are taken as the keyframe 'home'.")
        model = compile_spec(parsed.spec)
    return model


def _ensure_floor(
    spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, notes: list[str]
) -> mujoco.MjModel:
    """Add a floor under a robot that can fall and has none. Return the model as it then is."""
    data = floor.posed(model, model.qpos0)
    if not floor.can_fall(model, robot, data):
        return model
    if floor.floor_height(model, robot, data) is not None:
        return model
    if not len(floor.solid_geoms(model, robot)):
        raise Error(
            "No geom of the robot can collide, so it would fall for ever. Set contype and "
            "conaffinity to 1 on its feet, or use --body.root fixed."
        )
    _add_floor(spec)
    notes.append(Routine("There is no floor under the robot, so one is added at height 0."))
    return compile_spec(spec)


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


def _free_overlaps(spec: mujoco.MjSpec, body: Body, is_urdf: bool, notes: list[str]) -> None:
    """Keep links that overlap at home from colliding, unless an MJCF's author posed them so."""
    model = body.model
    overlaps = overlapping(body)
    pair_names = [" and ".join(label(model, "body", link) for link in pair) for pair in overlaps]
    all_have_names = all(model.body(link).name for pair in overlaps for link in pair)
    if is_urdf or (body.home.solved and all_have_names):  # an <exclude> goes by names
        for first, second in sorted({*overlaps, *_base_neighbours(body)}):
            spec.add_exclude(bodyname1=model.body(first).name, bodyname2=model.body(second).name)
        note = f"Links that overlap at rest do not collide with each other: {listed(pair_names)}."
    else:
        note = f"Parts overlap at rest, and may jam: {listed(pair_names)}. <exclude> frees them."
    if overlaps:
        notes.append(note)


def _add_initial(
    spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, initial: dict[str, float]
) -> bool:
    """Add a URDF's initial positions as a keyframe, and return whether it has any.

    Positions that are all zero are only a template's default, and do not count.
    """
    joints = [joint for joint in robot.joints if model.joint(joint).name in initial]
    positions = np.array([initial[model.joint(joint).name] for joint in joints])
    if not positions.any() or not np.isfinite(positions).all():
        return False
    is_limited = model.jnt_limited[joints, None]
    low, high = np.where(is_limited, model.jnt_range[joints], [-np.inf, np.inf]).T
    qpos = keyframes.default_pose(model, robot, [])
    qpos[model.jnt_qposadr[joints]] = positions.clip(low, high)
    keyframes.follow_leaders(model, qpos)
    spec.add_key(name="home", qpos=qpos)
    return True


def _add_floor(spec: mujoco.MjSpec, name: str = "") -> None:
    plane = mujoco.mjtGeom.mjGEOM_PLANE
    floor_geom = spec.worldbody.add_geom(type=plane, contype=_EVERY_GROUP, conaffinity=_EVERY_GROUP)
    floor_geom.name = name
    # The file's own defaults may describe something else, such as a mesh that is only seen.
    floor_geom.size = [0, 0, 1]
    floor_geom.pos = [0, 0, 0]
    floor_geom.quat = [1, 0, 0, 0]
    floor_geom.group = 0
    floor_geom.condim = 3
    floor_geom.meshname = ""
    floor_geom.fromto = [np.nan] * 6


def _add_paired_floor(spec: mujoco.MjSpec, notes: list[str]) -> None:
    """Add the floor that a robot's file names in its contact pairs, and leaves to a scene."""
    paired = [name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)]
    missing = [name for name in paired if spec.geom(name) is None]
    # A name that only one pair has is more likely to be misspelt.
    if len(missing) > 1 and len(set(missing)) == 1 and not spec.worldbody.geoms:
        _add_floor(spec, missing[0])
        notes.append(f"Its <pair>s name a missing geom, so a floor '{missing[0]}' is added.")


def _compile_mjcf(spec: mujoco.MjSpec, notes: list[str]) -> mujoco.MjModel:
    """Compile an MJCF. Its assets are looked for and converted only if it fails as it is."""
    _add_paired_floor(spec, notes)
    try:
        model = compile_spec(spec)
    except Error:
        if not spec.meshes and not spec.textures:
            raise
        gather_meshes(spec, notes)
        blank_missing_textures(spec, notes)
        with explained():  # not compile_spec, whose walk over the bodies raises the old failure
            model = spec.compile()
    if _pad_flat_inertias(spec, model):
        return compile_spec(spec)
    return model


def _pad_flat_inertias(spec: mujoco.MjSpec, model: mujoco.MjModel) -> bool:
    """Add a margin to the inertia of each flat plate, and return whether there is any.

    A solid's principal moments obey small + middle >= large. A plate's are on that limit, and the
    rounding of a stored body could take them past it.
    """
    small, middle, large = np.sort(model.body_inertia, axis=1).T
    plates = np.flatnonzero((small > 0) & (small + middle < large * (1 + _INERTIA_MARGIN)))
    if not len(plates):
        return False
    bodies = spec.bodies  # read once, since that takes quadratic time
    for index in plates:
        body = bodies[index]
        margin = _INERTIA_MARGIN * large[index]
        if not np.isnan(body.fullinertia[0]):
            body.fullinertia[:3] += margin
        elif body.explicitinertial:
            body.inertia += margin
    return True


def overlapping(body: Body) -> list[tuple[int, int]]:
    """Return the pairs of the robot's bodies, its fixed base included, that collide at home."""
    model = body.model
    data = mujoco.MjData(body.model)
    data.qpos[:] = body.home.data.qpos
    mujoco.mj_fwdPosition(model, data)
    in_robot = np.isin(model.body_rootid, model.body_rootid[body.robot.bodies])
    is_deep = data.contact.dist < -_OVERLAP_DEPTH
    is_between_geoms = (data.contact.geom >= 0).all(axis=1)  # a flex has the geom id -1
    geoms = data.contact.geom[is_deep & is_between_geoms]
    pairs = np.sort(model.geom_bodyid[geoms], axis=1)
    robot_pairs = pairs[in_robot[pairs].all(axis=1)].tolist()
    return sorted({(first, second) for first, second in robot_pairs})


def _base_neighbours(body: Body) -> list[tuple[int, int]]:
    """Return each fixed link with each first moving one.

    MuJoCo keeps a parent and its child from colliding, except when the parent is fixed.
    """
    model = body.model
    solid_links = np.unique(model.geom_bodyid[model.geom_contype == 1]).tolist()
    first_moving = {node.body for node in body.nodes if node.parent == 0 and not body.robot.mobile}
    fixed = [link for link in solid_links if model.body_treeid[link] < 0]
    moving = [link for link in solid_links if model.body_weldid[link] in first_moving]
    return [
        (min(fixed_link, moving_link), max(fixed_link, moving_link))
        for fixed_link in fixed
        for moving_link in moving
    ]
