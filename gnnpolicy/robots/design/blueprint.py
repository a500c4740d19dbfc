"""`Blueprint`: a legged robot's topology, sizes and motors, and the links that follow from them.

All is in SI units, with x ahead and z up, and with every joint at 0. The masses are a model of a
plain build: bought motors in brackets, aluminium tubes as strong as those motors, and a trunk of
two plates that holds a computer and a battery.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import cos, pi, sin
from typing import Literal

import numpy as np
from mujoco import mjtGeom

from gnnpolicy.robots.design.bill import Bill, FittedMotor
from gnnpolicy.robots.generators.anatomy import Shape, X, Y, Z, ball, box, rod

Kind = Literal["mammal", "sprawled", "wheeled"]
Knees = Literal["back", "inward", "forward"]
JOINT_NAMES = {
    2: ("pitch", "knee"),
    3: ("roll", "pitch", "knee"),
    5: ("yaw", "roll", "pitch", "knee", "ankle"),
    6: ("yaw", "roll", "pitch", "knee", "ankle", "ankle_roll"),
}
"""Of a leg under the body, by their number. A wheel comes on top."""
SPRAWLED_JOINT_NAMES = {2: ("yaw", "pitch"), 3: ("yaw", "pitch", "knee")}

_MOTOR_DENSITY = 1750.0  # kg/m³, as are the next two
_ALUMINIUM_DENSITY = 2700.0
_PAYLOAD_DENSITY = 1000.0
_HOUSING_LENGTH = 1.1  # in its radii
_BRACKET_SHARE = 0.15  # of a motor's mass. A belt weighs as much again.
_ALLOWED_STRESS = 100e6  # Pa
_WALL = 0.1  # of a tube's radius
_FITTINGS = 2.0  # a bone's mass over its bare tube's
_THINNEST_BONE = 0.008  # its radius, in m
_COMPUTER_MASS = 0.5
_BATTERY_SHARE = 0.3  # of the motors' mass
_PLATE_DENSITY = 4.0  # kg/m², of both plates together
_SOLID_DENSITY = 600.0  # kg/m³, of a foot or a wheel taken as a solid
_PAYLOAD_SHAPE = np.array([2.0, 1.4, 1.0])
_FOOT_RADIUS = 0.05  # this and the next four are in leg lengths
_WHEEL_WIDTH = 0.06
_SOLE_HALF_SIZES = np.array([0.2, 0.08, 0.015])
_ANKLE_HEIGHT = 0.08
_COXA = 0.2
_FAN = 0.6  # rad, by which a sprawled robot's end legs point ahead or back
_RANGES = {"yaw": 0.8, "roll": 0.7, "pitch": 2.0, "ankle": 1.0, "ankle_roll": 0.5}
_KNEE_RANGE = (0.15, 2.7)


@dataclass
class Segment:
    """A rigid link, and the joint that carries it. Places are in the trunk's frame."""

    name: str
    parent: "Segment | None"
    anchor: np.ndarray
    axis: np.ndarray | None = None
    """None if it is fixed."""
    limits: tuple[float, float] | None = None
    """None for a wheel."""
    solids: list[Shape] = field(default_factory=list)
    housings: list[Shape] = field(default_factory=list)
    """These have mass and are seen, but do not collide."""


