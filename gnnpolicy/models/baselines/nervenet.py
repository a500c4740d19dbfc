"""NerveNet (Wang et al., 2018), Snowflake (Blake et al., 2021), and with memory NerveNet++.

These networks have tables with a row for each joint or action. A row is found by its key, as
`transfer.matching` describes.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, HiddenState
from gnnpolicy.models.distributions import LOG_STD_RANGE
from gnnpolicy.models.node_networks import NodeNetwork
from gnnpolicy.models.normaliser import Normaliser, Reduce
from gnnpolicy.models.transfer import matching
from gnnpolicy.robots.descriptors import NODE_DESCRIPTORS
from gnnpolicy.robots.graph import EDGE_TYPES, NODE_TYPES

LINK_TYPES = (*EDGE_TYPES, "sibling", "from_root", "to_root")
_HEAD_OUTPUTS = 4  # a node with more actions uses these again in turn
_TRAINED_IN_SNOWFLAKE = ("update.", "log_std")


def joint_keys(graph: GraphBatch) -> list[str]:
    """Return the key of each node."""
    return list(chain.from_iterable(graph.node_keys))


def channel_keys(graph: GraphBatch) -> list[str]:
    """Return the key of each action: its node's, with a number for any but a node's first."""
    node_keys = joint_keys(graph)
    keys = []
    for node, channel in zip(graph.action_node.tolist(), _channels(graph), strict=True):
        keys.append(f"{node_keys[node]}#{channel}" if channel else node_keys[node])
    return keys


def _channels(graph: GraphBatch) -> list[int]:
    """Return, for each action, the number of earlier actions on its node."""
    actions_by_node: Counter[int] = Counter()
    channels = []
    for node in graph.action_node.tolist():
        channels.append(actions_by_node[node])
        actions_by_node[node] += 1
    return channels


def _kind_keys(keys: Sequence[str]) -> list[str]:
    """Return the keys without their joints' names."""
    kind_keys = []
    for key in keys:
        node_type, kind, _ = key.split("/", 2)
        kind_keys.append(f"{node_type}/{kind}/")
    return kind_keys


def links(graph: GraphBatch, extra: str) -> tuple[Tensor, Tensor]:
    """Return the edges `[2, edges]` with those that `network.links` adds, and their types."""
    parent, child = graph.edge_index[:, graph.edge_type == EDGE_TYPES.index("parent")]
    added = {}
    if extra in ("siblings", "both"):
        are_siblings = (parent[:, None] == parent) & (child[:, None] != child)
        added["sibling"] = child[are_siblings.nonzero().T]
    if extra in ("root", "both"):
        # Only the nodes that have no edge to their root yet get one.
        root = graph.root_node[graph.batch]
        is_distant = torch.ones_like(root, dtype=torch.bool)
        is_distant[graph.root_node] = False
        is_distant[child[parent == root[child]]] = False
        added["from_root"] = torch.stack([root[is_distant], is_distant.nonzero()[:, 0]])
        added["to_root"] = added["from_root"].flip(0)
    types = [graph.edge_type]
    for name, edges in added.items():
        types.append(edges.new_full(edges.shape[1:], LINK_TYPES.index(name)))
    return torch.cat([graph.edge_index, *added.values()], dim=1), torch.cat(types)


class TypedMlp(nn.Module):
    """Linear layers for each type, with tanh between them. Each matrix starts orthogonal."""

    def __init__(self, types: int, *sizes: int, bias: float = 0.01) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            torch.stack([nn.init.orthogonal_(torch.empty(shape)) for _ in range(types)])
            for shape in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.full((types, 1, size), bias) for size in sizes[1:])

    def forward(self, values: Tensor, types: Tensor) -> Tensor:
        """Take `[rows, sims, size]`, whose rows have these types."""
        for depth, (bias, weight) in enumerate(zip(self.biases, self.weights, strict=True)):
            if depth > 0:
                values = values.tanh()
            values = torch.baddbmm(bias[types], values, weight[types])
        return values


