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

    A[t] = r[t] + gamma V'[t] - V[t] + gamma lambda A[t + 1]

    `next_value`, V', is the value of the state that each step led to, before any reset. A time
    limit bootstraps from it, a termination does not, and either cuts the trace.
    """
    td_error = reward + gamma * next_value.where(~terminated, 0.0) - value
    decay = torch.where(terminated | truncated, 0.0, gamma * gae_lambda)
    advantage = torch.empty_like(td_error)
    next_advantage = torch.zeros_like(td_error[0])
    for step in reversed(range(len(td_error))):
        next_advantage = td_error[step] + decay[step] * next_advantage
        advantage[step] = next_advantage
    return advantage


def moments(
    values: Tensor, over_ranks: Reduce = torch.clone, valid: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of the valid samples along the last axis.

    `over_ranks` turns this rank's means into those of all ranks.
    """
    valid_mask = torch.ones_like(values, dtype=torch.bool) if valid is None else valid
    masked = values.double().where(valid_mask, 0.0)
    means = torch.stack([valid_mask, masked, masked.square()]).mean(-1)
    valid_share, masked_mean, masked_square = over_ranks(means)
    valid_share = valid_share.clamp(min=1e-12)
    mean = masked_mean / valid_share
    variance = masked_square / valid_share - mean.square()
    return mean.float(), variance.clamp(min=0).float()


def standardise(
    advantage: Tensor, over_ranks: Reduce = torch.clone, valid: Tensor | None = None
) -> Tensor:
    """Give each row of advantages, `[groups, samples]`, mean 0 and standard deviation 1."""
    mean, variance = moments(advantage, over_ranks, valid)
    return (advantage - mean[:, None]) / (variance[:, None].sqrt() + 1e-8)
