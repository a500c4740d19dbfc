"""Running statistics of observations and of value targets."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

MIN_VARIANCE = 0.01
CLIP = 10.0

Reduce = Callable[[Tensor], Tensor]


class Normaliser(nn.Module):
    """Standardises by the mean and variance of all that `update` has been shown.

    With the shape `[features]` all nodes share one set of statistics; `[nodes, 1, features]` gives
    each node its own.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        scale = self.variance.clamp(min=MIN_VARIANCE).rsqrt()
        return (x - self.mean).mul_(scale).clamp_(-CLIP, CLIP)

    @torch.no_grad()
    def update(self, x: Tensor, steps: int, total: Reduce = torch.clone) -> None:
        """Take in `[nodes, samples, features]`, this rank's part of so many control steps.

        `total` sums over the ranks.
        """
        axes = (0, 1) if self.mean.ndim == 1 else (1,)
        mean = x.mean(axes).view_as(self.mean)
        variance = (x - mean).square_().mean(axes).view_as(mean)
        powers = torch.stack([torch.ones_like(mean), mean, variance + mean.double().square()])
        count, first, second = total(powers * x.numel())
        mean, variance = (first / count).float(), (second / count - (first / count) ** 2).float()
        self.count += steps
        share, shift = float(steps / self.count), mean - self.mean
        self.variance.lerp_(variance, share).add_(shift.square(), alpha=share * (1 - share))
        self.mean.lerp_(mean, share)


class ValueHead(nn.Module):
    """A linear output that learns standardised targets, as in PopArt (van Hasselt et al., 2016)."""

    mean: Tensor
    std: Tensor
    updates: Tensor

    def __init__(self, width: int, rate: float = 0.05) -> None:
        super().__init__()
        self.linear, self.rate = nn.Linear(width, 1), rate
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("std", torch.ones(()))
        self.register_buffer("updates", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        """Return values in the units of the return, dropping the last axis."""
        return self.linear(x).squeeze(-1) * self.std + self.mean

    @torch.no_grad()
    def rescale(self, target_mean: Tensor, target_variance: Tensor) -> None:
        """Follow the targets' mean and spread, and leave every output as it was."""
        self.updates += 1
        rate = max(self.rate, 1 / float(self.updates))
        mean = self.mean.lerp(target_mean, rate)
        kept = self.std.square() + (self.mean - mean).square()
        seen = target_variance + (target_mean - mean).square()
        std = kept.lerp(seen, rate).sqrt().clamp(min=1e-2)
        self.linear.weight *= self.std / std
        self.linear.bias.copy_((self.linear.bias * self.std + self.mean - mean) / std)
        self.mean.copy_(mean)
        self.std.copy_(std)
