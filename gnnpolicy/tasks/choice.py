"""Which task a body gets, and at which control period."""

from collections.abc import Sequence
from itertools import chain

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import Config
from gnnpolicy.config.task import DEFAULT_DT, TaskConfig
from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene.payload import with_payload
from gnnpolicy.tasks import general, reach
from gnnpolicy.tasks.benchmarks import designs, gymnasium, modular_rl, nervenet, walkers
from gnnpolicy.tasks.gait import LimbWalk
from gnnpolicy.tasks.task import OwnTask, Task
from gnnpolicy.tasks.terrain.tiles import is_on, lay_terrain

TaskChoice = str | type[Task] | None

_SMALL = 0.2  # m
_BUILT_IN: tuple[type[Task], ...] = (
    general.RunTask,
    general.Walk,
    reach.Reach,
    general.Balance,
    nervenet.Centipede,
    nervenet.Snake,
    nervenet.Reacher,
    nervenet.Pendulum,
    *walkers.TASKS,
    *gymnasium.TASKS,
    *modular_rl.TASKS,
    *designs.TASKS,
)
TASKS = {task.name: task for task in _BUILT_IN}


def describe_tasks() -> dict[str, str]:
    """Return a line on each task that is not tied to one body."""
    return {
        name: f"{task.__doc__} It needs {task.needs}."
        for name, task in TASKS.items()
        if not issubclass(task, OwnTask)
    }


def from_caller(task: object) -> type[Task] | None:
    """Return the task that a caller asks for: a class, a name or `file.py:name`. None is auto."""
    task = usercode.find(task)
    if isinstance(task, str):
        return find_task(task)
    if task is None or (isinstance(task, type) and issubclass(task, Task)):
        return task
    raise Error(f"A task is a name, or a subclass of gnnpolicy.Task itself, not {task!r}.")


def find_task(name: str) -> type[Task] | None:
    """Return the built-in task of that name, in any letter case, or None for `auto`."""
    if name.strip().lower() == "auto":
        return None
    if name.startswith(usercode.USER_PREFIX):
        raise usercode.not_stored("task", name, "--task file.py:{0}, or task={0} in Python")
    for known, task in TASKS.items():
        if known.lower() == name.strip().lower():
            return task
    raise Error(f"There is no task '{name}'. {suggest(name, TASKS)}")


def make_task(
    body: Body,
    config: Config,
    asked: type[Task] | None = None,
    dt: float | None = None,
    trained: Sequence[tuple[str, float]] = (),
    sized_for: Body | None = None,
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
        sized_for: the body that any terrain is sized to, if not this one.
    """
    if config.network.kind == "limbs":
        if asked not in (None, general.Walk, LimbWalk):
            raise Error("A limb policy only follows commanded velocities. Use --task walk.")
        period = dt or config.body.dt or body.config.dt or LimbWalk.natural_dt(body)
        return _in_surroundings(LimbWalk, body, config.task, period, sized_for)
    own = TASKS.get(body.origin.task or "")
    asked = asked or _family_task(body, own, trained)
    if asked:
        task = asked
        if not task.fits(body):
            fitting = ", ".join(name for name, other in TASKS.items() if other.fits(body))
            raise Error(
                f"The task '{task.name}' needs {task.needs}, and {body.name} is not that. "
                f"These tasks fit it: {fitting}."
            )
    else:
        runs = (find_task(name) for name, _ in trained)
        candidates = chain([own], runs, [general.RunTask, reach.Reach])
        task = next(task for task in candidates if task and task.fits(body))
    prescribed = (own.own_dt if own else None) or task.own_dt
    run_dt = dict(reversed(trained)).get(task.name, trained[0][1]) if trained else None
    # A small robot falls over sooner, by the square root of its size.
    default = DEFAULT_DT * (min(1.0, body.size / _SMALL) ** 0.5 if body.stands else 1.0)
    period = dt or config.body.dt or body.config.dt or prescribed or run_dt or default
    return _in_surroundings(task, body, config.task, period, sized_for)


def _family_task(
    body: Body, own: type[Task] | None, trained: Sequence[tuple[str, float]]
) -> type[Task] | None:
    """Return a body's own task if it is one of modular-rl's, for which no other may stand in.

    Their robots are much alike, so a run on several families cannot tell which a plain file is.
    """
    if own:
        return own if own in modular_rl.TASKS else None
    names = {name for name, _ in trained}
    fitting = [task.name for task in modular_rl.TASKS if task.name in names and task.fits(body)]
    if len(fitting) > 1:
        raise Error(
            f"Several of the run's tasks fit {body.name}: {', '.join(fitting)}. Choose one with "
            "--task, or name its family, as in FILE@walker."
        )
    return None


def _in_surroundings(
    kind: type[Task], plain: Body, config: TaskConfig, dt: float, sized_for: Body | None
) -> Task:
    """Return a task whose body has the terrain and the payload."""
    body, terrain = plain, None
    if is_on(config.terrain):
        body, terrain = lay_terrain(plain, config.terrain, sized_for)
    if config.payload and not body.robot.mobile:
        raise Error(f"{body.name} has a fixed base, and no trunk to load. Leave task.payload out.")
    task = kind(with_payload(body, config.payload) if config.payload else body, config, dt)
    task.plain, task.terrain = plain, terrain
    return task
