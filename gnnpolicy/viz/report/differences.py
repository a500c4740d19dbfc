"""Runs side by side: which differ only in seed, and how the others differ."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path, PurePath
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.errors import listed
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.run import Run

_INCIDENTAL = ("seed", "threads", "workers", "device", "checkpoint_seconds")
_PATHS = ("task.terrain.file", "learner.teacher", "search.design.catalogue")


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed, and in how they used the machine."""

    runs: list[Run]
    names: list[str]

    @property
    def name(self) -> str:
        return listed(list(dict.fromkeys(self.names)), 3)


def describe(run: Run) -> dict[str, Any]:
    """Return what a run was trained on, and with which settings."""
    model_spec = run.policy.model_spec
    search = run.search
    names = (
        listed([short_name(body.origin.name) for body in _given_bodies(run)])
        or model_spec.environment
    )
    # Two layers may have one name, as all lambdas do. Their outputs on the probe tell them apart.
    digits = " ".join(f"{value:.3g}" for value in model_spec.probe or ())
    probe_digest = digits and f"#{sha256(digits.encode()).hexdigest()[:6]}"
    training = {
        "trained on": names if not search or search.space == "robot" else search.space,
        "task": ", ".join(dict.fromkeys(body.task for body in _given_bodies(run))),
        "init": short_name(run.init or ""),
        "own code": " ".join(
            filter(
                None,
                (
                    model_spec.layer,
                    model_spec.network,
                    probe_digest,
                    search.fitness if search else "",
                ),
            )
        ),
    }
    values = settings.flatten(asdict(run.config))
    values |= {key: short_name(values[key]) for key in _PATHS}
    values["eval.bodies"] = tuple(map(short_name, values["eval.bodies"]))
    return training | {key: value for key, value in values.items() if key not in _INCIDENTAL}


def short_name(path: str) -> str:
    """Return a name without its folders, which mean nothing to the report's readers."""
    return PurePath(path).name


def _given_bodies(run: Run) -> Sequence[StoredBody]:
    """Return the bodies that a run started from. Those of a search's policy are its results."""
    return run.search.origins if run.search else run.policy.bodies


def group_by_seed(runs: Sequence[Run]) -> list[Group]:
    """Group runs. Each is named by as much of its path as tells it from the others."""
    paths = [run.path.resolve() for run in runs]
    groups = dict[str, Group]()
    for run, path in zip(runs, paths, strict=True):
        # In a design space, the first body depends on the seed, so it must not split a group.
        is_in_space = run.search and run.search.space != "robot"
        fingerprints = [] if is_in_space else [body.fingerprint for body in _given_bodies(run)]
        key = repr([describe(run), fingerprints, bool(run.search), run.init])
        group = groups.setdefault(key, Group([], []))
        group.runs.append(run)
        group.names.append(_telling_end(path, paths))
    return list(groups.values())


def _telling_end(path: Path, paths: Sequence[Path]) -> str:
    others = [other.parts for other in paths if other != path]
    length = 1
    while any(parts[-length:] == path.parts[-length:] for parts in others):
        length += 1
    return "/".join(path.parts[-length:])


def differences(groups: Sequence[Group]) -> dict[str, list[Any]]:
    """Return each group's value of every setting on which they disagree."""
    descriptions = [describe(group.runs[0]) for group in groups]
    values = {key: [description[key] for description in descriptions] for key in descriptions[0]}
    return {key: row for key, row in values.items() if len(set(row)) > 1}
