"""Distributions over actions, `[actions, sims]`. Their measures are per body: `[groups, sims]`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils._pytree import register_dataclass

LOG_STD_RANGE = (-4.0, 1.0)
_ILLEGAL_LOGIT = -1e9  # its probability is exactly 0, and unlike -inf it gives no NaN times that
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_SURELY_CLIPPED = 1 + 5 * math.exp(max(LOG_STD_RANGE))  # five of the largest standard deviations


def clipped_mean(mean: Tensor, std: Tensor) -> Tensor:
    """Return the expected value of a Gaussian sample after it is clipped to [-1, 1].

    It uses clip(a) = max(0, a + 1) - max(0, a - 1) - 1.
    """
    mean = mean.clamp(-_SURELY_CLIPPED, _SURELY_CLIPPED)  # or the difference loses its digits
    return std * (_expected_relu((mean + 1) / std) - _expected_relu((mean - 1) / std)) - 1


def _expected_relu(z: Tensor) -> Tensor:
    """Return E max(0, z + N(0, 1)), which is z Φ(z) + φ(z)."""
    return 0.5 * z * (1 + torch.erf(z / math.sqrt(2))) + (-0.5 * z * z - _LOG_SQRT_2PI).exp()


@dataclass(frozen=True)
class Gaussian:
    """Independent Gaussians, for the actions of several bodies at once."""

    mean: Tensor
    """`[actions, sims]`."""
    log_std: Tensor
    """`[actions, 1]`."""
    group: Tensor
    """The body of each action, `[actions]`."""
    groups: int
    clipped: bool = False
    """Whether `mode` allows for the clipping of samples to [-1, 1]."""

    def per_group(self, values: Tensor) -> Tensor:
        """Sum `[actions, sims]` over each body's actions."""
        if self.groups == 1:
            return values.sum(0, keepdim=True)
        return values.new_zeros(self.groups, values.shape[1]).index_add(0, self.group, values)

    @property
    def mode(self) -> Tensor:
        """The action without noise."""
        return clipped_mean(self.mean, self.log_std.exp()) if self.clipped else self.mean

    def sample(self, generator: torch.Generator) -> Tensor:
        noise = torch.randn(self.mean.shape, generator=generator, device=self.mean.device)
        return torch.addcmul(self.mean, self.log_std.exp(), noise)

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) * (-self.log_std).exp()
        return self.per_group(-0.5 * z.square() - (self.log_std + _LOG_SQRT_2PI))

    def entropy(self) -> Tensor:
        sims = self.mean.shape[1]
        return self.per_group(self.log_std + (0.5 + _LOG_SQRT_2PI)).expand(-1, sims)

    def kl(self, new: "Distribution") -> Tensor:
        """Return KL(self || new), exactly."""
        assert isinstance(new, Gaussian)
        log_ratio = self.log_std - new.log_std
        shift = (self.mean - new.mean) * (-new.log_std).exp()
        return self.per_group(0.5 * (shift.square() + (2 * log_ratio).exp() - 1) - log_ratio)

    def select(self, samples: Tensor | slice) -> "Gaussian":
        """Return the distribution of some of the samples."""
        return replace(self, mean=self.mean[:, samples])

    @staticmethod
    def concatenate(parts: Sequence[Any]) -> "Gaussian":
        """Join the samples of distributions that one policy gave."""
        first: Gaussian = parts[0]
        return replace(first, mean=torch.cat([part.mean for part in parts], dim=1))


@dataclass(frozen=True)
class Categorical:
    """Independent choices, for one environment."""

    log_probs: Tensor
    """`[actions, sims, options]`."""

    @staticmethod
    def among(legal: Tensor, logits: Tensor) -> "Categorical":
        """Return the softmax over the legal options."""
        return Categorical(logits.masked_fill(~legal, _ILLEGAL_LOGIT).log_softmax(-1))

    @property
    def probs(self) -> Tensor:
        return self.log_probs.exp()

    @property
    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def sample(self, generator: torch.Generator) -> Tensor:
        drawn = torch.multinomial(self.probs.flatten(0, 1), 1, generator=generator)
        return drawn.view(self.log_probs.shape[:2])

    def log_prob(self, action: Tensor) -> Tensor:
        return _per_sim(self.log_probs.gather(-1, action[..., None]))

    def entropy(self) -> Tensor:
        return -_per_sim(self.probs * self.log_probs)

    def kl(self, new: "Distribution") -> Tensor:
        """Return KL(self || new), exactly."""
        assert isinstance(new, Categorical)
        return _per_sim(self.probs * (self.log_probs - new.log_probs))

    def select(self, samples: Tensor | slice) -> "Categorical":
        """Return the distribution of some of the samples."""
        return Categorical(self.log_probs[:, samples])

    @staticmethod
    def concatenate(parts: Sequence[Any]) -> "Categorical":
        """Join the samples of several distributions."""
        return Categorical(torch.cat([part.log_probs for part in parts], dim=1))


def _per_sim(values: Tensor) -> Tensor:
    """Sum `[actions, sims, options]` to `[1, sims]`."""
    return values.sum((0, 2))[None]


Distribution: TypeAlias = Gaussian | Categorical
# So that what moves or copies a tree of tensors reaches theirs too.
register_dataclass(Gaussian)
register_dataclass(Categorical)
