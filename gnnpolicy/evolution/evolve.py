"""The `evolve` function."""

from collections.abc import Callable
from typing import Any

from gnnpolicy.config import settings, usercode
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.errors import Error
from gnnpolicy.evolution.codesign.objectives import parse_objectives
from gnnpolicy.evolution.codesign.requirements import parse_requirements
from gnnpolicy.evolution.planning import plan_search, reopen_search
from gnnpolicy.evolution.runner import SearchRunner
from gnnpolicy.evolution.spaces.space import Space, space_name
from gnnpolicy.output import PathLike
from gnnpolicy.robots.loading import BodySource
from gnnpolicy.runs.run import PolicySource, Run
from gnnpolicy.tasks.choice import TaskChoice
from gnnpolicy.training.launch import launch
from gnnpolicy.training.plan import Request, name_task
from gnnpolicy.training.runner import Callback


def evolve(
    space: Space | BodySource,
    *,
    method: str | None = None,
    fitness: Callable[[Any, dict[str, float]], float] | str | None = None,
    task: TaskChoice = None,
    steps: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    init: PolicySource | None = None,
    resume: bool = False,
    preset: str | None = None,
    config: settings.ConfigSource = None,
    layer: Any = None,
    sensors: str | None = None,
    checkpoint_seconds: float | None = None,
    threads: int | None = None,
    workers: int | None = None,
    device: str | None = None,
    tensorboard: bool = False,
    callback: Callback | None = None,
) -> Run:
    """Search for a body and train its policy, and return the run, whose `best` is the winner.

    Args:
        space: a name from `gnnpolicy list`, such as `legged`; a robot, whose variations are
            searched; or a `Space`, its class or `file.py:name`.
        method: `shared`, `nge`, `random`, `ess` or `ess-af`.
        fitness: `fitness(genome, result)`, or `file.py:name`, is maximised in place of the return.
            `result` has `return_mean`, `length`, `distance`, `speed`, `mean_speed` and `mass`.
            For a robot, `genome` has the parameters by name, and `speed` is the top speed, at
            `top_command`. `result` then adds, at cruise, `cruise_speed`, the electrical `power`,
            `heat`, `mechanical_power` and `cost_of_transport`; on a mission, `mission_speed`,
            `mission_falls` and `mission_share_up`; and `energy`, `motor_load` (RMS over rated
            torque), `peak_torque`, `peak_torques` by joint, `price`, `falls` and `episodes`.
        steps: every simulated step, screening and the final included.
        callback: called as `callback(run, metrics)` after each generation. `False` saves and stops.

    The other keywords are those of `train`.
    """
    keywords = {
        "search.method": method,
        "steps": steps,
        "seed": seed,
        "sensors": sensors,
        "checkpoint_seconds": checkpoint_seconds,
        "threads": threads,
        "workers": workers,
        "device": device,
    }
    given = settings.gather(preset, config, keywords)
    if given.get("search.objectives"):
        has_fitness = fitness is not None
        given["search.objectives"] = parse_objectives(given["search.objectives"], has_fitness)
    if "search.require" in given:
        given["search.require"] = parse_requirements(given["search.require"])
    if fitness is not None and not callable(usercode.find(fitness)):
        raise Error(
            f"A fitness is a function of (genome, result) or file.py:name, not {fitness!r}."
        )
    user_space = space if space_name(space).startswith(usercode.USER_PREFIX) else None
    code = UserCode(name_task(task, given), layer, space=user_space, fitness=fitness)
    request = Request([space], given, code, init or None, out, resume)
    return launch(SearchRunner, request, plan_search, reopen_search, callback, tensorboard)
