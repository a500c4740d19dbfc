"""A legged robot as plain data, and the statics of its stance.

Everything is given as the robot stands, with x ahead and z up, and in Froude units: its standing
leg length, its mass and gravity are all 1.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from mujoco import mjtGeom

X, Y, Z = np.eye(3)
Role = Literal["hip", "knee", "ankle", "arm", "wheel"]


@dataclass
class Shape:
    """A solid of even density. `size` is MuJoCo's, and `axis` is where its own z points."""

    kind: mjtGeom
    centre: np.ndarray
    size: list[float]
    mass: float
    axis: np.ndarray | None = None


@dataclass
class Link:
    """A hinge and the shapes that it moves. At an angle of 0, a limb hangs straight down."""

    role: Role
    anchor: np.ndarray
    axis: np.ndarray
    angle: float
    """As the robot stands, in radians."""
    limits: tuple[float, float]
    """Both are 0 for a wheel."""
    shapes: list[Shape]


@dataclass
class Limb:
    """A chain of links. A leg has a foot, which is the last shape of its last link."""

    links: list[Link]
    sole: np.ndarray | None = None
    """Where the floor's force acts on a leg."""
    dead: bool = False
    """Whether its motors have no power."""


@dataclass
class Anatomy:
    """A trunk with legs. Its arms are on its waist, if it has one."""

    trunk: list[Shape]
    ballast: Shape
    """The heavy shape, of the trunk or above the waist, that may be moved to balance the robot."""
    legs: list[Limb]
    arms: list[Limb] = field(default_factory=list)
    waist: Link | None = None

    def shapes(self) -> list[Shape]:
        """Return every shape of the robot."""
        links = [link for limb in self.legs + self.arms for link in limb.links]
        if self.waist:
            links.append(self.waist)
        return self.trunk + [shape for link in links for shape in link.shapes]

    def centre_of_mass(self) -> np.ndarray:
        """Return the sum of mass times place, `[3]`: the centre, once the whole mass is 1."""
        shapes = self.shapes()
        return np.array([shape.mass for shape in shapes]) @ [shape.centre for shape in shapes]


def rod(
    start: np.ndarray,
    end: np.ndarray,
    radius: float,
    mass: float,
    kind: mjtGeom = mjtGeom.mjGEOM_CAPSULE,
) -> Shape:
    """Return a bone between two points."""
    length = float(np.linalg.norm(end - start))
    return Shape(kind, (start + end) / 2, [radius, length / 2, 0], mass, (end - start) / length)


def drum(centre: np.ndarray, axis: np.ndarray, radius: float, mass: float) -> Shape:
    """Return a motor's housing."""
    return Shape(mjtGeom.mjGEOM_CYLINDER, centre, [radius, 0.8 * radius, 0], mass, axis)


def ball(centre: np.ndarray, radius: float, mass: float) -> Shape:
    return Shape(mjtGeom.mjGEOM_SPHERE, centre, [radius, 0, 0], mass)


def box(centre: np.ndarray, half_sizes: list[float], mass: float) -> Shape:
    return Shape(mjtGeom.mjGEOM_BOX, centre, half_sizes, mass)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw evenly on a logarithmic scale."""
    return float(low * (high / low) ** rng.random())


def balance(anatomy: Anatomy, over: np.ndarray) -> None:
    """Give the ballast the mass that is left, and move it until the robot is over a point."""
    ballast = anatomy.ballast
    ballast.mass += 1 - sum(shape.mass for shape in anatomy.shapes())
    ballast.centre = ballast.centre + (over - anatomy.centre_of_mass()) * (X + Y) / ballast.mass


def foot_loads(anatomy: Anatomy) -> np.ndarray:
    """Return the most even upward forces that carry the robot, `[legs]`. A dead leg has none."""
    alive = np.array([not leg.dead for leg in anatomy.legs])
    levers = np.array([leg.sole for leg in anatomy.legs]) - anatomy.centre_of_mass()
    # The forces sum to the weight, 1, and have no moment about the centre of mass.
    force_and_moments = np.array([np.ones(len(levers)), levers[:, 0], levers[:, 1]])
    force_and_moments[:, ~alive] *= 0
    return np.linalg.lstsq(force_and_moments, [1, 0, 0], rcond=1e-9)[0]


def holding_torques(limb: Limb, load: float = 0.0) -> list[float]:
    """Return the torque that each joint needs to carry its links, with a load under the foot."""
    # All forces are vertical, so their sum and the sum of force times place say everything.
    force = load
    moment = np.zeros(3) if limb.sole is None else load * limb.sole
    torques = []
    for link in reversed(limb.links):
        for shape in link.shapes:
            force -= shape.mass
            moment = moment - shape.mass * shape.centre
        moment_x, moment_y, _ = moment - force * link.anchor  # about the joint
        torques.append(float(moment_x * link.axis[1] - moment_y * link.axis[0]))
    return torques[::-1]
