"""`BodyCache`: from genomes to bodies at their task, and on to robot files."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import mujoco

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces.space import Genome, as_json
from gnnpolicy.policies.kinds import task_for
from gnnpolicy.robots.body import Body, Origin
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.generators.parts import name_task
from gnnpolicy.robots.loading import build
from gnnpolicy.runs.bodies import StoredBody, store
from gnnpolicy.tasks.task import BodySpecificTask, TensorTask
from gnnpolicy.training.checks import check_storable


class BodyBuilder(Protocol):
    """The part of a design space that the cache uses."""

    def build(self, genome: Genome) -> mujoco.MjSpec | Body:
        """Return the body that a genome describes."""


class _Entry(NamedTuple):
    body: Body
    task: TensorTask


class BodyCache:
    """Builds each genome once, for as long as it is needed."""

    def __init__(
        self,
        space: BodyBuilder,
        config: Config,
        task_type: type[TensorTask] | None,
        dt: float | None = None,
        original: Body | None = None,
        body_config: BodyConfig | None = None,
    ) -> None:
        """
        Args:
            dt: the control period, in s.
            original: the robot that is varied, whose task and terrain its variations get.
            body_config: how to read a built model, in place of `config.body`.
        """
        self._body_config = body_config or config.body
        self._space = space
        self._config = config
        self._task_type = task_type
        self._dt = dt
        self._original = original
        self._entries: dict[str, _Entry] = {}
        """By the genome's JSON text."""

    def task_of(self, genome: Genome) -> TensorTask:
        """Return a genome's body, at the search's task."""
        return self._entry(genome).task

    def body_of(self, genome: Genome) -> Body:
        """Return a genome's body, without the payload or the terrain that a task adds."""
        return self._entry(genome).body

    def _entry(self, genome: Genome) -> _Entry:
        key = json.dumps(genome)
        if key not in self._entries:
            body = self._build(genome)
            check_storable(body)
            task = task_for(body, self._config, self._task_type, self._dt, sized_for=self._original)
            self._entries[key] = _Entry(body, task)
        return self._entries[key]

    def _build(self, genome: Genome) -> Body:
        built = self._space.build(as_json(genome))
        if isinstance(built, Body) and self._original:
            return replace(built, origin=replace(built.origin, task=self._original.origin.task))
        if isinstance(built, mujoco.MjSpec):
            return build(built.copy(), Origin("the body"), self._body_config, repair=True)
        raise Error(f"A space's build must return an MjSpec, not {type(built).__name__}.")

    def invalid_reason(self, genome: Genome) -> str | None:
        """Return why a genome gives no body to train, if it does not."""
        try:
            self.task_of(genome)
        except (Error, ValueError, mujoco.FatalError) as error:  # MjSpec raises ValueError
            return " ".join(str(error).split()) or type(error).__name__
        return None

    def keep(self, genomes: Iterable[Genome]) -> None:
        """Forget every other body."""
        keys = {json.dumps(genome) for genome in genomes}
        self._entries = {key: entry for key, entry in self._entries.items() if key in keys}

    def write(self, genome: Genome, name: str, stem: Path, half_timestep: bool) -> StoredBody:
        """Write a body as one file: MJCF, or `.mjz` if it needs other files."""
        body, task = self._entry(genome)
        task_name = task.name if isinstance(task, BodySpecificTask) else None
        spec = reshape.editable(body)
        spec.modelname = name
        if half_timestep:
            spec.option.timestep = task.body.model.opt.timestep / 2
        name_task(spec, task_name)
        spec.compile()
        source = spec if _needs_files(spec) else spec.to_xml().encode()
        origin = replace(body.origin, name=name, task=task_name)
        return store(build(source, origin, body.config), stem, task.name, task.dt)


def _needs_files(spec: mujoco.MjSpec) -> bool:
    assets = [*spec.meshes, *spec.hfields, *spec.skins, *spec.textures]
    return any(asset.file or any(getattr(asset, "cubefiles", ())) for asset in assets)
