"""Seconds to a fixed return on Gymnasium's robots, beside stable-baselines3. It needs idle cores.

`theirs` and `ours` train, each trial in a process of its own, and keep the curves: a trial that the
results hold is not run again. A machine's speed drifts, so seconds do not come from those trials.
`pace` times both sides' start and steps in turn, and that prices the steps which each needed.
`speeds` times both training loops in turn, with every core. `report` prints the tables.
"""

import json
import math
import os
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from itertools import product
from statistics import median

import peer
import race
import record
from matplotlib.figure import Figure

from gnnpolicy.processors import torch_threads

STAGES = ("theirs", "ours", "pace", "speeds", "report")
STEPS, ROUNDS, SECONDS = 1_000_000, 3, 4.0


def curve_of(flags, script, name, seed, setting=None, **limits):
    asked = {"name": name, "seed": seed, "quick": flags.quick, "began": time.monotonic()}
    command = [sys.executable, record.HERE / script, json.dumps(asked | limits), setting or ""]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return [json.loads(line) for line in lines]


def trial(flags, file, script, name, seed, setting=None, **limits):
    """Return a trial's entry in `results/<file>.json`, running it first if there is none."""
    key = ", ".join(filter(None, [name, setting, f"seed {seed}"]))
    for _ in record.missing(flags, file, [key]):
        curve = curve_of(flags, script, name, seed, setting, **limits)
        entry = {"environment": name, "setting": setting, "seed": seed, "curve": curve}
        record.save(flags, file, {key: entry}, also=setting and "stable-baselines3")
        print(f"{key}:", *(round(point["return"]) for point in curve), flush=True)
    return record.load(flags, file)[key]


def seconds(entry):
    point = race.finish(entry["curve"], entry["environment"])
    return point["cpu"] if point else math.inf


def theirs(flags):
    """Time the peer's first setting, and with `--tune` the others. A slow one is soon dropped."""
    for name in flags.environments:
        best = math.inf
        settings = list(peer.SETTINGS.get(name, ()))
        for place, setting in enumerate(settings if flags.tune else settings[:1]):
            run = partial(trial, flags, "peer", "peer.py", name, setting=setting)
            if place and seconds(run(flags.seeds[0], give_up=best)) > best:
                continue
            times = [seconds(run(seed)) for seed in flags.seeds[:-1]]
            # Once the last seed is the slowest, it can no longer change the median of three.
            give_up = max(times) if len(times) > 1 else None
            times.append(seconds(run(flags.seeds[-1], give_up=give_up)))
            best = min(best, median(times))


def ours(flags):
    for seed, name in product(flags.seeds, flags.environments):
        at_least = STEPS if name in race.GOALS else race.MOST_STEPS
        trial(flags, "benchmark", "contender.py", name, seed, at_least=at_least)


def pace(flags):
    """Record each side's CPU seconds to start, and for a step."""
    for name in (name for name in flags.environments if name in race.GOALS):
        setting = trials_of(flags, "peer", name)[0]["setting"]
        entry = {}
        for side, script in (("ours", "contender.py"), ("peer", "peer.py")):
            first, last = curve_of(flags, script, name, 0, setting, pace=True)
            step = (last["cpu"] - first["cpu"]) / (last["steps"] - first["steps"])
            entry[side] = {"start": first["cpu"] - step * first["steps"], "step": step}
        record.save(flags, "pace", {name: entry}, also="stable-baselines3")


def priced(steps, side_pace):
    return side_pace["start"] + steps * side_pace["step"]


def speeds(flags):
    span, rounds = (0, 1) if flags.quick else (SECONDS, ROUNDS)
    ways = [(1, "dummy")] if flags.quick else list(product({1, os.cpu_count()}, peer.VECTORS))

    def their_rate(name, span, threads, vector):
        with torch_threads(threads):
            return peer.steps_per_second(name, span, vector, flags.quick)

    for name in flags.environments:
        tried = {way: their_rate(name, span / 2, *way) for way in ways}
        way = max(tried, key=tried.get)
        entry = {
            "peer's choice": "{} threads, {}".format(*way),
            "peer's trials": {f"{n} threads, {kind}": rate for (n, kind), rate in tried.items()},
            "peer": [],
            "ours": [],
        }
        for _ in range(rounds):  # in turn, so that both meet the same machine
            entry["peer"].append(their_rate(name, span, *way))
            entry["ours"].append(record.speed(name, span, flags.quick)[0])
        record.save(flags, "speeds", {name: entry}, also="stable-baselines3")