class TypedGru(nn.Module):
    """A GRU for each node type. As published, its reset gate acts before the matrix product."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gates = TypedMlp(len(NODE_TYPES), inputs + width, 2 * width, bias=0.0)
        self.candidate = TypedMlp(len(NODE_TYPES), inputs + width, width, bias=0.0)

    def forward(self, inputs: Tensor, state: Tensor, types: Tensor) -> Tensor:
        """Return the next state, `[nodes, sims, width]`."""
        gates = self.gates(torch.cat([inputs, state], dim=-1), types).sigmoid()
        keep, reset = gates.chunk(2, dim=-1)
        candidate = self.candidate(torch.cat([inputs, reset * state], dim=-1), types).tanh()
        return candidate.lerp(state, keep)


class NerveNet(NodeNetwork):
    """Node states from rounds that share their weights. `joints` are the keys of its tables.

    Half of a node's first state is an embedding of its joint, and half encodes its features.
    """

    def __init__(self, config: NetworkConfig, joints: Sequence[str]) -> None:
        super().__init__()
        self.config = config
        self.joints = list(joints)
        self.kinds = list(dict.fromkeys(_kind_keys(joints)))
        self.width = config.memory or config.width
        width = config.width
        embedding_width = width // 2
        feature_count = len(feature_names(config))
        self.normaliser = Normaliser(len(joints), 1, feature_count)
        if config.embedding == "learned":
            table = nn.functional.normalize(torch.randn(len(self.kinds), embedding_width), dim=0)
            self.embedding = nn.Parameter(table)
        else:
            self.describer = TypedMlp(len(NODE_TYPES), len(NODE_DESCRIPTORS), embedding_width)
        self.encoder = TypedMlp(len(NODE_TYPES), feature_count, width - embedding_width)
        # With memory, a step has one round. A message then carries the sender's hidden state too,
        # so that information travels one edge further with each step.
        self.message = TypedMlp(len(LINK_TYPES), width + config.memory, width, width, width)
        self.update = TypedGru(2 * width if config.memory else width, self.width)

    def tables(self) -> dict[str, Sequence[str]]:
        return {
            "embedding": self.kinds,
            "normaliser.mean": self.joints,
            "normaliser.variance": self.joints,
        }

    def observe(self, observation: Tensor, graph: GraphBatch, steps: int, total: Reduce) -> None:
        self.normaliser.update(self.view(observation), steps, total, self._joint_shares(graph))

    def encode(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        states = self._first_states(observation, graph)
        edge_index, link_types = links(graph, self.config.links)
        if not self.config.memory:
            for _ in range(self.config.rounds):
                messages = self._mean_messages(states, edge_index, link_types)
                states = self.update(messages, states, graph.node_type)
            return states, None
        if hidden_state is None:
            hidden_state = states.new_zeros(*states.shape[:2], self.width)
        outgoing = torch.cat([states, hidden_state], dim=-1)
        messages = self._mean_messages(outgoing, edge_index, link_types)
        updated = self.update(torch.cat([messages, states], dim=-1), hidden_state, graph.node_type)
        return updated, updated

    def _joint_shares(self, graph: GraphBatch) -> Tensor:
        return matching(joint_keys(graph), self.joints).to(graph.batch.device)

    def _first_states(self, observation: Tensor, graph: GraphBatch) -> Tensor:
        types = graph.node_type
        if self.config.embedding == "learned":
            shares = matching(_kind_keys(joint_keys(graph)), self.kinds).to(types.device)
            embedding = (shares @ self.embedding)[:, None]
        else:
            embedding = self.describer(graph.node_descriptors[:, None], types).tanh()
        features = self.normaliser(self.view(observation), self._joint_shares(graph))
        encoded = self.encoder(features, types).tanh()
        sims = encoded.shape[1]
        return torch.cat([embedding.expand(-1, sims, -1), encoded], dim=-1)

    def _mean_messages(self, states: Tensor, edge_index: Tensor, link_types: Tensor) -> Tensor:
        """Return the mean of the messages that reach each node, or zeros if none does."""
        source, target = edge_index
        nodes, sims, _ = states.shape
        messages = self.message(states.index_select(0, source), link_types).tanh()
        sums = states.new_zeros(nodes, sims, self.config.width).index_add_(0, target, messages)
        counts = states.new_zeros(nodes).index_add_(0, target, states.new_ones(len(target)))
        return sums / counts.clamp(min=1).view(-1, 1, 1)


class NerveNetCore(NerveNet):
    """The network behind NerveNet-2's critic, which reads the features that a critic does."""

    def view(self, observation: Tensor) -> Tensor:
        return observation[..., -self.inputs :]


class NerveNetActor(NerveNet, Actor):
    """One head for all joints, and a log standard deviation for each of `channels`."""

    log_std: Tensor

    def __init__(
        self, config: NetworkConfig, joints: Sequence[str], channels: Sequence[str]
    ) -> None:
        super().__init__(config, joints)
        self.channels = list(channels)
        self.head = TypedMlp(1, self.width, config.width, config.width, _HEAD_OUTPUTS)
        self.log_std = nn.Parameter(torch.full((len(channels), 1), config.log_std))
        if config.kind == "snowflake":
            for name, parameter in self.named_parameters():
                parameter.requires_grad_(name.startswith(_TRAINED_IN_SNOWFLAKE))

    def tables(self) -> dict[str, Sequence[str]]:
        return super().tables() | {"log_std": self.channels}

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Acted:
        node = graph.action_node
        states, hidden_state = self.encode(observation, graph, hidden_state)
        outputs = self.head(states.index_select(0, node), torch.zeros_like(node))
        column = node.new_tensor(_channels(graph)) % _HEAD_OUTPUTS
        mean = outputs.take_along_dim(column.view(-1, 1, 1), -1)[..., 0]
        shares = matching(channel_keys(graph), self.channels).to(node.device)
        log_std = (shares @ self.log_std).clamp(*LOG_STD_RANGE)
        return self.gaussian(mean, log_std, graph.action_group, len(graph.root_node)), hidden_state
