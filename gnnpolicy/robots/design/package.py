"""Write a robot's files into another folder, with the meshes and images that they name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from gnnpolicy.errors import Error
from gnnpolicy.robots.design.markup import Revision
from gnnpolicy.robots.design.source import Source
from gnnpolicy.robots.io.paths import locate, without_scheme
from gnnpolicy.robots.io.xml_scan import Element

_FOLDERS = {"mesh": "meshdir", "hfield": "meshdir", "skin": "meshdir", "texture": "texturedir"}
_COLOURS = (".mtl", ".png", ".jpg", ".jpeg", ".bmp", ".tga")
_COLOURED_BY = {  # how each kind of file names its materials and images
    ".obj": re.compile(r"^mtllib[ \t]+(.+)", re.MULTILINE),
    ".mtl": re.compile(r"^[ \t]*map_\w+[ \t]+(.+)", re.MULTILINE),
    ".dae": re.compile(r"<init_from>([^<]+)<"),
}


def packed(
    source: Source, revision: Revision, path: Path, portable: bool = False
) -> dict[Path, bytes]:
    """Return all the files of a revised robot whose main one is at `path`.

    A path in the text changes only if it leads out of the robot's folder, or with `portable` if it
    is no plain path. A portable robot also goes without the visual meshes that are missing.
    """
    folder, home, files = path.parent, source.main.path.parent, dict[Path, bytes]()
    folders = _asset_folders(source, revision)
    for element, attribute, subfolder in _references(source, folders):
        written = element[attribute]
        near = source.file_of[element].path.parent
        found = locate(written, home, subfolder) or locate(written, near, subfolder)
        if found is None and written not in source.assets:
            continue
        if found and not portable and _is_absolute(written, subfolder):
            continue
        place = _inside(without_scheme(written))
        has_scheme = without_scheme(written) != unquote(written).replace("\\", "/")
        if place != written and (portable or (not has_scheme and ".." in Path(written).parts)):
            revision.set(element, attribute, place)
        target = folder / _inside(subfolder) / place
        content = found.read_bytes() if found else source.assets[written]
        if files.setdefault(target, content) != content:
            raise Error(f"Two of the robot's files would be copied to {place}. Rename one of them.")
        if found:
            _add_colours(files, found, target, folder)
    for visual in source.main.root.find("link", "visual") if portable else ():
        if any(not locate(mesh["filename"], home) for mesh in visual.find("geometry", "mesh")):
            revision.remove(visual)
    places = {source.main.path: path}
    for element, file in source.included.items():
        place = _inside(os.path.relpath(file.path, home))
        places[file.path] = folder / place
        if _inside(element["file"]) != os.path.normpath(element["file"]):
            revision.set(element, "file", place)
    if len(set(places.values())) < len(places):
        raise Error(f"The robot includes a file named {path.name}. Choose another name.")
    texts = revision.contents(source.files)
    for own, copy in places.items():
        if copy.resolve() in texts and copy.is_file() and copy.read_bytes() != texts[own]:
            raise Error(f"That would overwrite the robot's own {copy}. Choose another folder.")
    return files | {place: texts[own] for own, place in places.items()}


def _add_colours(files: dict[Path, bytes], own: Path, target: Path, folder: Path) -> None:
    """Add the materials and images that the file at `target` names, which came from `own`."""
    pattern = _COLOURED_BY.get(own.suffix.lower())
    for written in pattern.findall(files[target].decode(errors="replace")) if pattern else ():
        name = written.strip().replace("\\", "/")
        file, copy = own.parent / name, (target.parent / name).resolve()
        wanted = file.suffix.lower() in _COLOURS and copy.is_relative_to(folder.resolve())
        if wanted and copy not in files and file.is_file():
            files[copy] = file.read_bytes()
            _add_colours(files, file, copy, folder)


def write_files(files: dict[Path, bytes]) -> None:
    """Write files, and make their folders."""
    try:
        for path, content in files.items():
            if not path.is_file() or path.read_bytes() != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Choose another folder.") from error


def _asset_folders(source: Source, revision: Revision) -> dict[str, str]:
    """Return the compiler's folders for assets, and bring them inside the robot's own."""
    root, folders = source.main.root, {}
    for compiler in root.find("mujoco", "compiler") + source.children(root, "compiler"):
        for name in ("assetdir", "meshdir", "texturedir"):
            if written := compiler[name]:
                folders[name] = written
                if ".." in Path(written).parts and not Path(written).is_absolute():
                    revision.set(compiler, name, _inside(written))
    return folders


def _references(source: Source, folders: dict[str, str]) -> Iterator[tuple[Element, str, str]]:
    """Yield each element and attribute that names an asset, with the folder that it is in."""
    for element in source.file_of:
        if element.tag in _FOLDERS:
            subfolder = folders.get(_FOLDERS[element.tag], folders.get("assetdir", ""))
            for attribute, written in element.attributes.items():
                if attribute.startswith("file") and written:
                    yield element, attribute, subfolder


def _is_absolute(written: str, subfolder: str) -> bool:
    path = Path(subfolder) / re.sub(r"^file:/+", "/", written)
    return path.is_absolute() and path.is_file()


def _inside(written: str) -> str:
    """Return a relative path that cannot lead out of a folder."""
    parts = PurePosixPath(os.path.normpath(written.replace("\\", "/"))).parts
    return "/".join(part for part in parts if part.strip("/") not in ("", "..") and ":" not in part)
