"""Which node features a network reads: the built-in ones that are kept, and then the user's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import FEATURES
from gnnpolicy.errors import Error, suggest


def vector_of(feature: str) -> str:
    """Return `spin` for `spin_x`, and a scalar's own name."""
    return re.sub("_[xyz]$", "", feature)


def columns_of(names: Iterable[str]) -> list[str]:
    """Return the built-in features that these names mean. A vector's name means its three."""
    columns = []
    for written in names:
        if (name := written.strip().lower()) == "none":  # a flag cannot give an empty list
            continue
        if not (found := [column for column in FEATURES if name in (column, vector_of(column))]):
            known = list(dict.fromkeys(map(vector_of, FEATURES)))
            raise Error(f"There is no node feature '{written}'. {suggest(name, known)}")
        columns += found
    return columns


def feature_names(network: NetworkConfig) -> list[str]:
    """Return the features of each node of the joint graph, in their order."""
    dropped = columns_of(network.drop_features)
    names = [name for name in FEATURES if name not in dropped] + [*network.own_features]
    if not names:
        raise Error("network.drop_features leaves the network nothing to read. Keep a feature.")
    return names


def with_features(network: NetworkConfig, names: Sequence[str]) -> NetworkConfig:
    """Return the settings of such a network with these `feature_names`."""
    dropped = tuple(name for name in FEATURES if name not in names)
    user_columns = tuple(name for name in names if name not in FEATURES)
    return replace(network, drop_features=dropped, own_features=user_columns)
