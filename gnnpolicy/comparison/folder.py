"""A comparison's folder: whose it is, who works in it, and what a failure to write there says."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from gnnpolicy.errors import Error
from gnnpolicy.output import write_atomically

LOCK = "comparison.lock"
MARK = ".comparison"
"""Holds the path from the folder to the file whose results are in it."""
RESULTS = (
    "results.json",
    "table.csv",
    "bodies.csv",
    "table.tex",
    "bodies.tex",
    "curves.pdf",
    "report.html",
)
log = logging.getLogger("gnnpolicy")


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Report a failure to write in a comparison's folder, with the remedy that suits `compare`."""
    try:
        yield
    except (OSError, Error) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(cause, OSError):
            raise
        raise Error(
            f"Cannot write in {folder}: {cause.strerror or cause}. The runs so far are intact. "
            "Free some space or make the folder writable, and repeat the command. "
            "Or choose another --out."
        ) from cause


@contextmanager
def owning(folder: Path, file: Path, is_named: bool) -> Iterator[None]:
    """Hold the lock of a comparison's folder, which may be new or empty.

    Args:
        folder: the folder.
        file: the comparison's TOML file.
        is_named: whether the user has chosen the folder. Only then may two files share it.
    """
    with writing(folder):
        is_taken = folder.is_file() or (folder.exists() and any(folder.iterdir()))
        if is_taken and not (folder / MARK).exists():
            raise Error(f"{folder} exists and is not a comparison. Choose another --out.")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARK).touch()
        try:
            lock = FileLock(folder / LOCK, timeout=0).acquire()
        except Timeout:
            raise Error(
                f"Another process works in {folder}. Let it end, or change --out."
            ) from None
    with lock:
        with writing(folder):
            _claim(folder, file.resolve(), is_named)
        yield


def _claim(folder: Path, file: Path, is_named: bool) -> None:
    """Make the folder that of `file`, without the loss of another file's results."""
    recorded = (folder / MARK).read_bytes().decode(errors="replace")
    owner = Path(os.path.normpath(folder.resolve() / recorded))
    if owner.is_file() and owner.samefile(file):
        return
    if owner.is_file() and not is_named:
        raise Error(
            f"{folder} holds the comparison of another file, {owner}. "
            "Give this one a folder of its own with --out."
        )
    _move_results_aside(folder)
    path = str(file)
    # Relative, so that a project can be moved. Windows has no such path between two drives.
    with suppress(ValueError):
        path = os.path.relpath(file, folder.resolve())
    write_atomically(folder / MARK, path.encode(errors="replace"))


def _move_results_aside(folder: Path) -> None:
    """Move any tables, curves and report into the first free `earlier.N`."""
    results = [folder / name for name in RESULTS if (folder / name).exists()]
    if not results:
        return
    candidates = (folder / f"earlier.{number}" for number in count(1))
    earlier = next(candidate for candidate in candidates if not candidate.exists())
    earlier.mkdir()
    for result in results:
        result.rename(earlier / result.name)
    log.info("The tables in %s may be another file's, so they move to %s.", folder, earlier)
