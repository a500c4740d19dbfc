"""The parts that networks share: small MLPs, weights by type, pooling and a message round.

Node states are `[nodes, sims, width]`. Attributes that hold weights are keys of stored checkpoints.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from gnnpolicy.envs.joint_graph.features import GraphBatch, Parts
from gnnpolicy.robots.graph import EDGE_TYPES, NODE_TYPES

_RELU_GAIN = 2**0.5
_OUTPUT_GAIN = 0.01
_ROUND_GAIN = 0.5
_DESCRIPTOR_WIDTH = 64

MakeRound = Callable[[int, str, bool], nn.Module]
"""From a width, `network.global_path` and `network.mirror` to a module like our round."""


def hidden_layers(inputs: int, width: int) -> nn.Sequential:
    """Return two ReLU layers of this width, with orthogonal weights."""
    first = nn.Linear(inputs, width)
    second = nn.Linear(width, width)
    for layer in (first, second):
        nn.init.orthogonal_(layer.weight, _RELU_GAIN)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


def output_layer(inputs: int, outputs: int) -> nn.Linear:
    """Return a policy's last layer, whose outputs start near zero."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, _OUTPUT_GAIN)
    nn.init.zeros_(layer.bias)
    return layer


def descriptor_layer(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """Return a layer for descriptors, whose weights start large because its inputs are small."""
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=2 / inputs**0.5)
    return layer


def descriptor_network(inputs: int, outputs: int) -> nn.Sequential:
    """Return an MLP that makes biases or weights from the descriptors of a node or an action."""
    first = descriptor_layer(inputs, _DESCRIPTOR_WIDTH)
    return nn.Sequential(first, nn.Tanh(), nn.Linear(_DESCRIPTOR_WIDTH, outputs))


class TypedWeight(nn.Module):
    """A matrix per type: a shared base plus a residual that starts at zero.

    A type that training never met keeps a zero residual, and so uses the base.
    """

    def __init__(self, types: int, *shape: int, gain: float = 1.0) -> None:
        super().__init__()
        fan_in = shape[-2]
        self.base = nn.Parameter(torch.randn(shape) * gain / fan_in**0.5)
        self.residual = nn.Parameter(torch.zeros(types, *shape))

    def forward(self) -> Tensor:
        """Return `[types, *shape]`."""
        return self.base + self.residual


def pool(states: Tensor, parts: Parts) -> Tensor:
    """Return each part's root state beside its mean state, `[parts, sims, 2 * width]`."""
    if len(parts.roots) == 1:
        return torch.cat([states[:1], states.sum(0, keepdim=True) / len(states)], dim=-1)
    sums = states.new_zeros(len(parts.roots), *states.shape[1:])
    sums.index_add_(0, parts.part_of_node, states)
    return torch.cat([states.index_select(0, parts.roots), sums / parts.sizes], dim=-1)


class TwinPath(nn.Linear):
    """Tells a part of one half of a body the mean state of that part in the other half."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs, bias=False)

    def add_to(self, messages: Tensor, pooled: Tensor, parts: Parts) -> Tensor:
        """`pooled` is the result of `pool`, and `messages` is `[parts, sims, outputs]`."""
        if parts.twins is None or parts.has_twin is None:
            return messages
        twin_means = pooled[..., self.in_features :].index_select(0, parts.twins)
        return messages + self(twin_means * parts.has_twin)


class GlobalPath(nn.Linear):
    """Tells each node the root state and the mean state of its `segment`, or of its `body`.

    A policy that times every limb by the body's one root fails on a longer body, whose far end
    moves otherwise. A segment looks the same however many there are.
    """

    def __init__(self, width: int, over: str, mirror: bool = False) -> None:
        super().__init__(2 * width, width, bias=False)
        self.over = over
        self.twin = TwinPath(width, width) if mirror else None

    def messages(self, states: Tensor, graph: GraphBatch) -> Tensor:
        """Return `[nodes, sims, width]`, or one row to broadcast if all nodes get the same."""
        parts = graph.bodies if self.over == "body" else graph.segments
        pooled = pool(states, parts)
        messages = self(pooled)
        if self.twin is not None:
            messages = self.twin.add_to(messages, pooled, parts)
        return messages.index_select(0, parts.part_of_node) if len(messages) > 1 else messages


class MessagePassingLayer(MessagePassing):
    """One residual round, in which node i with the state h_i computes

        h_i + relu(b_i + g_i + h_i W[type_i] + Σ_e mean_j(h_j) V[type_i, e])

    The sum is over edge types e, and the mean over the nodes j that send to i along that type.
    g_i is the message of the global path. W is `own`, V is `heard`, and the path is `whole`.
    """

    def __init__(self, width: int, global_path: str = "body", mirror: bool = False) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.own = TypedWeight(len(NODE_TYPES), width, width, gain=_ROUND_GAIN)
        self.heard = TypedWeight(len(NODE_TYPES), len(EDGE_TYPES), width, width, gain=_ROUND_GAIN)
        self.whole = None if global_path == "off" else GlobalPath(width, global_path, mirror)

    def forward(self, states: Tensor, graph: GraphBatch, bias: Tensor) -> Tensor:
        """Return the next node states. `bias` is `[nodes, 1, width]`."""
        # `edge_share` is 1 over the number of like edges into the receiver: the sum is the mean.
        edge_weight = self.heard().flatten(0, 1).index_select(0, graph.edge_kind) * graph.edge_share
        self_weight = self.own().index_select(0, graph.node_type)
        if self.whole is None:
            total = bias.baddbmm(states, self_weight)
        else:
            total = (self.whole.messages(states, graph) + bias).baddbmm_(states, self_weight)
        total = self.propagate(graph.edge_index, x=states, weight=edge_weight, total=total)
        return states + total.relu_()

    def propagate(self, edge_index: Tensor, **inputs: Tensor) -> Tensor:
        # Without an override PyG generates one, and leaves a file in the temp folder each time.
        return super().propagate(edge_index, **inputs)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return torch.bmm(x_j, weight)

    def aggregate(self, inputs: Tensor, index: Tensor, total: Tensor) -> Tensor:
        # Whole rows of `[sims, width]` at a time, which is much faster than PyG's scatter.
        return total.index_add_(0, index, inputs)
