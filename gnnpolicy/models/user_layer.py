"""A message round around the user's own PyG layer."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from gnnpolicy.envs.features import GraphBatch
from gnnpolicy.errors import Error
from gnnpolicy.models.layers import pool, to_nodes
from gnnpolicy.models.mlp import expect, shown


class UserLayer(nn.Module):
    """The same round, in which the user's PyG layer carries the messages between neighbours."""

    def __init__(self, width: int, layer: Any, global_path: bool = True) -> None:
        super().__init__()
        made = layer(width) if callable(layer) and not isinstance(layer, nn.Module) else None
        if not isinstance(made, nn.Module):
            raise Error(
                "A layer is a function from a width to a new module, such as `lambda width: "
                f"GCNConv(width, width)`. This one is {shown(layer)}, and gives {shown(made)}."
            )
        self.layer = made
        self.whole = nn.Linear(2 * width, width, bias=False) if global_path else None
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
        if self.whole is not None:
            heard = heard + to_nodes(self.whole(pool(x, graph)), graph)
        return x + (heard + bias).relu_()
