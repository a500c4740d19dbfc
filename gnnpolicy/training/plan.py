"""Settle what a new run will do, before its folder is made."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from gymnasium import Space

from gnnpolicy.config import settings, usercode
from gnnpolicy.config.schema import ALL_ACTION, ROBOT, Config
from gnnpolicy.config.settings import Settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.gymnasium.external import Environment
from gnnpolicy.envs.joint_graph.user_features import find_features
from gnnpolicy.errors import Error, listed
from gnnpolicy.games.openspiel import Game
from gnnpolicy.games.self_play import side_count
from gnnpolicy.models.baselines.padding import size_of
from gnnpolicy.models.spec import ModelSpec, spec_of
from gnnpolicy.models.user.checks import validate
from gnnpolicy.output import PathLike
from gnnpolicy.policies.checks import check_fits_all, check_objects, settings_for_network
from gnnpolicy.policies.joints.sizing import mlp_padding, with_rows_for
from gnnpolicy.policies.kind import check_actuated
from gnnpolicy.policies.kinds import kind_of, sample_features, task_for
from gnnpolicy.policies.leg_kind import obstacle
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import expand, resolve
from gnnpolicy.robots.notes import Routine
from gnnpolicy.runs.bodies import StoredBody, store
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import PolicySource, Run
from gnnpolicy.runs.writer import writing
from gnnpolicy.tasks.choice import TaskChoice, find_task, from_caller, settings_for_task
from gnnpolicy.tasks.plausibility import implausible_settings
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.user.rewards import user_rewards
from gnnpolicy.training import checks, defaults, finetuning
from gnnpolicy.training.cheap_physics import CheapPhysics
from gnnpolicy.training.checks import BodySize
from gnnpolicy.training.environments import find_environment
from gnnpolicy.training.evaluation import subjects_of
from gnnpolicy.training.machine import for_machine
from gnnpolicy.training.teaching import check_student, open_teacher

_BODIES_DESCRIBED = 8
_FOR_ROBOTS = ("body.", "task.", "sensors")
_TEACHING = ("learner.teacher", "network.clock")
log = logging.getLogger("gnnpolicy")


@dataclass(frozen=True)
class Request:
    """A call of `train` or `evolve`."""

    sources: Sequence[Any]
    """The bodies, or the one environment, game or design space."""
    given: Settings
    """The settings that the caller has set."""
    code: UserCode
    init: PolicySource | None
    out: PathLike | None
    resume: bool
    wants_tips: bool = True
    """False in a comparison, whose variants start from scratch on purpose."""


def name_task(task: TaskChoice, given: Settings) -> TaskChoice:
    """Return the task that the argument or the settings give, and leave only its name in those."""
    task = task or given.get("task.name")
    if task:
        chosen = from_caller(task)
        given["task.name"] = chosen.name if chosen else "auto"
    return task


def chosen_task(config: Config, code: UserCode) -> type[TensorTask] | None:
    """Return the task that the caller gives, or else the one that the settings name."""
    return from_caller(code.task) or find_task(config.task.name)


@dataclass
class _LoadedBodies:
    """What planning keeps of the bodies, which are too many to hold in memory together."""

    stored: list[StoredBody] = field(default_factory=list)
    sizes: list[BodySize] = field(default_factory=list)
    model_spec: ModelSpec = field(default_factory=ModelSpec)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def plan_bodies(request: Request, scratch: Path, space: str = "") -> Run:
    """Return a new run on bodies, which are stored in `scratch`. A search names its `space`."""
    if not request.sources:
        raise Error("No body is given. Name a robot file, or a built-in body such as centipede-6.")
    code = request.code
    earlier, inherited = finetuning.open_earlier(request.init, request.given, code)
    if space:
        settings.refuse_idle(request.given, _TEACHING, "a search")
    if space and earlier and earlier.policy.model_spec.features:
        raise Error(f"{earlier.path} reads your own features, which a search cannot. Drop --init.")
    given = _implied_settings(request) | request.given
    teacher = open_teacher(given.get("learner.teacher", ""))
    if teacher:
        student = defaults.before_bodies(given, inherited, space).network
        given = kind_of(teacher.config.network).student_settings(student, teacher.config) | given
    loading_config = defaults.before_bodies(given, inherited, space)
    checks.check_settings(loading_config, code, None)
    check_fits_all(loading_config, code, len(request.sources), bool(space))

    loaded = _load_bodies(request, loading_config, earlier, teacher, scratch, space)
    if earlier and all(body.task == earlier.config.task.name for body in loaded.stored):
        inherited["task.name"] = earlier.config.task.name
    config = defaults.complete(given, _suited_to(loaded), inherited, space)
    if not space:
        config = settings.apply(config, for_machine(config, given, is_fine_tuning=bool(earlier)))
    config, model_spec = _record_features(request, config, loaded.model_spec, loaded.stored[0])
    kind_of(config.network).check_settings(config, code)
    checks.check_size(config, loaded.sizes)
    if teacher:
        check_student(config, teacher.config)
    padding = mlp_padding(
        config.network,
        [size.mlp_room for size in loaded.sizes],
        earlier.path if earlier else None,
        earlier.policy.model_spec.padding if earlier else [],
        searching=bool(space),
    )
    model_spec = replace(model_spec, padding=padding)
    run = _new_run(request, scratch, config, loaded.stored, model_spec, earlier)

    if earlier:
        _note_lost_rewards(earlier, run)
    for note in loaded.notes:
        log.info("%s", note)
    from_bodies = {
        "body.dt": _span([body.dt for body in loaded.stored]),
        "task.length": _span([size.episode_length for size in loaded.sizes]),
    }
    _note_auto(settings.of(config) | from_bodies, given, unused=() if space else ("search.",))
    for warning in list(dict.fromkeys(loaded.warnings))[:_BODIES_DESCRIBED]:
        log.warning("%s", warning)
    return run


def _implied_settings(request: Request) -> Settings:
    """Return the settings that the caller gives by passing a loaded `Body`, a network or a task."""
    implied = settings_for_network(request.code.network)
    implied |= settings_for_task(from_caller(request.code.task))
    if isinstance(request.sources[0], Body):
        implied |= settings.of(request.sources[0].config, "body.")
    return implied


def _load_bodies(
    request: Request,
    config: Config,
    earlier: Run | None,
    teacher: Policy | None,
    scratch: Path,
    space: str,
) -> _LoadedBodies:
    """Load, check and store the bodies, one at a time."""
    count = len(request.sources)
    example = earlier.policy if earlier else teacher
    trained = [(body.task, body.dt) for body in example.bodies] if example else []
    loaded = _LoadedBodies()
    cheap_physics = CheapPhysics(config, request.code, bool(space))
    said: set[str] = set()
    for index, source in enumerate(request.sources):
        body = resolve(source, config.body)
        task = task_for(body, config, chosen_task(config, request.code), trained=trained)
        checks.check_storable(body)
        check_objects(config.network, task)
        if earlier:
            earlier.policy.check_fit(body)
        if teacher:
            teacher.check_fit(body)
        if index == 0:
            loaded.model_spec = spec_of(body)
        loaded.model_spec = with_rows_for(config.network, loaded.model_spec, body)
        with writing():
            stored = store(body, scratch / str(index), task.name, task.dt, source)
        loaded.stored.append(replace(stored, shortcuts=cheap_physics.shortcuts_for(task)))
        loaded.sizes.append(
            BodySize(len(body.nodes), len(body.actions), task.length, size_of(body))
        )
        loaded.warnings += implausible_settings(task, config.body.dt)

        from_scratch = count == 1 and not example and not space
        if request.wants_tips and from_scratch and not body.origin.task and not obstacle(body):
            loaded.notes.append(
                "Tip: with --init locomotion, this robot walks from the first step."
            )
        notes = [f"task {task.name}, an action every {task.dt:g} s."]
        if space in ("", ROBOT):  # of a search's random body, only the task holds for the others
            notes += [note for note in body.notes if not isinstance(note, Routine)]
        for note in dict.fromkeys(notes):
            # Many bodies repeat a note, each with its own names and figures after the colon.
            subject, _, _ = note.partition(": ")
            if count <= _BODIES_DESCRIBED or subject not in said:
                loaded.notes.append(f"{Path(body.name).name}: {note}")
            said.add(subject)
    loaded.notes += cheap_physics.notes(loaded.stored)
    return loaded


def _suited_to(loaded: _LoadedBodies) -> Settings:
    """Return the layer of defaults that follows from the bodies and their tasks."""
    mean_dt = fmean(body.dt for body in loaded.stored)
    mean_actions = fmean(size.actions for size in loaded.sizes)
    suited = defaults.for_bodies(len(loaded.stored), mean_dt, mean_actions)
    if any(body.task.startswith(usercode.USER_PREFIX) for body in loaded.stored):
        suited["learner.patience"] = 0.0  # the user's task may be about lying down or getting up
    return suited


def _note_lost_rewards(earlier: Run, run: Run) -> None:
    kept = run.policy.model_spec.rewards
    lost = [name for name in earlier.policy.model_spec.rewards if name not in kept]
    if lost:
        log.info("This run does without your own %s. --reward adds a term again.", listed(lost))


def _note_auto(values: Settings, given: Settings, unused: tuple[str, ...]) -> None:
    """Log what the settings left to `auto` came to, but for those with an `unused` prefix."""
    pairs = [
        f"{key}={str(value).lower()}"
        for key, value in values.items()
        if settings.has_auto(key) and key not in given and not key.startswith(unused)
    ]
    if pairs:
        log.debug("The auto settings came to: %s.", ", ".join(pairs))


def _span(values: Sequence[float]) -> str:
    """Return the bodies' value, or `lowest..highest` if they differ."""
    lowest = min(values)
    highest = max(values)
    return f"{lowest:g}" if lowest == highest else f"{lowest:g}..{highest:g}"


