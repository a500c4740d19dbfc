"""The default policy and baseline: graph networks that fit every body."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network
from gnnpolicy.models.baselines.mlp import hidden_layers
from gnnpolicy.models.distributions import LOG_STD_RANGE
from gnnpolicy.models.layers import MessagePassingLayer, TypedWeight, pool
from gnnpolicy.models.normaliser import Normaliser, Reduce, ValueHead
from gnnpolicy.models.user.layer import UserLayer
from gnnpolicy.robots.descriptors import ACTION_DESCRIPTORS, NODE_DESCRIPTORS
from gnnpolicy.robots.graph import NODE_TYPES

_DESCRIPTOR_WIDTH = 64


def _descriptor_network(inputs: int, outputs: int) -> nn.Sequential:
    first = nn.Linear(inputs, _DESCRIPTOR_WIDTH)
    nn.init.normal_(first.weight, std=2 / inputs**0.5)
    return nn.Sequential(first, nn.Tanh(), nn.Linear(_DESCRIPTOR_WIDTH, outputs))


class Trunk(nn.Module):
    """An encoder and message rounds. Descriptors give each node its biases."""

    def __init__(self, inputs: int, width: int, rounds: int, layer: Any, global_path: str) -> None:
        super().__init__()
        self.encoder = TypedWeight(len(NODE_TYPES), inputs, width)
        self.rounds = nn.ModuleList(
            MessagePassingLayer(width, global_path)
            if layer is None
            else UserLayer(width, layer, global_path)
            for _ in range(rounds)
        )
        self.biases = _descriptor_network(len(NODE_DESCRIPTORS), (1 + rounds) * width)

    def forward(self, features: Tensor, graph: GraphBatch) -> Tensor:
        """Return node states, `[nodes, sims, width]`, from normalised features."""
        biases = self.biases(graph.node_descriptors).unsqueeze(1)
        first, *later = biases.chunk(1 + len(self.rounds), dim=-1)
        x = torch.baddbmm(first, features, self.encoder().index_select(0, graph.node_type)).relu_()
        for layer, bias in zip(self.rounds, later, strict=True):
            x = layer(x, graph, bias)
        return x


class NodeNetwork(Network):
    """A network that gives each node a state."""

    width: int

    def encode(
        self, seen: Tensor, graph: GraphBatch, memory: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        """Return the node states, `[nodes, sims, width]`, and the next memory."""
        raise NotImplementedError


class DescriptorActor(NodeNetwork, Actor):
    """Reads each control channel from its node, with weights made from their descriptors."""

    scale: Tensor

    def __init__(self, config: NetworkConfig, layer: Any = None) -> None:
        super().__init__()
        self.width, self.memory = config.width, config.memory
        self.normaliser = Normaliser(len(feature_names(config)))
        self.trunk = Trunk(self.inputs, config.width, config.rounds, layer, config.global_path)
        inputs = len(NODE_DESCRIPTORS) + len(ACTION_DESCRIPTORS)
        self.heads = _descriptor_network(inputs, config.width + 2)
        if self.memory:
            self.cell = nn.GRUCell(config.width, self.memory)
            self.recall = nn.Linear(self.memory, config.width)
        self.first_log_std = config.log_std
        self._noise: float | None = None
        with torch.no_grad():
            for parameter in self.heads[-1].parameters():
                parameter.mul_(0.1)
        # The optimiser moves each of the many weights behind an output at the same pace, so
        # without these factors one update would throw the actions far off.
        scale = torch.tensor([1 / config.width] * config.width + [0.1, config.log_std_pace])
        self.register_buffer("scale", scale, persistent=False)

    @torch.no_grad()
    def set_noise(self, log_std: float) -> None:
        last = cast(nn.Linear, self.heads[-1])
        last.weight[-1], last.bias[-1] = 0.0, (log_std - self.first_log_std) / self.scale[-1]

    def fix_noise(self, log_std: float) -> None:
        """Give every action this noise, and stop learning it. The stored weights give it too."""
        self.set_noise(log_std)
        self._noise = log_std

    def encode(
        self, seen: Tensor, graph: GraphBatch, memory: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        x = self.trunk(self.normaliser(self.view(seen)), graph)
        if not self.memory:
            return x, None
        before = None if memory is None else memory.flatten(0, 1)
        after = self.cell(x.flatten(0, 1), before).unflatten(0, x.shape[:2])
        return x + self.recall(after), after

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Acted:
        node = graph.action_node
        descriptors = torch.cat([graph.node_descriptors[node], graph.action_descriptors], -1)
        head = self.heads(descriptors) * self.scale
        weight, bias = head[:, None, :-2], head[:, -2:-1]
        log_std = (head[:, -1:] + self.first_log_std).clamp(*LOG_STD_RANGE)
        if self._noise is not None:
            log_std = torch.full_like(log_std, self._noise)
        x, memory = self.encode(observation, graph, memory)
        mean = (x.index_select(0, node) * weight).sum(-1) + bias
        return self.gaussian(mean, log_std, graph.action_group, len(graph.root_node)), memory


class GraphCritic(Critic):
    """Pools the node states of each body into one value."""

    def __init__(self, config: NetworkConfig, layer: Any = None) -> None:
        super().__init__()
        self.memory = config.memory
        self.normaliser = Normaliser(len(feature_names(config)))
        self.trunk = Trunk(
            self.inputs, config.baseline_width, config.baseline_rounds, layer, config.global_path
        )
        self.layers = hidden_layers(2 * (config.baseline_width + self.memory), config.hidden)
        self.head = ValueHead(config.hidden)

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Tensor:
        x = self.trunk(self.normaliser(self.view(observation)), graph)
        if self.memory:
            known = x.new_zeros(*x.shape[:2], self.memory) if memory is None else memory
            x = torch.cat([x, known], dim=-1)
        return self.head(self.layers(pool(x, graph)))


class RootCritic(Critic):
    """Reads the value from the root's state, in a network of its own or in the policy's."""

    def __init__(self, network: NodeNetwork, shared: bool, hidden: int) -> None:
        super().__init__()
        # A tuple hides the policy from `parameters()`: its weights are trained and stored once.
        self.own, self._network = None if shared else network, (network,)
        self.layers, self.head = hidden_layers(network.width, hidden), ValueHead(hidden)

    def observe(self, observation: Tensor, graph: GraphBatch, steps: int, total: Reduce) -> None:
        if self.own:
            self.own.observe(observation, graph, steps, total)

    def tables(self) -> dict[str, Any]:
        return {f"own.{name}": keys for name, keys in self.own.tables().items()} if self.own else {}

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Tensor:
        x, _ = self._network[0].encode(observation, graph, memory)
        return self.head(self.layers(x[graph.root_node]))
