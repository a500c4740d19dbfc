"""Iterating to the end of a run. Rank 0 leads: it scores, logs and saves. The others follow."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gnnpolicy.errors import Error
from gnnpolicy.evaluation import score
from gnnpolicy.learning.team import Team
from gnnpolicy.learning.trainer import Trainer, distinct
from gnnpolicy.networks.contract import Critic
from gnnpolicy.networks.factory import make_networks
from gnnpolicy.policy import Policy
from gnnpolicy.processors import core_count
from gnnpolicy.runs.checkpoint import decode, encode
from gnnpolicy.runs.run import BODIES, CHECKPOINT, Run, open_run, reading
from gnnpolicy.runs.writer import RunWriter
from gnnpolicy.tasks.choice import find_task
from gnnpolicy.tasks.task import Task
from gnnpolicy.training.ranks import receive_run
from gnnpolicy.training.signals import deferred_stop

Callback = Callable[[Run, dict[str, Any]], bool | None]

DEFAULT_EVAL_EVERY = 100_000
log = logging.getLogger("gnnpolicy")


def new_trainer(policy: Policy, critic: Critic, chosen: type[Task] | None, team: Team) -> Trainer:
    """Return a trainer on a policy's stored bodies."""
    chosen = chosen or find_task(policy.config.task.name)
    # Storing a body rounds its numbers, so even a new run trains on the stored copies.
    tasks = [policy.task_on(body, chosen, body.dt) for body in policy.bodies]
    return Trainer(tasks, policy.actor, critic, policy.config, team)


def resumed_trainer(
    run: Run, checkpoint: dict[str, Any], chosen: type[Task] | None, team: Team
) -> Trainer:
    """Return a trainer that continues from a run's checkpoint."""
    _, critic = make_networks(run.config.network, run.policy.layout, run.config.seed)
    trainer = new_trainer(run.policy, critic, chosen, team)
    with reading(run.path / CHECKPOINT):
        trainer.load_state_dict(checkpoint)
    return trainer


def lead(
    run: Run, trainer: Trainer, writer: RunWriter, watched: list[Task], callback: Callback | None
) -> None:
    """Train as rank 0 until the run is finished or stopped."""
    config = run.config
    every = config.eval.every or DEFAULT_EVAL_EVERY
    saved_at = time.monotonic()
    with deferred_stop() as signals:
        stop = False
        while not stop:
            before = trainer.steps
            metrics = trainer.iterate()
            finished = trainer.steps >= config.steps
            if finished or trainer.steps // every > before // every:
                metrics |= _scores(run.policy, watched)
            if metrics["diverged"] and not any(row["diverged"] for row in run.metrics):
                log.warning(
                    "A simulation diverged. Such episodes end without reward, and are counted in "
                    "the metrics. If many do, use a smaller timestep or softer servos."
                )
            run.metrics.append(metrics)
            writer.append_metrics(metrics)
            wish = True  # should the callback raise, the work so far is still saved
            try:
                wish = bool(callback and callback(run, metrics) in (False,)) or finished
            finally:
                wish, due = wish or bool(signals), time.monotonic() - saved_at
                stop, states = _agree(trainer, wish, due >= config.checkpoint_seconds)
                if states:
                    writer.write_checkpoint(trainer.state_dict(states))
                    saved_at = time.monotonic()
    if not wish:
        raise Error(
            f"A worker was told to stop, so {run.path} was saved at {trainer.steps:,} steps. "
            "Continue it with --resume."
        )


def follow(team: Team, chosen: type[Task] | None) -> Run:
    """Train as another rank for as long as rank 0 does, and return the run as this rank has it."""
    copy, job = receive_run(team)
    with copy:
        run, checkpoint = open_run(Path(copy.name))
        trainer = None if job["finished"] else resumed_trainer(run, checkpoint, chosen, team)
    run.path = Path(job["path"])
    run.policy.bodies = [
        replace(b, file=run.path / BODIES / b.file.name) for b in run.policy.bodies
    ]
    with deferred_stop() as signals:
        while trainer:
            run.metrics.append(trainer.iterate())
            if _agree(trainer, bool(signals), False)[0]:
                break
    return run


def _agree(trainer: Trainer, stop: bool, save: bool) -> tuple[bool, list[dict[str, Any]]]:
    """Return whether any rank would stop and, on rank 0 when it must save, each rank's state."""
    stop, save = (trainer.team.sum(torch.tensor([int(stop), int(save)])) > 0).tolist()
    states = trainer.team.gather(encode(trainer.own_state())) if stop or save else []
    return stop, [decode(state) for state in states]


def _scores(policy: Policy, tasks: Sequence[Task]) -> dict[str, float]:
    config = policy.config
    threads = config.threads or core_count()
    rows = [score(policy, task, config.eval.episodes, config.seed, threads) for task in tasks]
    names = distinct([row["body"] for row in rows])
    return {f"eval/{name}": row["return_mean"] for name, row in zip(names, rows, strict=True)}
