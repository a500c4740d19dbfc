"""Try the guards and the modes of exported files in MuJoCo, with the gains that each step gives.

python experiments/guards.py go1.xml a1.urdf --spoilt a1.urdf --graph centipede-6
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import mujoco
import numpy as np

import gnnpolicy
from gnnpolicy_runtime import Driver
from gnnpolicy_runtime.simulation import measure

SPOILT_SHARE = 0.01
LEANING = 40  # degrees, at which training counts a fall
FALLEN = 60  # degrees
STAIR = (0.2, 1.0)  # its rise and its tread, in the root's heights


class Robot:
    """An exported file and its prepared body. Four stairs up and down may lie ahead of it."""

    def __init__(self, file, has_stairs=False):
        self.driver = Driver(file)
        self.about = self.driver.about
        spec = mujoco.MjSpec.from_file(str(file.with_name(self.about["body_file"])))
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.reset()
        self.up = self.root.xmat.reshape(3, 3)[2].copy()
        self.height = self.root.xipos[2] - self.about["mujoco"]["floor"]
        if has_stairs:
            rise, tread = self.height * np.array(STAIR)
            for stair in range(1, 5):
                size = [(5 - stair) * tread, 10 * tread, stair * rise]
                place = [7 * tread, 0, self.about["mujoco"]["floor"]]
                box = mujoco.mjtGeom.mjGEOM_BOX
                spec.worldbody.add_geom(type=box, size=size, pos=place, conaffinity=0xFFFF)
            self.model = spec.compile()
            self.data = mujoco.MjData(self.model)
            self.reset()
        self.stiffness = self.model.actuator_gainprm[:, 0].copy()

    @property
    def root(self):
        return self.data.body(self.about["mujoco"]["root"])

    @property
    def tilt(self):
        return np.degrees(np.arccos(np.clip(self.root.xmat[6:] @ self.up, -1, 1)))

    def reset(self):
        mujoco.mj_resetData(self.model, self.data)
        for name, values in self.about["mujoco"]["home"].items():
            getattr(self.data, name)[:] = values
        mujoco.mj_forward(self.model, self.data)
        self.driver.reset()

    def step(self, command, spoil=None):
        """Take a control step. Return the highest speed of a joint during it."""
        sample = measure(self.model, self.data, self.about)
        given = (spoil(sample) if spoil else sample) | command
        self.data.ctrl[:] = self.driver.act(given, time=self.data.time)
        if "kp" in self.driver.outputs:
            is_position = self.model.actuator_biasprm[:, 1] < 0
            stiffness = self.stiffness * np.where(self.driver.outputs["kp"] > 0, 1, 1e-9)
            self.model.actuator_gainprm[is_position, 0] = stiffness[is_position]
            self.model.actuator_biasprm[is_position, 1] = -stiffness[is_position]
        fastest = 0.0
        for _ in range(round(self.about["dt"] / self.model.opt.timestep)):
            mujoco.mj_step(self.model, self.data)
            fastest = max(fastest, np.abs(self.data.qvel[self.about["mujoco"]["qvel"]]).max())
        return fastest

    def steps(self, seconds):
        return range(round(seconds / self.about["dt"]))

    def run(self, seconds, mode):
        return max(self.step({"mode": mode}) for _ in self.steps(seconds))


def lie_and_rise(robot):
    """Return the fastest joint on the way down, and from the belly until it has stood a while."""
    robot.reset()
    robot.run(1, "stand")
    lying = robot.run(7, "lie")
    robot.run(1, "limp")
    low = robot.root.xipos[2]
    rising = robot.run(5, "stand")
    return (
        f"down {lying:.2f} and up {rising:.2f} rad/s, from {low:.2f} to "
        f"{robot.root.xipos[2]:.2f} m, ends in {robot.driver.mode}"
    )


def tip_over(robot):
    """Roll a walking robot over. Return the seconds from its passing the tilt until it is limp."""
    robot.reset()
    robot.run(1, "walk")
    passed = None
    for _ in robot.steps(2):
        now = robot.data.time
        robot.data.qvel[3] = 4.0
        robot.step({"mode": "walk"})
        if passed is not None and not robot.driver.outputs["kp"].any():
            return f"limp after {now - passed:.3f} s at most"
        mujoco.mj_kinematics(robot.model, robot.data)
        if passed is None and robot.tilt > robot.about["fall_tilt"]:
            passed = now  # the latest sample before it
    return "NOT LIMP"


def healthy_runs(robot, on_stairs, is_biped, rng):
    """Count each status during shoves, stairs and a sprint. A run ends if the robot leans over."""
    limits = robot.about["command_range"]
    walk = limits.get("sprint_from", limits["high"][0])
    pace = np.sqrt(9.81 * robot.height)
    runs = [
        (robot, 5, (limits["high"][0], 0, 0), 0),
        (on_stairs, 12, (0.7 * walk, 0, 0), 0),
        *((robot, 4, (0.5 * walk, 0, 0), shove * pace) for shove in (0.4, 0.8, 1.2)),
    ]
    counts = Counter()
    for runner, seconds, goal, shove in runs:
        runner.reset()
        for step in runner.steps(seconds + 2):
            if step % 70 == 69:
                angle = rng.uniform(0, 2 * np.pi)
                direction = np.array([np.cos(angle), np.sin(angle)])
                runner.data.qvel[:2] += shove * direction / (3 if is_biped else 1)
            runner.step({"mode": "walk" if runner.data.time < seconds else "stand", "goal": goal})
            if runner.tilt > LEANING:
                counts["falls"] += 1
                break
            counts.update(["steps", *runner.driver.status])
    return dict(counts)


def wild_goal(robot):
    """Return whether it stays up when every axis of the goal is far too large."""
    robot.reset()
    for _ in robot.steps(5):
        robot.step({"mode": "walk", "goal": (30, 30, 30)})
    return "stays up" if robot.tilt < LEANING else "FALLS"


def spoilt_run(robot, command, steps, rng, share=SPOILT_SHARE):
    """Spoil one sensor in a hundredth of the samples: all of its numbers, or just one.

    After a fall, the robot begins again.
    """
    sensors = [name for name in robot.driver.inputs if name.startswith(("joint", "root", "imu"))]
    counts = Counter()

    def spoil(sample):
        name = rng.choice(sensors)
        values = np.array(sample[name], float).ravel()
        where = slice(None) if rng.random() < 0.5 else rng.integers(len(values))
        spike = rng.choice([-1, 1]) * 10 ** rng.uniform(0, 6)
        values[where] = rng.choice([np.nan, np.inf, 0.0, spike])
        return sample | {name: values}

    low, high = robot.model.actuator_ctrlrange.T
    if servos := robot.about.get("servos"):
        low = np.nan_to_num(np.array(servos["low"], float), nan=-np.inf) - servos["overshoot"]
        high = np.nan_to_num(np.array(servos["high"], float), nan=np.inf) + servos["overshoot"]
    robot.reset()
    for _ in range(steps):
        is_spoilt = rng.random() < share
        robot.step(command, spoil if is_spoilt else None)
        ctrl = robot.data.ctrl
        is_within = ((low - 1e-6 <= ctrl) & (ctrl <= high + 1e-6)).all()
        is_finite = np.isfinite(robot.driver.inputs["state"]).all()
        counts["unsound outputs"] += not (is_within and is_finite)
        counts["spoilt"] += is_spoilt
        counts["caught" if is_spoilt else "good but held"] += bool(robot.driver.status)
        counts["falls"] += robot.tilt > FALLEN
        if robot.tilt > FALLEN:
            robot.reset()
    return {key: int(count) for key, count in counts.items()}


def step_time(robot):
    """Return onnxruntime's median CPU time in ms: after the physics, and called again at once."""
    robot.reset()
    seconds = np.zeros((300, 2))
    for row in seconds:
        robot.step({"mode": "walk"})
        for call in range(2):
            start = time.thread_time()
            robot.driver.session.run(None, robot.driver.inputs)
            row[call] = time.thread_time() - start
    return np.median(1e3 * seconds, axis=0).round(3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="*", help="files for the shipped locomotion policy")
    parser.add_argument("--spoilt", nargs="*", default=[], help="names of those to get bad samples")
    parser.add_argument("--graph", help="a body for the shipped centipede policy, with bad samples")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for number, source in enumerate(map(Path, flags.robots)):
            rng = np.random.default_rng(flags.seed)
            out = Path(folder, f"{number}.onnx")
            robot = Robot(gnnpolicy.export("locomotion", source, out=out, inputs="mode"))
            is_biped = robot.about["fall_tilt"] < 60
            print(source.name, "with the IMU", robot.about["imu"]["inputs"])
            print("  healthy:", healthy_runs(robot, Robot(out, has_stairs=True), is_biped, rng))
            print("  ms a step:", step_time(robot))
            print("  wild goal:", wild_goal(robot))
            print("  tipped:", tip_over(robot), flush=True)
            if not is_biped:
                print("  belly:", lie_and_rise(robot), flush=True)
            if source.name in flags.spoilt:
                command = {"mode": "walk", "goal": (0.4, 0, 0.2)}
                print("  spoilt:", spoilt_run(robot, command, flags.steps, rng), flush=True)
        if flags.graph:
            robot = Robot(
                gnnpolicy.export("centipede", flags.graph, out=Path(folder, "graph.onnx"))
            )
            rng = np.random.default_rng(flags.seed)
            print(flags.graph, "spoilt:", spoilt_run(robot, {}, flags.steps, rng))
            print(flags.graph, "clean:", spoilt_run(robot, {}, flags.steps, rng, share=0))


if __name__ == "__main__":
    main()
