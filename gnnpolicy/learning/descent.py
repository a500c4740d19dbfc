"""Gradient steps that all ranks take together."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnpolicy.learning.team import Share


class Descent:
    """Adam over several networks, each with its own rate and its own limit on the gradient's norm.

    All weights become views of one vector, so that a step is one exchange and a few operations.
    """

    def __init__(self, networks: Sequence[nn.Module], share: Share, max_norm: float) -> None:
        self._share, self._max_norm = share, max_norm
        self._parameters = [p for network in networks for p in network.parameters()]
        self._sizes = [sum(p.numel() for p in network.parameters()) for network in networks]
        vector = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(vector, self._parameters)
        self._parts = [nn.Parameter(part) for part in vector.split(self._sizes)]
        groups = [{"params": [part]} for part in self._parts]
        self._adam = torch.optim.Adam(groups, eps=1e-6, fused=True)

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
        scales = (self._max_norm / (norms + 1e-6)).clamp(max=1)
        for i, group in enumerate(self._adam.param_groups):
            self._parts[i].grad, group["lr"] = parts[i] * scales[i], rates[i]
        self._adam.step()
        return True

    def state_dict(self) -> dict[str, Any]:
        """Return Adam's moments."""
        return {str(index): s for index, s in self._adam.state_dict()["state"].items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        moments = {int(index): s for index, s in state.items()}
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
