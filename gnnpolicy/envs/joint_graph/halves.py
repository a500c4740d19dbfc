"""A body as its left half and the mirror image of its right half, which then look alike.

Each half has its own limbs, and a copy of every node on the centre line. So what a network learns
of one side holds for the other. A body without sides, such as a cheetah in a plane,
is a single half.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.descriptors import ACTION_DESCRIPTORS, NODE_DESCRIPTORS
from gnnpolicy.robots.graph import NODE_TYPES

# An axis counts as positive if it points this way, to which no usual axis is at a right angle.
_POSITIVE = (0.31, 0.83, 0.47)
_CENTRE_WIDTH = 0.02  # of the body's size, to either side
# Each node is told faintly which half it is in, so that a lopsided task can still be learned.
_SIDE_HINT = 0.1


class Signs(NamedTuple):
    """Each is -1 where something is turned round, and else 1, `[nodes]`."""

    view: Tensor
    """The node is seen in a mirror."""
    joint: Tensor
    """Its joint's coordinate counts the other way."""
    action: Tensor
    """Its controls do."""
    hinge: Tensor
    """Its axis is one of rotation, which a mirror reverses."""


def node_sides(body: Body) -> list[int]:
    """Return 1 for each node of a left limb, -1 for one of a right limb, and 0 for the rest."""
    if not body.robot.mobile:
        return [0] * len(body.nodes)
    sides: list[int] = []
    for node in body.nodes:
        leftward = (node.com - body.nodes[0].com) @ body.home.frame[:, 1]
        is_aside = abs(leftward) > _CENTRE_WIDTH * body.size
        parent_side = sides[node.parent] if node.parent >= 0 else 0
        sides.append(parent_side or int(np.sign(leftward) * is_aside))
    return sides


def halves_of(graph: Data) -> Data:
    """Return the halves of a `Batch` of bodies, as a graph with the same attributes.

    It also has `origin` and `action_origin`, each node's and action's place in `graph`, with
    `signs` and `action_share`, which is an action's sign over the number of its copies.
    """
    side = graph.node_side
    body_count = len(graph.root_node)
    has_sides = side.new_zeros(body_count).index_add_(0, graph.batch, side.abs()) > 0
    is_in_half = torch.stack([side >= 0, (side <= 0) & has_sides[graph.batch]], dim=1)
    # The two copies of a node lie side by side, so a body's nodes stay together.
    origin, half = is_in_half.nonzero().T
    place = is_in_half.flatten().cumsum(0).view(-1, 2) - 1
    view = 1.0 - 2.0 * half
    node_type = graph.node_type[origin]
    hinge = torch.where(node_type == NODE_TYPES.index("hinge"), view, 1.0)
    node_descriptors, joint_sign = _node_descriptors(graph.node_descriptors[origin], view, hinge)

    action_origin, action_half = is_in_half[graph.action_node].nonzero().T
    action_node = place[graph.action_node[action_origin], action_half]
    action_descriptors, action_sign = _action_descriptors(
        graph.action_descriptors[action_origin], view[action_node]
    )
    copies = is_in_half.sum(1)[graph.action_node[action_origin]]
    node_action_sign = _sign(torch.zeros_like(view).index_add_(0, action_node, action_sign))

    edge_index, edge_type = _edges(graph, is_in_half, place)
    batch = graph.batch[origin]
    hub = graph.hub_node[origin]
    roots = graph.root_node
    half_root = place[roots[batch], half]
    return Data(
        num_nodes=len(origin),
        origin=origin,
        signs=Signs(view, joint_sign, node_action_sign, hinge),
        batch=batch,
        ptr=torch.searchsorted(origin, graph.ptr),
        root_node=place[roots, 0],
        hub_node=place[hub, half].where(is_in_half[hub, half], half_root),
        twin_node=place[origin, 1 - half].where(is_in_half[origin, 1 - half], place[origin, half]),
        node_type=node_type,
        node_descriptors=node_descriptors,
        edge_index=edge_index,
        edge_type=edge_type,
        action_node=action_node,
        action_descriptors=action_descriptors,
        action_origin=action_origin,
        half_node=half_root,
        action_share=(action_sign / copies)[:, None],
    )


def _edges(graph: Data, is_in_half: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
    """Return the edges within each half, those from one side to the other, and their types."""
    source, target = graph.edge_index
    edge, half = is_in_half[target].nonzero().T
    is_within = is_in_half[source[edge], half]
    is_kept = is_within | (graph.node_side[target[edge]] != 0)
    source_half = half.where(is_within, 1 - half)
    edge_index = torch.stack([place[source[edge], source_half], place[target[edge], half]])
    return edge_index[:, is_kept], graph.edge_type[edge[is_kept]]


def _node_descriptors(rows: Tensor, view: Tensor, hinge: Tensor) -> tuple[Tensor, Tensor]:
    """Return descriptors as the half sees them, and the sign that makes each axis positive."""
    column = NODE_DESCRIPTORS.index
    rows = rows.clone()
    for name in ("axis_y", "to_com_y", "from_parent_y", "tie_break"):
        rows[:, column(name)] *= view
    axis = rows[:, column("axis_x") : column("axis_z") + 1]
    axis *= hinge[:, None]
    joint_sign = _sign(axis @ axis.new_tensor(_POSITIVE))
    axis *= joint_sign[:, None]
    rows[:, column("tie_break")] += _SIDE_HINT * view
    room = rows[:, column("below") : column("above") + 1]
    room.copy_(room.where(joint_sign[:, None] > 0, room.flip(1)))
    return rows, joint_sign


def _action_descriptors(rows: Tensor, view: Tensor) -> tuple[Tensor, Tensor]:
    """Do the same for actions. One that only pulls, such as a muscle, keeps its sign."""
    column = ACTION_DESCRIPTORS.index
    rows = rows.clone()
    for name in ("torque_x", "torque_z", "force_y"):
        rows[:, column(name)] *= view
    effect = rows[:, column("torque_x") : column("force_z") + 1]
    sign = _sign(effect @ effect.new_tensor(2 * _POSITIVE))
    sign = sign.where(rows[:, column("one_sided")] == 0, 1.0)
    effect *= sign[:, None]
    return rows, sign


def _sign(values: Tensor) -> Tensor:
    return torch.where(values < -1e-4, -1.0, 1.0)


_AXIAL = ("spin", "ball_turn", "ball_spin")
_POLAR = ("to_com", "motion", "forward", "up", "goal", "axis")
_TURNED_BY = {
    "view": {
        *(f"{name}_{axis}" for name in _AXIAL for axis in "xz"),
        *(f"{name}_y" for name in _POLAR),
        "goal_z",  # a mobile robot's turning rate
    },
    "joint": {"position", "velocity", "pull", "axis_x", "axis_y", "axis_z"},
    "action": {"drive", "last_action", "leverage_ahead", "leverage_outward", "leverage_up"},
    "hinge": {"axis_x", "axis_y", "axis_z"},
}


def turned_features(names: Sequence[str]) -> Tensor:
    """Return which features each of `Signs` turns round, `[signs, 1, 1, features]`."""
    rows = [[name in _TURNED_BY[sign] for name in names] for sign in Signs._fields]
    return torch.tensor(rows)[:, None, None]


def mirrored(features: Tensor, halves: Data, turned: Tensor) -> Tensor:
    """Return the bodies' `[nodes, sims, features]` as their halves see them."""
    signs = torch.stack(halves.signs)[..., None, None].where(turned, 1.0).prod(0)
    return features.index_select(0, halves.origin).mul_(signs)
