"""The walking and agility trials of a limb policy on robot files, with totals."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

import record

import gnnpolicy
from gnnpolicy.training import walking_trial
from gnnpolicy.training.agility import trial as agility
from gnnpolicy.training.evaluation import with_settings

HEADER = [
    "Robot",
    "Walking trial",
    "Top speed, v",
    "Shoves of 16",
    "Changes of 4",
    "Faults of 5",
    "Stairs of 3",
]
SIGHTED = "sighted_stairs_of_3"


def measure(flags, robot):
    policy = with_settings(gnnpolicy.load_run(flags.policy).policy, {}, has_bodies=True)
    if flags.open_loop:
        for parameter in policy.actor.output.parameters():
            parameter.data.zero_()
    return trials(flags, policy, robot)


def trials(flags, policy, robot):
    """Return the verdict of the walking trial, and the scores of the agility trial."""
    task = policy.task_on(robot)
    episodes = agility.plan_episodes(task.plain)
    if flags.quick:
        walking_trial.SECONDS = 0.1
        walking_trial.SETTLING = 0.0
        episodes = [replace(episode, seconds=0.1) for episode in episodes]
    walking = walking_trial.walking_trial(policy, task, flags.seeds[0])
    entry = {"verdict": verdict(walking), "legs": len(task.body.legs)}
    entry |= agility.scores(task.plain, agility.play(policy, task, episodes))
    if flags.sighted:
        policy = with_settings(policy, {"task.sighted": True}, has_bodies=True)
        stairs = [episode for episode in episodes if episode.flight]
        outcomes = agility.play(policy, policy.task_on(robot), stairs)
        entry[SIGHTED] = agility.scores(task.plain, outcomes)["stairs_of_3"]
    return entry


def verdict(walking):
    if walking["follows"]:
        return "follows"
    if walking["walks"]:
        return "walks"
    return "falls" if any(command["fell"] for command in walking["commands"]) else "too slow"


def row(name, verdict_text, scores):
    cells = [name, verdict_text, f"{scores['top_speed']:.2f}"]
    cells += ["" if scores[key] is None else str(scores[key]) for key in agility.COUNTS.values()]
    if scores.get(SIGHTED) is not None:
        cells[-1] += f" ({scores[SIGHTED]})"
    return cells


def total_row(entries):
    verdicts = [entry["verdict"] for entry in entries]
    following = verdicts.count("follows")
    keys = ["top_speed", *agility.COUNTS.values()]
    if all(SIGHTED in entry for entry in entries):
        keys.append(SIGHTED)
    totals = {key: sum(entry[key] or 0 for entry in entries) for key in keys}
    verdict_text = f"{following + verdicts.count('walks')} walk, {following} follow"
    return row(f"Total of {len(entries)}", verdict_text, totals)


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("policy", help="a run's folder, or a shipped policy")
    parser.add_argument("robots", nargs="+", metavar="[NAME=]FILE")
    parser.add_argument("--sighted", action="store_true", help="play the stairs sighted as well")
    parser.add_argument("--open-loop", action="store_true", help="zero the network's output")
    parser.add_argument("--label", help="the policy's name in the results (default: its folder's)")
    parser.add_argument("--processes", type=int, default=2)
    flags = parser.parse_args(words)
    label = (flags.label or Path(flags.policy).name) + (", open loop" if flags.open_loop else "")
    files = {}
    for robot in flags.robots:
        name, _, file = robot.rpartition("=")
        files[f"{label}: {name or Path(file).stem}"] = file
    if len(files) < len(flags.robots):
        parser.error("two robots have one name: write each as NAME=FILE")

    stored = record.load(flags, "agility")
    lacks_sight = [key for key in files if flags.sighted and SIGHTED not in stored.get(key, {})]
    missing = dict.fromkeys([*record.missing(flags, "agility", files), *lacks_sight])
    with ProcessPoolExecutor(flags.processes, multiprocessing.get_context("spawn")) as pool:
        keys = {pool.submit(measure, flags, files[key]): key for key in missing}
        for future in as_completed(keys):
            record.save(flags, "agility", {keys[future]: future.result()})

    results = record.load(flags, "agility")
    entries = {key.removeprefix(f"{label}: "): results[key] for key in files}
    rows = [row(name, entry["verdict"], entry) for name, entry in entries.items()]
    has_sighted = any(SIGHTED in entry for entry in entries.values())
    header = [*HEADER[:-1], HEADER[-1] + (" (sighted)" if has_sighted else "")]
    record.print_table(header, [*rows, total_row(list(entries.values()))])


if __name__ == "__main__":
    main()
