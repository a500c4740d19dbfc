"""The `evolve` function."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnnpolicy.config import settings, usercode
from gnnpolicy.config.schema import SPACES, Config
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.errors import Error, suggest
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.schedule import SHARING
from gnnpolicy.evolution.search import Evolving
from gnnpolicy.evolution.selection import MOST_FAILURES, broken_space
from gnnpolicy.evolution.spaces.catalogue import open_space, suited
from gnnpolicy.evolution.spaces.robot import RobotSpace
from gnnpolicy.evolution.spaces.space import ROBOT, Space, as_json, space_name
from gnnpolicy.output import PathLike
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.tasks.choice import TaskChoice
from gnnpolicy.training import resuming
from gnnpolicy.training.iteration import Callback
from gnnpolicy.training.launch import Request, launch, run_folder
from gnnpolicy.training.plan import Plan, plan_bodies
from gnnpolicy.training.runs.run import Run, RunSource, find_run
from gnnpolicy.training.train import name_task

_FOR_TRAIN = ("eval.", "learner.collect", "learner.bodies")
_FOR_ROBOTS = ("search.scale", "search.mass_budget", "search.motor_budget")
_FOR_OURS = ("search.start", "search.topology", "search.symmetry")


def evolve(
    space: Space | BodySource,
    *,
    method: str | None = None,
    fitness: Callable[[Any, dict[str, float]], float] | str | None = None,
    task: TaskChoice = None,
    steps: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    init: RunSource | None = None,
    resume: bool = False,
    preset: str | None = None,
    config: settings.ConfigSource = None,
    layer: Any = None,
    sensors: str | None = None,
    checkpoint_seconds: float | None = None,
    threads: int | None = None,
    workers: int | None = None,
    device: str | None = None,
    tensorboard: bool = False,
    callback: Callback | None = None,
) -> Run:
    """Search for a body and train its policy, and return the run, whose `best` is the winner.

    Args:
        space: a name from `gnnpolicy list`; a robot, whose variations are searched; or a `Space`,
            its class or `file.py:name`.
        method: `shared`, `nge`, `random`, `ess` or `ess-af`.
        fitness: `fitness(genome, result)` is maximised in place of the return. `result` has
            `return_mean`, `length`, `distance`, `speed` and `mass`. Or `file.py:name`.
        steps: every simulated step, screening and the final included.
        callback: called as `callback(run, metrics)` after each generation. `False` saves and stops.

    The other keywords are those of `train`.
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
        **{"search.method": method},
    )
    name, earlier = space_name(space), find_run(init) if init else None
    if fitness is not None and not callable(usercode.find(fitness)):
        raise Error(
            f"A fitness is a function of (genome, result), or file.py:name, not {fitness!r}."
        )
    own = space if name.startswith(usercode.USER_PREFIX) else None
    code = UserCode(name_task(task, given), layer, space=own, fitness=fitness)
    request = Request(
        Evolving,
        code,
        partial(_plan_new, space, given, code, earlier),
        partial(_plan_resumed, space, given, code, earlier),
        given.get("workers", 0),
        tensorboard,
    )
    folder = run_folder(out, space if own is None else name.split(":")[-1], resume)
    return launch(request, folder, resume, callback)


def _plan_new(
    source: Any, given: dict[str, Any], code: UserCode, init: Path | None, scratch: Path
) -> Plan:
    name = space_name(source)
    settings.refuse_idle(given, _FOR_TRAIN, "a search")
    if name == ROBOT:
        settings.refuse_idle(given, ("search.limbs",), "a robot's variations")
        if isinstance(source, str) and source.isalpha() and not Path(source).exists():
            raise Error(f"'{source}' is no design space or robot. {suggest(source, SPACES)}")
    else:
        others = () if name in SPACES else (*_FOR_OURS, "search.limbs")
        settings.refuse_idle(given, _FOR_ROBOTS + others, f"the space {name}")
    defaults = suited(name, given.get("search.method", "shared"))
    config = settings.apply(Config(), defaults | given)
    space = open_space(name, code.space, lambda: resolve(source, config.body), config.search)
    first = source if name == ROBOT else _first_body(space, config)
    plan = plan_bodies([first], given, code, init, scratch, defaults)
    method, network = plan.config.search.method, plan.config.network
    if method in SHARING and "mlp" in (network.kind, network.baseline):
        raise Error(f"The method {method} needs networks that fit every body. Leave --preset out.")
    # Of a body drawn at random, only the note on its task holds for the others.
    notes = plan.notes + space.notes if isinstance(space, RobotSpace) else plan.notes[:1]
    return replace(plan, notes=notes, space=name, fitness=_fitness_name(code))


def _first_body(space: Space, config: Config) -> Any:
    """Return any body of the space, which settles the task and the control period."""
    cache, rng = BodyCache(space, config, None), np.random.default_rng(config.seed)
    for _ in range(MOST_FAILURES):
        genome = as_json(space.sample(rng))
        if not (flaw := cache.flaw(genome)):
            return reshape.editable(cache.task_of(genome).body)
    raise broken_space(flaw)


def _fitness_name(code: UserCode) -> str:
    return "" if code.fitness is None else usercode.name_of(code.fitness)


def _plan_resumed(
    source: Any, given: dict[str, Any], code: UserCode, init: Path | None, run: Run
) -> Config:
    search, remedy = run.search, resuming.REMEDY
    if not search:
        raise Error(f"The run {run.path} is not a search. Continue it with train.")
    if search.space != space_name(source):
        raise Error(f"The run {run.path} searches another space, {search.space}. {remedy}")
    if search.fitness and code.fitness is None:
        raise usercode.not_stored("fitness", search.fitness, "--fitness file.py:{0}")
    if search.fitness != _fitness_name(code):
        raise Error(f"The run {run.path} has another fitness. {remedy}")
    if search.space == ROBOT:
        resuming.check_same_body(run, source, search.origins[0])
    return resuming.continued(run, given, init)
