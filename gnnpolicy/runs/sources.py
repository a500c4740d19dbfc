"""A digest of the files that a robot comes from, which does not depend on how they are read."""

import hashlib
import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from gnnpolicy.errors import Error
from gnnpolicy.robots.io.assets.paths import locate
from gnnpolicy.robots.io.xacro.expansion import expand_xacro, is_xacro
from gnnpolicy.robots.io.xml_scan import Element, read_text, scan

_FOLDER_ATTRIBUTES = ("meshdir", "texturedir", "assetdir")
_XML_TAGS = ("include", "model")


def source_digest(source: object) -> str:
    """Return the SHA-256 of a robot file and of all that it names, wherever they are kept.

    It is empty for what is no file, and for a file that cannot be read: loading that says why.
    """
    if not isinstance(source, str | os.PathLike) or not Path(source).expanduser().is_file():
        return ""
    digest = hashlib.sha256()
    try:
        for part in _part_digests(Path(source).expanduser()):
            digest.update(part)
    except (Error, OSError):
        return ""
    return digest.hexdigest()


def _part_digests(given: Path) -> Iterator[bytes]:
    """Yield a digest of the main file, and of each included file, mesh and image."""
    main = given.resolve()
    if given.suffix.lower() == ".mjz":
        yield _file_digest(main)
        return
    text = expand_xacro(main, []) if is_xacro(given) else read_text(main)
    yield hashlib.sha256(text.encode()).digest()
    roots = {main: scan(text)}
    pending = [main]
    subfolders = [""]
    references: list[tuple[str, Path]] = []
    while pending:
        file = pending.pop()
        for element in roots[file].walk():
            subfolders += [element[name] for name in _FOLDER_ATTRIBUTES if element[name]]
            for written in _file_names(element):
                if element.tag not in _XML_TAGS:
                    references.append((written, file))
                    continue
                for included in _candidates(written, [main.parent, file.parent], [""]):
                    if included not in roots:
                        yield _file_digest(included)
                        roots[included] = scan(read_text(included))
                        pending.append(included)
    for written, file in dict.fromkeys(references):
        for asset in _candidates(written, [main.parent, file.parent], subfolders):
            yield _file_digest(asset)


def _file_names(element: Element) -> list[str]:
    """Return an element's `file`, a URDF's `filename`, or a cube texture's `fileup` and so on."""
    return [text for name, text in element.attributes.items() if name.startswith("file") and text]


def _candidates(written: str, folders: list[Path], subfolders: list[str]) -> list[Path]:
    """Return every file that a name could mean. One too many does no harm, unlike one too few."""
    places = dict.fromkeys(product(folders, subfolders))
    found = [locate(written, folder, subfolder) for folder, subfolder in places]
    return list(dict.fromkeys(file.resolve() for file in found if file))


def _file_digest(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