def _record_features(
    request: Request, config: Config, model_spec: ModelSpec, body: StoredBody
) -> tuple[Config, ModelSpec]:
    """Record the user's features, with the columns that they give on a body."""
    features = find_features(request.code.features)
    samples = sample_features(features, body.load(), config.network) if features else {}
    named = request.given.get("network.own_features", ())
    lacking = [column for column in named if column not in samples]
    if lacking:
        raise Error(
            f"network.own_features names {listed(lacking)}, which none of your features gives. "
            "Leave the setting out, and give each function with --feature file.py:name."
        )
    config = replace(config, network=replace(config.network, own_features=tuple(samples)))
    return config, replace(model_spec, features=list(features), samples=samples)


def plan_environment(request: Request, scratch: Path) -> Run:
    """Return a new run on an environment or a game."""
    given = request.given
    environment = find_environment(request.sources[0])
    assert environment
    _refuse_robot_options(request, environment.name)
    earlier, inherited = finetuning.open_earlier(request.init, given, request.code)
    is_game = isinstance(environment, Game)
    config = defaults.complete(given, defaults.ENVIRONMENT, inherited, game=is_game)

    model_spec = ModelSpec(environment=environment.name)
    if isinstance(environment, Game):
        sides = side_count(environment, config)
        model_spec = replace(model_spec, players=environment.players, sides=sides)
        if config.workers > 1:
            raise Error("A game trains in one process. Leave --workers out.")
    observation_space, action_space = _spaces_of(environment, config)
    spaces.choices(action_space)  # which refuses actions that no distribution fits
    model_spec = replace(
        model_spec,
        observation_space=spaces.describe(observation_space),
        action_space=spaces.describe(action_space),
    )
    if earlier and not earlier.policy.model_spec.has_spaces_of(model_spec):
        raise Error(f"{earlier.path} has other spaces than {environment.name}. Drop --init.")
    checks.check_settings(config, request.code, action_space)
    run = _new_run(request, scratch, config, [], model_spec, earlier)
    _note_auto(settings.of(config), given, unused=(*_FOR_ROBOTS, "search."))
    return run


