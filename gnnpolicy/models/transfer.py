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
@torch.inference_mode(False)
def _matching(wanted: tuple[str, ...], known: tuple[str, ...]) -> Tensor:
    def circles(key: str) -> list[tuple[str, ...]]:
        kind_of_node, kind, name = key.split("/", 2)
        by_name = [("name", kind_of_node, name)] if name else []
        return [("key", key), *by_name, ("kind", kind_of_node, kind), ("type", kind_of_node), ()]

    rows = defaultdict(list)
    for row, key in enumerate(known):
        for circle in circles(key):
            rows[circle].append(row)
    shares = torch.zeros(len(wanted), len(known))
    for share, key in zip(shares, wanted, strict=True):
        nearest = next(rows[circle] for circle in circles(key) if circle in rows)
        share[nearest] = 1 / len(nearest)
    return shares


def inherit(new: Network, old: Network) -> None:
    """Give `new` the weights and statistics of `old`. What does not fit, it keeps its own of."""
    own, wanted, known = new.state_dict(), new.tables(), old.tables()
    for name, tensor in old.state_dict().items():
        if name in wanted:
            shares = matching(wanted[name], known[name]).to(tensor.device)
            tensor = torch.tensordot(shares, tensor, 1)
        if name in own and own[name].shape == tensor.shape:
            own[name].copy_(tensor)
    for ours, theirs in zip(new.normalisers(), old.normalisers(), strict=True):
        fits = bool(wanted) or ours.mean.shape == theirs.mean.shape
        ours.count.clamp_(max=INHERITED_SAMPLES if fits else 0)
