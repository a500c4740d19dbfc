"""`Rollout`: the experience that a collector gathers for one update.

A *group* is one body among those simulated together; an environment or a game is a single group.
A *sample* is one step of one simulation of every group, and samples lie along axis 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.models.base import HiddenState
from gnnpolicy.models.distributions import Distribution

Observation = Any
"""For bodies, a tensor `[nodes, samples, features]`. For an environment, nested dicts of them."""
Tree = TypeVar("Tree")
"""A tensor or None, or dicts and tuples of those."""


class Ending(NamedTuple):
    """What a step led to, for all simulations."""

    step: int
    observation: Observation
    hidden_state: HiddenState
    is_before_resets: bool = True


class Bootstraps(NamedTuple):
    """The states whose values stand for the rest of an episode that the rollout cuts off."""

    steps: Tensor
    """`[states]`: the step that led to each."""
    sims: Tensor
    """`[states]`: its simulation."""
    observation: Observation
    hidden_state: HiddenState


@dataclass(frozen=True)
class Rollout:
    """Experience. Sample `t * sims + s` is step `t` of simulation `s`."""

    observation: Observation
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
    endings: list[Ending]
    """For the last step, and for each time limit whose final observation is known."""
    valid: Tensor | None = None
    """`[time, groups, sims]`, False for padding. None if there is none."""
    hidden_state: HiddenState = None
    """The actor's before each step, `[nodes or 1, samples, size]`."""
    last_hidden_state: HiddenState = None
    """What the next rollout starts with."""
    episodes: list[Episode] = field(default_factory=list)

    @property
    def steps(self) -> int:
        """The number of control steps, without padding."""
        return self.reward.numel() if self.valid is None else int(self.valid.sum())

    @cached_property
    def valid_mask(self) -> Tensor | None:
        """`valid` as `[groups, samples]`."""
        return None if self.valid is None else by_sample(self.valid)

    @cached_property
    def bootstraps(self) -> Bootstraps:
        """The samples of `endings` that need a value: those truncated, and all of the last step."""
        steps, observations, hidden_states, _ = zip(*self.endings, strict=True)
        time, _, sim_count = self.truncated.shape
        ending_steps = torch.tensor(steps, device=self.truncated.device)
        is_last = ending_steps == time - 1
        needed = self.truncated[ending_steps].any(1) | is_last[:, None]  # [endings, sims]
        endings, sims = needed.nonzero().T
        samples = endings * sim_count + sims
        observation = select(concatenate(observations), samples)
        hidden_state = select(concatenate(hidden_states), samples)
        return Bootstraps(ending_steps[endings], sims, observation, hidden_state)

    @cached_property
    def lacks_final_state(self) -> Tensor:
        """Where an episode was cut off in a state that no ending holds, `[time, groups, sims]`."""
        is_lacking = self.truncated.clone()
        for ending in self.endings:
            if ending.is_before_resets:
                is_lacking[ending.step] = False
        return is_lacking

    def to(self, device: torch.device) -> "Rollout":
        """Return the rollout on the learner's device."""
        return Rollout(*(move(getattr(self, item.name), device) for item in fields(self)))


def by_sample(values: Tensor) -> Tensor:
    """Turn `[time, groups, sims]` into `[groups, samples]`."""
    return values.transpose(0, 1).flatten(1)


def join_hidden_states(states: Sequence[HiddenState], like: HiddenState) -> HiddenState:
    """Join the samples of hidden states. A blank one, None, becomes zeros of the shape `like`."""
    if like is None:
        return None
    filled = [torch.zeros_like(like) if state is None else state for state in states]
    return torch.cat(filled, dim=1)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Join the samples of tensors, or of dicts and tuples of them. None stays None."""
    if trees[0] is None:
        return trees[0]
    return tree_map(lambda *leaves: torch.cat(leaves, dim=1), *trees)


def select(tree: Tree, samples: Tensor | slice) -> Tree:
    """Return some of the samples of every tensor in a tree."""
    if isinstance(samples, slice):
        return tree_map_only(Tensor, lambda leaf: leaf[:, samples], tree)
    return tree_map_only(Tensor, lambda leaf: leaf.index_select(1, samples), tree)


def move(tree: Tree, device: torch.device | str) -> Tree:
    """Return a tree with its tensors and distributions on a device."""
    return tree_map_only(Tensor, lambda leaf: leaf.to(device), tree)
