"""The report's opening: a card for each policy on each robot, with its scores and a clip."""

from collections.abc import Sequence
from typing import Any

from gnnpolicy.tasks.choice import from_caller
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.training.agility.trial import agility_trial
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy.viz import scorecard
from gnnpolicy.viz.answer import Table
from gnnpolicy.viz.report import clips
from gnnpolicy.viz.report.differences import Group
from gnnpolicy.viz.report.scores import Cell, Scoring
from gnnpolicy.viz.video import poses

MOST_CARDS = 12
_CLIP_SECONDS = 6.0
_FRAME_SECONDS = 0.07


def cards(
    groups: Sequence[Group], scores: Sequence[tuple[str, list[Cell]]], scoring: Scoring
) -> list[dict[str, Any]]:
    """Return the template's variables for the first cells in which a policy drives a robot."""
    chosen = [
        (name, index, cell)
        for name, cells in scores
        for index, cell in enumerate(cells)
        if cell.body is not None
    ]
    return [
        {"robot": name, "group": index, "cell": cell} | _card(groups[index], cell, scoring)
        for name, index, cell in chosen[:MOST_CARDS]
    ]


def _card(group: Group, cell: Cell, scoring: Scoring) -> dict[str, Any]:
    """The trials and the clip are those of the group's first run. The clip is on the flat."""
    policy = with_settings(group.runs[0].policy, scoring.config, has_bodies=True)
    task = policy.task_on(cell.body, from_caller(scoring.task))
    row = cell.rows[0]
    headline = f"makes {row['speed']:.2f} m/s" if task.body.robot.mobile else ""
    agility = None
    if isinstance(task, Walk) and "trial" in row:
        trial = row["trial"] | agility_trial(policy, task)
        headline = scorecard.verdict(row | {"trial": trial})
        if "top_speed" in trial:
            agility = Table(list(scorecard.AGILITY_HEADERS), scorecard.agility_rows(trial), 3)
    elif isinstance(task, Walk):  # its commands go all ways, so a mean speed says nothing
        headline = ""
    task = policy.task_on(cell.body, from_caller(scoring.task), plain=True)
    stride = max(1, round(_FRAME_SECONDS / task.dt))
    steps = min(task.length, round(_CLIP_SECONDS / task.dt))
    frames = [qpos.tolist() for qpos, _ in poses(policy, task, max(1, steps // stride), stride, 0)]
    clip = clips.Clip(task.body, frames, stride * task.dt)
    return {"headline": headline, "agility": agility, "clip": clips.animation([clip])}
