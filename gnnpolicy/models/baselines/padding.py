"""Bodies of several sizes as one block, and the MLPs that read such a block."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network
from gnnpolicy.models.baselines.mlp import Mlp, node_space, output_layer
from gnnpolicy.models.distributions import LOG_STD_RANGE
from gnnpolicy.models.normaliser import Normaliser, ValueHead
from gnnpolicy.robots.body import Body


def size_of(body: Body) -> tuple[int, int]:
    """Return the room that a body needs: its nodes, and the most controls that one of them has."""
    controls = Counter(action.node for action in body.actions)
    return len(body.nodes), max(controls.values(), default=0)


def places(graph: GraphBatch, room: int) -> Tensor:
    """Return each node's row, `[nodes]`, if every body takes `room` rows."""
    nodes = torch.arange(len(graph.batch), device=graph.batch.device)
    return graph.batch * room + nodes - graph.ptr[graph.batch]


def pad(x: Tensor, graph: GraphBatch, room: int) -> Tensor:
    """Turn `[nodes, sims, size]` into `[bodies, room, sims, size]`, with zeros for the rest."""
    bodies = len(graph.root_node)
    if len(x) < bodies * room:
        x = x.new_zeros(bodies * room, *x.shape[1:]).index_copy_(0, places(graph, room), x)
    return x.unflatten(0, (bodies, room))


class _Padded(Network):
    """An MLP on a body's nodes in the order of its file, and then zeros."""

    def __init__(self, config: NetworkConfig, nodes: int, memory: int) -> None:
        super().__init__()
        space = node_space(nodes, config)
        self.nodes, self.module = nodes, Mlp(space, config.hidden, memory)
        # One place holds other joints on other bodies, so statistics by place would not carry over.
        self.normaliser = Normaliser(space.shape[-1])

    def features(
        self, seen: Tensor, graph: GraphBatch, memory: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        """Return `[bodies, sims, width]`, and the memory, of which each node holds a copy."""
        block = pad(self.normaliser(self.view(seen)), graph, self.nodes).transpose(1, 2)
        flat, size = block.flatten(2).flatten(0, 1), self.module.state_size
        state = flat.new_zeros(len(flat), size)
        if size and memory is not None:
            state = memory[graph.root_node].flatten(0, 1)
        x, state = (y.unflatten(0, block.shape[:2]) for y in self.module(None, flat, state))
        return x, state[graph.batch] if size else None


class PaddedActor(_Padded, Actor):
    """Each place has outputs of its own, for the controls of the node that is there."""

    def __init__(self, config: NetworkConfig, size: Sequence[int]) -> None:
        nodes, self.controls = size
        super().__init__(config, nodes, config.memory)
        self.output = output_layer(config.hidden, nodes * self.controls)
        self.log_std = nn.Parameter(torch.full((nodes * self.controls, 1), config.log_std))

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Acted:
        x, memory = self.features(observation, graph, memory)
        node, outputs = graph.action_node, len(self.log_std)
        earlier = (node[:, None] == node).long().tril(-1).sum(1)  # controls of the same node
        row = places(graph, self.nodes)[node] * self.controls + earlier
        mean = self.output(x).mT.flatten(0, 1).index_select(0, row)
        log_std = self.log_std[row % outputs].clamp(*LOG_STD_RANGE)
        return self.gaussian(mean, log_std, graph.action_group, len(graph.root_node)), memory


class PaddedCritic(_Padded, Critic):
    """One value for each body."""

    def __init__(self, config: NetworkConfig, nodes: int, memory: int = 0) -> None:
        super().__init__(config, nodes, memory)
        self.head = ValueHead(config.hidden)

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Tensor:
        return self.head(self.features(observation, graph, memory)[0])
