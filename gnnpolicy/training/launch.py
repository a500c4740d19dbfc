"""Create or reopen a run, start the other ranks, and hand it to a runner."""

import logging
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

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
    """Carry out a request on this rank. `plan` makes a new run; `check_same` vets a stored one."""
    code, pg = request.code, launched_group()
    if pg.size > 1 and request.given.get("workers", 0) not in (0, pg.size):
        raise Error(f"torchrun has started {pg.size} ranks. Leave --workers out.")
    if pg.rank:
        return join_run(runner_type, code, pg)
    with ExitStack() as stack:
        callback = stack.enter_context(logging_before(callback)) if tensorboard else callback
        path, checkpoint = _folder(request), None
        numbered = request.out is None and not request.resume
        with tempfile.TemporaryDirectory() as scratch:
            # Planning comes first, so that a mistake leaves no folder behind.
            run = plan(request, Path(scratch)) if numbered or _is_new(path, request) else None
            path = new_folder(path) if numbered else path
            writer = stack.enter_context(closing(RunWriter(path)))
            if run and _is_new(path, request):  # another process may have made it meanwhile
                writer.move_in(run)
            else:
                run, checkpoint = open_run(path, code)
                check_same(request, run)
                run.config = run.policy.config = continued(run, request)
        if checkpoint and checkpoint["steps"] >= run.config.steps:
            log.info("%s has already trained for %d steps.", path, checkpoint["steps"])
            send_run(pg, run, finished=True)
            return run
        if pg.size == 1:
            pg = stack.enter_context(local_group(run, runner_type, code))
        runner = stack.enter_context(closing(runner_type(run, code, pg)))
        if checkpoint:
            with reading(path / CHECKPOINT):
                runner.load_state_dict(checkpoint)
        writer.write_start(run)
        if not checkpoint:
            runner.save(writer, [])
            writer.write_manifest(run)
        send_run(pg, run, finished=False)
        if pg.size > 1:
            log.info("%d workers share the simulations.", pg.size)
        runner.run_main(writer, callback)
    return run


def _folder(request: Request) -> Path:
    """Return `out`, or else `runs/` and the name of what is trained."""
    if request.out is not None:
        return Path(request.out).expanduser()
    first = request.sources[0] if request.sources else "run"
    name = first if isinstance(first, str | os.PathLike) else getattr(first, "name", "run")
    name = name if request.code.space is None else name_of(first).removeprefix(USER_PREFIX)
    return Path("runs", re.sub(r"[^\w-]+", "_", Path(name).stem) or "run")


def _is_new(path: Path, request: Request) -> bool:
    if (exists := holds_run(path)) and not request.resume:
        raise Error(f"The run {path} exists. Continue it with --resume, or choose another --out.")
    return not exists
