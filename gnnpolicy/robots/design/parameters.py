"""From a robot's dimensions and the user's settings to the parameters of a search."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import combinations

import networkx as nx
import numpy as np

from gnnpolicy.config.search import SearchConfig
from gnnpolicy.errors import Error, listed, suggest
from gnnpolicy.robots.design.dimensions import (
    SHIFTS,
    SPACINGS,
    Dimension,
    Dimensions,
    Value,
    Values,
)
from gnnpolicy.robots.design.motor_types import MotorType
from gnnpolicy.robots.design.motors import FASTEST

_TWIN_TOLERANCE = 0.03  # of a leg's reach, by which two legs' lengths and places may differ
_MAX_BOUND_FACTOR = 10.0  # the factor beyond which a bound is taken for a slip of the unit
_CATALOGUE_REACH = 2.5  # the power of `search.scale` for its motors, whose sizes lie far apart
_SPACING_STEPS = 4  # how many lower bounds are tried for a spacing of hips

_Bounds = dict[Dimension, tuple[float, float]]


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

    @property
    def is_motor(self) -> bool:
        return all(member.kind == "motor" for member in self.members)

    def allows(self, value: float) -> bool:
        """Whether a value is within the bounds, but for rounding."""
        return bool(np.isclose(value, np.clip(value, self.low, self.high)))

    def member_values(self, value: Value) -> dict[Dimension, Value]:
        """Return each member's value: one factor, one distance or one type of motor for all."""
        if isinstance(value, MotorType) or not self.was:  # the latter is a hip's shift
            return dict.fromkeys(self.members, value)
        return {member: member.was * (value / self.was) for member in self.members}


def choose(
    dimensions: Dimensions, search: SearchConfig, is_sound: Callable[[Values], bool]
) -> tuple[Parameter, ...]:
    """Return the parameters that the settings ask for. `is_sound` says if a design can be built.

    Dimensions that change together are joined in a graph. Each of its components is a parameter.
    """
    config = search.design
    known = dimensions.all
    graph: nx.Graph = nx.Graph()
    graph.add_nodes_from(known)
    graph.add_edges_from(_twins(dimensions, search))

    defaults = [dimension for dimension in known if dimension.varies_by_default]
    if config.catalogue:  # which holds no further gears
        defaults = [dimension for dimension in defaults if dimension.kind != "gear"]
    requested = _matching("vary", config.vary, known) or defaults
    frozen = _matching("frozen", config.frozen, known)
    varied = _with_twins(graph, requested) - _with_twins(graph, frozen)
    for patterns in config.tied:
        nx.add_path(graph, _tied(patterns, known, varied))
    bounds = _given_bounds(dimensions, search, varied)

    parameters = []
    for component in nx.connected_components(graph):
        if not component <= varied:
            continue
        members = sorted(component, key=known.index)
        is_bought = config.catalogue and members[0].kind == "motor"
        scale = search.scale**_CATALOGUE_REACH if is_bought else search.scale
        parameters.append(_parameter(dimensions, members, bounds, scale))
    return tuple(
        _with_room(parameter, is_sound)
        if bounds.keys().isdisjoint(parameter.members)
        else parameter
        for parameter in parameters
    )


def _tied(
    patterns: Sequence[str], known: list[Dimension], varied: set[Dimension]
) -> list[Dimension]:
    """Return the dimensions of one group of `search.design.tied`."""
    tied = _matching("tied", patterns, known, varied)
    if len({dimension.kind in SHIFTS for dimension in tied}) > 1:
        raise Error(
            f"search.design.tied joins a hip's shift to a size in {list(patterns)}. A shift is no "
            "factor, so tie it to other shifts only."
        )
    if len(set(tied)) < 2:
        raise Error(
            f"search.design.tied has a group of one parameter, {list(patterns)}. Put those that "
            'change together in one list, as in [["*thigh.length", "*calf.length"]].'
        )
    return tied


def _given_bounds(dimensions: Dimensions, search: SearchConfig, varied: set[Dimension]) -> _Bounds:
    """Return the user's bounds. Where several patterns name a dimension, all of them apply."""
    bounds: _Bounds = {}
    for pattern, (low, high) in search.design.bounds.items():
        for dimension in _matching("bounds", [pattern], dimensions.all, varied):
            _check_bounds(dimension, low, high, dimensions.body.size)
            earlier_low, earlier_high = bounds.get(dimension, (low, high))
            bounds[dimension] = (max(low, earlier_low), min(high, earlier_high))
    return bounds


def _with_room(parameter: Parameter, is_sound: Callable[[Values], bool]) -> Parameter:
    """Raise the lowest spacing of hips until they are clear of one another."""
    if not all(member.kind in SPACINGS for member in parameter.members):
        return parameter
    for low in np.linspace(parameter.low, parameter.was, _SPACING_STEPS, endpoint=False).tolist():
        if is_sound(parameter.member_values(low)):
            return replace(parameter, low=low)
    return replace(parameter, low=parameter.was)


def _with_twins(graph: nx.Graph, dimensions: Iterable[Dimension]) -> set[Dimension]:
    return {
        twin for dimension in dimensions for twin in nx.node_connected_component(graph, dimension)
    }


