"""Advantage estimates."""

import torch
from torch import Tensor

from gnnpolicy.models.normaliser import Reduce


def gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Return generalised advantage estimates (Schulman et al., 2016). All are `[time, ...]`.

    `next_value` is the value of the state that each step led to, before any reset. A time limit
    bootstraps from it, a termination does not, and either cuts the trace.
    """
    delta = reward + gamma * next_value.where(~terminated, 0.0) - value
    decay = gamma * gae_lambda * ~(terminated | truncated)
    advantage, later = torch.empty_like(delta), torch.zeros_like(delta[0])
    for t in reversed(range(len(delta))):
        advantage[t] = later = delta[t] + decay[t] * later
    return advantage


def moments(
    values: Tensor, over_ranks: Reduce = torch.clone, valid: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of the real samples along the last axis.

    `over_ranks` joins the ranks' means.
    """
    real = torch.ones_like(values, dtype=torch.bool) if valid is None else valid
    exact = values.double().where(real, 0.0)
    count, first, second = over_ranks(torch.stack([real, exact, exact.square()]).mean(-1))
    mean, square = first / count.clamp(min=1e-12), second / count.clamp(min=1e-12)
    return mean.float(), (square - mean.square()).clamp(min=0).float()


def standardise(
    advantage: Tensor, over_ranks: Reduce = torch.clone, valid: Tensor | None = None
) -> Tensor:
    """Give each row of advantages, `[groups, samples]`, mean 0 and standard deviation 1."""
    mean, variance = moments(advantage, over_ranks, valid)
    return (advantage - mean[:, None]) / (variance[:, None].sqrt() + 1e-8)
