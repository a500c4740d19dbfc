"""`Source`: the text of a robot's files, which can be loaded with changes."""

import os
import posixpath
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import mujoco

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body, Origin
from gnnpolicy.robots.design.files.markup import File, Revision
from gnnpolicy.robots.generators.parts import name_task
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.robots.io.assets.meshes import blank_missing_textures, gather_meshes
from gnnpolicy.robots.io.files import Parsed, compile_spec, explained, read_contents, read_file
from gnnpolicy.robots.io.xacro.expansion import expand_xacro, is_xacro
from gnnpolicy.robots.io.xml_scan import Element
from gnnpolicy.robots.loading import build, repaired

_GENERATING = ("attach", "replicate", "composite", "flexcomp")


class Source:
    """A URDF, or an MJCF with the files that it includes."""

    def __init__(
        self, path: Path, content: bytes, assets: Mapping[str, bytes] | None = None
    ) -> None:
        self.main = File.of(path, content)
        self.files = [self.main]
        self.assets = dict(assets or {})
        """The meshes and images that are in no folder."""
        self.included: dict[Element, File] = {}
        self.file_of: dict[Element, File] = {}
        for file in self.files:  # which grows
            for element in file.root.walk():
                self.file_of[element] = file
                if element.tag == "include" and not self.is_urdf:
                    written = element["file"].replace("\\", "/")
                    places = [one.path.parent / written for one in (self.main, file)]
                    found = Path(
                        os.path.normpath(next((p for p in places if p.is_file()), places[0]))
                    )
                    self.included[element] = File.of(found, found.read_bytes())
                    self.files.append(self.included[element])

    @property
    def is_urdf(self) -> bool:
        return self.main.root.tag == "robot"

    def revision(self) -> Revision:
        """Return a revision without changes."""
        return Revision(self.file_of)

    def parse(self, revision: Revision | None = None) -> Parsed:
        """Parse the files as a revision has them."""
        parsed = read_contents(self.main.path, (revision or self.revision()).contents(self.files))
        if self.assets:
            parsed.spec.assets = dict(self.assets)
        return parsed

    def load(self, origin: Origin, config: BodyConfig, revision: Revision | None = None) -> Body:
        """Load the files as a revision has them, just as if they were on disk."""
        # MuJoCo keeps each size of each mesh. Once its cache is full, every compile is slow.
        cache = mujoco.mj_getCache()
        if mujoco.mj_getCacheSize(cache) > mujoco.mj_getCacheCapacity(cache) // 4:
            mujoco.mj_clearCache(cache)
        parsed, notes = self.parse(revision), list[str]()
        repaired(parsed, config, notes)
        return build(parsed.spec, replace(origin, notes=tuple(notes)), config)

    def children(self, parent: Element, tag: str = "") -> list[Element]:
        """Return an element's children with a tag, or all, through `<include>` and `<frame>`."""
        found = []
        for child in parent.children:
            if child in self.included or child.tag == "frame":
                found += self.children(
                    self.included[child].root if child in self.included else child, tag
                )
            elif tag in ("", child.tag):
                found.append(child)
        return found

    def frames(self, parent: Element) -> list[Element]:
        """Return the `<frame>`s of a body or a frame, nested ones too, in the order of the text."""
        found = []
        for child in parent.children:
            if child in self.included:
                found += self.frames(self.included[child].root)
            elif child.tag == "frame":
                found += [child, *self.frames(child)]
        return found

    def section(self, tag: str) -> list[Element]:
        """Return what is in an MJCF's sections of one kind, such as its actuators."""
        return [one for part in self.children(self.main.root, tag) for one in self.children(part)]

    def bodies(self) -> list[Element]:
        """Return an MJCF's bodies, in MuJoCo's order."""
        pending = [one for one in self.section("worldbody") if one.tag == "body"][::-1]
        bodies = []
        while pending:
            bodies.append(pending.pop())
            pending += self.children(bodies[-1], "body")[::-1]
        return bodies

    def geoms(self, spec: mujoco.MjSpec) -> Iterator[tuple[Element, Any]]:
        """Yield each geom's element, with what it is in the parsed `spec`."""
        own = [one for one in self.section("worldbody") if one.tag == "geom"]
        lists = [own, *(self.children(body, "geom") for body in self.bodies())]
        for elements, body in zip(lists, spec.bodies, strict=True):
            yield from zip(elements, body.geoms, strict=True)

    @staticmethod
    def stem(file: str) -> str:
        """Return the name that MuJoCo gives to an asset without one."""
        return PurePosixPath(file.replace("\\", "/")).stem


def open_source(body: Body, notes: list[str]) -> Source:
    """Return the user's own text, or else the MJCF that MuJoCo writes for the robot."""
    given = Path(body.origin.name).expanduser()
    if not given.is_file():
        spec = editable(body)
        name_task(spec, body.origin.task)
        return _written_out(spec, Path(spec.modelfiledir or ".") / "robot.xml")
    path = given.resolve()
    if given.suffix.lower() == ".mjz":
        return _from_archive(path)
    expanded = is_xacro(given)
    source = Source(path, expand_xacro(path, []).encode() if expanded else path.read_bytes())
    if any(element["coordinate"] == "global" for element in source.file_of):
        notes.append("A design comes back as the MJCF that MuJoCo writes, in local coordinates.")
        return _written_out(source.parse().spec, path)
    if source.is_urdf or (
        not any(element.tag in _GENERATING for element in source.file_of)
        and len(source.bodies()) == body.model.nbody - 1
    ):
        return source
    notes.append(
        "MuJoCo copies or merges some of this file's bodies, so a design comes back as the MJCF "
        "that MuJoCo writes, without the file's comments and layout."
    )
    return _written_out(source.parse().spec, path)


def _from_archive(path: Path) -> Source:
    """Return the MJCF of an `.mjz`, with the archive's other files as its assets."""
    spec = read_file(path).spec
    source = _written_out(spec, path.with_suffix(".xml"))
    model_folder = Path(spec.modelfiledir).relative_to(path).as_posix()
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if not member.lower().endswith(("/", ".xml")):
                source.assets[posixpath.relpath(member, model_folder)] = archive.read(member)
    return source


def _written_out(spec: mujoco.MjSpec, path: Path) -> Source:
    try:
        compile_spec(spec)
    except Error:
        gather_meshes(spec, [])
        blank_missing_textures(spec, [])
    with explained():
        spec.compile()
        return Source(path.absolute(), spec.to_xml().encode(), spec.assets)
