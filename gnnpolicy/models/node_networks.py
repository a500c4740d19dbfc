"""What the networks that give each node a state have in common: their action and value heads."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network
from gnnpolicy.models.distributions import LOG_STD_RANGE
from gnnpolicy.models.layers import descriptor_network, hidden_layers
from gnnpolicy.models.normaliser import Normaliser, Reduce, ValueHead
from gnnpolicy.robots.descriptors import ACTION_DESCRIPTORS, NODE_DESCRIPTORS

_INITIAL_HEAD_GAIN = 0.1
_BIAS_SCALE = 0.1
# An action's head is `width` weights, and then these two columns.
_BIAS = -2
_LOG_STD = -1


class NodeNetwork(Network):
    """A network that gives each node a state."""

    def encode(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        """Return the node states, `[nodes, sims, width]`, and the next hidden state."""
        raise NotImplementedError


class DescriptorActor(NodeNetwork, Actor):
    """Reads each action from its node's state, with a head that is made from descriptors.

    A small network maps the descriptors of an action and of its node to weights w, a bias b and a
    change of the log standard deviation. The action's mean is w · state + b. So no weight belongs
    to a joint, and the actor fits any body.

    `trunk(features, graph)` turns normalised features into node states.
    """

    scale: Tensor

    def __init__(self, config: NetworkConfig, trunk: nn.Module) -> None:
        super().__init__()
        self.width = config.width
        self.hidden_size = config.memory
        self.normaliser = Normaliser(len(feature_names(config)))
        self.trunk = trunk
        descriptor_count = len(NODE_DESCRIPTORS) + len(ACTION_DESCRIPTORS)
        self.heads = descriptor_network(descriptor_count, config.width + 2)
        if self.hidden_size:
            self.cell = nn.GRUCell(config.width, self.hidden_size)
            self.recall = nn.Linear(self.hidden_size, config.width)
        self.initial_log_std = config.log_std
        self._fixed_log_std: float | None = None
        with torch.no_grad():
            for parameter in self.heads[-1].parameters():
                parameter.mul_(_INITIAL_HEAD_GAIN)
        # The optimiser moves each of the many weights behind an output by about the learning rate,
        # and their effects add up. These factors keep one update from changing the actions much.
        weight_scales = [1 / config.width] * config.width
        scale = torch.tensor([*weight_scales, _BIAS_SCALE, config.log_std_pace])
        self.register_buffer("scale", scale, persistent=False)

    @torch.no_grad()
    def set_noise(self, log_std: float) -> None:
        output = cast(nn.Linear, self.heads[-1])
        output.weight[_LOG_STD] = 0.0
        output.bias[_LOG_STD] = (log_std - self.initial_log_std) / self.scale[_LOG_STD]

    def fix_noise(self, log_std: float) -> None:
        """Give every action this noise, and stop learning it. The stored weights give it too."""
        self.set_noise(log_std)
        self._fixed_log_std = log_std

    def encode(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        states = self.trunk(self.normaliser(self.view(observation)), graph)
        if not self.hidden_size:
            return states, None
        # One GRU cell serves every node of every simulation.
        previous = None if hidden_state is None else hidden_state.flatten(0, 1)
        updated = self.cell(states.flatten(0, 1), previous).unflatten(0, states.shape[:2])
        return states + self.recall(updated), updated

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Acted:
        node = graph.action_node
        descriptors = torch.cat([graph.node_descriptors[node], graph.action_descriptors], dim=-1)
        head = self.heads(descriptors) * self.scale
        weight = head[:, None, :_BIAS]
        bias = head[:, _BIAS:_LOG_STD]
        log_std = (head[:, _LOG_STD:] + self.initial_log_std).clamp(*LOG_STD_RANGE)
        if self._fixed_log_std is not None:
            log_std = torch.full_like(log_std, self._fixed_log_std)
        states, hidden_state = self.encode(observation, graph, hidden_state)
        mean = (states.index_select(0, node) * weight).sum(-1) + bias
        return self.gaussian(mean, log_std, graph.action_group, len(graph.root_node)), hidden_state


class RootCritic(Critic):
    """Reads the value from the root's state in `network`, which is the actor if it is `shared`."""

    def __init__(self, network: NodeNetwork, hidden: int, *, shared: bool) -> None:
        super().__init__()
        self.own = None if shared else network
        """The network, if its weights are the critic's to train and to store."""
        # Torch does not register a module inside a tuple, so an actor's weights are not ours too.
        self._unregistered = (network,)
        self.layers = hidden_layers(network.width, hidden)
        self.head = ValueHead(hidden)

    def observe(self, observation: Tensor, graph: GraphBatch, steps: int, total: Reduce) -> None:
        if self.own is not None:
            self.own.observe(observation, graph, steps, total)

    def tables(self) -> dict[str, Sequence[str]]:
        if self.own is None:
            return {}
        return {f"own.{name}": keys for name, keys in self.own.tables().items()}

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Tensor:
        (network,) = self._unregistered
        states, _ = network.encode(observation, graph, hidden_state)
        return self.head(self.layers(states[graph.root_node]))
