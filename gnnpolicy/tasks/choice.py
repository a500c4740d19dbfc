"""Which task a body gets, and at which control period."""

from collections.abc import Sequence
from itertools import chain

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import Config
from gnnpolicy.config.settings import Settings
from gnnpolicy.config.task import DEFAULT_DT, TaskConfig
from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene.payload import with_payload
from gnnpolicy.tasks import general, reach
from gnnpolicy.tasks.benchmarks import designs, gymnasium, modular_rl, nervenet, walkers
from gnnpolicy.tasks.task import BodySpecificTask, TensorTask
from gnnpolicy.tasks.terrain.tiles import is_on, lay_terrain
from gnnpolicy.tasks.terrain.underfoot import can_have_ground_underfoot, with_ground_underfoot
from gnnpolicy.tasks.user.task import GoalTask, Task, adapted
from gnnpolicy.tasks.walking.agile import Agile
from gnnpolicy.tasks.walking.stride import Stride
from gnnpolicy.tasks.walking.walk import Walk

TaskChoice = str | type[Task] | None
Trained = Sequence[tuple[str, float]]
"""The task and the control period of each of a run's bodies."""

_SMALL = 0.2  # m
_BUILT_IN: tuple[type[TensorTask], ...] = (
    general.RunTask,
    Walk,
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
WALK_RECIPES: dict[str, type[Walk]] = {"plain": Walk, "stride": Stride, "agile": Agile}
"""By `task.recipe`."""


def describe_tasks() -> dict[str, str]:
    """Return a line on each task that is not tied to one body."""
    return {
        name: f"{task.__doc__} It needs {task.needs}."
        for name, task in TASKS.items()
        if not issubclass(task, BodySpecificTask)
    }


def from_caller(task: object) -> type[TensorTask] | None:
    """Return the task that a caller asks for: a class, a name or `file.py:name`. None is auto."""
    task = usercode.find(task)
    if task is None:
        return None
    if isinstance(task, str):
        return find_task(task)
    if isinstance(task, type) and issubclass(task, Task):
        return adapted(task)  # type: ignore[arg-type]  # mypy does not see that a class hashes
    raise Error(f"A task is a name, or a subclass of gnnpolicy.Task itself, not {task!r}.")


def settings_for_task(task: type[TensorTask] | None) -> Settings:
    """Return those that follow from a goal of the user's. Nothing tells how to mirror that."""
    if not (task and issubclass(task, GoalTask)):
        return {}
    return {"network.goal_size": task.goal_size, "network.mirror": False}


def find_task(name: str) -> type[TensorTask] | None:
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
    asked: type[TensorTask] | None = None,
    dt: float | None = None,
    trained: Trained = (),
    sized_for: Body | None = None,
) -> TensorTask:
    """Return a body's task.

    Args:
        body: the body.
        config: the run's settings.
        asked: the caller's task. Without one, it is the body's own, else the run's if that fits,
            else a general one.
        dt: the caller's control period. Without one, it is `body.dt`, else that of the body's own
            task or of the chosen one, else the run's.
        trained: the run's tasks.
        sized_for: the body that any terrain is sized to, if not this one.
    """
    native = TASKS.get(body.origin.task or "")
    task = asked or _family_task(body, native, trained) or _first_that_fits(body, native, trained)
    if task is Walk:
        task = WALK_RECIPES[config.task.recipe]
    if not task.fits(body):
        fitting = ", ".join(name for name, other in TASKS.items() if other.fits(body))
        raise Error(
            f"The task '{task.name}' needs {task.needs}, and {body.name} is not that. "
            f"These tasks fit it: {fitting}."
        )
    periods = [
        dt,
        config.body.dt,
        body.config.dt,
        native.prescribed_dt if native else None,
        task.prescribed_dt,
        _trained_period(task, trained),
    ]
    period = next(filter(None, periods), None) or _usual_period(body)
    return _in_surroundings(task, body, config.task, period, sized_for)


def on_another_body(task: TensorTask, body: Body) -> TensorTask:
    """Return the same task for a robot of the same layout, on the same terrain."""
    other = _in_surroundings(type(task), body, task.config, task.dt, task.plain)
    other.user_rewards = task.user_rewards
    other.user_features = task.user_features
    other.length = task.length
    other.command_seconds = task.command_seconds
    return other


def _first_that_fits(
    body: Body, native: type[TensorTask] | None, trained: Trained
) -> type[TensorTask]:
    of_the_run = (find_task(name) for name, _ in trained)
    candidates = chain([native], of_the_run, [general.RunTask, reach.Reach])
    return next(task for task in candidates if task and task.fits(body))


def _trained_period(task: type[TensorTask], trained: Trained) -> float | None:
    """Return the period of the run's first body at this task, or else of its first body."""
    at_this_task = (dt for name, dt in trained if name == task.name)
    return next(at_this_task, trained[0][1] if trained else None)


def _usual_period(body: Body) -> float:
    """A small robot falls over sooner, by the square root of its size."""
    return DEFAULT_DT * (min(1.0, body.size / _SMALL) ** 0.5 if body.stands else 1.0)


def _family_task(
    body: Body, native: type[TensorTask] | None, trained: Trained
) -> type[TensorTask] | None:
    """Return a body's own task if it is one of modular-rl's, for which no other may stand in.

    Their robots are much alike, so a run on several families cannot tell which a plain file is.
    """
    if native:
        return native if native in modular_rl.TASKS else None
    names = {name for name, _ in trained}
    fitting = [task.name for task in modular_rl.TASKS if task.name in names and task.fits(body)]
    if len(fitting) > 1:
        raise Error(
            f"Several of the run's tasks fit {body.name}: {', '.join(fitting)}. Choose one with "
            "--task, or name its family, as in FILE@walker."
        )
    return None


def _in_surroundings(
    task_class: type[TensorTask], plain: Body, config: TaskConfig, dt: float, sized_for: Body | None
) -> TensorTask:
    """Return a task whose body has the terrain and the payload."""
    body = plain
    terrain = None
    if is_on(config.terrain):
        body, terrain = lay_terrain(plain, config.terrain, sized_for)
    # Only feet meet ground underfoot, so a cost of other contacts needs the whole floor.
    wants_underfoot = config.random.ground > 0 and not terrain and not config.contacts_weight
    has_ground_underfoot = wants_underfoot and can_have_ground_underfoot(plain)
    if has_ground_underfoot:
        body = with_ground_underfoot(plain)
    if config.payload:
        if not body.robot.mobile:
            raise Error(
                f"{body.name} has a fixed base, and no trunk to load. Leave task.payload out."
            )
        body = with_payload(body, config.payload)
    task = task_class(body, config, dt)
    task.plain = plain
    task.terrain = terrain
    task.has_ground_underfoot = has_ground_underfoot
    return task
