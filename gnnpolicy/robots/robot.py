"""Find the robot in a scene, and how its root is attached to the world."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import mujoco
import networkx as nx
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots.couplings import (
    Part,
    coupled_pairs,
    joints_between,
    joints_of,
    mimics,
    transmission,
    welded_trees,
)

_MAX_ROOT_JOINTS = 6


@dataclass(frozen=True, eq=False)
class Robot:
    """The part of a model that the policy controls. All ids are MuJoCo's."""

    root: str
    """`free`, `planar` or `fixed`."""
    root_body: int
    root_joints: tuple[int, ...]
    """The passive joints that let a mobile robot move through the world."""
    joints: tuple[int, ...]
    """Every other joint."""
    bodies: np.ndarray
    """The bodies that move."""
    actuators: tuple[int, ...]

    @property
    def mobile(self) -> bool:
        return self.root != "fixed"


def label(model: mujoco.MjModel, kind: str, index: int) -> str:
    """Return an element's name, or for one without a name its kind and id."""
    return str(getattr(model, kind)(index).name or f"{kind} {index}")


def driven_joints(model: mujoco.MjModel, robot: Robot) -> list[int]:
    """Return the joints that actuators move. Without any, as in a URDF, those that will be."""
    if not robot.actuators:
        followers = model.eq_obj1id[mimics(model)]
        return [joint for joint in robot.joints if joint not in followers]
    driven: set[int] = set()
    for actuator in robot.actuators:
        path = transmission(model, actuator).path
        driven.update(part.joint for part in path)
        if path[0].joint < 0:  # a cord moves the joints that it spans
            driven |= joints_between(model, path[0].body, path[-1].body)
    return [joint for joint in robot.joints if joint in driven]


def find_robot(model: mujoco.MjModel, wanted: str, notes: list[str], urdf: bool = False) -> Robot:
    """Return the robot that holds the body named `wanted`, or else the one with most actuators.

    With `urdf`, the model has no actuators yet, and its joints are taken as they will be driven.
    """
    if model.njnt == 0:
        raise Error("It has no joints, so nothing can move. Add a joint and an actuator.")
    paths = [transmission(model, actuator).path for actuator in range(model.nactuator)]
    actuator_trees = [max(int(model.body_treeid[part.body]) for part in path) for path in paths]
    if urdf:
        driven, motor_counts = _future_servos(model)
    else:
        driven = {part.joint for path in paths for part in path}
        motor_counts = Counter(actuator_trees)
    tree_roots = [_root_joints(model, int(top), driven) for top in model.tree_bodyadr]
    for tree in welded_trees(model):
        tree_roots[tree] = ()

    chosen_tree = _tree_holding(model, wanted, len(motor_counts) > 1, notes)
    fixed_trees = [tree for tree in motor_counts if tree >= 0 and not tree_roots[tree]]
    machines = _machines(model, paths, fixed_trees, split_bases=chosen_tree is not None)

    def size(trees: set[int]) -> tuple[int, int]:
        """Return the numbers of motors and of degrees of freedom."""
        return sum(motor_counts[tree] for tree in trees), int(model.tree_dofnum[list(trees)].sum())

    trees = max(machines, key=lambda machine: (chosen_tree in machine, size(machine)))
    main_tree = max(sorted(trees), key=lambda tree: size({tree}))
    root_joints = tree_roots[main_tree]
    top = int(model.tree_bodyadr[main_tree])
    if len(machines) > 1:
        other_robots = sum(
            any(motor_counts[tree] for tree in machine) for machine in machines if machine != trees
        )
        notes.append(_choice_note(label(model, "body", top), other_robots))
    bodies = np.flatnonzero(np.isin(model.body_treeid, list(trees)))
    joints = np.flatnonzero(np.isin(model.jnt_bodyid, bodies))
    return Robot(
        root=_root_kind(model, root_joints),
        root_body=int(
            model.jnt_bodyid[root_joints[-1]] if root_joints else model.body_parentid[top]
        ),
        root_joints=root_joints,
        joints=tuple(int(joint) for joint in joints if joint not in root_joints),
        bodies=bodies,
        actuators=tuple(actuator for actuator, tree in enumerate(actuator_trees) if tree in trees),
    )


def _future_servos(model: mujoco.MjModel) -> tuple[set[int], Counter[int]]:
    """Return the joints of a URDF that cannot be a root's, and the servos that each tree gets."""
    # A gantry's slides have stops or motors, unlike those of a planar root.
    powered_slides = model.jnt_actfrclimited & (model.jnt_type == mjtJoint.mjJNT_SLIDE.value)
    driven = set(np.flatnonzero(model.jnt_limited | powered_slides).tolist())
    links = model.jnt_bodyid[model.jnt_type != mjtJoint.mjJNT_FREE.value]
    return driven, Counter(model.body_treeid[links].tolist())


