"""What the cheaper copy of a model saves, and what a policy scores in it and in the original.

A built-in body is trained from scratch. A robot file is driven by `locomotion`, as fine-tuning
would begin. Times are of the process's CPU, so waiting for a busy core does not count.
"""

import tempfile
import time
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import record
import torch

import gnnpolicy
from gnnpolicy.config import settings
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.rl.acting import first_episodes
from gnnpolicy.sim.cheap.choice import Chooser
from gnnpolicy.training.cheap_physics import with_shortcuts

EPISODES = 32
TIMED_UPDATES = 2


def play(flags, policy, task):
    """Return the mean return with its standard error, and the physics' µs for a control step."""
    task.length = 5 if flags.quick else task.length
    env = env_for([task], policy.config, 2 if flags.quick else EPISODES, seed=0)
    step = env.simulation.step
    seconds = []

    def timed_step(*arguments):
        began = time.process_time()
        diverged = step(*arguments)
        seconds.append(time.process_time() - began)
        return diverged

    env.simulation.step = timed_step
    returns = [episode.total for episode in first_episodes(policy.actor, env, None)]
    error = stdev(returns) / len(returns) ** 0.5
    return {"return": fmean(returns), "error": error, "us": 1e6 * fmean(seconds) / env.sims}


def compare(flags, policy, body):
    task = policy.task_on(body)
    began = time.process_time()
    shortcuts = Chooser(is_read_by_user=False).choose(task.body, task.dt)
    entry = {"check, ms": 1e3 * (time.process_time() - began)}
    entry["shortcuts"] = shortcuts.in_words(task.dt)
    if shortcuts:
        entry["original"] = play(flags, policy, task)
        entry["copy"] = play(flags, policy, with_shortcuts(task, shortcuts))
    return entry


def finetuning_start():
    """Return `locomotion`, with the randomisation that fine-tuning has."""
    policy = gnnpolicy.load_run("locomotion").policy
    return policy.with_config(settings.apply(policy.config, {"task.random.siblings": 0.0}))


def finetuning_speed(flags, body, is_cheap):
    """Return the steps for each second of CPU, after the first update."""
    clock = []

    def note(_, metrics):
        clock.append((time.process_time(), metrics["steps"]))
        return len(clock) <= TIMED_UPDATES

    config = {"learner.cheap_physics": is_cheap} | (record.QUICK if flags.quick else {})
    with tempfile.TemporaryDirectory() as out:
        gnnpolicy.train(body, init="locomotion", out=out, threads=1, config=config, callback=note)
    seconds, steps = np.subtract(clock[-1], clock[0]).tolist()
    return steps / seconds


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("bodies", nargs="+", metavar="[NAME=]BODY")
    parser.add_argument("--steps", type=float, default=3e5, help="of training from scratch")
    parser.add_argument("--off", action="store_true", help="train from scratch in the original")
    parser.add_argument("--speed", action="store_true", help="time fine-tuning instead")
    flags = parser.parse_args(words)
    torch.set_num_threads(1)
    entries = {}
    for word in flags.bodies:
        name, _, body = word.rpartition("=")
        name = name or Path(body).stem
        if flags.speed:
            entries[f"{name}, fine-tuning"] = {
                "original": finetuning_speed(flags, body, False),
                "copy": finetuning_speed(flags, body, True),
            }
        elif Path(body).is_file():
            entries[name] = compare(flags, finetuning_start(), body)
        else:
            name += "-original" if flags.off else "-copy"
            config = {"learner.cheap_physics": not flags.off}
            for seed in flags.seeds:
                run = record.train(flags, name, body, seed, flags.steps, config)
                entries[f"{name}, seed {seed}"] = compare(flags, run.policy, None)
    record.save(flags, "cheap_physics", entries)
    record.print_table(["body", "measured"], entries.items())


if __name__ == "__main__":
    main()
