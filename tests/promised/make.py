"""Store a small run of each kind, for a new format version. Never run it over a released one."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from support import QUICK, SEARCH

import gnnpolicy
from gnnpolicy.training.runs.run import VERSION

SMALL = {f"network.{name}": 2 for name in ("width", "baseline_width", "hidden")}
SMALL |= {"network.rounds": 1, "learner.sims": 2}
KINDS = {
    "graph": (gnnpolicy.train, ["snake-2", "reacher-1"], {"config": QUICK | SMALL}),
    "nervenet": (gnnpolicy.train, "Hopper-v5", {"config": QUICK | SMALL, "preset": "nervenet"}),
    "mlp": (gnnpolicy.train, "snake-2", {"config": QUICK | SMALL, "preset": "mlp"}),
    "environment": (gnnpolicy.train, "Pendulum-v1", {"config": QUICK | SMALL}),
    "game": (gnnpolicy.train, "openspiel:kuhn_poker", {"config": SMALL}),
    "search": (gnnpolicy.evolve, "walker", {"config": SEARCH | SMALL | {"search.population": 2}}),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, (verb, subject, keywords) in KINDS.items():
            run = verb(subject, steps=100, out=Path(folder) / name, **keywords)
            row = gnnpolicy.evaluate(run, episodes=2)[0]
            (run.path / "score.json").write_text(json.dumps(row))
        shutil.make_archive(str(Path(__file__).parent / f"format-{VERSION}"), "zip", folder)