def _machines(
    model: mujoco.MjModel, paths: list[list[Part]], fixed_trees: list[int], split_bases: bool
) -> list[set[int]]:
    """Group the kinematic trees that a tendon, an equality, an actuator or a base ties together.

    Args:
        model: the whole scene.
        paths: the parts that each actuator acts on.
        fixed_trees: the driven trees on fixed bases. They make one machine, such as a pair of arms.
        split_bases: whether each base is a machine of its own instead, for a caller who chooses.
    """
    ties = nx.empty_graph(model.ntree)
    pairs = coupled_pairs(model) + [pair for path in paths for pair in pairwise(path)]
    for first, second in pairs:
        trees = model.body_treeid[[first.body, second.body]].tolist()
        if min(trees) >= 0:
            ties.add_edge(*trees)
    bases = model.body_rootid[model.tree_bodyadr] if split_bases else np.zeros(model.ntree, int)
    for base in set(bases[fixed_trees]):
        nx.add_path(ties, [tree for tree in fixed_trees if bases[tree] == base])
    return sorted(nx.connected_components(ties), key=min)


def _choice_note(top_name: str, other_robots: int) -> str:
    choice = f"The robot is the one that holds '{top_name}'."
    if other_robots:
        return (
            f"{choice} The scene has {other_robots} more, left at home; choose with --body.robot."
        )
    return f"{choice} The other loose parts are props."


def _tree_holding(model: mujoco.MjModel, name: str, required: bool, notes: list[str]) -> int | None:
    """Return the tree of the body `name`, or for a fixed base the first tree on it.

    A name that no body has is an error if `required`, and else gets a note and None.
    """
    if not name:
        return None
    first_tree_on: dict[int, int] = {}
    for tree, base in enumerate(model.body_rootid[model.tree_bodyadr]):
        first_tree_on.setdefault(base, tree)
    named = {
        model.body(body).name: int(tree) if tree >= 0 else first_tree_on[model.body_rootid[body]]
        for body, tree in enumerate(model.body_treeid)
        if model.body_rootid[body] in first_tree_on
    }
    if name not in named:
        problem = f"body.robot: no robot has a body named '{name}'."
        if required:
            raise Error(f"{problem} {suggest(name, named)}")
        # A run's settings go with it to other files.
        notes.append(f"{problem} There is only one robot, so that is taken.")
    return named.get(name)


def _root_joints(model: mujoco.MjModel, top: int, driven: set[int]) -> tuple[int, ...]:
    """Return the joints that make a tree mobile: a free joint, or passive slides and turns."""
    first = int(model.body_jntadr[top])
    if model.jnt_type[first] == mjtJoint.mjJNT_FREE:
        return (first,)
    root: list[int] = []
    slides = 0
    rotations = 0
    for joint in _unbranched_joints(model, top):
        if model.jnt_type[joint] == mjtJoint.mjJNT_SLIDE:
            slides += 1
        else:
            rotations += 3 if model.jnt_type[joint] == mjtJoint.mjJNT_BALL else 1
        # A root has three slides and three rotations in space, and one rotation in a plane.
        too_many = slides > 3 or rotations > (3 if slides == 3 else 1)
        in_new_body = bool(root) and model.jnt_bodyid[joint] != model.jnt_bodyid[root[-1]]
        starts_limb = in_new_body and rotations > 0 and model.jnt_limited[joint]
        if joint in driven or too_many or starts_limb:
            break
        root.append(joint)
    return tuple(root) if _count_slides(model, tuple(root)) >= 2 else ()


def _unbranched_joints(model: mujoco.MjModel, top: int) -> list[int]:
    """Return the first joints from a body down to a fork: a root may use a chain of bodies."""
    joints = list(joints_of(model, top))
    body = top
    while len(joints) < _MAX_ROOT_JOINTS:
        children = np.flatnonzero(model.body_parentid == body)
        if len(children) != 1:
            break
        body = int(children[0])
        joints += joints_of(model, body)
    return joints


def _count_slides(model: mujoco.MjModel, joints: tuple[int, ...]) -> int:
    return sum(int(model.jnt_type[joint] == mjtJoint.mjJNT_SLIDE) for joint in joints)


def _root_kind(model: mujoco.MjModel, joints: tuple[int, ...]) -> str:
    if not joints:
        return "fixed"
    return "planar" if _count_slides(model, joints) == 2 else "free"
