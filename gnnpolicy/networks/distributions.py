"""Distributions over the actions of several bodies at once."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

LOG_STD_RANGE = (-4.0, 1.0)
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Gaussian:
    """Independent Gaussians. Log-probability, entropy and KL are per body: `[groups, sims]`."""

    mean: Tensor
    """`[actions, sims]`."""
    log_std: Tensor
    """`[actions, 1]`."""
    group: Tensor
    """The body of each action, `[actions]`."""
    groups: int

    def _per_group(self, values: Tensor) -> Tensor:
        if self.groups == 1:
            return values.sum(0, keepdim=True)
        return values.new_zeros(self.groups, values.shape[1]).index_add(0, self.group, values)

    def sample(self, generator: torch.Generator) -> Tensor:
        return self.mean + self.log_std.exp() * torch.randn(self.mean.shape, generator=generator)

    def to(self, device: torch.device | str) -> "Gaussian":
        tensors = (self.mean, self.log_std, self.group)
        mean, log_std, group = (tensor.to(device) for tensor in tensors)
        return Gaussian(mean, log_std, group, self.groups)

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) * (-self.log_std).exp()
        return self._per_group(-0.5 * z.square() - (self.log_std + _LOG_SQRT_2PI))

    def entropy(self) -> Tensor:
        return self._per_group(self.log_std + (0.5 + _LOG_SQRT_2PI)).expand(-1, self.mean.shape[1])

    def kl(self, new: "Gaussian") -> Tensor:
        """Return KL(self || new), exactly."""
        log_ratio = self.log_std - new.log_std
        shift = (self.mean - new.mean) * (-new.log_std).exp()
        return self._per_group(0.5 * (shift.square() + (2 * log_ratio).exp() - 1) - log_ratio)

    def select(self, samples: Tensor) -> "Gaussian":
        """Return the distribution of some of the samples."""
        return replace(self, mean=self.mean[:, samples])

    @staticmethod
    def concatenate(parts: "list[Gaussian]") -> "Gaussian":
        """Join the samples of distributions that one policy gave."""
        return replace(parts[0], mean=torch.cat([part.mean for part in parts], dim=1))
