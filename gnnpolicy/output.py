"""Write a picture, a video or a model so that a failure leaves any earlier file as it was."""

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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file, which becomes `path` if the block succeeds."""
    # A plain name: encoders read some characters of a user's name as options or patterns.
    partial = path.absolute().with_name(f"partial-{os.getpid()}{path.suffix.lower()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}. Choose another.") from error
