"""Train an arm on `reach` with default settings, and count the targets that it reaches."""

from pathlib import Path

import numpy as np
import record

import gnnpolicy


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("robot", type=Path)
    flags = parser.parse_args(words)
    name = "/".join(flags.robot.parts[-2:])
    for seed in flags.seeds:
        run = record.train(flags, name.replace("/", "-"), flags.robot, seed, 1e6)
        misses = np.array(gnnpolicy.evaluate(run, episodes=200)[0]["misses"])
        entry = {"within 5 cm": np.mean(misses < 0.05), "median miss": np.median(misses)}
        results = record.save(flags, "reaching", {f"{name}, seed {seed}": record.cost(run) | entry})
    rows = [
        [key, f"{e['seconds']:.0f}", f"{e['within 5 cm']:.1%}", f"{100 * e['median miss']:.1f}"]
        for key, e in sorted(results.items())
    ]
    record.print_table(["robot", "seconds", "within 5 cm", "median miss, cm"], rows)


if __name__ == "__main__":
    main()
