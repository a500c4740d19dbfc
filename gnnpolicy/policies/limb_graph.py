"""The graph whose nodes are legs. It follows from their order alone, so siblings share it."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch_geometric.data import Data

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.robots.graph import EDGE_TYPES

LEG_NODE_DESCRIPTORS = ("ahead", "leg_share", "is_biped")
_OF_ONE_ROBOT = (
    *("num_nodes", "root_node", "node_type", "node_descriptors", "edge_index", "edge_type"),
    *("edge_attr", "action_node", "action_descriptors", "is_right", "is_used"),
)


def limb_graph(robot: Tensor, is_right: Tensor, is_used: Tensor) -> GraphBatch:
    """Return the graph in which each leg hears all others, and is joined to its half of a trunk.

    Args:
        robot: of each leg, `[legs]`. A robot's left legs come first, from front to rear.
        is_right: `[legs]`.
        is_used: which slots have actions, `[legs, slots]`.
    """
    legs = torch.arange(len(robot))
    leg_counts = torch.bincount(robot)
    ptr = torch.cat([leg_counts.new_zeros(1), leg_counts.cumsum(0)])
    is_biped = (leg_counts == 2)[robot]
    half = 2 * robot + is_right
    # A leg's place along its side, between 1 at the front and -1 at the rear.
    ahead = 1 - (2 * (legs - torch.searchsorted(half, half)) + 1) / torch.bincount(half)[half]
    source, target = ((robot[:, None] == robot) & (legs[:, None] != legs)).nonzero().T
    is_across = (is_right[source] != is_right[target]).long()
    direction = torch.stack([ahead[target] - ahead[source], is_across, 0 * is_across], dim=1)
    node, slot = is_used.nonzero().T
    slots = is_used.shape[1]
    action_of_slot = is_used.flatten().cumsum(0).view_as(is_used) - 1
    return GraphBatch(
        num_nodes=len(robot),
        batch=robot,
        ptr=ptr,
        root_node=ptr[:-1],
        is_right=is_right,
        is_used=is_used,
        node_type=torch.zeros_like(robot),
        node_descriptors=torch.stack([ahead, 2 / leg_counts[robot], is_biped], dim=1),
        edge_index=torch.stack([source, target]),
        edge_type=is_across,
        edge_attr=torch.cat([one_hot(is_across, len(EDGE_TYPES)), direction], dim=1),
        trunk_edges=torch.stack([legs, half]),
        half_share=(2 / leg_counts).repeat_interleave(2).view(-1, 1, 1),
        action_node=node,
        action_descriptors=torch.cat([one_hot(slot, slots), is_biped[node, None]], dim=1).float(),
        action_slot=slot,
        action_kind=slot + slots * is_biped[node],
        action_group=robot[node],
        slot_action=torch.where(is_used, action_of_slot, len(node)),
    )


def of_one_robot(graph: GraphBatch) -> Data:
    """Return the part of one robot's graph that PyG's `Batch` can join to others."""
    return Data(**{name: graph[name] for name in _OF_ONE_ROBOT})
