"""A run's `designs/`: its best bodies in the user's own format.

Users work on these files, so nothing in that folder is ever deleted or overwritten.
"""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gnnpolicy.evolution.spaces.space import Genome
from gnnpolicy.evolution.spaces.variations import LimbSpace, Variations, unpack
from gnnpolicy.output import write_atomically
from gnnpolicy.robots.body import Body
from gnnpolicy.runs.run import BODIES, Run, reading
from gnnpolicy.runs.writer import writing

ARCHIVE = "original.zip"
log = logging.getLogger("gnnpolicy")


@contextmanager
def variations_of(run: Run, original: Body) -> Iterator[Variations]:
    """Open the space of a search on a robot. A new run first stores the robot's own files."""
    assert run.search
    if LimbSpace.suits(original, run.config.search):
        yield LimbSpace(original, run.config.search)
        return
    file = run.path / BODIES / ARCHIVE
    if run.search.archive:
        with writing():
            write_atomically(file, run.search.archive)
        run.search.archive = b""
    with tempfile.TemporaryDirectory() as folder:
        with reading(file):
            space = unpack(file.read_bytes(), Path(folder), original.config, run.config.search)
        yield space


def describe(space: Variations, genome: Genome, stored: Path) -> dict[str, Any]:
    """Return what an answer records of a body, whose file in `best/` is `stored`."""
    return {"source": space.file_name(stored), "changes": space.changes(genome)}


@writing()
def write_missing(run: Run, space: Variations, genomes: Sequence[Genome]) -> None:
    """Write those files of the run's answer that are not there. `genomes` are its bodies'."""
    for place, genome in enumerate(genomes):
        design = run.found(place)
        assert design.source
        with tempfile.TemporaryDirectory() as folder:
            space.write(genome, design.file, Path(folder, design.source.name))
            for file in filter(Path.is_file, sorted(Path(folder).rglob("*"))):
                _write_if_missing(
                    design.source.parent / file.relative_to(folder), file.read_bytes()
                )


def restore(run: Run) -> None:
    """Write what is missing of a stored search's designs, if it has an answer."""
    if run.search and run.search.answer:
        history = run.genomes
        genomes = [history[candidate_id]["genome"] for candidate_id in run.search.answer["ids"]]
        with variations_of(run, run.search.origins[0].load()) as space:
            write_missing(run, space, genomes)


def _write_if_missing(file: Path, content: bytes) -> None:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, content)
    elif file.read_bytes() != content:
        log.warning(
            "%s is not as the search would write it, and is left as it is. To get the search's "
            "own version, move it away and repeat the command with --resume.",
            file,
        )
