"""How a setting is declared."""

from dataclasses import field
from typing import TypeVar

T = TypeVar("T")
LARGEST = 1e18  # which an int64 and a float32 both hold


class Table(dict[str, float]):
    """Names and numbers, for a setting that takes a table. Never change one: it is hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


class Bounds(dict[str, tuple[float, float]]):
    """Names, each with a lowest and a highest value. Never change one: it is hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


Groups = tuple[tuple[str, ...], ...]
"""Lists of names."""


def setting(default: T, text: str, low: float = 0, high: float = LARGEST, *, auto: str = "") -> T:
    """Declare a setting. Numbers must lie in [low, high].

    A setting whose default depends on the bodies, the task or the kind of run needs `auto`: a few
    words on what it comes to. `default` then holds wherever `training/defaults.py` has no rule.

    A new setting also needs a line in `runs/conversion/old_values.py`, for runs that lack it.
    """
    help_text = f"{text}; auto is {auto}" if auto else text
    metadata = {"help": help_text, "low": low, "high": high, "auto": bool(auto)}
    return field(default=default, metadata=metadata)
