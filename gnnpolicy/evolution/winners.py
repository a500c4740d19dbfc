"""`Winners`: a search's best bodies as files, which with their networks are the run's policy."""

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
from gnnpolicy.runs.bodies import StoredBody, body_entry
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import BEST, Run

log = logging.getLogger("gnnpolicy")


class Winners:
    """Keeps a run's `best/`. It deletes only files that it wrote, and that have not changed."""

    def __init__(self, run: Run, cache: BodyCache) -> None:
        self._run = run
        self._cache = cache
        self._folder = run.path.absolute() / BEST
        self._digests: dict[str, str] = {}
        """Of the files as they were written, by name. A file without one is never deleted."""
        self._half_timestep = False

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        self._digests = checkpoint["best_digests"]
        self._half_timestep = checkpoint["best_half_step"]

    @contextmanager
    def storing(
        self, best: Sequence[Candidate], networks: ActorCritic, half_timestep: bool
    ) -> Iterator[tuple[list[StoredBody], dict[str, Any]]]:
        """Write the bodies, and yield them with their keys of a checkpoint.

        Older files are deleted only after the caller has written that checkpoint, so a run that
        is interrupted always has the files that its checkpoint names.
        """
        run = self._run
        assert run.search
        self._folder.mkdir(exist_ok=True)
        bodies = [self._stored(candidate, half_timestep) for candidate in best]
        names = {body.file.name for body in bodies}
        digests = {name: digest for name, digest in self._digests.items() if name in names}
        fitnesses = [candidate.fitness_or_zero for candidate in best]
        policy_state = networks.state_dict()
        best_entry = {
            "bodies": [body_entry(body) for body in bodies],
            "fitnesses": fitnesses,
            "layout": policy_state["layout"],
        }
        checkpoint_entries = {
            "actor": policy_state["actor"],
            "critic": policy_state["critic"],
            "best": best_entry if best else None,
            "best_digests": digests,
            "best_half_step": half_timestep,
        }
        yield bodies, checkpoint_entries

        for file in list(self._folder.iterdir()):
            if file.name not in names and self._is_as_written(file):
                file.unlink()
        self._digests = digests
        self._half_timestep = half_timestep
        run.policy = Policy(
            networks.actor, run.config, bodies or run.search.origins, networks.model_spec
        )
        run.policy.run = run
        run.search.fitnesses = fitnesses

    def _stored(self, candidate: Candidate, half_timestep: bool) -> StoredBody:
        """Return a candidate's file, which is written unless it is already there, unchanged."""
        stem = str(candidate.id)
        for body in self._run.policy.bodies:
            is_candidates_file = body.file.with_suffix("") == self._folder / stem
            if is_candidates_file and half_timestep == self._half_timestep:
                unrecorded = body.file.is_file() and body.file.name not in self._digests
                if unrecorded or self._is_as_written(body.file):
                    return body
        with tempfile.TemporaryDirectory() as scratch:
            name = f"body-{candidate.id}"
            body = self._cache.write(candidate.genome, name, Path(scratch, stem), half_timestep)
            content = body.file.read_bytes()
        file = self._folder / body.file.name
        if file.exists() and not self._is_as_written(file) and file.read_bytes() != content:
            _set_aside(file)
        write_atomically(file, content)
        self._digests[file.name] = _digest(file)
        return replace(body, file=file)

    def _is_as_written(self, file: Path) -> bool:
        digest = self._digests.get(file.name)
        return digest is not None and file.is_file() and _digest(file) == digest


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _set_aside(file: Path) -> None:
    """Free a name that the run needs, and keep what had it."""
    names = (file.with_stem(f"{file.stem}-kept-{number}") for number in count(1))
    kept = file.rename(next(name for name in names if not name.exists()))
    log.warning("%s was not as the search writes it, so it is kept as %s.", file, kept.name)
