"""A body kept inside a run, so that the run outlives the robot's own files."""

import hashlib
import logging
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import mujoco
import numpy as np

from gnnpolicy.config import settings
from gnnpolicy.config.body import BodyConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body, Origin
from gnnpolicy.robots.generators.named import is_named
from gnnpolicy.robots.io.files import explained
from gnnpolicy.robots.loading import BodySource, build, quieten_mujoco, resolve
from gnnpolicy.runs.conversion.edits import shows_an_edit
from gnnpolicy.runs.conversion.old_bodies import THIRD_BODY_FORMAT, convert_body
from gnnpolicy.runs.conversion.steps import Tree, with_old_values
from gnnpolicy.runs.sources import source_digest
from gnnpolicy.sim.cheap.shortcuts import NO_SHORTCUTS, Shortcuts

BODY_FORMAT = 4
"""Each body has a number of its own, since its file is never written again."""
_PHYSICAL = re.compile(
    r"(body|jnt|dof|geom|site|tendon|wrap|actuator|eq|pair|exclude|key|hfield)_"
    r"(?!rgba|matid|group|pathadr|.*0$)|qpos0|mesh_vert$"
)
"""The model's arrays, less those for looks and the constants that MuJoCo derives at qpos0."""
log = logging.getLogger("gnnpolicy")


@dataclass(frozen=True)
class StoredBody:
    """A body that a policy was trained on. Nothing is compiled until `load`."""

    origin: Origin
    file: Path
    config: BodyConfig
    task: str
    dt: float
    fingerprint: str
    """Of the physics of the body as it was given."""
    nodes: int
    digest: str = ""
    """Of the stored file's content. Without one, the file is not checked."""
    source_digest: str = ""
    """Of the user's own files, if the body was given as a file."""
    keeps_pose: bool = False
    """Whether its task expects the pose of its model, so that no stance may be solved for that."""
    format: int = BODY_FORMAT
    shortcuts: Shortcuts = NO_SHORTCUTS
    """How the model that training steps differs from the stored one."""

    def load(self) -> Body:
        """Compile the stored copy, which needs no further repair."""
        if not self.file.is_file():
            raise Error(
                f"The run's copy of {self.origin.name} is missing: {self.file}. "
                "Restore that file, or name a body to use instead."
            )
        if not self.is_intact():
            raise self._damaged()
        quieten_mujoco()
        try:
            with explained():  # whatever the file's name, only MuJoCo sees it, so nothing is run
                spec = mujoco.MjSpec.from_file(str(self.file))
            is_converted = False
            if self.format < BODY_FORMAT:
                is_converted = convert_body(spec, self.format, self.origin.name, self.config)
            body = build(spec, self.origin, self.config)
        except Error as error:
            raise self._damaged() from error
        if self.file.suffix == ".xml" and not is_converted:
            # Kept verbatim, so that storing it again does not round it.
            return replace(body, source=self.file.read_bytes())
        return body

    def is_intact(self) -> bool:
        """Whether the stored file is there, as it was written."""
        return self.file.is_file() and (not self.digest or content_digest(self.file) == self.digest)

    def _damaged(self) -> Error:
        return Error(
            f"The run's file {self.file} is damaged. Restore it from a copy of the run, or "
            "name a body to use instead. To try a changed robot, name its file."
        )


def store(
    body: Body, stem: Path, task: str, dt: float, source: BodySource | None = None
) -> StoredBody:
    """Write a body to the file `stem`, with the suffix that it needs.

    `source` is what the body has just been loaded from. If that is a file, its digest is kept.
    """
    file = write_body(body, stem)
    base_name, _, _ = body.origin.name.partition("@")
    return StoredBody(
        origin=body.origin,
        file=file,
        config=body.config,
        task=task,
        dt=dt,
        fingerprint=fingerprint(body),
        nodes=len(body.nodes),
        digest=content_digest(file),
        source_digest=source_digest(source),
        keeps_pose=is_named(base_name) and not Path(base_name).is_file(),
    )


def write_body(body: Body, stem: Path) -> Path:
    """Write a body and its meshes as one file, and return its path."""
    assert body.source is not None
    if isinstance(body.source, bytes):
        path = stem.with_suffix(".xml")
        path.write_bytes(body.source)
        return path
    path = stem.with_suffix(".mjz")
    try:
        body.source.encode(str(path), body.model)
    except (ValueError, mujoco.FatalError) as error:
        raise OSError(f"MuJoCo could not store {body.name} ({error})") from error
    return path


