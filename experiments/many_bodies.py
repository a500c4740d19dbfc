"""The CPU time of a training step on one body and on thousands, and the part that turns take."""

import time

import record

from gnnpolicy.config.usercode import NO_CODE
from gnnpolicy.rl.distributed import ALONE
from gnnpolicy.training.train import TrainRunner

BODIES = [
    *("planar-0", "planar-0..15", "planar-0..199", "planar-0..1999"),
    "HalfCheetah-v5@lengths-0..1999",
]
LATE, UPDATES = 1000, 5


def microseconds(run, rollouts, updates):
    """Return those of a step, and of changing bodies, with the turns as after so many rollouts."""
    trainer = TrainRunner(run, NO_CODE, ALONE).trainer
    collector, advance, changing = trainer.collector, trainer.collector.advance, []

    def timed():
        began = time.process_time()
        advance()
        changing.append(time.process_time() - began)

    collector._rollouts = rollouts
    advance()
    collector.advance, trainer.steps, began = timed, 1, time.process_time()
    for _ in range(updates):
        trainer.learn()
    return [1e6 * x / (trainer.steps - 1) for x in (time.process_time() - began, sum(changing))]


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("bodies", nargs="*", default=BODIES)
    flags = parser.parse_args(words)
    for bodies in record.missing(flags, "many_bodies", flags.bodies):
        run = record.train(flags, f"many-{bodies}", bodies, flags.seeds[0], 1)
        stages = {"early": 0} | ({"late": LATE} if len(run.policy.bodies) > 256 else {})
        entry = {x: microseconds(run, n, 1 if flags.quick else UPDATES) for x, n in stages.items()}
        record.save(flags, "many_bodies", {bodies: entry})
    rows = [
        [bodies, stage, *(f"{x:.0f}" for x in entry[stage])]
        for bodies, entry in record.load(flags, "many_bodies").items()
        for stage in ("early", "late")
        if stage in entry
    ]
    record.print_table(["bodies", "stage", "µs a step", "of which changing bodies"], rows)


if __name__ == "__main__":
    main()
