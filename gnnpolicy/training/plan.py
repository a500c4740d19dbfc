"""Settle what a new run or a resumed one will do, and check it, before anything is written."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from gnnpolicy import settings
from gnnpolicy.bodies import limits
from gnnpolicy.bodies.body import Body
from gnnpolicy.bodies.loading import BodySource, expand, resolve
from gnnpolicy.bodies.stored import fingerprint
from gnnpolicy.config import Config
from gnnpolicy.errors import Error
from gnnpolicy.features import FEATURES
from gnnpolicy.learning.team import ALONE, deal
from gnnpolicy.networks.contract import Actor, Critic
from gnnpolicy.networks.factory import Layout, layout_of, make_networks
from gnnpolicy.processors import find_device
from gnnpolicy.runs.run import Run, open_run
from gnnpolicy.sim.simulator import check_actuated
from gnnpolicy.tasks.choice import DEFAULT_DT, make_task
from gnnpolicy.tasks.task import Task

FREE_ON_RESUME = ("steps", "threads", "workers", "device")
# A normaliser that has seen millions of samples would never adapt to a new body.
INHERITED_SAMPLES = 50_000


@dataclass(frozen=True)
class Plan:
    """A new run."""

    config: Config
    tasks: list[Task]
    actor: Actor
    critic: Critic
    layout: Layout
    init: str | None


def default_folder(sources: Sequence[BodySource], resume: bool) -> Path:
    """Return `runs/<body>`, or without `resume` the first of `runs/<body>-2`... that is free."""
    first = sources[0] if sources else "run"
    name = first if isinstance(first, str | os.PathLike) else getattr(first, "name", "run")
    stem = re.sub(r"[^\w-]+", "_", Path(name).stem) or "run"
    paths = (Path("runs") / (stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(path for path in paths if resume or not path.exists())


def plan_new(
    sources: Sequence[BodySource], task: type[Task] | None, given: dict[str, Any], init: Path | None
) -> Plan:
    """Load the bodies and build the networks, with the weights of the run `init` if given."""
    if not sources:
        raise Error("No body is given. Name a robot file, or a built-in body such as centipede-6.")
    earlier, weights = open_run(init) if init else (None, {})
    inherited = settings.flatten(asdict(earlier.config.network), "network.") if earlier else {}
    _refuse_changes(inherited, given, f"The network of {init}", "Leave it out, or drop --init.")
    if earlier:
        inherited["sensors"] = earlier.config.sensors
        inherited |= settings.flatten(asdict(earlier.config.body), "body.")
    if isinstance(sources[0], Body):
        inherited |= settings.flatten(asdict(sources[0].config), "body.")
    config = settings.apply(Config(), inherited | given)
    find_device(config.device)

    trained = [(body.task, body.dt) for body in earlier.policy.bodies] if earlier else []
    bodies = [resolve(source, config.body) for source in sources]
    tasks = [make_task(body, config, task, trained=trained) for body in bodies]
    config = _suited(config, tasks, inherited | given)
    watched = [resolve(source, config.body) for source in expand(config.eval.bodies)]
    for body in watched:
        make_task(body, config, task)
        check_actuated(body)
    for body in bodies:
        check_actuated(body)
        if body.source is None:
            raise Error("A run cannot store a compiled MjModel. Train on its MjSpec or its file.")
        if body.depth > limits.MAX_STORED_DEPTH:
            raise Error(
                f"{body.name} has a chain of {body.depth} bodies, and a run can store one of "
                f"{limits.MAX_STORED_DEPTH}. Train on a shorter one; the weights fit both."
            )
    _check_memory(bodies, config)
    if config.network.kind == "mlp" and len(bodies) > 1:
        raise Error("An MLP policy fits one body. Name only one, or train without --preset mlp.")

    layout = layout_of(bodies[0])
    if config.network.kind == "mlp" and any(layout_of(body) != layout for body in watched):
        raise Error("An MLP policy fits one body, so eval.bodies cannot name others.")
    actor, critic = make_networks(config.network, layout, config.seed)
    if earlier:
        earlier.policy.check_fit(bodies[0])
        for network, name in ((actor, "actor"), (critic, "critic")):
            network.load_state_dict(weights[name])
            network.normaliser.count.clamp_(max=INHERITED_SAMPLES)
    return Plan(config, tasks, actor, critic, layout, str(init) if init else None)


def _suited(config: Config, tasks: Sequence[Task], given: dict[str, Any]) -> Config:
    """Fit the defaults that depend on a body's control period and its number of actions."""
    periods = max(0.8, (fmean(task.dt for task in tasks) / DEFAULT_DT) ** 0.5)
    actions = fmean(len(task.body.actions) or 1 for task in tasks)
    # With few actions, each needs more noise to shake a body out of its first habit.
    std = min(max(1.6 / actions**0.5, 0.45), 0.85)
    suited = {
        "learner.gamma": round(config.learner.gamma**periods, 5),
        "learner.gae_lambda": round(config.learner.gae_lambda**periods, 5),
        "learner.entropy_weight": round(min(0.01, 0.06 / actions), 5),
        "network.log_std": round(math.log(std), 2),
    }
    return settings.apply(config, suited | given)


