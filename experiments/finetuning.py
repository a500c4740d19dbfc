"""Fine-tune a policy on other bodies for a third of the steps of a fresh one."""

from pathlib import Path

import record

EPISODES = 10


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("init", help="a run, or a shipped policy")
    parser.add_argument("bodies", nargs="+")
    parser.add_argument("--steps", type=float, default=3e5, help="from scratch")
    flags = parser.parse_args(words)
    start = Path(flags.init).name
    jobs = {
        f"{start} on {Path(b).stem}, seed {s}": (b, s) for s in flags.seeds for b in flags.bodies
    }
    for key in record.missing(flags, "finetuning", jobs):
        body, seed = jobs[key]
        name = Path(body).stem
        fresh = record.train(flags, f"fresh-{name}", body, seed, flags.steps)
        tuned = record.train(
            flags, f"{start}-on-{name}", body, seed, flags.steps / 3, init=flags.init
        )
        policies = {"untouched": flags.init, "fine-tuned": tuned, "from scratch": fresh}
        entry = {label: record.score(flags, one, body, EPISODES) for label, one in policies.items()}
        steps = [run.metrics[-1]["steps"] for run in (tuned, fresh)]
        record.save(flags, "finetuning", {key: entry | {"steps": steps}})
    labels = ["untouched", "fine-tuned", "from scratch"]
    results = record.load(flags, "finetuning").items()
    record.print_table(["", *labels], [[k, *(f"{e[x]:.0f}" for x in labels)] for k, e in results])


if __name__ == "__main__":
    main()
