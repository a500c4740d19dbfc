"""Train a robot file on `run` with default settings, and measure how it runs for 20 s."""

from pathlib import Path

import record

import gnnpolicy


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("robot", type=Path)
    parser.add_argument("--steps", type=float, default=1e6)
    parser.add_argument("--minutes", type=float, default=1e9, help="stop sooner, after this long")
    flags = parser.parse_args(words)
    name = flags.robot.name
    for seed in flags.seeds:
        run = record.train(
            flags,
            flags.robot.stem,
            flags.robot,
            seed,
            flags.steps,
            callback=lambda _, metrics: metrics["seconds"] < 60 * flags.minutes,
        )
        [row] = gnnpolicy.evaluate(run, episodes=20)
        entry = record.cost(run) | record.summary(row)
        results = record.save(flags, "running", {f"{name}, seed {seed}": entry})

    rows = [
        [
            key,
            *(f"{entry['steps']:,}", f"{entry['speed']:.2f}", f"{entry['fell']} of 20"),
            f"{entry['sideways']:.1f} in {entry['distance']:.1f}",
        ]
        for key, entry in sorted(results.items())
    ]
    record.print_table(["robot", "steps", "m/s", "falls", "sideways, m"], rows)


if __name__ == "__main__":
    main()
