"""A quadruped with its own gains, fine-tuned for hardware: shoves, loads and terrain."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import record
from scipy.spatial.transform import Rotation

import gnnpolicy
from gnnpolicy.config import settings
from gnnpolicy.config.task import TerrainConfig
from gnnpolicy.envs.events.pushes import SECONDS_PER_PUSH
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.rl.acting import act
from gnnpolicy.runs.policy import Policy
from gnnpolicy.training import walking_trial as trial

UNTRAINED = {"untouched": {}}
STAGES = UNTRAINED | {"hardware": {}, "terrain": {"task.terrain.kind": "mixed"}}
SHOVE, LOAD, SECONDS = 0.5, 0.25, 20.0
COURSES = {"stairs": {"task.terrain.step": 0.2}, "slopes": {"task.terrain.slope": 15}}
CROSSING_SPEED, HALF_TILE = 0.3, 7.0  # in sqrt(gh) and h


def with_settings(policy, given):
    """Return the policy on a nominal robot and a flat floor, but for what is given."""
    config = nominal(policy.config)
    config = replace(config, task=replace(config.task, terrain=TerrainConfig()))
    return Policy(policy.actor, settings.apply(config, given), policy.bodies, policy.model_spec)


def simulate(policy, task, tries, seconds, seed):
    """Return the state of robots at home, and their steps. Each step yields which are still up."""
    steps = round(seconds / task.dt)
    task = trial.steered(task, steps)
    task.terrain = None
    env = env_for([task], policy.config, tries, seed, 1)

    def stepping():
        up = np.ones(tries, dtype=bool)
        for now in islice(act(env, policy.actor), steps):
            up = up & ~now.step.terminated[0]
            yield up

    return env.state, stepping()


def tracking(policy, robot, seed):
    """Return the share made of each axis of the trial's commands, or None after a fall."""
    policy = with_settings(policy, {})
    rows = trial.walking_trial(policy, policy.task_on(robot), seed)["commands"]
    return [
        None if row["fell"] else measured / asked
        for row in rows
        for measured, asked in zip(row["measured"] or [0] * 3, row["asked"], strict=True)
        if asked
    ]


def shoved(policy, robot, tries, seed, seconds):
    """Return the share that stays up. Each has one of the trial's commands, a load and shoves."""
    mass = with_settings(policy, {}).task_on(robot).body.mass
    policy, rng = with_settings(policy, {"task.payload": LOAD * mass}), np.random.default_rng(seed)
    task = policy.task_on(robot)
    state, steps = simulate(policy, task, tries, seconds, seed)
    state.episodes.command.numpy()[:] = np.resize(trial.trial_commands(task.body), (tries, 3))
    every = round(SECONDS_PER_PUSH / task.dt)
    first, up = rng.integers(every, size=tries), None
    for step, up in enumerate(steps):  # noqa: B007
        due, angle = step % every == first, rng.uniform(0, 2 * np.pi, (tries, 1))
        kick = SHOVE * task.body.pace * np.hstack([np.cos(angle), np.sin(angle)])
        state.push(np.flatnonzero(due), kick[due])
    return float(up.mean())


def crossing(policy, robot, kind, tries, seed, patience):
    """Return the shares that climb a pyramid, and that also come down its far side.

    Each is steered along a line, and has `patience` times the seconds that its command needs.
    """
    policy = with_settings(policy, {"task.terrain.kind": kind} | COURSES[kind])
    task, rng = policy.task_on(robot), np.random.default_rng(seed)
    h, speed, centre = (
        task.body.height,
        CROSSING_SPEED * task.body.pace,
        task.terrain.centres[-1, 0],
    )
    state, steps = simulate(policy, task, tries, patience * (2 * HALF_TILE + 4) * h / speed, seed)
    qpos = state.simulation.batches[0].array("qpos")
    command = state.episodes.command.numpy()
    qpos[:, :2] = centre + h * rng.uniform([-0.3, -2.5], [0.3, -1.5], (tries, 2))
    qpos[:, 1] -= HALF_TILE * h
    turn = Rotation.from_rotvec(np.outer(rng.uniform(-0.3, 0.3, tries) + np.pi / 2, [0, 0, 1]))
    qpos[:, 3:7] = turn.as_quat(scalar_first=True)
    state.simulation.forward(np.arange(tries))
    furthest = np.full(tries, -np.inf)
    for up in steps:
        x, y = (state.root_position.numpy()[:, :2] - centre).T / h
        furthest = np.where(up, np.maximum(furthest, y), furthest)
        command[:, 0] = speed
        command[:, 2] = (2 * (np.pi / 2 + 0.4 * x.clip(-1, 1) - state.heading.numpy())).clip(-1, 1)
        if not (up & (furthest < HALF_TILE + 1)).any():
            break
    return {"up": float(np.mean(furthest > 0)), "across": float(np.mean(furthest > HALF_TILE + 1))}


def measure(flags, policy, seed):
    tries, robot, scale = flags.tries, flags.robot, 0.02 if flags.quick else 1
    return {
        "tries": tries,
        "tracking": tracking(policy, robot, seed),
        "stays up": shoved(policy, robot, tries, seed, scale * SECONDS),
        **{kind: crossing(policy, robot, kind, tries, seed, scale * 2) for kind in COURSES},
    }


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("robot", help="a quadruped's file, which faces +x")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--steps", type=float, default=5e5)
    parser.add_argument("--kp", type=float, default=30)
    parser.add_argument("--kd", type=float, default=0.6)
    parser.add_argument("--tries", type=int, default=40)
    flags = parser.parse_args(words)
    name, servo = Path(flags.robot).stem, {"body.servo.kp": flags.kp, "body.servo.kd": flags.kd}
    jobs = {f"{stage}, {name}, seed {n}": (stage, n) for stage in flags.stages for n in flags.seeds}
    for key in record.missing(flags, "hardware", jobs):
        stage, seed = jobs[key]
        run, cost = gnnpolicy.load_run("locomotion"), {}
        if stage not in UNTRAINED:
            config, start = servo | STAGES[stage], {"init": run, "preset": "hardware"}
            run = record.train(
                flags, f"{name}-{stage}", flags.robot, seed, flags.steps, config, **start
            )
            cost = record.cost(run)
        policy = with_settings(run.policy, servo | UNTRAINED.get(stage, {}))
        record.save(flags, "hardware", {key: measure(flags, policy, seed) | cost})
    rows = []
    for key, one in record.load(flags, "hardware").items():
        worst = max(1 if share is None else abs(share - 1) for share in one["tracking"])
        shares = [worst, one["stays up"], *(one[kind]["across"] for kind in COURSES)]
        rows.append([key, *(f"{share:.0%}" for share in shares)])
    record.print_table(["", "worst tracking error", "stays up", *COURSES], rows)


if __name__ == "__main__":
    main()
