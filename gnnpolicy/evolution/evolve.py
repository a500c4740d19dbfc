"""The `evolve` function."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gnnpolicy.config import settings, usercode
from gnnpolicy.config.schema import ROBOT, SHARING, SPACES, Config
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.errors import Error, suggest
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.codesign import designs
from gnnpolicy.evolution.codesign.objectives import checked
from gnnpolicy.evolution.codesign.stages import CodesignRunner
from gnnpolicy.evolution.runner import SearchRunner
from gnnpolicy.evolution.selection.truncation import MOST_FAILURES, broken_space
from gnnpolicy.evolution.spaces.catalogue import open_space
from gnnpolicy.evolution.spaces.robot import RobotSpace
from gnnpolicy.evolution.spaces.space import Space, as_json, space_name
from gnnpolicy.evolution.spaces.variations import DesignSpace, LimbSpace, pack
from gnnpolicy.output import PathLike
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.robots.design.design import Design
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.runs.run import PolicySource, Run, Search
from gnnpolicy.tasks.choice import TaskChoice
from gnnpolicy.tasks.gait import obstacle
from gnnpolicy.tasks.general import RunTask, Walk
from gnnpolicy.training import defaults
from gnnpolicy.training.launch import launch
from gnnpolicy.training.plan import Request, name_task, plan_bodies
from gnnpolicy.training.resuming import REMEDY, check_same_body
from gnnpolicy.training.runner import Callback, Runner

log = logging.getLogger("gnnpolicy")
_FOR_TRAIN = (
    "learner.averaging",
    "eval.",
    "learner.collect",
    "learner.bodies",
    "learner.stay",
    "learner.curiosity",
)
_FOR_ROBOTS = ("search.scale", "search.mass_budget", "search.motor_budget")
_FOR_CODESIGN = ("search.objectives", "search.cruise", "search.design.")
_LIMITS = ("body.servo.torque", "body.servo.speed")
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
    init: PolicySource | None = None,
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
            `return_mean`, `length`, `distance`, `speed` and `mass`, and for a robot also `energy`,
            `cost_of_transport` and `peak_torques`. Or `file.py:name`.
        steps: every simulated step, screening and the final included.
        callback: called as `callback(run, metrics)` after each generation. `False` saves and stops.

    The other keywords are those of `train`.
    """
    given = settings.gather(preset, config, locals() | {"search.method": method})
    if given.get("search.objectives"):
        given["search.objectives"] = checked(given["search.objectives"], fitness is not None)
    if fitness is not None and not callable(usercode.find(fitness)):
        raise Error(
            f"A fitness is a function of (genome, result) or file.py:name, not {fitness!r}."
        )
    own = space if space_name(space).startswith(usercode.USER_PREFIX) else None
    code = UserCode(name_task(task, given), layer, space=own, fitness=fitness)
    request = Request([space], given, code, init or None, out, resume)
    return launch(_runner, request, _plan, _reopen, callback, tensorboard)


def _runner(run: Run, code: UserCode, pg: ProcessGroup) -> Runner:
    """Only a search that ends by comparing a robot with its original has objectives."""
    return (CodesignRunner if run.config.search.objectives else SearchRunner)(run, code, pg)


def _plan(request: Request, scratch: Path) -> Run:
    [source], given, code = request.sources, request.given, request.code
    name = space_name(source)
    settings.refuse_idle(given, _FOR_TRAIN, "a search")
    if name == ROBOT:
        settings.refuse_idle(given, ("search.limbs",), "a robot's variations")
        if isinstance(source, str) and source.isalpha() and not Path(source).exists():
            raise Error(f"'{source}' is no design space or robot. {suggest(source, SPACES)}")
    else:
        others = () if name in SPACES else (*_FOR_OURS, "search.limbs")
        settings.refuse_idle(given, _FOR_ROBOTS + others, f"the space {name}")
    config = defaults.complete(given, {}, {}, name)
    if name == ROBOT and config.search.method in SHARING and config.search.prune == "off":
        return _plan_codesign(request, scratch)
    plain = "a search with a predictor, or with a controller for each body"
    settings.refuse_idle(given, _FOR_CODESIGN, plain if name == ROBOT else f"the space {name}")
    space = open_space(name, code.space, lambda: resolve(source, config.body), config.search)
    first = source if name == ROBOT else _first_body(space, config)
    run = plan_bodies(replace(request, sources=[first]), scratch, name)
    run.search = Search(name, usercode.name_of(code.fitness), list(run.policy.bodies))
    for note in space.notes if isinstance(space, RobotSpace) else ():
        log.info("%s", note)
    return run


