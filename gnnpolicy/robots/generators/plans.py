"""Body plans, and random robots of each, in the units of `anatomy`."""

from dataclasses import dataclass

import numpy as np

from gnnpolicy.robots.generators import limbs
from gnnpolicy.robots.generators.anatomy import Anatomy, Link, X, Y, Z, balance, ball, box, rod


@dataclass(frozen=True)
class Plan:
    """What robots must have in common to share a `mujoco.batch.Batch`."""

    name: str
    legs: int
    joints: int
    """In each leg."""
    sprawled: float = 0.0
    """The share of its robots whose legs stand out to the side."""
    arms: int = 0
    payload: bool = False
    rough: bool = False
    """Whether a slope and unequal legs imitate rough ground, which is slow to simulate."""


def draw_anatomy(rng: np.random.Generator, plan: Plan) -> Anatomy:
    """Return a random robot of a plan, with its centre of mass amid its feet."""
    return _biped(rng, plan) if plan.legs == 2 else _many_legged(rng, plan)


def _many_legged(rng: np.random.Generator, plan: Plan) -> Anatomy:
    draw, pairs = rng.uniform, (plan.legs + 1) // 2
    cargo = draw(0.1, 0.2) if plan.arms else 0.0
    if plan.payload:
        cargo = draw(0.15, 0.4) if rng.random() < 0.5 else draw(0.01, 0.06)
    leg_mass = draw(0.15, 0.6) * (1 - cargo) / (2 * pairs)
    kind: limbs.SprawledLegs | limbs.MammalLegs
    if rng.random() < plan.sprawled:
        kind = limbs.SprawledLegs(rng, plan.joints, leg_mass)
        length, width, bulge = draw(0.18, 0.4) * pairs, draw(0.25, 0.65), draw(0, 0.3)
    else:
        kind = limbs.MammalLegs(rng, plan.joints, leg_mass)
        # A short trunk pitches most easily, so it is drawn most often.
        length = (0.2 + 0.25 * rng.random() ** (2.5 if pairs == 2 else 1)) * pairs
        width, bulge = draw(0.12, 0.45), 0.0
        # With feet any closer, it would roll over: on soft servos, or toward a leg that it lacks.
        track = 0.3 + 0.3 * cargo if pairs == 2 else 0.5
        width = max(width, track - kind.outward)
    legs = []
    for side in (1, -1):
        for along in np.linspace(1, -1, pairs):
            mount = along * length * X + side * (width + bulge * (1 - along**2)) * Y
            legs.append(kind.build(mount, along, side))
    if plan.rough:
        for leg in legs:
            limbs.lengthen(leg, draw(0, 0.03))
    middle = np.mean(np.array([leg.sole for leg in legs]), axis=0)
    if plan.legs % 2:  # always a right leg, so that all robots of the plan have one graph
        del legs[pairs + rng.integers(len(legs)) % pairs]
    if plan.legs >= 6 and rng.random() < 1 / 6:
        legs[rng.integers(len(legs))].dead = True
    if isinstance(kind, limbs.MammalLegs):  # too narrow to stand with all its weight near a gap
        middle = np.mean(np.array([leg.sole for leg in legs if not leg.dead]), axis=0)

    size = [length * draw(0.9, 1.3), width + bulge / 2, draw(0.1, 0.22)]
    hull = box(draw(-0.03, 0.12) * Z, size, 0)
    back = hull.centre + size[2] * Z
    head = box(back + size[0] * X - 0.05 * Z, [0.12, 0.6 * width, 0.07], 0.01)
    anatomy = Anatomy([hull, head], hull, legs)
    if plan.payload:
        height = 0.04 + cargo * draw(0.3, 0.8)
        place = back + draw(-0.2, 0.2) * length * X + height * Z
        anatomy.trunk.append(box(place, [0.5 * length, 0.9 * width, height], cargo))
    if plan.arms:
        base = back + draw(0, 0.5) * length * X
        anatomy.arms.append(limbs.folded_arm(base, draw(1.2, 2), draw(0.15, 0.9), cargo))
    balance(anatomy, middle + draw(-0.04, 0.04) * X + draw(-0.015, 0.015) * Y)
    return anatomy


def _biped(rng: np.random.Generator, plan: Plan) -> Anatomy:
    draw = rng.uniform
    kind = limbs.BipedLegs(rng, plan.joints, draw(0.28, 0.55 if plan.arms else 0.6) / 2)
    width = max(draw(0.1, 0.26), 1.1 * kind.foot[1])
    legs = [kind.build(side * width * Y, side) for side in (1, -1)]
    top = legs[0].links[0].anchor[2] + 0.05
    pelvis = rod(top * Z - width * Y, top * Z + width * Y, 0.09, 0.06)
    # From a pair of legs with a box on top to a humanoid with a tall and heavy chest.
    height = draw(0.25, 0.42) if plan.arms else draw(0.12, 0.48)
    size = [draw(0.1, 0.2), width + draw(0, 0.1), height]
    chest = box((top + 0.05 + height) * Z, size, 0)
    neck = chest.centre + height * Z
    head = ball(neck + 0.11 * Z, 0.13, draw(0.005, 0.06))
    anatomy = Anatomy([pelvis], chest, legs)
    if plan.arms:
        anatomy.waist = Link("hip", top * Z, Z, 0, (-1.5, 1.5), [chest, head])
        length, elbow_angle, mass = draw(0.6, 1.0), draw(-1.5, -0.1), draw(0.035, 0.09)
        for side in (1, -1):
            shoulder = neck - 0.08 * Z + side * (size[1] + 0.08) * Y
            anatomy.arms.append(limbs.hanging_arm(shoulder, length, elbow_angle, mass))
    else:
        anatomy.trunk += [chest, head]
    balance(anatomy, np.mean(np.array([leg.sole for leg in legs]), axis=0))
    return anatomy
