"""Limbs: the chains of driven joints that branch off a trunk, whatever they are for."""

from collections import Counter
from dataclasses import dataclass, replace

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint

from gnnpolicy.robots.couplings import coupled_pairs, joints_between
from gnnpolicy.robots.legs.geometry import Hull, hull_of, path_length
from gnnpolicy.robots.legs.loose_parts import loose_joints
from gnnpolicy.robots.legs.wheels import Wheel, round_shapes, wheel_of_leg
from gnnpolicy.robots.linkages.bones import LimbLinkage, bone_joints, limb_linkages, linkages_of
from gnnpolicy.robots.robot import Robot, driven_joints
from gnnpolicy.robots.scene import floor
from gnnpolicy.robots.stated import stated_numbers

PLAIN_LEGS = "gnnpolicy/plain_legs"
"""The `<numeric>` that turns off the search for loose parts, canted hips, wheels and other legs."""
_DIGIT = 0.3  # a toe or a finger is at most this share of the limb that carries it
_TIP = 0.98  # a tip is what lies beyond this share of the end's greatest distance from its joint
# A link is a piece of trunk if it has these shares of the trunk's mass, and of its own subtree's.
_VERTEBRA_OF_TRUNK = 0.7
_VERTEBRA_OF_SUBTREE = 0.4


@dataclass(frozen=True, eq=False)
class Limb:
    """A chain of two driven joints or more, with something solid at its end."""

    joints: tuple[int, ...]
    """From the trunk outward."""
    end: Hull
    """The solid shapes that its last joint moves."""
    tip: np.ndarray
    """Which balls of `end` are furthest from that joint."""
    length: float
    """From its first joint to its tip when stretched out, in metres."""
    mass: float
    """Of all that its first joint moves, in kg."""
    wheel: Wheel | None = None
    """Its joint is not among `joints`, and its hub is the limb's `end`."""
    linkages: tuple[LimbLinkage, ...] = ()
    """Those that drive some of `joints`."""

    def tip_point(self, data: mujoco.MjData) -> np.ndarray:
        """Return the middle of its far end, in the world."""
        return self.end.centres(data)[self.tip].mean(axis=0)


def find_limbs(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData) -> list[Limb]:
    """Return a robot's limbs. One whose wheels are not all on legs has none."""
    linkages = limb_linkages(model, robot, data)
    joints = bone_joints(driven_joints(model, robot), linkages)
    solid = floor.solid_geoms(model, robot)
    wheels = {
        joint: geom
        for joint, geom in round_shapes(model, data).items()
        if joint in joints and model.geom_type[geom] != mjtGeom.mjGEOM_BOX.value  # not a sole
    }
    if loose := find_loose_joints(model, robot, data):
        joints = [joint for joint in joints if joint not in loose]
        solid = geoms_outside(model, solid, loose)
    chains = _chains(model, joints)
    on_legs = {
        chain[-1]: wheel
        for chain in chains
        if chain[-1] in wheels and not has_plain_legs(model)
        if (wheel := wheel_of_leg(model, data, chain, wheels[chain[-1]]))
    }
    if len(wheels) > max(1, len(on_legs)):
        return []
    if digits := _digits(model, data, chains, joints):
        chains = _chains(model, [joint for joint in joints if joint not in digits])
    shortest = max(2, min(map(len, chains), default=0))
    limbs = []
    for chain in chains:
        while len(chain) > shortest and _is_vertebra(model, robot, chain[0]):
            chain = chain[1:]
        geoms = geoms_beneath(model, solid, chain[-1])
        if wheel := on_legs.get(chain[-1]):
            limbs.append(replace(_measured(model, data, chain[:-1], wheel.hub), wheel=wheel))
        elif len(chain) > 1 and len(geoms) and chain[-1] not in wheels:
            limbs.append(_measured(model, data, chain, hull_of(model, geoms)))
    return [replace(limb, linkages=linkages_of(limb.joints, linkages)) for limb in limbs]


def find_loose_joints(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData) -> list[int]:
    """Return the driven joints of the cranks, rods and gears that dangle from a robot's limbs."""
    if has_plain_legs(model):
        return []
    above = _joints_above(model, driven_joints(model, robot))
    loose = loose_joints(model, data, above, floor.solid_geoms(model, robot))
    # A crank whose linkage is closed, or a gear that meshes, does drive the limb.
    for pair in coupled_pairs(model) if loose else ():
        for part in pair:
            loose -= joints_between(model, 0, part.body)
    return sorted(loose)


