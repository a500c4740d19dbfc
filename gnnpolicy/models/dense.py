"""Bodies of several sizes as one block, padded with zeros."""

import torch
from torch import Tensor

from gnnpolicy.envs.joint_graph.features import GraphBatch


def most_nodes(graph: GraphBatch) -> int:
    """Return those of the largest body. For one body no tensor is read, so that it exports."""
    return int(graph.ptr.diff().max()) if len(graph.root_node) > 1 else len(graph.batch)


def padded_rows(graph: GraphBatch, max_nodes: int) -> Tensor:
    """Return each node's row, `[nodes]`, if every body takes `max_nodes` rows."""
    nodes = torch.arange(len(graph.batch), device=graph.batch.device)
    return graph.batch * max_nodes + nodes - graph.ptr[graph.batch]


def pad(values: Tensor, graph: GraphBatch, max_nodes: int) -> Tensor:
    """Turn `[nodes, sims, size]` into `[bodies, max_nodes, sims, size]`, filled up with zeros."""
    bodies = len(graph.root_node)
    if len(values) < bodies * max_nodes:
        zeros = values.new_zeros(bodies * max_nodes, *values.shape[1:])
        values = zeros.index_copy_(0, padded_rows(graph, max_nodes), values)
    return values.unflatten(0, (bodies, max_nodes))


def unpad(block: Tensor, graph: GraphBatch) -> Tensor:
    """Turn `[bodies, max_nodes, sims, size]` back into `[nodes, sims, size]`."""
    rows = block.flatten(0, 1)
    if len(rows) == len(graph.batch):
        return rows
    return rows.index_select(0, padded_rows(graph, block.shape[1]))


def is_padding(graph: GraphBatch, max_nodes: int) -> Tensor:
    """Return which places hold no node, `[bodies, max_nodes]`."""
    return torch.arange(max_nodes, device=graph.ptr.device) >= graph.ptr.diff()[:, None]
