"""Gradient steps that all ranks take together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gnnpolicy.learning.soap import Soap
from gnnpolicy.learning.team import Share


class Descent:
    """Moves several networks, each at its own rate and with its own limit on the gradient's norm.

    All weights become views of one vector, so that a step is one exchange and a few operations.
    """

    def __init__(self, networks: Sequence[nn.Module], share: Share, max_norm: float) -> None:
        self._share, self._max_norm = share, max_norm
        self._parameters = [p for network in networks for p in network.parameters()]
        self._sizes = [sum(p.numel() for p in network.parameters()) for network in networks]
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        self.optimiser = Soap([p.shape for p in self._parameters], self.weights.device)

    def gradient(self, loss: Tensor, measures: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradient of a mean loss, and some mean `measures`, over all ranks' samples."""
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        # The measures ride along, which saves them an exchange of their own.
        both = self._share.mean(torch.cat([*(part.flatten() for part in parts), measures.detach()]))
        return both[: -len(measures)], both[-len(measures) :]

    def step(self, gradient: Tensor, rates: Sequence[float]) -> bool:
        """Move the weights, unless the gradient is not finite. Return whether they moved."""
        parts = gradient.split(self._sizes)
        norms = torch.stack([part.norm() for part in parts])
        if not norms.isfinite().all():
            return False
        for part, scale in zip(parts, (self._max_norm / norms).clamp(max=1), strict=True):
            part *= scale
        steps = self.optimiser.direction(gradient).split(self._sizes)
        for weights, step, rate in zip(self.weights.split(self._sizes), steps, rates, strict=True):
            weights.sub_(step, alpha=rate)
        return True

    def align(self) -> None:
        """Give every host rank 0's weights. Unlike CPUs round differently, and would drift apart."""
        team = self._share.team
        if team.size > team.local_size:
            self.weights.copy_(team.sum(self.weights * (team.rank == 0)))
