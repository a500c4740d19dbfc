"""Running statistics of observations and of value targets."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

MIN_VARIANCE = 0.01
CLIP = 10.0

Reduce = Callable[[Tensor], Tensor]


class Normaliser(nn.Module):
    """Standardises by the mean and variance of all that `update` has been shown.

    With the shape `[features]` all nodes share one set of statistics. `[rows, 1, features]` is a
    table, and each call then needs `rows`, `[nodes, rows]`: how much of each row a node takes.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, *shape: int, min_variance: float = MIN_VARIANCE) -> None:
        super().__init__()
        self.min_variance = min_variance
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def forward(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        mean, variance = self.mean, self.variance
        if rows is not None:
            mean, variance = (torch.tensordot(rows, table, 1) for table in (mean, variance))
        scale = variance.clamp(min=self.min_variance).rsqrt()
        return (x - mean).mul_(scale).clamp_(-CLIP, CLIP)

    @torch.no_grad()
    def update(
        self, x: Tensor, steps: int, total: Reduce = torch.clone, rows: Tensor | None = None
    ) -> None:
        """Take in `[nodes, samples, features]`, this rank's part of so many control steps.

        `total` sums over the ranks.
        """
        axes = (0, 1) if rows is None else (1,)
        mean = x.mean(axes, keepdim=rows is not None)
        variance = (x - mean).square_().mean(axes).view_as(mean)
        powers = torch.stack([torch.ones_like(mean), mean, variance + mean.double().square()])
        powers *= x.numel() / mean.numel()
        if rows is not None:
            powers = torch.einsum("nr,pnsf->prsf", rows.double(), powers)
        count, first, second = total(powers)
        mean, variance = (first / count).float(), (second / count - (first / count) ** 2).float()
        mean, variance = mean.where(count > 0, self.mean), variance.where(count > 0, self.variance)
        self.count += steps
        share, shift = float(steps / self.count), mean - self.mean
        self.variance.lerp_(variance, share).add_(shift.square(), alpha=share * (1 - share))
        self.mean.lerp_(mean, share)


class ValueHead(nn.Module):
    """A linear output that learns standardised targets, as in PopArt (van Hasselt et al., 2016)."""

    mean: Tensor
    std: Tensor
    updates: Tensor

    def __init__(self, width: int, options: int = 0, rate: float = 0.05) -> None:
        super().__init__()
        self.linear, self.options, self.rate = nn.Linear(width, options or 1), options, rate
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("std", torch.ones(()))
        self.register_buffer("updates", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        """Return values in the units of the return, with a last axis only if it has `options`."""
        values = self.linear(x) * self.std + self.mean
        return values if self.options else values.squeeze(-1)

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
