"""The parts of a graph network: weights by type, message rounds, and pooling."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.robots.graph import EDGE_TYPES, NODE_TYPES


class TypedWeight(nn.Module):
    """A matrix per type: a shared base plus a residual that starts at zero.

    A type that training never met falls back on the base.
    """

    def __init__(self, types: int, *shape: int, gain: float = 1.0) -> None:
        super().__init__()
        self.base = nn.Parameter(torch.randn(shape) * gain / shape[-2] ** 0.5)
        self.residual = nn.Parameter(torch.zeros(types, *shape))

    def forward(self) -> Tensor:
        """Return `[types, *shape]`."""
        return self.base + self.residual


def pool(x: Tensor, graph: GraphBatch) -> Tensor:
    """Return each body's root state beside its mean state, `[groups, sims, 2 * width]`."""
    return _pool(x, graph.root_node, graph.batch, graph.ptr.diff())


def _pool(x: Tensor, roots: Tensor, part: Tensor, sizes: Tensor) -> Tensor:
    if len(roots) == 1:
        return torch.cat([x[:1], x.mean(0, keepdim=True)], dim=-1)
    total = x.new_zeros(len(roots), *x.shape[1:]).index_add_(0, part, x)
    return torch.cat([x.index_select(0, roots), total / sizes.view(-1, 1, 1)], dim=-1)


def _to_nodes(rows: Tensor, part: Tensor) -> Tensor:
    """Give each node the row of its part of the graph, or leave a single row to broadcast."""
    return rows.index_select(0, part) if len(rows) > 1 else rows


class GlobalPath(nn.Linear):
    """Tells each node the root state and the mean state of its `segment`, or of its `body`.

    A policy that times every limb by the body's one root fails on a longer body, whose far end
    moves otherwise. A segment looks the same however many there are.
    """

    def __init__(self, width: int, over: str) -> None:
        super().__init__(2 * width, width, bias=False)
        self.over = over

    def hear(self, x: Tensor, graph: GraphBatch) -> Tensor:
        """Return `[nodes or 1, sims, width]`."""
        if self.over == "body":
            return _to_nodes(self(pool(x, graph)), graph.batch)
        pooled = _pool(x, graph.segment_root, graph.segment, graph.segment_size)
        return _to_nodes(self(pooled), graph.segment)


class MessagePassingLayer(MessagePassing):
    """One residual round: a node hears itself, its neighbours and the global path.

    A message's weights go by the edge's type and the receiver's, and the messages of each edge
    type are averaged.
    """

    def __init__(self, width: int, global_path: str = "body") -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.own = TypedWeight(len(NODE_TYPES), width, width, gain=0.5)
        self.heard = TypedWeight(len(NODE_TYPES), len(EDGE_TYPES), width, width, gain=0.5)
        self.whole = None if global_path == "off" else GlobalPath(width, global_path)

    def forward(self, x: Tensor, graph: GraphBatch, bias: Tensor) -> Tensor:
        """Return the next node states, `[nodes, sims, width]`. `bias` is `[nodes, 1, width]`."""
        heard = self.heard().flatten(0, 1).index_select(0, graph.edge_kind) * graph.edge_share
        own = self.own().index_select(0, graph.node_type)
        if self.whole is None:
            total = bias.baddbmm(x, own)
        else:
            total = (self.whole.hear(x, graph) + bias).baddbmm_(x, own)
        return x + self.propagate(graph.edge_index, x=x, weight=heard, total=total).relu_()

    def propagate(self, edge_index: Tensor, **inputs: Tensor) -> Tensor:
        # Without an override PyG generates one, and leaves a file in the temp folder each time.
        return super().propagate(edge_index, **inputs)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return torch.bmm(x_j, weight)

    def aggregate(self, inputs: Tensor, index: Tensor, total: Tensor) -> Tensor:
        # Whole rows of `[sims, width]` at a time, which is much faster than PyG's scatter.
        return total.index_add_(0, index, inputs)
