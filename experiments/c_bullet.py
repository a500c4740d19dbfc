"""A whole run from the compiled C file: rise, follow, stop, lie down, and be tipped over.

No hardware was used. PyBullet stands in for it, with latency and noisy sensors. It needs `cc` and
`pip install pybullet`.
"""

from pathlib import Path

import numpy as np
import pybullet
import record
from bullet_robot import DATA, STEP, Hardware, Robot
from compiled import CompiledRobot, build

import gnnpolicy
from gnnpolicy.training import walking_trial as trial

STILL = (0.0, 0.0, 0.0)
AT_REST = 0.1  # m/s


class Session:
    """The C controller on the PyBullet robot. Its methods report the robot's true motion."""

    def __init__(self, library, urdf, hardware, seed):
        self.controller = CompiledRobot(library)
        self.about = self.controller.about
        self.robot = Robot(urdf, self.about, hardware, seed)
        self._period = round(self.about["dt"] / STEP)
        self._ticks = 0

    @property
    def mode(self):
        number = self.controller.outputs["mode"]
        return next(name for name, value in self.about["modes"].items() if value == number)

    def ticks(self, seconds, mode, goal=STILL):
        """Ask for a mode and a goal, and yield after each step of the physics."""
        outputs = self.controller.outputs
        for _ in range(round(seconds / STEP)):
            if self._ticks % self._period == 0:
                asked = {"mode": self.about["modes"][mode], "goal": goal}
                self.controller.update(self.robot.measure() | asked)
                self.controller.step()
                # The drivers already hold the robot when the program starts.
                self.robot.send(outputs["ctrl"], outputs["kp"], outputs["kd"], not self._ticks)
            self.robot.advance(STEP)
            self._ticks += 1
            yield

    def motions(self, seconds, mode, goal=STILL):
        """Return vx, vy and the yaw rate along its heading at each control step, `[steps, 3]`."""
        rows = []
        for _ in self.ticks(seconds, mode, goal):
            if self._ticks % self._period == 0:
                _, attitude, velocity, spin = self.robot.root()
                along = complex(*velocity[:2]) * np.exp(-1j * attitude.as_euler("ZYX")[0])
                rows.append([along.real, along.imag, spin[2]])
        return np.array(rows)

    def change_posture(self, mode):
        """Ask for a mode for 5 s. Return the fastest joint's rad/s, and the trunk's height."""
        speeds = [np.abs(self.robot.encoders()[1]).max() for _ in self.ticks(5, mode)]
        return {"fastest joint": max(speeds), "height": self.robot.root()[0], "mode": self.mode}

    def follow(self, command):
        """Return the share of the command that it makes, once it has settled."""
        self.motions(trial.SETTLING, "walk", command)
        motion = self.motions(trial.SECONDS - trial.SETTLING, "walk", command).mean(axis=0)
        return float(motion @ command / (command @ command))

    def stop_from(self, speed):
        """Return the speed that it reached, and the seconds and metres until it stayed at rest."""
        reached = self.motions(3, "walk", (speed, 0, 0))[-50:, 0].mean()
        motions = self.motions(4, "stand")
        moving = np.flatnonzero(np.hypot(*motions[:, :2].T) > AT_REST)
        dt = self.about["dt"]
        return {
            "from": reached,
            "seconds": (moving.max(initial=-1) + 1) * dt,
            "metres": motions[:, 0].sum() * dt,
            "mode": self.mode,
        }

    def tip_over(self):
        """Roll it over. Return the seconds from `fall_tilt` until its drivers are limp."""
        tipped = None
        for _ in self.ticks(3, "walk"):
            _, attitude, velocity, _ = self.robot.root()
            if tipped is None and attitude.as_matrix()[2, 2] < np.cos(
                np.radians(self.about["fall_tilt"])
            ):
                tipped = self.robot.time
            if tipped is None:
                pybullet.resetBaseVelocity(self.robot.id, velocity, attitude.apply([3, 0, 0]))
            elif not self.controller.outputs["kp"].any():
                return self.robot.time + self.robot.hardware.latency - tipped
        return None


def whole_run(session, body):
    about = session.about
    can_lie = len(body.legs) > 2
    pose = np.array(about["home"]["joint_pos"])
    if can_lie:
        pose[session.robot.driven] = about["lying_pose"]
    session.robot.stand(pose, [1, 0, 0, 0])
    if can_lie:
        session.motions(1, "limp")
    entry = {"first height": session.robot.root()[0], "rise": session.change_posture("stand")}
    entry["shares"] = [session.follow(command) for command in trial.trial_commands(body)[:4]]
    entry["stop"] = session.stop_from((0.8 if can_lie else 0.4) * body.pace)
    if can_lie:
        entry["lie"] = session.change_posture("lie")
        entry["second rise"] = session.change_posture("stand")
    entry["seconds to limp"] = session.tip_over()
    return entry | {"last mode": session.mode}


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("robot", help="a1, aliengo, or a URDF whose root faces +x")
    parser.add_argument("--latency", type=float, default=20, help="in ms")
    flags = parser.parse_args(words)
    included = DATA / flags.robot / f"{flags.robot}.urdf"
    urdf = included if included.is_file() else Path(flags.robot)
    out = flags.runs / "c_bullet" / urdf.stem / "robot.c"
    library = build(gnnpolicy.export("locomotion", urdf, out=out, inputs="mode"))
    body = gnnpolicy.load_run("locomotion").policy.task_on(urdf).body
    hardware = Hardware(latency=flags.latency / 1e3, noise=1)
    pybullet.connect(pybullet.DIRECT)
    entries = {
        f"{urdf.stem}, {flags.latency:g} ms, seed {seed}": whole_run(
            Session(library, urdf, hardware, seed), body
        )
        for seed in flags.seeds
    }
    pybullet.disconnect()
    record.save(flags, "c_bullet", entries, also="pybullet")
    record.print_table(["trial", "measured"], entries.items())


if __name__ == "__main__":
    main()
