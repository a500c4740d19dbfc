"""Digests of all that decides a variant's runs and scores, by which stored ones are found again."""

import ast
import json
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.config.usercode import is_reference
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.runs.bodies import fingerprint
from gnnpolicy.runs.conversion.old_values import OLD_VALUES
from gnnpolicy.runs.migrations import inputs_of
from gnnpolicy.runs.run import CHECKPOINT, Run, find_run
from gnnpolicy.tasks.task import TensorTask

# The last two are paths. What they hold counts instead, so that a project can be moved.
_LEFT_OUT = ("steps", "seed", "checkpoint_seconds", "eval.bodies", "task.terrain.file")
_NOT_SCORED = ("task.name", "task.own_weights")
_SCORING_PACKAGES = ("gnnpolicy", "mujoco")
DIGEST_LENGTH = 12  # hexadecimal digits
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def digest(*parts: object) -> str:
    """Return a short digest of what JSON can hold."""
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def training_identity(run: Run, references: Iterable[object], watched: Sequence[TensorTask]) -> str:
    """Return a digest of a planned run, but for its seed and its steps.

    Args:
        run: the planned run.
        references: what may name the user's code, as `file.py:name`.
        watched: what is scored during training.
    """
    bodies = [(body.fingerprint, body.task, body.dt) for body in run.policy.bodies]
    init = run.init and _file_digest(find_run(run.init) / CHECKPOINT)
    shapes = [
        [list(parameter.shape) for parameter in network.parameters()] for network in run.networks()
    ]
    scored = [fingerprint(task.body) for task in watched]
    inputs = inputs_of(run.config.network)
    code = code_identity(references)
    return digest(_settings(run.config), bodies, init, shapes, scored, inputs, code)


def scoring_identity(
    config: Config, tasks: Sequence[TensorTask], task_choice: object
) -> dict[str, Any]:
    """Return what decides the return of given actions, by name.

    `task_choice` is the task as the user gave it, which may name their code.
    """
    values = _settings(nominal(config))
    scored_keys = [
        key for key in values if key.startswith(("task.", "body.")) and key not in _NOT_SCORED
    ]
    return {key: values[key] for key in scored_keys} | {
        "bodies": [fingerprint(task.body) for task in tasks],
        "task": [
            [(task.name, type(task).__name__) for task in tasks],
            code_identity([task_choice]),
        ],
        "control period": [task.dt for task in tasks],
        "episode length": [task.length for task in tasks],
        "versions": [version(package) for package in _SCORING_PACKAGES],
    }


def _settings(config: Config) -> dict[str, Any]:
    """A setting at its old value is left out, so that a release which adds one loses no run."""
    chosen = {
        key: value
        for key, value in settings.of(config).items()
        if key not in _LEFT_OUT and value != OLD_VALUES.get(key)
    }
    if terrain := config.task.terrain.file:
        chosen["task.terrain.file"] = _file_digest(Path(terrain))
    if teacher := config.learner.teacher:
        chosen["learner.teacher"] = _file_digest(find_run(teacher) / CHECKPOINT)
    return chosen


def code_identity(references: Iterable[object]) -> list[list[str | list[str]]]:
    """Return each `file.py:name`'s name, and digests of its file and of the modules it imports."""
    found: list[list[str | list[str]]] = []
    for reference in references:
        if isinstance(reference, tuple):
            found += code_identity(reference)
        elif isinstance(reference, str) and is_reference(reference):
            file, _, name = reference.rpartition(":")
            files: set[Path] = set()
            _add_with_imports(Path(file).resolve(), "", files)
            found.append([name, sorted(map(_file_digest, files))])
    return sorted(found)


def _add_with_imports(file: Path, package: str, files: set[Path]) -> None:
    """Add to `files` a source file and, recursively, the user's modules that it imports."""
    files.add(file)
    for name in _imports(file):
        # A name after `from x import` is often no module.
        with suppress(ImportError, ValueError, AttributeError):
            for source, parent in _user_modules(resolve_name(name, package)):
                if source not in files:
                    _add_with_imports(source, parent, files)


def _user_modules(name: str) -> Iterator[tuple[Path, str]]:
    """Yield the file and package of `a`, `a.b` and so on, for as long as they are the user's."""
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        spec = find_spec(".".join(parts[:depth]))
        if spec is None or parts[0] == "gnnpolicy":
            return
        if spec.origin is None:  # a folder without __init__.py
            continue
        source = Path(spec.origin).resolve()
        if not _is_users(source):
            return
        yield source, spec.parent or ""


def _is_users(source: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(source.parts)
    return source.suffix == ".py" and not installed and _STANDARD_LIBRARY not in source.parents


def _imports(file: Path) -> Iterator[str]:
    """Yield each dotted name that a file imports. A relative one begins with dots."""
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (base + alias.name for alias in node.names)


def _file_digest(file: Path) -> str:
    content = file.read_bytes()
    if file.suffix == ".py":  # git may check code out with either line ending
        content = content.replace(b"\r\n", b"\n")
    return sha256(content).hexdigest()
