"""NerveNet's zero-shot tables: train on a centipede or a snake, and score on longer ones."""

from pathlib import Path
from statistics import median

import record

WORDS = {3: "Three", 4: "Four", 5: "Five", 6: "Six", 7: "Seven", 8: "Eight", 10: "Ten"}
WORDS |= {12: "Twelve", 14: "Fourteen", 20: "Twenty", 30: "Thirty", 40: "Forty"}
# Each source's steps, and the published return on each target (Wang et al., 2018).
TABLES = {
    "centipede-6": (
        1e6,
        {"8": 1675, "10": 941, "12": 368, "14": 248, "20": 199, "30": 115, "40": 98}
        | {"8-crippled": 524, "10-crippled": 504, "12-crippled": 256, "14-crippled": 225},
    ),
    "centipede-4": (5e5, {"6": 140, "8": 44, "10": 40}),
    "snake-3": (2e5, {"4": 326, "5": 315, "6": 282, "7": 256}),
    "snake-4": (2e5, {"5": 343, "6": 352, "7": 313}),
}
EPISODES = 10


def target(flags, family, size):
    """Return the paper's file if its folder is given, and else our own body."""
    if not flags.paper:
        return f"{family}-{size}"
    number, _, crippled = size.partition("-")
    name = f"{'Cp' if crippled else ''}{family.title()}{WORDS[int(number)]}.xml"
    return next(folder / name for folder in flags.paper if (folder / name).exists())


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("sources", nargs="*", default=list(TABLES))
    parser.add_argument("--paper", type=Path, nargs="+", help="folders with the paper's files")
    flags = parser.parse_args(words)
    rows = []
    for source in flags.sources:
        (steps, published), family = TABLES[source], source.split("-")[0]
        sizes = list(published)[: 1 if flags.quick else None]
        seeds = {f"{source}, seed {seed}": seed for seed in flags.seeds}
        for key in record.missing(flags, "transfer", seeds):
            name = "centipede" if source == "centipede-6" else source
            run = record.train(flags, name, source, seeds[key], steps)
            how = {"task": family, "stochastic": True}
            scores = {
                s: record.score(flags, run, target(flags, family, s), EPISODES, **how)
                for s in sizes
            }
            entry = record.cost(run) | {"paper's files": bool(flags.paper), "returns": scores}
            record.save(flags, "transfer", {key: entry})
        entries = [e for key, e in record.load(flags, "transfer").items() if key.startswith(source)]
        for size in sizes:
            returns = [entry["returns"][size] for entry in entries]
            each = ", ".join(f"{value:.0f}" for value in returns)
            rows.append([source, size, f"{median(returns):.0f}", each, published[size]])
    record.print_table(["from", "to", "median", "by seed", "paper"], rows)


if __name__ == "__main__":
    main()
