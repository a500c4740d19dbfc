"""What ties parts together beside the body tree: tendons, equalities and transmissions."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtEq, mjtTrn, mjtWrap


@dataclass(frozen=True)
class Part:
    """One end of a coupling: a body, and one of its joints if the coupling names it."""

    body: int
    joint: int = -1


def _joint(model: mujoco.MjModel, joint: int) -> Part:
    return Part(int(model.jnt_bodyid[joint]), int(joint))


def _site(model: mujoco.MjModel, site: int) -> Part:
    return Part(int(model.site_bodyid[site]))


def tendon_path(model: mujoco.MjModel, tendon: int) -> list[Part]:
    """Return the joints that a fixed tendon sums, or the bodies that a spatial one runs over."""
    path = []
    start = model.tendon_adr[tendon]
    for wrap in range(start, start + model.tendon_num[tendon]):
        kind = model.wrap_type[wrap]
        target = model.wrap_objid[wrap]
        if kind == mjtWrap.mjWRAP_JOINT:
            path.append(_joint(model, target))
        elif kind == mjtWrap.mjWRAP_SITE:
            path.append(_site(model, target))
        elif kind != mjtWrap.mjWRAP_PULLEY:
            path.append(Part(int(model.geom_bodyid[target])))
    return path


class Transmission(NamedTuple):
    """What an actuator drives."""

    kind: str
    """`joint`, `tendon`, `site` or `body`."""
    target: int
    """The id of that element."""
    path: list[Part]
    """The parts that its force acts on."""


def transmission(model: mujoco.MjModel, actuator: int) -> Transmission:
    """Return what an actuator drives."""
    kind = mjtTrn(model.actuator_trntype[actuator])
    target, reference = model.actuator_trnid[actuator].tolist()
    on_joint = kind in (mjtTrn.mjTRN_JOINT, mjtTrn.mjTRN_JOINTINPARENT)
    # An orientation servo drives a ball joint, or else a site against a reference site.
    if on_joint or (kind == mjtTrn.mjTRN_SO3 and reference < 0):
        return Transmission("joint", target, [_joint(model, target)])
    if kind == mjtTrn.mjTRN_TENDON:
        return Transmission("tendon", target, tendon_path(model, target))
    if kind == mjtTrn.mjTRN_BODY:
        return Transmission("body", target, [Part(target)])
    sites = [_site(model, site) for site in (reference, target) if site >= 0]
    return Transmission("site", target, sites)


def coupled_pairs(model: mujoco.MjModel) -> list[tuple[Part, Part]]:
    """Return the pairs of parts that a tendon or an active equality ties together."""
    pairs = [
        pair for tendon in range(model.ntendon) for pair in pairwise(tendon_path(model, tendon))
    ]
    for equality in range(model.neq):
        kind = mjtEq(model.eq_type[equality])
        ends = [int(model.eq_obj1id[equality]), int(model.eq_obj2id[equality])]
        if not model.eq_active0[equality] or ends[1] < 0:
            continue
        if kind == mjtEq.mjEQ_JOINT:
            first, second = (_joint(model, end) for end in ends)
        elif kind == mjtEq.mjEQ_TENDON:
            first, second = (tendon_path(model, end)[-1] for end in ends)
        elif kind in (mjtEq.mjEQ_CONNECT, mjtEq.mjEQ_WELD):
            on_sites = model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE
            first, second = (_site(model, end) if on_sites else Part(end) for end in ends)
        else:
            continue
        pairs.append((first, second))
    return pairs


def mimics(model: mujoco.MjModel) -> np.ndarray:
    """Return the equalities by which one joint follows another."""
    of_joints = model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value
    return np.flatnonzero(of_joints & model.eq_active0 & (model.eq_obj2id >= 0))


def welded_trees(model: mujoco.MjModel) -> set[int]:
    """Return the trees that a weld holds to the world or to a mocap body."""
    trees = set()
    for weld in np.flatnonzero((model.eq_type == mjtEq.mjEQ_WELD.value) & model.eq_active0):
        ends = np.array([model.eq_obj1id[weld], model.eq_obj2id[weld]])
        on_sites = model.eq_objtype[weld] == mujoco.mjtObj.mjOBJ_SITE
        bodies = model.site_bodyid[ends] if on_sites else ends
        lower_tree, higher_tree = sorted(model.body_treeid[bodies])
        if lower_tree < 0 <= higher_tree:  # a body that no joint moves has the tree -1
            trees.add(int(higher_tree))
    return trees


def joints_between(model: mujoco.MjModel, first: int, second: int) -> set[int]:
    """Return the joints on the way through the body tree from one body to another."""
    joints: set[int] = set()
    while first != second:
        # A child's id is higher than its parent's, so the higher id is never the common ancestor.
        second, first = sorted((first, second))
        joints.update(joints_of(model, first))
        first = int(model.body_parentid[first])
    return joints


def joints_of(model: mujoco.MjModel, body: int) -> range:
    """Return a body's own joints."""
    return range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])


def qpos_joints(model: mujoco.MjModel) -> np.ndarray:
    """Return the joint that each entry of qpos belongs to."""
    return np.repeat(np.arange(model.njnt), np.diff([*model.jnt_qposadr, model.nq]))
