"""Distil locomotion into a joint graph, and give that the walking trial on robot files."""

from pathlib import Path

import record
from agility import verdict

from gnnpolicy.training import walking_trial
from gnnpolicy.training.evaluation import with_settings

# Robots on four legs or more, with several of each plan, since a batch has one sibling at a time.
NUMBERS = (0, 12, 24, 36, 48, 60, 2, 14, 26, 4, 16, 28, 40, 6, 18, 7, 19, 31, 8)
ROBOTS = [*(f"robot-{number}" for number in NUMBERS), "awkward-3", "awkward-8", "awkward-4"]
STEPS = 400_000
CONFIG = {"task.random.siblings": 0.15, "task.random.first_level": 0.3}
CONFIG |= {"learner.teacher_steps": STEPS}


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("robots", nargs="+", metavar="[NAME=]FILE")
    flags = parser.parse_args(words)
    if flags.quick:
        walking_trial.SECONDS = 0.1
        walking_trial.SETTLING = 0.0
    for seed in flags.seeds:
        bodies = ROBOTS[:1] if flags.quick else ROBOTS
        run = record.train(flags, "student", bodies, seed, STEPS, CONFIG, teacher="locomotion")
        policy = with_settings(run.policy, {}, has_bodies=True)
        for robot in flags.robots:
            name, _, file = robot.rpartition("=")
            trial = walking_trial.walking_trial(policy, policy.task_on(file))
            entry = {"verdict": verdict(trial), "commands": trial["commands"]} | record.cost(run)
            record.save(flags, "students", {f"{name or Path(file).stem}, seed {seed}": entry})
    results = record.load(flags, "students").items()
    record.print_table(["", "Walking trial"], [[key, entry["verdict"]] for key, entry in results])


if __name__ == "__main__":
    main()