def _matching(
    setting: str,
    patterns: Sequence[str],
    known: list[Dimension],
    varied: set[Dimension] | None = None,
) -> list[Dimension]:
    """Return the dimensions that patterns name. With `varied`, only those."""
    matches = []
    for pattern in patterns:
        glob = pattern.strip().lower().replace("[", "[[]")  # a name may have brackets
        found = [dimension for dimension in known if fnmatchcase(dimension.name.lower(), glob)]
        if not found:
            advice = suggest(pattern, [dimension.name for dimension in known])
            raise Error(f"'{pattern}' in search.design.{setting} names no parameter. {advice}")
        if varied is not None and varied.isdisjoint(found):
            found_names = [dimension.name for dimension in found]
            raise Error(
                f"'{pattern}' in search.design.{setting} names only parameters that do not change: "
                f"{listed(found_names)}. Add them to search.design.vary, and leave "
                "them out of search.design.frozen."
            )
        matches += [dimension for dimension in found if varied is None or dimension in varied]
    return matches


def _twins(dimensions: Dimensions, search: SearchConfig) -> list[tuple[Dimension, Dimension]]:
    """Return the pairs of dimensions that mirror each other, or that are alike if that is asked."""
    body = dimensions.body
    # Each hip as forward, left and up, with left measured from the robot's middle.
    hips = np.array([spans[0].start for spans in dimensions.leg_spans]) @ body.home.frame
    hips[:, 1] -= (hips[:, 1].min() + hips[:, 1].max()) / 2
    mirrored_hips = hips * [1, -1, 1]
    lengths = [[span.length for span in spans] for spans in dimensions.leg_spans]
    pairs = []
    for leg, other_leg in combinations(range(len(hips)), 2):
        tolerance = _TWIN_TOLERANCE * body.legs[leg].reach
        if len(lengths[leg]) != len(lengths[other_leg]):
            continue
        if not np.allclose(lengths[leg], lengths[other_leg], rtol=0, atol=tolerance):
            continue
        are_opposite = np.allclose(hips[leg], mirrored_hips[other_leg], rtol=0, atol=tolerance)
        are_mirrored = are_opposite and search.symmetry != "off"
        for dimension, counterpart in _counterparts(dimensions, leg, other_leg):
            if are_mirrored or (search.design.alike and dimension.kind not in SHIFTS):
                pairs.append((dimension, counterpart))
    return pairs


def _counterparts(
    dimensions: Dimensions, leg: int, other_leg: int
) -> list[tuple[Dimension, Dimension]]:
    """Return each dimension of one leg with that of the same kind and place on another."""

    def by_place(leg_index: int) -> dict[tuple[str, int], Dimension]:
        on_leg = [dimension for dimension in dimensions.all if dimension.leg == leg_index]
        return {(dimension.kind, dimension.index_in_leg): dimension for dimension in on_leg}

    others = by_place(other_leg)
    return [
        (dimension, others[place]) for place, dimension in by_place(leg).items() if place in others
    ]


def _parameter(
    dimensions: Dimensions, members: list[Dimension], bounds: _Bounds, scale: float
) -> Parameter:
    """Return the parameter that sets `members`, in the unit and at the size of the first."""
    first = members[0]
    bounded = [member for member in members if member in bounds]
    if bounded:
        low = max(bounds[member][0] * _ratio(first, member) for member in bounded)
        high = min(bounds[member][1] * _ratio(first, member) for member in bounded)
    elif first.kind in SHIFTS:
        high = 0.5 * (1 - 1 / scale) * dimensions.body.leg_length
        low = -high if first.kind == "ahead" else 0.0  # inward, a hip would run into the trunk
    else:
        low = first.was / scale
        high = first.was * scale
    for member in members:
        if member.kind == "gear":
            # A lower gear makes a joint faster, and a file cannot state a speed above FASTEST.
            lowest_gear = min(dimensions.motors[member.target].speed / FASTEST, 1)
            low = max(low, first.was * lowest_gear)
    if low > high:
        raise Error(
            f"No value keeps all of {listed([member.name for member in members])} within "
            f"search.design.bounds, and a joint under {FASTEST:g} rad/s. Every pattern that names "
            "one applies to all. Widen the bounds, untie them, or set search.symmetry to off."
        )
    return Parameter(first.name, first.unit, first.was, float(low), float(high), tuple(members))


def _ratio(first: Dimension, other: Dimension) -> float:
    return first.was / other.was if other.was else 1.0


def _check_bounds(dimension: Dimension, low: float, high: float, robot_size: float) -> None:
    """Refuse bounds so far from the original that they are probably in another unit."""
    if dimension.was:
        least = dimension.was / _MAX_BOUND_FACTOR
        most = dimension.was * _MAX_BOUND_FACTOR
    else:  # a hip's shift
        most = 2 * robot_size
        least = -most
    if low < least or high > most:
        raise Error(
            f"search.design.bounds gives {dimension.name} {low:g} to {high:g}, and it is "
            f"{dimension.was:.4g} {dimension.unit}. Give bounds in that unit, from {least:.3g} to "
            f"{most:.3g}."
        )
