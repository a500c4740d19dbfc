"""The limb policy and its critic: legs that exchange messages through the two halves of a trunk.

Left and right share all weights, so a mirrored state gets exactly the mirrored action.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.nn import MessagePassing

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network
from gnnpolicy.models.distributions import LOG_STD_RANGE
from gnnpolicy.models.layers import hidden_layers
from gnnpolicy.models.normaliser import Normaliser, Reduce, ValueHead
from gnnpolicy.policies.pattern.legs import SLOTS
from gnnpolicy.policies.pattern.observation import CRITIC_FEATURES, LIMB_FEATURES

_SETTLED = 40_000  # steps, after which the normaliser stays as it is


class TrunkLayer(MessagePassing):
    """Each half of a trunk hears its legs, and tells them of itself and of the other half."""

    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.own, self.trunk = nn.Linear(width, width), nn.Linear(2 * width, width, bias=False)

    def forward(self, x: Tensor, graph: GraphBatch) -> Tensor:
        """Take and return the legs' states, `[legs, sims, width]`."""
        halves = 2 * (len(graph.ptr) - 1)
        heard = self.propagate(graph.edge_index, size=(len(x), halves), legs=x)
        pairs = (heard * graph.half_share).unflatten(0, (-1, 2))
        said = self.trunk(torch.cat([pairs, pairs.flip(1)], dim=-1)).flatten(0, 1)
        return x + silu(self.own(x) + said.index_select(0, graph.edge_index[1]))

    def propagate(self, edge_index: Tensor, size: Any = None, **inputs: Tensor) -> Tensor:
        # Without an override PyG generates one, and leaves a file in the temp folder each time.
        return super().propagate(edge_index, size, **inputs)

    def message(self, legs: Tensor) -> Tensor:
        return legs  # each has one edge, in their own order

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        return inputs.new_zeros(dim_size, *inputs.shape[1:]).index_add_(0, index, inputs)


class _LimbNetwork(Network):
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
        x = silu(self.encoder(self.normaliser(self.view(observation))))
        for layer in self.rounds:
            x = layer(x, graph)
        return x


class LimbActor(_LimbNetwork, Actor):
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
        x = self.encode(observation, graph)
        slots = self.output(x + silu(self.hidden(x))).transpose(1, 2).flatten(0, 1)
        mean = slots.index_select(0, graph.action_node * SLOTS + graph.action_slot)
        log_std = self.log_std[graph.action_kind].clamp(*LOG_STD_RANGE)
        return self.gaussian(mean, log_std, graph.action_group, len(graph.ptr) - 1), None


class LimbCritic(_LimbNetwork, Critic):
    """Pools each robot's legs into one value."""

    inputs = len(LIMB_FEATURES) + len(CRITIC_FEATURES)

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config.baseline_width, config.baseline_rounds)
        self.layers = hidden_layers(config.baseline_width, config.hidden)
        self.head = ValueHead(config.hidden)

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Tensor:
        x = self.encode(observation, graph)
        total = x.new_zeros(len(graph.ptr) - 1, *x.shape[1:]).index_add_(0, graph.batch, x)
        return self.head(self.layers(total * graph.half_share[::2] / 2))
