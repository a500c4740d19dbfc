"""`report`: one self-contained HTML page about one run or several."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from gnnpolicy.config import settings
from gnnpolicy.errors import Error, require
from gnnpolicy.evolution.codesign.objectives import OBJECTIVES
from gnnpolicy.output import PathLike, output_path, replacing
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import BodySource, expand, resolve
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.opening import load_run
from gnnpolicy.runs.run import Run, RunSource
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy.viz import answer, standings
from gnnpolicy.viz.diagram import COLOURS
from gnnpolicy.viz.report import charts, progress
from gnnpolicy.viz.report.differences import Group, describe, differences, group_by_seed
from gnnpolicy.viz.report.scores import Scoring, Subject, score_table
from gnnpolicy.viz.video import poses

MOST_RUNS, MOST_BODIES = 100, 12
_NO_SCORING = Scoring()
_DIAGNOSTICS = {
    "length": "Episode length",
    "kl": "KL per update",
    "clip_fraction": "Clip fraction",
    "explained_variance": "Explained variance",
    "action_std": "Action noise",
    "entropy": "Entropy",
    "lr": "Learning rate",
    "steps_per_second": "Steps per second",
}
_SEARCH = {
    "best_fitness": "Best fitness",
    "original_fitness": "The original's fitness",
    "mean_fitness": "Mean fitness",
    "rank_correlation": "The predictor's rank correlation",
}


def report(
    runs: RunSource | Iterable[RunSource],
    *,
    out: PathLike,
    bodies: BodySource | Iterable[BodySource] | None = None,
    task: TaskChoice = None,
    episodes: int = 10,
    config: settings.ConfigSource = None,
) -> Path:
    """Write a page of curves, scores, bodies and settings, and return the file.

    Args:
        runs: one or many runs, runs' folders or shipped policies' names.
        out: an .html file.
        bodies: to draw, and to score every policy on. By default, the first 12 of the runs' own.
        task: as for `evaluate`.
        episodes: for each body and run. 0 leaves the scores out.
        config: `body` and `task` settings to score every policy with, as for `evaluate`.
    """
    path = output_path(out, (".html",))
    given = settings.read(config)
    task = from_caller(task or given.get("task.name"))
    episodes = settings.number("episodes", episodes, int, 0, 100_000)
    require("jinja2", "viz", "A report")
    sources = [runs] if isinstance(runs, Run | str | os.PathLike) else list(runs)
    if not 0 < len(sources) <= MOST_RUNS:
        raise Error(f"A report takes 1 to {MOST_RUNS} runs, and {len(sources)} are given.")
    loaded = [one if isinstance(one, Run) else load_run(one) for one in sources]
    loaded = list({run.path.resolve(): run for run in loaded}.values())
    for run in loaded:  # a mistake in the settings is refused, and not left to each cell
        with_settings(run.policy, given, bodies is not None)
    write_page(group_by_seed(loaded), path, bodies, Scoring(task, episodes, given))
    return path


def write_page(
    groups: Sequence[Group],
    path: Path,
    bodies: BodySource | Iterable[BodySource] | None = None,
    scoring: Scoring = _NO_SCORING,
    comparison: standings.Result | None = None,
) -> None:
    """Write the page of `report`. That of a comparison begins with its tables."""
    jinja = require("jinja2", "viz", "A report")
    loaded = [run for group in groups for run in group.runs]
    own = _own_bodies(loaded)
    subjects: Sequence[Subject] = own[:MOST_BODIES] if bodies is None else expand(bodies)
    shown = [_load(subject, loaded[0], scoring.config) for subject in subjects]
    evaluated = [key for run in loaded for row in run.metrics for key in row if "eval/" in key]
    learning = {"return": "Return, with exploration noise"}
    learning |= {key: f"With mean actions: {key[5:]}" for key in [*dict.fromkeys(evaluated)][:12]}
    page = {
        "groups": groups,
        "describe": describe,
        "colour": charts.colour,
        "progress": progress,
        "has_starts": bool(progress.start_returns(loaded)),
        "learning": _charts(groups, learning)
        + _charts(groups, {"return": "Return against the clock"}, "seconds"),
        "diagnostics": _charts(groups, _DIAGNOSTICS),
        "fitness": _charts(groups, _SEARCH),
        "searches": [
            _search(run, name)
            for group in groups
            for run, name in zip(group.runs, group.names, strict=True)
            if run.search
        ],
        "episodes": scoring.episodes,
        "scored_with": scoring.config,
        "scores": score_table(groups, subjects, shown, scoring) if scoring.episodes else [],
        "bodies": [(body, charts.portrait(body)) for body in shown],
        "left_out": max(0, len(own) - MOST_BODIES) if bodies is None else 0,
        "node_colours": COLOURS,
        "differences": differences(groups),
    }
    page |= {"comparison": comparison, "standings": standings} if comparison else {}
    environment = jinja.Environment(autoescape=True, undefined=jinja.StrictUndefined)
    environment.filters["number"] = _number
    template = (files("gnnpolicy.assets") / "report.html").read_text(encoding="utf-8")
    with replacing(path) as scratch:
        text = environment.from_string(template).render(page)
        scratch.write_text(text, encoding="utf-8", errors="replace")


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _own_bodies(runs: Sequence[Run]) -> list[StoredBody]:
    """Return each run's first body, then each one's second, and so on. A search has its winner."""
    places = [
        (place, body)
        for run in runs
        for place, body in enumerate(run.policy.bodies[: 1 if run.search else None])
    ]
    distinct: dict[str, StoredBody] = {}
    for _, body in sorted(places, key=lambda pair: pair[0]):
        distinct.setdefault(body.fingerprint, body)
    return list(distinct.values())


def _load(subject: Subject, run: Run, given: dict[str, Any]) -> Body:
    if isinstance(subject, StoredBody):
        return subject.load()
    return resolve(subject, settings.apply(run.config, given).body)


def _charts(
    groups: Sequence[Group], titles: dict[str, str], across: str = "steps"
) -> list[tuple[str, str]]:
    """Return a title and a picture for each of the metrics that some run has."""
    pictures = []
    for key, title in titles.items():
        read = partial(progress.figure, key=key)
        curves = [progress.curves(group.runs, across, read) for group in groups]
        starts = [progress.start_returns(group.runs) for group in groups if key == "return"]
        if any(curves) or any(starts):
            pictures.append((title, charts.lines(curves, across, key == "kl", starts)))
    return pictures


def _search(run: Run, name: str) -> dict[str, Any]:
    assert run.search
    genomes, found = run.genomes, run.policy.bodies[: len(run.search.fitnesses)]
    winner = int(found[0].file.stem) if found else None
    bred = not run.config.search.objectives or any(one["parent"] is not None for one in genomes)
    return {
        "name": name,
        "born": len(genomes),
        "dropped": Counter(one["dropped"] for one in genomes if one["dropped"]).most_common(5),
        "gallery": [
            (*_in_motion(run, stored), fitness)
            for stored, fitness in zip(found, run.search.fitnesses, strict=True)
        ],
        "tree": charts.family_tree(genomes, winner) if bred else None,
        "answer": _answer(run),
    }


def _answer(run: Run) -> dict[str, Any] | None:
    """Return the comparison with the original that a search on a robot ends with."""
    if not (comparison := run.comparison):
        return None
    assert run.search and run.search.answer
    heat, front = run.search.answer["heat"], comparison.get("front", [])
    titles = {
        name: f"{one.title} ({'more' if one.sign > 0 else 'less'} is better)"
        for name in run.config.search.objectives
        for one in [OBJECTIVES[name]]
    }
    return {
        "headline": answer.headline(comparison),
        "scores": answer.scores(comparison),
        "changes": answer.changes(comparison["best"]),
        "front": answer.front(comparison),
        "front_changes": [answer.changes(one) for one in front],
        "plots": [
            charts.trade_off(heat, [one["scores"] for one in front], dict(pair))
            for pair in combinations(titles.items(), 2)
        ],
        "original": _in_motion(run, run.search.origins[0]),
    }


def _in_motion(run: Run, stored: StoredBody) -> tuple[Body, str]:
    """Return a body and its picture, in mid-stride: at home its limbs may hide one another."""
    body, moving = stored.load(), []
    with suppress(Error):  # the user's own task or layer may not be given
        moving = [
            qpos.copy() for qpos, _ in poses(run.policy, run.policy.task_on(stored), 40, 1, 0)
        ]
    joints = body.model.jnt_qposadr[list(body.robot.joints)]
    widest = max(moving, key=lambda q: np.abs(q - body.home.data.qpos)[joints].sum(), default=None)
    return body, charts.portrait(body, widest)