def has_plain_legs(model: mujoco.MjModel) -> bool:
    """Whether a model states `PLAIN_LEGS`."""
    numbers = stated_numbers(model, PLAIN_LEGS, 1)
    return numbers is not None and bool(numbers[0])


def geoms_outside(model: mujoco.MjModel, geoms: np.ndarray, joints: list[int]) -> np.ndarray:
    """Return those of `geoms` that none of `joints` moves."""
    outside = np.ones(model.ngeom, bool)
    for joint in joints:
        outside[geoms_beneath(model, geoms, joint)] = False
    return geoms[outside[geoms]]


def geoms_beneath(model: mujoco.MjModel, geoms: np.ndarray, joint: int) -> np.ndarray:
    """Return those of `geoms` that a joint moves."""
    # Bodies are numbered depth first, so a subtree is a run of ids.
    first = int(model.jnt_bodyid[joint])
    stop = first + 1
    while stop < model.nbody and model.body_parentid[stop] >= first:
        stop += 1
    bodies = model.geom_bodyid[geoms]
    return geoms[(bodies >= first) & (bodies < stop)]


def _joints_above(model: mujoco.MjModel, joints: list[int]) -> dict[int, int]:
    """Return for each of `joints` the next of them toward the root, or -1."""
    among = set(joints)
    above = {}
    for joint in joints:
        dof = model.dof_parentid[model.jnt_dofadr[joint]]
        while dof >= 0 and model.dof_jntid[dof] not in among:
            dof = model.dof_parentid[dof]
        above[joint] = int(model.dof_jntid[dof]) if dof >= 0 else -1
    return above


def _chains(model: mujoco.MjModel, joints: list[int]) -> list[list[int]]:
    """Return each run of joints from a fork to a leaf."""
    above = _joints_above(model, joints)
    child_counts = Counter(above.values())
    leaves = [joint for joint in joints if joint not in child_counts]
    return [_chain_to(above, child_counts, leaf) for leaf in leaves]


def _chain_to(above: dict[int, int], child_counts: Counter[int], last: int) -> list[int]:
    """Return the joints from the nearest fork, or the root, down to `last`."""
    chain = [last]
    while above[chain[0]] >= 0 and child_counts[above[chain[0]]] == 1:
        chain.insert(0, above[chain[0]])
    return chain


def _digits(
    model: mujoco.MjModel, data: mujoco.MjData, chains: list[list[int]], joints: list[int]
) -> set[int]:
    """Return the joints of toes and fingers: short chains that fork off a long one."""
    above = _joints_above(model, joints)
    child_counts = Counter(above.values())
    digits = set()
    for chain in chains:
        fork = above[chain[0]]
        if fork < 0:
            continue
        carrier = _chain_to(above, child_counts, fork)
        end_centre = data.subtree_com[model.jnt_bodyid[chain[-1]]]
        length = path_length(np.vstack([data.xanchor[chain], end_centre]))
        carrier_length = path_length(data.xanchor[[chain[0], *reversed(carrier)]])
        mass = model.body_subtreemass[model.jnt_bodyid[chain[0]]]
        carrier_mass = model.body_subtreemass[model.jnt_bodyid[carrier[0]]]
        if length < _DIGIT * carrier_length and mass < _DIGIT * carrier_mass:
            digits.update(chain)
    return digits


def _is_vertebra(model: mujoco.MjModel, robot: Robot, joint: int) -> bool:
    """Whether a joint moves a piece of trunk, as the last of a spine with an odd leg does."""
    link = model.jnt_bodyid[joint]
    link_mass = model.body_mass[model.body_weldid == link].sum()
    trunk_mass = model.body_mass[model.body_weldid == robot.root_body].sum()
    return bool(
        model.jnt_type[joint] == mjtJoint.mjJNT_HINGE
        and link_mass > _VERTEBRA_OF_TRUNK * trunk_mass
        and link_mass > _VERTEBRA_OF_SUBTREE * model.body_subtreemass[link]
    )


def _measured(model: mujoco.MjModel, data: mujoco.MjData, chain: list[int], end: Hull) -> Limb:
    """Return the limb of a chain of joints whose last one moves the shapes `end`."""
    distances = np.linalg.norm(end.centres(data) - data.xanchor[chain[-1]], axis=1) + end.radii
    return Limb(
        joints=tuple(chain),
        end=end,
        tip=distances > _TIP * distances.max(),
        length=path_length(data.xanchor[chain]) + distances.max(),
        mass=float(model.body_subtreemass[model.jnt_bodyid[chain[0]]]),
    )
