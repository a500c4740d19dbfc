"""The walking trial in PyBullet: the maker's unedited URDF, driven from the ONNX file alone.

It needs `pip install pybullet`. Nothing that moves the robot comes from gnnpolicy or MuJoCo: the
policy runs in gnnpolicy_runtime, and its targets go to a PD loop that gives torques.
"""

from pathlib import Path

import numpy as np
import pybullet
import record
from bullet_robot import DATA, STEP, Hardware, Robot

import gnnpolicy
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.runs.policy import Policy
from gnnpolicy.training import walking_trial as trial
from gnnpolicy_runtime import Driver


def follow(robot, driver, command, seconds, rng):
    """Return whether it fell, and its mean motion in its own heading once it has settled."""
    about, motions = driver.about, []
    home, every = about["home"], round(about["dt"] / STEP)
    robot.stand(home["joint_pos"] + rng.uniform(-0.02, 0.02, len(robot.joints)), home["root_quat"])
    standing, upright, *_ = robot.root()
    robot.send(about["mujoco"]["home"]["ctrl"], at_once=True)
    for step in range(round(seconds / STEP)):
        if step % every == 0:
            robot.send(driver.act(robot.measure() | {"goal": command}, time=robot.time))
        robot.advance(STEP)
        if step % 5 == 0:
            height, attitude, velocity, spin = robot.root()
            turned = (attitude * upright.inv()).as_matrix()
            if turned[2, 2] < np.cos(np.radians(35)) or height < 0.65 * standing:
                return {"fell": True, "measured": None}
            if step * STEP >= seconds * trial.SETTLING / trial.SECONDS:
                heading = np.arctan2(turned[1, 0], turned[0, 0])
                along = complex(*velocity[:2]) * np.exp(-1j * heading)
                motions.append([along.real, along.imag, spin[2]])
    return {"fell": False, "measured": np.mean(motions, axis=0).tolist()}


def verdict(rows, asked):
    """Return the falls, the share that it made of each of the first four commands, and the rest."""
    shares = [
        None if row["fell"] else float(np.dot(row["measured"], wanted) / (wanted @ wanted))
        for row, wanted in zip(rows[:4], asked, strict=False)
    ]
    falls = sum(row["fell"] for row in rows)
    return {
        "falls": falls,
        "shares": shares,
        "walks": not falls and shares[0] >= 0.5,
        "follows": not falls and all(abs(share - 1) <= 0.3 for share in shares),
        "asked": asked.tolist(),
        "measured": [row["measured"] for row in rows],
    }


def bullet_trial(file, urdf, asked, latency, seed, seconds=trial.SECONDS, friction=None):
    rng, rows = np.random.default_rng(seed), []
    for command in asked:
        driver = Driver(file)
        robot = Robot(urdf, driver.about, Hardware(latency, ground_friction=friction))
        rows.append(follow(robot, driver, command, seconds, rng))
    return verdict(rows, asked)


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("robot", help="a1, aliengo, or a URDF whose root faces +x")
    parser.add_argument("policies", nargs="*", default=["locomotion"], metavar="RUN")
    parser.add_argument("--latency", type=float, nargs="+", default=[0, 20], help="in ms")
    parser.add_argument("--friction", type=float, help="by default the file's, or else 0.5")
    flags = parser.parse_args(words)
    own = DATA / flags.robot / f"{flags.robot}.urdf"
    urdf, entries = own if own.is_file() else Path(flags.robot), {}
    seconds = 0.1 if flags.quick else trial.SECONDS
    pybullet.connect(pybullet.DIRECT)
    for run in flags.policies:
        name, policy = f"{urdf.stem}, {Path(run).name}", gnnpolicy.load_run(run).policy
        policy = Policy(policy.actor, nominal(policy.config), policy.bodies, policy.model_spec)
        task = policy.task_on(urdf)
        asked = trial.trial_commands(task.body)
        file = gnnpolicy.export(policy, urdf, out=flags.runs / "bullet" / f"{name}.onnx")
        for seed in flags.seeds:
            rows = trial.follow(policy, task, asked, seed)
            entries[f"{name}, MuJoCo, seed {seed}"] = verdict(rows, asked)
            for ms in flags.latency:
                grip = f", friction {flags.friction:g}" if flags.friction else ""
                entries[f"{name}, PyBullet, {ms:g} ms{grip}, seed {seed}"] = bullet_trial(
                    file, urdf, asked, ms / 1e3, seed, seconds, flags.friction
                )
    pybullet.disconnect()
    record.save(flags, "bullet", entries, also="pybullet")
    table = [
        [
            key,
            one["falls"],
            *("fell" if x is None else f"{x:.2f}" for x in one["shares"]),
            "yes" if one["follows"] else "no",
        ]
        for key, one in entries.items()
    ]
    record.print_table(["trial", "falls", *list(trial.COMMANDS)[:4], "follows"], table)


if __name__ == "__main__":
    main()
