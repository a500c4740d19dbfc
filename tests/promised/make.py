"""Store a small run of each kind in a new archive: `make.py NAME KIND...`. Never replace one."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).absolute().parent
sys.path.insert(0, str(HERE.parent))
from urdf import quadruped, write  # noqa: E402

import gnnpolicy  # noqa: E402

SMALL = {f"network.{name}": 2 for name in ("width", "baseline_width", "hidden")}
SMALL |= {"network.rounds": 1, "learner.sims": 2, "threads": 1}
QUICK = SMALL | {"learner.horizon": 8, "learner.epochs": 1, "task.length": 25}
SEARCH = QUICK | {"task.length": 10, "search.population": 2, "search.updates": 1}
RANDOM = {"mass": 0.2, "friction": 0.3, "motor": 0.1, "push": 0.3, "noise": 0.05, "delay": 0.02}
HARDWARE = QUICK | {"task.random": RANDOM, "task.max_speed": 0.5, "network.memory": 2}
LIMBS = QUICK | {"network.kind": "pattern", "network.width": 8, "learner.lr": 0.02}
LEARNED = LIMBS | {"network.kind": "limbs", "network.memory": 2, "learner.keep_start": True}
CORNERS = ["front_left", "front_right", "rear_left", "rear_right"]
BENT = {"body.home": {f"{corner}_shin_joint": -0.4 for corner in CORNERS}}
CODESIGN = {"threads": 1, "search.population": 4, "search.design.vary": ["*.length"]}
BRIEF = {"threads": 1, "search.population": 2, "search.require": "payload=1,speed=0.5"}
BRIEF |= {"learner.sims": 2, "learner.horizon": 12}
KINDS = {
    "graph": (gnnpolicy.train, ["snake-2", "reacher-1"], {"config": QUICK}),
    "nervenet": (gnnpolicy.train, "Hopper-v5", {"config": QUICK, "preset": "nervenet"}),
    "mlp": (gnnpolicy.train, "snake-2", {"config": QUICK, "preset": "mlp"}),
    "environment": (gnnpolicy.train, "Pendulum-v1", {"config": QUICK}),
    "game": (gnnpolicy.train, "openspiel:kuhn_poker", {"config": SMALL}),
    "search": (gnnpolicy.evolve, "walker", {"config": SEARCH}),
    "variations": (gnnpolicy.evolve, "robot.urdf", {"config": SEARCH}),
    "urdf": (
        gnnpolicy.train,
        "robot.urdf",
        {"config": HARDWARE, "task": "walk", "sensors": "onboard"},
    ),
    "species": (
        gnnpolicy.evolve,
        "walker",
        {"config": SEARCH | {"network.memory": 2, "search.prune": "greedy"}, "method": "nge"},
    ),
    "limbs-four": (
        gnnpolicy.train,
        "demo.urdf",
        {"config": {"learner.sims": 4, "task.length": 25, "threads": 1}, "init": "locomotion"},
    ),
    "limbs-two": (gnnpolicy.train, "robot-17", {"config": LIMBS}),
    "hardware": (
        gnnpolicy.train,
        "demo.urdf",
        {"config": LIMBS | {"task.terrain.kind": "mixed"}, "preset": "hardware"},
    ),
    "learned": (gnnpolicy.train, "robot-1", {"config": LEARNED, "steps": 200}),
    "wheels": (gnnpolicy.train, "wheeled_quadruped.urdf", {"config": QUICK | BENT}),
    "codesign": (
        gnnpolicy.evolve,
        "demo.urdf",
        {"config": LIMBS | CODESIGN, "steps": 6000},
    ),
    "rolling": (gnnpolicy.train, "wheeled_quadruped.urdf", {"config": LEARNED, "steps": 200}),
    "mirrored": (gnnpolicy.train, "centipede-4", {"config": QUICK}),
    "brief": (gnnpolicy.evolve, "legged", {"config": BRIEF, "steps": 300, "init": "made/rolling"}),
}

if __name__ == "__main__":
    archive, *kinds = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write(quadruped())
        shutil.copy(HERE.parent.parent / "assets" / "robots" / "demo.urdf", folder)
        shutil.copy(HERE.parent / "cases" / "reported" / "wheeled_quadruped.urdf", folder)
        for name in kinds or KINDS:
            verb, subject, keywords = KINDS[name]
            run = verb(subject, out=Path("made", name), **{"steps": 100} | keywords)
            row = gnnpolicy.evaluate(run, episodes=2)[0]
            (run.path / "score.json").write_text(json.dumps(row))
        shutil.make_archive(str(HERE / archive), "zip", "made")
