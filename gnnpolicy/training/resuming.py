"""Check that a command which resumes a run asks for the same training."""

import filecmp
import os
from pathlib import Path

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.loading import BodySource
from gnnpolicy.runs.bodies import StoredBody, may_resume_with
from gnnpolicy.runs.run import Run, find_run
from gnnpolicy.runs.starting import folder_of
from gnnpolicy.runs.terrain import FILE_SETTING
from gnnpolicy.tasks.user.rewards import term_names
from gnnpolicy.training.environments import find_environment
from gnnpolicy.training.plan import Request

FREE_ON_RESUME = ("steps", "threads", "workers", "device")
REMEDY = "Repeat the run's own command, or start a new run from it with --init."


def continued(run: Run, request: Request) -> Config:
    """Return the settings to continue with."""
    stored = settings.of(run.config)
    given = dict(request.given)
    if given.get(FILE_SETTING) and run.terrain_source:
        _check_same_terrain(run, Path(given.pop(FILE_SETTING)))
    fixed = {key: value for key, value in stored.items() if key not in FREE_ON_RESUME}
    settings.refuse_changes(fixed, given, f"The run {run.path}", REMEDY)
    settings.refuse_stored_code(stored, given, f"The run {run.path}")
    init = folder_of(request.init) if request.init else None
    if init and (not run.init or init.resolve() != find_run(run.init).resolve()):
        began = f"the weights of {run.init}" if run.init else "fresh weights"
        raise Error(f"The run {run.path} began with {began}, not with --init {init}. {REMEDY}")
    return settings.apply(run.config, given)


def _check_same_terrain(run: Run, given: Path) -> None:
    """Refuse a height field that is not the one that the run has stored."""
    same_name = str(given) == run.terrain_source
    if same_name and not given.is_file():
        return  # the run has its own copy
    copy = Path(run.config.task.terrain.file)
    if not (given.is_file() and copy.is_file() and filecmp.cmp(given, copy, shallow=False)):
        cause = "has changed since it began" if same_name else "is not the file now given"
        raise Error(f"The run {run.path} trains on {run.terrain_source}, which {cause}. {REMEDY}")


def check_same_body(run: Run, source: BodySource, body: StoredBody) -> None:
    """Refuse a source that is not the body that the run has stored."""
    same_name = isinstance(source, str | os.PathLike) and os.fspath(source) == body.origin.name
    if same_name and not Path(body.origin.name).is_file():
        return  # built in, or its file is gone: the run has its own copy
    if not may_resume_with(source, body):
        cause = "has changed since it began" if same_name else "is not the body now given"
        raise Error(f"The run {run.path} trains {body.origin.name}, which {cause}. {REMEDY}")


def check_same_training(request: Request, run: Run) -> None:
    """Refuse a call of `train` that names other bodies, or another environment, than the run's."""
    if run.search:
        raise Error(f"{run.path} is a search. Continue it with evolve, or use it as --init.")
    sources = request.sources
    bodies = run.policy.bodies
    trained_environment = run.policy.model_spec.environment
    terms = run.policy.model_spec.rewards
    if sorted(term_names(request.code.rewards)) != sorted(terms):
        raise Error(
            f"The run {run.path} trains with these reward terms of your own: "
            f"{listed(terms) if terms else 'none'}. A run stores no code, so --reward must give "
            f"just those. {REMEDY}"
        )
    if not sources:
        return
    environment = find_environment(sources[0])
    is_same = (
        environment.name == trained_environment if environment else len(sources) == len(bodies)
    )
    if not is_same:
        names = trained_environment or listed([body.origin.name for body in bodies])
        raise Error(f"The run {run.path} trains other bodies: {names}. {REMEDY}")
    for source, body in zip(sources, bodies, strict=False):
        check_same_body(run, source, body)
