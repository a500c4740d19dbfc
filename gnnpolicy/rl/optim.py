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

    def gradient(
        self, microbatches: Iterable[tuple[Tensor, Tensor]], shard: Shard
    ) -> tuple[Tensor, Tensor]:
        """Return the gradient of a loss, and some measures, as means over all ranks' samples.

        Each microbatch gives a loss and its measures, and a rank's add up to its means.
        """
        total = self.weights.new_zeros(())
        for loss, measures in microbatches:
            gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
            # The measures are appended to the gradient, so that one exchange carries both.
            total = total + torch.cat([*map(Tensor.flatten, gradients), measures.detach()])
        mean = shard.mean(total)
        weight_count = len(self.weights)
        return mean[:weight_count], mean[weight_count:]

    def step(self, gradient: Tensor, rates: Sequence[float | None]) -> bool:
        """Move the networks that have a rate. If the gradient is not finite, return False."""
        gradients = gradient.split(self._sizes)
        norms = torch.stack([part.norm() for part in gradients])
        if not norms.isfinite().all():
            return False
        scales = (self._max_norm / norms).clamp(max=1)
        weights = self.weights.split(self._sizes)
        for network, lr in enumerate(rates):
            if lr is not None:
                clipped = gradients[network] * scales[network]
                weights[network].sub_(self._optimisers[network].direction(clipped), alpha=lr)
        return True

    def align(self, shard: Shard) -> None:
        """Give every host rank 0's weights.

        All ranks apply the same gradient, but CPUs of different makes round a step differently,
        so without this their weights would drift apart.
        """
        pg = shard.pg
        if pg.size > pg.local_size:
            contribution = self.weights.clone() if pg.rank == 0 else torch.zeros_like(self.weights)
            self.weights.copy_(pg.sum(contribution))

    def state_dict(self) -> dict[str, Any]:
        return {str(i): optimiser.state_dict() for i, optimiser in enumerate(self._optimisers)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, optimiser in enumerate(self._optimisers):
            optimiser.load_state_dict(state[str(index)])
