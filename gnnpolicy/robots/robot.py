"""Find the robot in a scene, and how its root is attached to the world."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import mujoco
import networkx as nx
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots.couplings import coupled_pairs, joints_of, transmission, welded_trees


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


def find_robot(model: mujoco.MjModel, wanted: str, notes: list[str], urdf: bool = False) -> Robot:
    """Return the robot that holds the body named `wanted`, or else the one with most actuators.

    With `urdf`, the model has no actuators yet, and its joints are taken as they will be driven.
    """
    if model.njnt == 0:
        raise Error("It has no joints, so nothing can move. Add a joint and an actuator.")
    paths = [transmission(model, actuator)[2] for actuator in range(model.nactuator)]
    driven = {part.joint for path in paths for part in path}
    tree_of = [max(int(model.body_treeid[part.body]) for part in path) for path in paths]
    motors = Counter(tree_of)
    if urdf:  # a gantry's slides have stops or motors, unlike those of a planar root
        powered = model.jnt_actfrclimited & (model.jnt_type == mjtJoint.mjJNT_SLIDE.value)
        driven = set(np.flatnonzero(model.jnt_limited | powered).tolist())
        jointed = model.jnt_bodyid[model.jnt_type != mjtJoint.mjJNT_FREE.value]
        motors = Counter(model.body_treeid[jointed].tolist())
    roots = [_root_joints(model, int(top), driven) for top in model.tree_bodyadr]
    for tree in welded_trees(model):
        roots[tree] = ()

    ties = nx.empty_graph(model.ntree)
    pairs = coupled_pairs(model) + [pair for path in paths for pair in pairwise(path)]
    ends = [(model.body_treeid[a.body], model.body_treeid[b.body]) for a, b in pairs]
    ties.add_edges_from((int(a), int(b)) for a, b in ends if min(a, b) >= 0)
    # Driven limbs on fixed bases make one machine, such as a hand or a pair of arms.
    # If the caller chooses, each base is a robot of its own.
    chosen = _tree_holding(model, wanted, len(motors) > 1, notes)
    bases = model.body_rootid[model.tree_bodyadr] * (chosen is not None)
    fixed = [tree for tree in motors if tree >= 0 and not roots[tree]]
    for base in set(bases[fixed]):
        nx.add_path(ties, [tree for tree in fixed if bases[tree] == base])
    groups = sorted(nx.connected_components(ties), key=min)

    def size(trees: set[int]) -> tuple[int, int]:
        return sum(motors[tree] for tree in trees), int(model.tree_dofnum[list(trees)].sum())

    trees = max(groups, key=lambda group: (chosen in group, size(group)))
    main = max(sorted(trees), key=lambda tree: size({tree}))
    root_joints = roots[main]
    top = int(model.tree_bodyadr[main])
    bodies = np.flatnonzero(np.isin(model.body_treeid, list(trees)))
    if len(groups) > 1:
        rivals = sum(size(group)[0] > 0 for group in groups if group != trees)
        notes.append(
            f"The robot is the one that holds '{label(model, 'body', top)}'. "
            + (
                f"The scene has {rivals} more, left at home; choose with --body.robot."
                if rivals
                else "The other loose parts are props."
            )
        )
    joints = np.flatnonzero(np.isin(model.jnt_bodyid, bodies))
    return Robot(
        root=_root_kind(model, root_joints),
        root_body=int(
            model.jnt_bodyid[root_joints[-1]] if root_joints else model.body_parentid[top]
        ),
        root_joints=root_joints,
        joints=tuple(int(joint) for joint in joints if joint not in root_joints),
        bodies=bodies,
        actuators=tuple(i for i, tree in enumerate(tree_of) if tree in trees),
    )


def _tree_holding(model: mujoco.MjModel, name: str, matters: bool, notes: list[str]) -> int | None:
    """Return the tree of the body `name`, or for a fixed base the first tree on it."""
    if not name:
        return None
    trees = dict(
        zip(model.body_rootid[model.tree_bodyadr][::-1], range(model.ntree)[::-1], strict=True)
    )
    named = {
        model.body(body).name: int(tree) if tree >= 0 else trees[model.body_rootid[body]]
        for body, tree in enumerate(model.body_treeid)
        if model.body_rootid[body] in trees
    }
    if name not in named:
        problem = f"body.robot: no robot has a body named '{name}'."
        if matters:
            raise Error(f"{problem} {suggest(name, named)}")
        # A run's settings go with it to other files.
        notes.append(f"{problem} There is only one robot, so that is taken.")
    return named.get(name)


def _root_joints(model: mujoco.MjModel, top: int, driven: set[int]) -> tuple[int, ...]:
    """Return the joints that make a tree mobile: a free joint, or passive slides and turns."""
    first = int(model.body_jntadr[top])
    if model.jnt_type[first] == mjtJoint.mjJNT_FREE:
        return (first,)
    # The joints may be spread over a chain of helper bodies. A root has at most six.
    chain, body = list(joints_of(model, top)), top
    while len(chain) < 6 and len(below := np.flatnonzero(model.body_parentid == body)) == 1:
        body = int(below[0])
        chain += joints_of(model, body)

    root: list[int] = []
    slides = turns = 0
    for joint in chain:
        is_slide = model.jnt_type[joint] == mjtJoint.mjJNT_SLIDE
        in_new_body = bool(root) and model.jnt_bodyid[joint] != model.jnt_bodyid[root[-1]]
        slides += is_slide
        turns += 0 if is_slide else 3 if model.jnt_type[joint] == mjtJoint.mjJNT_BALL else 1
        too_many = slides > 3 or turns > (3 if slides == 3 else 1)
        if joint in driven or too_many or (in_new_body and turns and model.jnt_limited[joint]):
            break
        root.append(joint)
    return tuple(root) if _count_slides(model, tuple(root)) >= 2 else ()


def _count_slides(model: mujoco.MjModel, joints: tuple[int, ...]) -> int:
    return sum(int(model.jnt_type[joint] == mjtJoint.mjJNT_SLIDE) for joint in joints)


def _root_kind(model: mujoco.MjModel, joints: tuple[int, ...]) -> str:
    if not joints:
        return "fixed"
    return "planar" if _count_slides(model, joints) == 2 else "free"
