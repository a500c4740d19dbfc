"""The parts of a graph network: weights by type, a message round, and pooling."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from gnnpolicy.bodies.graph import EDGE_TYPES, NODE_TYPES
from gnnpolicy.features import Topology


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


def pool(x: Tensor, topology: Topology) -> Tensor:
    """Return each body's root state beside its mean state, `[groups, sims, 2 * width]`."""
    groups = len(topology.root_node)
    if groups == 1:
        return torch.cat([x[:1], x.mean(0, keepdim=True)], dim=-1)
    total = x.new_zeros(groups, *x.shape[1:]).index_add(0, topology.batch, x)
    mean = total / topology.ptr.diff().view(-1, 1, 1)
    return torch.cat([x.index_select(0, topology.root_node), mean], dim=-1)


class Round(MessagePassing):
    """One residual round: a node hears itself, its neighbours and its whole body.

    A message's weights go by the edge's type and the receiver's, and the messages of each edge
    type are averaged.
    """

    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.own = TypedWeight(len(NODE_TYPES), width, width, gain=0.5)
        self.heard = TypedWeight(len(NODE_TYPES), len(EDGE_TYPES), width, width, gain=0.5)
        self.whole = nn.Linear(2 * width, width, bias=False)

    def on(self, topology: Topology, bias: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the round on these bodies. `bias` is `[nodes, 1, width]`."""
        edge_index = topology.edge_index
        heard = self.heard().flatten(0, 1).index_select(0, topology.edge_kind) * topology.edge_share
        own = self.own().index_select(0, topology.node_type)

        def apply(x: Tensor) -> Tensor:
            whole = self.whole(pool(x, topology))
            if len(whole) > 1:
                whole = whole.index_select(0, topology.batch)
            total = (whole + bias).baddbmm_(x, own)
            return x + self.propagate(edge_index, x=x, weight=heard, total=total).relu_()

        return apply

    def propagate(self, edge_index: Tensor, **inputs: Tensor) -> Tensor:
        # Without an override PyG generates one, and leaves a file in the temp folder each time.
        return super().propagate(edge_index, **inputs)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return torch.bmm(x_j, weight)

    def aggregate(self, inputs: Tensor, index: Tensor, total: Tensor) -> Tensor:
        # Whole rows of `[sims, width]` at a time, which is much faster than PyG's scatter.
        return total.index_add_(0, index, inputs)
