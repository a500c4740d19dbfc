"""The walking trial: six commands, scaled to the robot, each for ten seconds from rest."""

import copy
import math
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gnnpolicy.envs.motor_loads import motor_loads
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.acting import act
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.robot import label
from gnnpolicy.runs.policy import Policy
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.terrain.open_ground import on_open_ground
from gnnpolicy.tasks.terrain.tiles import Terrain

COMMANDS = {
    "ahead": (0.3, 0.0, 0.0),
    "back": (-0.2, 0.0, 0.0),
    "left": (0.0, 0.12, 0.0),
    "turn": (0.0, 0.0, 0.15),
    "arc": (0.2, 0.0, -0.1),
    "stop": (0.0, 0.0, 0.0),
}
"""With h the root's standing height, in sqrt(gh) and sqrt(g/h). A biped gets 0.7 of each."""
SECONDS = 10.0
SETTLING = 2.0
_MOST_TILT = np.radians(35)
_MOST_SINKING = 0.35
_PLANTED = 0.01  # h: a lower foot is on the floor


class _Recording(NamedTuple):
    """One simulation under one command."""

    command: np.ndarray
    fell: bool
    series: dict[str, np.ndarray]
    """What `_sample` gives, from the end of settling until any fall. Each is `[time, ...]`."""


def trial_commands(body: Body) -> np.ndarray:
    """Return `COMMANDS` for a robot, `[6, 3]`, in m/s and rad/s."""
    units = np.array([body.pace, body.pace, body.pace / body.height])
    return np.array(list(COMMANDS.values())) * units * (0.7 if len(body.legs) == 2 else 1)


def steered(task: TensorTask, steps: int) -> TensorTask:
    """Return a task that, for so many steps, leaves the goals to the caller. It ends by a fall."""
    task = copy.copy(task)
    task.config = replace(task.config, min_up=np.cos(_MOST_TILT), min_height=1 - _MOST_SINKING)
    task.command_seconds = 0.0
    task.length = steps + 1
    return task


def _in_the_open(task: TensorTask) -> TensorTask:
    """Return a task without the obstacles of its robot's scene. One on terrain is kept."""
    body = task.plain if task.terrain else on_open_ground(task.plain)
    return task if body is task.plain else type(task)(body, task.config, task.dt)


def walking_trial(
    policy: Policy, task: TensorTask, seed: int = 0, other_falls: int = 0
) -> dict[str, Any]:
    """Return `walks`, `follows`, the `ground`, and a row of `commands` for each.

    `task` is the robot's `walk`, and `other_falls` counts its falls outside the trial.
    """
    trial, _ = trial_and_joints(policy, task, seed, other_falls)
    return trial


