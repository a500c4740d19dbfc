"""Flat networks, for comparison. They see the same features, and fit one body only."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gnnpolicy.config import NetworkConfig
from gnnpolicy.features import FEATURES, Topology
from gnnpolicy.networks.contract import Actor, Critic
from gnnpolicy.networks.distributions import LOG_STD_RANGE, Gaussian
from gnnpolicy.networks.normaliser import Normaliser, ValueHead
from gnnpolicy.sensors import actual, sensed


def hidden_layers(inputs: int, width: int) -> nn.Sequential:
    """Return two hidden layers."""
    first, second = nn.Linear(inputs, width), nn.Linear(width, width)
    for layer in (first, second):
        nn.init.orthogonal_(layer.weight, 2**0.5)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


def _flat(x: Tensor) -> Tensor:
    return x.transpose(0, 1).flatten(1)


class MlpActor(Actor):
    """One vector of all nodes' features in, all actions out."""

    def __init__(self, config: NetworkConfig, nodes: int, actions: int) -> None:
        super().__init__()
        self.normaliser = Normaliser(nodes, 1, len(FEATURES))
        self.layers = hidden_layers(nodes * len(FEATURES), config.hidden)
        self.output = nn.Linear(config.hidden, actions)
        nn.init.orthogonal_(self.output.weight, 0.01)
        nn.init.zeros_(self.output.bias)
        self.log_std = nn.Parameter(torch.full((actions, 1), config.log_std))

    def on(self, topology: Topology) -> Callable[[Tensor], Gaussian]:
        log_std = self.log_std.clamp(*LOG_STD_RANGE)

        def apply(observation: Tensor) -> Gaussian:
            mean = self.output(self.layers(_flat(self.normaliser(sensed(observation))))).T
            return Gaussian(mean, log_std, topology.action_group, 1)

        return apply


class MlpCritic(Critic):
    """One vector of all nodes' features in, one value out."""

    def __init__(self, config: NetworkConfig, nodes: int) -> None:
        super().__init__()
        self.normaliser = Normaliser(nodes, 1, len(FEATURES))
        self.layers = hidden_layers(nodes * len(FEATURES), config.hidden)
        self.head = ValueHead(config.hidden)

    def on(self, topology: Topology) -> Callable[[Tensor], Tensor]:
        return lambda x: self.head(self.layers(_flat(self.normaliser(actual(x))))).unsqueeze(0)
