"""Body plans, and random robots of each, in the units of `anatomy`.

A seed always gives the same robot, so the order of the random draws must never change.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnnpolicy.robots.generators import limbs
from gnnpolicy.robots.generators.anatomy import (
    Anatomy,
    Limb,
    Link,
    X,
    Y,
    Z,
    balance,
    ball,
    box,
    rod,
)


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
    wheels: bool = False
    """Whether each leg ends in one, after its `joints`."""
    canted: bool = False
    """Whether a biped's hips have strongly slanted axes."""
    top_heavy: bool = False
    """Whether a biped has light legs, a tall and heavy chest, and weak ankles."""
    hobby: bool = False
    """Whether its servos are always slow and stiff, as those of small kits are."""


def draw_anatomy(rng: np.random.Generator, plan: Plan) -> Anatomy:
    """Return a random robot of a plan, with its centre of mass amid its feet."""
    if plan.legs > 2:
        return _many_legged(rng, plan)
    return _biped_on_point_feet(rng, plan) if plan.joints == 3 else _biped(rng, plan)


@dataclass(frozen=True)
class _Outline:
    """Where a trunk carries its legs, seen from above."""

    half_length: float
    half_width: float
    """At its ends."""
    bulge: float
    """How much further out the legs in its middle are."""


def _many_legged(rng: np.random.Generator, plan: Plan) -> Anatomy:
    pairs = (plan.legs + 1) // 2
    cargo_mass = _draw_cargo_mass(rng, plan)
    leg_mass = rng.uniform(0.15, 0.5 if plan.wheels else 0.6) * (1 - cargo_mass) / (2 * pairs)
    kind: limbs.SprawledLegs | limbs.MammalLegs
    if rng.random() < plan.sprawled:
        kind = limbs.SprawledLegs(rng, plan.joints, leg_mass)
        outline = _Outline(
            half_length=rng.uniform(0.18, 0.4) * pairs,
            half_width=rng.uniform(0.25, 0.65),
            bulge=rng.uniform(0, 0.3),
        )
    else:
        kind = limbs.MammalLegs(rng, plan.joints, leg_mass)
        outline = _draw_mammal_outline(rng, pairs, cargo_mass, kind.outward)

    legs = []
    for side in (1, -1):
        for along in np.linspace(1, -1, pairs):
            half_width = outline.half_width + outline.bulge * (1 - along**2)
            mount = along * outline.half_length * X + side * half_width * Y
            legs.append(kind.build(mount, along, side))
    if plan.wheels:
        limbs.put_on_wheels(rng, legs)
    if plan.rough:
        for leg in legs:
            limbs.lengthen(leg, rng.uniform(0, 0.03))
    support_centre = _mean_sole(legs)
    if plan.legs % 2:  # always a right leg, so that all robots of the plan have one graph
        del legs[pairs + rng.integers(len(legs)) % pairs]
    if plan.legs >= 6 and rng.random() < 1 / 6:
        legs[rng.integers(len(legs))].dead = True
    if isinstance(kind, limbs.MammalLegs):  # too narrow to stand with all its weight near a gap
        support_centre = _mean_sole([leg for leg in legs if not leg.dead])

    anatomy = _with_trunk(rng, plan, legs, outline, cargo_mass)
    balance(anatomy, support_centre + rng.uniform(-0.04, 0.04) * X + rng.uniform(-0.015, 0.015) * Y)
    return anatomy


def _draw_cargo_mass(rng: np.random.Generator, plan: Plan) -> float:
    """Return the share of a robot's mass that is a payload or an arm on its back."""
    mass = rng.uniform(0.1, 0.2) if plan.arms else 0.0
    if plan.payload:
        is_heavy = rng.random() < 0.5
        mass = rng.uniform(0.15, 0.4) if is_heavy else rng.uniform(0.01, 0.06)
    return mass


def _draw_mammal_outline(
    rng: np.random.Generator, pairs: int, cargo_mass: float, hip_outward: float
) -> _Outline:
    # A quadruped with a short trunk pitches most easily, so the exponent draws it most often.
    exponent = 2.5 if pairs == 2 else 1
    half_length = (0.2 + 0.25 * rng.random() ** exponent) * pairs
    # With feet any closer, it would roll over: on soft servos, or toward a leg that it lacks.
    min_half_track = 0.3 + 0.3 * cargo_mass if pairs == 2 else 0.5
    half_width = max(rng.uniform(0.12, 0.45), min_half_track - hip_outward)
    return _Outline(half_length, half_width, bulge=0.0)


def _with_trunk(
    rng: np.random.Generator, plan: Plan, legs: list[Limb], outline: _Outline, cargo_mass: float
) -> Anatomy:
    """Return legs under a box with a head, and with the plan's payload or arm on its back."""
    half_length = outline.half_length * rng.uniform(0.9, 1.3)
    half_width = outline.half_width + outline.bulge / 2
    half_height = rng.uniform(0.1, 0.22)
    hull = box(rng.uniform(-0.03, 0.12) * Z, [half_length, half_width, half_height], mass=0)
    back = hull.centre + half_height * Z
    head = box(back + half_length * X - 0.05 * Z, [0.12, 0.6 * outline.half_width, 0.07], mass=0.01)
    anatomy = Anatomy(trunk=[hull, head], ballast=hull, legs=legs)
    if plan.payload:
        load_half_height = 0.04 + cargo_mass * rng.uniform(0.3, 0.8)
        centre = back + rng.uniform(-0.2, 0.2) * outline.half_length * X + load_half_height * Z
        half_sizes = [0.5 * outline.half_length, 0.9 * outline.half_width, load_half_height]
        anatomy.trunk.append(box(centre, half_sizes, cargo_mass))
    if plan.arms:
        arm = limbs.folded_arm(
            base=back + rng.uniform(0, 0.5) * outline.half_length * X,
            length=rng.uniform(1.2, 2),
            raised=rng.uniform(0.15, 0.9),
            mass=cargo_mass,
        )
        anatomy.arms.append(arm)
    return anatomy


