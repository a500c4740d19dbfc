"""`RunWriter`: the one process that may change a run's folder."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error
from gnnpolicy.robots.stored import StoredBody
from gnnpolicy.training.runs import run as stored
from gnnpolicy.training.runs.checkpoint import encode, write_atomically

LOCK, UNFINISHED = "writer.lock", "being-created"
_PACKAGES = ("gnnpolicy", "mujoco", "torch", "torch-geometric", "numpy", "gymnasium")


def holds_run(path: Path) -> bool:
    """Whether `path` holds a run. If not, it must be missing, empty or a run's unfinished start."""
    if (path / stored.MANIFEST).exists():
        return True
    if path.is_file() or (
        path.is_dir()
        and not (path / UNFINISHED).exists()
        and any(item.name != LOCK for item in path.iterdir())
    ):
        raise Error(f"{path} exists and is not a run. Choose a new or empty folder with --out.")
    return False


class RunWriter:
    """Holds a run's lock for as long as its `with` block lasts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / LOCK, timeout=0)

    def __enter__(self) -> "RunWriter":
        with self.writing():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                raise Error(
                    f"Another process is training {self.path}. Let it end, or choose another --out."
                ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def write_bodies(self, staged: Sequence[StoredBody]) -> list[StoredBody]:
        """Begin a new run by copying its bodies in."""
        folder = self.path.absolute() / stored.BODIES
        with self.writing():
            (self.path / UNFINISHED).touch()
            folder.mkdir(exist_ok=True)
            return [replace(body, file=Path(shutil.copy(body.file, folder))) for body in staged]

    def write_manifest(self, run: stored.Run) -> None:
        """Finish creating the run. Until now the folder was not one."""
        bodies = run.search.origins if run.search else run.policy.bodies
        manifest = {
            "format": stored.FORMAT,
            "version": stored.VERSION,
            "packages": {name: version(name) for name in _PACKAGES},
            "inputs": stored.INPUTS,
            "init": run.init,
            "search": run.search and {"space": run.search.space, "fitness": run.search.fitness},
            "layout": asdict(run.policy.layout),
            "bodies": [stored.body_entry(body) for body in bodies],
        }
        with self.writing():
            write_atomically(self.path / stored.MANIFEST, json.dumps(manifest, indent=1).encode())
            (self.path / UNFINISHED).unlink()

    def write_start(self, config: Config, metrics: list[dict[str, Any]]) -> None:
        """Store the settings, and the metrics that training continues from."""
        with self.writing():
            write_atomically(self.path / stored.CONFIG, tomli_w.dumps(asdict(config)).encode())
            write_atomically(self.path / stored.METRICS, b"".join(map(as_line, metrics)))

    def append_metrics(self, metrics: dict[str, Any]) -> None:
        with self.writing(), (self.path / stored.METRICS).open("ab") as file:
            file.write(as_line(metrics))

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        with self.writing():
            # The checkpoint counts the metrics' lines, so they must reach the disk first.
            with (self.path / stored.METRICS).open("ab") as file:
                os.fsync(file.fileno())
            write_atomically(self.path / stored.CHECKPOINT, encode(state))

    def best_folder(self) -> Path:
        """Return the folder for a search's best bodies."""
        folder = self.path.absolute() / stored.BEST
        with self.writing():
            folder.mkdir(exist_ok=True)
        return folder

    def write_search(
        self, state: dict[str, Any], genomes: Iterable[dict[str, Any]], best: Sequence[Path]
    ) -> None:
        """Write a search's checkpoint. Only then do the bodies that it no longer names go."""
        with self.writing():
            write_atomically(self.path / stored.GENOMES, b"".join(map(as_line, genomes)))
            self.write_checkpoint(state)
            for file in self.best_folder().iterdir():
                if file.stem.isdigit() and file not in best:
                    file.unlink()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Report a failure to write as a mistake that the user can put right."""
        try:
            yield
        except OSError as error:
            raise Error(
                f"Cannot write to {self.path}: {error.strerror or error}. Any earlier checkpoint "
                "is intact. Free some space or check the permissions, then repeat with --resume."
            ) from error


def as_line(row: dict[str, Any]) -> bytes:
    """Return a line of a JSON Lines file."""
    return json.dumps(row).encode() + b"\n"
