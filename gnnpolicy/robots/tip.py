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
    lengths, moved = np.zeros(len(nodes)), np.zeros(len(nodes), bool)
    for index, node in enumerate(nodes):
        if node.parent >= 0:
            step = np.linalg.norm(node.anchor - nodes[node.parent].anchor)
            lengths[index] = lengths[node.parent] + step
            moved[index] = moved[node.parent] or index in driven
    ends = lengths + [np.linalg.norm(node.com - node.anchor) for node in nodes]
    # Rounded, and ties go to the outer node, so that the choice survives a change of frames.
    last = max(range(len(nodes)), key=lambda i: (moved[i], round(ends[i] + 1e-5 / 3, 4), i))
    parent = nodes[last].parent
    if parent > 0 and sum(node.parent == parent for node in nodes) > 1:
        fingers = [node.com for node in nodes if node.parent == parent]
        last, point = parent, np.mean(fingers, axis=0)
    else:
        node = nodes[last]
        sites = home.site_xpos[model.body_weldid[model.site_bodyid] == node.body]
        points = sites if len(sites) and last else [2 * node.com - node.anchor]
        point = max(points, key=lambda point: float(np.linalg.norm(point - node.anchor)))
    body = nodes[last].body
    return Tip(last, body, (point - home.xpos[body]) @ home.xmat[body].reshape(3, 3), point)
