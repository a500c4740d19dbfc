"""Turning a request into a new search, and checking that it matches a stored one."""

import logging
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from gnnpolicy.config import settings, usercode
from gnnpolicy.config.schema import LEGGED, ROBOT, SHARING, SPACES, Config
from gnnpolicy.config.settings import Settings
from gnnpolicy.errors import Error, suggest
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.codesign import designs
from gnnpolicy.evolution.selection.truncation import MAX_FAILURES, broken_space
from gnnpolicy.evolution.spaces.built_in import open_space
from gnnpolicy.evolution.spaces.legged import LeggedSpace
from gnnpolicy.evolution.spaces.robot import RobotSpace
from gnnpolicy.evolution.spaces.space import Space, as_json, space_name
from gnnpolicy.evolution.spaces.variations import DesignSpace, LimbSpace, pack
from gnnpolicy.policies.leg_kind import obstacle
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.catalogue import (
    SHIPPED_NAME,
    Catalogue,
    parse_catalogue,
    read_catalogue_file,
)
from gnnpolicy.robots.design.design import Design
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.loading import resolve
from gnnpolicy.runs.run import BODIES, Run, Search
from gnnpolicy.tasks.general import RunTask
from gnnpolicy.tasks.terrain.tiles import is_on
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.training import defaults
from gnnpolicy.training.plan import Request, plan_bodies
from gnnpolicy.training.resuming import REMEDY, check_same_body

_TRAIN_SETTINGS = (
    "learner.averaging",
    "eval.",
    "learner.collect",
    "learner.bodies",
    "learner.stay",
    "learner.curiosity",
)
_ROBOT_SETTINGS = ("search.scale", "search.mass_budget", "search.motor_budget")
_CODESIGN_SETTINGS = ("search.objectives", "search.require", "search.cruise", "search.design.")
_BUILT_IN_SPACE_SETTINGS = ("search.start", "search.topology", "search.symmetry", "search.limbs")
_NOT_FOR_LEGGED = (
    *_ROBOT_SETTINGS,
    *_BUILT_IN_SPACE_SETTINGS,
    *(f"search.design.{name}" for name in ("vary", "frozen", "tied", "bounds", "alike", "meshes")),
    "search.design.motor_mass",
    "body.servo.torque",
    "body.servo.speed",
)
_LEGGED: Settings = {
    "search.design.catalogue": SHIPPED_NAME,
    "search.prune": "greedy",
    "search.pool": 2,
    "body.forward": "+x",
    "body.up": "+z",
}
_NO_BUDGETS: Settings = {"search.mass_budget": 10.0, "search.motor_budget": 10.0}
_MOTOR_LIMITS = ("body.servo.torque", "body.servo.speed")
_LINK_GENOME = (
    "A genome then holds each link's factors of length, thickness and strength, in place of named "
    "design parameters, and the winner comes back as MJCF."
)
log = logging.getLogger("gnnpolicy")


def plan_search(request: Request, scratch: Path) -> Run:
    """Return a new search's run, whose first body is stored in `scratch`."""
    [source] = request.sources
    name = space_name(source)
    _refuse_idle_settings(request, name)
    if isinstance(source, str) and name == ROBOT and source.isalpha() and not Path(source).exists():
        raise Error(f"'{source}' is no design space or robot. {suggest(source, SPACES)}")
    if name == LEGGED:
        return _plan_legged(request, scratch)
    config = defaults.before_bodies(request.given, {}, name)
    if name != ROBOT:
        return _plan_space(request, scratch, name, config)
    if config.search.method in SHARING:
        return _plan_codesign(request, scratch)
    return _plan_robot_species(request, scratch, config)


def _refuse_idle_settings(request: Request, name: str) -> None:
    given = request.given
    settings.refuse_idle(given, _TRAIN_SETTINGS, "a search")
    if name == LEGGED:
        settings.refuse_idle(given, _NOT_FOR_LEGGED, f"the space {name}")
        return
    settings.refuse_idle(given, ("search.legs",), f"any space but {LEGGED}")
    if name == ROBOT:
        settings.refuse_idle(given, ("search.limbs",), "a robot's variations")
        return
    settings.refuse_idle(given, _ROBOT_SETTINGS + _CODESIGN_SETTINGS, f"the space {name}")
    if name not in SPACES:
        settings.refuse_idle(given, _BUILT_IN_SPACE_SETTINGS, f"the space {name}")


