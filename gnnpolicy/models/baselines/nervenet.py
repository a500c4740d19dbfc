"""NerveNet (Wang et al., 2018), Snowflake (Blake et al., 2021), and with memory NerveNet++."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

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
_MOST_CHANNELS = 4  # of one node, with an output of their own


def joint_keys(graph: GraphBatch) -> list[str]:
    """Return the key of each node."""
    return list(chain.from_iterable(graph.node_keys))


def channel_keys(graph: GraphBatch) -> list[str]:
    """Return the key of each action: its node's, with a number for any but a node's first."""
    nodes, numbers = graph.action_node.tolist(), _channel_numbers(graph)
    keys = joint_keys(graph)
    return [keys[node] + (f"#{n}" if n else "") for node, n in zip(nodes, numbers, strict=True)]


def _channel_numbers(graph: GraphBatch) -> list[int]:
    seen: Counter[int] = Counter()
    numbers = []
    for node in graph.action_node.tolist():
        numbers.append(seen[node])
        seen[node] += 1
    return numbers


def _kinds(keys: Sequence[str]) -> list[str]:
    return ["/".join([*key.split("/")[:2], ""]) for key in keys]


def links(graph: GraphBatch, extra: str) -> tuple[Tensor, Tensor]:
    """Return the edges `[2, edges]` with those that `network.links` adds, and their types."""
    edges, types = [graph.edge_index], [graph.edge_type]
    from_parent = graph.edge_index[:, graph.edge_type == EDGE_TYPES.index("parent")]

    def add(pairs: Tensor, name: str) -> None:
        edges.append(pairs)
        types.append(pairs.new_full(pairs.shape[1:], LINK_TYPES.index(name)))

    if extra in ("siblings", "both"):
        parent, child = from_parent
        add(child[((parent[:, None] == parent) & (child[:, None] != child)).nonzero().T], "sibling")
    if extra in ("root", "both"):
        root = graph.root_node[graph.batch]
        far = torch.ones_like(root, dtype=torch.bool)
        far[graph.root_node] = False
        far[from_parent[1, from_parent[0] == root[from_parent[1]]]] = False
        pairs = torch.stack([root[far], far.nonzero()[:, 0]])
        add(pairs, "from_root")
        add(pairs.flip(0), "to_root")
    return torch.cat(edges, dim=1), torch.cat(types)


class Layers(nn.Module):
    """Linear layers for each type, with tanh between them. Each matrix starts orthogonal."""

    def __init__(self, types: int, *sizes: int, bias: float = 0.01) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            torch.stack([nn.init.orthogonal_(torch.empty(shape)) for _ in range(types)])
            for shape in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.full((types, 1, n), bias) for n in sizes[1:])

    def forward(self, x: Tensor, types: Tensor) -> Tensor:
        """Take `[rows, sims, size]`, whose rows have these types."""
        for depth, (bias, weight) in enumerate(zip(self.biases, self.weights, strict=True)):
            x = torch.baddbmm(bias[types], x.tanh() if depth else x, weight[types])
        return x


class Gru(nn.Module):
    """A GRU for each node type. As published, its reset gate acts before the matrix product."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gates = Layers(len(NODE_TYPES), inputs + width, 2 * width, bias=0.0)
        self.candidate = Layers(len(NODE_TYPES), inputs + width, width, bias=0.0)

    def forward(self, x: Tensor, state: Tensor, types: Tensor) -> Tensor:
        keep, reset = self.gates(torch.cat([x, state], dim=-1), types).sigmoid().chunk(2, dim=-1)
        return self.candidate(torch.cat([x, reset * state], dim=-1), types).tanh().lerp(state, keep)


