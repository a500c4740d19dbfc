"""`Winners`: a search's best bodies as files, which with their controller are the run's policy."""

import hashlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.evaluation.policies import ActorCritic
from gnnpolicy.evolution.selection.truncation import Candidate
from gnnpolicy.output import write_atomically
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import BEST, Run, body_entry

log = logging.getLogger("gnnpolicy")


class Winners:
    """Keeps a run's `best/`. It deletes only files that it wrote, and that have not changed."""

    def __init__(self, run: Run, cache: BodyCache) -> None:
        self._run = run
        self._cache = cache
        self._folder = run.path.absolute() / BEST
        self._digests: dict[str, str] = {}
        """Of the files as they were written, by name. A file without one is never deleted."""
        self._half_step = False

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        self._digests = checkpoint.get("best_digests", {})
        self._half_step = checkpoint.get("best_half_step", False)

    @contextmanager
    def storing(
        self, best: Sequence[Candidate], controller: ActorCritic, half_step: bool = False
    ) -> Iterator[tuple[list[StoredBody], dict[str, Any]]]:
        """Write the bodies, and yield them with their part of a checkpoint.

        Only after that do older ones go. With `half_step`, the files have half the timestep.
        """
        run = self._run
        assert run.search
        self._folder.mkdir(exist_ok=True)
        bodies = [self._stored(candidate, half_step) for candidate in best]
        names = {body.file.name for body in bodies}
        digests = {name: digest for name, digest in self._digests.items() if name in names}
        fitnesses = [candidate.fitness or 0.0 for candidate in best]
        state = controller.state_dict()
        found = {
            "bodies": [body_entry(body) for body in bodies],
            "fitnesses": fitnesses,
            "layout": state["layout"],
        }
        yield (
            bodies,
            {
                "actor": state["actor"],
                "critic": state["critic"],
                "best": found if best else None,
                "best_digests": digests,
                "best_half_step": half_step,
            },
        )
        for file in list(self._folder.iterdir()):
            if file.name not in names and self._is_as_written(file):
                file.unlink()
        self._digests = digests
        self._half_step = half_step
        run.policy = Policy(
            controller.actor, run.config, bodies or run.search.origins, controller.model_spec
        )
        run.policy.run = run
        run.search.fitnesses = fitnesses

    def _stored(self, candidate: Candidate, half_step: bool) -> StoredBody:
        """Return a candidate's file, which is written unless it is already there, unchanged."""
        stem = str(candidate.id)
        for body in self._run.policy.bodies:
            if body.file.with_suffix("") == self._folder / stem and half_step == self._half_step:
                unrecorded = body.file.is_file() and body.file.name not in self._digests
                if unrecorded or self._is_as_written(body.file):
                    return body
        with tempfile.TemporaryDirectory() as scratch:
            name = f"body-{candidate.id}"
            body = self._cache.write(candidate.genome, name, Path(scratch, stem), half_step)
            content = body.file.read_bytes()
        file = self._folder / body.file.name
        if file.exists() and not self._is_as_written(file) and file.read_bytes() != content:
            _set_aside(file)
        write_atomically(file, content)
        self._digests[file.name] = _digest(file)
        return replace(body, file=file)

    def _is_as_written(self, file: Path) -> bool:
        known = self._digests.get(file.name)
        return known is not None and file.is_file() and _digest(file) == known


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _set_aside(file: Path) -> None:
    """Free a name that the run needs, and keep what had it."""
    names = (file.with_stem(f"{file.stem}-kept-{number}") for number in count(1))
    kept = file.rename(next(name for name in names if not name.exists()))
    log.warning("%s was not as the search writes it, so it is kept as %s.", file, kept.name)
