"""What a limb policy does on wheeled legs, and what rolling saves over walking on locked wheels."""

from pathlib import Path

import agility
import numpy as np
import record

import gnnpolicy
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.robots.pose.record import erase_record
from gnnpolicy.training import walking_trial
from gnnpolicy.training.evaluation import with_settings

HEADER = ["Robot", "Walking trial", "Asked 1.5 v", "Its cost", "Locked, asked 0.5 v", "Its cost"]


def with_locked_wheels(body):
    """Return a spec of the robot in which each wheel is a rigid foot."""
    spec = editable(body)
    erase_record(spec)
    wheels = [spec.joints[joint] for joint in body.wheel_radii]
    names = {wheel.name for wheel in wheels}
    motors = [actuator for actuator in spec.actuators if actuator.target in names]
    for element in [*spec.keys, *spec.sensors, *motors, *wheels]:
        spec.delete(element)
    return spec


def ahead(policy, task, speed, seed):
    """Return the speed made and the cost of transport, when asked for a speed in v."""
    pace = task.body.pace
    [row] = walking_trial.follow(policy, task, np.array([[speed * pace, 0, 0]]), seed)
    if row["fell"]:
        return {"speed": None, "cost": None}
    return {"speed": row["measured"][0] / pace, "cost": row["cost_of_transport"]}


def measure(flags, robot):
    policy = with_settings(gnnpolicy.load_run(flags.policy).policy, {}, has_bodies=True)
    seed = flags.seeds[0]
    task = policy.task_on(robot)
    locked = policy.task_on(with_locked_wheels(task.plain))
    return {
        "verdict": agility.verdict(walking_trial.walking_trial(policy, task, seed)),
        "rolling": ahead(policy, task, 1.5, seed),
        "walking": ahead(policy, locked, 0.5, seed),
    }


def cells(motion):
    if motion["speed"] is None:
        return ["falls", ""]
    return [f"{motion['speed']:.2f} v", f"{motion['cost']:.2f}"]


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("policy", help="a run's folder, or a shipped policy")
    parser.add_argument("robots", nargs="+", metavar="[NAME=]FILE")
    flags = parser.parse_args(words)
    if flags.quick:
        walking_trial.SECONDS = 0.3
        walking_trial.SETTLING = 0.0
    rows = []
    for robot in flags.robots:
        name, _, file = robot.rpartition("=")
        name = name or Path(file).stem
        key = f"{Path(flags.policy).name}: {name}"
        for _ in record.missing(flags, "wheels", [key]):
            record.save(flags, "wheels", {key: measure(flags, file)})
        entry = record.load(flags, "wheels")[key]
        rows.append([name, entry["verdict"], *cells(entry["rolling"]), *cells(entry["walking"])])
    record.print_table(HEADER, rows)


if __name__ == "__main__":
    main()
