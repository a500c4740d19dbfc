"""The `train` function: open or create the run, then iterate, log and save."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from gnnpolicy import settings
from gnnpolicy.bodies.loading import BodySource, expand
from gnnpolicy.config import Config
from gnnpolicy.errors import Error
from gnnpolicy.evaluation import score
from gnnpolicy.learning.trainer import Trainer, distinct
from gnnpolicy.networks.contract import Critic
from gnnpolicy.networks.factory import make_networks
from gnnpolicy.policy import Policy
from gnnpolicy.runs.run import CHECKPOINT, Run, open_run, reading
from gnnpolicy.runs.writer import RunWriter, holds_run
from gnnpolicy.tasks.choice import TaskChoice, find_task, from_caller
from gnnpolicy.tasks.task import Task
from gnnpolicy.training.plan import Plan, default_folder, plan_new, plan_resumed
from gnnpolicy.training.signals import deferred_stop

Callback = Callable[[Run, dict[str, Any]], bool | None]
PathLike = str | os.PathLike[str]

DEFAULT_EVAL_EVERY = 100_000
log = logging.getLogger("gnnpolicy")


def train(
    bodies: BodySource | Iterable[BodySource] = (),
    *,
    task: TaskChoice = None,
    steps: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    init: Run | PathLike | None = None,
    resume: bool = False,
    preset: str | None = None,
    config: settings.ConfigSource = None,
    sensors: str | None = None,
    checkpoint_seconds: float | None = None,
    threads: int | None = None,
    callback: Callback | None = None,
) -> Run:
    """Train one policy on one body or several, and return the run.

    Args:
        bodies: paths, folders, names, `Body` or `MjSpec` objects. A resumed run needs none.
        task: a name, a `Task` subclass or `file.py:name`. By default a named body's own,
            else `run`, or `reach` for a fixed robot.
        steps: control steps in all, over every body, rounded up to a whole rollout.
        seed: of every random number.
        out: the run's folder. By default, a new one under `runs/`.
        init: a run, or its folder, whose weights to start from.
        resume: start a missing run, continue an unfinished one, and return a finished one.
        preset: `default` or `mlp`.
        config: a TOML path or a nested dict of settings. It beats the preset; keywords beat it.
        sensors: `full`, or `onboard` for only what joint encoders and an IMU can tell.
        checkpoint_seconds: seconds between checkpoints.
        threads: CPU threads. By default, one per core.
        callback: called as `callback(run, metrics)` after each update. `False` saves and stops.
    """
    given = settings.gather(
        preset,
        config,
        sensors=sensors,
        steps=steps,
        seed=seed,
        checkpoint_seconds=checkpoint_seconds,
        threads=threads,
    )
    chosen = from_caller(task or given.get("task.name"))
    if task or "task.name" in given:
        given["task.name"] = chosen.name if chosen else "auto"
    sources = expand(bodies)
    path = default_folder(sources, resume) if out is None else Path(out).expanduser()
    start = init.path if isinstance(init, Run) else Path(init).expanduser() if init else None
    exists = Error(f"The run {path} exists. Continue it with --resume, or choose another --out.")
    plan = None
    if not holds_run(path):
        plan = plan_new(sources, chosen, given, start)
    elif not resume:
        raise exists

    with RunWriter(path) as writer:
        if plan and not holds_run(path):
            run, trainer, watched = _create(writer, plan, chosen)
        elif not resume:
            raise exists
        else:
            run, checkpoint = open_run(path)
            continued = plan_resumed(run, sources, given, start)
            if checkpoint["steps"] >= continued.steps:
                log.info("%s has already trained for %d steps.", path, checkpoint["steps"])
                return run
            trainer, watched = _reopen(writer, run, continued, checkpoint, chosen)
        _iterate(run, trainer, writer, watched, callback)
    return run


def _create(
    writer: RunWriter, plan: Plan, chosen: type[Task] | None
) -> tuple[Run, Trainer, list[Task]]:
    policy = Policy(plan.actor, plan.config, writer.write_bodies(plan.tasks), plan.layout)
    trainer, watched = _set_up(policy, plan.critic, chosen)
    if plan.init:
        trainer.learner.ease_in()
    writer.write_start(plan.config, [])
    writer.write_checkpoint(trainer.state_dict())
    run = Run(writer.path, plan.config, policy, [], plan.init)
    writer.write_manifest(run)
    return run, trainer, watched


def _reopen(
    writer: RunWriter,
    run: Run,
    config: Config,
    checkpoint: dict[str, Any],
    chosen: type[Task] | None,
) -> tuple[Trainer, list[Task]]:
    run.config = run.policy.config = config
    _, critic = make_networks(config.network, run.policy.layout, config.seed)
    trainer, watched = _set_up(run.policy, critic, chosen)
    with reading(run.path / CHECKPOINT):
        trainer.load_state_dict(checkpoint)
    writer.write_start(config, run.metrics)
    return trainer, watched


def _set_up(
    policy: Policy, critic: Critic, chosen: type[Task] | None
) -> tuple[Trainer, list[Task]]:
    """Return the trainer, and the tasks to score as it goes."""
    config = policy.config
    chosen = chosen or find_task(config.task.name)
    # Storing a body rounds its numbers, so even a new run trains on the stored copies.
    tasks = [policy.task_on(body, chosen, body.dt) for body in policy.bodies]
    for task in tasks:
        log.info("%s: task %s, an action every %g s.", task.body.name, task.name, task.dt)
        for note in task.body.notes:
            log.info("%s: %s", task.body.name, note)
    watched = [policy.task_on(body, chosen) for body in expand(config.eval.bodies)]
    trainer = Trainer(tasks, policy.actor, critic, config)
    return trainer, watched or (tasks if config.eval.every else [])


def _iterate(
    run: Run, trainer: Trainer, writer: RunWriter, watched: list[Task], callback: Callback | None
) -> None:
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
                metrics |= _scores(run.policy, watched, trainer.threads)
            if metrics["diverged"] and not any(row["diverged"] for row in run.metrics):
                log.warning(
                    "A simulation diverged. Such episodes end without reward, and are counted in "
                    "the metrics. If many do, use a smaller timestep or softer servos."
                )
            run.metrics.append(metrics)
            writer.append_metrics(metrics)
            stop = True  # should the callback raise, the work so far is still saved
            try:
                stop = bool(callback and callback(run, metrics) in (False,)) or finished
            finally:
                stop = stop or bool(signals)
                if stop or time.monotonic() - saved_at >= config.checkpoint_seconds:
                    writer.write_checkpoint(trainer.state_dict())
                    saved_at = time.monotonic()


def _scores(policy: Policy, tasks: Sequence[Task], threads: int) -> dict[str, float]:
    config = policy.config
    rows = [score(policy, task, config.eval.episodes, config.seed, threads) for task in tasks]
    names = distinct([row["body"] for row in rows])
    return {f"eval/{name}": row["return_mean"] for name, row in zip(names, rows, strict=True)}
