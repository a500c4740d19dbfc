"""A recording: a CSV file with a line for each control step. The manual has the format."""

import json
import logging
import os
import threading
import time
import weakref
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

import numpy as np

from gnnpolicy_runtime.names import Metadata

FORMAT = "gnnpolicy recording"
VERSION = 1
MAX_BYTES = 2 * 10**9
MAX_LINE_BYTES = 10**7
SYNC_SECONDS = 1.0
log = logging.getLogger("gnnpolicy_runtime")

Row = Mapping[str, np.ndarray]


class Recorder:
    """Writes on a thread of its own, so that a slow or full disk does not stop the control loop."""

    def __init__(self, file: str | os.PathLike[str], header: Metadata) -> None:
        try:
            stream = Path(file).open("xb")  # noqa: SIM115  (the thread closes it)
        except OSError as error:
            raise ValueError(f"Cannot record to {file}: {error.strerror}. Name another.") from error
        self._rows: SimpleQueue[Row | None] = SimpleQueue()
        self._thread = threading.Thread(
            target=_write_rows, args=(stream, header, self._rows), daemon=True
        )
        self._thread.start()
        self.close = weakref.finalize(self, _finish, self._rows, self._thread)
        """Write what is left, and close the file. The program's exit does so too."""

    def add(self, row: Row) -> None:
        """Queue a step. The first one fixes the columns. Its arrays must not change afterwards."""
        if self._thread.is_alive():
            self._rows.put(row)


def _finish(rows: SimpleQueue[Row | None], thread: threading.Thread) -> None:
    rows.put(None)
    thread.join()


def _write_rows(stream: BinaryIO, header: Metadata, rows: SimpleQueue[Row | None]) -> None:
    blanks: dict[str, np.ndarray] = {}
    last_sync = -np.inf
    try:
        with stream:
            while (row := rows.get()) is not None:
                if not blanks:
                    sizes = {name: values.size for name, values in row.items()}
                    blanks = {name: np.full(size, np.nan) for name, size in sizes.items()}
                    stream.write(recording_head(header, sizes).encode())
                numbers = np.concatenate([row.get(name, blank) for name, blank in blanks.items()])
                line = ",".join(f"{number:.9g}" for number in numbers.tolist())
                stream.write(f"{line}\n".encode())
                stream.flush()
                if time.monotonic() > last_sync + SYNC_SECONDS:
                    os.fsync(stream.fileno())
                    last_sync = time.monotonic()
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        log.error("The recording %s has stopped: %s.", stream.name, error.strerror or error)


def recording_head(header: Metadata, sizes: Mapping[str, int]) -> str:
    """Return the first two lines, for a line of so many numbers under each name. It is ASCII."""
    title = json.dumps({"format": FORMAT, "version": VERSION, **header})
    columns = [
        name if size == 1 else f"{name}.{place}"
        for name, size in sizes.items()
        for place in range(size)
    ]
    return f"# {title}\n{','.join(columns)}\n"


@dataclass(frozen=True)
class Recording:
    header: Metadata
    columns: dict[str, np.ndarray]
    """Each input and output by name, `[steps, size]`, in the exported file's order and signs."""
    is_complete: bool
    """False if a line was damaged or cut short. That line and all later ones are left out."""

    @property
    def about(self) -> Metadata:
        """The exported file's metadata, or nothing if the header has none."""
        return self.header.get("about", {})

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.columns["time"])


def read_recording(file: str | os.PathLike[str]) -> Recording:
    """Read a recording as far as it is sound. Raise `ValueError` if the file is none."""
    try:
        if Path(file).stat().st_size > MAX_BYTES:
            raise ValueError(f"{file} is over {MAX_BYTES / 1e9:g} GB. Keep only its first lines.")
        with Path(file).open("rb") as stream:
            header = _read_header(stream)
            places = _read_places(stream)
            table, is_complete = _read_table(stream, sum(map(len, places.values())))
    except OSError as error:
        raise ValueError(f"Cannot read {file}: {error.strerror}.") from error
    return Recording(header, {name: table[:, at] for name, at in places.items()}, is_complete)


def _read_header(stream: BinaryIO) -> Metadata:
    try:
        header = json.loads(stream.readline(MAX_LINE_BYTES).removeprefix(b"#"))
    except (ValueError, RecursionError):
        header = None
    is_header = isinstance(header, dict) and header.get("format") == FORMAT
    if not is_header or not all(
        isinstance(header.get(key, {}), dict) for key in ("about", "wiring")
    ):
        raise ValueError(f"{stream.name} is not a recording. Make one with Driver(record=...).")
    if header.get("version") != VERSION:
        raise ValueError(
            f"{stream.name} is a recording of version {header.get('version')!r:.20}, and this "
            f"program reads version {VERSION}. Upgrade it."
        )
    return header


def _read_places(stream: BinaryIO) -> dict[str, list[int]]:
    """Return the places in a line of each name's numbers."""
    line = stream.readline(MAX_LINE_BYTES)
    places: dict[str, list[int]] = {}
    for place, column in enumerate(line.decode(errors="replace").split(",")):
        places.setdefault(column.strip().partition(".")[0], []).append(place)
    if not line.endswith(b"\n") or "time" not in places:
        raise ValueError(f"{stream.name} holds no steps: its second line names no column `time`.")
    return places


def _read_table(stream: BinaryIO, width: int) -> tuple[np.ndarray, bool]:
    numbers = array("d")
    while line := stream.readline(MAX_LINE_BYTES):
        try:
            row = [float(field) for field in line.split(b",")]
        except ValueError:
            break
        if len(row) != width or not line.endswith(b"\n"):
            break
        numbers.extend(row)
    return np.array(numbers).reshape(-1, width), not line
