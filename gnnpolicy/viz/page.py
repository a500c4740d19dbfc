"""`report`: one self-contained HTML page about one run or several."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from gnnpolicy.config import settings
from gnnpolicy.errors import Error, require
from gnnpolicy.evolution.objectives import OBJECTIVES
from gnnpolicy.output import PathLike, output_path, replacing
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import BodySource, expand, resolve
from gnnpolicy.robots.stored import StoredBody
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.training.runs.opening import load_run
from gnnpolicy.training.runs.run import Run, RunSource
from gnnpolicy.viz import answer, charts, standings
from gnnpolicy.viz.comparison import Cell, Group, cell, describe, differences, group_by_seed
from gnnpolicy.viz.diagram import COLOURS
from gnnpolicy.viz.video import poses

MOST_RUNS, MOST_BODIES = 100, 12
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
    episodes: int = 3,
) -> Path:
    """Write a page of curves, scores, bodies and settings, and return the file.

    Args:
        runs: one or many runs, runs' folders or shipped policies' names.
        out: an .html file.
        bodies: to draw, and to score every policy on. By default, the first 12 of the runs' own.
        task: as for `evaluate`.
        episodes: for each body and run. 0 leaves the scores out.
    """
    path, task = output_path(out, (".html",)), from_caller(task)
    episodes = settings.number("episodes", episodes, int, 0, 100_000)
    require("jinja2", "viz", "A report")
    sources = [runs] if isinstance(runs, Run | str | os.PathLike) else list(runs)
    if not 0 < len(sources) <= MOST_RUNS:
        raise Error(f"A report takes 1 to {MOST_RUNS} runs, and {len(sources)} are given.")
    loaded = [one if isinstance(one, Run) else load_run(one) for one in sources]
    loaded = list({run.path.resolve(): run for run in loaded}.values())
    write_page(group_by_seed(loaded), path, bodies, task, episodes)
    return path


def write_page(
    groups: Sequence[Group],
    path: Path,
    bodies: BodySource | Iterable[BodySource] | None = None,
    task: TaskChoice = None,
    episodes: int = 0,
    comparison: standings.Result | None = None,
) -> None:
    """Write the page of `report`. That of a comparison begins with its tables."""
    jinja = require("jinja2", "viz", "A report")
    loaded = [run for group in groups for run in group.runs]
    own = _own_bodies(loaded)
    subjects = own[:MOST_BODIES] if bodies is None else expand(bodies)
    shown = [_load(one, loaded[0]) for one in subjects]
    evaluated = [key for run in loaded for row in run.metrics for key in row if "eval/" in key]
    learning = {"return": "Return, with exploration noise"}
    learning |= {key: f"With mean actions: {key[5:]}" for key in [*dict.fromkeys(evaluated)][:12]}
    page = {
        "groups": groups,
        "describe": describe,
        "colour": charts.colour,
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
        "episodes": episodes,
        "scores": _scores(groups, subjects, shown, task, episodes) if episodes else [],
        "bodies": [(body, charts.portrait(body)) for body in shown],
        "left_out": max(0, len(own) - MOST_BODIES) if bodies is None else 0,
        "node_colours": COLOURS,
        "differences": differences(groups),
    }
    page |= {"comparison": comparison, "standings": standings} if comparison else {}
    environment = jinja.Environment(autoescape=True, undefined=jinja.StrictUndefined)
    environment.filters["number"] = lambda x: f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}"
    template = (files("gnnpolicy.assets") / "report.html").read_text(encoding="utf-8")
    with replacing(path) as partial:
        text = environment.from_string(template).render(page)
        partial.write_text(text, encoding="utf-8", errors="replace")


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


def _load(source: Any, run: Run) -> Body:
    return source.load() if isinstance(source, StoredBody) else resolve(source, run.config.body)


def _charts(
    groups: Sequence[Group], titles: dict[str, str], across: str = "steps"
) -> list[tuple[str, str]]:
    def curves(group: Group, key: str) -> list[charts.Curve]:
        points = [[(r[across], r[key]) for r in run.metrics if key in r] for run in group.runs]
        return [(np.array(some)[:, 0], np.array(some)[:, 1]) for some in points if some]

    found = {key: [curves(group, key) for group in groups] for key in titles}
    return [
        (titles[key], charts.lines(each, across, logarithmic=key == "kl"))
        for key, each in found.items()
        if any(each)
    ]


def _scores(
    groups: Sequence[Group],
    subjects: Sequence[Any],
    shown: Sequence[Body],
    task: TaskChoice,
    episodes: int,
) -> list[tuple[str, list[Cell]]]:
    """Return the table's rows: the bodies, and then the environments that were trained on."""
    rows = [
        (body.name, [cell(group, subject, body, task, episodes) for group in groups])
        for subject, body in zip(subjects, shown, strict=True)
    ]
    places = [group.runs[0].policy.layout.environment for group in groups]
    untrained = Cell([], "Not trained on it.")
    for name in filter(None, dict.fromkeys(places)):
        cells = [
            cell(group, None, None, None, episodes) if place == name else untrained
            for group, place in zip(groups, places, strict=True)
        ]
        rows.append((name, cells))
    return rows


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
