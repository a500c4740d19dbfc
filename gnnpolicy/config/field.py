"""How a setting is declared."""

from dataclasses import field
from math import inf
from typing import TypeVar

T = TypeVar("T")


def setting(default: T, text: str, low: float = 0, high: float = inf) -> T:
    """Declare a setting. Numbers must lie in [low, high]."""
    return field(default=default, metadata={"help": text, "low": low, "high": high})
