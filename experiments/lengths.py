"""Train on centipedes of 6 and 8 legs, and count falls on every even length from 4 to 40."""

import json

import record

import gnnpolicy

TRAINED, LEGS, EPISODES = ["centipede-6", "centipede-8"], range(4, 41, 2), 10


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("--steps", type=float, default=6e5)
    parser.add_argument("--config", type=json.loads, default={}, help="other settings, as JSON")
    flags = parser.parse_args(words)
    lengths, episodes = (LEGS[:1], 1) if flags.quick else (LEGS, EPISODES)
    variant = " ".join(f"{key}={value}" for key, value in flags.config.items()) or "default"
    seeds = {f"{variant}, seed {seed}": seed for seed in flags.seeds}
    config = {"threads": flags.threads} | ({"task.length": 5} if flags.quick else {})
    for key in record.missing(flags, "lengths", seeds):
        name = f"lengths-{variant}"
        run = record.train(flags, name, TRAINED, seeds[key], flags.steps, flags.config)
        entry = record.cost(run) | {"episodes": episodes, "returns": {}, "falls": {}}
        for legs in lengths:
            [row] = gnnpolicy.evaluate(run, f"centipede-{legs}", episodes=episodes, config=config)
            entry["returns"][legs], entry["falls"][legs] = row["return_mean"], row["fell"]
        record.save(flags, "lengths", {key: entry})

    results = record.load(flags, "lengths")

    def cell(entry, legs):
        return f"{entry['returns'][legs]:.0f}, {entry['falls'][legs]} of {entry['episodes']} fell"

    rows = [[legs, *(cell(entry, str(legs)) for entry in results.values())] for legs in lengths]
    record.print_table(["legs", *results], rows)


if __name__ == "__main__":
    main()
