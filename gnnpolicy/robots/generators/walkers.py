"""NerveNet's five planar walkers, built from their published dimensions."""

from itertools import pairwise

import mujoco
import numpy as np
from mujoco import mjtIntegrator

from gnnpolicy.robots.generators.parts import (
    TRUNK_COLOUR,
    add_capsule,
    add_motor,
    add_planar_root,
    new_spec,
)

Point = tuple[float, float]
"""x and z in the world, in metres."""

WALKERS = ("hopper", "halfhumanoid", "ostrich", "horse", "wolf")
_ROOT = (0.0, 1.25)
_HIP, _KNEE, _ANKLE = 1.05, 0.6, 0.1
_LEGS = {  # where each hip is along x
    "hopper": [0.0],
    "halfhumanoid": [0.0, 0.0],
    "ostrich": [0.0, 0.0],
    "horse": [0.5, -0.5],
    "wolf": [0.5, 0.5, -0.5, -0.5],
}


def walker(kind: str) -> mujoco.MjSpec:
    """Build a walker. Its sites mark the points that its task keeps off the floor."""
    hopper, on_all_fours = kind == "hopper", kind in ("horse", "wolf")
    spec = new_spec(f"walker-{kind}", {} if hopper else {"friction": [0.7, 0.1, 0.1]}, 0.002)
    spec.option.integrator = mjtIntegrator.mjINT_RK4
    soft = {"condim": 1, "margin": 0.001, "solimp": [0.8, 0.8, 0.01, 0.5, 2], "conaffinity": 1}
    origins: dict[str, Point] = {"world": (0.0, 0.0)}

    def local(body: mujoco.MjsBody, point: Point) -> np.ndarray:
        x, z = np.subtract(point, origins[body.name])
        return np.array([x, 0, z])

    def add_body(parent: mujoco.MjsBody, name: str, at: Point) -> mujoco.MjsBody:
        origins[name] = at
        return parent.add_body(name=name, pos=local(parent, at))

    def add_limb(parent: mujoco.MjsBody, name: str, at: Point, ends: Point) -> mujoco.MjsBody:
        limb = add_body(parent, name, at)
        loose = {"armature": 1, "damping": 1} if hopper else {"armature": 0.01, "damping": 0.1}
        limb.add_joint(name=name, axis=[0, -1, 0], range=ends, **loose)
        add_motor(spec, name, 200 if hopper else 100)
        return limb

    def draw(
        body: mujoco.MjsBody,
        radius: float,
        *points: Point,
        friction: float = 0.9,
        density: float = 1000,
    ) -> None:
        look = (soft if hopper else {}) | ({"rgba": TRUNK_COLOUR} if body.name == "torso" else {})
        for start, end in pairwise(points):
            ends = local(body, start), local(body, end)
            add_capsule(body, *ends, radius, friction=[friction, 0.1, 0.1], density=density, **look)

    torso = add_body(spec.worldbody, "torso", _ROOT)
    add_planar_root(torso)
    if on_all_fours:
        draw(torso, 0.046, (-0.5, _HIP), (0.5, _HIP), friction=0.7, density=500)
        for name, x in (("rear", -0.5), ("front", 0.5)):
            torso.add_site(name=name, pos=local(torso, (x, _HIP)))
    elif kind == "ostrich":
        draw(torso, 0.05, (-0.2, 1.0), (0.1, 1.1), density=300)
        draw(
            add_limb(torso, "tail", (-0.2, 1.0), (-50, 50)),
            0.05,
            (-0.2, 1.0),
            (-0.5, 1.0),
            density=500,
        )
        neck = add_limb(torso, "neck", (0.1, 1.1), (-50, 50))
        draw(neck, 0.05, (0.1, 1.1), (0.2, 1.55), (0.3, 1.45), density=200)
        neck.add_site(name="head", pos=local(neck, (0.2, 1.55)))
    else:
        draw(torso, 0.05, (0, 1.45), (0, _HIP))
    if kind == "horse":
        neck = add_limb(torso, "neck", (0.5, _HIP), (-50, 50))
        draw(neck, 0.046, (0.5, _HIP), (0.5, 1.65), (0.8, 1.46), friction=0.7, density=500)
        neck.add_site(name="head", pos=local(neck, (0.5, 1.65)))
    if kind == "wolf":
        draw(torso, 0.046, (0.5, _HIP), (0.7, 1.25), (0.8, 1.15), friction=0.7, density=500)
        for x in (-0.5, 0.5):  # its shoulders and pelvis, which lie across the plane
            centre, half = local(torso, (x, _HIP)), np.array([0, 0.1, 0])
            add_capsule(torso, centre - half, centre + half, 0.046, density=500, rgba=TRUNK_COLOUR)
    for leg, x in enumerate(_LEGS[kind]):
        thigh = add_limb(torso, f"thigh_{leg}", (x, _HIP), (-50, 50))
        draw(thigh, 0.05, (x, _HIP), (x, _KNEE))
        shin = add_limb(thigh, f"shin_{leg}", (x, _KNEE), (-150, 0))
        draw(shin, 0.04, (x, _KNEE), (x, _ANKLE))
        foot = add_limb(shin, f"foot_{leg}", (x, _ANKLE), (-45, 45))
        draw(foot, 0.06, (x - 0.13, _ANKLE), (x + 0.26, _ANKLE), friction=2.0)
    return spec
