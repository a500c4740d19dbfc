"""The far end of a robot, which is what an arm reaches with."""

from dataclasses import dataclass

import mujoco
import numpy as np

from gnnpolicy.robots.graph import Node


@dataclass(frozen=True, eq=False)
class Tip:
    """A point fixed to the last link of the longest driven chain."""

    node: int
    body: int
    offset: np.ndarray
    """In that body's frame."""
    point: np.ndarray
    """In the world, at home."""


def find_tip(
    model: mujoco.MjModel, home: mujoco.MjData, nodes: list[Node], driven: set[int]
) -> Tip:
    """Return the site furthest out on the last link, or else a point as far out as its mass goes.

    A gripper's fingers, which end equally far from the base, are stood for by their hand.
    """
    index = _furthest_node(nodes, driven)
    node = nodes[index]
    fingers = [other.com for other in nodes if other.parent == node.parent]
    if node.parent > 0 and len(fingers) > 1:
        index = node.parent
        point = np.mean(fingers, axis=0)
    else:
        sites = home.site_xpos[model.body_weldid[model.site_bodyid] == node.body]
        rod_end = 2 * node.com - node.anchor  # where a uniform rod with this centre would end
        candidates = sites if len(sites) and index > 0 else [rod_end]
        point = max(candidates, key=lambda point: float(np.linalg.norm(point - node.anchor)))
    body = nodes[index].body
    offset = (point - home.xpos[body]) @ home.xmat[body].reshape(3, 3)
    return Tip(index, body, offset, point)


def _furthest_node(nodes: list[Node], driven: set[int]) -> int:
    """Return the node whose mass is furthest from the root along the tree, driven ones first."""
    path_lengths = np.zeros(len(nodes))
    is_moved = np.zeros(len(nodes), bool)
    for index, node in enumerate(nodes):
        if node.parent >= 0:
            link_length = np.linalg.norm(node.anchor - nodes[node.parent].anchor)
            path_lengths[index] = path_lengths[node.parent] + link_length
            is_moved[index] = is_moved[node.parent] or index in driven
    distances = path_lengths + [np.linalg.norm(node.com - node.anchor) for node in nodes]

    def rank(index: int) -> tuple[bool, float, int]:
        # Rounded, and ties go to the outer node, so that the choice survives a change of frames.
        # The offset keeps the round lengths that people type away from a rounding boundary.
        return is_moved[index], round(distances[index] + 1e-5 / 3, 4), index

    return max(range(len(nodes)), key=rank)
