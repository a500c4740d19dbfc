"""`BodyCache`: from genomes to bodies at their task, and on to robot files."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import mujoco

from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces.space import as_json
from gnnpolicy.robots.body import Body, Origin
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.generators.parts import name_task
from gnnpolicy.robots.loading import build
from gnnpolicy.runs.bodies import StoredBody, store
from gnnpolicy.tasks.choice import make_task
from gnnpolicy.tasks.task import OwnTask, Task
from gnnpolicy.training.checks import check_storable


class BodyCache:
    """Builds each genome once, for as long as it is needed."""

    def __init__(
        self,
        space: Any,
        config: Config,
        task: type[Task] | None,
        dt: float | None = None,
        original: Body | None = None,
    ) -> None:
        """The variations of an `original` have its own task, and its terrain."""
        self._space, self._config, self._task, self._dt = space, config, task, dt
        self._original = original
        self._built: dict[str, tuple[Body, Task]] = {}

    def task_of(self, genome: Any) -> Task:
        """Return a genome's body, at the search's task."""
        return self._both(genome)[1]

    def body_of(self, genome: Any) -> Body:
        """Return a genome's body, without the payload or the terrain that a task adds."""
        return self._both(genome)[0]

    def _both(self, genome: Any) -> tuple[Body, Task]:
        key = json.dumps(genome)
        if key not in self._built:
            made = self._space.build(as_json(genome))
            if isinstance(made, Body) and self._original:
                body = replace(made, origin=replace(made.origin, task=self._original.origin.task))
            elif isinstance(made, mujoco.MjSpec):
                body = build(made.copy(), Origin("the body"), self._config.body, repair=True)
            else:
                raise Error(f"A space's build must return an MjSpec, not {type(made).__name__}.")
            check_storable(body)
            task = make_task(body, self._config, self._task, self._dt, sized_for=self._original)
            self._built[key] = body, task
        return self._built[key]

    def flaw(self, genome: Any) -> str | None:
        """Return why a genome gives no body to train, if it does not."""
        try:
            self.task_of(genome)
        except (Error, ValueError, mujoco.FatalError) as error:  # MjSpec raises ValueError
            return " ".join(str(error).split()) or type(error).__name__
        return None

    def keep(self, genomes: Iterable[Any]) -> None:
        """Forget every other body."""
        self._built = {k: self._built[k] for k in map(json.dumps, genomes) if k in self._built}

    def write(self, genome: Any, name: str, stem: Path, half_step: bool = False) -> StoredBody:
        """Write a body as one file: MJCF, or `.mjz` if it needs other files."""
        body, task = self._both(genome)
        spec, own = reshape.editable(body), task.name if isinstance(task, OwnTask) else None
        spec.modelname = name
        if half_step:
            spec.option.timestep = task.body.model.opt.timestep / 2
        name_task(spec, own)
        origin = replace(body.origin, name=name, task=own)
        assets = [*spec.meshes, *spec.hfields, *spec.skins, *spec.textures]
        spec.compile()
        needs_files = any(a.file or any(getattr(a, "cubefiles", ())) for a in assets)
        source = spec if needs_files else spec.to_xml().encode()
        return store(build(source, origin, body.config), stem, task.name, task.dt)
