"""Settle what a new run will do, before its folder is made."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from gnnpolicy.config import settings, usercode
from gnnpolicy.config.schema import ALL_ACTION, ROBOT, Config, NetworkConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.joint_graph.feature_choice import LATER
from gnnpolicy.envs.joint_graph.user_features import find_features, sample
from gnnpolicy.envs.multi_robot_env import check_actuated
from gnnpolicy.errors import Error, listed
from gnnpolicy.games.openspiel import Game
from gnnpolicy.games.self_play import side_count
from gnnpolicy.models.baselines.padding import size_of
from gnnpolicy.models.spec import PUBLISHED, ModelSpec, spec_of
from gnnpolicy.models.user import checks as own_networks
from gnnpolicy.output import PathLike
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import expand, resolve
from gnnpolicy.runs.bodies import StoredBody, store
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import PolicySource, Run
from gnnpolicy.runs.writer import writing
from gnnpolicy.tasks.choice import TaskChoice, find_task, from_caller, make_task
from gnnpolicy.tasks.gait import obstacle
from gnnpolicy.tasks.plausibility import implausible_settings
from gnnpolicy.tasks.task import Task
from gnnpolicy.tasks.user.rewards import own_terms
from gnnpolicy.training import checks, defaults, finetuning
from gnnpolicy.training.environments import find_environment
from gnnpolicy.training.evaluation import subjects_of

_BODIES_DESCRIBED = 8
log = logging.getLogger("gnnpolicy")


@dataclass(frozen=True)
class Request:
    """A call of `train` or `evolve`."""

    sources: Sequence[Any]
    """The bodies, or the one environment, game or design space."""
    given: dict[str, Any]
    """The settings that the caller has set."""
    code: UserCode
    init: PolicySource | None
    out: PathLike | None
    resume: bool


def name_task(task: TaskChoice, given: dict[str, Any]) -> TaskChoice:
    """Return the task that the argument or the settings give, and leave only its name in those."""
    task = task or given.get("task.name")
    if task:
        chosen = from_caller(task)
        given["task.name"] = chosen.name if chosen else "auto"
    return task


def chosen_task(config: Config, code: UserCode) -> type[Task] | None:
    """Return the task that the caller gives, or else the one that the settings name."""
    return from_caller(code.task) or find_task(config.task.name)


def plan_bodies(request: Request, scratch: Path, space: str = "") -> Run:
    """Load the bodies one at a time and store them in `scratch`. A search names its `space`."""
    sources, given, code = request.sources, request.given, request.code
    if not sources:
        raise Error("No body is given. Name a robot file, or a built-in body such as centipede-6.")
    earlier, inherited = finetuning.open_earlier(request.init, given, code)
    if code.network is not None:
        # It observes what `make_env` shows, and its weights may be made for just that shape.
        shape = {} if earlier else {"network.drop_features": LATER}
        given = {"network.kind": "mlp"} | shape | given
    if space and earlier and earlier.policy.model_spec.features:
        raise Error(f"{earlier.path} reads your own features, which a search cannot. Drop --init.")
    if isinstance(sources[0], Body):
        given = settings.of(sources[0].config, "body.") | given
    config = defaults.before_bodies(given, inherited, space)
    checks.check_settings(config, code, None)
    checks.check_fits_all(config, code, len(sources), bool(space))

    trained = [(body.task, body.dt) for body in earlier.policy.bodies] if earlier else []
    bodies, sizes, actions, model_spec = [], [], [], ModelSpec()
    needs: list[tuple[int, int]] = []
    notes: dict[tuple[str, int], str] = {}
    doubts: dict[str, None] = {}
    for index, source in enumerate(sources):
        body = resolve(source, config.body)
        task = make_task(body, config, chosen_task(config, code), trained=trained)
        checks.check_storable(body)
        if earlier:
            earlier.policy.check_fit(body)
        model_spec = model_spec if index else spec_of(body)
        model_spec = (
            model_spec.with_joints([body]) if config.network.kind in PUBLISHED else model_spec
        )
        with writing():
            bodies.append(store(body, scratch / str(index), task.name, task.dt))
        sizes.append((len(body.nodes), body.home.data.nbuffer, task.length))
        actions.append(len(body.actions))
        needs.append(size_of(body))
        doubts.update(dict.fromkeys(implausible_settings(task, config.body.dt)))
        # Of a body that a search has drawn at random, only the task holds for the others.
        own_notes = body.notes if space in ("", ROBOT) else []
        for note in [f"task {task.name}, an action every {task.dt:g} s.", *own_notes]:
            # Hundreds of bodies would say the same things hundreds of times.
            key = (note, index if len(sources) <= _BODIES_DESCRIBED else 0)
            notes.setdefault(key, f"{body.name}: {note}")
    if earlier and all(body.task == earlier.config.task.name for body in bodies):
        inherited["task.name"] = earlier.config.task.name
    suited = defaults.for_bodies(len(bodies), fmean(body.dt for body in bodies), fmean(actions))
    if any(body.task.startswith(usercode.USER_PREFIX) for body in bodies):
        suited["learner.patience"] = 0.0  # the user's task may be about lying down or getting up
    config = defaults.complete(given, suited, inherited, space)
    config, model_spec = _record_features(request, config, model_spec, bodies[0])
    checks.check_memory(config, sizes)
    model_spec = replace(model_spec, padding=_padding(config.network, needs, earlier, bool(space)))
    run = _new_run(request, scratch, config, bodies, model_spec, earlier)
    if earlier and (
        lost := [
            x for x in earlier.policy.model_spec.rewards if x not in run.policy.model_spec.rewards
        ]
    ):
        log.info("This run does without your own %s. --reward adds a term again.", listed(lost))
    if len(sources) == 1 and not (earlier or space) and not body.origin.task and not obstacle(body):
        log.info("Tip: with --init locomotion, this robot walks from the first step.")
    values = settings.of(config) | {"body.dt": bodies[0].dt}
    log.info(
        "%s",
        defaults.describe_auto(
            {k: v for k, v in values.items() if space or not k.startswith("search.")}, given
        ),
    )
    for note in notes.values():
        log.info("%s", note)
    for doubt in list(doubts)[:_BODIES_DESCRIBED]:
        log.warning("%s", doubt)
    return run


def _record_features(
    request: Request, config: Config, model_spec: ModelSpec, body: StoredBody
) -> tuple[Config, ModelSpec]:
    """Record the user's features, with the columns that they give on a body."""
    features = find_features(request.code.features)
    samples = sample(features, body.load()) if features else {}
    if lacking := [x for x in request.given.get("network.own_features", ()) if x not in samples]:
        raise Error(
            f"network.own_features names {listed(lacking)}, which none of your features gives. "
            "Leave the setting out, and give each function with --feature file.py:name."
        )
    config = replace(config, network=replace(config.network, own_features=(*samples,)))
    return config, replace(model_spec, features=[*features], samples=samples)


