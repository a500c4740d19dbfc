"""Change the links and motors of any robot. A *link* is a moving body with all welded to it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtEq, mjtGeom, mjtWrap

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.io.files import compile_spec
from gnnpolicy.robots.scene import floor

_ROUND = (mjtGeom.mjGEOM_CAPSULE, mjtGeom.mjGEOM_CYLINDER)
_SIMPLE = (*_ROUND, mjtGeom.mjGEOM_SPHERE, mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_ELLIPSOID)
_UNSET = [np.nan] * 6  # how a spec says that it has no `fromto` or `fullinertia`
_MAX_RAISED_GAP = 0.02  # m above the floor, to which a robot with longer legs is raised


@dataclass(frozen=True)
class Change:
    """Factors for one link. Its mass follows its volume and its density."""

    length: float = 1.0
    thickness: float = 1.0
    density: float = 1.0
    strength: float = 1.0
    """Of the motors on its joints."""

    @property
    def mass(self) -> float:
        """The factor on the link's mass."""
        return self.length * self.thickness**2 * self.density


def editable(body: Body) -> mujoco.MjSpec:
    """Return a compiled copy of a body's spec, whose elements' ids are those of its model."""
    source = body.source
    assert source is not None
    spec = (
        mujoco.MjSpec.from_string(source.decode()) if isinstance(source, bytes) else source.copy()
    )
    compile_spec(spec)
    return spec


def limbs(body: Body) -> list[int]:
    """Return the links other than the root."""
    return sorted({node.body for node in body.nodes if node.joint >= 0} - {body.robot.root_body})


def beneath(body: Body, link: int) -> list[int]:
    """Return a body and all that hang from it."""
    inside = {link}
    for child in range(link + 1, body.model.nbody):
        if body.model.body_parentid[child] in inside:
            inside.add(child)
    return sorted(inside)


def looped_links(body: Body) -> set[int]:
    """Return the limbs that a loop or a tendon holds, or that carry one that it holds."""
    model = body.model
    is_loop = np.isin(model.eq_type, [mjtEq.mjEQ_CONNECT.value, mjtEq.mjEQ_WELD.value])
    by_site = model.eq_objtype == mujoco.mjtObj.mjOBJ_SITE.value
    ends = np.column_stack([model.eq_obj1id, model.eq_obj2id])
    tendon_sites = model.wrap_objid[model.wrap_type == mjtWrap.mjWRAP_SITE.value]
    sites = np.concatenate([ends[is_loop & by_site].ravel(), tendon_sites])
    tied_bodies = {*ends[is_loop & ~by_site].flat, *model.site_bodyid[sites]}
    return {link for link in limbs(body) if tied_bodies & set(beneath(body, link))}


def rigid_links(body: Body) -> dict[int, str]:
    """Return the limbs that cannot be resized, each with the reason."""
    spec = editable(body)
    link_of = body.model.body_weldid
    rigid = dict.fromkeys(looped_links(body), "a loop or a tendon")
    for element in (*spec.geoms, *spec.sites, *spec.joints, *spec.bodies[1:]):
        if element.frame is not None:
            rigid[int(link_of[element.parent.id])] = "a <frame>"
    for geom in spec.geoms:
        if geom.type not in _SIMPLE or geom.meshname:
            rigid[int(link_of[geom.parent.id])] = "a mesh"
    return {link: rigid[link] for link in limbs(body) if link in rigid}


def reshaped(
    body: Body,
    changes: Mapping[int, Change],
    removed: Iterable[int] = (),
    dead: Iterable[int] = (),
    copied: Iterable[tuple[int, float]] = (),
) -> mujoco.MjSpec:
    """Return a body's spec with links changed, links `removed`, and the actuators `dead` gone.

    Each of `copied` is a limb, and how many metres further forward a second one is added.
    """
    spec = editable(body)
    model = body.model
    # Listed now, while their places are still the model's ids. Copies and removals shift them.
    bodies = spec.bodies
    actuators = spec.actuators
    rest = floor.posed(model, model.qpos0)
    _write_out_inertias(spec, model)
    for link, change in changes.items():
        _stretch(bodies, model, rest, link, change)
    _scale_motors(spec, body, changes)
    _copy_limbs(spec, body, copied)
    _remove(spec, [bodies[link] for link in removed], [actuators[index] for index in dead])
    if body.stands:
        _stand(spec, body, bodies[model.body_rootid[body.robot.root_body]], rest)
    return spec