class _Physique(NamedTuple):
    """The ranges in which a kind of biped differs from another."""

    max_legs_mass: float
    foot_scale: float
    chest_half_depths: tuple[float, float]
    shoulder_overhangs: tuple[float, float]
    """How much further out than a hip the chest reaches."""
    head_radius: float
    head_masses: tuple[float, float]


_SLENDER = _Physique(
    max_legs_mass=0.6,
    foot_scale=1.0,
    chest_half_depths=(0.1, 0.2),
    shoulder_overhangs=(0, 0.1),
    head_radius=0.13,
    head_masses=(0.005, 0.06),
)
_STOCKY = _Physique(
    max_legs_mass=0.5,
    foot_scale=1.3,
    chest_half_depths=(0.18, 0.32),
    shoulder_overhangs=(0.1, 0.3),
    head_radius=0.24,
    head_masses=(0.05, 0.15),
)
"""As small humanoids are, whose motors, batteries and cameras do not shrink with their legs."""
_STOCKY_CHANCE = 0.3
_TOP_HEAVY_LEGS = (0.2, 0.45)  # their share of the mass
_TOP_HEAVY_CHESTS = (0.3, 0.55)  # half of their height


def _biped(rng: np.random.Generator, plan: Plan) -> Anatomy:
    stocky_chance = 2 * _STOCKY_CHANCE if plan.top_heavy or plan.hobby else _STOCKY_CHANCE
    physique = _STOCKY if rng.random() < stocky_chance else _SLENDER
    legs_masses = (0.28, physique.max_legs_mass - (0.05 if plan.arms else 0))
    leg_mass = rng.uniform(*(_TOP_HEAVY_LEGS if plan.top_heavy else legs_masses)) / 2
    kind = limbs.BipedLegs(rng, plan.joints, leg_mass, physique.foot_scale)
    if plan.canted:
        kind.cant(rng)
    hip_offset = max(rng.uniform(0.1, 0.26), 1.1 * kind.foot_half_width)  # so that feet stay apart
    legs = [kind.build(side * hip_offset * Y, side) for side in (1, -1)]
    pelvis_height = legs[0].links[0].anchor[2] + 0.05
    waist = pelvis_height * Z
    pelvis = rod(waist - hip_offset * Y, waist + hip_offset * Y, radius=0.09, mass=0.06)

    # From a pair of legs with a box on top to a humanoid with a tall and heavy chest.
    half_heights = (0.25, 0.42) if plan.arms else (0.12, 0.48)
    half_height = rng.uniform(*(_TOP_HEAVY_CHESTS if plan.top_heavy else half_heights))
    half_depth = rng.uniform(*physique.chest_half_depths)
    half_width = hip_offset + rng.uniform(*physique.shoulder_overhangs)
    chest_centre = (pelvis_height + 0.05 + half_height) * Z
    chest = box(chest_centre, [half_depth, half_width, half_height], mass=0)
    neck = chest_centre + half_height * Z
    head_centre = neck + 0.85 * physique.head_radius * Z
    head = ball(head_centre, physique.head_radius, mass=rng.uniform(*physique.head_masses))

    anatomy = Anatomy(trunk=[pelvis], ballast=chest, legs=legs)
    if plan.arms:
        anatomy.waist = Link("hip", waist, Z, 0, (-1.5, 1.5), [chest, head])
        arm_length = rng.uniform(0.6, 1.0)
        elbow_angle = rng.uniform(-1.5, -0.1)
        arm_mass = rng.uniform(0.035, 0.09)
        for side in (1, -1):
            shoulder = neck - 0.08 * Z + side * (half_width + 0.08) * Y
            anatomy.arms.append(limbs.hanging_arm(shoulder, arm_length, elbow_angle, arm_mass))
    else:
        anatomy.trunk += [chest, head]
    balance(anatomy, _mean_sole(legs))
    return anatomy


def _biped_on_point_feet(rng: np.random.Generator, plan: Plan) -> Anatomy:
    """Return a box on two legs without ankles, which must keep stepping or rolling to stay up."""
    kind = limbs.StiltLegs(rng, mass=rng.uniform(0.3, 0.5 if plan.wheels else 0.6) / 2)
    hip_offset = rng.uniform(0.08, 0.3 if plan.wheels else 0.15)
    legs = [kind.build(side * hip_offset * Y, along=1, side=side) for side in (1, -1)]
    if plan.wheels:
        limbs.put_on_wheels(rng, legs)
    pelvis = rod(-hip_offset * Y, hip_offset * Y, radius=0.08, mass=0.04)
    half_height = rng.uniform(0.1, 0.25)
    half_depth = rng.uniform(0.12, 0.25)
    chest_centre = rng.uniform(0, half_height) * Z
    chest = box(chest_centre, [half_depth, hip_offset + 0.05, half_height], mass=0)
    anatomy = Anatomy(trunk=[pelvis, chest], ballast=chest, legs=legs)
    balance(anatomy, _mean_sole(legs))
    return anatomy


def _mean_sole(legs: list[Limb]) -> np.ndarray:
    return np.mean(np.array([leg.sole for leg in legs]), axis=0)
