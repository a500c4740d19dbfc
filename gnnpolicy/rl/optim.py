"""Gradient steps that all ranks take together."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.soap import Soap


class Optimizer:
    """Moves several networks, each at its own rate and with its own limit on the gradient's norm.

    All weights become views of one vector, so that a step is one exchange and a few operations.
    """

    def __init__(self, networks: Sequence[nn.Module], max_norm: float, momentum: float) -> None:
        groups = [[p for p in network.parameters() if p.requires_grad] for network in networks]
        self._max_norm = max_norm
        self._parameters = [parameter for group in groups for parameter in group]
        self._sizes = [sum(p.numel() for p in group) for group in groups]
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        self._optimisers = [
            Soap([p.shape for p in own], self.weights.device, momentum) for own in groups
        ]

    def gradient(
        self, pieces: Iterable[tuple[Tensor, Tensor]], shard: Shard
    ) -> tuple[Tensor, Tensor]:
        """Return the gradient of a loss, and some measures, as means over all ranks' samples.

        Each piece is a loss and its measures, and a rank's pieces add up to its means.
        """
        total: Any = 0
        for loss, measures in pieces:
            parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
            # The measures ride along, which saves them an exchange of their own.
            total = total + torch.cat([*(part.flatten() for part in parts), measures.detach()])
        both = shard.mean(total)
        return both[: len(self.weights)], both[len(self.weights) :]

    def step(self, gradient: Tensor, rates: Sequence[float | None]) -> bool:
        """Move the networks that have a rate. If the gradient is not finite, return False."""
        parts = gradient.split(self._sizes)
        norms = torch.stack([part.norm() for part in parts])
        if not norms.isfinite().all():
            return False
        scales, weights = (self._max_norm / norms).clamp(max=1), self.weights.split(self._sizes)
        for i, rate in enumerate(rates):
            if rate is not None:
                weights[i].sub_(self._optimisers[i].direction(parts[i] * scales[i]), alpha=rate)
        return True

    def align(self, shard: Shard) -> None:
        """Give every host rank 0's weights. Unlike CPUs round differently, and drift apart."""
        pg = shard.pg
        if pg.size > pg.local_size:
            self.weights.copy_(pg.sum(self.weights * (pg.rank == 0)))

    def state_dict(self) -> dict[str, Any]:
        return {str(i): optimiser.state_dict() for i, optimiser in enumerate(self._optimisers)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for i, optimiser in enumerate(self._optimisers):
            optimiser.load_state_dict(state[str(i)])
