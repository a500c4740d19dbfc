"""Find ROS packages without ROS. A package is a folder whose `package.xml` gives its name."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gnnpolicy.errors import Error
from gnnpolicy.robots.io.xml_scan import read_text, scan

_MARKS_TO_SKIP = ("CATKIN_IGNORE", "COLCON_IGNORE", "AMENT_IGNORE")


class Package(NamedTuple):
    """A folder, and the name that its `package.xml` gives it."""

    name: str
    folder: Path


def package_around(path: Path) -> Package | None:
    """Return the nearest package that is a folder, or holds a file or folder."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (links stay as they are written)
    for folder in (path, *path.parents):
        if name := _declared_name(folder):
            return Package(name, folder)
    return None


def installed_folders(name: str) -> Iterator[Path]:
    """Yield the folders that ROS's environment variables give for a package."""
    entries = _folders_in("ROS_PACKAGE_PATH")
    for entry in entries:
        yield from (package.folder for package in _packages_below(entry) if package.name == name)
    yield from (base / name for base in search_folders())


def search_folders() -> list[Path]:
    """Return the folders whose children ROS's environment variables make packages."""
    shares = [prefix / "share" for prefix in _folders_in("AMENT_PREFIX_PATH")]
    return _folders_in("ROS_PACKAGE_PATH") + shares


def _folders_in(variable: str) -> list[Path]:
    entries = os.environ.get(variable, "").split(os.pathsep)
    return [Path(entry).absolute() for entry in entries if entry]


def _declared_name(folder: Path) -> str:
    """Return the name in a folder's `package.xml`, or "" if it has none that can be read."""
    with suppress(OSError, Error):
        for name in scan(read_text(folder / "package.xml")).find("name"):
            return name.text.strip()
    return ""


def _packages_below(entry: Path) -> Iterator[Package]:
    """Yield the packages at or below a folder, the shallowest first. Packages do not nest."""
    pending = deque([entry])
    visited = set()
    while pending:
        folder = pending.popleft()
        with suppress(OSError):  # a folder that is missing or forbidden holds no package
            if folder.resolve() in visited:
                continue
            if any((folder / mark).exists() for mark in _MARKS_TO_SKIP):
                continue
            visited.add(folder.resolve())
            if name := _declared_name(folder):
                yield Package(name, folder)
            else:
                children = sorted(folder.iterdir())
                pending += [child for child in children if child.is_dir() and child.name[0] != "."]
