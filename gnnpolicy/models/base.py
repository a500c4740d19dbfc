"""What the learner asks of an actor and of a critic."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.joint_graph.user_features import OwnFeatures
from gnnpolicy.models.distributions import Distribution, Gaussian
from gnnpolicy.models.normaliser import Normaliser, Reduce, ValueHead

HiddenState = Tensor | None
"""What an actor keeps between steps, `[nodes or 1, sims, size]`. None is blank, or no memory."""
Acted = tuple[Distribution, HiddenState]


class Network(nn.Module):
    """What actors and critics have in common."""

    normaliser: Normaliser

    @property
    def inputs(self) -> int:
        """How many of a node's features it reads."""
        return self.normaliser.mean.shape[-1]

    def view(self, observation: Any) -> Tensor:
        """Return the part of an observation that the normaliser standardises."""
        raise NotImplementedError

    def observe(self, observation: Any, graph: GraphBatch, steps: int, total: Reduce) -> None:
        """Add this rank's part of so many control steps to the normaliser's statistics."""
        self.normaliser.update(self.view(observation), steps, total)

    def normalisers(self) -> list[Normaliser]:
        return [module for module in self.modules() if isinstance(module, Normaliser)]

    def tables(self) -> dict[str, Sequence[str]]:
        """Return the tensors whose rows belong to joints, each with its rows' keys."""
        return {}


class Actor(Network):
    """`forward(observation, graph, memory=None)` returns a distribution, and the next memory."""

    user_features: OwnFeatures = {}  # noqa: RUF012
    """The user's functions, without which these weights cannot act."""
    clipped_mean = False
    log_std: Tensor | None

    def view(self, observation: Any) -> Tensor:
        return observation[..., : self.inputs]

    def gaussian(self, mean: Tensor, log_std: Tensor, group: Tensor, groups: int) -> Gaussian:
        return Gaussian(mean, log_std, group, groups, self.clipped_mean)

    @torch.no_grad()
    def set_noise(self, log_std: float) -> None:
        """Give every continuous action this log standard deviation, which goes on learning."""
        if self.log_std is not None:
            self.log_std.fill_(log_std)

    def unroll(
        self, observation: Any, graph: GraphBatch, hidden_state: HiddenState, restarted: Tensor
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
    """`forward(observation, graph, memory=None)` returns `[groups, sims]`.

    An action value is `[1, sims, options]`. The memory is the actor's, from before that step.
    """

    head: ValueHead

    def view(self, observation: Any) -> Tensor:
        return observation[..., -self.inputs :]


class Sides(Actor, Critic):
    """The actors, or the critics, of a game's players or teams."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__()
        self.sides: Any = nn.ModuleList(networks)

    def of(self, player: int) -> Any:
        return self.sides[player % len(self.sides)]

    def set_noise(self, log_std: float) -> None:
        for actor in self.sides:
            actor.set_noise(log_std)


def reset_hidden(memory: HiddenState, restarted: Tensor, graph: GraphBatch) -> HiddenState:
    """Blank the memory wherever an episode begins, which `[groups, sims]` marks."""
    if memory is None:
        return None
    rows = restarted[graph.batch] if len(restarted) > 1 else restarted
    return memory.masked_fill(rows[..., None], 0.0)


def _samples(observation: Any, start: int, count: int) -> Any:
    return tree_map_only(Tensor, lambda leaf: leaf.narrow(1, start, count), observation)
