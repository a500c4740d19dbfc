"""NerveNet's five planar walkers, built from their published dimensions."""

from itertools import pairwise

import mujoco
import numpy as np
from mujoco import mjtIntegrator

from gnnpolicy.robots.generators.parts import (
    TRUNK_COLOUR,
    Attribute,
    add_capsule,
    add_motor,
    add_planar_root,
    new_spec,
)

Point = tuple[float, float]
"""x and z in the world, in metres."""

WALKERS = ("hopper", "halfhumanoid", "ostrich", "horse", "wolf")
_ROOT = (0.0, 1.25)
_HIP = 1.05  # its height in metres, as are the next two
_KNEE = 0.6
_ANKLE = 0.1
_REAR = (-0.5, _HIP)  # the ends of a four-legged walker's back
_FRONT = (0.5, _HIP)
_SOFT_CONTACT: dict[str, Attribute] = {  # the hopper's
    "condim": 1,
    "margin": 0.001,
    "solimp": [0.8, 0.8, 0.01, 0.5, 2],
    "conaffinity": 1,
}
_LEGS = {  # where each hip is along x
    "hopper": [0.0],
    "halfhumanoid": [0.0, 0.0],
    "ostrich": [0.0, 0.0],
    "horse": [0.5, -0.5],
    "wolf": [0.5, 0.5, -0.5, -0.5],
}


class _Builder:
    """Adds bodies, capsules and sites at points of the world's x-z plane."""

    def __init__(self, kind: str) -> None:
        self.is_hopper = kind == "hopper"
        floor = {} if self.is_hopper else {"friction": [0.7, 0.1, 0.1]}
        self.spec = new_spec(f"walker-{kind}", floor, timestep=0.002)
        self.spec.option.integrator = mjtIntegrator.mjINT_RK4
        self._origins: dict[str, Point] = {"world": (0.0, 0.0)}
        self.torso = self._add_body(self.spec.worldbody, "torso", _ROOT)
        add_planar_root(self.torso)

    def local(self, body: mujoco.MjsBody, point: Point) -> np.ndarray:
        """Return a point in a body's frame, `[3]`."""
        forward, up = np.subtract(point, self._origins[body.name])
        return np.array([forward, 0, up])

    def _add_body(self, parent: mujoco.MjsBody, name: str, origin: Point) -> mujoco.MjsBody:
        self._origins[name] = origin
        return parent.add_body(name=name, pos=self.local(parent, origin))

    def add_limb(
        self, parent: mujoco.MjsBody, name: str, pivot: Point, limits: tuple[float, float]
    ) -> mujoco.MjsBody:
        """Add a body on a hinge with a motor. The limits are in degrees."""
        limb = self._add_body(parent, name, pivot)
        rotor = (
            {"armature": 1, "damping": 1} if self.is_hopper else {"armature": 0.01, "damping": 0.1}
        )
        limb.add_joint(name=name, axis=[0, -1, 0], range=limits, **rotor)
        add_motor(self.spec, name, gear=200 if self.is_hopper else 100)
        return limb

    def add_capsules(
        self,
        body: mujoco.MjsBody,
        points: list[Point],
        radius: float,
        friction: float = 0.9,
        density: float = 1000,
    ) -> None:
        """Add a capsule from each point to the next."""
        attributes: dict[str, Attribute] = {"friction": [friction, 0.1, 0.1], "density": density}
        if self.is_hopper:
            attributes |= _SOFT_CONTACT
        if body.name == "torso":
            attributes["rgba"] = TRUNK_COLOUR
        for start, end in pairwise(points):
            add_capsule(body, self.local(body, start), self.local(body, end), radius, **attributes)

    def add_site(self, body: mujoco.MjsBody, name: str, point: Point) -> None:
        body.add_site(name=name, pos=self.local(body, point))


def walker(kind: str) -> mujoco.MjSpec:
    """Build a walker. Its sites mark the points that its task keeps off the floor."""
    builder = _Builder(kind)
    if kind == "horse":
        _add_horse_trunk(builder)
    elif kind == "wolf":
        _add_wolf_trunk(builder)
    elif kind == "ostrich":
        _add_ostrich_trunk(builder)
    else:
        builder.add_capsules(builder.torso, [(0, 1.45), (0, _HIP)], radius=0.05)
    for leg, hip_x in enumerate(_LEGS[kind]):
        _add_leg(builder, leg, hip_x)
    return builder.spec


def _add_back(builder: _Builder) -> None:
    builder.add_capsules(builder.torso, [_REAR, _FRONT], radius=0.046, friction=0.7, density=500)
    builder.add_site(builder.torso, "rear", _REAR)
    builder.add_site(builder.torso, "front", _FRONT)


def _add_horse_trunk(builder: _Builder) -> None:
    _add_back(builder)
    head = (0.5, 1.65)
    nose = (0.8, 1.46)
    neck = builder.add_limb(builder.torso, "neck", _FRONT, limits=(-50, 50))
    builder.add_capsules(neck, [_FRONT, head, nose], radius=0.046, friction=0.7, density=500)
    builder.add_site(neck, "head", head)


def _add_wolf_trunk(builder: _Builder) -> None:
    _add_back(builder)
    torso = builder.torso
    head = (0.7, 1.25)
    nose = (0.8, 1.15)
    builder.add_capsules(torso, [_FRONT, head, nose], radius=0.046, friction=0.7, density=500)
    across = np.array([0, 0.1, 0])
    for end in (_REAR, _FRONT):  # its pelvis and shoulders, which lie across the plane
        centre = builder.local(torso, end)
        add_capsule(torso, centre - across, centre + across, 0.046, density=500, rgba=TRUNK_COLOUR)


def _add_ostrich_trunk(builder: _Builder) -> None:
    rump = (-0.2, 1.0)
    chest = (0.1, 1.1)
    head = (0.2, 1.55)
    beak = (0.3, 1.45)
    builder.add_capsules(builder.torso, [rump, chest], radius=0.05, density=300)
    tail = builder.add_limb(builder.torso, "tail", rump, limits=(-50, 50))
    builder.add_capsules(tail, [rump, (-0.5, 1.0)], radius=0.05, density=500)
    neck = builder.add_limb(builder.torso, "neck", chest, limits=(-50, 50))
    builder.add_capsules(neck, [chest, head, beak], radius=0.05, density=200)
    builder.add_site(neck, "head", head)


def _add_leg(builder: _Builder, leg: int, hip_x: float) -> None:
    hip = (hip_x, _HIP)
    knee = (hip_x, _KNEE)
    ankle = (hip_x, _ANKLE)
    heel = (hip_x - 0.13, _ANKLE)
    toe = (hip_x + 0.26, _ANKLE)
    thigh = builder.add_limb(builder.torso, f"thigh_{leg}", hip, limits=(-50, 50))
    builder.add_capsules(thigh, [hip, knee], radius=0.05)
    shin = builder.add_limb(thigh, f"shin_{leg}", knee, limits=(-150, 0))
    builder.add_capsules(shin, [knee, ankle], radius=0.04)
    foot = builder.add_limb(shin, f"foot_{leg}", ankle, limits=(-45, 45))
    builder.add_capsules(foot, [heel, toe], radius=0.06, friction=2.0)