def body_entry(body: StoredBody) -> Tree:
    """Return what a run records of a body, beside its file."""
    return {
        "name": body.origin.name,
        "file": body.file.name,
        "own_task": body.origin.task,
        "repairs": body.origin.notes,
        "settings": asdict(body.config),
        "task": body.task,
        "dt": body.dt,
        "fingerprint": body.fingerprint,
        "nodes": body.nodes,
        "sha256": body.digest,
        "source_sha256": body.source_digest,
        "keeps_pose": body.keeps_pose,
        "format": body.format,
        "shortcuts": asdict(body.shortcuts),
    }


def body_of_entry(entry: Tree, folder: Path) -> StoredBody:
    """Return the body that `body_entry` has recorded, whose file is in `folder`."""
    stored_settings = with_old_values(settings.flatten({"body": entry["settings"]}), "body.")
    return StoredBody(
        origin=Origin(entry["name"], entry["own_task"], tuple(entry["repairs"])),
        # Only the name, so that a run cannot point outside its own folder.
        file=folder.absolute() / Path(entry["file"]).name,
        config=settings.apply(BodyConfig(), settings.read(stored_settings), "body."),
        task=entry["task"],
        dt=float(entry["dt"]),
        fingerprint=entry["fingerprint"],
        nodes=int(entry["nodes"]),
        digest=entry["sha256"],
        source_digest=entry["source_sha256"],
        keeps_pose=bool(entry["keeps_pose"]),
        format=int(entry["format"]),
        shortcuts=Shortcuts(**entry.get("shortcuts", {})),
    )


def content_digest(file: Path) -> str:
    """Return a file's SHA-256. That of an archive stays the same if it is packed again."""
    if file.suffix != ".mjz":
        return hashlib.sha256(file.read_bytes()).hexdigest()
    digest = hashlib.sha256()
    try:
        with zipfile.ZipFile(file) as archive:
            for name in sorted(name for name in archive.namelist() if not name.endswith("/")):
                digest.update(name.encode() + hashlib.sha256(archive.read(name)).digest())
    except (zipfile.BadZipFile, zlib.error):
        return "unreadable"
    return digest.hexdigest()


def fingerprint(body: Body) -> str:
    """Return a digest of a body's physics."""
    model = body.model
    arrays = [getattr(model, name) for name in dir(model) if _PHYSICAL.match(name)]
    arrays += [getattr(model.opt, name) for name in dir(model.opt) if not name.startswith("_")]
    digest = hashlib.sha256()
    for array in arrays:
        if not callable(array):
            # Rounding hides another CPU's last bits, and adding 0 turns -0 into 0.
            rounded = np.round(np.asarray(array, float), 9) + 0.0
            digest.update(rounded.astype(np.float32).tobytes())
    return digest.hexdigest()[:16]


def same_robot(body: Body, stored: StoredBody) -> bool:
    """Whether a body that was just loaded has a stored body's physics, or comes from its files."""
    if fingerprint(body) == stored.fingerprint:
        return True
    return bool(stored.source_digest) and source_digest(body.origin.name) == stored.source_digest


def load_for_run(source: BodySource, bodies: Sequence[StoredBody], config: BodyConfig) -> Body:
    """Load a body. A file that a run has stored, with these settings, gives the stored copy.

    So a later improvement in reading files never changes the robot that a policy was trained on.
    """
    read_alike = [
        stored
        for stored in bodies
        if stored.source_digest and replace(stored.config, dt=config.dt) == config
    ]
    digest = source_digest(source) if read_alike else ""
    for stored in read_alike:
        if stored.source_digest == digest and stored.is_intact():
            origin = replace(stored.origin, name=str(source))
            return replace(stored, origin=origin, config=config).load()
    body = resolve(source, config)
    for stored in bodies:
        is_namesake = Path(stored.origin.name).name == Path(body.name).name
        is_old = stored.format < THIRD_BODY_FORMAT
        is_old_file = is_namesake and is_old and Path(body.name).is_file()
        if is_old_file and fingerprint(body) != stored.fingerprint:
            log.info("%s now reads differently. For the run's own copy, name no body.", body.name)
    return body


def may_resume_with(source: BodySource, stored: StoredBody) -> bool:
    """Whether a source is the robot that a run has stored, as far as that can be told."""
    if stored.source_digest and source_digest(source) == stored.source_digest:
        return True
    try:
        body = resolve(source, stored.config)
    except Error as error:
        raise Error(f"{error} To go on with the run's own copy, name no body.") from error
    if fingerprint(body) == stored.fingerprint:
        return True
    if stored.format >= THIRD_BODY_FORMAT or shows_an_edit(body.model, stored.load().model):
        return False
    log.warning(
        "%s has the joints, masses and sizes that the run stored, but reads differently in "
        "something else. Training goes on with the run's copy. If you have edited it, start a "
        "new run from this one with --init.",
        body.name,
    )
    return True
