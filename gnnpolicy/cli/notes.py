"""The library's log, as notes on stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def print_note(text: str) -> None:
    """Print a line on stderr, where it stays out of piped results."""
    # sys.stderr is looked up each time, because a progress bar swaps it to print above itself.
    print(f"note: {text}", file=sys.stderr)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_note(record.getMessage())


@contextmanager
def printing_notes() -> Iterator[None]:
    """Print what the library logs while the block runs."""
    logger = logging.getLogger("gnnpolicy")
    handler = _NoteHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
