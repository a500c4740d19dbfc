"""`compare`: train variants with several seeds, score them, and write the tables and the curves."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from gnnpolicy.comparison.folder import owning, writing
from gnnpolicy.comparison.jobs import Job, JobPair, make_jobs
from gnnpolicy.comparison.matching import with_matched_weights
from gnnpolicy.comparison.planning import Plan, load_code, make_plan
from gnnpolicy.comparison.pool import jobs_at_once, work_through
from gnnpolicy.comparison.results import summarise
from gnnpolicy.comparison.study import Study, about, read_study
from gnnpolicy.config import settings
from gnnpolicy.errors import Error, require
from gnnpolicy.output import PathLike, replacing
from gnnpolicy.runs.opening import load_run
from gnnpolicy.viz import standings
from gnnpolicy.viz.curves import write_curves
from gnnpolicy.viz.latex import as_latex, beyond_pdflatex
from gnnpolicy.viz.report.differences import Group
from gnnpolicy.viz.report.page import write_page

log = logging.getLogger("gnnpolicy")


def compare(
    file: PathLike,
    *,
    out: PathLike | None = None,
    robots: PathLike | None = None,
    jobs: int | None = None,
    steps: float | None = None,
    seeds: Iterable[int] | None = None,
    variants: Iterable[str] | None = None,
) -> dict[str, Any]:
    """Train and score whatever a comparison still lacks, and write its tables and curves.

    Args:
        file: a TOML file of bodies, seeds and variants.
        out: the folder for runs and results. By default, `runs/` and the file's name.
        robots: the folder in which the file's robot files are. By default, the file's own.
        jobs: how many runs train at once. By default, as many as the cores hold. At 1, they
            train in this process, as they always do on Windows.
        steps: of each run, in place of the file's.
        seeds: in place of the file's.
        variants: the names of those to compare. By default, all.

    Returns:
        The dict of `compare --json`. A run that fails raises nothing.

        - `variants`, each with `name`, `seeds`, `runs`, `parameters`, `steps`, `seconds`,
          `trained`, `held_out` and `bodies`. `doing_nothing` is a list like it.
        - `trained` and `held_out` have `iqm` with `low_over_seeds` and `high_over_seeds`, the
          bootstrap's `low` and `high`, `mean`, `by_seed`, `fell`, `episodes` and any
          `success_rate`.
        - Each of `bodies` has `body`, `held_out`, `return_mean`, `episodes`, and for each seed
          `returns`, `fell` and `diverged`.
        - A variant's `agility` has `passed` and `top_speed` for each split, each with `mean`,
          `low`, `high` and `by_seed`.
        - `folder`, `notes`, and `failures`, each with `name`, `error` and `file`.
    """
    at_once = None if jobs is None else settings.number("jobs", jobs, int, 1, 1024)
    folder = Path("runs", Path(file).stem) if out is None else Path(out).expanduser()
    for module in ("matplotlib", "jinja2"):
        require(module, "viz", "A comparison")
    with _each_note_once():
        study = read_study(Path(file).expanduser(), robots, steps, seeds, variants)
        study = with_matched_weights(study)
        plans = _check(study)
    at_once = jobs_at_once(at_once, max(plan.config.threads for plan in plans))
    with owning(folder, Path(file).expanduser(), is_named=out is not None):
        jobs_by_variant = make_jobs(study, plans, folder)
        failures = _run_jobs(_seed_by_seed(jobs_by_variant), at_once)
        result = {"folder": str(folder), **summarise(study, jobs_by_variant), "failures": failures}
        if not any(entry["seeds"] for entry in result["variants"]):
            raise Error(f"Every run failed. {failures[0]['name']}: {failures[0]['error']}")
        with writing(folder):
            write_results(result, folder)
    return result


def _seed_by_seed(jobs_by_variant: Mapping[str, Sequence[JobPair]]) -> list[Job]:
    """Order the jobs by seed, so that `--seeds` gives a whole table from an unfinished study."""
    jobs = []
    for pairs_of_seed in zip(*jobs_by_variant.values(), strict=True):
        for pair in pairs_of_seed:
            jobs += [pair.training, pair.idle]
    return jobs


def _check(study: Study) -> list[Plan]:
    """Plan every variant. All their code is loaded first, since that is quicker than the bodies."""
    codes = []
    plans = []
    for variant in study.variants:
        with about(f"the variant '{variant.name}'"):
            codes.append(load_code(variant))
    for variant, code in zip(study.variants, codes, strict=True):
        with about(f"the variant '{variant.name}'"):
            plan, _ = make_plan(study, variant, code)
        plans.append(plan)
    return plans


@contextmanager
def _each_note_once() -> Iterator[None]:
    """Drop repeated log messages. Every variant loads the same bodies, with the same notes."""
    logged = set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        is_first = record.getMessage() not in logged
        logged.add(record.getMessage())
        return is_first

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _run_jobs(jobs: Sequence[Job], at_once: int) -> list[dict[str, str]]:
    """Run the jobs that have no result, and return those that failed."""
    failures = []
    numbers = count(1)
    # Variants may share a job, as they do that of doing nothing. The dict keeps it once.
    pending = {(job.folder, job.seed): job for job in jobs if not job.result()}

    runs = sum(not job.idle for job in pending.values())

    def on_end(job: Job, failure: str) -> None:
        label = job.name if job.idle else f"{job.name} ({next(numbers)} of {runs})"
        if not failure:
            job.error_file.unlink(missing_ok=True)
            log.info("%s is done.", label)
            return
        cause = _cause(failure)
        failures.append({"name": job.name, "error": cause, "file": str(job.error_file)})
        log.warning("%s failed: %s", label, cause)
        with writing(job.folder):
            job.folder.mkdir(exist_ok=True)
            job.error_file.write_text(failure, encoding="utf-8", errors="replace")

    if pending:
        log.info("Runs to train and score: %d, up to %d at a time.", runs, at_once)
    try:
        work_through(list(pending.values()), at_once, on_end)
    except (KeyboardInterrupt, SystemExit):
        log.warning("Stopped. Repeat the command to continue.")
        raise
    return failures


def _cause(failure: str) -> str:
    """Return a message itself, or the line of a traceback that names the exception."""
    lines = failure.rpartition("Traceback (most recent call last):")[2].splitlines()
    return next((line for line in lines if line[:1].strip()), failure)


def write_results(result: dict[str, Any], folder: Path) -> None:
    """Write the tables, and then the curves and the report, which read the runs."""
    by_body = standings.by_body(result)
    names = [*(entry["name"] for entry in result["variants"]), *(row[0] for row in by_body.rows)]
    advice = []
    if letters := beyond_pdflatex(" ".join(names)):
        advice = [f"For {letters}, compile the .tex files with XeLaTeX and a font that has them."]
        log.info("%s", advice[0])
    texts = {
        "results.json": json.dumps(result, indent=1),
        "table.csv": standings.summary_csv(result),
        "bodies.csv": standings.bodies_csv(result),
        "table.tex": as_latex(standings.summary(result), standings.remarks(result) + advice),
        "bodies.tex": as_latex(by_body, [standings.BY_BODY, *advice]),
    }
    if standings.has_agility(result):
        texts["agility.csv"] = standings.agility_csv(result)
        texts["agility.tex"] = as_latex(standings.agility(result), [standings.AGILITY, *advice])
    for name, text in texts.items():
        with replacing(folder / name) as partial:
            partial.write_text(text, encoding="utf-8", errors="replace")
    groups = [_group(entry) for entry in result["variants"] if entry["seeds"]]
    write_curves(groups, result, folder / "curves.pdf")
    write_page(groups, folder / "report.html", comparison=result)


def _group(entry: dict[str, Any]) -> Group:
    """Return a variant's runs as they were when scored. They may have trained on since."""
    runs = []
    for path in entry["runs"]:
        run = load_run(path)
        metrics = [row for row in run.metrics if row["steps"] <= entry["steps"]]
        runs.append(replace(run, metrics=metrics))
    return Group(runs, [entry["name"]] * len(runs))
