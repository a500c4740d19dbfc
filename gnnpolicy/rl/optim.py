"""Gradient steps that all ranks take together."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnpolicy.rl.distributed import ALONE, ProcessGroup
from gnnpolicy.rl.soap import Soap

_FEWEST_SHARERS = 3


class Optimizer:
    """Moves several networks, each at its own rate and with its own limit on the gradient's norm.

    All weights become views of one vector, so that a step is one exchange and a few operations.
    """

    def __init__(self, networks: Sequence[nn.Module], max_norm: float, momentum: float) -> None:
        by_network = [
            [parameter for parameter in network.parameters() if parameter.requires_grad]
            for network in networks
        ]
        self._max_norm = max_norm
        self._parameters = [parameter for parameters in by_network for parameter in parameters]
        self._sizes = [sum(map(Tensor.numel, parameters)) for parameters in by_network]
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        self._optimisers = [
            Soap([parameter.shape for parameter in parameters], self.weights.device, momentum)
            for parameters in by_network
        ]

    def gradient(self, loss: Tensor, *appended: Tensor) -> Tensor:
        """Return the gradient of `weights`, followed by any further vectors."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return torch.cat([*map(Tensor.flatten, gradients), *appended])

    def step(
        self, gradient: Tensor, rates: Sequence[float | None], pg: ProcessGroup = ALONE
    ) -> bool:
        """Move the networks that have a rate. If the gradient is not finite, return False.

        The gradient is on the host, and the same on all ranks. Among many CPUs, each works out a
        part of the step, and they add those up. `align` must then follow the last step.
        """
        gradients = gradient.split(self._sizes)
        norms = [float(part.norm()) for part in gradients]
        if not math.isfinite(sum(norms)):
            return False
        sharers = self._sharers(pg)
        change = torch.zeros_like(self.weights)
        changes = change.split(self._sizes)
        for network, lr in enumerate(rates):
            if lr is not None:
                scale = self._max_norm / max(self._max_norm, norms[network])
                clipped = gradients[network] * scale
                direction = self._optimisers[network].direction(clipped, sharers)
                torch.mul(direction, lr, out=changes[network])
        self.weights.sub_(sharers.sum(change))
        return True

    def align(self, pg: ProcessGroup) -> None:
        """Give every rank the whole of the optimisers' state, and the same weights."""
        sharers = self._sharers(pg)
        for optimiser in self._optimisers:
            optimiser.gather(sharers)
        if pg.size > pg.local_size:
            # Hosts with processors of different makes round a step differently.
            contribution = self.weights.clone() if pg.rank == 0 else torch.zeros_like(self.weights)
            self.weights.copy_(pg.sum(contribution))

    def _sharers(self, pg: ProcessGroup) -> ProcessGroup:
        """Return the ranks that share a step, where that saves more than its exchange costs."""
        return pg if self.weights.is_cpu and pg.size >= _FEWEST_SHARERS else ALONE

    def state_dict(self) -> dict[str, Any]:
        return {str(i): optimiser.state_dict() for i, optimiser in enumerate(self._optimisers)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, optimiser in enumerate(self._optimisers):
            optimiser.load_state_dict(state[str(index)])
