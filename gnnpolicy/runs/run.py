"""`Run`: what a run holds, and where its folder and its files are."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from gnnpolicy.config.schema import POLICIES, Config
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.output import PathLike
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.policy import Policy

FORMAT = "gnnpolicy run"
VERSION = 3

MANIFEST = "run.json"
CONFIG = "config.toml"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.safetensors"
GENOMES = "genomes.jsonl"
BODIES = "bodies"
BEST = "best"
DESIGNS = "designs"
TERRAIN = "terrain"
"""The stem of a height field's copy among the bodies."""

CHECKPOINTS = ("last", "best")
SHIPPED = Path(str(files("gnnpolicy.assets"))) / "policies"

Metrics = dict[str, Any]
"""A line of `metrics.jsonl`."""


@dataclass(frozen=True)
class Best:
    """A body that a search has found."""

    file: Path
    """A self-contained robot file."""
    fitness: float
    source: Path | None = None
    """Of a search on a robot: the same body in the format that came in."""
    changes: list[dict[str, Any]] = field(default_factory=list)
    """How it differs from the original. Each has `name`, `was`, `now` and `unit`."""


@dataclass
class Search:
    """What a run of `evolve` has besides. Its policy's bodies are the best ones, in order."""

    space: str
    fitness: str
    """The name of the caller's fitness function, if there is one."""
    origins: list[StoredBody]
    """The body that the search was set up with."""
    fitnesses: list[float] = field(default_factory=list)
    born: int = 0
    """The number of genomes."""
    answer: dict[str, Any] | None = None
    """Of a finished search on a robot: how the best bodies compare with the original."""
    unsaved_files: dict[str, bytes] = field(default_factory=dict)
    """Until a new run begins: what it must keep among its bodies, such as the robot's own files."""


@dataclass
class Run:
    """A run. Get one from `train`, `evolve` or `load_run`.

    Attributes:
        path: its folder.
        config: every setting, such as `run.config.learner.epochs`.
        policy: its `Policy`.
        metrics: a flat dict for each update.
    """

    path: Path
    config: Config = field(repr=False)
    policy: Policy = field(repr=False)
    metrics: list[Metrics] = field(repr=False)
    init: str | None = field(default=None, repr=False)
    search: Search | None = field(default=None, repr=False)
    critic: Critic | None = field(default=None, repr=False)
    checkpoint: str = field(default="last", repr=False)
    """The weights that were asked for."""
    terrain_source: str = field(default="", repr=False)
    """Where the user's height field was. `config` names the run's own copy of it."""

    def __post_init__(self) -> None:
        self.policy.run = self

    def networks(self) -> tuple[Actor, Critic]:
        """Return the actor and the critic, to train from."""
        actor = self.policy.actor  # which says so if the user's code for it was not passed
        assert self.critic is not None
        return actor, self.critic

    @property
    def best(self) -> Best:
        """The best body that `evolve` has found, with its `file` and its `fitness`.

        For a robot it also has `source`, in the format that came in, and its `changes`.
        """
        if not self.search or not self.search.fitnesses:
            cause = "is not a search. Start one with evolve"
            if self.search:
                cause = f"has saved no body, or dropped them all: {GENOMES} there says why"
            raise Error(f"{self.path} {cause}.")
        return self.found(0)

    def found(self, place: int) -> Best:
        """Return one of a search's best bodies, by its place among the policy's."""
        assert self.search
        file = self.policy.bodies[place].file
        fitness = self.search.fitnesses[place]
        if not self.search.answer:
            return Best(file, fitness)
        entry = self.search.answer["bodies"][place]
        source = self.path.absolute() / DESIGNS / file.stem / Path(entry["source"]).name
        return Best(file, fitness, source, entry["changes"])

    @property
    def comparison(self) -> dict[str, Any] | None:
        """Of a finished search on a robot: the verdict, and what else `evolve --json` adds.

        - `verdict`, and the `gain` as a share, with `mean`, `low`, `high`, `half_timestep`, and the
          first three for each of the `objectives`. If the episodes were too short, `gain` is None,
          and `shortfall` has the `steps_needed`.
        - `original` and `challenger`, each with `scores`, `fitness`, `styles`, its `limit`, what is
          `unmet`, whether it was `still_improving`, its `top_speed`, and its `mass`, `price`,
          `power`, `heat`, `motor_load`, `peak_torque`, `return_mean`, `falls` and `episodes`.
        - `best`, with `file`, `source`, `scores` and `changes`, each with `name`, `was`, `now` and
          `unit`. With several objectives, `front` is a list like it.
        - Each change's `worth`, those that were `undone`, and the design's `motors`.
        - `require`, what is `binding`, the `cruise` speed, the `rounds`, and the `lineage`.
        """
        if not self.search or not self.search.answer:
            return None
        answer = self.search.answer
        shared_keys = ("verdict", "gain", "cruise", "original", "challenger")
        result = {key: answer[key] for key in shared_keys} | answer["details"]
        result["best"] = self._found_as_json(0) | {"scores": answer["scores"]}
        result["shortfall"] = answer["shortfall"]
        if len(self.config.search.objectives) > 1:
            result["front"] = [
                self._found_as_json(member["place"])
                | {"fitness": member["fitness"], "scores": member["scores"]}
                for member in answer["front"]
            ]
        return result

    def _found_as_json(self, place: int) -> dict[str, Any]:
        found = self.found(place)
        return asdict(found) | {"file": str(found.file), "source": str(found.source)}

    @property
    def genomes(self) -> list[dict[str, Any]]:
        """Every genome of a search, each with its `id`, `parent` and `fitness`."""
        if not self.search:
            return []
        with reading(self.path / GENOMES):
            lines = (self.path / GENOMES).read_bytes().splitlines()
            # Any later lines were never checkpointed.
            return [json.loads(lines[number]) for number in range(self.search.born)]


RunSource = Run | PathLike
PolicySource = Policy | RunSource


def find_run(path: RunSource) -> Path:
    """Return the folder of a run, or else of the shipped policy of that name."""
    if isinstance(path, Run):
        return path.path
    if not isinstance(path, str | os.PathLike):
        raise Error(f"A run is given by its folder, and not by a {type(path).__name__}.")
    folder = Path(path).expanduser()
    name = os.fspath(path).strip().lower()
    if name in POLICIES and not (folder / MANIFEST).exists():
        return SHIPPED / name
    return folder


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Report whatever goes wrong with a file's content as damage to the run."""
    try:
        yield
    except (OSError, ValueError, LookupError, AttributeError, TypeError, RuntimeError) as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())[:200]
        raise Error(
            f"The run {file.parent} is damaged: cannot use {file.name} ({reason}). "
            "Restore the folder from a copy, or train again."
        ) from error
