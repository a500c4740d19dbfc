"""What the learner asks of a policy and of a baseline."""

from collections.abc import Callable

from torch import Tensor, nn

from gnnpolicy.features import Topology
from gnnpolicy.networks.distributions import Gaussian
from gnnpolicy.networks.normaliser import Normaliser, ValueHead


class Actor(nn.Module):
    """A policy network."""

    normaliser: Normaliser

    def on(self, topology: Topology) -> Callable[[Tensor], Gaussian]:
        """Return the policy of these bodies, as a function of raw observations.

        What depends only on the bodies and the weights is computed here, once, so call this again
        when either has changed.
        """
        raise NotImplementedError


class Critic(nn.Module):
    """A baseline network."""

    normaliser: Normaliser
    head: ValueHead

    def on(self, topology: Topology) -> Callable[[Tensor], Tensor]:
        """Return the value of each body, `[groups, sims]`, as a function of raw observations."""
        raise NotImplementedError
