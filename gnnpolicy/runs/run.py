"""`Run`, and reading one from its folder. Nothing in the folder is ever executed."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from gnnpolicy import settings
from gnnpolicy.bodies.body import Origin
from gnnpolicy.bodies.descriptors import ACTION_DESCRIPTORS, NODE_DESCRIPTORS
from gnnpolicy.bodies.graph import EDGE_TYPES, NODE_TYPES
from gnnpolicy.bodies.stored import StoredBody
from gnnpolicy.config import Config
from gnnpolicy.errors import Error
from gnnpolicy.features import FEATURES
from gnnpolicy.networks.factory import make_networks
from gnnpolicy.policy import Policy
from gnnpolicy.runs.checkpoint import decode

FORMAT, VERSION = "gnnpolicy run", 1
MANIFEST, CONFIG, METRICS = "run.json", "config.toml", "metrics.jsonl"
CHECKPOINT, BODIES = "checkpoint.safetensors", "bodies"
INPUTS = {
    "features": list(FEATURES),
    "node_descriptors": list(NODE_DESCRIPTORS),
    "action_descriptors": list(ACTION_DESCRIPTORS),
    "node_types": list(NODE_TYPES),
    "edge_types": list(EDGE_TYPES),
}


@dataclass
class Run:
    """A training run. Get one from `train` or `load_run`."""

    path: Path
    config: Config = field(repr=False)
    """Every setting, such as `run.config.learner.epochs`."""
    policy: Policy = field(repr=False)
    metrics: list[dict[str, Any]] = field(repr=False)
    """A flat dict for each update."""
    init: str | None = field(default=None, repr=False)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open a run's folder, as of its last checkpoint. No body is compiled."""
    return open_run(Path(path).expanduser())[0]


PolicySource = Policy | Run | str | os.PathLike[str]


def as_policy(source: PolicySource) -> Policy:
    """Return a policy itself, or that of a run or of a run's folder."""
    if isinstance(source, Policy):
        return source
    return (source if isinstance(source, Run) else load_run(source)).policy


def open_run(path: Path) -> tuple[Run, dict[str, Any]]:
    """Return a run and its checkpoint."""
    manifest = _read_manifest(path)
    with reading(path / MANIFEST):
        bodies = [_stored_body(path, entry) for entry in manifest["bodies"]]
        layout, init = manifest["layout"], manifest["init"]
        if not bodies:
            raise ValueError("it lists no body")
    config = _read_config(path / CONFIG)
    with reading(path / CHECKPOINT):
        # One read, so that a trainer which replaces the file meanwhile cannot mix two versions.
        checkpoint = decode((path / CHECKPOINT).read_bytes())
        actor, _ = make_networks(config.network, layout, config.seed)
        actor.load_state_dict(checkpoint["actor"])
    with reading(path / METRICS), (path / METRICS).open(encoding="utf-8") as file:
        # Lines after the checkpoint's describe updates whose weights were never saved.
        metrics = [json.loads(line) for line in islice(file, checkpoint["updates"])]
        if len(metrics) < checkpoint["updates"]:
            raise ValueError(f"it has {len(metrics)} lines of {checkpoint['updates']}")
    policy = Policy(actor, config, bodies, layout)
    return Run(path, config, policy, metrics, init), checkpoint


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Report whatever goes wrong with a file's content as damage to the run."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())[:200]
        raise Error(
            f"The run {file.parent} is damaged: cannot use {file.name} ({reason}). "
            "Restore the folder from a copy, or train again."
        ) from error


def _read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise Error(f"There is no run at {path}. Give the folder that `train` wrote.")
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
        if manifest["inputs"] != INPUTS:
            raise ValueError("it lists other inputs than its format version has")
    return manifest


def _read_config(file: Path) -> Config:
    stored = settings.read(file)
    with reading(file):
        if missing := sorted(settings.SETTINGS.keys() - stored.keys()):
            raise ValueError(f"it lacks {missing[0]}")
    return settings.apply(Config(), stored)


def _stored_body(path: Path, entry: dict[str, Any]) -> StoredBody:
    origin = Origin(entry["name"], entry["own_task"], tuple(entry["repairs"]))
    # Only the name, so that a run cannot point outside its own folder.
    file = path.absolute() / BODIES / Path(entry["file"]).name
    config = settings.apply(Config(), settings.read({"body": entry["settings"]})).body
    return StoredBody(origin, file, config, entry["task"], float(entry["dt"]), entry["fingerprint"])