def _plan_codesign(request: Request, scratch: Path) -> Run:
    [source], fitness = request.sources, request.code.fitness
    run = plan_bodies(replace(request, given=defaults.CODESIGN | request.given), scratch, ROBOT)
    [origin], config = run.policy.bodies, run.config
    body, commanded = resolve(source, config.body), origin.task == Walk.name
    # The return of `run` is speed over the robot's own height, which a smaller robot would win.
    travels = origin.task in (Walk.name, RunTask.name)
    usual = "fitness" if fitness else "speed" if travels else "return"
    objectives = config.search.objectives or (usual,)
    if "fitness" in objectives and not fitness:
        raise Error("The objective 'fitness' is your own function. Give --fitness file.py:name.")
    if not body.stands and (asked := {"energy", "payload"}.intersection(objectives)):
        raise Error(
            f"The objective '{min(asked)}' is for a robot that travels on a floor, and {body.name} "
            "does not. Use return, or give a --fitness."
        )
    if not commanded:
        settings.refuse_idle(request.given, ("search.cruise",), f"the task {origin.task}")
    config = replace(config, search=replace(config.search, objectives=objectives))
    run.search = Search(ROBOT, usercode.name_of(fitness), [origin])
    if LimbSpace.suits(body, config.search):
        subject = "a robot whose topology is free" if body.legs else "a robot without legs"
        settings.refuse_idle(request.given, ("search.design.",), subject)
        notes = LimbSpace(body, config.search).notes
    else:
        space = DesignSpace(Design(body, config.body, config.search), body.name)
        run.search.archive, notes = pack(space), space.notes
        # A design's file has its own limits, which `eval` and `--init` must not overwrite.
        config = settings.apply(config, dict.fromkeys(_LIMITS, 0.0))
    run.config = run.policy.config = config
    if not run.init and not body.origin.task and not obstacle(body):
        log.info("Tip: with --init locomotion, every design walks from its first step.")
    for note in notes:
        log.info("%s", note)
    return run


def _first_body(space: Space, config: Config) -> Any:
    """Return any body of the space, which settles the task and the control period."""
    cache, rng = BodyCache(space, config, None), np.random.default_rng(config.seed)
    for _ in range(MOST_FAILURES):
        genome = as_json(space.sample(rng))
        if not (flaw := cache.flaw(genome)):
            return reshape.editable(cache.body_of(genome))
    raise broken_space(flaw)


def _reopen(request: Request, run: Run) -> None:
    """Vet a stored search. Its designs are restored here, since a finished one gets no runner."""
    _check_same_search(request, run)
    designs.restore(run)


def _check_same_search(request: Request, run: Run) -> None:
    [source], search, fitness = request.sources, run.search, request.code.fitness
    if not search:
        raise Error(f"The run {run.path} is not a search. Continue it with train.")
    if search.space != space_name(source):
        raise Error(f"The run {run.path} searches another space, {search.space}. {REMEDY}")
    if search.fitness and fitness is None:
        raise usercode.not_stored("fitness", search.fitness, "--fitness file.py:{0}")
    if search.fitness != usercode.name_of(fitness):
        raise Error(f"The run {run.path} has another fitness. {REMEDY}")
    if search.space == ROBOT:
        [origin] = search.origins
        if run.config.search.objectives:  # the limits that it began with are kept by the original
            began = settings.of(origin.config, "body.")
            limits = {key: request.given.pop(key) for key in _LIMITS if key in request.given}
            settings.refuse_changes(began, limits, f"The run {run.path}", REMEDY)
            run = replace(run, config=replace(run.config, body=origin.config))
        check_same_body(run, source, origin)
