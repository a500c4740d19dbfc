"""Reading a run from its folder. Nothing in the folder is ever executed."""

import json
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.config.usercode import NO_CODE, USER_PREFIX, UserCode
from gnnpolicy.envs.joint_graph.user_features import Features, Samples, differing, find_features
from gnnpolicy.errors import Error, suggest
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.models.user.checks import check_same
from gnnpolicy.output import PathLike
from gnnpolicy.policies.kinds import sample_features
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.runs import best
from gnnpolicy.runs.bodies import body_of_entry
from gnnpolicy.runs.conversion.steps import Tree, with_old_values
from gnnpolicy.runs.files import read_contents
from gnnpolicy.runs.migrations import add_inputs, inputs_of
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import (
    BEST,
    BODIES,
    CHECKPOINT,
    CHECKPOINTS,
    CONFIG,
    MANIFEST,
    METRICS,
    SHIPPED,
    Metrics,
    PolicySource,
    Run,
    Search,
    find_run,
    reading,
)
from gnnpolicy.runs.terrain import with_stored_terrain
from gnnpolicy.tasks.user.rewards import as_tuple

log = logging.getLogger("gnnpolicy")


def load_run(
    path: PathLike,
    *,
    checkpoint: str = "last",
    layer: object = None,
    network: object = None,
    features: Features = (),
) -> Run:
    """Open a run's folder as of its last checkpoint, or a shipped policy. No body is compiled.

    Args:
        path: the folder, or a shipped policy's name.
        checkpoint: `last`, or `best` for the weights that scored best. A run that keeps none
            gives its last, with a note.
        layer: the run's own, if it was trained with one. Without it, all but the policy opens.
        network: likewise.
        features: likewise. They are tried on the run's first body, which is compiled for that.
    """
    which = str(checkpoint).strip().lower()
    if which not in CHECKPOINTS:
        raise Error(f"There is no checkpoint '{checkpoint}'. {suggest(which, CHECKPOINTS)}")
    code = UserCode(layer=layer, network=network, features=as_tuple(features))
    run, stored_checkpoint = open_run(find_run(path), code, which)
    if which == "best":
        log.info("%s", _about_best(run, stored_checkpoint))
    return run


def as_policy(source: PolicySource) -> Policy:
    """Return a policy itself, or that of a run or of a run's folder."""
    if isinstance(source, Policy):
        return source
    run = source if isinstance(source, Run) else load_run(source)
    return run.policy


def open_run(path: Path, code: UserCode = NO_CODE, which: str = "last") -> tuple[Run, Tree]:
    """Return a run with its last or best weights, and its whole checkpoint."""
    contents = read_contents(path)
    manifest = contents.manifest
    checkpoint = contents.checkpoint
    config = _config_of(path, contents.settings)
    terrain_source = config.task.terrain.file
    with reading(path / MANIFEST):
        config = with_stored_terrain(config, path, manifest["terrain"])
        bodies = [body_of_entry(entry, path / BODIES) for entry in manifest["bodies"]]
        model_spec = ModelSpec(**manifest["layout"])
        if not bodies and not model_spec.environment:
            raise ValueError("it lists no body")
        init = manifest["init"]
        search = None
        if manifest["search"]:
            search = Search(manifest["search"]["space"], manifest["search"]["fitness"], bodies)
    with reading(path / CHECKPOINT):
        if not model_spec.environment:
            _fit_to_inputs(checkpoint, config)
        if search:
            search.born = checkpoint["born"]
            search.answer = checkpoint["answer"]
        if search and (winners := checkpoint["best"]):
            bodies = [body_of_entry(entry, path / BEST) for entry in winners["bodies"]]
            model_spec = ModelSpec(**winners["layout"])
            search.fitnesses = winners["fitnesses"]

    actor = None
    critic = None
    needs_code = model_spec.layer or model_spec.network or model_spec.features
    has_code = code.layer is not None or code.network is not None or code.features
    if has_code or not needs_code:
        weights = weights_of(checkpoint, which)
        actor, critic = _load_networks(path, config, model_spec, weights, code)
        if model_spec.features:
            samples = sample_features(actor.user_features, bodies[0].load(), config.network)
            _check_features(path, model_spec, samples, manifest["packages"])
    run = Run(
        path=path,
        config=config,
        policy=Policy(actor, config, bodies, model_spec),
        metrics=_read_metrics(path, checkpoint),
        init=init,
        search=search,
        critic=critic,
        checkpoint=which,
        terrain_source=terrain_source,
    )
    return run, checkpoint


