"""Follow the files that an MJCF includes or attaches, and refuse what MuJoCo would choke on."""

import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gnnpolicy.errors import Error
from gnnpolicy.robots.io import limits
from gnnpolicy.robots.io.numbers import check_mjcf_numbers
from gnnpolicy.robots.io.xml_scan import DECLARATION, Element, decode, scan

_PARTS = ("body", "geom", "site", "camera", "light", "frame")


class Scanned(NamedTuple):
    """A file's text, and the root of the elements that point into it."""

    path: Path
    text: str
    root: Element


@dataclass
class Contents:
    """What a model and the files that it draws on hold, with every copy counted."""

    parts: float = 0
    replications: float = 0
    """The sum of the counts of `<replicate>`."""
    files: int = 1
    dc_motors: list[Element] = field(default_factory=list)
    included: dict[Element, Scanned] = field(default_factory=dict)
    """The file of each `<include>`."""

    def elements(self, root: Element) -> Iterator[Element]:
        """Yield the model's elements in the order that MuJoCo reads them."""
        for element in root.walk():
            yield element
            if element in self.included:
                yield from self.elements(self.included[element].root)

    def check(self) -> None:
        limits.check(self.parts, limits.MAX_PARTS, "parts or more")
        limits.check(self.files, limits.MAX_FILES, "included or attached files")

    def check_replication(self) -> None:
        if self.replications * max(self.parts, self.replications) > limits.MAX_REPLICATION:
            raise Error(
                f"Its <replicate> counts add up to {self.replications:,.0f}, and MuJoCo goes "
                f"through its {self.parts:,.0f} parts for each. For the product, the limit is "
                f"{limits.MAX_REPLICATION:,}. Nest smaller counts, or write the copies out."
            )


def survey_file(path: Path, root: Element) -> Contents:
    """Return the contents of the MJCF at `path`, whose root element is at hand."""
    check_mjcf_numbers(root)
    return _Survey(_read_file).model(root, (path,))


def survey_contents(path: Path, root: Element, files: Mapping[Path, bytes]) -> Contents:
    """Return the same for an MJCF some of whose files have other contents than on disk."""
    return _Survey(lambda file: files.get(file) or _read_file(file)).model(root, (path,))


def survey_archive(path: Path) -> Contents:
    """Return the contents of the largest model in an MJZ file."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(member.filename): member for member in archive.infolist()}
            limits.check(
                sum(member.file_size for member in members.values()),
                limits.MAX_ARCHIVE_BYTES,
                "bytes when unpacked",
            )

            def read(file: Path) -> bytes | None:
                if file not in members:
                    return None
                limits.check(members[file].file_size, limits.MAX_FILE_BYTES, "bytes")
                return archive.read(members[file])

            survey = _Survey(read)
            models = [file for file in members if file.suffix.lower() == ".xml"]
            found = [survey.model(survey.root_of(file, ()), (file,)) for file in models]
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise Error(f"It is damaged, or no MJZ archive ({error}). Copy it again.") from error
    return max(found, key=lambda contents: contents.parts, default=Contents())


def _read_file(file: Path) -> bytes | None:
    if not file.is_file():
        return None
    limits.check(file.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
    return file.read_bytes()


class _Survey:
    """Reads each file once. A `chain` lists the files that led to an element, its own last."""

    def __init__(self, read: Callable[[Path], bytes | None]) -> None:
        self._read = read
        self._roots: dict[Path, Element] = {}
        self._texts: dict[Path, str] = {}
        self._models: dict[Path, Contents] = {}

    def model(self, root: Element, chain: tuple[Path, ...]) -> Contents:
        """Count one model. MuJoCo builds each that it names as an asset, attached or not."""
        contents = Contents()
        main_folder = chain[-1].parent
        parts_of_asset: dict[str, float] = {}
        attachments: list[tuple[str, float]] = []
        # Each element waits with the number of copies that the <replicate>s around it make.
        pending = [(root, 1.0, chain)]
        while pending:
            element, copies, chain = pending.pop()
            folder = chain[-1].parent
            if element.tag == "replicate":
                contents.replications += _count(element)
                copies *= _count(element)
            elif element.tag in ("composite", "flexcomp"):
                contents.parts += copies * _count(element)
            elif element.tag in _PARTS:
                contents.parts += copies
            elif element.tag == "dcmotor":
                contents.dc_motors.append(element)
            elif element.tag == "attach":
                attachments.append((element["model"], copies))
            elif element.tag == "include":
                file = self._locate(element["file"], [main_folder, folder], chain)
                pending.append((self.root_of(file, chain), copies, (*chain, file)))
                contents.included[element] = Scanned(file, self._texts[file], self._roots[file])
                contents.files += 1
            elif element.tag == "model":
                file = self._locate(element["file"], [folder, main_folder], chain)
                asset = self._asset_model(file, chain)
                asset_name = element["name"] or self._roots[file]["model"]
                parts_of_asset[asset_name] = asset.parts
                contents.files += asset.files
                contents.dc_motors += asset.dc_motors
            contents.check()
            pending += [(child, copies, chain) for child in element.children]
        contents.parts += sum(copies * parts_of_asset.get(name, 1) for name, copies in attachments)
        contents.check()
        contents.check_replication()
        return contents

    def _asset_model(self, file: Path, chain: tuple[Path, ...]) -> Contents:
        """Return the contents of a file that `<model>` names, counted on first use."""
        if file not in self._models:
            self._models[file] = self.model(self.root_of(file, chain), (*chain, file))
        return self._models[file]

    def _locate(self, written: str, folders: list[Path], chain: tuple[Path, ...]) -> Path:
        """Return the file that MuJoCo will take. It reports a missing one itself."""
        files = [Path(os.path.normpath(folder / written.replace("\\", "/"))) for folder in folders]
        return next((file for file in files if self.root_of(file, chain).tag), files[0])

    def root_of(self, file: Path, chain: tuple[Path, ...]) -> Element:
        """Return a file's root element, or an empty one if there is no such file."""
        if file in chain:
            cycle = (*chain[chain.index(file) :], file)
            loop = " -> ".join(path.name for path in cycle)
            raise Error(f"A file includes or attaches itself: {loop}. Break that cycle.")
        limits.check(len(chain), limits.MAX_FILE_DEPTH, "levels of included or attached files")
        if file not in self._roots:
            with _naming_file_in_errors(file):
                self._texts[file], self._roots[file] = _scan_raw(self._read(file) or b"")
                check_mjcf_numbers(self._roots[file])
        return self._roots[file]


def _scan_raw(content: bytes) -> tuple[str, Element]:
    """Scan a file that MuJoCo reads itself, with nothing decoded or edited for it."""
    text = decode(content)
    raw_text = content.decode("utf-8-sig", errors="replace")
    root = scan(raw_text)
    declaration = DECLARATION.search(text)
    if declaration and text[: declaration.start()].rstrip().endswith("-->"):
        raise Error("A comment comes before <?xml ...?>. Move that line to the top.")
    return raw_text, root


@contextmanager
def _naming_file_in_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"The fault is in {file}. {error}") from error


def _count(element: Element) -> float:
    """Return the product of the numbers in an element's `count`."""
    try:
        return math.prod(max(1.0, float(word)) for word in element["count"].split())
    except ValueError:  # which MuJoCo reports
        return 1.0
