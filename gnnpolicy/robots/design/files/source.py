"""`Source`: the text of a robot's files, which can be loaded with changes."""

import os
import posixpath
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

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
        for file in self.files:  # the list grows by each included file
            for element in file.root.walk():
                self.file_of[element] = file
                if element.tag == "include" and not self.is_urdf:
                    self.included[element] = self._read_include(element, file)
                    self.files.append(self.included[element])

    def _read_include(self, include: Element, including_file: File) -> File:
        """Return an included file. MuJoCo looks beside the main file, then the including one."""
        written = include["file"].replace("\\", "/")
        candidates = [file.path.parent / written for file in (self.main, including_file)]
        found = next((path for path in candidates if path.is_file()), candidates[0])
        path = Path(os.path.normpath(found))
        return File.of(path, path.read_bytes())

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
        parsed = self.parse(revision)
        notes = list[str]()
        repaired(parsed, config, notes)
        return build(parsed.spec, replace(origin, notes=tuple(notes)), config)

    def children(self, parent: Element, tag: str = "") -> list[Element]:
        """Return an element's children with a tag, or all, through `<include>` and `<frame>`."""
        found = []
        for child in parent.children:
            if child in self.included:
                found += self.children(self.included[child].root, tag)
            elif child.tag == "frame":
                found += self.children(child, tag)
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
        sections = self.children(self.main.root, tag)
        return [element for section in sections for element in self.children(section)]

    def bodies(self) -> list[Element]:
        """Return an MJCF's bodies, in MuJoCo's order."""
        pending = [element for element in self.section("worldbody") if element.tag == "body"][::-1]
        bodies = []
        while pending:
            bodies.append(pending.pop())
            pending += self.children(bodies[-1], "body")[::-1]
        return bodies

    def geoms(self, spec: mujoco.MjSpec) -> Iterator[tuple[Element, mujoco.MjsGeom]]:
        """Yield each geom's element, with what it is in the parsed `spec`."""
        world_geoms = [element for element in self.section("worldbody") if element.tag == "geom"]
        geoms_by_body = [world_geoms, *(self.children(body, "geom") for body in self.bodies())]
        for elements, body in zip(geoms_by_body, spec.bodies, strict=True):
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
    content = expand_xacro(path, []).encode() if is_xacro(given) else path.read_bytes()
    source = Source(path, content)
    if any(element["coordinate"] == "global" for element in source.file_of):
        notes.append("A design comes back as the MJCF that MuJoCo writes, in local coordinates.")
        return _written_out(source.parse().spec, path)
    if source.is_urdf or _spells_out_each_body(source, body):
        return source
    notes.append(
        "MuJoCo copies or merges some of this file's bodies, so a design comes back as the MJCF "
        "that MuJoCo writes, without the file's comments and layout."
    )
    return _written_out(source.parse().spec, path)


def _spells_out_each_body(source: Source, body: Body) -> bool:
    """Whether an MJCF has exactly one `<body>` for each body of the compiled robot."""
    if any(element.tag in _GENERATING for element in source.file_of):
        return False
    return len(source.bodies()) == body.model.nbody - 1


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
    """Return the MJCF that MuJoCo writes for a spec, as if it were a file at `path`."""
    try:
        compile_spec(spec)
    except Error:
        gather_meshes(spec, [])
        blank_missing_textures(spec, [])
    with explained():
        spec.compile()
        return Source(path.absolute(), spec.to_xml().encode(), spec.assets)
