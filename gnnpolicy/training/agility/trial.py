"""`agility_trial`: play the episodes together, and score them."""

import logging
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from mujoco import mjtJoint

from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.processors import torch_threads
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene.payload import with_payload
from gnnpolicy.runs.policy import Policy
from gnnpolicy.tasks.terrain.open_ground import on_open_ground
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.training.agility.course import Course, Outcome
from gnnpolicy.training.agility.driver import Driver
from gnnpolicy.training.agility.plan import Episode, Part, plan_episodes
from gnnpolicy.training.agility.stairs import with_stairs

COUNTS: dict[Part, str] = {
    "shoves": "shoves_of_16",
    "changes": "changes_of_4",
    "faults": "faults_of_5",
    "stairs": "stairs_of_3",
}
"""The key of each part's number of passes."""
_SETTLING = 2.0  # s
_MOST_ERROR = 0.3  # of the speed asked, under a fault
log = logging.getLogger("gnnpolicy")


def agility_trial(policy: Policy, task: Walk, threads: int = 1) -> dict[str, Any]:
    """Return the keys that the agility trial adds to a row's `trial`.

    The robot keeps its task's payload and latency, and is not on its terrain.
    """
    body = task.plain
    if body.model.jnt_type[body.robot.root_joints[0]] != mjtJoint.mjJNT_FREE.value:
        log.info("%s gets no agility trial, which needs a root on a free joint.", body.name)
        return {}
    outcomes = play(policy, task, plan_episodes(body), threads)
    conditions = {name: getattr(task.config, name) for name in ("payload", "latency", "sighted")}
    return scores(body, outcomes) | conditions


@torch_threads(1)
def play(
    policy: Policy, task: Walk, episodes: Sequence[Episode], threads: int = 1
) -> list[Outcome]:
    """Play episodes with one pass of the network for each step of them all.

    Those on stairs come last in the result. They are left out if the scene cannot be given any.
    """
    policy = policy.with_config(nominal(policy.config))
    task = type(task)(on_open_ground(task.plain), policy.config.task, task.dt)
    on_floor = [episode for episode in episodes if not episode.flight]
    on_stairs = [episode for episode in episodes if episode.flight]
    flights = [episode.flight for episode in episodes if episode.flight]
    scenes = [(task.body, on_floor)] if on_floor else []
    if flights and (stair_body := with_stairs(task.body, flights)):
        scenes.append((stair_body, on_stairs))
    if not scenes:
        return []
    courses = [_course(task, body, played, threads) for body, played in scenes]
    first_rows = np.cumsum([0, *(len(played) for _, played in scenes)])
    driver = Driver(policy, task, [episode for _, played in scenes for episode in played])

    while any(len(course.running) for course in courses):
        rows = [first + course.running for first, course in zip(first_rows, courses, strict=False)]
        inputs = zip(*((*course.readings(), course.commands()) for course in courses), strict=True)
        controls = driver.act(np.concatenate(rows), *map(np.concatenate, inputs))
        ends = np.cumsum([len(course_rows) for course_rows in rows])
        for course, course_controls in zip(courses, np.split(controls, ends[:-1]), strict=True):
            course.advance(course_controls)
    return [outcome for course in courses for outcome in course.outcomes()]


def _course(task: Walk, body: Body, episodes: Sequence[Episode], threads: int) -> Course:
    if task.config.payload:
        body = with_payload(body, task.config.payload)
    return Course(body, episodes, task.substeps, task.config, threads)


def scores(body: Body, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Return the top speed, the `COUNTS`, and what `failed`. A part that was not played is None."""
    by_part = {
        part: [outcome for outcome in outcomes if outcome.episode.part == part]
        for part in get_args(Part)
    }
    speeds = [
        mean_speed(outcome.track, after=outcome.episode.seconds / 2)
        for outcome in by_part["speed"]
        if not outcome.fell
    ]
    counts = {
        key: sum(map(_passed, by_part[part])) if by_part[part] else None
        for part, key in COUNTS.items()
    }
    failed = {
        part: [outcome.episode.name for outcome in played if not _passed(outcome)]
        for part, played in by_part.items()
    }
    top_speed = round(max([0.0, *speeds]) / body.pace, 2)
    return {"top_speed": top_speed, "speed_unit": body.pace, **counts, "failed": failed}


def _passed(outcome: Outcome) -> bool:
    episode = outcome.episode
    if episode.part == "stairs":
        return outcome.crossed
    if outcome.fell or episode.part != "faults":
        return not outcome.fell
    share = mean_speed(outcome.track, after=_SETTLING) / episode.command[0]
    return abs(share - 1) <= _MOST_ERROR


def mean_speed(track: np.ndarray, after: float) -> float:
    """Return the mean speed along the robot's own heading, in m/s, from a time in s onward."""
    durations, ahead, left, _ = np.diff(track, axis=0).T
    times, _, _, turns = track[:-1].T
    is_late = times >= after
    if not is_late.any():
        return 0.0
    distances = ahead * np.cos(turns) + left * np.sin(turns)
    return float(distances[is_late].sum() / durations[is_late].sum())
