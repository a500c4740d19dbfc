"""Check that a command which resumes a run asks for the same job."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.envs.gym import Environment
from gnnpolicy.errors import Error, listed
from gnnpolicy.games.openspiel import Game
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.robots.stored import StoredBody, fingerprint
from gnnpolicy.training.runs.run import Run, find_run

FREE_ON_RESUME = ("steps", "threads", "workers", "device")
REMEDY = "Repeat the run's own command, or start a new run from it with --init."


def refuse_changes(fixed: dict[str, Any], given: dict[str, Any], owner: str, remedy: str) -> None:
    """Refuse any given setting that differs from its fixed value."""
    for key in sorted(fixed.keys() & given.keys()):
        if fixed[key] != given[key]:
            raise Error(f"{owner} has {key} = {fixed[key]!r}, not {given[key]!r}. {remedy}")


def continued(run: Run, given: dict[str, Any], init: Path | None) -> Config:
    """Return the settings to continue with."""
    stored = settings.flatten(asdict(run.config))
    fixed = {key: value for key, value in stored.items() if key not in FREE_ON_RESUME}
    refuse_changes(fixed, given, f"The run {run.path}", REMEDY)
    if init and (not run.init or init.resolve() != find_run(run.init).resolve()):
        began = f"the weights of {run.init}" if run.init else "fresh weights"
        raise Error(f"The run {run.path} began with {began}, not with --init {init}. {REMEDY}")
    return settings.apply(run.config, given)


def check_same_body(run: Run, source: BodySource, body: StoredBody) -> None:
    """Refuse a source that is not the body that the run has stored."""
    same_name = isinstance(source, str | os.PathLike) and os.fspath(source) == body.origin.name
    if same_name and not Path(body.origin.name).is_file():
        return  # built in, or its file is gone: the run has its own copy
    if fingerprint(resolve(source, run.config.body)) != body.fingerprint:
        cause = "has changed since it began" if same_name else "is not the body now given"
        raise Error(f"The run {run.path} trains {body.origin.name}, which {cause}. {REMEDY}")


def plan_resumed(
    subject: Sequence[BodySource] | Environment | Game,
    given: dict[str, Any],
    init: Path | None,
    run: Run,
) -> Config:
    """Return the settings that `train` continues with."""
    if run.search:
        raise Error(
            f"The run {run.path} is a search. Continue it with evolve, or use it as --init."
        )
    config, bodies, environment = (
        continued(run, given, init),
        run.policy.bodies,
        run.policy.layout.environment,
    )
    names = environment or listed([body.origin.name for body in bodies])
    other = Error(f"The run {run.path} trains other bodies: {names}. {REMEDY}")
    if isinstance(subject, Environment | Game):
        if subject.name != environment:
            raise other
        return config
    if subject and len(subject) != len(bodies):
        raise other
    for source, body in zip(subject, bodies, strict=False):
        check_same_body(run, source, body)
    return config
