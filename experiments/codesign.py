"""Search for a better version of a robot, and check whether the gain is the body's.

`search` is the search as a user runs it. `longer` gives both finalists ten times their fine-tuning.
`bullet` measures their electrical energy in PyBullet, from their URDFs, and needs pybullet.
"""

import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import record

import gnnpolicy
from gnnpolicy.config.usercode import NO_CODE
from gnnpolicy.evolution.codesign import designs
from gnnpolicy.evolution.codesign.objectives import OBJECTIVES
from gnnpolicy.evolution.codesign.style_search import improve_styles
from gnnpolicy.evolution.runner import SearchRunner
from gnnpolicy.rl.distributed import ALONE
from gnnpolicy.runs.opening import open_run
from gnnpolicy.runs.policy import Policy

QUICK = {"learner.sims": 2, "learner.horizon": 4, "task.length": 6, "search.population": 3}
FINALISTS = ("original", "challenger")
LONGER = 10
LONGER_ROUNDS = 6
LONGER_REPEATS = 16
BULLET_SECONDS = 12.0
SETTLING = 4.0  # s


def evolve(flags, seed):
    config = {"search.objectives": [flags.objective]} | dict(flags.set)
    return gnnpolicy.evolve(
        flags.robot,
        init="locomotion",
        steps=1 if flags.quick else flags.steps,
        seed=seed,
        out=flags.runs / f"codesign-{flags.name}-{flags.objective}-{seed}",
        resume=True,
        threads=flags.threads,
        config=config | (QUICK if flags.quick else {}),
    )


def search(flags, seed):
    began = time.process_time()
    run = evolve(flags, seed)
    entry = run.comparison | record.cost(run) | {"bodies": len(run.genomes)}
    del entry["best"]
    return entry | {"settings": dict(flags.set), "cpu_seconds": time.process_time() - began}


@contextmanager
def finalists_of(path):
    """Yield a finished search, and its two finalists with their policies and their styles."""
    run, checkpoint = open_run(path)
    with closing(SearchRunner(run, NO_CODE, ALONE)) as runner:
        runner.load_state_dict(checkpoint)
        yield run, runner.procedure.finalists


def gain_of(objective, original, challenger):
    return OBJECTIVES[objective].sign * (challenger - original) / original


def longer(flags, seed):
    key = OBJECTIVES[flags.objective].key
    entry = {}
    with finalists_of(evolve(flags, seed).path) as (run, finalists):
        learner = run.config.learner
        steps_so_far = max(finalist.evaluator.trainer.steps for finalist in finalists)
        steps = (LONGER - 1) * steps_so_far / LONGER_ROUNDS
        updates = 1 if flags.quick else round(steps / (learner.sims * learner.horizon))
        for name, finalist in zip(FINALISTS, finalists, strict=True):
            evaluator = finalist.evaluator
            for number in range(1 if flags.quick else LONGER_ROUNDS):
                evaluator.train([lambda body=finalist.specimen: body], updates, [10, number])
                improve_styles(evaluator, finalist.specimen, [11, number])
                if evaluator.measures_top_speed():
                    finalist.score(2, [12, number])
            result = finalist.score(1 if flags.quick else LONGER_REPEATS, [13])
            entry[name] = {key: result[key] for key in (key, "motor_load", "falls", "episodes")}
            entry[name]["steps"] = evaluator.trainer.steps
    return entry | {"gain": gain_of(flags.objective, *(entry[name][key] for name in FINALISTS))}


def exported(run, finalist, kind, folder):
    """Write a finalist's URDF, and its policy in its best style. Return both files."""
    urdf = folder / "robot.urdf"
    with designs.space_of(run, run.search.origins[0].load()) as space:
        folder.mkdir(parents=True, exist_ok=True)
        space.write(finalist.genome, None, urdf)
    evaluator = finalist.evaluator
    policy = Policy(evaluator.actor, run.config, run.policy.bodies, run.policy.model_spec)
    style = evaluator.commands.styles.get(kind)
    config = {"task.style": style.as_settings(finalist.specimen.task) if style else {}}
    config |= {"body.dt": finalist.specimen.task.dt}
    onnx = gnnpolicy.export(policy, urdf, out=folder / "policy.onnx", config=config)
    portable = urdf.with_suffix(".portable.urdf")
    return portable if portable.exists() else urdf, onnx


