"""Find the meshes and images that a robot's files name, and choose a place for each one's copy.

A *place* is a relative path with forward slashes, on every system, that stays inside its folder.
"""

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from gnnpolicy.errors import Error
from gnnpolicy.robots.design.files.media import read_as
from gnnpolicy.robots.design.files.source import Source
from gnnpolicy.robots.io.assets.paths import locate, without_scheme
from gnnpolicy.robots.io.xml_scan import Element

FOLDER_SETTINGS = ("assetdir", "meshdir", "texturedir")
_FOLDER_OF = {"mesh": "meshdir", "hfield": "meshdir", "skin": "meshdir", "texture": "texturedir"}
_DEPENDENCY_PATTERNS = {  # how each kind of file names its materials and images
    ".obj": re.compile(r"^mtllib[ \t]+(.+)", re.MULTILINE),
    ".mtl": re.compile(r"^[ \t]*map_\w+[ \t]+(.+)", re.MULTILINE),
    ".dae": re.compile(r"<init_from>([^<]+)<"),
}


@dataclass(frozen=True)
class Reference:
    """An attribute that names a file which is copied."""

    element: Element
    attribute: str
    place: str
    """That of the copy, in the design's folder."""
    path: str
    """What the attribute says in a design's file."""


class Assets:
    """The meshes, images and materials of a robot, as they were when it was read."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._main_folder = source.main.path.parent
        root = source.main.root
        self.compilers = root.find("mujoco", "compiler") + source.children(root, "compiler")
        self._settings: dict[str, str] = {}
        for compiler in self.compilers:
            self._settings |= compiler.attributes
        self.strips_paths = self._settings.get("strippath") == "true"
        """Whether MuJoCo drops the folders from each asset's path."""
        self.references: list[Reference] = []
        self.contents: dict[str, bytes] = {}
        """What is copied to each place."""
        self.originals: dict[Path, bytes | None] = {}
        """Each file that is named and exists, with its copy's content, or None if it gets none."""
        for element in source.file_of:
            for attribute, written in element.attributes.items():
                if element.tag in _FOLDER_OF and attribute.startswith("file") and written:
                    self._add_reference(element, attribute)

    def place_of(self, written: str, folder: str = "") -> str:
        """Return the place for a path, which is relative to a folder of the robot's or absolute."""
        path = Path(written)
        if path.is_absolute() and path.exists():
            written = posixpath.relpath(path.as_posix(), (self._main_folder / folder).as_posix())
        return inside(written)

    def _add_reference(self, element: Element, attribute: str) -> None:
        """Add the asset that an attribute names, if it can be found and read."""
        written = element[attribute]
        folder = self._settings.get(_FOLDER_OF[element.tag]) or self._settings.get("assetdir", "")
        content = self._embedded(written, folder)
        file = self._locate(element, written, folder) if content is None else None
        if file:
            content = self._read(element.tag, file, element["content_type"])
        if content is None:
            return
        reference = self._placed(element, attribute, folder, file)
        self.references.append(reference)
        self._add_copy(reference.place, content, file)

    def _placed(
        self, element: Element, attribute: str, folder: str, file: Path | None
    ) -> Reference:
        """Choose the place of an asset's copy, and the path by which a design's file names it."""
        written = element[attribute]
        bare = without_scheme(written)
        has_scheme = bare != unquote(written).replace("\\", "/")
        name = inside(bare) if has_scheme else self.place_of(bare, folder)
        leads_out = name != posixpath.normpath(bare)
        if self.strips_paths:
            name = posixpath.basename(name)
        # A URDF's paths start at the file. Only MuJoCo looks in the compiler's folder.
        uses_folder = (
            not self._source.is_urdf
            or self.strips_paths
            or file == self._main_folder / folder / written
        )
        place = posixpath.join(self.place_of(folder), name) if uses_folder else name
        path = written.replace("file://package://", "package://")  # which stored searches may hold
        if leads_out:
            path = place if self._source.is_urdf and self.strips_paths else name
        return Reference(element, attribute, place, path)

    def _embedded(self, written: str, folder: str) -> bytes | None:
        """Return an asset that came with the robot, as in an `.mjz`, and is in no folder."""
        embedded = self._source.assets
        path = posixpath.normpath(posixpath.join(folder, written))
        return embedded.get(path, embedded.get(written))

    def _locate(self, element: Element, written: str, folder: str) -> Path | None:
        """Return the file that loading takes."""
        main_folder = self._main_folder
        if self.strips_paths:
            name = posixpath.basename(written.replace("\\", "/"))
            if (main_folder / folder / name).is_file():
                return main_folder / folder / name
            if self._source.is_urdf:  # whose parser has already dropped the folders
                return locate(name, main_folder, folder) or locate(written, main_folder, folder)
        element_folder = self._source.file_of[element].path.parent
        return locate(written, main_folder, folder) or locate(written, element_folder, folder)

    def _read(self, kind: str, file: Path, content_type: str = "") -> bytes | None:
        file = file.absolute()
        if self.originals.get(file) is None:
            self.originals[file] = read_as(kind, file, content_type)
        return self.originals[file]

    def _add_copy(self, place: str, content: bytes, file: Path | None) -> None:
        """Add a copy, with the materials and images that its file names."""
        if place in self.contents:
            if self.contents[place] != content:
                raise Error(
                    f"Two of the robot's files would be copied to {place}. Rename one of them."
                )
            return
        self.contents[place] = content
        if file is None or not (pattern := _DEPENDENCY_PATTERNS.get(file.suffix.lower())):
            return
        for written in pattern.findall(content.decode(errors="replace")):
            name = written.strip().replace("\\", "/")
            dependency_place = posixpath.normpath(posixpath.join(posixpath.dirname(place), name))
            self._add_dependency(dependency_place, file.parent / name)

    def _add_dependency(self, place: str, file: Path) -> None:
        """Add a material or an image that a mesh names, unless its place is taken or leads out."""
        if place != inside(place) or place in self.contents:
            return
        if not os.path.isfile(file):  # noqa: PTH113 (false if the name is too long)
            return
        kind = "material" if file.name.lower().endswith(".mtl") else "texture"
        if content := self._read(kind, file):
            self._add_copy(place, content, file)


def inside(written: str) -> str:
    """Return a path as a place: without a drive or a root, and without steps out of its folder."""
    path = re.sub(r"^[A-Za-z]:(?=/)", "", written.replace("\\", "/"))
    parts = posixpath.normpath(path).replace(":", "_").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))
