"""`Specimen`: a design as it is tested, with its motors and with the scene of its mission."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gnnpolicy.errors import Error
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.codesign.requirements import Requirements
from gnnpolicy.evolution.evaluation.episodes import Condition
from gnnpolicy.evolution.evaluation.trial_env import at_half_timestep
from gnnpolicy.evolution.spaces.robot_designs import RobotDesigns
from gnnpolicy.evolution.spaces.space import Genome
from gnnpolicy.robots.design.bill import Bill
from gnnpolicy.robots.loading import build
from gnnpolicy.robots.scene.payload import with_payload
from gnnpolicy.tasks.choice import on_another_body
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.training.agility.stairs import spec_with_stairs


class Specimen(NamedTuple):
    task: TensorTask
    mission_task: TensorTask
    """The same with the stairs and the payload that are required."""
    bill: Bill
    mass: float
    """In kg, without any payload."""

    def task_for(self, condition: Condition) -> TensorTask:
        return self.mission_task if condition.kind == "mission" else self.task

    def at_half_timestep(self) -> "Specimen":
        task = at_half_timestep(self.task)
        is_plain = self.mission_task is self.task
        mission_task = task if is_plain else at_half_timestep(self.mission_task)
        return self._replace(task=task, mission_task=mission_task)


Builder = Callable[[], Specimen | str]
"""Builds a specimen, or says why that fails. Only the rank that needs it calls it."""


class Specimens:
    """Each is kept for as long as the cache keeps its body."""

    def __init__(self, space: RobotDesigns, cache: BodyCache, requirements: Requirements) -> None:
        self._space = space
        self._cache = cache
        self._requirements = requirements
        self._missions: WeakKeyDictionary[TensorTask, TensorTask | None] = WeakKeyDictionary()

    def builder(self, genome: Genome) -> Builder:
        return partial(self._built, genome)

    def _built(self, genome: Genome) -> Specimen | str:
        return self._cache.invalid_reason(genome) or self.of(genome)

    def of(self, genome: Genome) -> Specimen:
        """Return the specimen of a genome that can be built."""
        if not self._requirements.payload:
            genome = self._space.without_payload(genome)
        task = self._cache.task_of(genome)
        body = self._cache.body_of(genome)
        built_in_payload = self._space.payload_of(genome)
        if task not in self._missions:
            payload = self._requirements.payload - built_in_payload
            self._missions[task] = self._mission_task(task, payload)
        mission_task = self._missions[task] or task
        bill = self._space.bill(genome, body)
        return Specimen(task, mission_task, bill, body.mass - built_in_payload)

    def _mission_task(self, task: TensorTask, payload: float) -> TensorTask | None:
        """Return the task on the stairs and with `payload` kg more, if either is asked for."""
        flight = self._requirements.flight
        if not flight and not payload:
            return None
        if flight:
            spec = None if task.terrain else spec_with_stairs(task.plain, [flight])
            if spec is None:
                raise Error(
                    "Stairs are laid on a level floor, which this robot does not stand on. Leave "
                    "out task.terrain, or the stair in search.require."
                )
            body = build(spec, task.plain.origin, task.plain.config)
            task = on_another_body(task, replace(body, notes=()))
        if payload:
            loaded = with_payload(task.body, payload)
            task = task.with_body(replace(loaded, payload=task.body.payload + payload))
        return task