def cruise_in_bullet(urdf, onnx, bill, speed, seconds):
    """Return the electrical power and the speed, with the command trimmed to make `speed`."""
    from bullet_robot import SOUND, STEP, Robot

    from gnnpolicy_runtime import Driver

    class MeteredRobot(Robot):
        def step(self, torques):
            torques = np.clip(torques, -self._limits, self._limits)
            super().step(torques)
            driving = np.maximum(torques * self.encoders()[1, self.driven], 0)
            powers.append((driving + (torques / constants) ** 2).sum())

    driver = Driver(onnx)
    about = driver.about
    constants = np.array([bill[name].at_joint.motor_constant for name in about["servos"]["joint"]])
    robot = MeteredRobot(urdf, about, replace(SOUND, rotors=True, ground_friction=1.0))
    robot.stand(about["home"]["joint_pos"], about["home"]["root_quat"])
    robot.send(about["mujoco"]["home"]["ctrl"], at_once=True)
    standing, *_ = robot.root()
    command = speed
    powers = []
    speeds = []
    while robot.time < seconds:
        robot.send(driver.act(robot.measure() | {"goal": [command, 0, 0]}, time=robot.time))
        robot.advance(about["dt"])
        height, attitude, velocity, _ = robot.root()
        if height < 0.6 * standing:
            return {"fell": True}
        speeds.append(attitude.inv().apply(velocity)[0])
        command += (speed - speeds[-1]) * about["dt"] * (robot.time > 1)
    settled = SETTLING / BULLET_SECONDS
    assert len(powers) == round(robot.time / STEP)
    return {
        "fell": False,
        "power": fmean(powers[int(settled * len(powers)) :]),
        "speed": fmean(speeds[int(settled * len(speeds)) :]),
    }


def bullet(flags, seed):
    import pybullet

    entry = {}
    seconds = 0.1 if flags.quick else BULLET_SECONDS
    pybullet.connect(pybullet.DIRECT)
    with finalists_of(evolve(flags, seed).path) as (run, finalists):
        for name, finalist in zip(FINALISTS, finalists, strict=True):
            files = exported(run, finalist, "cruise", flags.runs / f"{run.path.name}-{name}")
            cruise = run.comparison["cruise"]
            entry[name] = cruise_in_bullet(*files, finalist.specimen.bill, cruise, seconds)
    pybullet.disconnect()
    if any(figures["fell"] for figures in entry.values()):
        return entry | {"gain": None}
    joules_a_metre = [entry[name]["power"] / entry[name]["speed"] for name in FINALISTS]
    return entry | {"gain": gain_of("energy", *joules_a_metre)}


STAGES = {"search": search, "longer": longer, "bullet": bullet}


def outcome(entry):
    gain = entry["gain"]
    if "verdict" not in entry:
        return "fell" if gain is None else f"{gain:+.0%}"
    [was], [now] = (entry[key]["scores"].values() for key in FINALISTS)
    interval = "{mean:+.0%} ({low:+.0%} to {high:+.0%})".format(**gain) if gain else "no gain"
    return f"{was:.3g} to {now:.3g}: {interval}; {entry['verdict']}"


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("robot", type=Path)
    parser.add_argument("--name", help="the robot's in the results (default: its file's)")
    parser.add_argument("--stages", nargs="+", choices=list(STAGES), default=["search"])
    parser.add_argument("--objective", choices=["speed", "energy", "payload"], default="energy")
    parser.add_argument("--set", nargs=2, action="append", default=[], metavar=("SETTING", "VALUE"))
    parser.add_argument("--steps", type=float, default=1e6, help="of a search")
    flags = parser.parse_args(words)
    flags.name = flags.name or flags.robot.stem
    jobs = {
        f"{flags.name}, {flags.objective}, {stage}, seed {seed}": (stage, seed)
        for seed in flags.seeds
        for stage in flags.stages
    }
    for key in record.missing(flags, "codesign", jobs):
        stage, seed = jobs[key]
        record.save(flags, "codesign", {key: STAGES[stage](flags, seed)}, also="cmaes")
    results = record.load(flags, "codesign").items()
    record.print_table(["", "outcome"], [[key, outcome(entry)] for key, entry in results])


if __name__ == "__main__":
    main()
