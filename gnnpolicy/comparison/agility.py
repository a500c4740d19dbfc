"""The agility trial as a comparison scores it: on each robot, and over a group of robots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gnnpolicy.comparison.statistics import mean_interval
from gnnpolicy.runs.policy import Policy
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.training.agility import trial
from gnnpolicy.training.agility.plan import plan_episodes

FIGURES = ("passed", "top_speed")


def agility_figures(policy: Policy, task: TensorTask, threads: int) -> dict[str, float]:
    """Return the share of the shoves, changes, faults and stairs `passed`, and the `top_speed`."""
    assert isinstance(task, Walk)
    outcomes = trial.play(policy, task, plan_episodes(task.plain), threads)
    scores = trial.scores(task.plain, outcomes)
    played = sum(outcome.episode.part in trial.COUNTS for outcome in outcomes)
    passed = sum(scores[key] or 0 for key in trial.COUNTS.values())
    return {"passed": passed / played, "top_speed": scores["top_speed"]}


def over_robots(rows: Sequence[Sequence[Mapping[str, Any]]]) -> dict[str, Any] | None:
    """Return each figure's mean over `[seeds, robots]` rows, with its interval over the seeds."""
    played = [seed_rows for seed_rows in rows if seed_rows and "agility" in seed_rows[0]]
    if not played:
        return None
    figures = {}
    for key in FIGURES:
        by_seed = np.mean([[row["agility"][key] for row in seed] for seed in played], axis=1)
        low, high = mean_interval(by_seed) if len(by_seed) > 1 else (None, None)
        figures[key] = {
            "mean": float(by_seed.mean()),
            "low": low,
            "high": high,
            "by_seed": by_seed.tolist(),
        }
    return figures
