"""From a robot's dimensions and the user's settings to the parameters of a search."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import combinations

import networkx as nx
import numpy as np

from gnnpolicy.config.search import SearchConfig
from gnnpolicy.errors import Error, listed, suggest
from gnnpolicy.robots.design.dimensions import SHIFTS, SPACINGS, Dimension, Dimensions, Values
from gnnpolicy.robots.design.motors import FASTEST

_ALIKE = 0.03  # of a leg's reach, by which two legs' lengths and places may differ
_FURTHEST = 10.0  # the factor beyond which a bound is taken for a slip of the unit


@dataclass(frozen=True)
class Parameter:
    """A number to choose, in real units. It sets one dimension, or several that change together."""

    name: str
    """That of the first of them."""
    unit: str
    was: float
    low: float
    high: float
    members: tuple[Dimension, ...] = field(repr=False)

    def spread(self, value: float) -> dict[Dimension, float]:
        """Return each member's value. All change by one factor, or move by one distance."""
        return {one: one.was * (value / self.was) if self.was else value for one in self.members}


def choose(
    dimensions: Dimensions, search: SearchConfig, sound: Callable[[Values], bool]
) -> tuple[Parameter, ...]:
    """Return the parameters that the settings ask for. `sound` says if a design can be built."""
    config, known = search.design, dimensions.all
    graph: nx.Graph = nx.Graph()
    graph.add_nodes_from(known)
    graph.add_edges_from(_twins(dimensions, search))
    asked = _matching("vary", config.vary, known) or [one for one in known if one.usual]
    varied = _with_twins(graph, asked) - _with_twins(
        graph, _matching("frozen", config.frozen, known)
    )
    for group in config.tied:
        tied = _matching("tied", group, known, varied)
        if len({one.kind in SHIFTS for one in tied}) > 1:
            raise Error(
                f"search.design.tied joins a hip's shift to a size in {list(group)}. A shift is no "
                "factor, so tie it to other shifts only."
            )
        if len(set(tied)) < 2:
            raise Error(
                f"search.design.tied has a group of one parameter, {list(group)}. Put those that "
                'change together in one list, as in [["*thigh.length", "*calf.length"]].'
            )
        nx.add_path(graph, tied)
    bounds: dict[Dimension, tuple[float, float]] = {}
    for pattern, (low, high) in config.bounds.items():
        for one in _matching("bounds", [pattern], known, varied):
            _check_bounds(one, low, high, dimensions.body.size)
            other = bounds.get(one, (low, high))
            bounds[one] = max(low, other[0]), min(high, other[1])
    groups = [sorted(group, key=known.index) for group in nx.connected_components(graph)]
    chosen = [_parameter(dimensions, g, bounds, search.scale) for g in groups if varied >= set(g)]
    return tuple(
        _with_room(one, sound) if bounds.keys().isdisjoint(one.members) else one for one in chosen
    )


def _with_room(parameter: Parameter, sound: Callable[[Values], bool]) -> Parameter:
    """Raise the lowest spacing of hips until they are clear of one another."""
    if not all(one.kind in SPACINGS for one in parameter.members):
        return parameter
    lows = np.linspace(parameter.low, parameter.was, 4, endpoint=False).tolist()
    low = next((low for low in lows if sound(parameter.spread(low))), parameter.was)
    return replace(parameter, low=low)


def _with_twins(graph: nx.Graph, some: Iterable[Dimension]) -> set[Dimension]:
    return {twin for one in some for twin in nx.node_connected_component(graph, one)}


def _matching(
    setting: str,
    patterns: Sequence[str],
    known: list[Dimension],
    varied: set[Dimension] | None = None,
) -> list[Dimension]:
    """Return the dimensions that patterns name. With `varied`, only those."""
    matches = []
    for pattern in patterns:
        wanted = pattern.strip().lower().replace("[", "[[]")  # a name may have brackets
        found = [one for one in known if fnmatchcase(one.name.lower(), wanted)]
        if not found:
            advice = suggest(pattern, [one.name for one in known])
            raise Error(f"'{pattern}' in search.design.{setting} names no parameter. {advice}")
        if varied is not None and varied.isdisjoint(found):
            raise Error(
                f"'{pattern}' in search.design.{setting} names only parameters that do not change: "
                f"{listed([one.name for one in found])}. Add them to search.design.vary, and leave "
                "them out of search.design.frozen."
            )
        matches += [one for one in found if varied is None or one in varied]
    return matches


def _twins(dimensions: Dimensions, search: SearchConfig) -> list[tuple[Dimension, Dimension]]:
    """Return the pairs of dimensions that mirror each other, or that are alike if that is asked."""
    body, pairs = dimensions.body, []
    hips = np.array([bones[0].start for bones in dimensions.bones]) @ body.home.frame
    hips[:, 1] -= (hips[:, 1].min() + hips[:, 1].max()) / 2
    lengths = [[span.length for span in bones] for bones in dimensions.bones]
    places = {(one.leg, one.kind, one.place): one for one in dimensions.all}
    for a, b in combinations(range(len(hips)), 2):
        near = _ALIKE * body.legs[a].reach
        if len(lengths[a]) != len(lengths[b]) or not np.allclose(lengths[a], lengths[b], 0, near):
            continue
        mirrored = search.symmetry != "off" and np.allclose(hips[a], hips[b] * [1, -1, 1], 0, near)
        pairs += [
            (one, places[b, kind, place])
            for (leg, kind, place), one in places.items()
            if leg == a and (b, kind, place) in places
            if mirrored or (search.design.alike and kind not in SHIFTS)
        ]
    return pairs


def _parameter(
    dimensions: Dimensions,
    group: list[Dimension],
    bounds: dict[Dimension, tuple[float, float]],
    scale: float,
) -> Parameter:
    first, given = group[0], [one for one in group if one in bounds]
    if given:
        ends = np.array([np.multiply(bounds[one], _ratio(first, one)) for one in given])
        low, high = ends[:, 0].max(), ends[:, 1].min()
    elif first.kind in SHIFTS:
        high = 0.5 * (1 - 1 / scale) * dimensions.body.leg_length
        low = -high * (first.kind == "ahead")  # inward it would run into the trunk
    else:
        low, high = first.was / scale, first.was * scale
    for one in group:
        if one.kind == "gear":
            fastest = min(dimensions.motors[one.target].speed / FASTEST, 1)
            low = max(low, first.was * fastest)
    if low > high:
        raise Error(
            f"No value keeps all of {listed([one.name for one in group])} within "
            f"search.design.bounds, and a joint under {FASTEST:g} rad/s. Every pattern that names "
            "one applies to all. Widen the bounds, untie them, or set search.symmetry to off."
        )
    return Parameter(first.name, first.unit, first.was, float(low), float(high), tuple(group))


def _ratio(first: Dimension, other: Dimension) -> float:
    return first.was / other.was if other.was else 1.0


def _check_bounds(one: Dimension, low: float, high: float, size: float) -> None:
    least, most = (one.was / _FURTHEST, one.was * _FURTHEST) if one.was else (-2 * size, 2 * size)
    if low < least or high > most:
        raise Error(
            f"search.design.bounds gives {one.name} {low:g} to {high:g}, and it is {one.was:.4g} "
            f"{one.unit}. Give bounds in that unit, from {least:.3g} to {most:.3g}."
        )
