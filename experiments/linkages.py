"""The walking trial of generated robots with linkages, and of the same robots without them."""

from collections import Counter

import record
from agility import verdict

import gnnpolicy
from gnnpolicy.robots.generators import linked
from gnnpolicy.training import walking_trial
from gnnpolicy.training.evaluation import with_settings

VERDICTS = ("follows", "walks", "too slow", "falls")


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("policy", help="a run's folder, or a shipped policy")
    parser.add_argument("--robots", type=int, default=32)
    flags = parser.parse_args(words)
    policy = with_settings(gnnpolicy.load_run(flags.policy).policy, {}, has_bodies=True)
    if flags.quick:
        walking_trial.SECONDS = 0.1
        walking_trial.SETTLING = 0.0

    numbers = {f"linked-{number}": number for number in range(flags.robots)}
    for name in record.missing(flags, "linkages", numbers):
        twins = {"linked": name, "plain": f"robot-{linked.plain_number(numbers[name])}"}
        entry = {
            kind: verdict(walking_trial.walking_trial(policy, policy.task_on(twin), flags.seeds[0]))
            for kind, twin in twins.items()
        }
        record.save(flags, "linkages", {name: entry})

    results = record.load(flags, "linkages")
    rows = []
    for kind in ("linked", "plain"):
        counts = Counter(results[name][kind] for name in numbers)
        rows.append([kind, *(str(counts[outcome]) for outcome in VERDICTS)])
    record.print_table(["Robots", *VERDICTS], rows)


if __name__ == "__main__":
    main()
