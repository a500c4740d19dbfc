"""Keep a search's best bodies as files, and make them and their controller the run's policy."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gnnpolicy.deploy.policy import Policy
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.controllers import ActorCritic
from gnnpolicy.evolution.selection import Candidate
from gnnpolicy.evolution.spaces.variations import Variations
from gnnpolicy.training.runs.run import BEST, DESIGNS, Run, body_entry


@contextmanager
def storing(
    run: Run, best: Sequence[Candidate], controller: ActorCritic, cache: BodyCache
) -> Iterator[dict[str, Any]]:
    """Write the bodies, and yield their part of a checkpoint. Only after that do older ones go."""
    assert run.search
    folder = run.path.absolute() / BEST
    folder.mkdir(exist_ok=True)
    known = {body.file.stem: body for body in run.policy.bodies if body.file.parent == folder}
    bodies = [
        known.get(str(one.id)) or cache.write(one.genome, f"body-{one.id}", folder / str(one.id))
        for one in best
    ]
    fitnesses, state = [one.fitness or 0.0 for one in best], controller.state_dict()
    found = {
        "bodies": [*map(body_entry, bodies)],
        "fitnesses": fitnesses,
        "layout": state["layout"],
    }
    yield {"actor": state["actor"], "critic": state["critic"], "best": found if best else None}
    for file in set(folder.iterdir()) - {body.file for body in bodies}:
        if file.stem.isdigit():
            file.unlink()
    run.policy = Policy(
        controller.actor, run.config, bodies or run.search.origins, controller.layout
    )
    run.search.fitnesses = fitnesses


def hand_over(
    run: Run, answer: dict[str, Any], best: Sequence[Candidate], space: Variations
) -> dict[str, Any]:
    """Write each stored body in the user's own format. Return the answer, with what has changed."""
    shutil.rmtree(run.path / DESIGNS, ignore_errors=True)
    bodies = []
    for one in best:
        folder = run.path / DESIGNS / str(one.id)
        folder.mkdir(parents=True)
        source = space.write(one.genome, next((run.path / BEST).glob(f"{one.id}.*")), folder)
        bodies.append({"source": source.name, "changes": space.changes(one.genome)})
    return answer | {"bodies": bodies}
