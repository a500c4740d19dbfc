"""What the learner asks of an actor and of a critic.

Tensors have the simulations, or the samples of an update, on axis 1. A *group* is one body of a
batch. An environment or a game is a single group.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.joint_graph.user_features import UserFeatures
from gnnpolicy.models.distributions import Distribution, Gaussian
from gnnpolicy.models.normaliser import Normaliser, Reduce, ValueHead

Observation: TypeAlias = Any
"""For robots, `[nodes, sims, features]`. For an environment, a nest of `[1, sims, ...]`."""
HiddenState = Tensor | None
"""What an actor keeps between steps, `[nodes or 1, sims, size]`. None is zeros, or no memory."""
Acted = tuple[Distribution, HiddenState]
"""The distribution of a step's actions, and the hidden state after the step."""


class Network(nn.Module):
    """What actors and critics have in common."""

    normaliser: Normaliser
    width = 32
    """Of a node's state. For a network without nodes, only how much memory a sample takes."""
    is_recordable = False
    """Whether a pass never turns to the host, so that a GPU may replay it as a CUDA graph."""

    @property
    def inputs(self) -> int:
        """How many of a node's features it reads."""
        return self.normaliser.mean.shape[-1]

    def view(self, observation: Observation) -> Tensor:
        """Return the part of an observation that the normaliser standardises."""
        raise NotImplementedError

    def observe(
        self, observation: Observation, graph: GraphBatch, steps: int, total: Reduce
    ) -> None:
        """Add a rollout to the normaliser's statistics.

        `steps` counts the control steps of all ranks, and `total` sums a tensor over the ranks.
        """
        self.normaliser.update(self.view(observation), steps, total)

    def normalisers(self) -> list[Normaliser]:
        return [module for module in self.modules() if isinstance(module, Normaliser)]

    def tables(self) -> dict[str, Sequence[str]]:
        """Return the names of the tensors that have a row for each joint, with the rows' keys."""
        return {}


class Actor(Network):
    """`forward(observation, graph, hidden_state=None)` returns `Acted`.

    It reads the first `inputs` features of each node.
    """

    user_features: UserFeatures = {}  # noqa: RUF012
    """The user's functions, without which these weights cannot act."""
    clipped_mean = False
    """Whether its action without noise is the mean of the samples after clipping to [-1, 1]."""
    log_std: Tensor | None
    """The learned action noise, or None for discrete actions.

    An actor that computes its noise in another way overrides `set_noise`.
    """

    def view(self, observation: Observation) -> Tensor:
        return observation[..., : self.inputs]

    def gaussian(self, mean: Tensor, log_std: Tensor, group: Tensor, groups: int) -> Gaussian:
        return Gaussian(mean, log_std, group, groups, self.clipped_mean)

    @torch.no_grad()
    def set_noise(self, log_std: float) -> None:
        """Give every continuous action this log standard deviation, which goes on learning."""
        if self.log_std is not None:
            self.log_std.fill_(log_std)

    def unroll(
        self,
        observation: Observation,
        graph: GraphBatch,
        hidden_state: HiddenState,
        restarted: Tensor,
    ) -> tuple[Distribution, Tensor | None]:
        """Run chunks of consecutive steps, as an update does.

        Args:
            observation: `length * chunks` samples on axis 1: step 0 of every chunk, then step 1.
            graph: The bodies.
            hidden_state: The one before step 0, `[nodes or 1, chunks, size]`. None if the actor
                has no memory.
            restarted: Whether an episode begins after each step, `[groups, length, chunks]`.

        Returns:
            The distribution of every sample, and a scalar to add to the loss or None.
        """
        if hidden_state is None:
            distribution, _ = self(observation, graph)
            return distribution, None
        _, length, chunks = restarted.shape
        distributions = []
        for step in range(length):
            step_observation = _samples(observation, step * chunks, chunks)
            distribution, hidden_state = self(step_observation, graph, hidden_state)
            hidden_state = reset_hidden(hidden_state, restarted[:, step], graph)
            distributions.append(distribution)
        return distribution.concatenate(distributions), None


class Critic(Network):
    """`forward(observation, graph, hidden_state=None)` returns values, `[groups, sims]`.

    Action values are `[1, sims, options]`. The hidden state is the actor's, from before that step.
    It reads the last `inputs` features of each node.
    """

    head: ValueHead
    reads_hidden_state = True

    def view(self, observation: Observation) -> Tensor:
        return observation[..., -self.inputs :]


class Sides(Actor, Critic):
    """The actors, or the critics, of a game's players or teams."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__()
        self.sides: Any = nn.ModuleList(networks)

    def of(self, player: int) -> Any:
        """Return a player's actor or critic. Teams take the seats in turn."""
        return self.sides[player % len(self.sides)]

    def set_noise(self, log_std: float) -> None:
        for actor in self.sides:
            actor.set_noise(log_std)


def reset_hidden(hidden_state: HiddenState, reset_mask: Tensor, graph: GraphBatch) -> HiddenState:
    """Zero the hidden state wherever an episode begins, which `[groups, sims]` marks."""
    if hidden_state is None:
        return None
    if len(reset_mask) > 1:  # a single group broadcasts over its nodes
        reset_mask = reset_mask[graph.batch]
    return hidden_state.masked_fill(reset_mask[..., None], 0.0)


def _samples(observation: Observation, start: int, count: int) -> Observation:
    return tree_map_only(Tensor, lambda leaf: leaf.narrow(1, start, count), observation)
