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
from gnnpolicy.config.body import BodyConfig
from gnnpolicy.config.schema import POLICIES, Config
from gnnpolicy.config.usercode import NO_CODE, USER_PREFIX, UserCode
from gnnpolicy.envs.joint_graph.user_features import Features, differing, find_features, sample
from gnnpolicy.errors import Error, suggest
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.models.user.checks import check_same
from gnnpolicy.output import PathLike
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.robots.body import Origin
from gnnpolicy.runs.best import KEY
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.checkpoint import decode
from gnnpolicy.runs.migrations import add_inputs, inputs_of
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import (
    BEST,
    BODIES,
    CHECKPOINT,
    CHECKPOINTS,
    CONFIG,
    FORMAT,
    MANIFEST,
    METRICS,
    SHIPPED,
    VERSION,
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
    layer: Any = None,
    network: Any = None,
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
    if (which := str(checkpoint).strip().lower()) not in CHECKPOINTS:
        raise Error(f"There is no checkpoint '{checkpoint}'. {suggest(which, CHECKPOINTS)}")
    code = UserCode(layer=layer, network=network, features=as_tuple(features))
    run, stored = open_run(find_run(path), code, which)
    if which == "best":
        log.info("%s", _about_best(run, stored))
    return run


def _about_best(run: Run, checkpoint: dict[str, Any]) -> str:
    """Say which weights a request for the best has given."""
    if best := checkpoint.get(KEY):
        return (
            f"The best checkpoint of {run.path} is from step {best['steps']:,} of "
            f"{checkpoint['steps']:,}, and scored {best['score']:.4g}."
        )
    if run.path.parent == SHIPPED:
        return f"{run.path.name} is a shipped policy, which has only one checkpoint."
    cause = "has scored no weights yet"
    if run.search:
        cause = "is a search, whose policy is already that of its best bodies"
    elif KEY not in checkpoint:
        cause = "was trained by a version that kept no best checkpoint"
    elif run.policy.model_spec.players and not run.config.eval.every:
        cause = "is a game trained without --eval.every, and self-play's returns rank nothing"
    return f"{run.path} {cause}, so its last checkpoint is used."


def as_policy(source: PolicySource) -> Policy:
    """Return a policy itself, or that of a run or of a run's folder."""
    if isinstance(source, Policy):
        return source
    return (source if isinstance(source, Run) else load_run(source)).policy


def open_run(
    path: Path, code: UserCode = NO_CODE, which: str = "last"
) -> tuple[Run, dict[str, Any]]:
    """Return a run with its last or best weights, and its whole checkpoint."""
    manifest = _read_manifest(path)
    with reading(path / MANIFEST):
        bodies = [_stored_body(path, entry) for entry in manifest["bodies"]]
        model_spec, init, search = (
            ModelSpec(**manifest["layout"]),
            manifest["init"],
            manifest["search"],
        )
        search = search and Search(search["space"], search["fitness"], bodies)
        if not bodies and not model_spec.environment:
            raise ValueError("it lists no body")
    stored = settings.read_file(path / CONFIG)
    with reading(path / CONFIG):
        config = settings.apply(Config(), settings.migrate(stored))
    terrain_source = config.task.terrain.file
    with reading(path / MANIFEST):
        config = with_stored_terrain(config, path, manifest.get("terrain"))
    with reading(path / CHECKPOINT):
        # One read, so that a trainer which replaces the file meanwhile cannot mix two versions.
        checkpoint = decode((path / CHECKPOINT).read_bytes())
        if not model_spec.environment:
            inputs = checkpoint.get("inputs", manifest["inputs"])
            if inputs.keys() != inputs_of(config.network).keys():
                raise ValueError(f"it is of another kind of network than {config.network.kind}")
            add_inputs(checkpoint, inputs, inputs_of(config.network))
        if search:
            search.born, search.answer = checkpoint["born"], checkpoint.get("answer")
        if search and (best := checkpoint["best"]):
            bodies = [_stored_body(path, entry, BEST) for entry in best["bodies"]]
            model_spec, search.fitnesses = ModelSpec(**best["layout"]), best["fitnesses"]
    actor = critic = None
    given = code.layer is not None or code.network is not None or code.features
    if given or not (model_spec.layer or model_spec.network or model_spec.features):
        actor, critic = _load_networks(
            path, config, model_spec, weights_of(checkpoint, which), code
        )
        if model_spec.features:
            _check_features(path, actor, model_spec, bodies[0], manifest["packages"])
    policy, metrics = Policy(actor, config, bodies, model_spec), _read_metrics(path, checkpoint)
    run = Run(path, config, policy, metrics, init, search, critic, which, terrain_source)
    return run, checkpoint


def features_for(path: Path, given: Sequence[Any]) -> tuple[Any, ...]:
    """Return those of the caller's features that a run reads."""
    with reading(path / MANIFEST):
        names = _read_manifest(path)["layout"].get("features", ())
    return tuple(one for name, one in find_features(given).items() if name in names)


def _check_features(
    path: Path, actor: Actor, model_spec: ModelSpec, body: StoredBody, packages: dict[str, str]
) -> None:
    """Refuse functions of the right names that compute something else."""
    if name := differing(model_spec.samples, sample(actor.user_features, body.load())):
        cause = f"Your feature {name} gives other values than it did when {path} was trained"
        if all(packages[one] == version(one) for one in ("gnnpolicy", "mujoco")):
            raise Error(f"{cause}. Pass the function as it was then.")
        log.warning("%s. Either it has changed, or this MuJoCo or gnnpolicy differs in it.", cause)


def weights_of(checkpoint: dict[str, Any], which: str) -> dict[str, Any]:
    """Return the part of a checkpoint with the last or best `actor`, `critic` and `steps`."""
    return (which == "best" and checkpoint.get(KEY)) or checkpoint


def _load_networks(
    path: Path, config: Config, model_spec: ModelSpec, checkpoint: dict[str, Any], code: UserCode
) -> tuple[Actor, Critic]:
    model_spec.check_code(code)
    actor, critic = make_networks(config.network, model_spec, config.seed, code)
    with reading(path / CHECKPOINT):
        try:
            actor.load_state_dict(checkpoint["actor"])
            critic.load_state_dict(checkpoint["critic"])
        except RuntimeError as error:
            if own := (model_spec.layer or model_spec.network).removeprefix(USER_PREFIX):
                cause = " ".join(str(error).split())[:300]
                raise Error(
                    f"{path} was trained with {own}. Pass that unchanged: {cause}"
                ) from error
            raise
        if model_spec.layer or model_spec.network:
            check_same(path, model_spec, [actor, critic], code)
    return actor, critic


def _read_metrics(path: Path, checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the readable lines up to the checkpoint. The weights need none of them."""
    rows, file = [], path / METRICS
    with suppress(OSError):
        for line in file.read_bytes().splitlines():
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                if (row := json.loads(line))["steps"] <= checkpoint["steps"]:
                    rows.append({key: math.nan if x is None else x for key, x in row.items()})
    if (missing := checkpoint["updates"] - len(rows)) > 0:
        log.warning("%s lacks %d of its lines. The weights are intact.", file, missing)
    return rows


def _read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise Error(
            f"There is no run at {path}. Give the folder that `train` wrote, "
            f"or a shipped policy: {', '.join(POLICIES)}."
        )
    foreign = Error(f"{path} is not a gnnpolicy run. Give the folder that `train` wrote.")
    if not (path / MANIFEST).is_file():
        raise foreign
    with reading(path / MANIFEST):
        manifest = json.loads((path / MANIFEST).read_bytes())
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise foreign
        if manifest["version"] > VERSION:
            raise Error(
                f"The run {path} has format version {manifest['version']}, and this gnnpolicy "
                f"reads up to {VERSION}. Upgrade gnnpolicy."
            )
    return manifest


def _stored_body(path: Path, entry: dict[str, Any], folder: str = BODIES) -> StoredBody:
    origin = Origin(entry["name"], entry["own_task"], tuple(entry["repairs"]))
    # Only the name, so that a run cannot point outside its own folder.
    file = path.absolute() / folder / Path(entry["file"]).name
    own = settings.migrate(settings.read({"body": entry["settings"]}), "body.")
    config = settings.apply(BodyConfig(), own, "body.")
    task, dt = entry["task"], float(entry["dt"])
    # The first release had no setting for the timestep.
    body_format = entry.get("format", 2 if "timestep" in entry["settings"] else 1)
    nodes = int(entry["nodes"])
    digest = entry.get("sha256", "")
    return StoredBody(
        origin, file, config, task, dt, entry["fingerprint"], nodes, digest, body_format == 1
    )