@dataclass(frozen=True)
class Blueprint:
    """All legs are alike."""

    legs: int
    kind: Kind
    joints: int
    """In a leg, without its wheel."""
    knees: Knees
    """Which way they point."""
    thigh: float
    shin: float
    hips_along: float
    """From one pair of hips to the next."""
    hips_across: float
    wheel_radius: float
    motors: Mapping[str, FittedMotor]
    """By the names of `joint_names`."""
    payload: float

    @property
    def bill(self) -> Bill:
        joints = joint_names(self.kind, self.joints)
        return {f"{leg}_{joint}": self.motors[joint] for leg in self._hips() for joint in joints}

    def segments(self) -> list[Segment]:
        """Return the trunk, any payload, and then each leg from its hip. Parents come first."""
        trunk = Segment("trunk", None, np.zeros(3), solids=[self._hull()])
        segments = [trunk]
        if self.payload:
            volume = self.payload / _PAYLOAD_DENSITY
            half_sizes = _PAYLOAD_SHAPE * (volume / _PAYLOAD_SHAPE.prod()) ** (1 / 3) / 2
            centre = (trunk.solids[0].size[2] + half_sizes[2]) * Z
            load = box(centre, half_sizes.tolist(), self.payload)
            segments.append(Segment("payload", trunk, centre, solids=[load]))
        for name, hip in self._hips().items():
            leg = _Leg(self, name, trunk)
            if self.kind == "sprawled":
                leg.sprawl(hip)
            else:
                leg.hang(hip)
            segments += leg.segments
        return segments

    def _hips(self) -> dict[str, np.ndarray]:
        """Return where each leg is mounted, by its name."""
        pairs = self.legs // 2
        middle = [f"middle{number}_" for number in range(1, pairs - 1)]
        rows = ["front_", *middle, "rear_"] if pairs > 1 else [""]
        return {
            f"{row}{side}": self.hips_along * ((pairs - 1) / 2 - index) * X + outward * Y
            for index, row in enumerate(rows)
            for side, outward in (("left", self.hips_across / 2), ("right", -self.hips_across / 2))
        }

    def _hull(self) -> Shape:
        radius = max(_housing_radius(fitted) for fitted in self.motors.values())
        length = max(self.hips_along * (self.legs // 2 - 1), 4 * radius)
        motors = sum(fitted.motor.mass for fitted in self.bill.values())
        rails = 2 * length * _bone_mass_per_metre(self.motors["pitch"])
        plates = _PLATE_DENSITY * length * self.hips_across
        mass = _COMPUTER_MASS + _BATTERY_SHARE * motors + rails + plates
        # It is narrower than the hips, so that the thighs pass it.
        return box(np.zeros(3), [length / 2, 0.35 * self.hips_across, radius], mass)


def joint_names(kind: Kind, joints: int) -> tuple[str, ...]:
    """Return those of a leg, from the hip."""
    if kind == "sprawled":
        return SPRAWLED_JOINT_NAMES[joints]
    return JOINT_NAMES[joints] + (("wheel",) if kind == "wheeled" else ())


class _Leg:
    """Adds one joint after another. A joint's motor is on the link before it."""

    def __init__(self, blueprint: Blueprint, name: str, trunk: Segment) -> None:
        self._blueprint = blueprint
        self._name = name
        self._last = trunk
        self._length = blueprint.thigh + blueprint.shin
        self.segments: list[Segment] = []

    def hang(self, mount: np.ndarray) -> None:
        """Build a leg that hangs straight down beside its hip."""
        blueprint = self._blueprint
        names = joint_names(blueprint.kind, blueprint.joints)
        outward = np.sign(mount[1]) * Y
        radius = _housing_radius(blueprint.motors["pitch"])
        if "yaw" in names:
            self._add_joint("yaw", mount, Z)
            mount = mount - 2 * radius * Z
        if "roll" in names:
            self._add_joint("roll", mount, X)
        hip = mount + _HOUSING_LENGTH * radius * outward
        knee = hip - blueprint.thigh * Z
        end = knee - blueprint.shin * Z
        self._add_joint("pitch", hip, Y)
        self._add_bone("knee", hip, knee)
        points_back = {"back": True, "forward": False, "inward": mount[0] >= 0}[blueprint.knees]
        opened, closed = _KNEE_RANGE
        limits = (-closed, -opened) if points_back else (opened, closed)
        # Its motor is at the hip, and drives it through a belt or a rod.
        self._add_joint("knee", knee, Y, limits, motor_place=hip + radius * outward)
        self._add_bone("knee", knee, end + _FOOT_RADIUS * self._length * Z)
        if "wheel" in names:
            self._add_wheel(end + _HOUSING_LENGTH * radius * outward)
        elif "ankle" in names:
            self._add_sole(end, "ankle_roll" in names)
        else:
            self._add_ball_foot(end)

    def sprawl(self, mount: np.ndarray) -> None:
        """Build a leg whose thigh lies level, and whose shin points down."""
        blueprint = self._blueprint
        fan = _FAN * np.sign(mount[0])
        outward = sin(fan) * X + np.sign(mount[1]) * cos(fan) * Y
        axis = np.cross(Z, outward)
        hip = mount + _COXA * self._length * outward
        knee = hip + blueprint.thigh * outward
        foot = knee - blueprint.shin * Z
        self._add_joint("yaw", mount, Z)
        self._add_bone("pitch", mount, hip)
        self._add_joint("pitch", hip, axis, (-1.2, 1.2))
        self._add_bone("pitch", hip, knee)
        if blueprint.joints == 3:
            self._add_joint("knee", knee, axis, (-1.3, 1.1))
        self._add_bone("pitch", knee, foot + _FOOT_RADIUS * self._length * Z)
        self._add_ball_foot(foot)

    def _add_joint(
        self,
        joint: str,
        anchor: np.ndarray,
        axis: np.ndarray,
        limits: tuple[float, float] | None = None,
        motor_place: np.ndarray | None = None,
    ) -> None:
        fitted = self._blueprint.motors[joint]
        radius = _housing_radius(fitted)
        mass = fitted.motor.mass * (1 + _BRACKET_SHARE * (1 + (fitted.gear != 1)))
        centre = anchor if motor_place is None else motor_place
        size = [radius, _HOUSING_LENGTH * radius / 2, 0]
        self._last.housings.append(Shape(mjtGeom.mjGEOM_CYLINDER, centre, size, mass, axis))
        if joint in _RANGES:
            limits = limits or (-_RANGES[joint], _RANGES[joint])
        self._last = Segment(f"{self._name}_{joint}", self._last, anchor, axis, limits)
        self.segments.append(self._last)

    def _add_bone(self, joint: str, start: np.ndarray, end: np.ndarray) -> None:
        """Add a tube that bears the peak torque of a joint's motor."""
        fitted = self._blueprint.motors[joint]
        mass = _bone_mass_per_metre(fitted) * float(np.linalg.norm(end - start))
        bone = rod(start, end, _bone_radius(fitted), mass, mjtGeom.mjGEOM_CYLINDER)
        self._last.solids.append(bone)

    def _add_ball_foot(self, centre: np.ndarray) -> None:
        radius = _FOOT_RADIUS * self._length
        self._last.solids.append(ball(centre, radius, _SOLID_DENSITY * 4 / 3 * pi * radius**3))

    def _add_wheel(self, hub: np.ndarray) -> None:
        self._add_joint("wheel", hub, Y)
        radius = self._blueprint.wheel_radius
        width = _WHEEL_WIDTH * self._length
        mass = _SOLID_DENSITY * pi * radius**2 * width
        wheel = Shape(mjtGeom.mjGEOM_CYLINDER, hub, [radius, width / 2, 0], mass, Y)
        self._last.solids.append(wheel)

    def _add_sole(self, ankle: np.ndarray, rolls: bool) -> None:
        self._add_joint("ankle", ankle, Y)
        # Without an ankle that rolls, a wide foot would stand on its edge.
        half_sizes = self._length * _SOLE_HALF_SIZES * [1, 1 if rolls else 0.3, 1]
        if rolls:
            self._add_joint("ankle_roll", ankle, X)
        centre = ankle + self._length * (0.04 * X - _ANKLE_HEIGHT * Z)
        mass = _SOLID_DENSITY * 8 * float(half_sizes.prod())
        self._last.solids.append(box(centre, half_sizes.tolist(), mass))


def _housing_radius(fitted: FittedMotor) -> float:
    return float((fitted.motor.mass / (_MOTOR_DENSITY * pi * _HOUSING_LENGTH)) ** (1 / 3))


def _bone_radius(fitted: FittedMotor) -> float:
    """A thin tube of radius r and wall t bears a bending moment of stress * pi r^2 t."""
    radius = (fitted.at_joint.peak_torque / (_ALLOWED_STRESS * pi * _WALL)) ** (1 / 3)
    return max(float(radius), _THINNEST_BONE)


def _bone_mass_per_metre(fitted: FittedMotor) -> float:
    return _FITTINGS * _ALUMINIUM_DENSITY * 2 * pi * _WALL * _bone_radius(fitted) ** 2
