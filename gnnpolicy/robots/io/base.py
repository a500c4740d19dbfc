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
from gnnpolicy.robots.notes import Routine
from gnnpolicy.robots.pose.record import read_record
from gnnpolicy.robots.pose.standing import has_free_joint, would_stand
from gnnpolicy.robots.robot import Robot, find_robot
from gnnpolicy.robots.scene import floor

_NO_LEGS = "it has no legs or wheels"
_CONTACT_TOLERANCE = 1e-3  # m, by which a leg must reach lower than the base
_SKID_DEPTH = 0.25  # of a wheel's radius, by which the base may reach lower than the wheel
_LIGHTEST_LEG = 0.03  # of the robot's mass. A lighter branch is a finger.
_MAX_LOPSIDEDNESS = 0.5  # the length of the mean of the unit vectors from the base to its limbs
_MAX_CHAIN_SLOPE = 0.1  # a level chain's height over its length
_MAX_CHAIN_MASS_RATIO = 2.5  # of its heaviest link to its lightest
_EPSILON = 1e-9  # keeps a divisor from being 0


def lift_free_joints(spec: mujoco.MjSpec) -> None:
    """Move each floating joint above any dummy link, such as `odom`, as MuJoCo requires."""
    for joint in [joint for joint in spec.joints if joint.type == mjtJoint.mjJNT_FREE]:
        top = joint.parent
        while top.parent.name != spec.worldbody.name:
            top = top.parent
        if not top.joints:
            spec.delete(joint)
            top.add_freejoint()


def choose_urdf_base(
    spec: mujoco.MjSpec, on_world: bool, root_setting: str, notes: list[str]
) -> None:
    """Float a URDF's base if the file or the robot's shape calls for it.

    Args:
        spec: changed in place.
        on_world: whether the file's root link is `world`.
        root_setting: `auto`, `free` or `fixed`.
        notes: added to.
    """
    top = max(spec.worldbody.bodies, key=lambda body: len(body.find_all("joint")))
    has_floating_joint = any(joint.type == mjtJoint.mjJNT_FREE for joint in spec.joints)
    if has_floating_joint or top.joints or root_setting != "auto":
        return
    if on_world:
        floats = False
        reason = "the file fixes it to the link 'world'"
    else:
        model = compile_spec(spec)
        if find_robot(model, "", [], urdf=True).mobile:
            return
        floats, reason = _looks_mobile(model, model.body(top.name).id)
    if floats:
        top.add_freejoint()
    notes.append(_base_note(top.name, floats, reason))


def _base_note(base: str, floats: bool, reason: str) -> str:
    if floats:
        return Routine(f"The base '{base}' floats, since {reason}. --body.root fixed overrides.")
    return f"The base '{base}' is fixed, since {reason}. --body.root free overrides."


def _looks_mobile(model: mujoco.MjModel, top: int) -> tuple[bool, str]:
    """Judge a robot by its shape. Return whether it should float, and the reason.

    Args:
        model: compiled with a fixed base.
        top: the id of the robot's body that hangs on the world.
    """
    shape = _ZeroPoseShape(model, top)
    if shape.stands_on_wheels():
        return True, "it stands on wheels"
    if shape.has_limbs_below():
        return True, "two of its limbs reach under it"
    if shape.has_limbs_all_round():
        return True, "it has limbs on all sides"
    if shape.is_level_chain():
        return True, "it is a level chain of like links"
    return False, _NO_LEGS


