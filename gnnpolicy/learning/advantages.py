"""Advantage estimates."""

import torch
from torch import Tensor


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


def standardise(advantage: Tensor) -> Tensor:
    """Give each body's advantages, `[groups, samples]`, mean 0 and standard deviation 1."""
    centred = advantage - advantage.mean(1, keepdim=True)
    return centred / (centred.square().mean(1, keepdim=True).sqrt() + 1e-8)


def explained_variance(value: Tensor, target: Tensor) -> float:
    """Return the share of the targets' variance that the values predict: 1 at best."""
    return float(1 - (target - value).var(correction=0) / (target.var(correction=0) + 1e-8))
