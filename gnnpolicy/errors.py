"""The error that a user can put right."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class Error(Exception):
    """A mistake in a file, a setting or a call. The message names the cause and the remedy."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the valid name nearest to `name`, or else all of them."""
    by_lower = {item.lower(): item for item in valid}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}."


def listed(items: Sequence[str], most: int = 4) -> str:
    """Return the first few items, and how many more there are."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise Error(
            f'{purpose} needs {module.split(".")[0]}. Run: pip install "gnnpolicy[{extra}]"'
        ) from error
