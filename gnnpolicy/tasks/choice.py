"""Which task a body gets, and at which control period."""

from collections.abc import Sequence

from gnnpolicy.bodies.body import Body
from gnnpolicy.config import Config
from gnnpolicy.errors import Error, suggest
from gnnpolicy.tasks import general, gymnasium, nervenet, reach
from gnnpolicy.tasks.task import Task

DEFAULT_DT = 0.02
_BUILT_IN: tuple[type[Task], ...] = (
    general.Run,
    reach.Reach,
    nervenet.Centipede,
    nervenet.Snake,
    *gymnasium.TASKS,
)
TASKS = {task.name: task for task in _BUILT_IN}


def describe_tasks() -> dict[str, str]:
    """Return a line on each task that is not tied to one body."""
    return {
        name: f"{task.__doc__} It needs {task.needs}."
        for name, task in TASKS.items()
        if task not in gymnasium.TASKS
    }


def find_task(name: str) -> type[Task]:
    """Return the task of that name, in any letter case."""
    for known, task in TASKS.items():
        if known.lower() == name.strip().lower():
            return task
    raise Error(f"There is no task '{name}'. {suggest(name, TASKS)}")


def make_task(
    body: Body,
    config: Config,
    asked: str | None = None,
    dt: float | None = None,
    trained: Sequence[tuple[str, float]] = (),
) -> Task:
    """Return a body's task.

    Args:
        body: the body.
        config: the run's settings.
        asked: the caller's task. Without one, it is the body's own, else the run's if that fits,
            else a general one.
        dt: the caller's control period. Without one, it is `body.dt`, else that of the body's own
            task or of the chosen one, else the run's.
        trained: the task and control period of each of the run's bodies.
    """
    own = TASKS.get(body.origin.task or "")
    if asked and asked != "auto":
        task = find_task(asked)
        if not task.fits(body):
            fitting = ", ".join(name for name, other in TASKS.items() if other.fits(body))
            raise Error(
                f"The task '{task.name}' needs {task.needs}, and {body.name} is not that. "
                f"These tasks fit it: {fitting}."
            )
    else:
        candidates = (own, *(TASKS.get(name) for name, _ in trained), general.Run, reach.Reach)
        task = next(task for task in candidates if task and task.fits(body))
    prescribed = (own.own_dt if own else None) or task.own_dt
    run_dt = dict(reversed(trained)).get(task.name, trained[0][1]) if trained else None
    return task(body, config.task, dt or config.body.dt or prescribed or run_dt or DEFAULT_DT)
