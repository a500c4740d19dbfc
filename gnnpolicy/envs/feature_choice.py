"""Which node features a network reads: the built-in ones, less those that are dropped."""

import re
from collections.abc import Iterable

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.features import FEATURES
from gnnpolicy.errors import Error, suggest


def vector_of(feature: str) -> str:
    """Return `spin` for `spin_x`, and a scalar's own name."""
    return re.sub("_[xyz]$", "", feature)


def columns_of(names: Iterable[str]) -> list[str]:
    """Return the built-in features that these names mean. A vector's name means its three."""
    columns = []
    for written in names:
        name = written.strip().lower()
        if not (found := [one for one in FEATURES if name in (one, vector_of(one))]):
            known = list(dict.fromkeys(map(vector_of, FEATURES)))
            raise Error(f"There is no node feature '{written}'. {suggest(name, known)}")
        columns += found
    return columns


def feature_names(network: NetworkConfig) -> list[str]:
    """Return the features of each node of the joint graph, in their order."""
    dropped = columns_of(network.drop_features)
    names = [name for name in FEATURES if name not in dropped]
    if not names:
        raise Error("network.drop_features leaves the network nothing to read. Keep a feature.")
    return names
