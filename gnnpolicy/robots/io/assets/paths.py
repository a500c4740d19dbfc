"""Find the files that a robot file names, wherever its author's computer had them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from gnnpolicy.robots.io.assets.packages import installed_folders, package_around, search_folders

MISSING = (
    "is not in the robot's folder or the folders above it. Keep that folder whole. If the path "
    "names a package, put that on ROS_PACKAGE_PATH, or write the name that its package.xml has."
)
_PREFIX = re.compile(r"^((?:package|model|file):/+)*(\$\(find ([^)]+)\))?")
_PARENTS_SEARCHED = 4
_DEPTH_SEARCHED = 2


def locate(written: str, folder: Path, subfolder: str = "") -> Path | None:
    """Return the file that a robot file in `folder` means, given its `meshdir` or the like."""
    if (folder / subfolder / written).is_file():
        return folder / subfolder / written
    for base, parts in _guesses(written, folder, subfolder):
        if found := _in_any_case(base, parts):
            return found
    return None


def locate_by_name(written: str, folder: Path) -> Path | None:
    """Return the only file of this name beside a robot file, or else one or two folders down."""
    name = PurePosixPath(without_scheme(written)).name
    for depth in range(_DEPTH_SEARCHED + 1):
        bases = folder.glob("[!.]*/" * depth) if depth else [folder]
        if found := [path for base in bases if (path := _in_any_case(base, (name,)))]:
            return found[0] if len(found) == 1 else None
    return None


def locate_all(pattern: str, folder: Path) -> list[Path]:
    """Return the files that a path with `*`, `?` or `[` means, from the first place with any."""
    for base, parts in _guesses(pattern, folder, ""):
        if len(parts) > 1 or base != folder:  # a bare pattern would match the robot's own files
            matches = sorted(base.glob("/".join(parts)))
            if files := [path for path in matches if path.is_file() and path.name[0] != "."]:
                return files
    return []


def package_folder(name: str, folder: Path) -> Path | None:
    """Return the folder of a package, as a robot file in `folder` sees it."""
    return next((place for place in _package_folders(name, folder) if place.is_dir()), None)


def without_scheme(written: str) -> str:
    """Return a path without `package://` or the like before it."""
    return _PREFIX.sub(lambda match: match[3] or "", unquote(written).replace("\\", "/"))


def _guesses(written: str, folder: Path, subfolder: str) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield folders and paths within them, the most specific first."""
    parts = PurePosixPath(without_scheme(written).strip().lstrip("/")).parts
    names_package = parts and re.search(r"package:/|\$\(find ", written)
    package = parts[0] if names_package else ""
    if written.startswith("file:"):
        yield Path("/"), parts
    yield folder / subfolder, parts
    yield folder, parts
    if package:
        for base in _package_folders(package, folder):
            yield base, parts[1:]
    for base in [*folder.parents[:_PARENTS_SEARCHED], *search_folders()]:
        yield base, parts
    for base, tail in _shortened_guesses(parts, folder, subfolder):
        # A path into one package must not be found in another.
        owner = package_around(base.joinpath(*tail[:-1])) if package else None
        if owner is None or owner.name.lower() == package.lower():
            yield base, tail


def _shortened_guesses(
    parts: tuple[str, ...], folder: Path, subfolder: str
) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield guesses with more and more of the author's own folders dropped from the front.

    The bare file name is tried only in the asset folder: elsewhere it could be another link's mesh.
    """
    nearby_folders = [folder / subfolder, folder, *folder.parents[:_PARENTS_SEARCHED]]
    for start in range(1, len(parts) - 1):
        for base in nearby_folders:
            yield base, parts[start:]
    yield folder / subfolder, parts[-1:]


def _package_folders(name: str, folder: Path) -> Iterator[Path]:
    """Yield the folders that may be a package: the robot's own, those near it, and ROS's."""
    owner = package_around(folder)
    if owner and owner.name == name:
        yield owner.folder
    yield from (base / name for base in (folder, *folder.parents[:_PARENTS_SEARCHED]))
    yield from installed_folders(name)


def _in_any_case(base: Path, parts: tuple[str, ...]) -> Path | None:
    """Return the file at `parts` below `base`, ignoring case wherever one name alone fits."""
    for part in parts:
        if not os.path.exists(base / part):  # noqa: PTH110 (false, not an error, if forbidden)
            matches = [entry for entry in base.glob("*") if entry.name.lower() == part.lower()]
            if len(matches) != 1:
                return None
            part = matches[0].name
        base /= part
    return base if base.is_file() else None
