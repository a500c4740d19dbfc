"""`BodyCache`: from genomes to bodies at their task, and on to robot files."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import mujoco

from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces.space import Space, as_json
from gnnpolicy.robots.body import Origin
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.generators.parts import name_task
from gnnpolicy.robots.loading import build
from gnnpolicy.robots.stored import StoredBody, store
from gnnpolicy.tasks.choice import make_task
from gnnpolicy.tasks.task import OwnTask, Task
from gnnpolicy.training.checks import check_storable


class BodyCache:
    """Builds each genome once, for as long as it is needed."""

    def __init__(
        self, space: Space, config: Config, task: type[Task] | None, dt: float | None = None
    ) -> None:
        self._space, self._config, self._task, self._dt = space, config, task, dt
        self._built: dict[str, Task] = {}

    def task_of(self, genome: Any) -> Task:
        """Return a genome's body, at the search's task."""
        key = json.dumps(genome)
        if key not in self._built:
            spec = self._space.build(as_json(genome))
            if not isinstance(spec, mujoco.MjSpec):
                raise Error(f"A space's build must return an MjSpec, not {type(spec).__name__}.")
            body = build(spec.copy(), Origin("the body"), self._config.body, repair=True)
            check_storable(body)
            self._built[key] = make_task(body, self._config, self._task, self._dt)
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

    def at_half_step(self, genome: Any) -> Task:
        """Return the same body and task, with physics steps of half the length."""
        task = self.task_of(genome)
        spec = reshape.editable(task.body)
        spec.option.timestep /= 2
        body = build(spec, task.body.origin, task.body.config)
        return type(task)(body, task.config, task.dt)

    def write(self, genome: Any, name: str, stem: Path) -> StoredBody:
        """Write a body as one file: MJCF, or `.mjz` if it needs other files."""
        task = self.task_of(genome)
        spec, own = reshape.editable(task.body), task.name if isinstance(task, OwnTask) else None
        spec.modelname = name
        name_task(spec, own)
        origin = replace(task.body.origin, name=name, task=own)
        assets = [*spec.meshes, *spec.hfields, *spec.skins, *spec.textures]
        spec.compile()
        needs_files = any(a.file or any(getattr(a, "cubefiles", ())) for a in assets)
        source = spec if needs_files else spec.to_xml().encode()
        return store(build(source, origin, task.body.config), stem, task.name, task.dt)
