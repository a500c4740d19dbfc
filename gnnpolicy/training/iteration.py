"""Iterating to the end of a run. Rank 0 leads: it scores, logs and saves. The others follow."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gnnpolicy.config.usercode import UserCode
from gnnpolicy.deploy.policy import Policy
from gnnpolicy.errors import Error
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.training.ranks import receive_run
from gnnpolicy.training.runner import Runner, Starter
from gnnpolicy.training.runs.checkpoint import decode, encode
from gnnpolicy.training.runs.run import CHECKPOINT, Run, load_networks, open_run, reading
from gnnpolicy.training.runs.writer import RunWriter
from gnnpolicy.training.signals import deferred_stop

Callback = Callable[[Run, dict[str, Any]], bool | None]

log = logging.getLogger("gnnpolicy")


def resumed_runner(
    start: Starter, run: Run, checkpoint: dict[str, Any], code: UserCode, pg: ProcessGroup
) -> Runner:
    """Return a job that continues from a run's checkpoint."""
    bodies, layout = run.policy.bodies, run.policy.layout
    actor, critic = load_networks(run.path, run.config, layout, checkpoint, code)
    run.policy = Policy(actor, run.config, bodies, layout)  # the baseline may share its trunk
    runner = start(run, critic, code, pg)
    with reading(run.path / CHECKPOINT):
        runner.load_state_dict(checkpoint)
    return runner


def run_main(run: Run, runner: Runner, writer: RunWriter, callback: Callback | None) -> None:
    """Work as rank 0 until the run is finished or stopped."""
    config, saved_at = run.config, time.monotonic()
    with deferred_stop() as signals:
        stop = False
        while not stop:
            before = runner.steps
            metrics = runner.iterate() | runner.extra_metrics(before)
            # A search expects some bodies to diverge, and drops them.
            if metrics["diverged"] and not (run.search or any(r["diverged"] for r in run.metrics)):
                log.warning(
                    "A simulation diverged. Such episodes end without reward, and are counted in "
                    "the metrics. If many do, use a smaller timestep or softer servos."
                )
            run.metrics.append(metrics)
            writer.append_metrics(metrics)
            wish = True  # should the callback raise, the work so far is still saved
            try:
                wish = bool(callback and callback(run, metrics) in (False,))
            finally:
                wish = wish or bool(signals) or runner.steps >= config.steps
                due = time.monotonic() - saved_at >= config.checkpoint_seconds
                stop, states = _agree(runner, wish, due)
                if states:
                    runner.save(writer, states)
                    saved_at = time.monotonic()
    if not wish:
        raise Error(
            f"A worker was told to stop, so {run.path} was saved at {runner.steps:,} steps. "
            "Continue it with --resume."
        )


def run_worker(pg: ProcessGroup, start: Starter, code: UserCode) -> Run:
    """Work as another rank for as long as rank 0 does, and return the run as this rank has it."""
    copy, path, finished = receive_run(pg)
    with copy:
        run, checkpoint = open_run(Path(copy.name), code)
        if not finished:
            runner = resumed_runner(start, run, checkpoint, code, pg)
            with closing(runner), deferred_stop() as signals:
                while True:
                    run.metrics.append(runner.iterate())
                    if _agree(runner, bool(signals), False)[0]:
                        break
    run.path = path
    run.policy.bodies = [
        replace(body, file=path.joinpath(*body.file.parts[-2:])) for body in run.policy.bodies
    ]
    return run


def _agree(runner: Runner, stop: bool, save: bool) -> tuple[bool, list[dict[str, Any]]]:
    """Return whether any rank would stop and, on rank 0 when it must save, each rank's state."""
    stop, save = (runner.pg.sum(torch.tensor([int(stop), int(save)])) > 0).tolist()
    states = runner.pg.gather(encode(runner.own_state())) if stop or save else []
    return stop, [decode(state) for state in states]
