"""The default actor and critic: message passing on the joint graph, with weights for any body."""

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.joint_graph.halves import mirrored, turned_features
from gnnpolicy.models.base import Acted, Critic, HiddenState, Network
from gnnpolicy.models.distributions import Gaussian
from gnnpolicy.models.layers import (
    MakeRound,
    MessagePassingLayer,
    TwinPath,
    TypedWeight,
    descriptor_network,
    hidden_layers,
    pool,
)
from gnnpolicy.models.node_networks import DescriptorActor
from gnnpolicy.models.normaliser import Normaliser, Reduce, ValueHead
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
        self.rounds = nn.ModuleList(
            make_round(width, config.global_path, config.mirror) for _ in range(rounds)
        )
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


class _OnHalves(Network):
    """A network that reads the bodies' halves if `network.mirror` is set, and else the bodies."""

    turned: Tensor

    def _set_mirror(self, config: NetworkConfig, make_round: MakeRound) -> None:
        self.mirror = config.mirror
        self.is_recordable = make_round is MessagePassingLayer
        self.register_buffer("turned", turned_features(feature_names(config)), persistent=False)

    def seen(self, observation: Tensor, graph: GraphBatch) -> tuple[Tensor, GraphBatch]:
        """Return the features and the graph that the trunk reads."""
        features = self.view(observation)
        if not self.mirror:
            return features, graph
        return mirrored(features, graph.halves, self.turned), graph.halves

    def observe(self, observation: Tensor, graph: GraphBatch, steps: int, total: Reduce) -> None:
        features, _ = self.seen(observation, graph)
        self.normaliser.update(features, steps, total)


class GraphActor(_OnHalves, DescriptorActor):
    """Message rounds, an optional GRU in each node, and a head for each action."""

    def __init__(self, config: NetworkConfig, make_round: MakeRound = MessagePassingLayer) -> None:
        super().__init__(config, Trunk(config, config.width, config.rounds, make_round))
        self._set_mirror(config, make_round)

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Acted:
        copies, hidden_state = super().forward(*self.seen(observation, graph), hidden_state)
        if not self.mirror:
            return copies, hidden_state
        # A joint on the centre line is in both halves, and takes the mean of what they ask.
        assert isinstance(copies, Gaussian)
        shares = graph.halves.action_share
        mean = _by_action(copies.mean * shares, graph)
        log_std = _by_action(copies.log_std * shares.abs(), graph)
        return self.gaussian(mean, log_std, graph.action_group, copies.groups), hidden_state


def _by_action(values: Tensor, graph: GraphBatch) -> Tensor:
    """Add up the rows of each action's copies in the halves."""
    sums = values.new_zeros(len(graph.action_node), values.shape[1])
    return sums.index_add_(0, graph.halves.action_origin, values)


class GraphCritic(_OnHalves, Critic):
    """Pools each body's node states, with the actor's hidden state beside them, into one value."""

    def __init__(self, config: NetworkConfig, make_round: MakeRound = MessagePassingLayer) -> None:
        super().__init__()
        self.hidden_size = config.memory
        self.normaliser = Normaliser(len(feature_names(config)))
        self.trunk = Trunk(config, config.baseline_width, config.baseline_rounds, make_round)
        node_width = config.baseline_width + self.hidden_size
        self.layers = hidden_layers(2 * node_width, config.hidden)  # the root's state and the mean
        self.head = ValueHead(config.hidden)
        self.twin = TwinPath(node_width, config.hidden) if config.mirror else None
        self._set_mirror(config, make_round)

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Tensor:
        features, graph = self.seen(observation, graph)
        states = self.trunk(self.normaliser(features), graph)
        if self.hidden_size:
            if hidden_state is None:
                hidden_state = states.new_zeros(*states.shape[:2], self.hidden_size)
            states = torch.cat([states, hidden_state], dim=-1)
        parts = graph.bodies
        pooled = pool(states, parts)
        if self.twin is None or parts.twins is None:
            return self.head(self.layers(pooled))
        # Each half sums up the body as it sees it, and the value is read from their mean.
        first, _, second, _ = self.layers
        by_half = self.twin.add_to(first(pooled), pooled, parts).relu_()
        left = parts.part_of_node[graph.root_node]
        mean = (by_half.index_select(0, left) + by_half.index_select(0, parts.twins[left])) / 2
        return self.head(second(mean).relu_())
