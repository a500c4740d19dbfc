"""The parts of a graph network: weights by type, message rounds, and pooling."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from gnnpolicy.envs.features import GraphBatch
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
    groups = len(graph.root_node)
    if groups == 1:
        return torch.cat([x[:1], x.mean(0, keepdim=True)], dim=-1)
    total = x.new_zeros(groups, *x.shape[1:]).index_add(0, graph.batch, x)
    mean = total / graph.ptr.diff().view(-1, 1, 1)
    return torch.cat([x.index_select(0, graph.root_node), mean], dim=-1)


def to_nodes(by_body: Tensor, graph: GraphBatch) -> Tensor:
    """Give each node its body's row, or leave a single row to broadcast."""
    return by_body.index_select(0, graph.batch) if len(by_body) > 1 else by_body


class MessagePassingLayer(MessagePassing):
    """One residual round: a node hears itself, its neighbours and its whole body.

    A message's weights go by the edge's type and the receiver's, and the messages of each edge
    type are averaged.
    """

    def __init__(self, width: int, global_path: bool = True) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.own = TypedWeight(len(NODE_TYPES), width, width, gain=0.5)
        self.heard = TypedWeight(len(NODE_TYPES), len(EDGE_TYPES), width, width, gain=0.5)
        self.whole = nn.Linear(2 * width, width, bias=False) if global_path else None

    def forward(self, x: Tensor, graph: GraphBatch, bias: Tensor) -> Tensor:
        """Return the next node states, `[nodes, sims, width]`. `bias` is `[nodes, 1, width]`."""
        heard = self.heard().flatten(0, 1).index_select(0, graph.edge_kind) * graph.edge_share
        own = self.own().index_select(0, graph.node_type)
        if self.whole is None:
            total = bias.baddbmm(x, own)
        else:
            total = (to_nodes(self.whole(pool(x, graph)), graph) + bias).baddbmm_(x, own)
        return x + self.propagate(graph.edge_index, x=x, weight=heard, total=total).relu_()

    def propagate(self, edge_index: Tensor, **inputs: Tensor) -> Tensor:
        # Without an override PyG generates one, and leaves a file in the temp folder each time.
        return super().propagate(edge_index, **inputs)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return torch.bmm(x_j, weight)

    def aggregate(self, inputs: Tensor, index: Tensor, total: Tensor) -> Tensor:
        # Whole rows of `[sims, width]` at a time, which is much faster than PyG's scatter.
        return total.index_add_(0, index, inputs)
