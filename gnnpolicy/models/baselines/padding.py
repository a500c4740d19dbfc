"""The MLPs that read bodies of several sizes, padded with zeros."""

from collections import Counter

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network
from gnnpolicy.models.baselines.mlp import Mlp, node_space
from gnnpolicy.models.dense import pad, padded_rows
from gnnpolicy.models.distributions import LOG_STD_RANGE
from gnnpolicy.models.layers import output_layer
from gnnpolicy.models.normaliser import Normaliser, ValueHead
from gnnpolicy.robots.body import Body


def size_of(body: Body) -> tuple[int, int]:
    """Return the room that a body needs: its nodes, and the most controls that one of them has."""
    controls = Counter(action.node for action in body.actions)
    return len(body.nodes), max(controls.values(), default=0)


class _Padded(Network):
    """An MLP on a body's nodes in the order of its file, and then zeros."""

    def __init__(self, config: NetworkConfig, max_nodes: int, hidden_size: int) -> None:
        super().__init__()
        space = node_space(max_nodes, config)
        self.max_nodes = max_nodes
        self.module = Mlp(space, config.hidden, hidden_size)
        # One place holds other joints on other bodies, so statistics by place would not carry over.
        self.normaliser = Normaliser(space.shape[-1])

    def features(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        """Return `[bodies, sims, width]`, and the hidden state, of which each node holds a copy."""
        normalised = self.normaliser(self.view(observation))
        block = pad(normalised, graph, self.max_nodes).transpose(1, 2)
        bodies_by_sims = block.shape[:2]
        flat = block.flatten(2).flatten(0, 1)
        hidden_size = self.module.state_size
        if hidden_size and hidden_state is not None:
            state = hidden_state[graph.root_node].flatten(0, 1)
        else:
            state = flat.new_zeros(len(flat), hidden_size)
        features, state = self.module(None, flat, state)
        features = features.unflatten(0, bodies_by_sims)
        if not hidden_size:
            return features, None
        return features, state.unflatten(0, bodies_by_sims)[graph.batch]


class PaddedActor(_Padded, Actor):
    """Each place has outputs of its own, for the controls of the node that is there."""

    log_std: Tensor

    def __init__(self, config: NetworkConfig, max_nodes: int, max_controls: int) -> None:
        super().__init__(config, max_nodes, config.memory)
        self.max_controls = max_controls
        outputs = max_nodes * max_controls
        self.output = output_layer(config.hidden, outputs)
        self.log_std = nn.Parameter(torch.full((outputs, 1), config.log_std))

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Acted:
        features, hidden_state = self.features(observation, graph, hidden_state)
        node = graph.action_node
        # An action's channel is the number of earlier actions on the same node.
        channel = (node[:, None] == node).long().tril(-1).sum(1)
        row = padded_rows(graph, self.max_nodes)[node] * self.max_controls + channel
        outputs = self.output(features).mT.flatten(0, 1)  # [bodies * outputs, sims]
        mean = outputs.index_select(0, row)
        log_std = self.log_std[row % len(self.log_std)].clamp(*LOG_STD_RANGE)
        return self.gaussian(mean, log_std, graph.action_group, len(graph.root_node)), hidden_state


class PaddedCritic(_Padded, Critic):
    """One value for each body."""

    def __init__(self, config: NetworkConfig, max_nodes: int, hidden_size: int = 0) -> None:
        super().__init__(config, max_nodes, hidden_size)
        self.head = ValueHead(config.hidden)

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Tensor:
        features, _ = self.features(observation, graph, hidden_state)
        return self.head(features)
