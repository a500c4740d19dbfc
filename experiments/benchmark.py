"""Return against seconds on Gymnasium's robots, beside the peer whose curves `peer.py` keeps.

`curves` trains with default settings, and may share the machine. `speeds` times both libraries in
turn, and needs it idle. `report` turns steps into seconds with those speeds.
"""

import os
from itertools import product
from statistics import median

import numpy as np
import peer
import record
import torch
from matplotlib.figure import Figure

from gnnpolicy.envs.multi_robot_env import MultiRobotEnv
from gnnpolicy.tasks.state import VELOCITY_STAGE

STAGES = ("curves", "speeds", "report")
STEPS, ROUNDS, SECONDS = 1e6, 3, 6.0


@torch.no_grad()
def score(policy, name, quick=False):
    """Score a policy in Gymnasium's own environments. Our simulator only supplies kinematics."""
    simulator = MultiRobotEnv([policy.task_on(name)], peer.EPISODES, 0, 1, policy.config)
    state, network = simulator.robots[0].state, policy.actor

    def act(envs, _):
        state.qpos[:] = [env.unwrapped.data.qpos for env in envs]
        state.qvel[:] = [env.unwrapped.data.qvel for env in envs]
        state.batch.forward(stage=VELOCITY_STAGE)
        state.body.write_ctrl(
            state.ctrl, network(simulator.observe(), simulator.graph)[0].mean.numpy().T
        )
        return state.ctrl

    return peer.score(name, act, quick)


def curves(flags):
    for seed, name in product(flags.seeds, flags.environments):
        points = []
        for goal in np.linspace(0, STEPS, 1 + (1 if flags.quick else peer.POINTS))[1:]:
            run = record.train(flags, name, name, seed, goal)
            if run.metrics[-1]["steps"] > goal + STEPS / peer.POINTS:
                raise SystemExit(f"A curve needs a fresh run. Delete {run.path}.")
            points.append([run.metrics[-1]["steps"], score(run.policy, name, flags.quick)])
        entry = {"environment": name, "seed": seed, "curve": points}
        record.save(flags, "benchmark", {f"{name}, seed {seed}": entry})
        print(f"{name}, seed {seed}:", *(round(value) for _, value in points), flush=True)


def speeds(flags):
    seconds, rounds = (0, 1) if flags.quick else (SECONDS, ROUNDS)
    ways = [(1, "dummy")] if flags.quick else product({1, os.cpu_count()}, peer.VECTORS)
    ways = list(ways)
    for name in flags.environments:
        tried = {way: peer.steps_per_second(name, seconds / 2, *way, flags.quick) for way in ways}
        threads, vector = max(tried, key=tried.get)
        theirs, ours = [], []
        for _ in range(rounds):  # in turn, so that both meet the same machine
            theirs.append(peer.steps_per_second(name, seconds, threads, vector, flags.quick))
            ours.append(record.speed(name, seconds, flags.quick))
        entry = {
            "peer's choice": f"{threads} threads, {vector}",
            "peer's trials": {f"{n} threads, {kind}": rate for (n, kind), rate in tried.items()},
            "peer": theirs,
            "ours": [rate for rate, _ in ours],
            "our start": [start for _, start in ours],
        }
        record.save(flags, "speeds", {name: entry}, also="stable-baselines3")


def final(runs):
    return median(run["curve"][-1][1] for run in runs)


def report(flags):
    results = {name: record.load(flags, name) for name in ("benchmark", "peer", "speeds")}
    figure = Figure(figsize=(3 * len(flags.environments), 2.8), layout="constrained")
    rows = []
    for place, name in enumerate(flags.environments, 1):
        ours, theirs = (
            [run for run in results[who].values() if run["environment"] == name]
            for who in ("benchmark", "peer")
        )
        by_gamma = [[run for run in theirs if run["gamma"] == one["gamma"]] for one in theirs]
        theirs = max(by_gamma, key=final)
        timing = results["speeds"][name]
        our_rate, their_rate, start = (median(timing[k]) for k in ("ours", "peer", "our start"))
        # The first scoring at or above the peer's last, in the median seed.
        reached = median(
            next((steps for steps, value in run["curve"] if value >= final(theirs)), np.inf)
            for run in ours
        )
        their_steps = next(steps for steps, value in theirs[0]["curve"] if value >= final(theirs))
        our_time, their_time = start + reached / our_rate, their_steps / their_rate
        returns = [", ".join(f"{run['curve'][-1][1]:.0f}" for run in who) for who in (ours, theirs)]
        rows.append(
            [
                *(name, f"{final(ours):.0f} ({returns[0]})"),
                f"{returns[1]} (gamma {theirs[0]['gamma']})",
                f"{our_rate:.0f} / {their_rate:.0f} = {our_rate / their_rate:.1f}",
                f"{our_time:.0f} / {their_time:.0f} = {our_time / their_time:.2f}",
            ]
        )
        axes = figure.add_subplot(1, len(flags.environments), place, title=name, xlabel="seconds")
        for runs, label, rate, late, colour in (
            (ours, "gnnpolicy", our_rate, start, "C0"),
            (theirs, "stable-baselines3", their_rate, 0, "C1"),
        ):
            for run in runs:
                steps, values = np.transpose(run["curve"])
                axes.plot(
                    late + steps / rate, values, colour, label=(run is runs[0] and label) or ""
                )
        axes.set(xlim=(0, None), ylim=(0, None))
    figure.axes[0].set_ylabel("return, with mean actions")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(flags.results / "benchmark.png", dpi=80)
    header = ["", "return at 1M", "peer's", "steps/s, to peer's", "s to peer's return, to peer's"]
    record.print_table(header, rows)


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("environments", nargs="*", default=peer.ENVIRONMENTS)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    flags = parser.parse_args(words)
    torch.set_num_threads(1)
    for stage in (curves, speeds, report):
        if stage.__name__ in flags.stages:
            stage(flags)


if __name__ == "__main__":
    main()