def trials_of(flags, file, name):
    """Return the seeds of the setting with the best median time, of those that have every seed."""
    settings = defaultdict(list)
    for entry in record.load(flags, file).values():
        if entry["environment"] == name and entry["seed"] in flags.seeds:
            settings[entry["setting"]].append(entry)
    return min(
        settings.values(), key=lambda one: (-len(one), median(map(seconds, one))), default=[]
    )


def listed(values, form="{:.0f}"):
    """Return the median of some values, and each in brackets."""
    words = ["not reached" if x == math.inf else form.format(x) for x in (median(values), *values)]
    return f"{words[0]} ({', '.join(words[1:])})"


def race_row(ours, theirs, paces):
    ends = [[race.finish(e["curve"], e["environment"]) for e in side] for side in (ours, theirs)]
    steps = [[end["steps"] if end else math.inf for end in side] for side in ends]
    times = [priced(median(side), pace) for side, pace in zip(steps, paces, strict=True)]
    return [
        *(listed([count / 1e6 for count in side], "{:.2f}") for side in steps),
        *(f"{1e6 * side_pace['step']:.0f}" for side_pace in paces),
        *(f"{seconds:.0f}" for seconds in times),
        f"{times[0] / times[1]:.2f}",
    ]


def return_row(ours, name):
    """Return the scores at `STEPS`, or at the end if there is no goal, and each seed's drop."""
    until = STEPS + race.EVERY if name in race.GOALS else math.inf
    curves = [[point for point in entry["curve"] if point["steps"] < until] for entry in ours]
    last = [curve[-1] for curve in curves]
    drops = [1 - curve[-1]["return"] / max(point["return"] for point in curve) for curve in curves]
    return [
        listed([point["return"] for point in last]),
        f"{sum(point['falls'] for point in last)} of {race.EPISODES * len(last)}",
        listed([point["speed"] for point in last], "{:.1f}"),
        ", ".join(f"{drop:.0%}" for drop in drops),
        f"{race.score(name, lambda envs, _: [0 * e.action_space.low for e in envs])['return']:.0f}",
    ]


def plot(axes, name, sides, paces):
    for (label, trials), side_pace, colour in zip(sides.items(), paces, ("C0", "C1"), strict=True):
        for entry in trials:
            times = [priced(point["steps"], side_pace) for point in entry["curve"]]
            returns = [point["return"] for point in entry["curve"]]
            axes.plot(times, returns, colour, label=label if entry is trials[0] else "")
    axes.axhline(race.GOALS[name], color="grey", linestyle=":")
    axes.set(title=name, xlabel="CPU seconds", xlim=(0, None), ylim=(0, None))


def report(flags):
    raced = [name for name in flags.environments if name in race.GOALS]
    figure = Figure(figsize=(3 * len(raced), 2.8), layout="constrained")
    ours, rows = {name: trials_of(flags, "benchmark", name) for name in flags.environments}, []
    for place, name in enumerate(raced, 1):
        sides = {"gnnpolicy": ours[name], "stable-baselines3": trials_of(flags, "peer", name)}
        paces = [record.load(flags, "pace")[name][side] for side in ("ours", "peer")]
        plot(figure.add_subplot(1, len(raced), place), name, sides, paces)
        rows.append([name, *race_row(*sides.values(), paces)])
    if raced:
        figure.axes[0].set_ylabel("return, with mean actions")
        labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(*labels, loc="outside upper center", ncols=2)
        figure.savefig(flags.results / "benchmark.png", dpi=80)
    header = ["", "our M steps", "peer's", "our µs", "peer's", "our seconds", "peer's", "ratio"]
    record.print_table(header, rows)
    header = ["", "our return", "falls", "m/s", "below its best", "doing nothing"]
    record.print_table(header, [[name, *return_row(ours[name], name)] for name in ours])
    timings = record.load(flags, "speeds").items()
    rates = {name: [median(entry[side]) for side in ("ours", "peer")] for name, entry in timings}
    rows = [[name, f"{a:.0f}", f"{b:.0f}", f"{a / b:.2f}"] for name, (a, b) in rates.items()]
    record.print_table(["", "our steps/s", "peer's", "ratio"], rows)


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("environments", nargs="*", default=list(race.GOALS))
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--tune", action="store_true", help="try all of the peer's settings")
    flags = parser.parse_args(words)
    for stage in (theirs, ours, pace, speeds, report):
        if stage.__name__ in flags.stages:
            stage(flags)


if __name__ == "__main__":
    main()
