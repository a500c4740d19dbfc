"""The terms of PPO's loss. Each takes `[groups, samples]` and returns a mean."""

import torch
from torch import Tensor

KL_CUTOFF_FACTOR = 2.0
KL_CUTOFF_WEIGHT = 50.0


def surrogate_loss(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Return -mean(min(r A, clip(r) A)) (Schulman et al., 2017), or -mean(r A) if `clip` is 0."""
    gain = ratio * advantage
    if clip:
        gain = torch.minimum(gain, ratio.clamp(1 - clip, 1 + clip) * advantage)
    return -gain.mean()


def kl_penalty(kl: Tensor, coefficient: float, target: float) -> Tensor:
    """Return b KL + 50 max(0, KL - 2 target)^2 of the mean KL (Hafner et al., 2017)."""
    mean = kl.mean()
    return (
        coefficient * mean + KL_CUTOFF_WEIGHT * (mean - KL_CUTOFF_FACTOR * target).relu().square()
    )


def value_loss(value: Tensor, target: Tensor, scale: Tensor) -> Tensor:
    """Return half the mean squared error, in units of `scale`."""
    return 0.5 * ((value - target) / scale).square().mean()
