"""Create or reopen a run, start the other ranks, and hand it to a runner."""

import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from gnnpolicy.config.usercode import USER_PREFIX, name_of
from gnnpolicy.errors import Error
from gnnpolicy.runs.opening import open_run
from gnnpolicy.runs.run import CHECKPOINT, Run, reading
from gnnpolicy.runs.writer import RunWriter, holds_run, new_folder
from gnnpolicy.training.parallel.ranks import join_run, launched_group, send_run
from gnnpolicy.training.parallel.workers import local_group
from gnnpolicy.training.plan import Request
from gnnpolicy.training.resuming import continued
from gnnpolicy.training.runner import Callback, RunnerType
from gnnpolicy.training.tensorboard import logging_before

log = logging.getLogger("gnnpolicy")


def launch(
    runner_type: RunnerType,
    request: Request,
    plan: Callable[[Request, Path], Run],
    check_same: Callable[[Request, Run], None],
    callback: Callback | None,
    tensorboard: bool,
) -> Run:
    """Carry out a request on this rank. `plan` makes a new run; `check_same` checks an old one."""
    code = request.code
    pg = launched_group()
    if pg.size > 1 and request.given.get("workers", 0) not in (0, pg.size):
        raise Error(f"torchrun has started {pg.size} ranks. Leave --workers out.")
    if pg.rank != 0:
        return join_run(runner_type, code, pg)
    with ExitStack() as stack:
        if tensorboard:
            callback = stack.enter_context(logging_before(callback))
        run, checkpoint, writer = stack.enter_context(_opened(request, plan, check_same))
        if checkpoint and checkpoint["steps"] >= run.config.steps:
            log.info("%s has already trained for %d steps.", run.path, checkpoint["steps"])
            send_run(pg, run, finished=True)
            return run
        if pg.size == 1:
            pg = stack.enter_context(local_group(run, runner_type, code))
        runner = stack.enter_context(closing(runner_type(run, code, pg)))
        if checkpoint:
            with reading(run.path / CHECKPOINT):
                runner.load_state_dict(checkpoint)
        writer.write_start(run)
        if not checkpoint:
            runner.save(writer, [])
            writer.write_manifest(run)
        send_run(pg, run, finished=False)
        if pg.size > 1:
            log.debug("%d workers share the simulations.", pg.size)
        runner.run_main(writer, callback)
    return run


@contextmanager
def _opened(
    request: Request,
    plan: Callable[[Request, Path], Run],
    check_same: Callable[[Request, Run], None],
) -> Iterator[tuple[Run, dict[str, Any] | None, RunWriter]]:
    """Yield the run, its checkpoint unless it is new, and the writer that has locked its folder."""
    path = _folder(request)
    numbered = request.out is None and not request.resume
    checkpoint = None
    with ExitStack() as stack:
        with tempfile.TemporaryDirectory() as scratch:
            # Planning comes first, so that a mistake leaves no folder behind.
            run = plan(request, Path(scratch)) if numbered or _is_new(path, request) else None
            if numbered:
                path = new_folder(path)
            writer = stack.enter_context(closing(RunWriter(path)))
            if run and _is_new(path, request):  # another process may have made it meanwhile
                writer.move_in(run)
            else:
                run, checkpoint = open_run(path, request.code)
                check_same(request, run)
                run.config = continued(run, request)
                run.policy.config = run.config
        yield run, checkpoint, writer


def _folder(request: Request) -> Path:
    """Return `out`, or else `runs/` and the name of what is trained."""
    if request.out is not None:
        return Path(request.out).expanduser()
    source = request.sources[0] if request.sources else "run"
    if request.code.space is not None:
        name = name_of(source).removeprefix(USER_PREFIX)
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source)
    else:
        name = getattr(source, "name", "run")
    return Path("runs", re.sub(r"[^\w-]+", "_", Path(name).stem) or "run")


def _is_new(path: Path, request: Request) -> bool:
    """Whether the folder holds no run. One that does is refused, unless it is to be resumed."""
    exists = holds_run(path)
    if exists and not request.resume:
        raise Error(f"The run {path} exists. Continue it with --resume, or choose another --out.")
    return not exists
