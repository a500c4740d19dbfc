"""A bonus for unusual observations, in rollouts whose rewards say nothing about the actions.

Such a rollout's advantages are only the critic's errors, and those have a direction. While values
fall toward the sum of the costs, they fall fastest where the inputs are largest, so unusual states
look worst. Standardised, these errors teach the policy to keep still, and it never finds a reward.
"""

import torch
from torch import Tensor

LESSONS = 10
"""After so many rollouts that were not blank, the bonus ends for good."""
_COST = 0.1  # of a step that is free: small beside the usual prize of 1


def is_blank(reward: Tensor, terminated: Tensor) -> bool:
    """Whether all these steps earned the same, which was no gain, and none ended its episode."""
    return bool(reward.min() == reward.max() <= 0) and not terminated.any()


def rewards(observations: Tensor, reward: float, weight: float) -> Tensor:
    """Return what to pay for each of `[samples, features]`, which all earned `reward`.

    On average a step costs something. Else the policy would rather stay curious than reach a goal
    that ends its episode.
    """
    step_cost = -reward or _COST
    return step_cost * (weight * novelty(observations) - 1)


def novelty(observations: Tensor) -> Tensor:
    """Return how unusual each of `[samples, features]` is among them, with mean 0 and variance 1.

    It is the distance from their mean, in standard deviations. For a one-hot state, that falls
    with the root of the number of visits, as in count-based exploration.
    """
    return _standardised(_standardised(observations.double()).norm(dim=1)).float()


def _standardised(values: Tensor) -> Tensor:
    std, mean = torch.std_mean(values, dim=0, correction=0)
    return (values - mean) / (std + 1e-6)
