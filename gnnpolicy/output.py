"""Write a file so that a crash or a full disk leaves either the old one or the whole new one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gnnpolicy.errors import Error

PathLike = str | os.PathLike[str]


def output_path(out: PathLike, suffixes: Sequence[str]) -> Path:
    """Return `out` as a path, if it names one of the formats."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise Error(f"Cannot write {path}. End the file's name in {' or '.join(suffixes)}.")
    return path


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file of a run or a comparison. The caller explains an `OSError`."""
    partial = path.with_name(path.name + ".partial")
    with _renamed_on_success(partial, path):
        partial.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file, which becomes the user's `path` if the block succeeds."""
    # A plain name: encoders read some characters of a user's name as options or patterns.
    partial = path.absolute().with_name(f"partial-{os.getpid()}{path.suffix.lower()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        with _renamed_on_success(partial, path):
            yield partial
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}. Choose another.") from error


@contextmanager
def _renamed_on_success(partial: Path, path: Path) -> Iterator[None]:
    """Run a block that writes `partial`, then flush that to the disk and rename it to `path`."""
    try:
        yield
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
