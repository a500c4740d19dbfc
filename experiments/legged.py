"""Evolve a whole robot for a brief, and check the returned URDF in plain MuJoCo.

In that check, nothing that moves the robot comes from gnnpolicy's simulation: MuJoCo reads the
URDF, the exported policy runs in gnnpolicy_runtime, and its targets go to a PD loop at 2 kHz.
"""

import time

import mujoco
import numpy as np
import record
from codesign import QUICK, exported, finalists_of

import gnnpolicy
from gnnpolicy.evolution.codesign.verdict import CANDIDATE_WINS
from gnnpolicy_runtime import Driver

BRIEFS = {
    "stairs": {"search.require": "payload=5,speed=1,stair=0.1", "search.objectives": "mass"},
    "courier": {"search.require": "payload=5,speed=2.5", "search.objectives": "energy"},
}
STEP = 0.0005  # s
SECONDS = 10.0
SETTLING = 1.5  # s
EPISODES = 5
APPROACH = 2.0  # m, as are the next two
TREAD = 0.3
LANDING = 1.0
STAIRS = 6
SPEED_RESERVE = 1.08


def scene(urdf, rise):
    """Return the URDF's robot, free on a floor, before a flight of stairs up and down."""
    spec = mujoco.MjSpec.from_file(str(urdf))
    spec.compiler.fusestatic = False
    spec.option.timestep = STEP
    spec.body("trunk").add_freejoint()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    half_length = LANDING / 2 + (STAIRS - 1) * TREAD
    for stair in range(STAIRS if rise else 0):
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=[APPROACH + half_length, 0, (stair + 0.5) * rise],
            size=[half_length - stair * TREAD, 20, rise / 2],
        )
    return spec.compile()


def mission(model, onnx, bill, speed, seconds, rng):
    """Return whether it fell, its mean speed, and the highest of RMS torque over rated torque."""
    driver = Driver(onnx)
    about = driver.about
    servos = about["servos"]
    assert servos["joint"] == about["joints"] == [model.joint(i).name for i in range(1, model.njnt)]
    motors = [bill[name].at_joint for name in servos["joint"]]
    peak, rated, top_speed = np.array(
        [[m.peak_torque, m.rated_torque, m.top_speed] for m in motors]
    ).T
    data = mujoco.MjData(model)
    data.qpos[:] = about["mujoco"]["home"]["qpos"]
    data.qpos[0] = rng.uniform(-TREAD, 0)
    data.qpos[7:] += rng.uniform(-0.02, 0.02, model.nq - 7)
    trim = 0.0
    squares = []
    speeds = []
    while data.time < seconds:
        axes = np.zeros(9)
        mujoco.mju_quat2Mat(axes, data.qpos[3:7])
        if axes[8] < np.cos(np.radians(50)):
            return {"fell": True}
        asked = SPEED_RESERVE * speed
        goal = [(asked + trim) * min(1, data.time), 0, np.clip(-1.5 * axes[3], -0.5, 0.5)]
        sensors = {"joint_pos": data.qpos[7:], "joint_vel": data.qvel[6:], "goal": goal}
        sensors |= {"root_quat": data.qpos[3:7], "root_gyro": data.qvel[3:6]}
        targets = driver.act(sensors, time=data.time)
        for _ in range(round(about["dt"] / STEP)):
            position, joint_speed = data.qpos[7:], data.qvel[6:]
            torque = servos["kp"] * (targets - position) - servos["kd"] * joint_speed
            torque += np.multiply(servos["takes_speed"], servos["kd"]) * targets
            # A motor's torque falls in a straight line, to nothing at its top speed.
            available = peak * (1 - np.sign(torque) * joint_speed / top_speed).clip(0, 1)
            data.qfrc_applied[6:] = torque.clip(-available, available)
            mujoco.mj_step(model, data)
            squares.append(data.qfrc_applied[6:] ** 2)
            speeds.append(data.qvel[0])
        if data.time > SETTLING:
            trim = np.clip(trim + (asked - data.qvel[0]) * about["dt"], -0.3 * speed, 0.5 * speed)
    settled = int(len(speeds) * SETTLING / SECONDS)
    load = np.sqrt(np.mean(squares[settled:], axis=0)) / rated
    return {
        "fell": False,
        "speed": float(np.mean(speeds[settled:])),
        "motor_load": float(load.max()),
    }


def in_plain_mujoco(flags, path, seed):
    with finalists_of(path) as (run, finalists):
        winner = finalists[run.comparison["verdict"] in CANDIDATE_WINS]
        _, onnx = exported(run, winner, "mission", flags.runs / f"{path.name}-export")
    require = run.config.search.require
    model = scene(run.best.source, require.get("stair"))
    rng = np.random.default_rng(seed)
    seconds, episodes = (0.05, 1) if flags.quick else (SECONDS, EPISODES)
    bill = winner.specimen.bill
    return [mission(model, onnx, bill, require["speed"], seconds, rng) for _ in range(episodes)]


def search(flags, method, seed):
    began = time.process_time()
    run = gnnpolicy.evolve(
        "legged",
        method=method,
        steps=1 if flags.quick else flags.steps,
        seed=seed,
        out=flags.runs / f"legged-{flags.brief}-{method}-{seed}",
        resume=True,
        threads=flags.threads,
        config=BRIEFS[flags.brief] | (QUICK if flags.quick else {}),
    )
    ranks = [row["rank_correlation"] for row in run.metrics if "rank_correlation" in row]
    entry = run.comparison | record.cost(run) | {"cpu_seconds": time.process_time() - began}
    entry["best"] = {change["name"]: change["now"] for change in run.best.changes}
    entry |= {"bodies": len(run.genomes), "rank correlation": np.mean(ranks) if ranks else None}
    return entry | {"plain MuJoCo": in_plain_mujoco(flags, run.path, seed)}


def row(key, entry):
    winner = entry["challenger" if entry["verdict"] in CANDIDATE_WINS else "original"]
    [score] = winner["scores"].values()
    episodes = [
        "fell" if episode["fell"] else f"{episode['speed']:.2f} m/s at {episode['motor_load']:.0%}"
        for episode in entry["plain MuJoCo"]
    ]
    topology = entry["lineage"][-1]["topology"]
    return [key, entry["verdict"], topology, f"{score:.3g}", "; ".join(episodes)]


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("brief", choices=list(BRIEFS))
    parser.add_argument("--methods", nargs="+", choices=["shared", "random"], default=["shared"])
    parser.add_argument("--steps", type=float, default=1e6)
    flags = parser.parse_args(words)
    jobs = {
        f"{flags.brief}, {method}, seed {seed}": (method, seed)
        for seed in flags.seeds
        for method in flags.methods
    }
    for key in record.missing(flags, "legged", jobs):
        record.save(flags, "legged", {key: search(flags, *jobs[key])})
    rows = [row(key, entry) for key, entry in record.load(flags, "legged").items()]
    record.print_table(["", "verdict", "robot", "score", "in plain MuJoCo"], rows)


if __name__ == "__main__":
    main()
