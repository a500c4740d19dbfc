"""Starting local workers, and ending them. The caller's process is rank 0.

A worker is a fresh interpreter: a fork can deadlock once torch has run, and multiprocessing would
run the caller's script again.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from importlib.machinery import PathFinder
from pathlib import Path

import cloudpickle
import psutil
import torch
import torch.distributed as dist

from gnnpolicy.config.schema import Config
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.errors import Error
from gnnpolicy.processors import core_count
from gnnpolicy.rl.distributed import ALONE, ProcessGroup, RankLost
from gnnpolicy.training.ranks import PATIENCE
from gnnpolicy.training.runner import Starter

READY = b"ready\n"
# Below these, a worker's start and its fixed cost per step outweigh what it brings.
_FEWEST_STEPS, _FEWEST_SIMS = 100_000, 16
_WORKER_BYTES = 500e6
_JOIN_TIME = timedelta(seconds=20)
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
log = logging.getLogger("gnnpolicy")


def worker_count(config: Config) -> int:
    """Return `config.workers`, or at 0 as many as pay. Threads take the cores that are left."""
    room = int(psutil.virtual_memory().total / _WORKER_BYTES)
    if config.workers > max(room, 1):
        raise Error(f"This machine's memory has room for about {room} workers. Lower --workers.")
    if config.workers:
        return config.workers
    if config.steps < _FEWEST_STEPS or config.device != "cpu" or sys.platform == "win32":
        return 1
    cores, most = (
        config.threads or core_count(),
        max(1, min(config.learner.sims // _FEWEST_SIMS, room // 2)),
    )
    # Of the counts that keep the most cores busy, the highest.
    return max(range(1, min(cores, most) + 1), key=lambda n: (cores // n * n, n))


@contextmanager
def local_group(
    config: Config, start: Starter, code: UserCode, alone: bool
) -> Iterator[ProcessGroup]:
    """Yield a team of this process and its workers, none of which outlives the block.

    With `alone`, workers are started only if the settings ask for them.
    """
    size = 1 if alone and not config.workers else worker_count(config)
    pickled = _pickled(start, code, required=config.workers > 1) if size > 1 else None
    if pickled is None:
        yield ALONE
        return
    with ExitStack() as stack:
        with tempfile.TemporaryDirectory() as folder:
            meeting = str(Path(folder, "meeting"))
            workers = [stack.enter_context(_worker(meeting, r, size)) for r in range(1, size)]
            for worker in workers:
                assert worker.stdin and worker.stdout
                with suppress(BrokenPipeError):
                    worker.stdin.write(pickled)
                if worker.stdout.readline() != READY:
                    raise _explain(workers)
            try:
                pg = meet(meeting, 0, size)
            except (RuntimeError, RankLost) as error:
                raise _explain(workers) from error
        try:
            yield pg
        except RankLost as error:
            raise _explain(workers) from error
        finally:
            pg.group = None  # which closes its sockets and ends its threads


def meet(file: str, rank: int, size: int) -> ProcessGroup:
    """Join the ranks on this machine that meet at `file`. They listen on loopback only."""
    before = os.environ.get("GLOO_SOCKET_IFNAME")
    os.environ["GLOO_SOCKET_IFNAME"] = _LOOPBACK
    try:
        group = dist.ProcessGroupGloo(dist.FileStore(file, size), rank, size, _JOIN_TIME)
    finally:
        os.environ.pop("GLOO_SOCKET_IFNAME")
        os.environ.update({} if before is None else {"GLOO_SOCKET_IFNAME": before})
    pg = ProcessGroup(group, rank, size)
    pg.sum(torch.zeros(1))  # after this, nobody needs the file
    group.set_timeout(PATIENCE)
    return pg


@contextmanager
def _worker(meeting: str, rank: int, size: int) -> Iterator[subprocess.Popen[bytes]]:
    command = [
        sys.executable,
        "-P",
        "-m",
        "gnnpolicy.training.worker",
        meeting,
        f"{rank}",
        f"{size}",
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
    environment.pop("MUJOCO_GL", None)  # a wrong one would break the import
    # A session of its own, so that Ctrl-C reaches only rank 0, which then stops the team.
    with subprocess.Popen(
        command, 0, None, subprocess.PIPE, subprocess.PIPE, env=environment, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _pickled(start: Starter, code: UserCode, required: bool) -> bytes | None:
    """Return the job for a worker. Code from a module that it could not import goes whole."""
    owners = [
        part.__module__
        for given in vars(code).values()
        for part in (given, type(given), *getattr(given, "__mro__", ()))
        if isinstance(getattr(part, "__module__", None), str)
    ]
    modules = {sys.modules[name] for name in owners if _hidden(name)}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps((start, code))
    except (pickle.PicklingError, TypeError) as error:
        cause = f"Your code cannot be sent to other processes ({error})"
        if required:
            raise Error(f"{cause}. Create that object inside it, or use --workers 1.") from error
        log.info("%s, so it trains in one.", cause)
        return None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _hidden(module: str) -> bool:
    """Whether a module is loaded here, but cannot be found by its name."""
    top = module.partition(".")[0]
    known = top == "gnnpolicy" or top in sys.stdlib_module_names or PathFinder.find_spec(top)
    return module in sys.modules and not known


def _explain(workers: list[subprocess.Popen[bytes]]) -> Error:
    """Return why the team broke up. A worker that merely lost contact exits with 0."""
    remedy = "The last checkpoint stands: continue with --resume, perhaps with fewer --workers."
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        for rank, worker in enumerate(workers, 1):
            if status := worker.poll():
                assert worker.stdout
                said = worker.stdout.read().decode(errors="replace").removeprefix(READY.decode())
                if status < 0:
                    return Error(f"Worker {rank} died of {signal.Signals(-status).name}. {remedy}")
                return Error(f"Worker {rank} failed. {remedy}\n{said.strip()}".strip())
        time.sleep(0.02)
    return Error(f"The workers have lost contact with one another. {remedy}")
