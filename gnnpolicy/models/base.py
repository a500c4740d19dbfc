"""What the learner asks of an actor and of a critic."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.joint_graph.user_features import OwnFeatures
from gnnpolicy.models.distributions import Distribution, Gaussian
from gnnpolicy.models.normaliser import Normaliser, Reduce, ValueHead

Memory = Tensor | None
"""What an actor keeps between steps, `[nodes or 1, sims, size]`. None is blank, or no memory."""
Acted = tuple[Distribution, Memory]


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

    own_features: OwnFeatures = {}  # noqa: RUF012
    """The user's functions, without which these weights cannot act."""
    clipped_mean = False

    def view(self, observation: Any) -> Tensor:
        return observation[..., : self.inputs]

    def gaussian(self, mean: Tensor, log_std: Tensor, group: Tensor, groups: int) -> Gaussian:
        return Gaussian(mean, log_std, group, groups, self.clipped_mean)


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


def forget(memory: Memory, restarted: Tensor, graph: GraphBatch) -> Memory:
    """Blank the memory wherever an episode begins, which `[groups, sims]` marks."""
    if memory is None:
        return None
    rows = restarted[graph.batch] if len(restarted) > 1 else restarted
    return memory.masked_fill(rows[..., None], 0.0)
