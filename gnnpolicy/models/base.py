"""What the learner asks of a policy and of a baseline."""

from collections.abc import Sequence
from typing import Any, Protocol

from torch import Tensor, nn

from gnnpolicy.envs.features import GraphBatch
from gnnpolicy.envs.nests import Nest
from gnnpolicy.envs.sensors import actual, sensed
from gnnpolicy.models.distributions import Distribution
from gnnpolicy.models.normaliser import Normaliser, Reduce, ValueHead

Memory = Tensor | None
"""What a policy keeps between steps, `[nodes or 1, sims, size]`. None is blank, or no memory."""


class Acting(Protocol):
    """A policy on given bodies: raw observations and memory in, a distribution and memory out."""

    def __call__(
        self, observation: Nest, memory: Memory = None, /
    ) -> tuple[Distribution, Memory]: ...


class Valuing(Protocol):
    """A baseline on given bodies. It returns `[groups, sims]`, or for Q `[1, sims, options]`.

    It has no memory of its own, but reads the one that the policy had before that step.
    """

    def __call__(self, observation: Nest, memory: Memory = None, /) -> Tensor: ...


class Network(nn.Module):
    """What policies and baselines have in common."""

    normaliser: Normaliser

    def view(self, observation: Nest) -> Tensor:
        """Return the part of an observation that the normaliser standardises."""
        raise NotImplementedError

    def observe(self, observation: Nest, graph: GraphBatch, steps: int, total: Reduce) -> None:
        """Add this rank's part of so many control steps to the normaliser's statistics."""
        self.normaliser.update(self.view(observation), steps, total)

    def normalisers(self) -> list[Normaliser]:
        return [module for module in self.modules() if isinstance(module, Normaliser)]

    def tables(self) -> dict[str, Sequence[str]]:
        """Return the tensors whose rows belong to joints, each with its rows' keys."""
        return {}

    def members(self) -> list[Any]:
        """Return the network of each learner: this one alone, unless it plays a game."""
        return [self]


class Actor(Network):
    """A policy network."""

    def view(self, observation: Nest) -> Tensor:
        return sensed(observation)

    def on(self, graph: GraphBatch) -> Acting:
        """Return the policy of these bodies.

        What depends only on the bodies and the weights is computed here, once, so call this again
        when either has changed.
        """
        raise NotImplementedError


class Critic(Network):
    """A baseline network."""

    head: ValueHead

    def view(self, observation: Nest) -> Tensor:
        return actual(observation)

    def on(self, graph: GraphBatch) -> Valuing:
        """Return the baseline of these bodies."""
        raise NotImplementedError


class Sides(Actor, Critic):
    """The policies, or the baselines, of a game's players or teams."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__()
        self.sides = nn.ModuleList(networks)

    def on(self, graph: GraphBatch) -> Any:
        raise NotImplementedError

    def members(self) -> list[Any]:
        return list(self.sides)


def forget(memory: Memory, restarted: Tensor, graph: GraphBatch) -> Memory:
    """Blank the memory wherever an episode begins, which `[groups, sims]` marks."""
    if memory is None:
        return None
    rows = restarted[graph.batch] if len(restarted) > 1 else restarted
    return memory.masked_fill(rows[..., None], 0.0)
