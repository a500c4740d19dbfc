"""The report's table of bodies against policies. Each cell is what `eval` gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators.named import is_named
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.runs.bodies import StoredBody, same_robot
from gnnpolicy.runs.run import Run
from gnnpolicy.tasks.choice import TaskChoice
from gnnpolicy.training.evaluation import evaluate
from gnnpolicy.viz.report.differences import Group, short_name

Subject = BodySource | StoredBody


@dataclass(frozen=True)
class Scoring:
    """The keywords of `evaluate` that all cells share."""

    task: TaskChoice = None
    episodes: int = 0
    config: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Cell:
    """A group's score on a body, from each of its runs, or why there is none."""

    rows: list[dict[str, Any]]
    """Of `evaluate`."""
    problem: str = ""
    body: Any = None
    """As the group's first run reads it."""

    @property
    def returns(self) -> list[float]:
        return [row["return_mean"] for row in self.rows]

    @property
    def median(self) -> float:
        return median(self.returns)

    @property
    def remark(self) -> str:
        """A robot's task, its falls and any successes."""
        if "fell" not in self.rows[0]:
            return ""
        episodes = sum(len(row["returns"]) for row in self.rows)
        text = f"{self.rows[0]['task']}, {sum(row['fell'] for row in self.rows)} of {episodes} fell"
        if "success_rate" in self.rows[0]:
            text += f", {fmean(row['success_rate'] for row in self.rows):.0%} succeeded"
        return text


def score_table(
    groups: Sequence[Group], subjects: Sequence[Subject], bodies: Sequence[Body], scoring: Scoring
) -> list[tuple[str, list[Cell]]]:
    """Return the rows: the subjects, which `bodies` holds loaded, and then the environments."""
    rows = []
    sources = set[str]()
    trained = [body for group in groups for run in group.runs for body in run.policy.bodies]
    paths = {body.name for body in bodies} | {body.origin.name for body in trained}
    for subject, body in zip(subjects, bodies, strict=True):
        source = _source_of(subject) if isinstance(subject, StoredBody) else None
        if source in sources:  # two runs have prepared one robot, each in its own way
            continue
        if source:
            sources.add(source)
        cells = [_cell(group, subject, source, scoring) for group in groups]
        rows.append((short_name(body.name), [_without_folders(cell, paths) for cell in cells]))
    return rows + _environment_rows(groups, scoring)


def _without_folders(cell: Cell, paths: set[str]) -> Cell:
    """A report is passed on, so a refusal in it must not show the user's folders."""
    problem = cell.problem
    for path in sorted(paths, key=len, reverse=True) if problem else ():
        problem = problem.replace(path, short_name(path))
    return replace(cell, problem=problem)


def _environment_rows(groups: Sequence[Group], scoring: Scoring) -> list[tuple[str, list[Cell]]]:
    """Return a row for each Gymnasium environment or game that some group was trained on."""
    rows = []
    environments = [group.runs[0].policy.model_spec.environment for group in groups]
    untrained = Cell([], problem="Not trained on it.")
    for name in filter(None, dict.fromkeys(environments)):
        cells = [
            _cell(group, None, None, replace(scoring, task=None))
            if environment == name
            else untrained
            for group, environment in zip(groups, environments, strict=True)
        ]
        rows.append((name, cells))
    return rows


def _cell(group: Group, subject: Subject | None, source: str | None, scoring: Scoring) -> Cell:
    """Score a group on a subject, or at None on the environment or game that it was trained on."""
    rows = []
    bodies = []
    for run in group.runs:
        try:
            body: Any = subject
            if isinstance(subject, StoredBody):
                body = _for_run(run, subject, source)
            results = evaluate(
                run,
                body,
                task=scoring.task,
                episodes=scoring.episodes,
                agility=False,
                config=scoring.config,
            )
            rows.append(results[0])
            bodies.append(body)
        except Error as error:
            return Cell([], problem=str(error))
    return Cell(rows, body=bodies[0])


def _source_of(stored: StoredBody) -> str | None:
    """Return the name or the plain file that still gives a stored body's robot, if there is one.

    The name comes from a run, which may be someone else's. So a xacro file is never opened.
    """
    name = stored.origin.name
    if "xacro" in name.lower():
        return None
    try:
        if is_named(name) and not Path(name).exists():
            return name
        return name if same_robot(resolve(name, stored.config), stored) else None
    except (Error, OSError, RuntimeError):  # the last for the home folder of an unknown user
        return None


def _for_run(run: Run, stored: StoredBody, source: str | None) -> Subject:
    """Return a stored body's robot as a run would read it.

    A stored copy has the servos and the stance that its own run's settings gave it.
    """
    for trained in run.policy.bodies:
        if trained.fingerprint == stored.fingerprint:
            return trained
    for trained in run.policy.bodies:
        if trained.origin.name == source and _source_of(trained):
            return trained
    if source:
        return source
    if stored.config == run.config.body:
        body = stored.load()
        # Under its stored name, `evaluate` might open the file of that name to compare the two.
        return replace(body, origin=replace(body.origin, name="the stored robot"))
    raise Error(
        f"This policy has other body settings than the run that stored {stored.origin.name}, so it "
        "needs the robot's own file. That is gone, has changed, or is a xacro, which is expanded "
        "only if you name it. Give the file with --bodies."
    )
