"""A body kept inside a run, so that the run outlives the robot's own files."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body, Origin
from gnnpolicy.robots.loading import build

# The model's arrays, less those for looks and the constants that MuJoCo derives at qpos0.
_PHYSICAL = re.compile(
    r"(body|jnt|dof|geom|site|tendon|wrap|actuator|eq|pair|exclude|key|hfield)_"
    r"(?!rgba|matid|group|pathadr|.*0$)|qpos0|mesh_vert$"
)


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

    def load(self) -> Body:
        """Compile the stored copy, which needs no further repair."""
        if not self.file.is_file():
            raise Error(
                f"The run's copy of {self.origin.name} is missing: {self.file}. "
                "Restore that file, or name a body to use instead."
            )
        source = self.file.read_bytes() if self.file.suffix == ".xml" else self.file
        return build(source, self.origin, self.config)


def store(body: Body, stem: Path, task: str, dt: float) -> StoredBody:
    """Write a body to the file `stem`, with the suffix that it needs."""
    file = write_body(body, stem)
    return StoredBody(body.origin, file, body.config, task, dt, fingerprint(body), len(body.nodes))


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
    arrays = [getattr(model, name) for name in dir(model) if _PHYSICAL.match(name)]
    arrays += [getattr(model.opt, name) for name in dir(model.opt) if not name.startswith("_")]
    for array in arrays:
        if not callable(array):
            # Rounded, so that another CPU's last bits do not count as a change.
            digest.update((np.round(np.asarray(array, float), 9) + 0.0).astype("f4").tobytes())
    return digest.hexdigest()[:16]
