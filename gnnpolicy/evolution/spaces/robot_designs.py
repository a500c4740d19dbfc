"""`RobotDesigns`: a space whose bodies are compared with an original, and come back as files."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mujoco

from gnnpolicy.evolution.spaces.space import Genome
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.bill import Bill, usual_bill

MOST_MOTOR_TYPES = 3
"""That one design takes from a catalogue."""


class Change(NamedTuple):
    """One thing that a design changes, and that can be undone by itself."""

    name: str
    """Its key in a genome."""
    parts: int
    """The links or joints that it applies to."""
    was: float
    now: float | str
    """A text is the name of a catalogue's motor."""
    unit: str
    bound: str | None
    """`lowest` or `highest`, if the search could go no further."""


class RobotDesigns(ABC):
    """The defaults are for a space that has no named parameters, and no payload of its own."""

    original: Genome
    original_is_allowed = True
    """Whether the original is within the bounds and the budgets."""
    notes: list[str]

    @abstractmethod
    def build(self, genome: Genome) -> mujoco.MjSpec | Body:
        """Return the body that a genome describes."""

    @abstractmethod
    def changes(self, genome: Genome) -> list[dict[str, Any]]:
        """Return how a body differs from the original, each with `name`, `was`, `now`, `unit`."""

    @abstractmethod
    def file_name(self, stored: Path) -> str:
        """Return the name of the main file of a design, whose file in `best/` is `stored`."""

    @abstractmethod
    def write(self, genome: Genome, stored: Path, file: Path) -> None:
        """Write a design for the user, and beside it any files that it needs."""

    def bill(self, genome: Genome, body: Body) -> Bill:
        """Return the motors of a genome's body."""
        return usual_bill(body)

    def separate_changes(self, genome: Genome) -> list[Change]:
        """Return those changes that the original's value, under the same key, would undo."""
        return []

    def keeps_budgets(self, genome: Genome) -> bool:
        """Whether a genome with some changes undone may still be returned."""
        return True

    def payload_of(self, genome: Genome) -> float:
        """Return the kilograms of a required payload that are part of a genome's body."""
        return 0.0

    def without_payload(self, genome: Genome) -> Genome:
        """Return the genome of the same robot, with nothing to carry."""
        return genome

    def topology(self, genome: Genome) -> str | None:
        """Return a few words on a genome's kind of robot, if that can change."""
        return None


def few_types(places: Sequence[int]) -> list[int]:
    """Return places in a catalogue with the rarest merged into their nearest, until few remain."""
    counts = Counter(places)
    kept = sorted(counts, key=lambda place: (-counts[place], -place))[:MOST_MOTOR_TYPES]
    return [min(kept, key=lambda other: (abs(other - place), -other)) for place in places]
