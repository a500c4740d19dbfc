"""`report`: one self-contained HTML page about one run or several."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.resources import files
from itertools import zip_longest
from pathlib import Path
from typing import Any

from gnnpolicy.config import settings, usercode
from gnnpolicy.errors import Error, require
from gnnpolicy.output import PathLike, output_path, replacing
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import BodySource, expand, resolve
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.opening import load_run
from gnnpolicy.runs.run import Run, RunSource
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy.viz import standings
from gnnpolicy.viz.diagram import COLOURS, FOOT, LEG
from gnnpolicy.viz.report import charts, progress
from gnnpolicy.viz.report.cards import cards
from gnnpolicy.viz.report.differences import Group, describe, differences, group_by_seed, short_name
from gnnpolicy.viz.report.scores import Scoring, Subject, score_table
from gnnpolicy.viz.report.search import search_section

MOST_RUNS = 100
MOST_BODIES = 12
_MOST_EVAL_CHARTS = 12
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
    """Write a page of scores, clips, curves, bodies and settings, and return the file.

    Args:
        runs: one or many runs, runs' folders or shipped policies' names.
        out: an .html file.
        bodies: to draw, and to score every policy on. By default, the first 12 of the runs' own.
        task: as for `evaluate`.
        episodes: for each body and run. 0 leaves the scores and the clips out.
        config: `body` and `task` settings to score every policy with, as for `evaluate`.
    """
    path = output_path(out, (".html",))
    given = settings.read(config)
    task = usercode.find(task or given.get("task.name"))
    from_caller(task)  # refuses an unknown task before any work
    episodes = settings.number("episodes", episodes, int, 0, 100_000)
    require("jinja2", "viz", "A report")
    sources = [runs] if isinstance(runs, Run | str | os.PathLike) else list(runs)
    if not 0 < len(sources) <= MOST_RUNS:
        raise Error(f"A report takes 1 to {MOST_RUNS} runs, and {len(sources)} are given.")
    loaded = [source if isinstance(source, Run) else load_run(source) for source in sources]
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
    runs = [run for group in groups for run in group.runs]
    trained_bodies = _trained_bodies(runs)
    subjects: Sequence[Subject] = trained_bodies[:MOST_BODIES] if bodies is None else expand(bodies)
    loaded_bodies = [_load(subject, runs[0], scoring.config) for subject in subjects]
    learning = _learning_titles(runs)
    scores = score_table(groups, subjects, loaded_bodies, scoring) if scoring.episodes else []
    page = {
        "cards": cards(groups, scores, scoring),
        "short_name": short_name,
        "groups": groups,
        "describe": describe,
        "colour": charts.colour,
        "progress": progress,
        "has_starts": bool(progress.start_returns(runs)),
        "learning": _charts(groups, learning)
        + _charts(groups, {"return": "Return against the clock"}, "seconds"),
        "diagnostics": _charts(groups, _DIAGNOSTICS),
        "fitness": _charts(groups, _SEARCH),
        "searches": [
            search_section(run, name)
            for group in groups
            for run, name in zip(group.runs, group.names, strict=True)
            if run.search
        ],
        "episodes": scoring.episodes,
        "scored_with": scoring.config,
        "scores": scores,
        "bodies": [(body, charts.portrait(body)) for body in loaded_bodies],
        "left_out": max(0, len(trained_bodies) - MOST_BODIES) if bodies is None else 0,
        "node_colours": COLOURS,
        "mark_colours": (LEG, FOOT),
        "differences": differences(groups),
    }
    if comparison:
        page |= {"comparison": comparison, "standings": standings}
    _fill_template(page, path)


def _learning_titles(runs: Sequence[Run]) -> dict[str, str]:
    """Return the metrics that are learning curves, each with its chart's title."""
    titles = {"return": "Return, with exploration noise"}
    eval_keys = [key for run in runs for row in run.metrics for key in row if "eval/" in key]
    for key in list(dict.fromkeys(eval_keys))[:_MOST_EVAL_CHARTS]:
        titles[key] = f"With mean actions: {key.removeprefix('eval/')}"
    return titles


def _fill_template(page: dict[str, Any], path: Path) -> None:
    """Write report.html with the variables of `page`, whose text is escaped."""
    jinja = require("jinja2", "viz", "A report")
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


def _trained_bodies(runs: Sequence[Run]) -> list[StoredBody]:
    """Return each run's first body, then each one's second, and so on. A search has its winner."""
    bodies_by_run = [run.policy.bodies[:1] if run.search else run.policy.bodies for run in runs]
    distinct: dict[str, StoredBody] = {}
    for bodies in zip_longest(*bodies_by_run):
        for body in bodies:
            if body is not None:
                distinct.setdefault(body.fingerprint, body)
    return list(distinct.values())


def _load(subject: Subject, run: Run, given: dict[str, Any]) -> Body:
    if isinstance(subject, StoredBody):
        return subject.load()
    return resolve(subject, settings.apply(run.config, given).body)


def _charts(
    groups: Sequence[Group], titles: dict[str, str], x_metric: str = "steps"
) -> list[tuple[str, str]]:
    """Return a title and a picture for each of the metrics that some run has."""
    pictures = []
    for key, title in titles.items():
        read = partial(progress.finite_metric, key=key)
        curves = [progress.curves(group.runs, x_metric, read) for group in groups]
        starts = []
        if key == "return":
            starts = [progress.start_returns(group.runs) for group in groups]
        if any(curves) or any(starts):
            logarithmic = key == "kl"
            pictures.append((title, charts.lines(curves, x_metric, logarithmic, starts)))
    return pictures
