"""`RunWriter`: the one process that may change a run's folder."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from gnnpolicy.bodies.stored import StoredBody, fingerprint, write_body
from gnnpolicy.config import Config
from gnnpolicy.errors import Error
from gnnpolicy.runs import run as stored
from gnnpolicy.runs.checkpoint import encode, write_atomically
from gnnpolicy.tasks.task import Task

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
        with self._writing():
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

    def write_bodies(self, tasks: Sequence[Task]) -> list[StoredBody]:
        """Begin a new run by storing its bodies."""
        folder = self.path.absolute() / stored.BODIES
        with self._writing():
            (self.path / UNFINISHED).touch()
            folder.mkdir(exist_ok=True)
            files = [write_body(task.body, folder / str(i)) for i, task in enumerate(tasks)]
        return [
            StoredBody(
                task.body.origin, file, task.body.config, task.name, task.dt, fingerprint(task.body)
            )
            for task, file in zip(tasks, files, strict=True)
        ]

    def write_manifest(self, run: stored.Run) -> None:
        """Finish creating the run. Until now the folder was not one."""
        manifest = {
            "format": stored.FORMAT,
            "version": stored.VERSION,
            "packages": {name: version(name) for name in _PACKAGES},
            "inputs": stored.INPUTS,
            "init": run.init,
            "layout": run.policy.layout,
            "bodies": [
                {
                    "name": body.origin.name,
                    "file": body.file.name,
                    "own_task": body.origin.task,
                    "repairs": body.origin.notes,
                    "settings": asdict(body.config),
                    "task": body.task,
                    "dt": body.dt,
                    "fingerprint": body.fingerprint,
                }
                for body in run.policy.bodies
            ],
        }
        with self._writing():
            write_atomically(self.path / stored.MANIFEST, json.dumps(manifest, indent=1).encode())
            (self.path / UNFINISHED).unlink()

    def write_start(self, config: Config, metrics: list[dict[str, Any]]) -> None:
        """Store the settings, and the metrics that training continues from."""
        with self._writing():
            write_atomically(self.path / stored.CONFIG, tomli_w.dumps(asdict(config)).encode())
            write_atomically(self.path / stored.METRICS, b"".join(map(_line, metrics)))

    def append_metrics(self, metrics: dict[str, Any]) -> None:
        with self._writing(), (self.path / stored.METRICS).open("ab") as file:
            file.write(_line(metrics))

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        with self._writing():
            # The checkpoint counts the metrics' lines, so they must reach the disk first.
            with (self.path / stored.METRICS).open("ab") as file:
                os.fsync(file.fileno())
            write_atomically(self.path / stored.CHECKPOINT, encode(state))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(
                f"Cannot write to {self.path}: {error.strerror or error}. Any earlier checkpoint "
                "is intact. Free some space or check the permissions, then repeat with --resume."
            ) from error


def _line(metrics: dict[str, Any]) -> bytes:
    return json.dumps(metrics).encode() + b"\n"
