"""A transformer over a body's nodes, with no edges.

That is Amorpheus (Kurin et al., 2021), with the descriptors as input that MetaMorph adds.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.baselines.padding import pad, places
from gnnpolicy.models.node_networks import DescriptorActor
from gnnpolicy.robots.descriptors import NODE_DESCRIPTORS
from gnnpolicy.robots.graph import NODE_TYPES

HEADS = 2


class Attention(nn.Module):
    """Each node attends to every node of its own body.

    `softmax` returns the weights, `[bodies, sims, heads, nodes, nodes]`, for hooks to read.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.size = -(-width // HEADS)
        self.project = nn.Linear(width, 3 * HEADS * self.size)
        self.softmax = nn.Softmax(dim=-1)
        self.output = nn.Linear(HEADS * self.size, width)

    def forward(self, x: Tensor, graph: GraphBatch) -> Tensor:
        """Take and return `[nodes, sims, width]`."""
        counts, rows = graph.ptr.diff(), self.project(x)
        several = len(counts) > 1
        most = int(counts.max()) if several else len(x)
        rows = pad(rows, graph, most).unflatten(-1, (3, HEADS, self.size))
        query, key, value = rows.permute(3, 0, 2, 4, 1, 5).contiguous()
        scores = query @ key.mT * self.size**-0.5
        if several:
            absent = torch.arange(most, device=x.device) >= counts.view(-1, 1, 1, 1, 1)
            scores = scores.masked_fill(absent, -torch.inf)
        heard = (self.softmax(scores) @ value).permute(0, 3, 1, 2, 4).flatten(0, 1).flatten(2)
        return self.output(heard.index_select(0, places(graph, most)) if several else heard)


class TransformerLayer(nn.Module):
    """Attention and an MLP, each residual. The norms come first, so it needs no warm-up."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), Attention(width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, graph: GraphBatch) -> Tensor:
        """Take and return node states, `[nodes, sims, width]`."""
        x = x + self.attention(self.norm(x), graph)
        return x + self.mlp(x)


class Transformer(nn.Module):
    """A node's first state is linear in its features, its descriptors and its type."""

    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        self.sensed = nn.Linear(inputs, width)
        self.described = nn.Linear(len(NODE_DESCRIPTORS), width, bias=False)
        self.typed = nn.Parameter(torch.zeros(len(NODE_TYPES), width))
        # Only the descriptors tell the nodes apart, and they are smaller than normalised features.
        nn.init.normal_(self.described.weight, std=2 / len(NODE_DESCRIPTORS) ** 0.5)
        self.rounds = nn.ModuleList(TransformerLayer(width) for _ in range(layers))

    def forward(self, features: Tensor, graph: GraphBatch) -> Tensor:
        """Return node states, `[nodes, sims, width]`, from normalised features."""
        constant = self.described(graph.node_descriptors) + self.typed[graph.node_type]
        x = self.sensed(features) + constant.unsqueeze(1)
        for layer in self.rounds:
            x = layer(x, graph)
        return x


class TransformerActor(DescriptorActor):
    """The default policy's normaliser, memory and head, around a transformer."""

    trunk: Any

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(replace(config, rounds=0))
        self.trunk = Transformer(self.inputs, config.width, config.rounds)