def _plan_space(request: Request, scratch: Path, name: str, config: Config) -> Run:
    """Plan a search in a built-in space, or in the user's."""
    [source] = request.sources
    space = open_space(
        name, request.code.space, lambda: resolve(source, config.body), config.search
    )
    run = plan_bodies(replace(request, sources=[_first_body(space, config)]), scratch, name)
    run.search = Search(name, usercode.name_of(request.code.fitness), list(run.policy.bodies))
    return run


def _first_body(space: Space, config: Config) -> mujoco.MjSpec:
    """Return any body of the space, which settles the task and the control period."""
    cache = BodyCache(space, config, None)
    rng = np.random.default_rng(config.seed)
    for _ in range(MAX_FAILURES):
        genome = as_json(space.sample(rng))
        reason = cache.invalid_reason(genome)
        if not reason:
            return reshape.editable(cache.body_of(genome))
    raise broken_space(reason)


def _plan_robot_species(request: Request, scratch: Path, config: Config) -> Run:
    """Plan a search on a robot in which each body has a policy of its own."""
    [source] = request.sources
    settings.refuse_idle(
        request.given, _CODESIGN_SETTINGS, "a search with a controller for each body"
    )
    space = RobotSpace(resolve(source, config.body), config.search)
    run = plan_bodies(request, scratch, ROBOT)
    run.search = Search(ROBOT, usercode.name_of(request.code.fitness), list(run.policy.bodies))
    log.warning(
        "--method %s gives each body a controller of its own, and ranks bodies by their return or "
        "your fitness. It does not compare the winner with the original, so there will be no "
        "verdict. %s For a verdict, leave --method out.",
        config.search.method,
        _LINK_GENOME,
    )
    for note in space.notes:
        log.info("%s", note)
    return run


def _plan_legged(request: Request, scratch: Path) -> Run:
    """Plan a search for a whole robot, whose original is the one that a rule of thumb gives."""
    given = defaults.CODESIGN | _LEGGED | request.given
    if given.get("search.method", "shared") not in SHARING:
        raise Error(
            f"In the space {LEGGED}, every child inherits one policy. Leave --method out, or use "
            "random."
        )
    if given.get("search.method") == "random":
        given["search.prune"] = request.given.get("search.prune", "off")
    config = settings.apply(Config(), given | {"body.servo.motors": True})
    source = config.search.design.catalogue or SHIPPED_NAME
    content = read_catalogue_file(source)
    space = LeggedSpace(config.search, config.body, parse_catalogue(content, source))
    given["search.design.catalogue"] = source
    init = request.init or "locomotion"
    sources = [space.build(space.original)]
    run = plan_bodies(replace(request, sources=sources, given=given, init=init), scratch, LEGGED)
    _set_up_comparison(request, run, LEGGED, sources[0])
    assert run.search
    run.search.unsaved_files[designs.CATALOGUE] = content
    return run


def _set_up_comparison(request: Request, run: Run, space: str, body: Body) -> None:
    """Give a new run its search, and its objectives."""
    [origin] = run.policy.bodies
    search = run.config.search
    objectives = search.objectives or (_default_objective(request, origin.task, space),)
    _check_objectives(request, objectives, body, origin.task)
    run.config = replace(run.config, search=replace(search, objectives=objectives))
    run.policy.config = run.config
    run.search = Search(space, usercode.name_of(request.code.fitness), [origin])


