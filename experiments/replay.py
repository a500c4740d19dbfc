"""Plant faults in a robot in PyBullet, record it with the runtime, and see what `replay` finds.

It needs `pip install pybullet`. PyBullet stands in for hardware: it steps the maker's unedited URDF
with its own contacts, and the replay is given only the recording and the export's body.
"""

import time
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pybullet
import record
from bullet_robot import DATA, Hardware, Robot
from scipy.spatial.transform import Rotation

import gnnpolicy
from gnnpolicy.training import walking_trial
from gnnpolicy_runtime import Driver

ROBOTS = {
    "a1": DATA / "a1" / "a1.urdf",
    "aliengo": DATA / "aliengo" / "aliengo.urdf",
    "booster_t1": Path("legged/booster_t1/T1_serial.urdf"),
}
LIGHT_LINKS = {"booster_t1"}
FAULTS = ("none", "swap", "sign", "zero", "imu")
SUPPORTS = ("floor", "hanging")
SECONDS = 30


def without_visuals(urdf, copy):
    """Write a URDF without its visual elements, as PyBullet refuses one whose meshes are absent."""
    tree = ElementTree.parse(urdf)
    for link in tree.iter("link"):
        for visual in link.findall("visual"):
            link.remove(visual)
    for mesh in tree.iter("mesh"):
        mesh.set("filename", str(urdf.parent.absolute() / mesh.get("filename")))
    tree.write(copy)
    return copy


def plant(fault, leg_joints, rng):
    """Return hardware that differs from its file at random, and the joints of its wiring fault."""
    hardware = Hardware(
        latency=int(rng.integers(5, 26)) / 1e3,
        strength=rng.uniform(0.75, 1.0),
        joint_friction=rng.uniform(0.002, 0.008),
        ground_friction=1.0,
        payload=rng.uniform(0, 0.1),
        masses=0.05,
        noise=1.0,
    )
    first, second = rng.choice(leg_joints, 2, replace=False).tolist()
    zero = rng.choice([-1, 1]) * rng.uniform(0.2, 0.4)
    turn = np.eye(3)[rng.integers(3)] * rng.choice([-90, 90, 180])
    return {
        "none": (hardware, []),
        "swap": (replace(hardware, swapped=((first, second),)), [first, second]),
        "sign": (replace(hardware, reversed=(first,)), [first]),
        "zero": (replace(hardware, zeros={first: zero}), [first]),
        "imu": (replace(hardware, imu=tuple(turn)), []),
    }[fault]


def walk(policy_file, urdf, body, hardware, support, file, seed, seconds):
    """Record the walking trial's commands in turn. Return when it fell, if it did."""
    commands = walking_trial.trial_commands(body)[:4]
    file.unlink(missing_ok=True)
    fell_at = None
    with Driver(policy_file, record=file) as driver:
        about = driver.about
        robot = Robot(urdf, about, hardware, seed)
        robot.stand(about["home"]["joint_pos"], about["home"]["root_quat"])
        robot.send(about["mujoco"]["home"]["ctrl"], at_once=True)
        if support == "hanging":
            robot.hang(lift=0.5 * body.height, hook=0.6 * body.height)
        # Nobody lets a robot thrash on its side, so the recording ends a second after a fall.
        while robot.time < (seconds if fell_at is None else fell_at + 1):
            command = commands[int(robot.time / 3) % len(commands)]
            robot.send(driver.act(robot.measure() | {"goal": command}, time=robot.time))
            robot.advance(about["dt"])
            if fell_at is None and robot.root()[1].as_matrix()[2, 2] < 0.5:
                fell_at = robot.time
    return fell_at


def verdict(result, fault, joints, hardware):
    """Return whether the faults that were found are the planted one, and no other."""
    found = result["faults"]
    if fault == "none" or len(found) != 1:
        return fault == "none" and not found
    [only] = found
    is_named = (only["kind"], sorted(only["joints"]), only["side"]) == (
        fault,
        sorted(joints),
        "both",
    )
    if is_named and fault == "zero":
        return bool(abs(only["amount"] - hardware.zeros[joints[0]]) < 0.1)
    if is_named and fault == "imu":
        planted = Rotation.from_rotvec(hardware.imu, degrees=True)
        return bool((Rotation.from_rotvec(only["amount"]) * planted.inv()).magnitude() < 0.2)
    return is_named


def trial(flags, name, fault, support, seed):
    urdf = flags.robots / ROBOTS[name]
    policy_file = flags.runs / "replay" / f"{name}.onnx"
    if not policy_file.exists():
        gnnpolicy.export("locomotion", urdf, out=policy_file, config={"body.imu": "root"})
    body = gnnpolicy.load_body(urdf, config={"body.servo.motors": True})
    leg_joints = [body.model.joint(joint).name for leg in body.legs for joint in leg.joints]
    urdf = without_visuals(urdf, policy_file.with_suffix(".urdf"))
    rng = np.random.default_rng([seed, FAULTS.index(fault), list(ROBOTS).index(name)])
    hardware, joints = plant(fault, leg_joints, rng)
    hardware = replace(hardware, rotors=name in LIGHT_LINKS)
    file = policy_file.with_name(f"{name}-{support}-{fault}-{seed}.csv")
    fell_at = walk(
        policy_file, urdf, body, hardware, support, file, seed, 3 if flags.quick else SECONDS
    )
    began = time.process_time()
    result = gnnpolicy.replay(file)
    return {
        "planted": {"joints": joints, "zeros": hardware.zeros, "imu": hardware.imu},
        "fell_at": fell_at,
        "found": [finding["text"] for finding in result["faults"]],
        "right": verdict(result, fault, joints, hardware),
        "untested": {kind: len(entries) for kind, entries in result["untested"].items()},
        "doubt": result["doubt"],
        "latency": [hardware.latency, result["fit"]["latency"]],
        "strength": [hardware.strength, result["fit"]["strength"]],
        "cpu_seconds": time.process_time() - began,
    }


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("robots", type=Path, help="the folder that holds legged/booster_t1")
    parser.add_argument("--only", nargs="+", default=list(ROBOTS), choices=ROBOTS)
    parser.add_argument("--faults", nargs="+", default=FAULTS, choices=FAULTS)
    parser.add_argument("--supports", nargs="+", default=SUPPORTS, choices=SUPPORTS)
    flags = parser.parse_args(words)
    trials = {
        f"{name}, {support}, {fault}, seed {seed}": (name, fault, support, seed)
        for name in flags.only
        for support in flags.supports
        for fault in flags.faults
        for seed in flags.seeds
    }
    pybullet.connect(pybullet.DIRECT)
    for key in record.missing(flags, "replay", trials):
        record.save(flags, "replay", {key: trial(flags, *trials[key])}, also="pybullet")
    pybullet.disconnect()
    entries = record.load(flags, "replay")
    rows = [
        [
            key,
            "-" if entry["fell_at"] is None else f"{entry['fell_at']:.1f}",
            " ".join(entry["found"]) or "nothing",
            "yes" if entry["right"] else "no",
            "{:.0f}, {:.1f}".format(*np.multiply(entry["latency"], 1e3)),
            "{:.2f}, {:.2f}".format(*entry["strength"]) + " (doubted)" * bool(entry["doubt"]),
            f"{entry['cpu_seconds']:.0f}",
        ]
        for key, entry in entries.items()
        if key in trials
    ]
    header = ["trial", "fell at, s", "found", "right", "latency, ms", "strength", "CPU s"]
    record.print_table(header, rows)


if __name__ == "__main__":
    main()