def _padding(
    network: NetworkConfig, needs: list[tuple[int, int]], earlier: Run | None, searching: bool
) -> list[int]:
    """Return the room that the run's MLPs get, or nothing if they are made for one body."""
    before = earlier.policy.model_spec.padding if earlier else []
    if "mlp" not in (network.kind, network.baseline):
        return []
    if len(needs) == 1 and not (network.max_nodes or before):
        return []
    if searching and (network.kind == "mlp" or network.max_nodes):
        raise Error("A search gives each body an unpadded MLP. Drop --init or --network.max-nodes.")
    if earlier and network.kind == "mlp" and not before:
        raise Error(f"The MLP of {earlier.path} fits one body. Name only one, or drop --init.")
    nodes, controls = map(max, zip(*needs, before or (0, 0), strict=True))
    if 0 < network.max_nodes < nodes:
        raise Error(
            f"network.max_nodes is {network.max_nodes}, and the largest body has {nodes} nodes. "
            "Raise it in a new run, or leave it out."
        )
    return [network.max_nodes or nodes, controls]


def plan_environment(request: Request, scratch: Path) -> Run:
    """Read the spaces of an environment or a game."""
    given, environment = request.given, find_environment(request.sources[0])
    assert environment
    others = {key: value for key, value in given.items() if key != "task.length"}
    subject = f"the environment {environment.name}, being for robots"
    settings.refuse_idle(others, ("body.", "task.", "sensors"), subject)
    if request.code.rewards:
        raise Error(
            f"{environment.name} is an environment with its own reward. Leave --reward out."
        )
    earlier, inherited = finetuning.open_earlier(request.init, given, request.code)
    game = isinstance(environment, Game)
    config = defaults.complete(given, defaults.ENVIRONMENT, inherited, game=game)
    model_spec = ModelSpec(environment=environment.name)
    seen: Any
    actions: Any
    if isinstance(environment, Game):
        seen, actions = environment.observation_space, environment.action_space
        model_spec = replace(
            model_spec, players=environment.players, sides=side_count(environment, config)
        )
        if config.workers > 1:
            raise Error("A game trains in one process. Leave --workers out.")
    else:
        with closing(environment.open(1, config.task.length)) as envs:
            seen, actions = envs.single_observation_space, envs.single_action_space
    spaces.choices(actions)
    model_spec = replace(
        model_spec, observation_space=spaces.describe(seen), action_space=spaces.describe(actions)
    )
    if earlier and not earlier.policy.model_spec.has_spaces_of(model_spec):
        raise Error(f"{earlier.path} has other spaces than {environment.name}. Drop --init.")
    checks.check_settings(config, request.code, actions)
    return _new_run(request, scratch, config, [], model_spec, earlier)


def _new_run(
    request: Request,
    path: Path,
    config: Config,
    bodies: list[StoredBody],
    model_spec: ModelSpec,
    earlier: Run | None,
) -> Run:
    code, values = request.code, config.learner.algorithm in ALL_ACTION
    layer, network = usercode.name_of(code.layer), usercode.name_of(code.network)
    rewards = list(own_terms(code.rewards, config.task))
    model_spec = replace(
        model_spec, layer=layer, network=network, action_values=values, rewards=rewards
    )
    actor, critic = make_networks(config.network, replace(model_spec, probe=[]), config.seed, code)
    if layer or network:
        model_spec = replace(model_spec, probe=own_networks.validate([actor, critic], code))
    checks.check_chunks(config, actor)
    run = Run(path, config, Policy(actor, config, bodies, model_spec), [], critic=critic)
    if earlier:
        finetuning.take_weights(run, earlier, request.given, code)
    watched, task = expand(config.eval.bodies), chosen_task(config, code) if bodies else None
    for subject in subjects_of(run.policy, watched, task, own=False):
        if isinstance(subject, Task):
            check_actuated(subject.body)
    return run
