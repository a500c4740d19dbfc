"""What a rank does for a run: a `Runner`, such as training on bodies, an environment or a game."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

from gnnpolicy.config.usercode import UserCode
from gnnpolicy.games.openspiel import Game
from gnnpolicy.games.self_play import SelfPlayCollector
from gnnpolicy.models.base import Critic
from gnnpolicy.processors import core_count
from gnnpolicy.rl.collectors import Collector, GymCollector, RobotCollector
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.rl.scores import distinct
from gnnpolicy.rl.trainer import Trainer
from gnnpolicy.robots.loading import expand
from gnnpolicy.tasks.choice import find_task, from_caller
from gnnpolicy.tasks.task import Task
from gnnpolicy.training.environments import stored_environment
from gnnpolicy.training.evaluation import Subject, score, subjects_of
from gnnpolicy.training.runs.run import Run
from gnnpolicy.training.runs.writer import RunWriter

DEFAULT_EVAL_EVERY = 100_000


class Runner(Protocol):
    """Every rank has one, and calls `iterate` in step with the others."""

    pg: ProcessGroup
    steps: int

    def iterate(self) -> dict[str, Any]:
        """Do the next piece of work, and return its metrics."""

    def extra_metrics(self, steps_before: int) -> dict[str, float]:
        """Return what rank 0 alone measures after that."""

    def own_state(self) -> dict[str, Any]:
        """Return what differs between ranks."""

    def save(self, writer: RunWriter, ranks: Sequence[dict[str, Any]]) -> None:
        """On rank 0, write a checkpoint, with each rank's own state."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from a checkpoint."""

    def close(self) -> None: ...


Starter = Callable[[Run, Critic, UserCode, ProcessGroup], Runner]


def chosen_task(run: Run, code: UserCode) -> type[Task] | None:
    """Return the task that the caller gives, or else the one that the run's settings name."""
    return from_caller(code.task) or find_task(run.config.task.name)


class Training(Trainer):
    """The job of `train`."""

    def __init__(self, run: Run, critic: Critic, code: UserCode, pg: ProcessGroup) -> None:
        self._run, self._code = run, code
        super().__init__(self._collector(pg), run.policy.actor, critic)
        for learner in self.learners if run.init else ():
            learner.ease_in()

    def _collector(self, pg: ProcessGroup) -> Collector:
        policy, config = self._run.policy, self._run.config
        if name := policy.layout.environment:
            environment = stored_environment(name, self._code.environment)
            if isinstance(environment, Game):
                return SelfPlayCollector(environment, config, pg)
            return GymCollector(environment, config, pg)
        chosen, bodies = chosen_task(self._run, self._code), policy.bodies
        names, costs = [body.origin.name for body in bodies], [body.nodes for body in bodies]
        # Storing a body rounds its numbers, so even a new run trains on the stored copies.
        return RobotCollector(
            lambda i: policy.task_on(bodies[i], chosen, bodies[i].dt), names, costs, config, pg
        )

    @cached_property
    def _watched(self) -> list[Subject]:
        policy, config, own = self._run.policy, self._run.config, self._code.environment
        if not config.eval.bodies and not config.eval.every:
            return []
        sources = expand(config.eval.bodies) or ([] if own is None else [own])
        return list(subjects_of(policy, sources, chosen_task(self._run, self._code)))

    def extra_metrics(self, steps_before: int) -> dict[str, float]:
        policy, config = self._run.policy, self._run.config
        every = config.eval.every or DEFAULT_EVAL_EVERY
        if self.steps < config.steps and self.steps // every == steps_before // every:
            return {}
        how = config.eval.episodes, config.seed, config.threads or core_count()
        rows = [row for subject in self._watched for row in score(policy, subject, *how)]
        names = distinct([row["body"] for row in rows])
        scores = {f"eval/{name}": row["return_mean"] for name, row in zip(names, rows, strict=True)}
        if rows and "nash_conv" in rows[0]:
            scores["eval/nash_conv"] = rows[0]["nash_conv"]
        return scores

    def save(self, writer: RunWriter, ranks: Sequence[dict[str, Any]]) -> None:
        writer.write_checkpoint(self.state_dict(ranks))

    def close(self) -> None:
        self.collector.close()
