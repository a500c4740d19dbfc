"""The parts of a graph network: weights by type, message rounds, and pooling."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from gnnpolicy.envs.features import GraphBatch
from gnnpolicy.errors import Error
from gnnpolicy.models.mlp import expect, shown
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


def _to_nodes(by_body: Tensor, graph: GraphBatch) -> Tensor:
    return by_body.index_select(0, graph.batch) if len(by_body) > 1 else by_body


class MessagePassingLayer(MessagePassing):
    """One residual round: a node hears itself, its neighbours and its whole body.

    A message's weights go by the edge's type and the receiver's, and the messages of each edge
    type are averaged.
    """

    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.own = TypedWeight(len(NODE_TYPES), width, width, gain=0.5)
        self.heard = TypedWeight(len(NODE_TYPES), len(EDGE_TYPES), width, width, gain=0.5)
        self.whole = nn.Linear(2 * width, width, bias=False)

    def forward(self, x: Tensor, graph: GraphBatch, bias: Tensor) -> Tensor:
        """Return the next node states, `[nodes, sims, width]`. `bias` is `[nodes, 1, width]`."""
        heard = self.heard().flatten(0, 1).index_select(0, graph.edge_kind) * graph.edge_share
        own = self.own().index_select(0, graph.node_type)
        total = (_to_nodes(self.whole(pool(x, graph)), graph) + bias).baddbmm_(x, own)
        return x + self.propagate(graph.edge_index, x=x, weight=heard, total=total).relu_()

    def propagate(self, edge_index: Tensor, **inputs: Tensor) -> Tensor:
        # Without an override PyG generates one, and leaves a file in the temp folder each time.
        return super().propagate(edge_index, **inputs)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return torch.bmm(x_j, weight)

    def aggregate(self, inputs: Tensor, index: Tensor, total: Tensor) -> Tensor:
        # Whole rows of `[sims, width]` at a time, which is much faster than PyG's scatter.
        return total.index_add_(0, index, inputs)


class UserLayer(nn.Module):
    """The same round, in which the user's PyG layer carries the messages between neighbours."""

    def __init__(self, width: int, layer: Any) -> None:
        super().__init__()
        made = layer(width) if callable(layer) and not isinstance(layer, nn.Module) else None
        if not isinstance(made, nn.Module):
            raise Error(
                "A layer is a function from a width to a new module, such as `lambda width: "
                f"GCNConv(width, width)`. This one is {shown(layer)}, and gives {shown(made)}."
            )
        self.layer, self.whole = made, nn.Linear(2 * width, width, bias=False)
        self._typed = "edge_type" in inspect.signature(made.forward).parameters
        # A trial gives a lazy layer its weights, and shows a wrong one before a run is made.
        with torch.no_grad():
            self._pass(torch.zeros(2, 3, width), torch.tensor([[0, 1], [1, 0]]), torch.arange(2))
        if getattr(made, "cached", False):
            raise Error("The layer has cached=True, but its graph changes. Set cached=False.")

    def _pass(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        # Stock layers know nothing of our second axis, so each simulation gets a graph of its own.
        sims, flat = x.shape[1], x.flatten(0, 1)
        edges = (edge_index[..., None] * sims + torch.arange(sims, device=x.device)).flatten(1)
        types = {"edge_type": edge_type.repeat_interleave(sims)} if self._typed else {}
        y = self.layer(flat, edges, **types)
        expect(y, flat.shape, f"The output of {type(self.layer).__name__}", "[nodes, width]")
        return y.reshape(x.shape)

    def forward(self, x: Tensor, graph: GraphBatch, bias: Tensor) -> Tensor:
        heard = self._pass(x, graph.edge_index, graph.edge_type)
        return x + (heard + _to_nodes(self.whole(pool(x, graph)), graph) + bias).relu_()
