"""The error that a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class Error(Exception):
    """A mistake in a file, a setting or a call. The message names the cause and the remedy."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the valid name nearest to `name`, or else all of them."""
    by_lower = {item.lower(): item for item in valid}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}."
