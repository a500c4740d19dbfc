"""The default policy and baseline: graph networks that fit every body."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from gnnpolicy.bodies.descriptors import ACTION_DESCRIPTORS, NODE_DESCRIPTORS
from gnnpolicy.bodies.graph import NODE_TYPES
from gnnpolicy.config import NetworkConfig
from gnnpolicy.features import FEATURES, Topology
from gnnpolicy.networks.contract import Actor, Critic
from gnnpolicy.networks.distributions import LOG_STD_RANGE, Gaussian
from gnnpolicy.networks.layers import Round, TypedWeight, pool
from gnnpolicy.networks.mlp import hidden_layers
from gnnpolicy.networks.normaliser import Normaliser, ValueHead
from gnnpolicy.sensors import actual, sensed

_DESCRIPTOR_WIDTH = 64


def _descriptor_network(inputs: int, outputs: int) -> nn.Sequential:
    first = nn.Linear(inputs, _DESCRIPTOR_WIDTH)
    nn.init.normal_(first.weight, std=2 / inputs**0.5)
    return nn.Sequential(first, nn.Tanh(), nn.Linear(_DESCRIPTOR_WIDTH, outputs))


class Trunk(nn.Module):
    """An encoder and message rounds. Descriptors give each node its biases."""

    def __init__(self, width: int, rounds: int) -> None:
        super().__init__()
        self.encoder = TypedWeight(len(NODE_TYPES), len(FEATURES), width)
        self.rounds = nn.ModuleList(Round(width) for _ in range(rounds))
        self.biases = _descriptor_network(len(NODE_DESCRIPTORS), (1 + rounds) * width)

    def on(self, topology: Topology) -> Callable[[Tensor], Tensor]:
        """Return the function from normalised features to node states."""
        biases = self.biases(topology.node_descriptors).unsqueeze(1)
        first, *later = biases.chunk(1 + len(self.rounds), dim=-1)
        encoder = self.encoder().index_select(0, topology.node_type)
        layers = cast(list[Round], self.rounds)
        rounds = [layer.on(topology, bias) for layer, bias in zip(layers, later, strict=True)]

        def apply(features: Tensor) -> Tensor:
            x = torch.baddbmm(first, features, encoder).relu_()
            for one_round in rounds:
                x = one_round(x)
            return x

        return apply


class GraphActor(Actor):
    """Reads each control channel from its node, with weights made from their descriptors."""

    scale: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.normaliser = Normaliser(len(FEATURES))
        self.trunk = Trunk(config.width, config.rounds)
        inputs = len(NODE_DESCRIPTORS) + len(ACTION_DESCRIPTORS)
        self.heads = _descriptor_network(inputs, config.width + 2)
        self.first_log_std = config.log_std
        with torch.no_grad():
            for parameter in self.heads[-1].parameters():
                parameter.mul_(0.1)
        # The optimiser moves each of the many weights behind an output at the same pace, so
        # without these factors one update would throw the actions far off.
        scale = torch.tensor([1 / config.width] * config.width + [0.1, 0.1])
        self.register_buffer("scale", scale, persistent=False)

    def on(self, topology: Topology) -> Callable[[Tensor], Gaussian]:
        trunk, node = self.trunk.on(topology), topology.action_node
        descriptors = torch.cat([topology.node_descriptors[node], topology.action_descriptors], -1)
        head = self.heads(descriptors) * self.scale
        weight, bias = head[:, None, :-2], head[:, -2:-1]
        log_std = (head[:, -1:] + self.first_log_std).clamp(*LOG_STD_RANGE)

        def apply(observation: Tensor) -> Gaussian:
            x = trunk(self.normaliser(sensed(observation))).index_select(0, node)
            mean = (x * weight).sum(-1) + bias
            return Gaussian(mean, log_std, topology.action_group, len(topology.root_node))

        return apply


class GraphCritic(Critic):
    """Pools the node states of each body into one value."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.baseline_width
        self.normaliser = Normaliser(len(FEATURES))
        self.trunk = Trunk(width, config.baseline_rounds)
        self.layers = hidden_layers(2 * width, config.hidden)
        self.head = ValueHead(config.hidden)

    def on(self, topology: Topology) -> Callable[[Tensor], Tensor]:
        trunk = self.trunk.on(topology)
        return lambda x: self.head(self.layers(pool(trunk(self.normaliser(actual(x))), topology)))
