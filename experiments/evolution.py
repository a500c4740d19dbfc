"""Evolve bodies by each method, and score the winners on fresh episodes with mean actions."""

from statistics import fmean, median

import mujoco
import numpy as np
import record
from matplotlib.figure import Figure

import gnnpolicy
from gnnpolicy.config.schema import SearchConfig
from gnnpolicy.evolution.evaluation.trial_env import TrialEnv
from gnnpolicy.evolution.spaces.land import Walker
from gnnpolicy.rl.acting import first_episodes

METHODS = {
    "shared": {},
    # With a pool of one the predictor chooses nothing, and is only marked on the newcomers.
    "predictor": {"search.prune": "greedy", "search.pool": 1},
    "greedy": {"search.prune": "greedy"},
    "thompson": {"search.prune": "thompson"},
    "from-design": {"search.start": "design"},
    **{name: {"search.method": name} for name in ("random", "nge", "ess-af", "ess")},
}
UNCHANGED = "design-alone"
EPISODES = 10
POINTS = 40  # of a learning curve
QUICK = record.QUICK | {"search.population": 4, "search.updates": 1}


def thrust(run):
    """Return the mean level acceleration in flight, in m/s², which physics makes zero."""
    trial = TrialEnv([run.policy.task_on(None)], 4, 0, 1, run.config)
    first_episodes(run.policy.actor, trial, None)
    [stats] = trial.rollout_stats()
    return stats.thrust / stats.steps


def search(flags, method, seed):
    name = f"{flags.space}-{method}-{flags.steps:.0f}"
    if method == UNCHANGED:
        body = Walker(SearchConfig()).build(Walker.design.to_json())
        run = record.train(flags, name, body, seed, flags.steps)
        return record.cost(run) | {"return": record.score(flags, run, None, EPISODES)}
    run = gnnpolicy.evolve(
        flags.space,
        steps=100 if flags.quick else flags.steps,
        seed=seed,
        out=flags.runs / f"{name}-{seed}",
        resume=True,
        threads=flags.threads,
        config=METHODS[method] | (QUICK if flags.quick else {}),
    )
    finer = mujoco.MjSpec.from_file(str(run.best.file))
    finer.option.timestep /= 2
    rows = run.metrics[:: -max(1, len(run.metrics) // POINTS)][::-1]
    ranks = [row["rank_correlation"] for row in run.metrics if "rank_correlation" in row]
    return record.cost(run) | {
        "return": record.score(flags, run, run.best.file, EPISODES),
        "at half the timestep": record.score(flags, run, finer, EPISODES),
        "thrust in flight": thrust(run),
        "rank correlation": fmean(ranks) if ranks else None,
        "bodies": len(run.genomes),
        "dropped": sum(row["dropped"] for row in run.metrics),
        "curve": [[row["steps"], row["best_fitness"]] for row in rows if "best_fitness" in row],
    }


def plot(flags, results):
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="steps", ylabel="best fitness, with noise", title="walker")
    for index, method in enumerate(METHODS):
        entries = [
            entry for key, entry in results.items() if key.startswith(f"walker, {method}, 1M")
        ]
        for entry in entries:
            label = method if entry is entries[0] else ""
            axes.plot(*np.transpose(entry["curve"]), f"C{index}", label=label, linewidth=1)
    if axes.lines:
        axes.legend()
        figure.savefig(flags.results / "evolution.png", dpi=80)


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("methods", nargs="*", default=[*METHODS, UNCHANGED])
    parser.add_argument("--space", default="walker")
    parser.add_argument("--steps", type=float, default=1e6)
    flags = parser.parse_args(words)
    jobs = {
        f"{flags.space}, {method}, {flags.steps / 1e6:g}M, seed {seed}": (method, seed)
        for seed in flags.seeds
        for method in flags.methods
    }
    for key in record.missing(flags, "evolution", jobs):
        record.save(flags, "evolution", {key: search(flags, *jobs[key])})
    results = record.load(flags, "evolution")
    groups = {}
    for key, entry in results.items():
        groups.setdefault(key.partition(", seed")[0], []).append(entry["return"])
    rows = []
    for name, returns in groups.items():
        by_seed = ", ".join(f"{value:.0f}" for value in returns)
        rows.append([name, f"{median(returns):.0f}", by_seed])
    record.print_table(["search", "median", "by seed"], rows)
    plot(flags, results)


if __name__ == "__main__":
    main()