def features_for(path: Path, given: Sequence[Any]) -> tuple[Any, ...]:
    """Return those of the caller's features that a run reads."""
    manifest = read_contents(path).manifest
    with reading(path / MANIFEST):
        names = manifest["layout"]["features"]
    return tuple(feature for name, feature in find_features(given).items() if name in names)


def weights_of(checkpoint: Tree, which: str) -> Tree:
    """Return the part of a checkpoint with the last or best `actor`, `critic` and `steps`."""
    if which == "best" and checkpoint[best.KEY]:
        return checkpoint[best.KEY]
    return checkpoint


def _config_of(path: Path, stored_settings: dict[str, Any]) -> Config:
    with reading(path / CONFIG):
        complete = with_old_values(stored_settings)
    try:
        return settings.apply(Config(), settings.read(complete))
    except Error as error:
        raise Error(f"In {path / CONFIG}: {error}") from error


def _fit_to_inputs(checkpoint: Tree, config: Config) -> None:
    """Widen a checkpoint's networks to any inputs that have been added since it was stored."""
    inputs = inputs_of(config.network)
    if checkpoint["inputs"].keys() != inputs.keys():
        raise ValueError(f"it is of another kind of network than {config.network.kind}")
    add_inputs(checkpoint, checkpoint["inputs"], inputs)


def _about_best(run: Run, checkpoint: Tree) -> str:
    """Say which weights a request for the best has given."""
    if weights := checkpoint[best.KEY]:
        return (
            f"The best checkpoint of {run.path} is from step {weights['steps']:,} of "
            f"{checkpoint['steps']:,}, and scored {weights['score']:.4g}."
        )
    if run.path.parent == SHIPPED:
        return f"{run.path.name} is a shipped policy, which has only one checkpoint."
    cause = "has kept no weights yet as its best"
    if run.search:
        cause = "is a search, whose policy is already that of its best bodies"
    elif run.policy.model_spec.players and not run.config.eval.every:
        cause = "is a game trained without --eval.every, and self-play's returns rank nothing"
    return f"{run.path} {cause}, so its last checkpoint is used."


def _load_networks(
    path: Path, config: Config, model_spec: ModelSpec, weights: Tree, code: UserCode
) -> tuple[Actor, Critic]:
    model_spec.check_code(code)
    actor, critic = make_networks(config.network, model_spec, config.seed, code)
    user_module = (model_spec.layer or model_spec.network).removeprefix(USER_PREFIX)
    with reading(path / CHECKPOINT):
        try:
            actor.load_state_dict(weights["actor"])
            critic.load_state_dict(weights["critic"])
        except RuntimeError as error:
            if not user_module:
                raise
            cause = " ".join(str(error).split())[:300]
            raise Error(
                f"{path} was trained with {user_module}. Pass that unchanged: {cause}"
            ) from error
        if user_module:
            check_same(path, model_spec, [actor, critic], code)
    return actor, critic


def _check_features(
    path: Path, model_spec: ModelSpec, samples: Samples, packages: dict[str, str]
) -> None:
    """Refuse functions of the right names that compute something else."""
    name = differing(model_spec.samples, samples)
    if not name:
        return
    cause = f"Your feature {name} gives other values than it did when {path} was trained"
    if all(packages[package] == version(package) for package in ("gnnpolicy", "mujoco")):
        raise Error(f"{cause}. Pass the function as it was then.")
    log.warning("%s. Either it has changed, or this MuJoCo or gnnpolicy differs in it.", cause)


def _read_metrics(path: Path, checkpoint: Tree) -> list[Metrics]:
    """Return the readable lines up to the checkpoint. The weights need none of them."""
    file = path / METRICS
    lines = []
    with suppress(OSError):
        lines = file.read_bytes().splitlines()
    rows = []
    for line in lines:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            row = json.loads(line)
            if row["steps"] <= checkpoint["steps"]:
                rows.append({key: math.nan if row[key] is None else row[key] for key in row})
    missing = checkpoint["updates"] - len(rows)
    if missing > 0:
        log.warning("%s lacks %d of its lines. The weights are intact.", file, missing)
    return rows
