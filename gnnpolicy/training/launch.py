"""Open or create a run, gather the team, and set its job going."""

import logging
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from gnnpolicy.config.schema import Config
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.deploy.policy import Policy
from gnnpolicy.errors import Error
from gnnpolicy.output import PathLike
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.training.iteration import Callback, resumed_runner, run_main, run_worker
from gnnpolicy.training.plan import Plan
from gnnpolicy.training.ranks import launched_group, send_run
from gnnpolicy.training.runner import Runner, Starter
from gnnpolicy.training.runs.run import Run, Search, open_run
from gnnpolicy.training.runs.writer import RunWriter, holds_run
from gnnpolicy.training.tensorboard import TensorBoard
from gnnpolicy.training.workers import local_group

log = logging.getLogger("gnnpolicy")


@dataclass(frozen=True)
class Request:
    """A call of `train` or `evolve`."""

    start: Starter
    code: UserCode
    plan_new: Callable[[Path], Plan]
    """Gets a scratch folder to store the bodies in."""
    plan_resumed: Callable[[Run], Config]
    workers: int
    """As the caller gave them, or 0."""
    tensorboard: bool


def run_folder(out: PathLike | None, subject: object, resume: bool) -> Path:
    """Return `out`; else `runs/<subject>`, numbered if that is taken and not to be resumed."""
    if out is not None:
        return Path(out).expanduser()
    name = subject if isinstance(subject, str | os.PathLike) else getattr(subject, "name", "run")
    stem = re.sub(r"[^\w-]+", "_", Path(name).stem) or "run"
    paths = (Path("runs") / (stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(path for path in paths if resume or not path.exists())


def launch(request: Request, path: Path, resume: bool, callback: Callback | None) -> Run:
    """Carry out a request, on whichever rank this is."""
    start, code, launched = request.start, request.code, launched_group()
    if launched.size > 1 and request.workers not in (0, launched.size):
        raise Error(f"torchrun has started {launched.size} ranks. Leave --workers out.")
    if launched.rank:
        return run_worker(launched, start, code)
    exists = Error(f"The run {path} exists. Continue it with --resume, or choose another --out.")
    if holds_run(path) and not resume:
        raise exists

    with ExitStack() as stack:

        def gather(config: Config, environment: str) -> ProcessGroup:
            if launched.size > 1:
                return launched
            # An environment may hold a port, a device or a licence, which workers would fight over.
            return stack.enter_context(local_group(config, start, code, alone=bool(environment)))

        board = stack.enter_context(closing(TensorBoard(path))) if request.tensorboard else None
        scratch = tempfile.TemporaryDirectory()
        stack.callback(scratch.cleanup)
        plan = None if holds_run(path) else request.plan_new(Path(scratch.name))
        writer = stack.enter_context(RunWriter(path))
        if plan and not holds_run(path):
            run, runner = _create(
                writer, plan, request, gather(plan.config, plan.layout.environment)
            )
        elif not resume:
            raise exists
        else:
            run, checkpoint = open_run(path, code)
            config = request.plan_resumed(run)
            if checkpoint["steps"] >= config.steps:
                log.info("%s has already trained for %d steps.", path, checkpoint["steps"])
                send_run(launched, run, finished=True)
                return run
            run.config = config
            pg = gather(config, run.policy.layout.environment)
            runner = resumed_runner(start, run, checkpoint, code, pg)
            writer.write_start(config, run.metrics)
        stack.enter_context(closing(runner))
        scratch.cleanup()
        send_run(runner.pg, run, finished=False)
        if runner.pg.size > 1:
            log.info("%d workers share the simulations.", runner.pg.size)
        run_main(run, runner, writer, board.before(callback) if board else callback)
    return run


def _create(
    writer: RunWriter, plan: Plan, request: Request, pg: ProcessGroup
) -> tuple[Run, Runner]:
    bodies = writer.write_bodies(plan.bodies)
    policy = Policy(plan.actor, plan.config, bodies, plan.layout)
    search = Search(plan.space, plan.fitness, bodies) if plan.space else None
    run = Run(writer.path, plan.config, policy, [], plan.init, search)
    runner = request.start(run, plan.critic, request.code, pg)
    writer.write_start(plan.config, [])
    runner.save(writer, [])
    writer.write_manifest(run)
    for note in plan.notes:
        log.info("%s", note)
    return run, runner
