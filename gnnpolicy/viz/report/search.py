"""A report's section on a search: its best bodies, its family tree and its verdict."""

from collections import Counter
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.evolution.codesign.objectives import OBJECTIVES
from gnnpolicy.evolution.codesign.verdict import CANDIDATE_WINS
from gnnpolicy.robots.body import Body
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.run import Run
from gnnpolicy.training.agility.stairs import Flight
from gnnpolicy.viz import answer
from gnnpolicy.viz.report import charts, clips
from gnnpolicy.viz.report.joint_loads import torque_speed_plots
from gnnpolicy.viz.video import poses

_MOST_DROP_REASONS = 5
_POSES_TO_CHOOSE_FROM = 40


def search_section(run: Run, name: str) -> dict[str, Any]:
    """Return the template's variables for one search."""
    assert run.search
    genomes = run.genomes
    best_bodies = run.policy.bodies[: len(run.search.fitnesses)]
    winner = int(best_bodies[0].file.stem) if best_bodies else None  # a file is named by its id
    has_parents = any(genome["parent"] is not None for genome in genomes)
    has_tree = has_parents or not run.config.search.objectives
    drop_reasons = Counter(genome["dropped"] for genome in genomes if genome["dropped"])
    return {
        "name": name,
        "born": len(genomes),
        "dropped": drop_reasons.most_common(_MOST_DROP_REASONS),
        "gallery": [
            (*_in_motion(run, stored), fitness)
            for stored, fitness in zip(best_bodies, run.search.fitnesses, strict=True)
        ],
        "tree": charts.family_tree(genomes, winner) if has_tree else None,
        "answer": _answer(run),
    }


def _answer(run: Run) -> dict[str, Any] | None:
    """Return the comparison with the original that a search on a robot ends with."""
    comparison = run.comparison
    if not comparison:
        return None
    assert run.search and run.search.answer
    screening_scores = run.search.answer["heat"]
    front = comparison.get("front", [])
    front_scores = [design["scores"] for design in front]
    titles = {name: _axis_title(name) for name in run.config.search.objectives}
    return {
        "headline": answer.headline(comparison),
        "scores": answer.scores(comparison),
        "chosen": answer.chosen(comparison),
        "worth": answer.WORTH,
        "changes": answer.changes(comparison["best"]),
        "motors": answer.motors(comparison),
        "styles": answer.styles(comparison),
        "pictures": _pictures(run, comparison["verdict"] in CANDIDATE_WINS),
        "front": answer.front(comparison),
        "front_changes": [answer.changes(design) for design in front],
        "plots": [
            charts.trade_off(screening_scores, front_scores, dict(pair))
            for pair in combinations(titles.items(), 2)
        ],
        "original": _in_motion(run, run.search.origins[0]),
    }


def _pictures(run: Run, has_new_design: bool) -> dict[str, Any] | None:
    """Return the original and any new design in motion, and their joints' loads."""
    assert run.search and run.search.answer
    bodies = [run.search.origins[0], run.policy.bodies[0]][: 1 + has_new_design]
    pictures = run.search.answer["pictures"][: len(bodies)]
    if not pictures:
        return None
    body_clips = []
    for stored, picture in zip(bodies, pictures, strict=True):
        clip = picture["clip"]
        flight = Flight(*clip["flight"]) if clip["flight"] else None
        body_clips.append(clips.Clip(stored.load(), clip["poses"], clip["frame_seconds"], flight))
    return {
        "titles": ["the original", "the new design"][: len(bodies)],
        "clip": clips.animation(body_clips),
        "tile": clips.tile_size(body_clips),
        "joints": torque_speed_plots([picture["joints"] for picture in pictures]),
    }


def _axis_title(objective_name: str) -> str:
    objective = OBJECTIVES[objective_name]
    return f"{objective.title} ({'more' if objective.sign > 0 else 'less'} is better)"


def _in_motion(run: Run, stored: StoredBody) -> tuple[Body, str]:
    """Return a body and its picture, in the pose of a short rollout that is furthest from home.

    In the home pose its limbs may hide one another.
    """
    body = stored.load()
    rollout = []
    with suppress(Error):  # the user's own task or layer may not be given
        task = run.policy.task_on(stored)
        rollout = [qpos.copy() for qpos, _ in poses(run.policy, task, _POSES_TO_CHOOSE_FROM, 1, 0)]
    joint_addresses = body.model.jnt_qposadr[list(body.robot.joints)]

    def distance_from_home(qpos: np.ndarray) -> float:
        return float(np.abs(qpos - body.home.data.qpos)[joint_addresses].sum())

    return body, charts.portrait(body, max(rollout, key=distance_from_home, default=None))
