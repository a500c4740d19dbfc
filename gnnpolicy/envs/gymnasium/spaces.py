"""Gymnasium's spaces: as JSON for a run to store, and as tensors for a network to read."""

from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils._pytree import tree_map

from gnnpolicy.errors import Error

MAX_WIDTH = 1_000_000
_UNBOUNDED = 1e15  # People write the largest float, or the like, for "no bound".

Nest: TypeAlias = Any
"""Values with the structure of a space: an array or a tensor, or dicts and tuples of them."""


def describe(space: Space[Any]) -> dict[str, Any]:
    """Return a space as JSON."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, describe(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [describe(part) for part in space]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return describe(spaces.Box(0, 1, space.shape, np.int8))
    if isinstance(space, spaces.Box):
        return {
            "type": "Box",
            "shape": list(space.shape),
            "dtype": str(space.dtype),
            "low": _describe_bound(space.low),
            "high": _describe_bound(space.high),
        }
    raise Error(
        f"A {type(space).__name__} space is not supported. Wrap the environment so that it uses "
        "Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple."
    )


def _describe_bound(bound: np.ndarray) -> list[str]:
    """Return the entries as text, since JSON has no infinity, and just one if all agree."""
    entries = bound.flat[:1] if len(np.unique(bound)) == 1 else bound.flat
    return [str(entry.item() + 0) for entry in entries]  # adding 0 turns True into 1, -0.0 into 0.0


def _rebuild_bound(entries: list[str], shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    parse = float if dtype.kind == "f" else int
    return np.resize(np.array([parse(entry) for entry in entries], dtype), shape)


def rebuild(described: dict[str, Any]) -> Space[Any]:
    """Return the space that `describe` was given."""
    kind = described["type"]
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(part)) for key, part in described["parts"]])
    if kind == "Tuple":
        return spaces.Tuple([rebuild(part) for part in described["parts"]])
    if kind == "Discrete":
        return spaces.Discrete(described["n"], start=described["start"])
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(described["n"], start=described["start"])
    dtype = np.dtype(described["dtype"])
    shape = tuple(described["shape"])
    low = _rebuild_bound(described["low"], shape, dtype)
    high = _rebuild_bound(described["high"], shape, dtype)
    return spaces.Box(low, high, shape, dtype.type)


def flat_width(space: Space[Any]) -> int:
    """Return the length of a flat view."""
    width = int(spaces.flatdim(space))
    if not 0 < width <= MAX_WIDTH:
        raise Error(f"An observation has {width:,} numbers. It may have 1 to {MAX_WIDTH:,}.")
    return width


def choices(space: Space[Any]) -> list[int]:
    """Return the number of options in each discrete part of an action: none for a Box."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return list(map(int, space.nvec.flat))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return []
    raise Error(
        f"Actions of {space} are not supported. Wrap the environment so that they are a Box of "
        "floats, a Discrete or a MultiDiscrete."
    )


def stack(space: Space[Any], observations: list[Nest]) -> Nest:
    """Return observations as a vector environment would give them."""
    batch: Nest = create_empty_array(space, len(observations))
    return concatenate(space, observations, batch)


def as_tensors(batch: Nest) -> Nest:
    """Copy a vector environment's observations into tensors of `[1, sims, ...]`."""
    return tree_map(_as_tensor, batch)


def _as_tensor(values: ArrayLike) -> Tensor:
    array = np.array(values)
    if array.dtype.kind == "u" and array.itemsize > 1:
        array = array.astype(np.int64)  # torch has few operations on unsigned types but uint8
    return torch.from_numpy(array)[None]


def flatten(space: Space[Any], nest: Nest) -> Tensor:
    """Return `[1, sims, width]` in float32, as `gymnasium.spaces.flatten` lays it out."""
    if isinstance(space, spaces.Dict):
        return torch.cat([flatten(part, nest[key]) for key, part in space.items()], dim=-1)
    if isinstance(space, spaces.Tuple):
        return torch.cat([flatten(*pair) for pair in zip(space, nest, strict=True)], dim=-1)
    sims = nest.shape[1]
    values = nest.reshape(1, sims, -1)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return values.float()
    starts = np.ravel(space.start).tolist()
    one_hots = []
    for chosen, start, count in zip(values.unbind(-1), starts, choices(space), strict=True):
        options = torch.arange(start, start + count, device=chosen.device)
        one_hots.append(chosen[..., None] == options)
    return torch.cat(one_hots, dim=-1).float()


def legal_options(space: Space[Any], mask: ArrayLike | None, sims: int) -> Tensor:
    """Return `[parts, sims, options]`, padded with False.

    `mask` is `[sims, the options of all parts in a row]`, or None if all are legal.
    """
    counts = choices(space)
    flat = np.ones((sims, sum(counts)), bool) if mask is None else np.asarray(mask) != 0
    if flat.shape != (sims, sum(counts)):
        raise Error(
            f"An action mask must have one entry for each option, shape ({sum(counts)},), "
            f"but has shape {flat.shape[1:]}."
        )
    legal = np.zeros((len(counts), sims, max(counts)), bool)
    start = 0
    for part, count in enumerate(counts):
        legal[part, :, :count] = flat[:, start : start + count]
        start += count
    return torch.from_numpy(legal)


def as_actions(space: Space[Any], action: Tensor) -> np.ndarray:
    """Turn a policy's `[actions, sims]` into the space's own. -1 and 1 are a Box's bounds."""
    assert isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete)
    sims = action.shape[1]
    values = action.numpy().T.reshape(sims, *space.shape or ())
    if not isinstance(space, spaces.Box):
        return np.asarray(values + space.start, space.dtype)
    low, high = _unit_ends(space)
    centre = low / 2 + high / 2
    half_range = high / 2 - low / 2
    return np.asarray(np.clip(centre + values * half_range, space.low, space.high), space.dtype)


def _unit_ends(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return what outputs of -1 and 1 stand for.

    Without two bounds, an output stands for itself. If a single bound would clip all of them to
    one value, they begin at that bound instead.
    """
    bounded = (space.low > -np.float64(_UNBOUNDED)) & (space.high < np.float64(_UNBOUNDED))
    start = np.select([space.low >= 1, space.high <= -1], [space.low, space.high - 2], -1)
    return np.where(bounded, space.low, start), np.where(bounded, space.high, start + 2)
