"""Settings that are allowed, but so far from the robot's scale that a unit has likely slipped."""

import math
from dataclasses import asdict

from gnnpolicy.tasks.task import TensorTask

_HEAVIEST_PAYLOAD = 2.0  # in the robot's own mass
_FASTEST_COMMAND = 3.0  # in sqrt(gh), and for a turn in sqrt(g/h)
_STEEPEST_FIELD = 1.0  # relief over width
_LONGEST_LATENCY = 0.25  # s


def implausible_settings(task: TensorTask, asked_dt: float = 0.0) -> list[str]:
    """Return a sentence for each such setting. `asked_dt` is the control period asked for."""
    body = task.plain
    config = task.config
    doubts = _implausible_commands(task)
    if config.payload > _HEAVIEST_PAYLOAD * body.mass:
        doubts.append(
            f"task.payload is {config.payload:g} kg, and {body.name} weighs {body.mass:.3g} kg. "
            "Check that the payload is in kg."
        )
    if config.latency + config.random.delay > _LONGEST_LATENCY:
        doubts.append(
            f"Actions arrive up to {config.latency + config.random.delay:g} s late. "
            "Check that task.latency and task.random.delay are in seconds."
        )
    if task.terrain and task.terrain.relief > _STEEPEST_FIELD * config.terrain.width:
        doubts.append(
            f"The heights of task.terrain.file span {task.terrain.relief:.4g} m, on a width of "
            f"{config.terrain.width:g} m. Check that both are in metres, and that no cell marks "
            "missing data with a number such as -9999."
        )
    if rounding := rounded_period(task, asked_dt):
        doubts.append(rounding)
    return doubts


def rounded_period(task: TensorTask, asked_dt: float) -> str:
    """Return a sentence if the task's control period is not the one asked for, or else ""."""
    if not asked_dt or math.isclose(task.dt, asked_dt, rel_tol=1e-3):
        return ""
    return (
        f"The control period is {task.dt:g} s and not the {asked_dt:g} s asked for, since it must "
        f"be a whole number of physics steps of {task.body.model.opt.timestep:g} s. Give the "
        "robot's file, with a body.timestep that divides the period."
    )


def _implausible_commands(task: TensorTask) -> list[str]:
    body = task.plain
    config = task.config
    asked = {f"commands.{axis}": ends for axis, ends in asdict(config.commands).items()}
    asked |= {"max_speed": (config.max_speed,), "max_turn": (config.max_turn,)}
    doubts = []
    for name, ends in asked.items():
        is_turn = name in ("commands.yaw_rate", "max_turn")
        brisk = body.pace / body.height if is_turn else body.pace
        unit = "rad/s" if is_turn else "m/s"
        largest = max(map(abs, ends), default=0.0)
        if body.stands and largest > _FASTEST_COMMAND * brisk:
            doubts.append(
                f"task.{name} asks for {largest:g} {unit}, and {brisk:.2g} {unit} is already fast "
                f"for {body.name}. Check that it is in {unit}."
            )
    return doubts
