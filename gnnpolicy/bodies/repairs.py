"""Make a robot's file fit to train on. Each change leaves a note."""

from contextlib import suppress

import mujoco
import numpy as np

from gnnpolicy.bodies import ground
from gnnpolicy.bodies.base import choose_urdf_base, lift_free_joints, override_base
from gnnpolicy.bodies.body import Body, Origin, analyse
from gnnpolicy.bodies.files import Parsed, compile_spec
from gnnpolicy.bodies.links import repair_links
from gnnpolicy.bodies.meshes import gather_meshes
from gnnpolicy.bodies.robot import find_robot, label
from gnnpolicy.bodies.servos import add_servos
from gnnpolicy.config import BodyConfig
from gnnpolicy.errors import Error, listed

URDF_TIMESTEP = 0.005
_EVERY_GROUP = 2**31 - 1


def prepare(parsed: Parsed, config: BodyConfig, notes: list[str]) -> mujoco.MjModel:
    """Repair the parsed spec in place, and return its model."""
    spec, urdf = parsed.spec, parsed.urdf_speeds is not None
    model = _compile_urdf(parsed, config, notes) if urdf else _compile_mjcf(spec, notes)
    robot = find_robot(model, config.robot, [], urdf)
    if override_base(spec, model, robot, config, notes):
        model = compile_spec(spec)
        robot = find_robot(model, config.robot, [], urdf)

    data = ground.posed(model, model.qpos0)
    if ground.can_fall(model, robot, data) and ground.floor_height(model, robot, data) is None:
        if not len(ground.solid_geoms(model, robot)):
            raise Error(
                "No geom of the robot can collide, so it would fall for ever. Set contype and "
                "conaffinity to 1 on its feet, or use --body.root fixed."
            )
        plane = mujoco.mjtGeom.mjGEOM_PLANE
        main = spec.worldbody.add_geom(type=plane, contype=_EVERY_GROUP, conaffinity=_EVERY_GROUP)
        # The file's own defaults may describe something else, such as a mesh that is only seen.
        main.size, main.pos, main.group, main.condim, main.meshname = [0, 0, 1], [0, 0, 0], 0, 3, ""
        main.fromto, main.quat = [np.nan] * 6, [1, 0, 0, 0]
        notes.append("There is no floor under the robot, so one is added at height 0.")
        model = compile_spec(spec)

    body = analyse(model, spec, Origin(""), config, urdf)
    overlaps = _overlaps(body)
    names = [" and ".join(label(model, "body", end) for end in pair) for pair in overlaps]
    if parsed.urdf_speeds is None:
        if overlaps:
            notes.append(
                f"Parts overlap at rest, and may jam: {listed(names)}. <exclude> frees them."
            )
        return model
    for pair in sorted({*overlaps, *_base_neighbours(body)}):
        spec.add_exclude(bodyname1=model.body(pair[0]).name, bodyname2=model.body(pair[1]).name)
    if overlaps:
        notes.append(f"Links that overlap at rest do not collide with each other: {listed(names)}.")
    add_servos(spec, body, parsed.urdf_speeds, config.servo, notes)
    return compile_spec(spec)


def _compile_mjcf(spec: mujoco.MjSpec, notes: list[str]) -> mujoco.MjModel:
    if spec.meshes:
        with suppress(Error):
            return compile_spec(spec)
        gather_meshes(spec, notes)
    return compile_spec(spec)


def _compile_urdf(parsed: Parsed, config: BodyConfig, notes: list[str]) -> mujoco.MjModel:
    spec = parsed.spec
    if not spec.joints:
        raise Error("It has no moving joints. Give it a revolute, continuous or prismatic one.")
    spec.compiler.fusestatic = False  # which would melt the base into the world
    if spec.option.timestep == mujoco.MjOption().timestep:
        spec.option.timestep = URDF_TIMESTEP
    if spec.option.integrator == mujoco.mjtIntegrator.mjINT_EULER:
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    gather_meshes(spec, notes)
    lift_free_joints(spec)
    repair_links(spec, notes)
    for link in spec.bodies:
        if any(not geom.contype for geom in link.geoms):
            for geom in link.geoms:
                geom.group = 3 if geom.contype else geom.group  # hidden behind what is for show
    choose_urdf_base(spec, parsed.on_world, config.root, notes)
    return compile_spec(spec)


def _overlaps(body: Body) -> list[tuple[int, int]]:
    """Return the pairs of the robot's bodies, its fixed base included, that collide at home."""
    model, data = body.model, mujoco.MjData(body.model)
    data.qpos[:] = body.home.data.qpos
    mujoco.mj_fwdPosition(model, data)
    own = np.isin(model.body_rootid, model.body_rootid[body.robot.bodies])
    pairs = np.sort(model.geom_bodyid[data.contact.geom[data.contact.dist < -1e-5]], axis=1)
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
