"""Write a robot's files into another folder, with the meshes and images that they name."""

import posixpath
from pathlib import Path

from gnnpolicy.errors import Error
from gnnpolicy.robots.design.files.assets import FOLDER_SETTINGS, Assets, inside
from gnnpolicy.robots.design.files.markup import Revision
from gnnpolicy.robots.design.files.media import EMPTY_MESHES
from gnnpolicy.robots.design.files.source import Source


def packed(
    source: Source, assets: Assets, revision: Revision, path: Path, portable: bool = False
) -> dict[Path, bytes]:
    """Return all the files of a revised robot whose main one is at `path`.

    A path in the text changes only if it leads out of the robot's folder. With `portable`, which is
    for a URDF, each one is a plain path from the file, and shapes without a mesh to read are gone.
    """
    _redirect_folders(assets, revision, portable)
    for reference in assets.references:
        written = reference.place if portable else reference.path
        if written != reference.element[reference.attribute]:
            revision.set(reference.element, reference.attribute, written)
    if portable:
        _remove_missing_meshes(source, assets, revision)

    copies = _place_texts(source, revision, path)
    texts = revision.contents(source.files)
    files = {path.parent / place: content for place, content in assets.contents.items()}
    files |= {copy: texts[original] for original, copy in copies.items()}
    originals = {original.resolve() for original in (*texts, *assets.originals)}
    for copy, content in files.items():
        if copy.resolve() in originals and copy.is_file() and copy.read_bytes() != content:
            raise Error(f"That would overwrite the robot's own {copy}. Choose another folder.")
    return files


def write_files(files: dict[Path, bytes]) -> None:
    """Write files, and make their folders."""
    try:
        for path, content in files.items():
            if not path.is_file() or path.read_bytes() != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Choose another folder.") from error


def _redirect_folders(assets: Assets, revision: Revision, portable: bool) -> None:
    """Bring the compiler's folders for assets inside the design's own."""
    for compiler in assets.compilers:
        for setting in filter(compiler.attributes.get, FOLDER_SETTINGS):
            place = assets.place_of(compiler[setting])
            if portable and not assets.strips_paths:
                revision.set(compiler, setting, None)  # since each path now begins with it
            elif (place or ".") != posixpath.normpath(compiler[setting]):
                revision.set(compiler, setting, place)


def _remove_missing_meshes(source: Source, assets: Assets, revision: Revision) -> None:
    """Remove the shapes that loading leaves out, since their meshes are unreadable or empty."""
    solid = {
        reference.element
        for reference in assets.references
        if assets.contents[reference.place] not in EMPTY_MESHES.values()
    }
    robot = source.main.root
    for shape in robot.find("link", "visual") + robot.find("link", "collision"):
        if not solid.issuperset(shape.find("geometry", "mesh")):
            revision.remove(shape)


def _place_texts(source: Source, revision: Revision, path: Path) -> dict[Path, Path]:
    """Return where the main file and each included one go, and point the includes there."""
    main_folder = source.main.path.parent
    copies = {source.main.path: path}
    for element, file in source.included.items():
        place = inside(posixpath.relpath(file.path.as_posix(), main_folder.as_posix()))
        copies[file.path] = path.parent / place
        if inside(element["file"]) != posixpath.normpath(element["file"]):
            revision.set(element, "file", place)
    if len(set(copies.values())) < len(copies):
        raise Error(f"The robot includes a file named {path.name}. Choose another name.")
    return copies
