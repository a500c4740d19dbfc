"""NerveNet's five walkers in one policy, against a policy for each, at equal steps a body."""

from statistics import fmean

import record

from gnnpolicy.robots.generators.walkers import WALKERS

BODIES = [f"walker-{kind}" for kind in WALKERS]
STEPS, EPISODES = 2.5e5, 10


def main(words=None):
    flags = record.parser(__doc__, seeds=[0]).parse_args(words)
    jobs = {f"{body}, seed {seed}": (body, seed) for seed in flags.seeds for body in BODIES}
    for key in record.missing(flags, "walkers", jobs):
        body, seed = jobs[key]
        alone = record.train(flags, body, body, seed, STEPS)
        shared = record.train(flags, "walkers", BODIES, seed, STEPS * len(BODIES))
        entry = {"alone": alone, "shared": shared}
        record.save(
            flags,
            "walkers",
            {key: {k: record.score(flags, run, body, EPISODES) for k, run in entry.items()}},
        )
    results = record.load(flags, "walkers")
    shares = {key: entry["shared"] / entry["alone"] for key, entry in results.items()}
    rows = [
        [k, f"{e['alone']:.0f}", f"{e['shared']:.0f}", f"{shares[k]:.0%}"]
        for k, e in results.items()
    ]
    record.print_table(
        ["body", "alone", "shared", "share"],
        [*rows, ["mean", "", "", f"{fmean(shares.values()):.0%}"]],
    )


if __name__ == "__main__":
    main()
