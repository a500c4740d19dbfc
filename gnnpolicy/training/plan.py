"""Settle what a new run will do, before anything is written."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from gymnasium import Space

from gnnpolicy.config import defaults, settings, usercode
from gnnpolicy.config.schema import ALL_ACTION, Config
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.deploy.policy import Policy
from gnnpolicy.envs import spaces
from gnnpolicy.envs.gym import Environment
from gnnpolicy.envs.multi_robot_env import check_actuated
from gnnpolicy.errors import Error
from gnnpolicy.games.openspiel import Game
from gnnpolicy.games.self_play import side_count
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.factory import PUBLISHED, ModelSpec, make_networks, spec_of
from gnnpolicy.models.transfer import inherit
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import BodySource, expand, resolve
from gnnpolicy.robots.stored import StoredBody, store
from gnnpolicy.tasks.choice import from_caller, make_task
from gnnpolicy.tasks.task import Task
from gnnpolicy.training import checks
from gnnpolicy.training.evaluation import subjects_of
from gnnpolicy.training.resuming import refuse_changes
from gnnpolicy.training.runs.run import SHIPPED, Run, load_networks, open_run

_BODIES_DESCRIBED = 8


@dataclass(frozen=True)
class Plan:
    """A new run."""

    config: Config
    actor: Actor
    critic: Critic
    layout: ModelSpec
    init: str | None
    bodies: list[StoredBody] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    space: str = ""
    """The name of a search's design space, as `fitness` is of the caller's function."""
    fitness: str = ""


@dataclass(frozen=True)
class _Earlier:
    """The run that `--init` names."""

    run: Run
    networks: tuple[Actor, Critic]
    settings: dict[str, Any]
    """Those that the new run takes over."""


def _open_earlier(init: Path | None, given: dict[str, Any], code: UserCode) -> _Earlier | None:
    if init is None:
        return None
    run, checkpoint = open_run(init)
    networks = load_networks(init, run.config, run.policy.layout, checkpoint, code)
    network = settings.flatten(asdict(run.config.network), "network.")
    refuse_changes(network, given, f"The network of {init}", "Leave it out, or drop --init.")
    body = settings.flatten(asdict(run.config.body), "body.")
    return _Earlier(run, networks, network | body | {"sensors": run.config.sensors})


def plan_bodies(
    sources: Sequence[BodySource],
    given: dict[str, Any],
    code: UserCode,
    init: Path | None,
    scratch: Path,
    suited: dict[str, Any] | None = None,
) -> Plan:
    """Load the bodies one at a time and store them in `scratch`. `suited` are further defaults."""
    if not sources:
        raise Error("No body is given. Name a robot file, or a built-in body such as centipede-6.")
    earlier, chosen = _open_earlier(init, given, code), from_caller(code.task)
    asked = (suited or {}) | ({} if code.network is None else {"network.kind": "mlp"})
    asked |= earlier.settings if earlier else {}
    if isinstance(sources[0], Body):
        asked |= settings.flatten(asdict(sources[0].config), "body.")
    asked |= given
    config = settings.apply(Config(), asked)
    checks.check_settings(config, code, None)
    if len(sources) > 1 and config.network.kind == "mlp":
        raise Error("An MLP policy fits one body. Name only one, or train without --preset mlp.")
    if len(sources) > 1 and config.network.baseline == "mlp":
        raise Error("A flat baseline fits one body. Add --network.baseline graph.")

    trained = [(body.task, body.dt) for body in earlier.run.policy.bodies] if earlier else []
    bodies, sizes, actions, layout = [], [], [], ModelSpec()
    notes: dict[tuple[str, int], str] = {}
    for index, source in enumerate(sources):
        body = resolve(source, config.body)
        task = make_task(body, config, chosen, trained=trained)
        checks.check_storable(body)
        if earlier:
            earlier.run.policy.check_fit(body)
        layout = layout if index else spec_of(body)
        layout = layout.with_joints([body]) if config.network.kind in PUBLISHED else layout
        try:
            bodies.append(store(body, scratch / str(index), task.name, task.dt))
        except OSError as error:
            raise Error(f"Cannot write to {scratch}: {error}. Free some space there.") from error
        sizes.append((len(body.nodes), body.home.data.nbuffer, task.length))
        actions.append(len(body.actions))
        for note in [f"task {task.name}, an action every {task.dt:g} s.", *body.notes]:
            # Hundreds of bodies would say the same things hundreds of times.
            key = (note, index if len(sources) <= _BODIES_DESCRIBED else 0)
            notes.setdefault(key, f"{body.name}: {note}")
    suits = defaults.for_bodies(fmean(body.dt for body in bodies), fmean(actions))
    config = settings.apply(
        config, suits | defaults.for_algorithm(config.learner.algorithm) | asked
    )
    checks.check_memory(config, sizes)
    plan = _with_networks(config, layout, code, earlier)
    policy = Policy(plan.actor, config, bodies, layout)
    for subject in subjects_of(policy, expand(config.eval.bodies), chosen, own=False):
        assert isinstance(subject, Task)
        check_actuated(subject.body)
    return replace(plan, bodies=bodies, notes=list(notes.values()))


def plan_environment(
    environment: Environment | Game,
    given: dict[str, Any],
    code: UserCode,
    init: Path | None,
    _: Path,
) -> Plan:
    """Read an environment's spaces."""
    others = {key: value for key, value in given.items() if key != "task.length"}
    subject = f"the environment {environment.name}, being for robots"
    settings.refuse_idle(others, ("body.", "task.", "sensors"), subject)
    earlier, is_game = _open_earlier(init, given, code), isinstance(environment, Game)
    suited = defaults.ENVIRONMENT | defaults.for_algorithm(given.get("learner.algorithm", "ppo"))
    suited |= defaults.GAME if is_game else {}
    config = settings.apply(Config(), suited | (earlier.settings if earlier else {}) | given)
    layout = ModelSpec(environment=environment.name)
    seen: Space[Any]
    actions: Space[Any]
    if isinstance(environment, Game):
        seen, actions = environment.observation_space, environment.action_space
        layout = replace(layout, players=environment.players, sides=side_count(environment, config))
        if config.workers > 1:
            raise Error("A game trains in one process. Leave --workers out.")
    else:
        with closing(environment.open(1, config.task.length)) as envs:
            seen, actions = envs.single_observation_space, envs.single_action_space
    spaces.choices(actions)
    layout = replace(
        layout, observation_space=spaces.describe(seen), action_space=spaces.describe(actions)
    )
    if earlier and not earlier.run.policy.layout.has_spaces_of(layout):
        raise Error(f"{init} was not trained on the spaces of {environment.name}. Drop --init.")
    checks.check_settings(config, code, actions)
    plan = _with_networks(config, layout, code, earlier)
    list(subjects_of(Policy(plan.actor, config, [], layout), config.eval.bodies, None, own=False))
    return plan


def _with_networks(
    config: Config, layout: ModelSpec, code: UserCode, earlier: _Earlier | None
) -> Plan:
    layer, network = (
        "" if own is None else usercode.name_of(own) for own in (code.layer, code.network)
    )
    values = config.learner.algorithm in ALL_ACTION
    layout = replace(layout, layer=layer, network=network, action_values=values)
    networks = make_networks(config.network, layout, config.seed, code)
    checks.check_chunks(config, networks[0])
    if not earlier:
        return Plan(config, *networks, layout, None)
    for new, old in zip(networks, earlier.networks, strict=True):
        inherit(new, old)
    path = earlier.run.path
    return Plan(config, *networks, layout, path.name if path.parent == SHIPPED else str(path))
