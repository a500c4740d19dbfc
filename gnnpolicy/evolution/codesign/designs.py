"""A run's `designs/`: its best bodies in the user's own format.

Users work on these files, so nothing in that folder is ever deleted or overwritten.
"""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gnnpolicy.config.schema import LEGGED
from gnnpolicy.evolution.spaces.legged import LeggedSpace
from gnnpolicy.evolution.spaces.robot_designs import RobotDesigns
from gnnpolicy.evolution.spaces.space import Genome
from gnnpolicy.evolution.spaces.variations import LimbSpace, unpack
from gnnpolicy.output import write_atomically
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.bill import bill_csv
from gnnpolicy.robots.design.catalogue import parse_catalogue
from gnnpolicy.runs.run import BODIES, Run, reading
from gnnpolicy.runs.writer import writing

ARCHIVE = "original.zip"
CATALOGUE = "catalogue.csv"
"""With `ARCHIVE`, files among a run's bodies."""
BILL = "motors.csv"
log = logging.getLogger("gnnpolicy")


@contextmanager
def space_of(run: Run, original: Body) -> Iterator[RobotDesigns]:
    """Open the space of a search on a robot. A new run first stores the files that it needs."""
    assert run.search
    config = run.config.search
    folder = run.path / BODIES
    with writing():
        while run.search.unsaved_files:
            name, content = run.search.unsaved_files.popitem()
            write_atomically(folder / name, content)
    with reading(folder / CATALOGUE):
        content = (folder / CATALOGUE).read_bytes() if config.design.catalogue else b""
    catalogue = parse_catalogue(content, str(folder / CATALOGUE)) if config.design.catalogue else ()
    if run.search.space == LEGGED:
        yield LeggedSpace(config, original.config, catalogue)
    elif LimbSpace.suits(original, config):
        yield LimbSpace(original, config)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            with reading(folder / ARCHIVE):
                archive = (folder / ARCHIVE).read_bytes()
                space = unpack(archive, Path(scratch), original.config, config, catalogue)
            yield space


def describe(space: RobotDesigns, genome: Genome, stored: Path) -> dict[str, Any]:
    """Return what an answer records of a body, whose file in `best/` is `stored`."""
    return {"source": space.file_name(stored), "changes": space.changes(genome)}


@writing()
def write_missing(run: Run, space: RobotDesigns, genomes: Sequence[Genome]) -> None:
    """Write those files of the run's answer that are not there. `genomes` are its bodies'."""
    assert run.search and run.search.answer
    for place, genome in enumerate(genomes):
        design = run.found(place)
        assert design.source
        with tempfile.TemporaryDirectory() as folder:
            space.write(genome, design.file, Path(folder, design.source.name))
            if place == 0 and not Path(folder, BILL).exists():
                motors = run.search.answer["details"]["motors"]
                Path(folder, BILL).write_bytes(bill_csv(motors).encode())
            for file in filter(Path.is_file, sorted(Path(folder).rglob("*"))):
                _write_if_missing(
                    design.source.parent / file.relative_to(folder), file.read_bytes()
                )


def restore(run: Run) -> None:
    """Write what is missing of a stored search's designs, if its answer has their motors.

    One without was reached under other laws of mass, so its files cannot be made again.
    """
    if run.search and run.search.answer and run.search.answer["details"]:
        history = run.genomes
        genomes = [history[candidate_id]["genome"] for candidate_id in run.search.answer["ids"]]
        with space_of(run, run.search.origins[0].load()) as space:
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
