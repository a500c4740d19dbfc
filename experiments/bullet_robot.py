"""A robot in PyBullet, which stands in for hardware: motor drivers, encoders, an IMU and a tether.

It needs `pip install pybullet`, and a connection: `pybullet.connect(pybullet.DIRECT)`. Nothing in
it comes from gnnpolicy or MuJoCo.
"""

from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pybullet
import pybullet_data
from scipy.spatial.transform import Rotation

STEP = 0.001  # seconds, of the physics and of the drivers' PD loops
DATA = Path(pybullet_data.getDataPath())
_ROPE_STRETCH = 0.01  # m, under the robot's weight
_ROPE_LENGTH = 1.0  # m


@dataclass(frozen=True)
class Hardware:
    """How the robot differs from its file.

    A wiring fault is in a driver, so it strikes the command and the encoder alike. The servo still
    tracks its target, and the wrong link moves, or moves the wrong way.
    """

    latency: float = 0.0
    """Seconds from `send` until the drivers have the command."""
    strength: float = 1.0
    """The share of the torque asked for that each motor gives."""
    joint_friction: float = 0.0
    """Dry friction in each joint, as a share of its motor's highest torque."""
    ground_friction: float | None = None
    payload: float = 0.0
    """Added to the root link, as a share of the robot's mass."""
    masses: float = 0.0
    """Each link's mass and inertia are off by up to this share."""
    rotors: bool = False
    """PyBullet has no rotor inertia, and without it a driver's damping makes a light link chatter.
    If true, each driven link has 1.5 x kd x `STEP` more inertia about every axis in its place."""
    noise: float = 0.0
    """At 1, deviations of 0.5 mrad and 0.05 rad/s on encoders, 3 mrad and 0.02 rad/s on the IMU."""
    swapped: tuple[tuple[str, str], ...] = ()
    """Pairs of joints whose drivers have each other's address."""
    reversed: tuple[str, ...] = ()
    zeros: dict[str, float] = field(default_factory=dict)
    """By joint, the rad by which its encoder reads too much."""
    imu: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The IMU's turn from the root link, as a rotation vector in degrees."""


SOUND = Hardware()


