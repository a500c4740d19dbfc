"""The robot as nodes and typed edges."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import mujoco
import numpy as np

from gnnpolicy.robots.couplings import Part, coupled_pairs, joints_between, transmission
from gnnpolicy.robots.robot import Robot, label

NODE_TYPES = ("root", "hinge", "slide", "ball", "free", "tendon", "site", "body")
EDGE_TYPES = ("parent", "child", "coupling")
_JOINT_TYPES = ("free", "ball", "slide", "hinge")  # in the order of mjtJoint
_PIVOTING = ("hinge", "ball")
_MASSLESS = 1e-12  # kg


@dataclass(frozen=True, eq=False)
class Node:
    """The root, a joint, or an actuator that drives no single joint."""

    type: str
    name: str
    body: int
    """The MuJoCo body whose motion the node senses."""
    com: np.ndarray
    """Centre of mass of that body and all that is welded to it: a world point at home."""
    anchor: np.ndarray
    """Where the node turns or pushes: a world point at home."""
    mass: float
    parent: int = -1
    """The node above it in the body tree, or -1."""
    joint: int = -1
    actuator: int = -1
    is_object: bool = False
    """Whether it is a thing in the scene, and no part of the robot."""


@dataclass(frozen=True, order=True)
class Edge:
    """A message path. The type says what the source is to the target."""

    source: int
    target: int
    type: str


def hubs(nodes: Sequence[Node]) -> list[int]:
    """Return where each node's segment begins: at the nearest fork at or above it, or the root.

    A node outside the tree, such as a tendon's, goes with the link that it moves.
    """
    child_counts = Counter(node.parent for node in nodes)
    hub_of_node = [0] * len(nodes)
    hub_of_link: dict[int, int] = {}
    for index, node in enumerate(nodes):  # children come after their parents
        if node.parent >= 0:
            is_fork = child_counts[index] > 1
            hub_of_node[index] = index if is_fork else hub_of_node[node.parent]
            hub_of_link[node.body] = hub_of_node[index]
        else:
            hub_of_node[index] = hub_of_link.get(node.body, 0)
    return hub_of_node


def build_graph(
    model: mujoco.MjModel, robot: Robot, home: mujoco.MjData
) -> tuple[list[Node], list[Edge], dict[int, int]]:
    """Return the nodes (the root first), the edges, and the node of each actuator."""
    mass, com = _links(model, home)
    nodes = [_root(model, robot, home, mass, com)]
    # The last joint of a body stands for it, and for the jointless bodies welded to it.
    node_of_link = {int(model.jnt_bodyid[joint]): 0 for joint in robot.root_joints}
    node_of_joint = dict.fromkeys(robot.root_joints, 0)

    def node_of(part: Part) -> int:
        """Return a part's node, or -1 if it is not the robot's."""
        if part.joint >= 0:
            return node_of_joint.get(part.joint, -1)
        if model.body_treeid[part.body] < 0:  # fixed to the world
            return -1 if robot.mobile else 0
        return node_of_link.get(int(model.body_weldid[part.body]), -1)

    for joint in robot.joints:
        body = int(model.jnt_bodyid[joint])
        kind = _JOINT_TYPES[model.jnt_type[joint]]
        parent = node_of_link.get(body, node_of(Part(int(model.body_parentid[body]))))
        # Slides and free joints have no pivot: their anchors are an accident of the file.
        anchor = home.xanchor[joint] if kind in _PIVOTING else com[body]
        name = label(model, "joint", joint)
        node_of_link[body] = len(nodes)
        node_of_joint[joint] = len(nodes)
        nodes.append(Node(kind, name, body, com[body], anchor, mass[body], parent, joint))

    coupled = {(node_of(first), node_of(second)) for first, second in coupled_pairs(model)}
    node_of_actuator = {}
    for actuator in robot.actuators:
        kind, target, path = transmission(model, actuator)
        if kind == "joint":
            node_of_actuator[actuator] = node_of_joint[target]
            continue
        # Any other actuator is a node of its own, coupled to the joints that it moves.
        moving = [part for part in path if model.body_treeid[part.body] >= 0]
        body = int(model.body_weldid[moving[-1].body])
        anchor = home.site_xpos[target] if kind == "site" else com[body]
        node_of_actuator[actuator] = len(nodes)
        coupled |= {(len(nodes), node_of(part)) for part in _acted_on(model, path)}
        name = label(model, kind, target)
        nodes.append(Node(kind, name, body, com[body], anchor, mass[body], actuator=actuator))
    return nodes, _edges(nodes, coupled), node_of_actuator


def _edges(nodes: list[Node], coupled: set[tuple[int, int]]) -> list[Edge]:
    """Return an edge each way between each parent and child, and each coupled pair of nodes."""
    edges = set()
    for index, node in enumerate(nodes):
        if node.parent >= 0:
            edges |= {Edge(node.parent, index, "parent"), Edge(index, node.parent, "child")}
    for first, second in coupled:
        if first != second and min(first, second) >= 0:
            edges |= {Edge(first, second, "coupling"), Edge(second, first, "coupling")}
    return sorted(edges)


def _links(model: mujoco.MjModel, home: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
    """Return the mass `[nbody]` and centre `[nbody, 3]` of each body with all welded to it."""
    mass = np.bincount(model.body_weldid, model.body_mass, model.nbody)
    moment = np.zeros((model.nbody, 3))
    np.add.at(moment, model.body_weldid, model.body_mass[:, None] * home.xipos)
    com = moment / np.maximum(mass, _MASSLESS)[:, None]
    return mass, np.where(mass[:, None] > _MASSLESS, com, home.subtree_com)


def _root(
    model: mujoco.MjModel, robot: Robot, home: mujoco.MjData, mass: np.ndarray, com: np.ndarray
) -> Node:
    """Return node 0. `mass` and `com` are those of `_links`."""
    body = robot.root_body
    name = label(model, "body", body)
    if robot.mobile:
        return Node("root", name, body, com[body], com[body], mass[body])
    # A fixed base may be the whole world, so it is placed where its limbs begin.
    first_links = [
        link for link in robot.bodies if model.body_treeid[model.body_parentid[link]] < 0
    ]
    first_joints = model.body_jntadr[first_links]
    pivoting = [_JOINT_TYPES.index(kind) for kind in _PIVOTING]
    has_pivot = np.isin(model.jnt_type[first_joints], pivoting)
    centre = np.where(has_pivot[:, None], home.xanchor[first_joints], com[first_links]).mean(axis=0)
    return Node("root", name, body, centre, centre, 0.0)


def _acted_on(model: mujoco.MjModel, path: list[Part]) -> list[Part]:
    """Return the joints that a cord or a crank spans, or else the parts that it names."""
    if path[0].joint >= 0:
        return path
    spanned: set[int] = set()
    for start, end in pairwise(path):
        spanned |= joints_between(model, start.body, end.body)
    return [Part(int(model.jnt_bodyid[joint]), joint) for joint in spanned] or path
