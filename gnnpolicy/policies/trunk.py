"""`TrunkLayer`: legs exchange messages through the two halves of a trunk.

Left and right share all weights, so a mirrored state gets exactly the mirrored answer.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.nn import MessagePassing

from gnnpolicy.envs.joint_graph.features import GraphBatch


class TrunkLayer(MessagePassing):
    """Each half of a trunk hears its legs, and tells them of itself and of the other half."""

    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.own = nn.Linear(width, width)
        self.trunk = nn.Linear(2 * width, width, bias=False)

    def forward(self, states: Tensor, graph: GraphBatch) -> Tensor:
        """Take and return the legs' states, `[legs, sims, width]`."""
        halves = 2 * (len(graph.ptr) - 1)
        heard = self.propagate(graph.trunk_edges, size=(len(states), halves), legs=states)
        pairs = (heard * graph.half_share).unflatten(0, (-1, 2))
        said = self.trunk(torch.cat([pairs, pairs.flip(1)], dim=-1)).flatten(0, 1)
        return states + silu(self.own(states) + said.index_select(0, graph.trunk_edges[1]))

    def propagate(self, edge_index: Tensor, size: Any = None, **inputs: Tensor) -> Tensor:
        # Without an override PyG generates one, and leaves a file in the temp folder each time.
        return super().propagate(edge_index, size, **inputs)

    def message(self, legs: Tensor) -> Tensor:
        return legs  # each has one edge, in their own order

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        return inputs.new_zeros(dim_size, *inputs.shape[1:]).index_add_(0, index, inputs)


def mean_over_legs(states: Tensor, graph: GraphBatch) -> Tensor:
    """Return each robot's mean of `[legs, sims, width]`, as `[robots, sims, width]`."""
    totals = states.new_zeros(len(graph.ptr) - 1, *states.shape[1:])
    return totals.index_add_(0, graph.batch, states) * graph.half_share[::2] / 2