class NerveNet(NodeNetwork):
    """Node states from rounds that share their weights. `joints` are the keys of its tables."""

    def __init__(self, config: NetworkConfig, joints: Sequence[str]) -> None:
        super().__init__()
        self.config, self.joints = config, list(joints)
        self.kinds = list(dict.fromkeys(_kinds(joints)))
        width, types, half = config.width, len(NODE_TYPES), config.width // 2
        self.width, features = config.memory or width, len(feature_names(config))
        self.normaliser = Normaliser(len(joints), 1, features)
        if config.embedding == "learned":
            table = nn.functional.normalize(torch.randn(len(self.kinds), half), dim=0)
            self.embedding = nn.Parameter(table)
        else:
            self.describer = Layers(types, len(NODE_DESCRIPTORS), half)
        self.encoder = Layers(types, features, width - half)
        # With memory a message carries the sender's state too, so that news travels on each step.
        self.message = Layers(len(LINK_TYPES), width + config.memory, width, width, width)
        self.update = Gru(2 * width if config.memory else width, self.width)

    def tables(self) -> dict[str, Sequence[str]]:
        tables: dict[str, Sequence[str]] = {"embedding": self.kinds}
        return tables | dict.fromkeys(("normaliser.mean", "normaliser.variance"), self.joints)

    def _rows(self, graph: GraphBatch) -> Tensor:
        return matching(joint_keys(graph), self.joints).to(graph.batch.device)

    def observe(self, observation: Tensor, graph: GraphBatch, steps: int, total: Reduce) -> None:
        self.normaliser.update(self.view(observation), steps, total, self._rows(graph))

    def encode(
        self, seen: Tensor, graph: GraphBatch, memory: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        config, types = self.config, graph.node_type
        if config.embedding == "learned":
            shares = matching(_kinds(joint_keys(graph)), self.kinds).to(types.device)
            embedded = (shares @ self.embedding)[:, None]
        else:
            embedded = self.describer(graph.node_descriptors[:, None], types).tanh()
        edges = links(graph, config.links)
        sensed = self.encoder(self.normaliser(self.view(seen), self._rows(graph)), types).tanh()
        x = torch.cat([embedded.expand(-1, sensed.shape[1], -1), sensed], dim=-1)
        if config.memory:
            state = x.new_zeros(*x.shape[:2], self.width) if memory is None else memory
            heard = self._hear(torch.cat([x, state], dim=-1), *edges)
            state = self.update(torch.cat([heard, x], dim=-1), state, types)
            return state, state
        for _ in range(config.rounds):
            x = self.update(self._hear(x, *edges), x, types)
        return x, None

    def _hear(self, said: Tensor, edge_index: Tensor, link_types: Tensor) -> Tensor:
        """Return the mean of the messages that reach each node."""
        source, target = edge_index
        messages = self.message(said.index_select(0, source), link_types).tanh()
        inbox = said.new_zeros(*said.shape[:2], self.config.width).index_add_(0, target, messages)
        senders = torch.zeros_like(said[:, 0, 0]).index_add_(0, target, said.new_ones(len(target)))
        return inbox / senders.clamp(min=1).view(-1, 1, 1)


class NerveNetCore(NerveNet):
    """The network behind NerveNet-2's baseline, which sees what a baseline sees."""

    def view(self, observation: Tensor) -> Tensor:
        return observation[..., -self.inputs :]


class NerveNetActor(NerveNet, Actor):
    """One head for all joints, and a log-std for each actuator."""

    def __init__(
        self, config: NetworkConfig, joints: Sequence[str], channels: Sequence[str]
    ) -> None:
        super().__init__(config, joints)
        self.channels = list(channels)
        self.head = Layers(1, self.width, config.width, config.width, _MOST_CHANNELS)
        self.log_std = nn.Parameter(torch.full((len(channels), 1), config.log_std))
        if config.kind == "snowflake":
            for name, parameter in self.named_parameters():
                parameter.requires_grad_(name.startswith(("update.", "log_std")))

    def tables(self) -> dict[str, Sequence[str]]:
        return super().tables() | {"log_std": self.channels}

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Acted:
        node = graph.action_node
        x, memory = self.encode(observation, graph, memory)
        output = node.new_tensor(_channel_numbers(graph)) % _MOST_CHANNELS
        outputs = self.head(x.index_select(0, node), torch.zeros_like(node))
        mean = outputs.take_along_dim(output.view(-1, 1, 1), -1)[..., 0]
        shares = matching(channel_keys(graph), self.channels).to(node.device)
        log_std = (shares @ self.log_std).clamp(*LOG_STD_RANGE)
        return self.gaussian(mean, log_std, graph.action_group, len(graph.root_node)), memory