def trial_and_joints(
    policy: Policy, task: TensorTask, seed: int = 0, other_falls: int = 0
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return what `walking_trial` does, and the loads that it put on each driven joint."""
    open_task = _in_the_open(task)
    if open_task is not task:
        other_falls = 0  # they may be over obstacles
    task = open_task
    asked = trial_commands(task.body)
    recordings = _record(policy, task, asked, seed)
    rows = _command_rows(task.body, recordings, len(asked))
    terrain = task.config.terrain
    stays_up = not any(row["fell"] for row in rows)
    shares = [
        np.dot(row["measured"], wanted) / (wanted @ wanted) if stays_up else 0.0
        for row, wanted in zip(rows, asked, strict=True)
        if np.count_nonzero(wanted) == 1
    ]
    trial = {
        "walks": bool(shares[0] >= 0.5),
        "follows": not other_falls and all(abs(share - 1) <= 0.3 for share in shares),
        "ground": "height field" if terrain.file else terrain.kind,
        "commands": [{"command": name, **row} for name, row in zip(COMMANDS, rows, strict=True)],
    }
    return trial, _joint_rows(task.body, recordings)


def follow(
    policy: Policy, task: TensorTask, asked: np.ndarray, seed: int = 0
) -> list[dict[str, Any]]:
    """Give each command `[commands, 3]`, in SI units, to a simulation, and measure what it does.

    On terrain, each command is given on each kind of ground, and its worst result counts.
    """
    task = _in_the_open(task)
    return _command_rows(task.body, _record(policy, task, asked, seed), len(asked))


@torch_threads(1)
def _record(policy: Policy, task: TensorTask, asked: np.ndarray, seed: int) -> list[_Recording]:
    """Return a recording for each kind of ground, and then each command."""
    commands = len(asked)
    steps = round(SECONDS / task.dt)
    task = steered(task, steps)
    if task.terrain:
        starts = _starts(task.terrain, asked, task.body.home.heading)
        task.terrain = task.terrain._replace(starts=starts)
        asked = np.tile(asked, (len(starts) // commands, 1))
    env = env_for([task], policy.config, len(asked), seed, 1)
    env.records_substeps = True
    env.state.episodes.command.numpy()[:] = asked
    samples = []
    up = []
    for transition in islice(act(env, policy.actor), steps):
        samples.append(_sample(env.state))
        up.append(~transition.step.terminated[0])
    counted = np.logical_and.accumulate(up)
    fell = ~counted[-1]
    counted[: round(SETTLING / task.dt)] = False
    series = {name: np.array([sample[name] for sample in samples]) for name in samples[0]}
    recordings = []
    for sim, command in enumerate(asked):
        measured = {name: values[counted[:, sim], sim] for name, values in series.items()}
        recordings.append(_Recording(command, bool(fell[sim]), measured))
    return recordings


def _command_rows(body: Body, recordings: list[_Recording], commands: int) -> list[dict[str, Any]]:
    """Return each command's row, from the kind of ground on which it went worst."""
    rows = [
        {"asked": command.tolist(), "fell": fell} | _summary(body, series, bool(command[:2].any()))
        for command, fell, series in recordings
    ]
    return [max(rows[command::commands], key=_shortfall) for command in range(commands)]


def _joint_rows(body: Body, recordings: list[_Recording]) -> list[dict[str, Any]]:
    """Return each driven joint's loads and limits. Each load is that of its hardest command."""
    measured = [recording.series for recording in recordings if len(recording.series["motion"])]
    loads = {
        "peak_torque": [series["torque"].max(axis=0) for series in measured],
        "rms_torque": [np.sqrt(series["square_torque"].mean(axis=0)) for series in measured],
        "peak_speed": [series["joint_speed"].max(axis=0) for series in measured],
    }
    servos = joint_servos(body)
    rows = []
    for joint in np.flatnonzero(servos.action >= 0).tolist():
        row: dict[str, Any] = {"name": label(body.model, "joint", joint)}
        for key, by_command in loads.items():
            row[key] = max((float(values[joint]) for values in by_command), default=None)
        row["torque_limit"] = _limit(servos.torque[joint])
        row["speed_limit"] = _limit(servos.speed[joint])
        rows.append(row)
    return rows


def _limit(limit: float) -> float | None:
    return float(limit) if np.isfinite(limit) else None


def _starts(terrain: Terrain, asked: np.ndarray, home_heading: float) -> np.ndarray:
    """Return x, y and the turn from home, for each kind of ground and then each command.

    The robot starts near the +x edge of a hardest tile, turned so that its command takes it over
    the middle and on to easier tiles. So it climbs a pyramid, and comes down again.
    """
    turns = np.pi - np.arctan2(asked[:, 1], asked[:, 0]) - home_heading
    spots = terrain.centres[-1] + [terrain.reach[0], 0.0]
    return np.array([[*spot, turn] for spot in spots for turn in turns])


def _shortfall(row: dict[str, Any]) -> float:
    return math.inf if row["fell"] else math.dist(row["asked"], row["measured"])


def _sample(state: RobotState) -> dict[str, np.ndarray]:
    """Return what is measured after a step, each `[sims, ...]`."""
    body = state.robot_tasks[0].body
    loads = motor_loads(state)
    return {
        "motion": state.motion.numpy(),
        "height": state.feet.height.numpy() / body.height,
        "foot_speed": state.feet.velocity[..., :2].norm(dim=-1).numpy(),
        "torque": loads.peak_torque.numpy()[:, body.model.jnt_dofadr],
        "square_torque": loads.mean_square_torque.numpy()[:, body.model.jnt_dofadr],
        "joint_speed": loads.peak_speed.numpy()[:, body.model.jnt_dofadr],
        "power": loads.power.numpy(),
    }


def _summary(body: Body, series: dict[str, np.ndarray], travels: bool) -> dict[str, Any]:
    """Reduce one simulation's series, each `[time, ...]`. What has no meaning is None."""
    names = ("measured", "clearance", "slip", "torque", "torque_limit", "cost_of_transport")
    summary: dict[str, Any] = dict.fromkeys(names)
    if not len(series["motion"]):
        return summary
    motion = series["motion"].mean(axis=0)
    planted = series["height"] < _PLANTED
    peaks = series["torque"].max(axis=0)
    limits = joint_servos(body).torque
    hardest = np.argmax(peaks / np.where(limits > 0, limits, np.inf) + 1e-9 * peaks)
    summary |= {
        "measured": motion.tolist(),
        "clearance": min(map(_usual_peak, series["height"].T)),
        "torque": float(peaks[hardest]),
        "torque_limit": _limit(limits[hardest]),
    }
    if travels and planted.any() and (speed := float(np.hypot(*motion[:2]))):
        summary["slip"] = float(series["foot_speed"][planted].mean()) / speed
        summary["cost_of_transport"] = float(series["power"].mean()) / (body.mass * GRAVITY * speed)
    return summary


def _usual_peak(height: np.ndarray) -> float:
    """Return the height that a foot reaches in the swings that make up half of its air time."""
    swings = np.split(height, np.flatnonzero(np.diff(height < _PLANTED)) + 1)
    peaks = [np.full(len(swing), swing.max()) for swing in swings if swing[0] >= _PLANTED]
    return float(np.median(np.concatenate(peaks))) if peaks else 0.0
