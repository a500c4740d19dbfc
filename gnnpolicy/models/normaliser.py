"""Running statistics of observations and of value targets."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

MIN_VARIANCE = 0.01
CLIP = 10.0
"""Standardised features are clipped at so many standard deviations."""
_MIN_VALUE_STD = 1e-2

Reduce = Callable[[Tensor], Tensor]
"""Sums or averages a tensor over the ranks."""


class Normaliser(nn.Module):
    """Standardises by the mean and variance of all that `update` has been shown.

    With the shape `[features]` all nodes share one set of statistics. `[rows, 1, features]` is a
    table, and each call then needs `shares`, `[nodes, rows]`: how much of each row a node takes.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    """The control steps that the statistics stand for."""

    def __init__(self, *shape: int, min_variance: float = MIN_VARIANCE) -> None:
        super().__init__()
        self.min_variance = min_variance
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def forward(self, features: Tensor, shares: Tensor | None = None) -> Tensor:
        """Take and return `[nodes, sims, features]`."""
        mean = self.mean
        variance = self.variance
        if shares is not None:
            mean = torch.tensordot(shares, mean, 1)
            variance = torch.tensordot(shares, variance, 1)
        inverse_std = variance.clamp(min=self.min_variance).rsqrt()
        return (features - mean).mul_(inverse_std).clamp_(-CLIP, CLIP)

    @torch.no_grad()
    def update(
        self,
        features: Tensor,
        steps: int,
        total: Reduce = torch.clone,
        shares: Tensor | None = None,
    ) -> None:
        """Take in `[nodes, samples, features]`, this rank's part of so many control steps.

        `total` sums over the ranks. With w the new steps' share of all steps, and d the new mean
        less the old, the variance becomes (1 - w) old + w new + w (1 - w) d².
        """
        count, sums, square_sums = total(_moments(features, shares))
        new_mean = (sums / count).float()
        new_variance = (square_sums / count - (sums / count) ** 2).float()
        # A row of a table that no node takes keeps its statistics.
        new_mean = new_mean.where(count > 0, self.mean)
        new_variance = new_variance.where(count > 0, self.variance)
        self.count += steps
        weight = float(steps / self.count)
        shift = new_mean - self.mean
        self.variance.lerp_(new_variance, weight).add_(shift.square(), alpha=weight * (1 - weight))
        self.mean.lerp_(new_mean, weight)


class FixedScales(nn.Module):
    """Scales each feature by a constant, for features that are known to be of a certain size."""

    input_scale: Tensor

    def __init__(self, scales: Sequence[float], limit: float) -> None:
        super().__init__()
        self.limit = limit
        self.register_buffer("input_scale", torch.tensor(scales))

    def forward(self, features: Tensor) -> Tensor:
        return (features * self.input_scale).clamp(-self.limit, self.limit)


def _moments(features: Tensor, shares: Tensor | None) -> Tensor:
    """Return the count, the sum and the sum of squares, `[3, *shape]` in float64.

    Unlike means and variances, these can be added over nodes and over ranks.
    """
    axes = (0, 1) if shares is None else (1,)
    mean = features.mean(axes, keepdim=shares is not None)
    # Squares about the mean keep their digits in float32. Only the small result is widened.
    variance = (features - mean).square_().mean(axes).view_as(mean)
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean.double().square()])
    moments *= features.numel() / mean.numel()
    if shares is None:
        return moments
    return torch.einsum("nr,pnsf->prsf", shares.double(), moments)


class ValueHead(nn.Module):
    """A linear output that learns standardised targets, as in PopArt (van Hasselt et al., 2016).

    `rate` is the weight of each update's targets in the running mean and standard deviation.
    """

    mean: Tensor
    std: Tensor
    updates: Tensor

    def __init__(self, width: int, options: int = 0, rate: float = 0.05) -> None:
        super().__init__()
        self.linear = nn.Linear(width, options or 1)
        self.options = options
        self.rate = rate
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("std", torch.ones(()))
        self.register_buffer("updates", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """Return values in the units of the return, with a last axis only if it has `options`."""
        values = self.linear(features) * self.std + self.mean
        return values if self.options else values.squeeze(-1)

    @torch.no_grad()
    def rescale(self, target_mean: Tensor, target_variance: Tensor) -> None:
        """Follow the targets' mean and spread, and change the layer so that no output changes."""
        self.updates += 1
        rate = max(self.rate, 1 / float(self.updates))  # a plain average at first
        mean = self.mean.lerp(target_mean, rate)
        # Both are second moments about the new mean.
        old_moment = self.std.square() + (self.mean - mean).square()
        target_moment = target_variance + (target_mean - mean).square()
        std = old_moment.lerp(target_moment, rate).sqrt().clamp(min=_MIN_VALUE_STD)
        self.linear.weight *= self.std / std
        self.linear.bias.copy_((self.linear.bias * self.std + self.mean - mean) / std)
        self.mean.copy_(mean)
        self.std.copy_(std)
