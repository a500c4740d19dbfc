"""A body kept inside a run, so that the run outlives the robot's own files."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.config.usercode import names_code
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body, Origin
from gnnpolicy.robots.io.files import explained, read_file
from gnnpolicy.robots.legacy import is_legacy, mark_legacy
from gnnpolicy.robots.loading import build, quieten_mujoco
from gnnpolicy.runs.first_release import PHYSICAL, is_source_of


@dataclass(frozen=True)
class StoredBody:
    """A body that a policy was trained on. Nothing is compiled until `load`."""

    origin: Origin
    file: Path
    config: BodyConfig
    task: str
    dt: float
    fingerprint: str
    """Of the body as it was given, to notice a file that has changed since."""
    nodes: int
    digest: str = ""
    """Of the stored file's content. Without one, the file is not checked."""
    is_legacy: bool = False
    """Whether the first release stored it."""

    def load(self) -> Body:
        """Compile the stored copy, which needs no further repair."""
        spec = self.read()
        try:
            body = build(spec, self.origin, self.config)
        except Error as error:
            raise self._damaged() from error
        if self.file.suffix == ".xml":  # kept verbatim, so that storing it again does not round it
            return replace(body, source=self.file.read_bytes())
        return body

    def read(self) -> mujoco.MjSpec:
        """Parse the stored copy. Whatever its name, only MuJoCo sees it, so nothing is run."""
        if not self.file.is_file():
            raise Error(
                f"The run's copy of {self.origin.name} is missing: {self.file}. "
                "Restore that file, or name a body to use instead."
            )
        quieten_mujoco()
        if self.digest and content_digest(self.file) != self.digest:
            raise self._damaged()
        try:
            with explained():
                spec = mujoco.MjSpec.from_file(str(self.file))
        except Error as error:
            raise self._damaged() from error
        if self.is_legacy:
            mark_legacy(spec)
        return spec

    def _damaged(self) -> Error:
        return Error(
            f"The run's file {self.file} is damaged. Restore it from a copy of the run, or "
            "name a body to use instead. To try a changed robot, name its file."
        )


def store(body: Body, stem: Path, task: str, dt: float) -> StoredBody:
    """Write a body to the file `stem`, with the suffix that it needs."""
    file = write_body(body, stem)
    return StoredBody(
        body.origin,
        file,
        body.config,
        task,
        dt,
        fingerprint(body),
        len(body.nodes),
        content_digest(file),
        is_legacy(body.model),
    )


def content_digest(file: Path) -> str:
    """Return a file's SHA-256. That of an archive stays the same if it is packed again."""
    digest = hashlib.sha256()
    if file.suffix != ".mjz":
        digest.update(file.read_bytes())
        return digest.hexdigest()
    try:
        with zipfile.ZipFile(file) as archive:
            for name in sorted(name for name in archive.namelist() if not name.endswith("/")):
                digest.update(name.encode() + hashlib.sha256(archive.read(name)).digest())
    except (zipfile.BadZipFile, zlib.error):
        return "unreadable"
    return digest.hexdigest()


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


def fingerprint(body: Body) -> str:
    """Return a digest of a body's physics."""
    model, digest = body.model, hashlib.sha256()
    arrays = [getattr(model, name) for name in dir(model) if PHYSICAL.match(name)]
    arrays += [getattr(model.opt, name) for name in dir(model.opt) if not name.startswith("_")]
    for array in arrays:
        if not callable(array):
            # Rounded, so that another CPU's last bits do not count as a change.
            digest.update((np.round(np.asarray(array, float), 9) + 0.0).astype("f4").tobytes())
    return digest.hexdigest()[:16]


def same_robot(body: Body, stored: StoredBody) -> bool:
    """Whether a freshly loaded body comes from the very robot that a run has stored.

    A file that has been edited since does not. One that is now only read differently does.
    """
    if fingerprint(body) == stored.fingerprint:
        return True
    file = Path(body.origin.name).expanduser()
    if not stored.is_legacy or not file.is_file() or names_code(file.name):
        return False
    try:
        return is_source_of(read_file(file, quaternions=False), stored.read(), stored.config)
    except Error:  # the first release could not have read it, or the run's copy is damaged
        return False


def as_trained(body: Body, bodies: Sequence[StoredBody], config: BodyConfig) -> Body:
    """Return the stored copy of a freshly loaded body, if the first release trained on it.

    Args:
        body: returned as it is if it is another robot, or if settings ask for another reading.
            A caller's own `MjModel` stays the one to simulate.
        bodies: those of a run.
        config: the run's settings, with the caller's changes.
    """
    name = Path(body.origin.name).name
    namesakes = [stored for stored in bodies if Path(stored.origin.name).name == name]
    for stored in namesakes or bodies[:1]:  # the first may have been renamed
        unchanged = config == stored.config and body.config in (config, _as_if_new(config))
        if unchanged and stored.is_legacy and same_robot(body, stored):
            copy = stored.load()
            if body.source is None:
                return replace(copy, origin=body.origin, model=body.model, source=None)
            return replace(copy, origin=replace(copy.origin, name=body.origin.name))
    return body


def _as_if_new(config: Any) -> Any:
    """Return settings as `load_body` gives them to a program that knows none of the newer ones."""
    changes = {}
    for item in fields(config):
        value = getattr(config, item.name)
        if is_dataclass(value):
            changes[item.name] = _as_if_new(value)
        elif item.metadata["before"] is not None:
            changes[item.name] = item.default
    return replace(config, **changes)
