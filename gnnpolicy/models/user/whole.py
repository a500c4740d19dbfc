"""The actor and the critic that hold a `GraphNetwork`, and give it what the learner needs."""

import torch
from torch import Tensor, nn

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network
from gnnpolicy.models.distributions import LOG_STD_RANGE
from gnnpolicy.models.graph_network import GraphNetwork, Sizes
from gnnpolicy.models.normaliser import FixedScales, Normaliser, Reduce, ValueHead
from gnnpolicy.models.user.parts import UserPart, checked_pair, expect_tensor, noise, state_size_of
from gnnpolicy.models.user.probe_graphs import (
    LARGER_TREE,
    PROBED_TREE,
    SMALLER_TREE,
    described_graph,
)


class _Whole(Network, UserPart):
    """A `GraphNetwork` behind the scaling of its features, with a check of what it returns."""

    kind = "network"
    remedy = (
        "Keep the simulations, on axis 1, apart. Pool or attend only among nodes that have the "
        "same graph.batch, and mask the padding of to_sequences."
    )
    output_name: str
    output_axes: str

    def __init__(
        self, module: GraphNetwork, sizes: Sizes, scaling: Normaliser | FixedScales
    ) -> None:
        super().__init__()
        self.module = module
        self.sizes = sizes
        self.width = sizes.width
        self.scaling = scaling
        self.state_size = state_size_of(module)

    @property
    def inputs(self) -> int:
        return self.sizes.features

    @property
    def user_module(self) -> nn.Module:
        return self.module

    def observe(self, observation: Tensor, graph: GraphBatch, steps: int, total: Reduce) -> None:
        if isinstance(self.scaling, Normaliser):
            self.scaling.update(self.view(observation), steps, total)

    def body_of_row(self, graph: GraphBatch) -> Tensor:
        """Return the body that each row of the module's output belongs to."""
        raise NotImplementedError

    def outputs(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState
    ) -> tuple[Tensor, Tensor]:
        features = self.scaling(self.view(observation))
        if hidden_state is None or not self.state_size:
            hidden_state = features.new_zeros(*features.shape[:2], self.state_size)
        return self._call_module(features, graph, hidden_state)

    def _call_module(self, x: Tensor, graph: GraphBatch, state: Tensor) -> tuple[Tensor, Tensor]:
        name = f"{type(self.module).__name__}.forward"
        output, next_state = checked_pair(self.module(x, graph, state), name, self.output_name)
        shape = (len(self.body_of_row(graph)), x.shape[1])
        expect_tensor(output, shape, f"{name}'s {self.output_name}", self.output_axes)
        if not self.state_size and next_state is None:
            return output, state
        expect_tensor(next_state, state.shape, f"{name}'s state", "[nodes, sims, state_size]")
        return output, next_state

    def probe(self, batch_seed: int | None) -> Tensor:
        # In a batch, the probed body is the middle one of three, in the middle simulation.
        trees = [PROBED_TREE] if batch_seed is None else [SMALLER_TREE, PROBED_TREE, LARGER_TREE]
        middle = len(trees) // 2
        sizes = self.sizes
        graph = described_graph(trees, sizes.node_descriptors, sizes.action_descriptors)
        nodes = graph.batch == middle
        widths = [sizes.features, self.state_size]
        inputs = 2 * noise((len(nodes), len(trees), sum(widths)), seed=1 + (batch_seed or 0))
        inputs[nodes, middle] = noise((len(PROBED_TREE) + 1, sum(widths)), seed=0)
        x, state = inputs.split(widths, dim=-1)
        output, state = self._call_module(x.contiguous(), graph, state.contiguous())
        rows = self.body_of_row(graph) == middle
        return torch.cat([output[rows, middle], state[nodes, middle].flatten()])


class WholeActor(_Whole, Actor):
    """The module gives the means. Each action's noise is learned from its descriptors."""

    output_name = "actions"
    output_axes = "[actions, sims]"
    log_std: Tensor

    def __init__(
        self, module: GraphNetwork, sizes: Sizes, scaling: Normaliser | FixedScales, log_std: float
    ) -> None:
        super().__init__(module, sizes, scaling)
        self.log_std = nn.Parameter(torch.full((1,), log_std))
        self.noise_weight = nn.Parameter(torch.zeros(sizes.action_descriptors, 1))

    @torch.no_grad()
    def set_noise(self, log_std: float) -> None:
        super().set_noise(log_std)
        self.noise_weight.zero_()

    def body_of_row(self, graph: GraphBatch) -> Tensor:
        return graph.batch[graph.action_node]

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Acted:
        mean, state = self.outputs(observation, graph, hidden_state)
        change = graph.action_descriptors @ self.noise_weight / len(self.noise_weight)
        log_std = (self.log_std + change).clamp(*LOG_STD_RANGE)
        distribution = self.gaussian(mean, log_std, graph.action_group, len(graph.root_node))
        return distribution, state if self.state_size else None


class WholeCritic(_Whole, Critic):
    """The module gives standardised values, which the head scales to the returns."""

    output_name = "values"
    output_axes = "[bodies, sims]"

    def __init__(
        self, module: GraphNetwork, sizes: Sizes, scaling: Normaliser | FixedScales
    ) -> None:
        super().__init__(module, sizes, scaling)
        self.reads_hidden_state = bool(self.state_size)
        self.head = ValueHead(1)
        nn.init.ones_(self.head.linear.weight)
        nn.init.zeros_(self.head.linear.bias)

    def body_of_row(self, graph: GraphBatch) -> Tensor:
        return graph.batch[graph.root_node]

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Tensor:
        values, _ = self.outputs(observation, graph, hidden_state)
        return self.head(values[..., None])


def whole_critic(
    actor: WholeActor, sizes: Sizes, scaling: Normaliser | FixedScales
) -> WholeCritic | None:
    """Return the critic that an actor's module names, if it names one."""
    critic_class = type(actor.module).critic
    if critic_class is None:
        return None
    if not (isinstance(critic_class, type) and issubclass(critic_class, GraphNetwork)):
        raise Error("A network's `critic` is a subclass of GraphNetwork itself, and no instance.")
    critic = WholeCritic(critic_class(sizes), sizes, scaling)
    if critic.state_size not in (0, actor.state_size):
        raise Error(
            f"A critic reads its actor's state, so its state_size is 0 or {actor.state_size}, "
            f"and not {critic.state_size}."
        )
    return critic
