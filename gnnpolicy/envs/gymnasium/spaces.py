"""Gymnasium's spaces: as JSON for a run to store, and as tensors for a network to read."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from torch import Tensor
from torch.utils._pytree import tree_map

from gnnpolicy.errors import Error

MAX_WIDTH = 1_000_000
_ENDLESS = 1e15  # People write the largest float, or the like, for "no bound".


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
        # As text, since JSON has no infinity; and once, if all entries agree.
        ends = (x.flat[:1] if len(np.unique(x)) == 1 else x.flat for x in (space.low, space.high))
        low, high = ([str(value.item() + 0) for value in end] for end in ends)
        shape, dtype = list(space.shape), str(space.dtype)
        return {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}
    raise Error(
        f"A {type(space).__name__} space is not supported. Wrap the environment so that it uses "
        "Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple."
    )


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
    dtype, shape = np.dtype(described["dtype"]), tuple(described["shape"])
    number = float if dtype.kind == "f" else int
    low, high = (
        np.resize(np.array([number(text) for text in described[end]], dtype), shape)
        for end in ("low", "high")
    )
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


def stack(space: Space[Any], observations: list[Any]) -> Any:
    """Return observations as a vector environment would give them."""
    out: Any = create_empty_array(space, len(observations))
    return concatenate(space, observations, out)


def as_tensors(batch: Any) -> Any:
    """Copy a vector environment's observations into tensors of `[1, sims, ...]`."""

    def leaf(values: Any) -> Tensor:
        array = np.array(values)
        wide = array.dtype.kind == "u" and array.itemsize > 1  # which torch can hardly compute on
        return torch.from_numpy(array.astype(np.int64) if wide else array)[None]

    return tree_map(leaf, batch)


def flatten(space: Space[Any], nest: Any) -> Tensor:
    """Return `[1, sims, width]` in float32, as `gymnasium.spaces.flatten` lays it out."""
    if isinstance(space, spaces.Dict):
        return torch.cat([flatten(part, nest[key]) for key, part in space.items()], dim=-1)
    if isinstance(space, spaces.Tuple):
        return torch.cat([flatten(*pair) for pair in zip(space, nest, strict=True)], dim=-1)
    values = nest.reshape(1, nest.shape[1], -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        parts = zip(values.unbind(-1), np.ravel(space.start).tolist(), choices(space), strict=True)
        hot = [x[..., None] == torch.arange(a, a + n, device=x.device) for x, a, n in parts]
        values = torch.cat(hot, dim=-1)
    return values.float()


def legal_options(space: Space[Any], mask: Any, sims: int) -> Tensor:
    """Return `[parts, sims, options]` from a mask of all parts' options in a row, or from None."""
    counts = choices(space)
    flat = np.ones((sims, sum(counts)), bool) if mask is None else np.asarray(mask) != 0
    if flat.shape != (sims, sum(counts)):
        raise Error(
            f"An action mask must have one entry for each option, shape ({sum(counts)},), "
            f"but has shape {flat.shape[1:]}."
        )
    legal = np.zeros((len(counts), sims, max(counts)), bool)
    for part, own in zip(legal, np.split(flat, np.cumsum(counts)[:-1], axis=1), strict=True):
        part[:, : own.shape[1]] = own
    return torch.from_numpy(legal)


def as_actions(space: Space[Any], action: Tensor) -> np.ndarray:
    """Turn a policy's `[actions, sims]` into the space's own. -1 and 1 are a Box's bounds."""
    assert isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete)
    values = action.numpy().T.reshape(action.shape[1], *space.shape or ())
    if not isinstance(space, spaces.Box):
        return np.asarray(values + space.start, space.dtype)
    low, high = _unit_ends(space)
    scaled = low / 2 + high / 2 + values * (high / 2 - low / 2)
    return np.asarray(np.clip(scaled, space.low, space.high), space.dtype)


def _unit_ends(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return what outputs of -1 and 1 stand for.

    Without two bounds, an output stands for itself. If a single bound would clip all of them to
    one value, they begin at that bound instead.
    """
    bounded = (space.low > -np.float64(_ENDLESS)) & (space.high < np.float64(_ENDLESS))
    start = np.select([space.low >= 1, space.high <= -1], [space.low, space.high - 2], -1)
    return np.where(bounded, space.low, start), np.where(bounded, space.high, start + 2)
