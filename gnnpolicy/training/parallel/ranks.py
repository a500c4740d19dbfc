"""Joining the ranks that torchrun has started, and handing a run from rank 0 to the others."""

import json
import os
import tempfile
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from io import BytesIO
from itertools import count
from pathlib import Path
from zipfile import ZipFile

import torch.distributed as dist

from gnnpolicy.config import settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.errors import Error
from gnnpolicy.processors import launched_ranks
from gnnpolicy.rl.distributed import ALONE, ProcessGroup
from gnnpolicy.runs.opening import open_run
from gnnpolicy.runs.run import BODIES, CHECKPOINT, CONFIG, MANIFEST, METRICS, Run
from gnnpolicy.runs.terrain import FILE_SETTING
from gnnpolicy.training.runner import RunnerType

PATIENCE = timedelta(hours=1)
"""How long a rank waits for one that is alive but silent, as rank 0 is during a callback."""
_SENT = (MANIFEST, CONFIG, METRICS, CHECKPOINT, f"{BODIES}/*")
_group_numbers = count()


def launched_group() -> ProcessGroup:
    """Return the process group that torchrun has started this process in, if it has."""
    if launched_ranks() < 2:
        return ALONE
    try:
        store, rank, size = next(dist.rendezvous("env://"))
        # The store outlives a call of `train`, and a restart, so each needs keys of its own.
        prefix = f"gnnpolicy/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_group_numbers)}"
        group = dist.ProcessGroupGloo(dist.PrefixStore(prefix, store), rank, size, PATIENCE)
    except (ValueError, RuntimeError) as error:
        raise Error(
            f"RANK and WORLD_SIZE are set, but the other ranks cannot be reached: {error}. "
            "Start every host with torchrun, or unset both to train alone."
        ) from error
    local_rank = int(os.getenv("LOCAL_RANK", "0"))
    local_size = int(os.getenv("LOCAL_WORLD_SIZE", "1"))
    return ProcessGroup(group, local_rank, local_size)


def send_run(pg: ProcessGroup, run: Run, finished: bool) -> None:
    """From rank 0, send a run's files to the others, so that they need no disk in common."""
    if pg.size == 1:
        return
    content = BytesIO()
    with ZipFile(content, "w", strict_timestamps=False) as archive:
        archive.comment = json.dumps([str(run.path.absolute()), finished]).encode()
        for pattern in _SENT:
            for file in run.path.glob(pattern):
                archive.write(file, file.relative_to(run.path))
    pg.broadcast(content.getvalue())


def join_run(runner_type: RunnerType, code: UserCode, pg: ProcessGroup) -> Run:
    """On another rank, receive the run, work on it, and return it as this rank has it."""
    with ZipFile(BytesIO(pg.broadcast())) as archive, tempfile.TemporaryDirectory() as folder:
        archive.extractall(folder)
        run, checkpoint = open_run(Path(folder), code)
        path, finished = json.loads(archive.comment)
        if not finished:
            with closing(runner_type(run, code, pg)) as runner:
                runner.load_state_dict(checkpoint)
                runner.run_worker()
    _relocate(run, folder, path)
    return run


def _relocate(run: Run, folder: str, path: str) -> None:
    """Point a run that was opened in a temporary `folder` at rank 0's `path`."""
    run.path = Path(path)
    if terrain := run.config.task.terrain.file:
        moved = terrain.replace(folder, path)
        run.config = settings.apply(run.config, {FILE_SETTING: moved})
        run.policy.config = run.config
    run.policy.bodies = [
        replace(body, file=run.path / BODIES / body.file.name) for body in run.policy.bodies
    ]
