"""How much of its return a walker's policy keeps on a lighter body, or with stronger motors."""

from statistics import fmean

import record
import walkers

import gnnpolicy
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.loading import build

# The paper's five levels for its hopper, as factors.
LEVELS = {"density": [0.95, 0.9, 0.85, 0.8, 0.75], "strength": [1.25, 1.5, 1.75, 2.0, 2.25]}
EPISODES = 4


def changed(body, **factor):
    links = [body.robot.root_body, *reshape.limbs(body)]
    spec = reshape.reshaped(body, dict.fromkeys(links, reshape.Change(**factor)))
    return build(spec, body.origin, body.config)


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("bodies", nargs="*", default=walkers.BODIES)
    flags = parser.parse_args(words)
    jobs = {
        f"{name}, {preset}, seed {seed}": (name, preset, seed)
        for seed in flags.seeds
        for name in flags.bodies
        for preset in ("default", "mlp")
    }
    for key in record.missing(flags, "robustness", jobs):
        name, preset, seed = jobs[key]
        folder = name if preset == "default" else f"{name}-mlp"
        run = record.train(flags, folder, name, seed, walkers.STEPS, preset=preset)
        body = gnnpolicy.load_body(name)
        entry = {"nominal": record.score(flags, run, body, EPISODES)}
        for what, levels in LEVELS.items():
            entry[what] = [
                record.score(flags, run, changed(body, **{what: x}), EPISODES) for x in levels
            ]
        record.save(flags, "robustness", {key: entry})
    rows = [
        [key, f"{e['nominal']:.0f}", *(f"{fmean(e[what]) / e['nominal']:.0%}" for what in LEVELS)]
        for key, e in record.load(flags, "robustness").items()
    ]
    record.print_table(["policy", "return", "lighter", "stronger"], rows)


if __name__ == "__main__":
    main()
