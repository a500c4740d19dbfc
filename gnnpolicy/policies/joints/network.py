"""The default actor and critic: message passing on the joint graph, with weights for any body."""

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Critic, HiddenState
from gnnpolicy.models.layers import (
    MakeRound,
    MessagePassingLayer,
    TypedWeight,
    descriptor_network,
    hidden_layers,
    pool,
)
from gnnpolicy.models.node_networks import DescriptorActor
from gnnpolicy.models.normaliser import Normaliser, ValueHead
from gnnpolicy.robots.descriptors import NODE_DESCRIPTORS
from gnnpolicy.robots.graph import NODE_TYPES


class Trunk(nn.Module):
    """An encoder and message rounds.

    The weights go by the node's type. The biases, of the encoder and of each round, are computed
    from the node's descriptors, and so tell nodes of one type apart.
    """

    def __init__(
        self, config: NetworkConfig, width: int, rounds: int, make_round: MakeRound
    ) -> None:
        super().__init__()
        self.encoder = TypedWeight(len(NODE_TYPES), len(feature_names(config)), width)
        self.rounds = nn.ModuleList(make_round(width, config.global_path) for _ in range(rounds))
        self.biases = descriptor_network(len(NODE_DESCRIPTORS), (1 + rounds) * width)

    def forward(self, features: Tensor, graph: GraphBatch) -> Tensor:
        """Return node states, `[nodes, sims, width]`, from normalised features."""
        biases = self.biases(graph.node_descriptors).unsqueeze(1)
        encoder_bias, *round_biases = biases.chunk(1 + len(self.rounds), dim=-1)
        encoder_weight = self.encoder().index_select(0, graph.node_type)
        states = torch.baddbmm(encoder_bias, features, encoder_weight).relu_()
        for message_round, bias in zip(self.rounds, round_biases, strict=True):
            states = message_round(states, graph, bias)
        return states


class GraphActor(DescriptorActor):
    """Message rounds, an optional GRU in each node, and a head for each action."""

    def __init__(self, config: NetworkConfig, make_round: MakeRound = MessagePassingLayer) -> None:
        super().__init__(config, Trunk(config, config.width, config.rounds, make_round))


class GraphCritic(Critic):
    """Pools each body's node states, with the actor's hidden state beside them, into one value."""

    def __init__(self, config: NetworkConfig, make_round: MakeRound = MessagePassingLayer) -> None:
        super().__init__()
        self.hidden_size = config.memory
        self.normaliser = Normaliser(len(feature_names(config)))
        self.trunk = Trunk(config, config.baseline_width, config.baseline_rounds, make_round)
        node_width = config.baseline_width + self.hidden_size
        self.layers = hidden_layers(2 * node_width, config.hidden)  # the root's state and the mean
        self.head = ValueHead(config.hidden)

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Tensor:
        states = self.trunk(self.normaliser(self.view(observation)), graph)
        if self.hidden_size:
            if hidden_state is None:
                hidden_state = states.new_zeros(*states.shape[:2], self.hidden_size)
            states = torch.cat([states, hidden_state], dim=-1)
        return self.head(self.layers(pool(states, graph)))