def _plan_codesign(request: Request, scratch: Path) -> Run:
    """Plan a search on a robot that ends in a comparison with the original."""
    [source] = request.sources
    scores = {*request.given.get("search.objectives", ()), *request.given.get("search.require", ())}
    # The original's mass is then no limit: the search itself weighs what a design needs.
    budgets = _NO_BUDGETS if scores & {"mass", "price"} else {}
    given = defaults.CODESIGN | budgets | request.given
    run = plan_bodies(replace(request, given=given), scratch, ROBOT)
    body = resolve(source, run.config.body)
    _set_up_comparison(request, run, ROBOT, body)
    assert run.search
    config = run.config

    if LimbSpace.suits(body, config.search):
        subject = "a robot whose topology is free" if body.legs else "a robot without legs"
        settings.refuse_idle(request.given, ("search.design.",), subject)
        notes = LimbSpace(body, config.search).notes
        if body.legs:
            log.warning("--search.topology free lets limbs come and go. %s", _LINK_GENOME)
    else:
        catalogue: Catalogue = ()
        if catalogue_source := config.search.design.catalogue:
            content = read_catalogue_file(catalogue_source)
            catalogue = parse_catalogue(content, catalogue_source)
            run.search.unsaved_files[designs.CATALOGUE] = content
        space = DesignSpace(Design(body, config.body, config.search, catalogue), body.name)
        run.search.unsaved_files[designs.ARCHIVE] = pack(space)
        notes = space.notes
        # A design's file has its own limits, which `eval` and `--init` must not overwrite.
        config = settings.apply(config, dict.fromkeys(_MOTOR_LIMITS, 0.0))
    run.config = config
    run.policy.config = config

    if not run.init and not body.origin.task and not obstacle(body):
        log.info("Tip: with --init locomotion, every design walks from its first step.")
    for note in notes:
        log.info("%s", note)
    return run


def _default_objective(request: Request, task_name: str, space: str) -> str:
    if request.code.fitness:
        return "fitness"
    if space == LEGGED:
        return "mass"
    # The return of `run` is speed over the robot's own height, which a smaller robot would win.
    return "speed" if task_name in (Walk.name, RunTask.name) else "return"


def _check_objectives(
    request: Request, objectives: tuple[str, ...], body: Body, task_name: str
) -> None:
    if "fitness" in objectives and not request.code.fitness:
        raise Error("The objective 'fitness' is your own function. Give --fitness file.py:name.")
    floor_objectives = {"energy", "payload"}.intersection(objectives)
    if floor_objectives and not body.stands:
        raise Error(
            f"The objective '{min(floor_objectives)}' is for a robot that travels on a floor, and "
            f"{body.name} does not. Use return, or give a --fitness."
        )
    if task_name != Walk.name:
        settings.refuse_idle(request.given, ("search.cruise",), f"the task {task_name}")
        if needs_commands := {"payload", "stair"} & request.given.get("search.require", {}).keys():
            raise Error(
                f"A {min(needs_commands)} is required of a robot that follows commands, and the "
                f"task {task_name} has none. Add --init locomotion."
            )
    config = settings.apply(Config(), request.given)
    if "stair" in config.search.require and is_on(config.task.terrain):
        raise Error("Stairs are laid on a level floor. Leave task.terrain out, or the stair.")


def reopen_search(request: Request, run: Run) -> None:
    """Check a stored search. Its designs are restored here, since a finished one gets no runner."""
    _check_same_search(request, run)
    designs.restore(run)


def _check_same_search(request: Request, run: Run) -> None:
    [source] = request.sources
    search = run.search
    fitness = request.code.fitness
    if not search:
        raise Error(f"The run {run.path} is not a search. Continue it with train.")
    if search.space != space_name(source):
        raise Error(f"The run {run.path} searches another space, {search.space}. {REMEDY}")
    if search.fitness and fitness is None:
        raise usercode.not_stored("fitness", search.fitness, "--fitness file.py:{0}")
    if search.fitness != usercode.name_of(fitness):
        raise Error(f"The run {run.path} has another fitness. {REMEDY}")
    _check_same_catalogue(request, run)
    if search.space != ROBOT:
        return
    [origin] = search.origins
    if run.config.search.objectives:
        # Planning cleared the run's motor limits, so compare with those stored with the original.
        first_settings = settings.of(origin.config, "body.")
        limits = {key: request.given.pop(key) for key in _MOTOR_LIMITS if key in request.given}
        settings.refuse_changes(first_settings, limits, f"The run {run.path}", REMEDY)
        run = replace(run, config=replace(run.config, body=origin.config))
    check_same_body(run, source, origin)


def _check_same_catalogue(request: Request, run: Run) -> None:
    """Refuse a catalogue that has been edited. If it is gone, the run has its own copy."""
    source = request.given.get("search.design.catalogue")
    if source == run.config.search.design.catalogue and source and Path(source).is_file():
        copy = run.path / BODIES / designs.CATALOGUE
        if copy.is_file() and copy.read_bytes() != read_catalogue_file(source):
            raise Error(f"The catalogue {source} has changed since {run.path} began. {REMEDY}")
