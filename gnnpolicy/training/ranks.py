"""Joining the ranks that torchrun has started, and handing a run from rank 0 to the others."""

import os
import tempfile
from datetime import timedelta
from itertools import count
from pathlib import Path

import torch
import torch.distributed as dist

from gnnpolicy.errors import Error
from gnnpolicy.rl.distributed import ALONE, ProcessGroup
from gnnpolicy.training.runs import run as stored
from gnnpolicy.training.runs.checkpoint import decode, encode

PATIENCE = timedelta(hours=1)
"""How long a rank waits for one that is alive but silent, as rank 0 is during a callback."""
_teams = count()


def launched_group() -> ProcessGroup:
    """Return the team that torchrun has started this process in, if it has."""
    if int(os.environ.get("WORLD_SIZE", 1)) < 2 or "RANK" not in os.environ:
        return ALONE
    try:
        store, rank, size = next(dist.rendezvous("env://"))
        # The store outlives a call of `train`, and a restart, so each needs keys of its own.
        prefix = f"gnnpolicy/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_teams)}"
        group = dist.ProcessGroupGloo(dist.PrefixStore(prefix, store), rank, size, PATIENCE)
    except (ValueError, RuntimeError) as error:
        raise Error(
            f"RANK and WORLD_SIZE are set, but the other ranks cannot be reached: {error}. "
            "Start every host with torchrun, or unset both to train alone."
        ) from error
    local = (
        int(os.environ.get(*name)) for name in (("LOCAL_RANK", "0"), ("LOCAL_WORLD_SIZE", "1"))
    )
    return ProcessGroup(group, *local)


def send_run(pg: ProcessGroup, run: stored.Run, finished: bool) -> None:
    """From rank 0, send a run's files to the others, so that they need no disk in common."""
    if pg.size == 1:
        return
    names = (stored.MANIFEST, stored.CONFIG, stored.METRICS, stored.CHECKPOINT)
    files = [*(run.path / name for name in names), *(run.path / stored.BODIES).glob("*")]
    contents = {file.relative_to(run.path).as_posix(): _content(file) for file in files}
    pg.broadcast(
        encode({"path": str(run.path.absolute()), "finished": finished, "files": contents})
    )


def receive_run(pg: ProcessGroup) -> tuple[tempfile.TemporaryDirectory[str], Path, bool]:
    """Return a temporary copy of rank 0's run, that run's path, and whether it is finished."""
    sent, copy = decode(pg.broadcast()), tempfile.TemporaryDirectory()
    Path(copy.name, stored.BODIES).mkdir()
    for name, content in sent["files"].items():
        folder = stored.BODIES if name.startswith(stored.BODIES) else ""
        Path(copy.name, folder, Path(name).name).write_bytes(content.numpy().tobytes())
    return copy, Path(sent["path"]), sent["finished"]


def _content(file: Path) -> torch.Tensor:
    return torch.from_file(str(file), size=file.stat().st_size, dtype=torch.uint8)
