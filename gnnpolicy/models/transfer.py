"""Carrying weights to other bodies. Only the published networks have any that belong to joints."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from gnnpolicy.models.base import Network

# A normaliser that has seen millions of samples would never adapt to a new body.
INHERITED_SAMPLES = 50_000


def matching(wanted: Sequence[str], known: Sequence[str]) -> Tensor:
    """Return `[wanted, known]`: how much of each known row goes into each wanted one.

    Keys are `type/kind/name`. A joint takes its own row, else that of the joint of its name, else
    the mean of its kind, else of its type, else of all.
    """
    return _matching(tuple(wanted), tuple(known))


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # a cached tensor may be made in a rollout, and used in an update
def _matching(wanted: tuple[str, ...], known: tuple[str, ...]) -> Tensor:
    rows_by_category = defaultdict(list)
    for row, key in enumerate(known):
        for category in _categories(key):
            rows_by_category[category].append(row)
    shares = torch.zeros(len(wanted), len(known))
    for wanted_row, key in enumerate(wanted):
        narrowest = next(category for category in _categories(key) if category in rows_by_category)
        rows = rows_by_category[narrowest]
        shares[wanted_row, rows] = 1 / len(rows)
    return shares


def _categories(key: str) -> list[tuple[str, ...]]:
    """Return the sets of joints that a key belongs to, from the narrowest to that of all."""
    node_type, kind, name = key.split("/", 2)
    categories: list[tuple[str, ...]] = [("key", key)]
    if name:
        categories.append(("name", node_type, name))
    return [*categories, ("kind", node_type, kind), ("type", node_type), ("all",)]


def inherit(new: Network, old: Network) -> None:
    """Give `new` the weights and statistics of `old`. Tensors of another shape are skipped."""
    new_tensors = new.state_dict()
    new_tables = new.tables()
    old_tables = old.tables()
    for name, tensor in old.state_dict().items():
        if name in new_tables:
            shares = matching(new_tables[name], old_tables[name]).to(tensor.device)
            tensor = torch.tensordot(shares, tensor, 1)
        if name in new_tensors and new_tensors[name].shape == tensor.shape:
            new_tensors[name].copy_(tensor)
    for new_normaliser, old_normaliser in zip(new.normalisers(), old.normalisers(), strict=True):
        inherited = bool(new_tables) or new_normaliser.mean.shape == old_normaliser.mean.shape
        new_normaliser.count.clamp_(max=INHERITED_SAMPLES if inherited else 0)
