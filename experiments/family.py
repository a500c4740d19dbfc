"""The other learners: Gymnasium's classic tasks against the clock, and Kuhn poker in self-play."""

from statistics import median

import record
from matplotlib.figure import Figure

CLASSIC = [("CartPole-v1", "ppo", 1e5), ("CartPole-v1", "a2c", 3e5), ("Pendulum-v1", "ppo", 2e5)]
POKER, POKER_STEPS, POINTS = ["a2c", "qpg", "rpg", "rmpg"], 3e5, 20
UNIFORM = 11 / 12


def classic(flags, name, algorithm, steps, seed):
    config = {"learner.algorithm": algorithm}
    run = record.train(flags, f"{name}-{algorithm}", name, seed, steps, config)
    return record.cost(run) | {"return": record.score(flags, run, name, 100)}


def poker(flags, algorithm, seed):
    config = {
        "learner.algorithm": algorithm,
        "eval.every": POKER_STEPS // POINTS,
        "eval.episodes": 1,
    }
    run = record.train(
        flags, f"kuhn-{algorithm}", "openspiel:kuhn_poker", seed, POKER_STEPS, config
    )
    curve = [
        [row["steps"], row["eval/nash_conv"]] for row in run.metrics if "eval/nash_conv" in row
    ]
    return record.cost(run) | {"curve": curve}


def main(words=None):
    flags = record.parser(__doc__).parse_args(words)
    jobs = {f"{name}, {algorithm}": (classic, name, algorithm, n) for name, algorithm, n in CLASSIC}
    jobs |= {f"Kuhn poker, {algorithm}": (poker, algorithm) for algorithm in POKER}
    figure, rows = Figure(figsize=(6, 3.2), layout="constrained"), []
    axes = figure.add_subplot(xlabel="moves", ylabel="NashConv", yscale="log", title="Kuhn poker")
    for label, (measure, *arguments) in jobs.items():
        seeds = {f"{label}, seed {seed}": seed for seed in flags.seeds}
        for key in record.missing(flags, "family", seeds):
            record.save(flags, "family", {key: measure(flags, *arguments, seeds[key])})
        entries = [record.load(flags, "family")[key] for key in seeds]
        for entry in entries if measure is poker else ():
            colour, name = f"C{POKER.index(arguments[0])}", arguments[0].upper()
            steps, gaps = zip((0, UNIFORM), *entry["curve"], strict=True)
            axes.plot(steps, gaps, colour, label=name if entry is entries[0] else "", linewidth=1)
        finals = [e["curve"][-1][1] if measure is poker else e["return"] for e in entries]
        each, seconds = ", ".join(f"{x:.3g}" for x in finals), max(e["seconds"] for e in entries)
        rows.append(
            [label, f"{entries[0]['steps']:,}", f"{median(finals):.3g}", each, f"{seconds:.0f}"]
        )
    axes.legend()
    figure.savefig(flags.results / "kuhn.png", dpi=80)
    record.print_table(["", "steps", "median", "by seed", "most seconds"], rows)


if __name__ == "__main__":
    main()
