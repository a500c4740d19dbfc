"""Observations: a tensor, or dicts and tuples of them. Simulations or samples are on axis 1."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

Nest: TypeAlias = Any


def each(function: Callable[..., Any], first: Nest, *others: Nest) -> Nest:
    """Apply a function to the matching leaves of some nests. None stays None."""
    if isinstance(first, dict):
        return {key: each(function, first[key], *(o[key] for o in others)) for key in first}
    if isinstance(first, tuple):
        return tuple(each(function, *items) for items in zip(first, *others, strict=True))
    return None if first is None else function(first, *others)


def concatenate(nests: Sequence[Nest]) -> Nest:
    """Join the samples of several nests."""
    return each(lambda *leaves: torch.cat(leaves, dim=1), *nests)


def select(nest: Nest, samples: Tensor | slice) -> Nest:
    """Return some of the samples."""
    if isinstance(samples, slice):
        return each(lambda leaf: leaf[:, samples], nest)
    return each(lambda leaf: leaf.index_select(1, samples), nest)


def move(nest: Nest, device: torch.device | str) -> Nest:
    return each(lambda leaf: leaf.to(device), nest)
