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
    joined = np.isin(model.eq_type, [mjtEq.mjEQ_CONNECT.value, mjtEq.mjEQ_WELD.value])
    ends = np.column_stack([model.eq_obj1id, model.eq_obj2id])
    by_site = model.eq_objtype == mujoco.mjtObj.mjOBJ_SITE.value
    sites = [
        *ends[joined & by_site].flat,
        *model.wrap_objid[model.wrap_type == mjtWrap.mjWRAP_SITE.value],
    ]
    tied = {*ends[joined & ~by_site].flat, *model.site_bodyid[np.array(sites, dtype=int)]}
    return {link for link in limbs(body) if tied & set(beneath(body, link))}


def rigid_links(body: Body) -> dict[int, str]:
    """Return the limbs that cannot be resized, each with the reason."""
    spec, weld = editable(body), body.model.body_weldid
    rigid = dict.fromkeys(looped_links(body), "a loop or a tendon")
    for element in (*spec.geoms, *spec.sites, *spec.joints, *spec.bodies[1:]):
        if element.frame is not None:
            rigid[int(weld[element.parent.id])] = "a <frame>"
    for geom in spec.geoms:
        if geom.type not in _SIMPLE or geom.meshname:
            rigid[int(weld[geom.parent.id])] = "a mesh"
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
    spec, model = editable(body), body.model
    bodies, actuators = spec.bodies, spec.actuators
    # Every mass is written out, so that those of untouched links stay as MuJoCo computed them.
    spec.compiler.inertiafromgeom, spec.compiler.settotalmass = 2, -1
    for index in np.flatnonzero(model.body_mass[1:]) + 1:
        link = bodies[index]
        link.explicitinertial, link.mass, link.ipos = (
            True,
            model.body_mass[index],
            model.body_ipos[index],
        )
        link.ialt.type, link.fullinertia = mujoco.mjtOrientation.mjORIENTATION_QUAT, [np.nan] * 6
        link.iquat, link.inertia = model.body_iquat[index], model.body_inertia[index]
    rest = floor.posed(model, model.qpos0)
    for link, change in changes.items():
        _stretch(bodies, model, rest, link, change)
    for action in {action.actuator: action for action in body.actions}.values():
        node = body.nodes[action.node]
        if node.joint >= 0 and node.body in changes:
            _strengthen(actuators[action.actuator], changes[node.body].strength)
    for joint in spec.joints:
        joint.actfrcrange *= changes.get(joint.parent.id, Change()).strength
    donors = [(spec.copy(), link, ahead) for link, ahead in copied]
    for number, (donor, link, ahead) in enumerate(donors):
        for key in donor.keys:
            donor.delete(key)
        parent = model.body_parentid[link]
        shift = ahead * body.home.frame[:, 0] @ body.home.data.xmat[parent].reshape(3, 3)
        bodies[parent].add_frame(pos=shift).attach_body(donor.bodies[link], f"copy{number}_", "")
    _remove(spec, [bodies[link] for link in removed], [actuators[index] for index in dead])
    if body.stands:
        _stand(spec, body, bodies[model.body_rootid[body.robot.root_body]], rest)
    return spec