def _write_out_inertias(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """State every body's mass and inertia, so that untouched links stay as MuJoCo computed them."""
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    spec.compiler.settotalmass = -1  # off
    for index, body in enumerate(spec.bodies):
        if index == 0 or not model.body_mass[index]:
            continue
        body.explicitinertial = True
        body.mass = model.body_mass[index]
        body.ipos = model.body_ipos[index]
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        body.iquat = model.body_iquat[index]
        body.fullinertia = _UNSET
        body.inertia = model.body_inertia[index]


def _stretch(
    bodies: list[mujoco.MjsBody],
    model: mujoco.MjModel,
    rest: mujoco.MjData,
    link: int,
    change: Change,
) -> None:
    """Stretch a link away from its joint, toward its centre of mass. `rest` is at qpos0.

    With P the projection onto that direction, its solids follow the linear map
    length P + thickness (I - P). The points where things are attached only follow the length.
    """
    members = np.flatnonzero(model.body_weldid == link)
    anchor = rest.xanchor[model.body_jntadr[link]]
    direction = (model.body_mass[members, None] * (rest.xipos[members] - anchor)).sum(axis=0)
    projection = np.outer(direction, direction) / (direction @ direction + 1e-18)
    point_map = np.eye(3) + (change.length - 1) * projection
    solid_map = point_map + (change.thickness - 1) * (np.eye(3) - projection)
    is_resized = change.length != 1 or change.thickness != 1
    for index in members:
        member = bodies[index]
        rotation = rest.xmat[index].reshape(3, 3)
        # A welded body is moved by its parent, so within it the stretch starts at its own origin.
        origin = anchor if index == link else rest.xpos[index]
        # From a world offset off that origin to the point's displacement, in the member's frame.
        to_shift = rotation.T @ (point_map - np.eye(3))
        if is_resized:
            for geom in member.geoms:
                shift = to_shift @ (rest.geom_xpos[geom.id] - origin)
                _resize(geom, model, rest, shift, solid_map, change.thickness)
        for site in member.sites:
            shift = to_shift @ (rest.site_xpos[site.id] - origin)
            site.pos += shift
            site.fromto += np.tile(shift, 2)
        for child in member.bodies:
            joint = model.body_jntadr[child.id]
            attachment = rest.xanchor[joint] if joint >= 0 else rest.xpos[child.id]
            child.pos += to_shift @ (attachment - origin)
        if model.body_mass[index]:
            mapped_axes = rotation.T @ solid_map @ rest.ximat[index].reshape(3, 3)
            _map_inertia(member, model.body_inertia[index], mapped_axes, change.mass)
            member.ipos += to_shift @ (rest.xipos[index] - origin)


def _map_inertia(
    body: mujoco.MjsBody, inertia: np.ndarray, mapped_axes: np.ndarray, mass_factor: float
) -> None:
    """Give a body the mass and inertia of its solid under a linear map.

    A solid's second moments C = trace(I) / 2 - I become A C Aᵀ under the map A, exactly.
    `inertia` is `[3]`, and the columns of `mapped_axes` are where its principal axes go.
    """
    second_moments = inertia.sum() / 2 - inertia
    mapped = mass_factor * (mapped_axes * second_moments) @ mapped_axes.T
    moments, principal_axes = np.linalg.eigh(mapped)
    principal_axes[:, 0] *= np.linalg.det(principal_axes)  # a rotation, and not a reflection
    mujoco.mju_mat2Quat(body.iquat, principal_axes.flatten())
    moments = moments.clip(1e-4 * moments.max())  # so that rounding leaves it a solid's
    body.inertia = moments.sum() - moments
    body.mass *= mass_factor


def _resize(
    geom: mujoco.MjsGeom,
    model: mujoco.MjModel,
    rest: mujoco.MjData,
    shift: np.ndarray,
    solid_map: np.ndarray,
    thickness: float,
) -> None:
    """Move a geom by `shift`, and scale each of its axes as the world's `solid_map` does."""
    factors = np.linalg.norm(solid_map @ rest.geom_xmat[geom.id].reshape(3, 3), axis=0)
    if geom.type in _ROUND or geom.type == mjtGeom.mjGEOM_SPHERE:
        factors = np.array([thickness, factors[2], 1])  # its size is a radius and a half length
    geom.fromto = _UNSET
    geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    geom.pos = model.geom_pos[geom.id] + shift
    geom.quat = model.geom_quat[geom.id]
    geom.size = model.geom_size[geom.id] * factors


def _scale_motors(spec: mujoco.MjSpec, body: Body, changes: Mapping[int, Change]) -> None:
    """Apply each link's factor on strength to the actuators and torque limits of its joints."""
    actuators = spec.actuators
    node_of = {action.actuator: body.nodes[action.node] for action in body.actions}
    for actuator, node in node_of.items():
        if node.joint >= 0 and node.body in changes:
            _strengthen(actuators[actuator], changes[node.body].strength)
    for joint in spec.joints:
        joint.actfrcrange *= changes.get(joint.parent.id, Change()).strength


def _strengthen(actuator: mujoco.MjsActuator, factor: float) -> None:
    if actuator.gaintype == mujoco.mjtGain.mjGAIN_MUSCLE or factor == 1:
        return
    if actuator.biastype == mujoco.mjtBias.mjBIAS_NONE:
        actuator.gear *= factor
        return
    # A servo's gain and bias together, so that it settles as before.
    actuator.gainprm[:3] *= factor
    actuator.biasprm[:2] *= factor
    if actuator.biasprm[2] < 0:  # this is -kv. A positive value is a damping ratio, which stays.
        actuator.biasprm[2] *= factor
    actuator.forcerange *= factor


def _copy_limbs(spec: mujoco.MjSpec, body: Body, copied: Iterable[tuple[int, float]]) -> None:
    """Attach a copy of each limb to its parent, so many metres further forward."""
    bodies = spec.bodies
    forward = body.home.frame[:, 0]
    # All donors are copied first, while the links' places are still the model's ids.
    donors = [(spec.copy(), link, distance) for link, distance in copied]
    for number, (donor, link, distance) in enumerate(donors):
        for key in donor.keys:
            donor.delete(key)
        parent = body.model.body_parentid[link]
        shift = distance * forward @ body.home.data.xmat[parent].reshape(3, 3)
        bodies[parent].add_frame(pos=shift).attach_body(donor.bodies[link], f"copy{number}_", "")


def _remove(
    spec: mujoco.MjSpec, links: list[mujoco.MjsBody], actuators: list[mujoco.MjsActuator]
) -> None:
    if not links and not actuators:
        return
    for key in spec.keys:  # its pose is all that we read, and MuJoCo keeps that up to date
        key.ctrl = []
        key.act = []
    if actuators:
        for sensor in spec.sensors:
            if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR:
                spec.delete(sensor)
    for element in (*actuators, *links):
        spec.delete(element)


def _stand(spec: mujoco.MjSpec, body: Body, top: mujoco.MjsBody, rest: mujoco.MjData) -> None:
    """Raise a robot whose legs now reach into the floor."""

    def lowest(model: mujoco.MjModel, data: mujoco.MjData, root: int) -> float:
        solid = (model.geom_contype | model.geom_conaffinity) != 0
        geoms = np.flatnonzero(solid & (model.body_rootid[model.geom_bodyid] == root))
        return min((floor.lowest_point(model, data, int(geom)) for geom in geoms), default=np.inf)

    before = lowest(body.model, rest, body.model.body_rootid[body.robot.root_body])
    model = compile_spec(spec)
    after = lowest(model, floor.posed(model, model.qpos0), top.id)
    top.pos[2] += max(0.0, min(before, body.level + _MAX_RAISED_GAP) - after)
