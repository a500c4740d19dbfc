"""A transformer over a body's nodes, with no edges.

That is Amorpheus (Kurin et al., 2021), with the descriptors as input that MetaMorph adds.
"""

import math

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.dense import is_padding, most_nodes, pad, unpad
from gnnpolicy.models.layers import descriptor_layer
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
        self.head_width = math.ceil(width / HEADS)
        self.project = nn.Linear(width, 3 * HEADS * self.head_width)
        self.softmax = nn.Softmax(dim=-1)
        self.output = nn.Linear(HEADS * self.head_width, width)

    def forward(self, states: Tensor, graph: GraphBatch) -> Tensor:
        """Take and return `[nodes, sims, width]`."""
        max_nodes = most_nodes(graph)
        projected = pad(self.project(states), graph, max_nodes)
        projected = projected.unflatten(-1, (3, HEADS, self.head_width))
        # Each of the three is [bodies, sims, heads, max_nodes, head_width].
        query, key, value = projected.permute(3, 0, 2, 4, 1, 5).contiguous()
        scores = query @ key.mT * self.head_width**-0.5
        if len(graph.root_node) > 1:
            scores = scores.masked_fill(
                is_padding(graph, max_nodes)[:, None, None, None], -torch.inf
            )
        attended = self.softmax(scores) @ value
        return self.output(unpad(attended.permute(0, 3, 1, 2, 4).flatten(3), graph))


class TransformerLayer(nn.Module):
    """Attention and an MLP, each residual. The norms come first, so it needs no warm-up."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, states: Tensor, graph: GraphBatch) -> Tensor:
        """Take and return node states, `[nodes, sims, width]`."""
        states = states + self.attention(self.norm(states), graph)
        return states + self.mlp(states)


class Transformer(nn.Module):
    """A node's first state is linear in its features, its descriptors and its type."""

    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        self.sensed = nn.Linear(inputs, width)
        self.described = descriptor_layer(len(NODE_DESCRIPTORS), width, bias=False)
        self.typed = nn.Parameter(torch.zeros(len(NODE_TYPES), width))
        self.rounds = nn.ModuleList(TransformerLayer(width) for _ in range(layers))

    def forward(self, features: Tensor, graph: GraphBatch) -> Tensor:
        """Return node states, `[nodes, sims, width]`, from normalised features."""
        embedding = self.described(graph.node_descriptors) + self.typed[graph.node_type]
        states = self.sensed(features) + embedding.unsqueeze(1)
        for layer in self.rounds:
            states = layer(states, graph)
        return states


class TransformerActor(DescriptorActor):
    """The default policy's normaliser, memory and head, around a transformer."""

    def __init__(self, config: NetworkConfig) -> None:
        inputs = len(feature_names(config))
        super().__init__(config, Transformer(inputs, config.width, config.rounds))