def _stretch(
    bodies: list[mujoco.MjsBody],
    model: mujoco.MjModel,
    rest: mujoco.MjData,
    link: int,
    change: Change,
) -> None:
    """Stretch a link away from its joint, toward its centre of mass."""
    members = np.flatnonzero(model.body_weldid == link)
    anchor = rest.xanchor[model.body_jntadr[link]]
    reach = (model.body_mass[members, None] * (rest.xipos[members] - anchor)).sum(axis=0)
    along = np.outer(reach, reach) / (reach @ reach + 1e-18)
    longer = np.eye(3) + (change.length - 1) * along
    whole = longer + (change.thickness - 1) * (np.eye(3) - along)
    for index in members:
        member, turn = bodies[index], rest.xmat[index].reshape(3, 3)
        fixed = anchor if index == link else rest.xpos[index]

        def shift(
            point: np.ndarray, turn: np.ndarray = turn, fixed: np.ndarray = fixed
        ) -> np.ndarray:
            return turn.T @ (longer - np.eye(3)) @ (point - fixed)

        for geom in member.geoms if (change.length, change.thickness) != (1, 1) else ():
            _resize(geom, model, rest, shift(rest.geom_xpos[geom.id]), whole, change.thickness)
        for site in member.sites:
            moved = shift(rest.site_xpos[site.id])
            site.pos, site.fromto = site.pos + moved, site.fromto + np.tile(moved, 2)
        for child in member.bodies:
            joint = model.body_jntadr[child.id]
            child.pos += shift(rest.xanchor[joint] if joint >= 0 else rest.xpos[child.id])
        if model.body_mass[index]:
            # The second moments of a solid follow any linear map of it exactly.
            axes, inertia = rest.ximat[index].reshape(3, 3), model.body_inertia[index]
            mapped = turn.T @ whole @ axes
            moments = change.mass * (mapped * (inertia.sum() / 2 - inertia)) @ mapped.T
            spreads, principal = np.linalg.eigh(moments)
            principal[:, 0] *= np.linalg.det(principal)
            mujoco.mju_mat2Quat(member.iquat, principal.flatten())
            spreads = spreads.clip(1e-4 * spreads.max())  # so that rounding leaves it a solid's
            member.inertia, member.mass = spreads.sum() - spreads, member.mass * change.mass
            member.ipos += shift(rest.xipos[index])


def _resize(
    geom: mujoco.MjsGeom,
    model: mujoco.MjModel,
    rest: mujoco.MjData,
    shift: np.ndarray,
    linear: np.ndarray,
    thickness: float,
) -> None:
    factors = np.linalg.norm(linear @ rest.geom_xmat[geom.id].reshape(3, 3), axis=0)
    if geom.type in _ROUND or geom.type == mjtGeom.mjGEOM_SPHERE:
        factors = np.array([thickness, factors[2], 1])
    geom.fromto, geom.alt.type = [np.nan] * 6, mujoco.mjtOrientation.mjORIENTATION_QUAT
    geom.pos, geom.quat = model.geom_pos[geom.id] + shift, model.geom_quat[geom.id]
    geom.size = model.geom_size[geom.id] * factors


def _strengthen(actuator: mujoco.MjsActuator, factor: float) -> None:
    if actuator.gaintype == mujoco.mjtGain.mjGAIN_MUSCLE or factor == 1:
        return
    if actuator.biastype == mujoco.mjtBias.mjBIAS_NONE:
        actuator.gear *= factor
        return
    # A servo's gain and bias together, so that it settles as before. A positive kv is a ratio.
    actuator.gainprm[:3] *= factor
    actuator.biasprm[: 2 + (actuator.biasprm[2] < 0)] *= factor
    actuator.forcerange *= factor


def _remove(
    spec: mujoco.MjSpec, links: list[mujoco.MjsBody], actuators: list[mujoco.MjsActuator]
) -> None:
    if not links and not actuators:
        return
    for key in spec.keys:  # its pose is all that we read, and MuJoCo keeps that up to date
        key.ctrl, key.act = [], []
    for sensor in spec.sensors if actuators else ():
        if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR:
            spec.delete(sensor)
    for element in (*actuators, *links):
        spec.delete(element)


def _stand(spec: mujoco.MjSpec, body: Body, top: mujoco.MjsBody, rest: mujoco.MjData) -> None:
    """Raise a robot whose legs now reach into the floor."""

    def lowest(model: mujoco.MjModel, data: mujoco.MjData, root: int) -> float:
        solid = (model.geom_contype | model.geom_conaffinity) != 0
        geoms = np.flatnonzero(solid & (model.body_rootid[model.geom_bodyid] == root))
        return min((floor.lowest_point(model, data, int(g)) for g in geoms), default=np.inf)

    before = lowest(body.model, rest, body.model.body_rootid[body.robot.root_body])
    model = compile_spec(spec)
    after = lowest(model, floor.posed(model, model.qpos0), top.id)
    top.pos[2] += max(0.0, min(before, body.level + 0.02) - after)
