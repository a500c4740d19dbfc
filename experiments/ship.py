"""Train the policies that come with the package, and copy them into it without their ballast."""

import json
import shutil
from pathlib import Path

import record

from gnnpolicy.runs import run as stored
from gnnpolicy.runs.checkpoint import decode, encode

GENERATED = {
    "task.random.siblings": 0.05,
    "task.random.noise": 0.01,
    "task.random.push": 0.25,
    "task.random.delay": 0.012,
    "learner.sims": 448,
    "learner.minibatch": 1200,
}
RECIPES = {
    "locomotion": (
        ["robot-0..11", "robot-13", "robot-15"],
        3e6,
        {"network.kind": "limbs", **GENERATED},
    ),
    "centipede": (["centipede-6"], 1e6, {}),
}
# Later stages add two batches of quadrupeds. The last one's small updates take out the noise that
# large ones leave in the weights.
_QUADRUPEDS = ["robot-12", "robot-24"]
LATER_STAGES = {
    "locomotion": [
        (_QUADRUPEDS, 2.6e6, GENERATED | {"learner.lr": 4e-4}),
        (_QUADRUPEDS, 8e5, GENERATED | {"learner.kl_target": 0.008, "learner.lr": 2e-4}),
    ]
}
KEPT_BODIES, KEPT_METRICS = 4, 100


def slim(run, folder):
    """Copy a run with its networks, its first bodies and a sample of its metrics."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / stored.BODIES).mkdir(parents=True)
    shutil.copy(run.path / stored.CONFIG, folder)
    manifest = json.loads((run.path / stored.MANIFEST).read_text())
    del manifest["bodies"][KEPT_BODIES:]
    manifest["init"] = None
    for body in manifest["bodies"]:
        shutil.copy(run.path / stored.BODIES / body["file"], folder / stored.BODIES)
    (folder / stored.MANIFEST).write_text(json.dumps(manifest, indent=1))
    rows = run.metrics[:: -max(1, len(run.metrics) // KEPT_METRICS)][::-1]
    lines = [json.dumps({key: x for key, x in row.items() if "/" not in key}) for row in rows]
    (folder / stored.METRICS).write_text("\n".join(lines) + "\n")
    state = decode((run.path / stored.CHECKPOINT).read_bytes())
    kept = {key: state[key] for key in ("steps", "seconds", "critic", "inputs")}
    kept["best_checkpoint"] = None
    kept["actor"] = run.policy.actor.state_dict()
    (folder / stored.CHECKPOINT).write_bytes(encode(kept | {"updates": len(rows)}))


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("names", nargs="*", default=list(RECIPES))
    parser.add_argument("--into", type=Path, default=stored.SHIPPED)
    flags = parser.parse_args(words)
    for name in flags.names:
        bodies, steps, config = RECIPES[name]
        bodies = "robot-0" if flags.quick else bodies
        run = record.train(flags, name, bodies, flags.seeds[0], steps, config)
        cost = record.cost(run)
        for stage, (more, steps, config) in enumerate(LATER_STAGES.get(name, []), 2):
            label, every = f"{name}-stage{stage}", bodies if flags.quick else bodies + more
            run = record.train(flags, label, every, flags.seeds[0], steps, config, init=run)
            cost |= {key: cost[key] + run.metrics[-1][key] for key in ("steps", "seconds")}
        slim(run, flags.into / name)
        size = sum(file.stat().st_size for file in (flags.into / name).rglob("*.*"))
        record.save(flags, "ship", {name: cost | {"bytes": size}})


if __name__ == "__main__":
    main()
