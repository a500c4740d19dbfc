"""Which node features a network reads: the built-in ones that are kept, and then the user's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gnnpolicy.config.schema import MAX_GOAL, NetworkConfig
from gnnpolicy.envs.joint_graph.features import FEATURES
from gnnpolicy.errors import Error, suggest

CLOCK_FEATURES = (
    *("stride_sin", "stride_cos", "stepping", "hip_ahead", "hip_outward"),
    *("leverage_ahead", "leverage_outward", "leverage_up"),
)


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
    names = [name for name in FEATURES if name not in dropped]
    names += _further_goal(network.goal_size)
    names += CLOCK_FEATURES if network.clock else ()
    names += network.own_features
    if not names:
        raise Error("network.drop_features leaves the network nothing to read. Keep a feature.")
    return names


def with_features(network: NetworkConfig, names: Sequence[str]) -> NetworkConfig:
    """Return the settings of such a network with these `feature_names`."""
    further_goal = set(names) & set(_further_goal(MAX_GOAL))
    has_clock = set(CLOCK_FEATURES) <= set(names)
    built_in = {*FEATURES, *further_goal, *(CLOCK_FEATURES if has_clock else ())}
    return replace(
        network,
        drop_features=tuple(name for name in FEATURES if name not in names),
        goal_size=3 + len(further_goal),
        clock=has_clock,
        own_features=tuple(name for name in names if name not in built_in),
    )


def _further_goal(goal_size: int) -> list[str]:
    """Return the columns of a goal's numbers after the three that `goal` has room for."""
    return [f"goal[{index}]" for index in range(3, goal_size)]
