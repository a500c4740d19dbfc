"""`RunWriter`: the one process that may change a run's folder."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import tomli_w
from filelock import FileLock, Timeout

from gnnpolicy.config import settings
from gnnpolicy.errors import Error
from gnnpolicy.output import write_atomically
from gnnpolicy.runs import best
from gnnpolicy.runs.bodies import body_entry
from gnnpolicy.runs.checkpoint import encode
from gnnpolicy.runs.conversion.steps import Tree
from gnnpolicy.runs.files import read_contents, read_manifest
from gnnpolicy.runs.migrations import inputs_of
from gnnpolicy.runs.run import (
    BODIES,
    CHECKPOINT,
    CONFIG,
    FORMAT,
    MANIFEST,
    METRICS,
    VERSION,
    Metrics,
    Run,
)
from gnnpolicy.runs.terrain import FILE_SETTING, store_terrain, terrain_entry

LOCK = "writer.lock"
UNFINISHED = "being-created"
_PACKAGES = ("gnnpolicy", "mujoco", "torch", "torch-geometric", "numpy", "gymnasium")


@contextmanager
def writing() -> Iterator[None]:
    """Report a failure to write as a mistake that the user can put right."""
    try:
        yield
    except OSError as error:
        raise Error(
            f"Cannot write {error.filename or 'the run'}: {error.strerror or error}. Any earlier "
            "checkpoint is intact. Free some space or check the path, then repeat with --resume."
        ) from error


@writing()
def holds_run(path: Path) -> bool:
    """Whether `path` holds a run. If not, it must be missing, empty or a run's unfinished start."""
    if (path / MANIFEST).exists():
        return True
    others = {item.name for item in path.iterdir()} - {LOCK} if path.is_dir() else set()
    if path.is_file() or (others and UNFINISHED not in others):
        raise Error(f"{path} exists and is not a run. Choose a new or empty folder with --out.")
    return False


@writing()
def new_folder(stem: Path) -> Path:
    """Make `stem`, or else `stem-2` and so on. No two processes get the same."""
    stem.parent.mkdir(exist_ok=True)
    path = stem
    number = 1
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            return path
        number += 1
        path = stem.with_name(f"{stem.name}-{number}")


class RunWriter:
    """Holds a run's lock until it is closed."""

    @writing()
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / LOCK, timeout=0)
        path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise Error(
                f"Another process is training {path}. Let it end, or choose another --out."
            ) from None

    def close(self) -> None:
        self._lock.release()

    @writing()
    def move_in(self, run: Run) -> None:
        """Begin a new run, by copying its bodies from where it was planned."""
        (self.path / UNFINISHED).touch()
        folder = self.path.absolute() / BODIES
        folder.mkdir(exist_ok=True)
        bodies = []
        for body in run.policy.bodies:
            copy = Path(shutil.copy(body.file, folder))
            bodies.append(replace(body, file=copy))
        run.path = self.path
        run.policy.bodies = bodies
        run.terrain_source = run.config.task.terrain.file
        run.config = store_terrain(run.config, self.path)
        run.policy.config = run.config
        if run.search:
            run.search.origins = bodies

    @writing()
    def write_manifest(self, run: Run) -> None:
        """Finish creating the run. Until now the folder was not one."""
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "packages": {name: version(name) for name in _PACKAGES},
            "inputs": self._inputs,
            "init": run.init,
            "search": run.search and {"space": run.search.space, "fitness": run.search.fitness},
            "layout": asdict(run.policy.model_spec),
            "bodies": [body_entry(body) for body in run.policy.bodies],
            "terrain": terrain_entry(run.config),
        }
        self._write_json(MANIFEST, manifest)
        (self.path / UNFINISHED).unlink()

    @writing()
    def write_start(self, run: Run) -> None:
        """Store the settings, and the metrics that training continues from."""
        self._inputs = inputs_of(run.config.network)
        config = settings.apply(run.config, {FILE_SETTING: run.terrain_source})
        write_atomically(self.path / CONFIG, tomli_w.dumps(asdict(config)).encode())
        self.write_lines(METRICS, run.metrics)
        if (self.path / MANIFEST).exists() and read_manifest(self.path)["version"] < VERSION:
            self._store_conversion()

    def _store_conversion(self) -> None:
        """Bring a resumed run's folder to the present format, before training adds to it.

        The manifest goes last. Until then the run counts as old, and is converted as it opens.
        """
        contents = read_contents(self.path)
        write_atomically(self.path / CHECKPOINT, encode(contents.checkpoint))
        self._write_json(MANIFEST, contents.manifest | {"version": VERSION})

    def _write_json(self, name: str, content: Tree) -> None:
        write_atomically(self.path / name, json.dumps(content, indent=1).encode())

    def write_lines(self, name: str, rows: Iterable[Tree]) -> None:
        """Replace a file by one with a line of JSON for each row."""
        write_atomically(self.path / name, b"".join(map(_as_line, rows)))

    @writing()
    def append_metrics(self, metrics: Metrics) -> None:
        with (self.path / METRICS).open("ab") as file:
            file.write(_as_line(metrics))

    @writing()
    def write_checkpoint(self, state: Tree) -> None:
        # The checkpoint counts the metrics' lines, so they must reach the disk first.
        with (self.path / METRICS).open("ab") as file:
            os.fsync(file.fileno())
        # Every checkpoint has these keys, whichever runner it comes from.
        checkpoint = {best.KEY: None, "answer": None} | state | {"inputs": self._inputs}
        write_atomically(self.path / CHECKPOINT, encode(checkpoint))


def _as_line(row: Tree) -> bytes:
    """Return a line of JSON, which has no infinity or NaN: they become null."""
    finite = json.loads(json.dumps(row), parse_constant=lambda _: None)
    return json.dumps(finite).encode() + b"\n"
