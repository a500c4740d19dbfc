"""Train on centipede-6, and score those weights, untouched, on other centipedes."""

from pathlib import Path
from statistics import median

import record

import gnnpolicy

PAPER_FILES = {
    "centipede-6": "CentipedeSix.xml",
    "centipede-8": "CentipedeEight.xml",
    "centipede-12": "CentipedeTwelve.xml",
}
BODIES = [*PAPER_FILES, "centipede-8-crippled", "centipede-20", "centipede-4"]


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("--paper", type=Path, help="a folder with NerveNet's Centipede*.xml")
    flags = parser.parse_args(words)
    cells = {(body, "mean"): body for body in BODIES}
    cells |= {(body, "sampled"): body for body in PAPER_FILES}
    for file in PAPER_FILES.values() if flags.paper else ():
        cells |= {(file, actions): flags.paper / file for actions in ("mean", "sampled")}

    for seed in flags.seeds:
        run = record.train(flags, "centipede", "centipede-6", seed, 1e6)
        entry = record.cost(run)
        for (name, actions), body in cells.items():
            sampled = actions == "sampled"
            [row] = gnnpolicy.evaluate(run, body, task="centipede", episodes=20, stochastic=sampled)
            entry[f"{name}, {actions}"] = record.summary(row)
        results = record.save(flags, "centipede", {f"seed {seed}": entry})

    rows = []
    for name, actions in cells:
        scores = [entry[f"{name}, {actions}"] for _, entry in sorted(results.items())]
        returns = [score["return_mean"] for score in scores]
        each = ", ".join(f"{value:.0f}" for value in returns)
        falls = f"{sum(score['fell'] for score in scores)} of {20 * len(scores)}"
        rows.append([name, actions, f"{median(returns):.0f}", each, falls])
    record.print_table(["body", "actions", "median", "by seed", "ended early"], rows)


if __name__ == "__main__":
    main()
