"""The walking trial on real robots: the pattern alone, `locomotion`, and after fine-tuning."""

from pathlib import Path

import numpy as np
import record

import gnnpolicy
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.runs.policy import Policy
from gnnpolicy.training import walking_trial as trial

STAGES = ("pattern", "untouched", "fine-tuned", "joint graph")
STEPS = {False: 1e5, True: 5e5}  # of fine-tuning, on many legs and on two
JOINT_GRAPH = {"task": "walk", "sensors": "onboard", "body.servo.motors": True}


def measure(policy, body, seed):
    """Return a policy's trial, and for four legs the share of sqrt(gh) made when 0.7 is asked."""
    policy = Policy(policy.actor, nominal(policy.config), policy.bodies, policy.model_spec)
    task = policy.task_on(body)
    entry, pace = trial.walking_trial(policy, task, seed), task.body.pace
    if len(task.body.legs) == 4:
        [run] = trial.follow(policy, task, np.array([[0.7 * pace, 0, 0]]), seed)
        entry["run"] = None if run["fell"] else run["measured"][0] / pace
    return entry | {"legs": len(task.body.legs)}


def trained(flags, stage, robot, seed):
    """Return a stage's policy, and what its training took."""
    policy = gnnpolicy.load_run(flags.policy).policy
    if stage == "pattern":
        for parameter in policy.actor.output.parameters():
            parameter.data.zero_()
    if stage in ("pattern", "untouched"):
        return policy, {}
    steps = flags.steps or STEPS[len(policy.task_on(robot).body.legs) == 2]
    name = f"{Path(robot).stem}-{stage}"
    if stage == "fine-tuned":
        run = record.train(flags, name, robot, seed, steps, init=flags.policy)
    else:
        run = record.train(flags, name, robot, seed, steps, JOINT_GRAPH)
    return run.policy, record.cost(run)


def row(key, entry):
    def shown(value):
        return "" if value is None else f"{value:.2f}"

    commands = entry["commands"]
    shares = [
        None if one["fell"] else one["measured"][axis] / one["asked"][axis]
        for one, axis in zip(commands, (0, 0, 1, 2), strict=False)
    ]
    verdict = "follows" if entry["follows"] else "walks" if entry["walks"] else "neither"
    numbers = [*shares, commands[0]["clearance"], commands[0]["slip"], entry.get("run")]
    return [key, verdict, sum(one["fell"] for one in commands), *map(shown, numbers)]


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("robots", nargs="*")
    parser.add_argument("--policy", default="locomotion")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES[:3])
    parser.add_argument("--steps", type=float, help="of training, in place of 0.1M and 0.5M")
    flags = parser.parse_args(words)
    jobs = {
        f"{stage}, {Path(robot).stem}, seed {seed}": (stage, robot, seed)
        for stage in flags.stages
        for robot in flags.robots
        for seed in flags.seeds
    }
    for key in record.missing(flags, "locomotion", jobs):
        stage, robot, seed = jobs[key]
        policy, cost = trained(flags, stage, robot, seed)
        entry = measure(policy, None if cost else robot, seed)
        record.save(flags, "locomotion", {key: entry | cost})
    header = ["", "", "falls", "ahead", "back", "left", "turn", "clearance", "slip", "run"]
    record.print_table(header, [row(*item) for item in record.load(flags, "locomotion").items()])


if __name__ == "__main__":
    main()
