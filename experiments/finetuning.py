"""The trials of a robot with its own gains, before and after `--init locomotion`."""

from dataclasses import replace
from pathlib import Path

import agility as table
import numpy as np
import record

import gnnpolicy
from gnnpolicy.config import settings
from gnnpolicy.training.agility import trial
from gnnpolicy.training.agility.plan import CHANGE_TIME, Episode
from gnnpolicy.training.agility.stairs import Flight
from gnnpolicy.training.evaluation import with_settings

STAIR_SPEEDS = np.linspace(0.25, 0.4, 10)  # in sqrt(gh), one for each try
STAIR_PATIENCE = 2.5


def play(flags, policy, task, episodes):
    if flags.quick:
        episodes = [replace(episode, seconds=0.1) for episode in episodes]
    return trial.play(policy, task, episodes)


def run_and_stop(flags, policy, task):
    """Return the speed made in the last 2 s of 4 when `--speed` is asked, and if it then stops."""
    episode = Episode("changes", "", (flags.speed, 0, 0), 2 * CHANGE_TIME, next_command=(0, 0, 0))
    [outcome] = play(flags, policy, task, [episode])
    running = outcome.track[outcome.track[:, 0] <= CHANGE_TIME]
    has_stopped = abs(trial.mean_speed(outcome.track, after=2 * CHANGE_TIME - 1)) < 0.05
    return {
        "asked": flags.speed,
        "speed": trial.mean_speed(running, after=CHANGE_TIME - 2),
        "stops": bool(has_stopped and not outcome.fell),
    }


def stairs_crossed(flags, policy, robot):
    """Return how many sighted tries go up and down four steps of `--stairs`."""
    policy = with_settings(policy, {"task.sighted": True}, has_bodies=True)
    task = policy.task_on(robot)
    episodes = []
    for lane, speed in enumerate(STAIR_SPEEDS * task.body.pace, 1):
        flight = Flight(lane, *flags.stairs, task.body.height)
        seconds = STAIR_PATIENCE * flight.finish / speed
        episodes.append(Episode("stairs", "", (speed, 0, 0), seconds, flight=flight))
    return sum(outcome.crossed for outcome in play(flags, policy, task, episodes))


def measure(flags, policy, gains):
    policy = with_settings(policy, settings.read(gains), has_bodies=True)
    entry = table.trials(flags, policy, flags.robot)
    if flags.speed:
        entry |= run_and_stop(flags, policy, policy.task_on(flags.robot))
    if flags.stairs:
        entry["tall_stairs_of_10"] = stairs_crossed(flags, policy, flags.robot)
    return entry


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("robot")
    parser.add_argument("--steps", type=float, nargs="+", default=[0, 3e6], help="0 is untouched")
    parser.add_argument("--kp", default="0", help="as body.servo.kp takes it")
    parser.add_argument("--kd", default="0")
    parser.add_argument("--speed", type=float, help="to run at, and stop from, in m/s")
    parser.add_argument("--stairs", type=float, nargs=2, metavar=("RISE", "TREAD"), help="in m")
    flags = parser.parse_args(words)
    flags.sighted = True
    name = Path(flags.robot).stem
    gains = {"body.servo.kp": flags.kp, "body.servo.kd": flags.kd}
    jobs = {
        f"{name}, {steps:g} steps" + (f", seed {seed}" if steps else ""): (seed, steps)
        for seed in flags.seeds
        for steps in sorted(flags.steps)
    }
    for key in record.missing(flags, "finetuning", jobs):
        seed, steps = jobs[key]
        run = gnnpolicy.load_run("locomotion")
        training = {}
        if steps:
            run = record.train(flags, name, flags.robot, seed, steps, gains, init="locomotion")
            last = run.metrics[-1]
            training = record.cost(run) | {"returns": [last["final/start"], last["final/trained"]]}
        record.save(flags, "finetuning", {key: measure(flags, run.policy, gains) | training})
    extras = ("speed", "stops", "tall_stairs_of_10", "returns", "seconds")
    rows = [
        [*table.row(key, entry["verdict"], entry), *(entry.get(extra, "") for extra in extras)]
        for key, entry in record.load(flags, "finetuning").items()
    ]
    record.print_table([*table.HEADER, *extras], rows)


if __name__ == "__main__":
    main()