class Robot:
    """A URDF on a plane. `about` is an export's metadata, which gives the order of the joints."""

    def __init__(self, urdf, about, hardware=SOUND, seed=0):
        pybullet.resetSimulation()
        pybullet.setGravity(0, 0, -9.81)
        pybullet.setTimeStep(STEP)
        self.hardware = hardware
        self.floor = pybullet.loadURDF(str(DATA / "plane.urdf"))
        # Without the flag, PyBullet replaces the maker's inertias by those of the collision shapes.
        self.id = pybullet.loadURDF(str(urdf), flags=pybullet.URDF_USE_INERTIA_FROM_FILE)
        links = range(pybullet.getNumJoints(self.id))
        index = {pybullet.getJointInfo(self.id, link)[1].decode(): link for link in links}
        names = about["joints"]
        servos = about["servos"]
        self.joints = [index[name] for name in names]
        self.driven = [names.index(name) for name in servos["joint"]]

        wired_to = dict(hardware.swapped) | {second: first for first, second in hardware.swapped}
        wired_names = [wired_to.get(name, name) for name in names]
        self._wired = [index[name] for name in wired_names]
        self._signs = np.array([-1 if name in hardware.reversed else 1 for name in wired_names])
        self._zeros = np.array([hardware.zeros.get(name, 0.0) for name in wired_names])
        self._motors = [self._wired[place] for place in self.driven]
        limits = dict(zip(servos["joint"], servos["torque"], strict=True))
        self._limits = np.array([limits[wired_names[place]] or np.inf for place in self.driven])
        self._gains = np.array([servos["kp"], servos["kd"]])
        self._mount = Rotation.from_rotvec(hardware.imu, degrees=True)
        self._rng = np.random.default_rng(seed)
        self._command = np.zeros((3, len(self.driven)))  # targets, kp and kd: limp
        self._on_the_way = deque()
        self._steps = 0
        self._rope = None

        # Each joint begins with a brake, and each link with a drag that no air would give.
        brakes = [hardware.joint_friction * (limits.get(name) or 0) for name in names]
        self._apply(self.joints, pybullet.VELOCITY_CONTROL, brakes)
        pybullet.changeDynamics(self.id, -1, linearDamping=0, angularDamping=0)
        for link in [-1, *links] if hardware.ground_friction else []:
            pybullet.changeDynamics(self.id, link, lateralFriction=hardware.ground_friction)
        self._mass = self._change_masses([-1, *links])
        # PyBullet's base is the frame of the root's principal axes of inertia, not the root link.
        self._principal = Rotation.from_quat(pybullet.getDynamicsInfo(self.id, -1)[4])

    def _change_masses(self, links):
        """Give the links their errors and the root its payload. Return the whole mass."""
        hardware = self.hardware
        dynamics = [pybullet.getDynamicsInfo(self.id, link) for link in links]
        in_file = np.array([entry[0] for entry in dynamics])
        factors = 1 + hardware.masses * self._rng.uniform(-1, 1, len(links))
        masses = factors * in_file
        masses[0] += hardware.payload * in_file.sum()
        rotors = np.zeros(len(links))
        if hardware.rotors:
            rotors[[links.index(self.joints[place]) for place in self.driven]] = self._gains[1]
        for row in np.flatnonzero((masses != in_file) | (rotors > 0)):
            inertia = (
                factors[row] * np.array(dynamics[row][2]) + 1.5 * STEP * rotors[row]
            ).tolist()
            pybullet.changeDynamics(
                self.id, links[row], mass=masses[row], localInertiaDiagonal=inertia
            )
        return masses.sum()

    @property
    def time(self):
        return self._steps * STEP

    def stand(self, positions, attitude):
        """Put the true joints and the root so, at rest, with the lowest point on the floor."""
        for joint, position in zip(self.joints, positions, strict=True):
            pybullet.resetJointState(self.id, joint, position)
        turn = (Rotation.from_quat(attitude, scalar_first=True) * self._principal).as_quat()
        pybullet.resetBasePositionAndOrientation(self.id, [0, 0, 2], turn)
        gap = min(point[8] for point in pybullet.getClosestPoints(self.id, self.floor, 3))
        pybullet.resetBasePositionAndOrientation(self.id, [0, 0, 2 - gap], turn)

    def hang(self, lift, hook):
        """Raise the robot by `lift` m, on a rope that is tied `hook` m above the root's centre."""
        position, turn = pybullet.getBasePositionAndOrientation(self.id)
        position = np.add(position, [0, 0, lift])
        pybullet.resetBasePositionAndOrientation(self.id, position, turn)
        knot = Rotation.from_quat(turn).inv().apply([0, 0, hook])
        self._rope = (knot, np.add(position, [0, 0, hook + _ROPE_LENGTH]))

    def encoders(self):
        """Return the positions and the speeds that the drivers read, `[2, joints]`."""
        states = pybullet.getJointStates(self.id, self._wired)
        readings = np.array([state[:2] for state in states]).T * self._signs
        readings[0] += self._zeros
        return readings

    def root(self):
        """Return its true height and its link's attitude, and its two velocities in the world."""
        position, turn = pybullet.getBasePositionAndOrientation(self.id)
        attitude = Rotation.from_quat(turn) * self._principal.inv()
        return position[2], attitude, *map(np.array, pybullet.getBaseVelocity(self.id))

    def measure(self):
        """Return what the sensors report, by the names of an export's inputs."""
        position, speed = self.encoders()
        _, attitude, _, spin = self.root()
        imu = attitude * self._mount
        wobble = Rotation.from_rotvec(self._noise(0.003, 3))
        return {
            "joint_pos": position + self._noise(0.0005, len(position)),
            "joint_vel": speed + self._noise(0.05, len(speed)),
            "root_quat": (imu * wobble).as_quat(scalar_first=True),
            "root_gyro": imu.inv().apply(spin) + self._noise(0.02, 3),
        }

    def send(self, targets, kp=None, kd=None, at_once=False):
        """Send the drivers a command, in the order of the servos. The gains default to theirs."""
        gains = self._gains if kp is None else (kp, kd)
        delay = 0 if at_once else round(self.hardware.latency / STEP)
        self._on_the_way.append((self._steps + delay, np.array([targets, *gains], float)))

    def advance(self, seconds):
        """Run the drivers' PD loops and the physics."""
        for _ in range(round(seconds / STEP)):
            while self._on_the_way and self._on_the_way[0][0] <= self._steps:
                _, self._command = self._on_the_way.popleft()
            targets, kp, kd = self._command
            position, speed = self.encoders()[:, self.driven]
            self.step(kp * (targets - position) - kd * speed)

    def step(self, torques):
        """Take one physics step, with the torques that the drivers ask for at once."""
        scale = self.hardware.strength * self._signs[self.driven]
        given = scale * np.clip(torques, -self._limits, self._limits)
        self._apply(self._motors, pybullet.TORQUE_CONTROL, given.tolist())
        if self._rope:
            self._pull_rope()
        pybullet.stepSimulation()
        self._steps += 1

    def _pull_rope(self):
        """The rope is a damped spring that can only pull."""
        knot, anchor = self._rope
        position, turn = pybullet.getBasePositionAndOrientation(self.id)
        point = position + np.reshape(pybullet.getMatrixFromQuaternion(turn), (3, 3)) @ knot
        length = np.linalg.norm(anchor - point)
        if length > _ROPE_LENGTH:
            along = (anchor - point) / length
            rate = 9.81 / _ROPE_STRETCH
            closing = along @ pybullet.getBaseVelocity(self.id)[0]
            pull = self._mass * max(rate * (length - _ROPE_LENGTH) - rate**0.5 * closing, 0)
            pybullet.applyExternalForce(self.id, -1, pull * along, point, pybullet.WORLD_FRAME)

    def _apply(self, joints, mode, forces):
        pybullet.setJointMotorControlArray(self.id, joints, mode, forces=forces)

    def _noise(self, deviation, size):
        return self._rng.normal(0, self.hardware.noise * deviation, size)
