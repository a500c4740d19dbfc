"""Runs side by side: which differ only in seed, and how the others differ."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256
from os.path import commonpath
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.errors import listed
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.run import Run

_INCIDENTAL = ("seed", "threads", "workers", "device", "checkpoint_seconds")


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
    model_spec, search = run.policy.model_spec, run.search
    names = listed([body.origin.name for body in _given(run)]) or model_spec.environment
    # Two layers may have one name, as all lambdas do.
    digits = " ".join(f"{x:.3g}" for x in model_spec.probe or ())
    tag = digits and f"#{sha256(digits.encode()).hexdigest()[:6]}"
    own = {
        "trained on": names if not search or search.space == "robot" else search.space,
        "task": ", ".join(dict.fromkeys(body.task for body in _given(run))),
        "init": run.init or "",
        "own code": " ".join(
            filter(
                None, (model_spec.layer, model_spec.network, tag, search.fitness if search else "")
            )
        ),
    }
    chosen = settings.flatten(asdict(run.config))
    return own | {key: value for key, value in chosen.items() if key not in _INCIDENTAL}


def _given(run: Run) -> Sequence[StoredBody]:
    return run.search.origins if run.search else run.policy.bodies


def group_by_seed(runs: Sequence[Run]) -> list[Group]:
    """Group runs. Each is named by as much of its path as tells it from the others."""
    paths = [run.path.resolve() for run in runs]
    shared, groups = commonpath([path.parent for path in paths]), dict[str, Group]()
    for run, path in zip(runs, paths, strict=True):
        drawn = run.search and run.search.space != "robot"  # its first body comes from the seed
        bodies = [] if drawn else [body.fingerprint for body in _given(run)]
        group = groups.setdefault(repr([describe(run), bodies, bool(run.search)]), Group([], []))
        group.runs.append(run)
        group.names.append(path.relative_to(shared).as_posix())
    return list(groups.values())


def differences(groups: Sequence[Group]) -> dict[str, list[Any]]:
    """Return each group's value of every setting on which they disagree."""
    described = [describe(group.runs[0]) for group in groups]
    values = {key: [one[key] for one in described] for key in described[0]}
    return {key: row for key, row in values.items() if len(set(row)) > 1}
