"""Starting local workers, and ending them. The caller's process is rank 0.

A worker is a fresh interpreter: a fork can deadlock once torch has run, torch.multiprocessing would
run the caller's script again, and torchrun's launcher would take over the caller's signals.
"""

import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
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
from gnnpolicy.runs.run import Run
from gnnpolicy.training.machine import FEWEST_STEPS
from gnnpolicy.training.parallel.ranks import PATIENCE, join_run
from gnnpolicy.training.runner import RunnerType

_READY = b"ready\n"
# With fewer simulations or samples of a minibatch each, a further worker only adds exchanges.
_FEWEST_SIMS = 32
_FEWEST_SAMPLES = 384
_FEWEST_SIMS_ON_GPU = 256
# With a GPU, rewards and observations take a worker about as long as physics takes four cores.
_CORES_PER_GPU_WORKER = 4
_LONGEST_MESSAGE = 4000  # characters: few enough to fit in a pipe that nobody is reading yet
_WORKER_BYTES = 500e6
_EXIT_SECONDS = 3  # that a failed worker may take to exit
_JOIN_TIME = timedelta(seconds=20)
log = logging.getLogger("gnnpolicy")


def worker_count(config: Config) -> int:
    """Return `config.workers`, or at 0 as many as pay. Threads take the cores that are left."""
    room = int(psutil.virtual_memory().total / _WORKER_BYTES)
    if config.workers > max(room, 1):
        raise Error(f"This machine's memory has room for about {room} workers. Lower --workers.")
    if config.workers > 1 and sys.platform == "win32":
        raise Error("Workers need Linux or macOS. Leave --workers out, or train under WSL.")
    if config.workers:
        return config.workers
    if config.steps < FEWEST_STEPS or sys.platform == "win32":
        return 1
    cores = config.threads or core_count()
    if config.device != "cpu":
        wanted = math.ceil(cores / _CORES_PER_GPU_WORKER)
        return max(1, min(wanted, config.learner.sims // _FEWEST_SIMS_ON_GPU, room // 4))
    learner = config.learner
    paid_for = min(learner.sims // _FEWEST_SIMS, learner.minibatch // _FEWEST_SAMPLES)
    most = max(1, min(paid_for, room // 2))
    # Of the counts that keep the most cores busy, the highest.
    return max(range(1, min(cores, most) + 1), key=lambda count: (cores // count * count, count))


@contextmanager
def local_group(run: Run, runner_type: RunnerType, code: UserCode) -> Iterator[ProcessGroup]:
    """Yield a group of this process and its workers, none of which outlives the block."""
    config = run.config
    # An environment may hold a port, a device or a licence, which workers would fight over.
    size = 1 if run.policy.model_spec.environment and not config.workers else worker_count(config)
    pickled = _pickled(runner_type, code, required=config.workers > 1) if size > 1 else None
    if pickled is None:
        yield ALONE
        return
    with ExitStack() as stack:
        with tempfile.TemporaryDirectory() as folder:
            meeting = str(Path(folder, "meeting"))
            workers = [
                stack.enter_context(python_process(__name__, meeting, rank, size))
                for rank in range(1, size)
            ]
            for worker in workers:
                assert worker.stdin and worker.stdout
                with suppress(BrokenPipeError):
                    worker.stdin.write(pickled)
                if worker.stdout.readline() != _READY:
                    raise _explain(workers)
            try:
                pg = _meet(meeting, 0, size)
            except (RuntimeError, RankLost) as error:
                raise _explain(workers) from error
        try:
            yield pg
        except RankLost as error:
            raise _explain(workers) from error
        finally:
            pg.group = None  # which closes its sockets and ends its threads


def _meet(file: str, rank: int, size: int) -> ProcessGroup:
    """Join the ranks on this machine that meet at `file`. They listen on loopback only."""
    options = dist.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
    options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    options._timeout = _JOIN_TIME
    group = dist.ProcessGroupGloo(dist.FileStore(file, size), rank, size, options)
    pg = ProcessGroup(group, rank, size)
    pg.sum(torch.zeros(1))  # after this, nobody needs the file
    group.set_timeout(PATIENCE)
    return pg


@contextmanager
def python_process(module: str, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    """Yield a fresh interpreter that runs a module, with pipes in and out. It is killed after."""
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
    environment.pop("MUJOCO_GL", None)  # a wrong one would break the import
    # A session of its own, so that Ctrl-C reaches only rank 0, which then stops the others.
    with subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _pickled(runner_type: RunnerType, code: UserCode, required: bool) -> bytes | None:
    """Return what a worker needs. Code from a module that it could not import goes whole."""
    modules = {sys.modules[name] for name in _defining_modules(code) if _hidden(name)}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps((runner_type, code))
    except (pickle.PicklingError, TypeError) as error:
        cause = f"Your code cannot be sent to other processes ({error})"
        if required:
            raise Error(f"{cause}. Create that object inside it, or use --workers 1.") from error
        log.info("%s, so it trains in one.", cause)
        return None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _defining_modules(code: UserCode) -> Iterator[str]:
    """Yield the names of the modules that define the user's objects, their types and bases."""
    for field in vars(code).values():
        for given in field if isinstance(field, tuple) else [field]:
            for definition in (given, type(given), *getattr(given, "__mro__", ())):
                module = getattr(definition, "__module__", None)
                if isinstance(module, str):
                    yield module


def _hidden(module: str) -> bool:
    """Whether a module is loaded here, but cannot be found by its name."""
    top = module.partition(".")[0]
    known = top == "gnnpolicy" or top in sys.stdlib_module_names or PathFinder.find_spec(top)
    return module in sys.modules and not known


def _explain(workers: list[subprocess.Popen[bytes]]) -> Error:
    """Return why the group broke up. A worker that merely lost contact exits with 0."""
    remedy = "The last checkpoint stands: continue with --resume, perhaps with fewer --workers."
    deadline = time.monotonic() + _EXIT_SECONDS
    while time.monotonic() < deadline:
        for rank, worker in enumerate(workers, 1):
            if status := worker.poll():
                assert worker.stdout
                message = (
                    worker.stdout.read().decode(errors="replace").removeprefix(_READY.decode())
                )
                if status < 0:
                    return Error(f"Worker {rank} died of {signal.Signals(-status).name}. {remedy}")
                return Error(f"Worker {rank} failed. {remedy}\n{message.strip()}".strip())
        time.sleep(0.02)
    return Error(f"The workers have lost contact with one another. {remedy}")


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, however the parent ends
    os._exit(0)


def _work(meeting: str, rank: str, size: str) -> int:
    """Be a worker. The runner and the user's code come on stdin, and errors go to stdout."""
    to_parent = os.dup(1)
    os.dup2(2, 1)  # what a user's task prints must not get there
    try:
        runner_type, code = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        os.write(to_parent, _READY)
        join_run(runner_type, code, _meet(meeting, int(rank), int(size)))
    except RankLost:
        pass
    except Exception as error:
        message = str(error) if isinstance(error, Error) else traceback.format_exc()
        os.write(to_parent, b"\n" + message[-_LONGEST_MESSAGE:].encode())
        return 1
    return 0


if __name__ == "__main__":
    os._exit(_work(*sys.argv[1:]))  # at once: there is nothing to tidy
