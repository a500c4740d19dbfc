"""Find a robot's linkages, from its equalities and its tendons."""

from itertools import pairwise

import mujoco
import networkx as nx
import numpy as np
from mujoco import mjtEq, mjtJoint

from gnnpolicy.robots.couplings import joints_between, tendon_path
from gnnpolicy.robots.linkages.mechanism import Linkage, mechanisms
from gnnpolicy.robots.robot import Robot, driven_joints
from gnnpolicy.robots.stated import stated_numbers

SOLVE_LINKAGES = "gnnpolicy/linkages"
"""The name of a `<numeric>`. If it is 0, the robot is read as if it had no linkages."""
_LOOPS = (mjtEq.mjEQ_CONNECT.value, mjtEq.mjEQ_WELD.value)
# A tendon with a narrower range than these is a gear or a rod, and the range is its backlash.
_FIXED_BACKLASH = 0.1  # rad, of the joint with the largest coefficient
_SPATIAL_BACKLASH = 0.01  # of its length


def find_linkages(model: mujoco.MjModel, robot: Robot) -> tuple[Linkage, ...]:
    """Return the linkages whose motors can each move on their own.

    A loop through the root, as by a tether, is none. Nor is one that ties motors to each other.
    """
    switch = stated_numbers(model, SOLVE_LINKAGES, 1)
    if switch is not None and not switch[0]:
        return ()
    graph: nx.Graph[tuple[str, int]] = nx.Graph()
    for equality in np.flatnonzero(model.eq_active0).tolist():
        joints = tied_joints(model, equality)
        graph.add_edges_from((("equality", equality), ("joint", joint)) for joint in joints)
    for tendon in _tight_tendons(model):
        joints = _spanned_joints(model, tendon)
        graph.add_edges_from((("tendon", tendon), ("joint", joint)) for joint in joints)
    if not graph:
        return ()

    driven = set(driven_joints(model, robot))
    candidates = [_linkage(parts, driven) for parts in nx.connected_components(graph)]
    candidates = [linkage for linkage in candidates if _is_internal(model, robot, linkage)]
    return tuple(
        mechanism.linkage
        for mechanism in mechanisms(model, candidates)
        if mechanism.are_independent(model.qpos0, mechanism.linkage.motors)
    )


def loops(model: mujoco.MjModel) -> list[int]:
    """Return the active equalities that pin or weld one body to another."""
    return np.flatnonzero(np.isin(model.eq_type, _LOOPS) & model.eq_active0).tolist()


def tied_joints(model: mujoco.MjModel, equality: int) -> set[int]:
    """Return the joints whose motion an equality constrains."""
    kind = model.eq_type[equality]
    ends = [int(end) for end in (model.eq_obj1id[equality], model.eq_obj2id[equality]) if end >= 0]
    if kind == mjtEq.mjEQ_JOINT.value:
        return set(ends)
    if kind == mjtEq.mjEQ_TENDON.value:
        return {joint for tendon in ends for joint in _spanned_joints(model, tendon)}
    if kind not in _LOOPS:
        return set()
    on_sites = model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE
    return joints_between(model, *(model.site_bodyid[ends].tolist() if on_sites else ends))


def _spanned_joints(model: mujoco.MjModel, tendon: int) -> set[int]:
    """Return the joints that change a tendon's length."""
    path = tendon_path(model, tendon)
    if path[0].joint >= 0:
        return {part.joint for part in path}
    spans = [joints_between(model, start.body, end.body) for start, end in pairwise(path)]
    return {joint for span in spans for joint in span}


def _tight_tendons(model: mujoco.MjModel) -> list[int]:
    """Return the tendons whose limits leave them no more than backlash."""
    tight = []
    for tendon in np.flatnonzero(model.tendon_limited).tolist():
        low, high = model.tendon_range[tendon]
        if tendon_path(model, tendon)[0].joint >= 0:
            wraps = model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])
            backlash = _FIXED_BACKLASH * np.abs(model.wrap_prm[wraps]).max()
        else:
            backlash = _SPATIAL_BACKLASH * high
        if high - low <= backlash:
            tight.append(tendon)
    return tight


def _linkage(parts: set[tuple[str, int]], driven: set[int]) -> Linkage:
    """Return the linkage of some joints, equalities and tendons, each with its kind and id."""

    def ids(wanted: str) -> tuple[int, ...]:
        return tuple(sorted(index for kind, index in parts if kind == wanted))

    return Linkage(
        motors=tuple(joint for joint in ids("joint") if joint in driven),
        passive=tuple(joint for joint in ids("joint") if joint not in driven),
        equalities=ids("equality"),
        tendons=ids("tendon"),
    )


def _is_internal(model: mujoco.MjModel, robot: Robot, linkage: Linkage) -> bool:
    """Whether a linkage hangs from the robot's root, and its motors are hinges or slides."""
    is_free = model.jnt_type[linkage.joints] == mjtJoint.mjJNT_FREE.value
    is_ball = model.jnt_type[list(linkage.motors)] == mjtJoint.mjJNT_BALL.value
    return set(linkage.joints) <= set(robot.joints) and not is_free.any() and not is_ball.any()
