"""The `train` function."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.errors import Error
from gnnpolicy.output import PathLike
from gnnpolicy.robots.loading import BodySource, expand
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.training.environments import find_environment
from gnnpolicy.training.iteration import Callback
from gnnpolicy.training.launch import Request, launch, run_folder
from gnnpolicy.training.plan import plan_bodies, plan_environment
from gnnpolicy.training.resuming import plan_resumed
from gnnpolicy.training.runner import Training
from gnnpolicy.training.runs.run import Run, RunSource, find_run


def train(
    bodies: BodySource | Iterable[BodySource] | Callable[[], Any] = (),
    *,
    task: TaskChoice = None,
    steps: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    init: RunSource | None = None,
    resume: bool = False,
    preset: str | None = None,
    config: settings.ConfigSource = None,
    layer: Any = None,
    network: Any = None,
    sensors: str | None = None,
    checkpoint_seconds: float | None = None,
    threads: int | None = None,
    workers: int | None = None,
    device: str | None = None,
    tensorboard: bool = False,
    callback: Callback | None = None,
) -> Run:
    """Train one policy on one body or several, or on an environment or a game, and return the run.

    Args:
        bodies: paths, folders, names, `Body` or `MjSpec` objects; or one Gymnasium id, function
            that makes an environment, or `openspiel:GAME`. A resumed run needs none.
        task: a name, a `Task` subclass or `file.py:name`. By default a named body's own,
            else `run`, or `reach` for a fixed robot.
        steps: control steps in all, over every body, rounded up to a whole rollout.
        seed: of every random number.
        out: the run's folder. By default, a new one under `runs/`.
        init: a run, its folder or a shipped policy, whose weights to start from.
        resume: start a missing run, continue an unfinished one, and return a finished one.
        preset: `default`, `mlp`, `nervenet` or `snowflake`.
        config: a TOML path or a nested dict of settings. It beats the preset; keywords beat it.
        layer: `layer(width)` returns a PyG layer to pass the messages. Or `file.py:name`.
        network: a flat network of your own, in place of the MLP. Or `file.py:name`.
        sensors: `full`, or `onboard` for only what joint encoders and an IMU can tell.
        checkpoint_seconds: seconds between checkpoints.
        threads: CPU threads, which the workers share. By default, one per core.
        workers: processes that train together. By default, as many as pay on this machine.
            Under torchrun, its ranks are the workers, and only rank 0 writes and calls back.
        device: `cpu` or `cuda`, for the networks.
        tensorboard: also log the metrics for TensorBoard, inside the run's folder.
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
    settings.refuse_idle(given, ("search.",), "train, being for evolve")
    task = name_task(task, given)
    sources, earlier = expand(bodies), find_run(init) if init else None
    environment = next(filter(None, map(find_environment, sources)), None)
    if environment and len(sources) > 1:
        raise Error(f"An environment trains alone, so name {environment.name} and nothing else.")
    code = UserCode(task, layer, network, environment.source if environment else None)
    request = Request(
        Training,
        code,
        partial(plan_environment, environment, given, code, earlier)
        if environment
        else partial(plan_bodies, sources, given, code, earlier),
        partial(plan_resumed, environment or sources, given, earlier),
        given.get("workers", 0),
        tensorboard,
    )
    return launch(
        request, run_folder(out, sources[0] if sources else "run", resume), resume, callback
    )


def name_task(task: TaskChoice, given: dict[str, Any]) -> TaskChoice:
    """Return the task that the argument or the settings give, and leave only its name in those."""
    task = task or given.get("task.name")
    if task:
        chosen = from_caller(task)
        given["task.name"] = chosen.name if chosen else "auto"
    return task
