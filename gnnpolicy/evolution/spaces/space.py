"""`Space`: all that a search needs of a design space, built in or the user's."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import mujoco
from numpy.random import Generator

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import ROBOT, SPACES
from gnnpolicy.errors import Error

_REQUIRED_METHODS = ("sample", "mutate", "build")

Genome = Any
"""Anything that JSON holds. Only its space knows what it means."""


class Space(Protocol):
    """A design space: any object with these three methods. A genome is anything that JSON holds.

    It may also have `fitness(genome, result)`, which is maximised in place of the return;
    `refine(genome, rng)`, a smaller mutation for late in the search; and
    `cross(genome, others, rng)`, which mixes the survivors' genes into a genome.
    """

    def sample(self, rng: Generator) -> Genome:
        """Return a genome for the first generation."""

    def mutate(self, genome: Genome, rng: Generator) -> Genome:
        """Return a changed genome."""

    def build(self, genome: Genome) -> mujoco.MjSpec:
        """Return the body that a genome describes."""


def space_name(source: object) -> str:
    """Return a built-in space's name, `ROBOT` for a body, or the name of the user's own space."""
    if isinstance(source, str) and source.strip().lower() in SPACES and not Path(source).is_file():
        return source.strip().lower()
    if usercode.is_reference(source) or any(hasattr(source, name) for name in _REQUIRED_METHODS):
        return usercode.name_of(source)
    return ROBOT


def load_user_space(source: object) -> Space:
    """Return the user's space, from an object, a class or `file.py:name`."""
    found = usercode.find(source)
    space = found() if isinstance(found, type) else found
    if missing := [name for name in _REQUIRED_METHODS if not callable(getattr(space, name, None))]:
        raise Error(
            f"The space {type(space).__name__} has no {missing[0]}. It needs sample(rng), "
            "mutate(genome, rng) and build(genome)."
        )
    return space


def as_json(genome: Genome) -> Genome:
    """Return a copy of a genome, as a resumed search would read it."""

    def plain(value: object) -> object:
        if not hasattr(value, "tolist"):
            raise TypeError(f"it holds a {type(value).__name__}")
        return value.tolist()

    try:
        return json.loads(json.dumps(genome, allow_nan=False, default=plain))
    except (TypeError, ValueError) as error:
        raise Error(
            f"A genome must be JSON, but {error}. Make it of dicts, lists, text and numbers."
        ) from error


def offspring(
    space: Space, parent: Genome, mates: Sequence[Genome], rng: Generator, fine: bool
) -> Genome:
    """Return a child of `parent`, crossed with any `mates`. The space only ever gets copies."""
    genome = as_json(parent)
    if mates and hasattr(space, "cross"):
        genome = as_json(space.cross(genome, as_json(mates), rng))
    mutate = getattr(space, "refine", space.mutate) if fine else space.mutate
    child = mutate(genome, rng)
    if child is None:
        raise Error(f"The space's {mutate.__name__} returned None. Make it return the new genome.")
    return as_json(child)