def _refuse_robot_options(request: Request, name: str) -> None:
    given = {key: value for key, value in request.given.items() if key != "task.length"}
    settings.refuse_idle(given, _FOR_ROBOTS, f"the environment {name}, being for robots")
    settings.refuse_idle(given, _TEACHING, f"the environment {name}, being for robots")
    if request.code.rewards:
        raise Error(f"{name} is an environment with its own reward. Leave --reward out.")


def _spaces_of(environment: Environment | Game, config: Config) -> tuple[Space[Any], Space[Any]]:
    """Return the observation space and the action space."""
    if isinstance(environment, Game):
        return environment.observation_space, environment.action_space
    with closing(environment.open(1, config.task.length)) as envs:
        return envs.single_observation_space, envs.single_action_space


def _new_run(
    request: Request,
    path: Path,
    config: Config,
    bodies: list[StoredBody],
    model_spec: ModelSpec,
    earlier: Run | None,
) -> Run:
    """Make the networks, with the earlier run's weights if there is one, and return the run."""
    code = request.code
    model_spec = replace(
        model_spec,
        layer=usercode.name_of(code.layer),
        network=usercode.name_of(code.network),
        action_values=config.learner.algorithm in ALL_ACTION,
        rewards=list(user_rewards(code.rewards, config.task)),
    )
    actor, critic = make_networks(config.network, model_spec, config.seed, code)
    if model_spec.layer or model_spec.network:
        model_spec = replace(model_spec, probe=validate([actor, critic], code))
    checks.check_chunks(config, actor)
    run = Run(path, config, Policy(actor, config, bodies, model_spec), [], critic=critic)
    if earlier:
        finetuning.take_weights(run, earlier, request.given, code)
    _check_eval_bodies(run, code)
    return run


def _check_eval_bodies(run: Run, code: UserCode) -> None:
    """Refuse `eval.bodies` that the policy could not be scored on."""
    sources = expand(run.config.eval.bodies)
    task = chosen_task(run.config, code) if run.policy.bodies else None
    if not sources:
        return
    for subject in subjects_of(run.policy, sources, task):
        if isinstance(subject, TensorTask):
            check_actuated(subject.body)
