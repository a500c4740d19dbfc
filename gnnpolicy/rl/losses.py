"""The terms of the loss. Each is given for every sample, `[groups, samples]`, or `mean` of that."""

import torch
from torch import Tensor

KL_CUTOFF_FACTOR = 2.0
KL_CUTOFF_WEIGHT = 50.0


def mean(values: Tensor, valid: Tensor | None) -> Tensor:
    """Return the mean over the valid samples. Padding counts for nothing."""
    if valid is None:
        return values.mean()
    return values.where(valid, 0.0).sum() / valid.sum().clamp(min=1)


def surrogate_loss(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Return PPO's -min(r A, clip(r) A) (Schulman et al., 2017), or -r A if `clip` is 0."""
    gain = ratio * advantage
    if clip:
        gain = torch.minimum(gain, ratio.clamp(1 - clip, 1 + clip) * advantage)
    return -gain


def a2c_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """Return -log(pi) A (Mnih et al., 2016)."""
    return -log_prob * advantage


def all_action_loss(algorithm: str, probs: Tensor, q: Tensor, legal: Tensor) -> Tensor:
    """Return the loss of QPG, RPG or RMPG (Srinivasan et al., 2018), from `[..., options]`.

    With the regret r = Q - sum(pi Q), they are -sum(pi r), sum(relu(r)) and -sum(pi relu(r)). The
    gradient reaches pi through r in RPG alone, and never reaches Q.
    """
    q = q.detach()
    value = (probs * q).sum(-1, keepdim=True)
    regret = (q - value).where(legal, 0.0)
    if algorithm == "rpg":
        return regret.relu().sum(-1)
    if algorithm == "rmpg":
        regret = regret.relu()
    return -(probs * regret.detach()).sum(-1)


def bound_loss(mean_action: Tensor) -> Tensor:
    """Return the square of how far each mean action is past -1 or 1, `[actions, samples]`.

    Out there all its noise is clipped away, so no advantage could ever bring it back.
    """
    return (mean_action.abs() - 1).relu().square()


def kl_penalty(kl: Tensor, coefficient: float, target: float) -> Tensor:
    """Return b KL + 50 max(0, KL - 2 target)^2 of a mean KL (Hafner et al., 2017)."""
    return coefficient * kl + KL_CUTOFF_WEIGHT * (kl - KL_CUTOFF_FACTOR * target).relu().square()


def value_loss(value: Tensor, target: Tensor, scale: Tensor) -> Tensor:
    """Return half the squared error, in units of `scale`."""
    return 0.5 * ((value - target) / scale).square()
