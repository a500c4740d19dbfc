"""`Rollout`: the experience that a collector gathers for one update."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.models.base import HiddenState
from gnnpolicy.models.distributions import Categorical, Distribution, Gaussian


@dataclass(frozen=True)
class Rollout:
    """Experience. Sample `t * sims + s` is step `t` of simulation `s`."""

    observation: Any
    """For bodies, `[nodes, samples, features]`."""
    action: Tensor
    """`[actions, samples]`, as sampled."""
    behaviour: Distribution
    """What each action was sampled from."""
    reward: Tensor
    """`[time, groups, sims]`, as are the flags."""
    terminated: Tensor
    truncated: Tensor
    restarted: Tensor
    """Whether the next step begins an episode."""
    endings: list[tuple[int, Any, HiddenState]]
    """For the last step and each at a time limit: its index, and what it led to before resets."""
    valid: Tensor | None = None
    """False for padding. None if there is none."""
    memory: HiddenState = None
    """The policy's, before each step."""
    last_memory: HiddenState = None
    """What the next rollout starts with."""
    episodes: list[Episode] = field(default_factory=list)

    @property
    def steps(self) -> int:
        """The number of real steps."""
        return self.reward.numel() if self.valid is None else int(self.valid.sum())

    @cached_property
    def real(self) -> Tensor | None:
        """`valid` as `[groups, samples]`."""
        return None if self.valid is None else by_sample(self.valid)

    @cached_property
    def bootstraps(self) -> tuple[tuple[Tensor, Tensor], tuple[Any, HiddenState]]:
        """The samples of `endings` that need a value: their steps and simulations, and inputs."""
        steps, observations, memories = zip(*self.endings, strict=True)
        time = torch.tensor(steps, device=self.truncated.device)
        needed = self.truncated[time].any(1) | (time == len(self.truncated) - 1)[:, None]
        which, sims = needed.nonzero().T
        inputs = concatenate(observations), concatenate(memories)
        return (time[which], sims), select(inputs, which * needed.shape[1] + sims)

    def to(self, device: torch.device) -> "Rollout":
        """Return the rollout on the learner's device."""
        return Rollout(*(move(getattr(self, item.name), device) for item in fields(self)))


def by_sample(values: Tensor) -> Tensor:
    """Turn `[time, groups, sims]` into `[groups, samples]`."""
    return values.transpose(0, 1).flatten(1)


def join_memories(memories: list[HiddenState], like: HiddenState) -> HiddenState:
    """Join the memories before several steps, with zeros for a blank one."""
    if like is None:
        return None
    return torch.cat([torch.zeros_like(like) if one is None else one for one in memories], dim=1)


def concatenate(trees: Sequence[Any]) -> Any:
    """Join the samples of tensors, or of dicts and tuples of them. None stays None."""
    return None if trees[0] is None else tree_map(lambda *parts: torch.cat(parts, dim=1), *trees)


def select(tree: Any, samples: Tensor | slice) -> Any:
    """Return some of the samples of every tensor in a tree."""
    if isinstance(samples, slice):
        return tree_map_only(Tensor, lambda leaf: leaf[:, samples], tree)
    return tree_map_only(Tensor, lambda leaf: leaf.index_select(1, samples), tree)


def move(tree: Any, device: torch.device | str) -> Any:
    """Return a tree with its tensors and distributions on a device."""
    return tree_map_only((Tensor, Gaussian, Categorical), lambda leaf: leaf.to(device), tree)
