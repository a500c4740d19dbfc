"""A genome: an immutable tree of limbs, each of which keeps its id for as long as it lives."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any


@dataclass(frozen=True)
class Limb:
    """A limb with all that hangs from it. The torso is the one with id 0, and has no genes."""

    id: int = 0
    genes: Mapping[str, float] = field(default_factory=dict)
    children: tuple["Limb", ...] = ()
    paired: bool = False
    """Whether it is built twice, as mirror images. So twins cannot drift apart."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "genes", MappingProxyType(dict(self.genes)))

    def walk(self) -> Iterator["Limb"]:
        """Yield this limb and those below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def size(self) -> int:
        """The number of parts that are built for this limb and those below it."""
        return self.copies * (1 + sum(child.size for child in self.children))

    @property
    def copies(self) -> int:
        """How many times it is built on its parent."""
        return 2 if self.paired else 1

    @property
    def is_torso(self) -> bool:
        return self.id == 0

    def descendants(self) -> list["Limb"]:
        """Return the limbs below this one, parents first."""
        return [limb for child in self.children for limb in child.walk()]

    def mapped(self, change: Callable[["Limb"], "Limb"]) -> "Limb":
        """Return the tree with `change` applied to each limb, children first."""
        children = tuple(child.mapped(change) for child in self.children)
        return change(replace(self, children=children))

    def to_json(self) -> dict[str, Any]:
        children = [child.to_json() for child in self.children]
        return {"id": self.id, "genes": {**self.genes}, "paired": self.paired, "limbs": children}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Limb":
        children = tuple(map(Limb.from_json, data["limbs"]))
        return Limb(data["id"], data["genes"], children, data["paired"])
