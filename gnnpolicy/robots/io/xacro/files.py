"""The files that a xacro names: its includes, its data, and the paths in the expanded text."""

import errno
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from xml.dom import minidom

from gnnpolicy.errors import Error
from gnnpolicy.robots.io.assets.packages import package_around
from gnnpolicy.robots.io.assets.paths import MISSING, locate, locate_all, package_folder

_UNRESOLVED = "xacro-find://"
_PACKAGE_PATH = re.compile(rf"(file://)?{_UNRESOLVED}([^/\s]+)((?:(?!{_UNRESOLVED})\S)*)")
_PATTERN = re.compile(r"[*?[]")
_ASSETS = ("mesh", "texture", "hfield", "skin")
_ROBOT_FOLDERS = ("urdf", "xacro", "robots", "mjcf")
"""Where a package keeps its robot files, with its data in folders beside them."""


def find(package: str) -> str:
    """Stand in for `$(find package)` until a file is needed. Many packages serve only Gazebo."""
    return _UNRESOLVED + package


class XacroFiles:
    """Finds files for the xacro in a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.packages: dict[str, Path] = {}
        """The folder in which each package's files were found."""

    def resolve(self, written: str, reader: str) -> str:
        """Return the path that the file `reader` means. It need not exist."""
        if not written.startswith(_UNRESOLVED):
            return str(Path(reader).parent / written)
        uri = _as_uri(written)
        path = locate(uri, self._folder)
        if path is None:
            return written
        self._record(uri, path)
        return str(path)

    def included(self, written: str, reader: str) -> list[str]:
        """Return the files of an `<xacro:include>`, whose name may be a pattern."""
        if not _PATTERN.search(written) or Path(written).is_file():
            return [self.resolve(written, reader)]
        if not written.startswith(_UNRESOLVED):
            folder = Path(reader).parent
            matches = glob.glob(written, root_dir=folder)  # noqa: PTH207 (it may be absolute)
            return [str(folder / match) for match in sorted(matches)]
        uri = _as_uri(written)
        paths = locate_all(uri, self._folder)
        if paths:
            self._record(uri, paths[0])
        elif not package_folder(PurePosixPath(uri).parts[1], self._folder):
            raise Error(f"'{uri}' {MISSING}")
        return [str(path) for path in paths]

    def _record(self, uri: str, path: Path) -> None:
        """Keep the package's folder, and refuse to take one folder for two packages."""
        _, package, *inside = PurePosixPath(os.path.normpath(uri)).parts
        if not inside or len(inside) > len(path.parents) or ".." in uri:
            return
        folder = path.parents[len(inside) - 1]
        for other, other_folder in self.packages.items():
            if other_folder == folder and other.lower() != package.lower():
                raise Error(
                    f"Only the folder {folder} was found for both packages '{other}' and "
                    f"'{package}'. Put the missing one on ROS_PACKAGE_PATH."
                )
        self.packages.setdefault(package, folder)

    def read_data(self, filename: str, readers: Sequence[str]) -> str:
        """Return a data file's text, if it belongs to one of the `readers` or to a package."""
        path = Path(filename)
        if not path.is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), filename)
        path = path.resolve()
        folders = [_project_folder(Path(reader).resolve().parent) for reader in readers]
        folders += [
            folder.resolve()
            for package, folder in self.packages.items()
            if folder.name.lower() == package.lower() and not package.startswith(".")
        ]
        if package := package_around(path):
            folders.append(package.folder)
        if not any(_is_visibly_inside(path, folder) for folder in folders):
            raise Error(
                f"It reads {path}, which is hidden, or is neither in the robot's folder nor in a "
                "ROS package. If the robot needs that file, copy it into the robot's folder."
            )
        return path.read_text(encoding="utf-8-sig", errors="replace")

    def settle_paths(self, root: minidom.Element) -> None:
        """Give `$(find ...)` its final form: `package://` in an asset, and else a real path."""
        for element in (root, *root.getElementsByTagName("*")):
            for name, value in element.attributes.items():
                is_asset = element.tagName in _ASSETS and name.startswith("file")
                settled = _as_uri(value) if is_asset else self._with_real_paths(value)
                element.setAttribute(name, settled)
            for child in element.childNodes:
                if isinstance(child, minidom.CharacterData):
                    child.data = self._with_real_paths(child.data)

    def _with_real_paths(self, text: str) -> str:
        """Put in each package's folder. One that is not here stays as `$(find package)`."""

        def real_path(match: re.Match[str]) -> str:
            scheme, package, rest = match.groups("")
            folder = self.packages.get(package) or package_folder(package, self._folder)
            return scheme + (folder.as_posix() if folder else f"$(find {package})") + rest

        return _PACKAGE_PATH.sub(real_path, text)


def _as_uri(written: str) -> str:
    return _PACKAGE_PATH.sub(r"package://\2\3", written)


def as_written(text: str) -> str:
    """Return a message with each package as the xacro names it."""
    return _PACKAGE_PATH.sub(r"\1$(find \2)\3", text)


def _project_folder(folder: Path) -> Path:
    """Return the folder that holds a robot's files and data, where no `package.xml` marks it."""
    holders = [place for place in (folder, folder.parent) if place.name.lower() in _ROBOT_FOLDERS]
    project = holders[0].parent if holders else folder
    return folder if project == Path.home() else project


def _is_visibly_inside(path: Path, folder: Path) -> bool:
    """Whether a path is below a folder, with no hidden file or folder on the way."""
    if not path.is_relative_to(folder):
        return False
    return not any(part.startswith(".") for part in path.relative_to(folder).parts)
