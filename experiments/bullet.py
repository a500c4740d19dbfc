"""The walking trial in PyBullet: the maker's unedited URDF, driven from the ONNX file alone.

It needs `pip install pybullet`. Nothing that moves the robot comes from gnnpolicy or MuJoCo: the
policy runs in docs/drive.py, and its targets go to a PD loop that gives torques.
"""

import runpy
from collections import deque
from pathlib import Path

import numpy as np
import pybullet
import pybullet_data
import record
from scipy.spatial.transform import Rotation

import gnnpolicy
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.runs.policy import Policy
from gnnpolicy.training import walking_trial as trial

STEP = 0.001  # seconds, of the physics and of the PD loop
DATA = Path(pybullet_data.getDataPath())
drive = runpy.run_path(str(record.HERE.parent / "docs" / "drive.py"))


class Robot:
    """A URDF on a plane, with encoders, an IMU and torque motors."""

    def __init__(self, urdf, about, friction=None):
        pybullet.resetSimulation()
        pybullet.setGravity(0, 0, -9.81)
        pybullet.setTimeStep(STEP)
        self.floor = pybullet.loadURDF(str(DATA / "plane.urdf"))
        # Without the flag, PyBullet replaces the maker's inertias by those of the collision shapes.
        self.id = pybullet.loadURDF(str(urdf), flags=pybullet.URDF_USE_INERTIA_FROM_FILE)
        links = range(pybullet.getNumJoints(self.id))
        index = {pybullet.getJointInfo(self.id, i)[1].decode(): i for i in links}
        self.joints = [index[name] for name in about["joints"]]
        self.driven = [about["joints"].index(name) for name in about["servos"]["joint"]]
        self.motors = [self.joints[i] for i in self.driven]
        # Each joint begins with a brake, and each link with a drag that no air would give.
        self._command(self.joints, pybullet.VELOCITY_CONTROL, np.zeros(len(self.joints)))
        pybullet.changeDynamics(self.id, -1, linearDamping=0, angularDamping=0)
        for link in [-1, *links] if friction else []:
            pybullet.changeDynamics(self.id, link, lateralFriction=friction)
        # PyBullet's base is the frame of the root's principal axes of inertia, not the root link.
        self._principal = Rotation.from_quat(pybullet.getDynamicsInfo(self.id, -1)[4])

    def _command(self, joints, mode, forces):
        pybullet.setJointMotorControlArray(self.id, joints, mode, forces=forces.tolist())

    def stand(self, positions, attitude):
        """Put the joints and the root so, at rest, with the lowest foot on the floor."""
        for joint, position in zip(self.joints, positions, strict=True):
            pybullet.resetJointState(self.id, joint, position)
        turn = (Rotation.from_quat(attitude, scalar_first=True) * self._principal).as_quat()
        pybullet.resetBasePositionAndOrientation(self.id, [0, 0, 2], turn)
        gap = min(point[8] for point in pybullet.getClosestPoints(self.id, self.floor, 3))
        pybullet.resetBasePositionAndOrientation(self.id, [0, 0, 2 - gap], turn)

    def encoders(self):
        return np.array([state[:2] for state in pybullet.getJointStates(self.id, self.joints)]).T

    def root(self):
        """Return its height and its link's attitude, and its two velocities in the world."""
        position, turn = pybullet.getBasePositionAndOrientation(self.id)
        attitude = Rotation.from_quat(turn) * self._principal.inv()
        return position[2], attitude, *map(np.array, pybullet.getBaseVelocity(self.id))

    def measure(self):
        (position, speed), (_, attitude, _, spin) = self.encoders(), self.root()
        return {
            "joint_pos": position,
            "joint_vel": speed,
            "root_quat": attitude.as_quat(scalar_first=True),
            "root_gyro": attitude.inv().apply(spin),
        }

    def step(self, torques):
        self._command(self.motors, pybullet.TORQUE_CONTROL, torques)
        pybullet.stepSimulation()


def follow(robot, driver, command, latency, seconds, rng):
    """Return whether it fell, and its mean motion in its own heading once it has settled."""
    about, motions = driver.about, []
    home, every = about["home"], round(about["dt"] / STEP)
    robot.stand(home["joint_pos"] + rng.uniform(-0.02, 0.02, len(robot.joints)), home["root_quat"])
    standing, upright, *_ = robot.root()
    on_the_way = deque([np.array(about["mujoco"]["home"]["ctrl"])] * round(latency / STEP))
    for step in range(round(seconds / STEP)):
        if step % every == 0:
            targets = driver.act(robot.measure() | {"goal": command})
        on_the_way.append(targets)
        position, speed = robot.encoders()[:, robot.driven]
        robot.step(driver.torques(on_the_way.popleft(), position, speed))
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
        driver = drive["Driver"](file)
        robot = Robot(urdf, driver.about, friction)
        rows.append(follow(robot, driver, command, latency, seconds, rng))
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
