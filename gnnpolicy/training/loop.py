"""The `train` function: open or create the run, gather the team, and set it going."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from gnnpolicy import settings
from gnnpolicy.bodies.loading import BodySource, expand
from gnnpolicy.errors import Error
from gnnpolicy.learning.team import Team
from gnnpolicy.learning.trainer import Trainer
from gnnpolicy.policy import Policy
from gnnpolicy.runs.run import Run, open_run
from gnnpolicy.runs.writer import RunWriter, holds_run
from gnnpolicy.tasks.choice import TaskChoice, find_task, from_caller
from gnnpolicy.tasks.task import Task
from gnnpolicy.training.iteration import Callback, follow, lead, new_trainer, resumed_trainer
from gnnpolicy.training.plan import Plan, default_folder, plan_new, plan_resumed
from gnnpolicy.training.ranks import launched_team, send_run
from gnnpolicy.training.workers import local_team

PathLike = str | os.PathLike[str]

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
    workers: int | None = None,
    device: str | None = None,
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
        threads: CPU threads, which the workers share. By default, one per core.
        workers: processes that train together. By default, as many as pay on this machine.
            Under torchrun, its ranks are the workers, and only rank 0 writes and calls back.
        device: `cpu` or `cuda`, for the networks.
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
        workers=workers,
        device=device,
    )
    chosen = from_caller(task or given.get("task.name"))
    team = launched_team()
    if team.size > 1 and given.get("workers", 0) not in (0, team.size):
        raise Error(f"torchrun has started {team.size} ranks. Leave --workers out.")
    if team.rank:
        return follow(team, chosen)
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

    with RunWriter(path) as writer, ExitStack() as stack:
        if plan and not holds_run(path):
            if team.size == 1:
                team = stack.enter_context(local_team(plan.config, chosen))
            run, trainer = _create(writer, plan, chosen, team)
        elif not resume:
            raise exists
        else:
            run, checkpoint = open_run(path)
            continued = plan_resumed(run, sources, given, start)
            if checkpoint["steps"] >= continued.steps:
                log.info("%s has already trained for %d steps.", path, checkpoint["steps"])
                send_run(team, run, finished=True)
                return run
            run.config = run.policy.config = continued
            if team.size == 1:
                team = stack.enter_context(local_team(continued, chosen))
            trainer = resumed_trainer(run, checkpoint, chosen, team)
            writer.write_start(continued, run.metrics)
        send_run(team, run, finished=False)
        _describe(trainer)
        lead(run, trainer, writer, _watched(run.policy, trainer, chosen), callback)
    return run


def _create(
    writer: RunWriter, plan: Plan, chosen: type[Task] | None, team: Team
) -> tuple[Run, Trainer]:
    policy = Policy(plan.actor, plan.config, writer.write_bodies(plan.tasks), plan.layout)
    trainer = new_trainer(policy, plan.critic, chosen, team)
    if plan.init:
        trainer.learner.ease_in()
    writer.write_start(plan.config, [])
    writer.write_checkpoint(trainer.state_dict())
    run = Run(writer.path, plan.config, policy, [], plan.init)
    writer.write_manifest(run)
    return run, trainer


def _describe(trainer: Trainer) -> None:
    for task in trainer.tasks:
        log.info("%s: task %s, an action every %g s.", task.body.name, task.name, task.dt)
        for note in task.body.notes:
            log.info("%s: %s", task.body.name, note)
    if trainer.team.size > 1:
        log.info("%d workers share %d simulations.", trainer.team.size, trainer.share.total_sims)


def _watched(policy: Policy, trainer: Trainer, chosen: type[Task] | None) -> list[Task]:
    """Return the tasks to score as training goes."""
    config = policy.config
    chosen = chosen or find_task(config.task.name)
    named = [policy.task_on(body, chosen) for body in expand(config.eval.bodies)]
    return named or (list(trainer.tasks) if config.eval.every else [])