def _check_memory(bodies: Sequence[Body], config: Config) -> None:
    """Refuse a run that would clearly not fit in this machine's memory."""
    learner, network = config.learner, config.network
    sizes = [len(body.nodes) for body in bodies]
    sims, nodes = deal(ALONE, sizes, learner.sims).sims, sum(sizes)
    samples = sims * learner.horizon
    rollout = 4 * 4 * samples * nodes * len(FEATURES)  # float32, with the copies that it needs
    layers = 2 + network.rounds + network.baseline_rounds
    batch = min(samples, max(1, learner.minibatch // len(bodies)))
    gradients = 4 * 6 * layers * (batch + network.width) * nodes * network.width
    physics = sims * sum(2 * body.home.data.nbuffer + 100_000 for body in bodies)
    needed, available = rollout + gradients + physics, psutil.virtual_memory().total
    if needed > available:
        raise Error(
            f"{sims} simulations of {nodes} nodes would need about {needed / 1e9:.0f} GB, and this "
            f"machine has {available / 1e9:.0f}. Lower --learner.sims, .horizon or .minibatch."
        )


def plan_resumed(
    run: Run, sources: Sequence[BodySource], given: dict[str, Any], init: Path | None
) -> Config:
    """Return the settings to continue with, after checking that this is the same job."""
    remedy = "Repeat the run's own command, or start a new run from it with --init."
    stored = settings.flatten(asdict(run.config))
    fixed = {key: value for key, value in stored.items() if key not in FREE_ON_RESUME}
    _refuse_changes(fixed, given, f"The run {run.path}", remedy)

    if init and (not run.init or init.resolve() != Path(run.init).resolve()):
        began = f"the weights of {run.init}" if run.init else "fresh weights"
        raise Error(f"The run {run.path} began with {began}, not with --init {init}. {remedy}")

    names = ", ".join(body.origin.name for body in run.policy.bodies)
    if sources and len(sources) != len(run.policy.bodies):
        raise Error(f"The run {run.path} trains other bodies: {names}. {remedy}")
    for source, body in zip(sources, run.policy.bodies, strict=False):
        same_name = isinstance(source, str | os.PathLike) and os.fspath(source) == body.origin.name
        if same_name and not Path(body.origin.name).is_file():
            continue  # built in, or its file is gone: the run has its own copy
        if fingerprint(resolve(source, run.config.body)) != body.fingerprint:
            cause = "has changed since it began" if same_name else "is not the body now given"
            raise Error(f"The run {run.path} trains {body.origin.name}, which {cause}. {remedy}")
    return settings.apply(run.config, given)


def _refuse_changes(fixed: dict[str, Any], given: dict[str, Any], owner: str, remedy: str) -> None:
    for key in sorted(fixed.keys() & given.keys()):
        if fixed[key] != given[key]:
            raise Error(f"{owner} has {key} = {fixed[key]!r}, not {given[key]!r}. {remedy}")
