"""Find the files that a robot file names, wherever its author's computer had them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

MISSING = (
    "is not in the robot's folder or the folders above it. Keep that folder whole, or put the "
    "package on ROS_PACKAGE_PATH."
)
_PREFIX = re.compile(r"^((?:package|model|file):/+)*(\$\(find ([^)]+)\))?")
_PARENTS_SEARCHED = 4


def locate(written: str, folder: Path, subfolder: str = "") -> Path | None:
    """Return the file that a robot file in `folder` means, given its `meshdir` or the like."""
    if (folder / subfolder / written).is_file():
        return folder / subfolder / written
    for base, parts in _guesses(written, folder, subfolder):
        if found := _in_any_case(base, parts):
            return found
    return None


def without_scheme(written: str) -> str:
    """Return a path without `package://` or the like before it."""
    return _PREFIX.sub(lambda match: match[3] or "", unquote(written).replace("\\", "/"))


def _guesses(written: str, folder: Path, subfolder: str) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield folders and paths within them, the most specific first."""
    parts = PurePosixPath(without_scheme(written).strip().lstrip("/")).parts
    if written.startswith("file:"):
        yield Path("/"), parts
    near = [folder / subfolder, folder, *folder.parents[:_PARENTS_SEARCHED]]
    installed = [prefix / "share" for prefix in _folders_in("AMENT_PREFIX_PATH")]
    for base in near + _folders_in("ROS_PACKAGE_PATH") + installed:
        yield base, parts
    # Drop the author's own folders from the front. A bare name could be another link's mesh.
    for start in range(1, len(parts) - 1):
        for base in near:
            yield base, parts[start:]
    yield folder / subfolder, parts[-1:]


def _folders_in(variable: str) -> list[Path]:
    return [Path(folder) for folder in os.environ.get(variable, "").split(os.pathsep) if folder]


def _in_any_case(base: Path, parts: tuple[str, ...]) -> Path | None:
    for part in parts:
        if not os.path.exists(base / part):  # noqa: PTH110 (false, not an error, if forbidden)
            alike = [item for item in base.glob("*") if item.name.lower() == part.lower()]
            if len(alike) != 1:
                return None
            part = alike[0].name
        base /= part
    return base if base.is_file() else None
