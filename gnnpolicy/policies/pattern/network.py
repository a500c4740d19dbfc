"""The pattern policy's network, which corrects where each foot goes, and its critic."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network
from gnnpolicy.models.distributions import LOG_STD_RANGE
from gnnpolicy.models.layers import hidden_layers
from gnnpolicy.models.normaliser import Normaliser, Reduce, ValueHead
from gnnpolicy.policies.legs import SLOTS
from gnnpolicy.policies.pattern.observation import CRITIC_FEATURES, LIMB_FEATURES
from gnnpolicy.policies.trunk import TrunkLayer, mean_over_legs

_SETTLED = 40_000  # steps, after which the normaliser stays as it is


class _PatternNetwork(Network):
    def __init__(self, width: int, rounds: int) -> None:
        super().__init__()
        self.normaliser = Normaliser(self.inputs, min_variance=2e-4)
        self.encoder = nn.Linear(self.inputs, width)
        self.rounds = nn.ModuleList(TrunkLayer(width) for _ in range(rounds))

    def observe(self, observation: Any, graph: GraphBatch, steps: int, total: Reduce) -> None:
        # On one robot the descriptors are constant. Statistics that followed would erase them.
        if self.normaliser.count < _SETTLED:
            super().observe(observation, graph, steps, total)

    def encode(self, observation: Tensor, graph: GraphBatch) -> Tensor:
        states = silu(self.encoder(self.normaliser(self.view(observation))))
        for layer in self.rounds:
            states = layer(states, graph)
        return states


class PatternActor(_PatternNetwork, Actor):
    """Reads each foot's action from its leg."""

    inputs = len(LIMB_FEATURES)
    log_std: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config.width, config.rounds)
        self.hidden = nn.Linear(config.width, config.width)
        self.output = nn.Linear(config.width, SLOTS)
        # The policy begins as the stepping pattern alone.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.log_std = nn.Parameter(torch.full((2 * SLOTS, 1), config.log_std))
        """Of each slot: on many legs, and then on two."""

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Acted:
        states = self.encode(observation, graph)
        slots = self.output(states + silu(self.hidden(states))).transpose(1, 2).flatten(0, 1)
        mean = slots.index_select(0, graph.action_node * SLOTS + graph.action_slot)
        log_std = self.log_std[graph.action_kind].clamp(*LOG_STD_RANGE)
        return self.gaussian(mean, log_std, graph.action_group, len(graph.ptr) - 1), None


class PatternCritic(_PatternNetwork, Critic):
    """Pools each robot's legs into one value."""

    inputs = len(LIMB_FEATURES) + len(CRITIC_FEATURES)

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config.baseline_width, config.baseline_rounds)
        self.layers = hidden_layers(config.baseline_width, config.hidden)
        self.head = ValueHead(config.hidden)

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Tensor:
        return self.head(self.layers(mean_over_legs(self.encode(observation, graph), graph)))
