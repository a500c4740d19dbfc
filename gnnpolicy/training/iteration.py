"""Iterating to the end of a run. Rank 0 leads: it scores, logs and saves. The others follow."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gnnpolicy.errors import Error
from gnnpolicy.learning.team import Team
from gnnpolicy.policy import Policy
from gnnpolicy.runs.checkpoint import decode, encode
from gnnpolicy.runs.run import CHECKPOINT, Run, load_networks, open_run, reading
from gnnpolicy.runs.writer import RunWriter
from gnnpolicy.training.job import Job, Starter
from gnnpolicy.training.ranks import receive_run
from gnnpolicy.training.signals import deferred_stop
from gnnpolicy.usercode import UserCode

Callback = Callable[[Run, dict[str, Any]], bool | None]

log = logging.getLogger("gnnpolicy")


def resumed_job(
    start: Starter, run: Run, checkpoint: dict[str, Any], code: UserCode, team: Team
) -> Job:
    """Return a job that continues from a run's checkpoint."""
    bodies, layout = run.policy.bodies, run.policy.layout
    actor, critic = load_networks(run.path, run.config, layout, checkpoint, code)
    run.policy = Policy(actor, run.config, bodies, layout)  # the baseline may share its trunk
    job = start(run, critic, code, team)
    with reading(run.path / CHECKPOINT):
        job.load_state_dict(checkpoint)
    return job


def lead(run: Run, job: Job, writer: RunWriter, callback: Callback | None) -> None:
    """Work as rank 0 until the run is finished or stopped."""
    config, saved_at = run.config, time.monotonic()
    with deferred_stop() as signals:
        stop = False
        while not stop:
            before = job.steps
            metrics = job.iterate() | job.extra_metrics(before)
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
                wish = wish or bool(signals) or job.steps >= config.steps
                due = time.monotonic() - saved_at >= config.checkpoint_seconds
                stop, states = _agree(job, wish, due)
                if states:
                    job.save(writer, states)
                    saved_at = time.monotonic()
    if not wish:
        raise Error(
            f"A worker was told to stop, so {run.path} was saved at {job.steps:,} steps. "
            "Continue it with --resume."
        )


def follow(team: Team, start: Starter, code: UserCode) -> Run:
    """Work as another rank for as long as rank 0 does, and return the run as this rank has it."""
    copy, path, finished = receive_run(team)
    with copy:
        run, checkpoint = open_run(Path(copy.name), code)
        if not finished:
            job = resumed_job(start, run, checkpoint, code, team)
            with closing(job), deferred_stop() as signals:
                while True:
                    run.metrics.append(job.iterate())
                    if _agree(job, bool(signals), False)[0]:
                        break
    run.path = path
    run.policy.bodies = [
        replace(body, file=path.joinpath(*body.file.parts[-2:])) for body in run.policy.bodies
    ]
    return run


def _agree(job: Job, stop: bool, save: bool) -> tuple[bool, list[dict[str, Any]]]:
    """Return whether any rank would stop and, on rank 0 when it must save, each rank's state."""
    stop, save = (job.team.sum(torch.tensor([int(stop), int(save)])) > 0).tolist()
    states = job.team.gather(encode(job.own_state())) if stop or save else []
    return stop, [decode(state) for state in states]