class _ZeroPoseShape:
    """The signs that a robot is mobile, measured in `qpos0` with its base fixed."""

    def __init__(self, model: mujoco.MjModel, top: int) -> None:
        self._model = model
        self._top = top
        self._data = floor.posed(model, model.qpos0)
        in_robot = model.body_rootid == top
        self._in_base = in_robot & (model.body_treeid < 0)
        self._links = np.flatnonzero(in_robot & (model.body_jntnum > 0))
        # For each moving link, the one that it hangs on. The fixed base counts as the world, 0.
        self._parent_links = model.body_weldid[model.body_parentid[self._links]]
        bottoms = _body_bottoms(model, self._data)
        self._base_bottom = bottoms[self._in_base].min()
        self._subtree_bottoms = _subtree_minima(model, bottoms)

    def stands_on_wheels(self) -> bool:
        """Whether two wheels reach about as low as the base, which may have a skid."""
        radii, _ = find_wheels(self._model, self._data)
        low_wheels = [
            joint
            for joint, radius in radii.items()
            if self._subtree_bottoms[self._model.jnt_bodyid[joint]]
            < self._base_bottom + _SKID_DEPTH * radius
        ]
        return len(low_wheels) > 1

    def has_limbs_below(self) -> bool:
        """Whether two branches of one link reach under the base, and are not fingers."""
        masses = self._model.body_subtreemass
        is_on_base = self._parent_links == 0
        is_heavy = masses[self._links] > _LIGHTEST_LEG * masses[self._top]
        is_below = self._subtree_bottoms[self._links] < self._base_bottom - _CONTACT_TOLERANCE
        is_leg = (is_on_base | is_heavy) & is_below
        legs_per_link = np.bincount(self._parent_links[is_leg], minlength=1)
        return bool(legs_per_link.max() > 1)

    def has_limbs_all_round(self) -> bool:
        """Whether three or more limbs leave the base, in directions that nearly cancel."""
        masses = self._model.body_mass[self._in_base] + _EPSILON
        centre = np.average(self._data.xipos[self._in_base], axis=0, weights=masses)
        limb_roots = self._links[self._parent_links == 0]
        if len(limb_roots) < 3:
            return False
        directions = self._data.subtree_com[limb_roots] - centre
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + _EPSILON
        return bool(np.linalg.norm(directions.mean(axis=0)) < _MAX_LOPSIDEDNESS)

    def is_level_chain(self) -> bool:
        """Whether it is a snake: four or more moving links at one height, as heavy as the base."""
        if len(self._links) < 4:
            return False
        model = self._model
        link_masses = np.bincount(model.body_weldid, model.body_mass)[self._links]
        masses = [model.body_mass[self._in_base].sum(), *link_masses]
        extent = np.ptp(self._data.xipos[self._links], axis=0)
        is_level = extent[2] < _MAX_CHAIN_SLOPE * extent.max()
        return bool(is_level and max(masses) < _MAX_CHAIN_MASS_RATIO * min(masses))


def _body_bottoms(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Return the lowest height of each body's solid geoms and centre of mass, `[nbody]` in m."""
    bottoms = data.xipos[:, 2].copy()
    bottoms[model.body_mass == 0] = np.inf
    for geom in np.flatnonzero(model.geom_contype).tolist():
        body = model.geom_bodyid[geom]
        bottoms[body] = min(bottoms[body], floor.lowest_point(model, data, geom))
    return bottoms


def _subtree_minima(model: mujoco.MjModel, values: np.ndarray) -> np.ndarray:
    """Return the least of `values` `[nbody]` over each body and its descendants."""
    minima = values.copy()
    for body in range(model.nbody - 1, 0, -1):  # a child's id is higher than its parent's
        parent = model.body_parentid[body]
        minima[parent] = min(minima[body], minima[parent])
    return minima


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
    joint_of_qpos = qpos_joints(model)
    is_root_qpos = np.isin(joint_of_qpos, robot.root_joints)
    joints = spec.joints
    bodies = spec.bodies
    for joint in [joints[index] for index in robot.root_joints]:
        spec.delete(joint)
    root_address = np.count_nonzero(model.jnt_bodyid[joint_of_qpos] < top)
    root_qpos = []
    if config.root == "free":
        bodies[top].add_freejoint()
        root_qpos = [*model.body_pos[top], *model.body_quat[top]]
    # In each keyframe, the new root's coordinates take the place of the old root's.
    for key, qpos in zip(spec.keys, model.key_qpos, strict=False):
        key.qpos = np.insert(qpos[~is_root_qpos], root_address, root_qpos)
        key.qvel = []
    notes.append(f"The base is made {config.root}, as body.root asks.")
    return True


def turn_base(
    spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, config: BodyConfig, notes: list[str]
) -> bool:
    """Obey `body.up` for a base without a free joint to turn. Return whether the spec changed."""
    record = read_record(model)
    is_already_turned = record and record.axes.up == config.up
    if is_already_turned or config.up in ("auto", "+z") or has_free_joint(model, robot):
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
    """Free a URDF's base that its zero pose made look fixed, if legs or wheels can carry it.

    Return whether the spec was touched, and so must be compiled again.
    """
    fixed_base_notes = [note for note in notes if _NO_LEGS in note]
    if not fixed_base_notes or config.home == AS_IN_FILE:
        return False
    data = floor.posed(model, model.qpos0)
    if len(find_limbs(model, robot, data)) < 2 and len(round_shapes(model, data)) < 2:
        return False
    top = spec.bodies[model.body_rootid[robot.bodies[0]]]
    joint = top.add_freejoint()
    floating_model = compile_spec(spec)
    floating_robot = find_robot(floating_model, config.robot, [], urdf=True)
    if would_stand(floating_model, floating_robot, config.up):
        note = _base_note(top.name, floats=True, reason="it has legs or wheels to stand on")
        notes[notes.index(fixed_base_notes[0])] = note
    else:
        spec.delete(joint)
    return True
