"""Kinds of leg and arm, with random proportions, in the units of `anatomy`.

A kind of leg is drawn once for a robot, and then built at each hip, so that its legs match. A leg's
length of 1 runs from the joint that swings its thigh to its foot. Angles are in radians. A seed
always gives the same robot, so the order of the random draws must never change.
"""

from math import acos, atan2, cos, hypot, pi, sin, sqrt
from typing import TypeVar

import numpy as np

from gnnpolicy.robots.generators.anatomy import Limb, Link, X, Y, Z, ball, box, drum, rod

# Which way the front and the hind knees bend (1 points back), and how common each way is.
KNEES = {(1, 1): 0.55, (1, -1): 0.25, (-1, -1): 0.12, (-1, 1): 0.08}
HIP_ORDERS = {
    ("yaw", "roll", "pitch"): 0.45,
    ("pitch", "roll", "yaw"): 0.3,
    ("roll", "yaw", "pitch"): 0.2,
    ("roll", "pitch", "yaw"): 0.05,
}


Option = TypeVar("Option")


def _choose(rng: np.random.Generator, chances: dict[Option, float]) -> Option:
    return list(chances)[rng.choice(len(chances), p=list(chances.values()))]


def _hanging(angle: float, ahead: np.ndarray = X) -> np.ndarray:
    """Return the direction of a bone that is swung back from the vertical by an angle."""
    return -sin(angle) * ahead - cos(angle) * Z


def _pitch_axis(ahead: np.ndarray) -> np.ndarray:
    """Return the axis that swings a bone in the upright plane along a level direction."""
    return ahead[0] * Y - ahead[1] * X


def _around(angle: float, room: float) -> tuple[float, float]:
    """Return limits that leave a joint `room` each way from an angle."""
    return angle - room, angle + room


def bend(thigh: float, shin: float, ahead: float, down: float, way: int) -> tuple[float, float]:
    """Return the hip's and the knee's angles that reach a point. Way 1 points the knee back."""
    # The law of cosines, in the triangle of the hip, the knee and the point.
    span = hypot(ahead, down)
    at_hip = acos((thigh**2 + span**2 - shin**2) / (2 * thigh * span))
    at_knee = acos((thigh**2 + shin**2 - span**2) / (2 * thigh * shin))
    return atan2(-ahead, down) + way * at_hip, -way * (pi - at_knee)


class _PointLegs:
    """What legs with round feet share. `mass` is one leg's."""

    thigh_share: float
    """Of the length of the thigh and the shin together."""

    def __init__(self, rng: np.random.Generator, joints: int, mass: float) -> None:
        self.joints = joints
        self.hip_mass, self.thigh_mass, self.shin_mass = 0.97 * mass * rng.dirichlet([6, 6, 2])
        self.foot_mass = 0.03 * mass
        self.foot_radius = rng.uniform(0.04, 0.1)
        self.bone_radius = rng.uniform(0.04, 0.065)
        self.shin_radius = min(self.bone_radius, 0.8 * self.foot_radius)
        # How far the joints can turn from the stance.
        self.hip_room = rng.uniform(0.8, 2.0)
        self.knee_opens = rng.uniform(0.55, 1.6)
        self.knee_closes = rng.uniform(0.7, 1.3)

    def _knee_limits(self, angle: float) -> tuple[float, float]:
        opened = abs(angle) - self.knee_opens
        closed = min(abs(angle) + self.knee_closes, 2.9)  # short of folding flat
        return (opened, closed) if angle > 0 else (-closed, -opened)

    def _thigh_and_shin(
        self, hip: np.ndarray, end: np.ndarray, reach: float, way: int, ahead: np.ndarray
    ) -> list[Link]:
        """Return two links that reach from `hip` to `end`, in the upright plane along `ahead`."""
        thigh_length = self.thigh_share * reach
        shin_length = (1 - self.thigh_share) * reach
        hip_angle, knee_angle = bend(
            thigh_length, shin_length, (end - hip) @ ahead, hip[2] - end[2], way
        )
        knee = hip + thigh_length * _hanging(hip_angle, ahead)
        axis = _pitch_axis(ahead)
        thigh = rod(hip, knee, 1.4 * self.bone_radius, self.thigh_mass)
        shin = rod(knee, end, self.shin_radius, self.shin_mass)
        return [
            Link("hip", hip, axis, hip_angle, _around(hip_angle, self.hip_room), [thigh]),
            Link("knee", knee, axis, knee_angle, self._knee_limits(knee_angle), [shin]),
        ]

    def _with_foot(self, links: list[Link], foot: np.ndarray) -> Limb:
        links[-1].shapes.append(ball(foot, self.foot_radius, self.foot_mass))
        return Limb(links, foot - self.foot_radius * Z)


class MammalLegs(_PointLegs):
    """Legs under the body: a thigh and a shin, then also a hip that rolls, then also an ankle."""

    def __init__(self, rng: np.random.Generator, joints: int, mass: float) -> None:
        super().__init__(rng, joints, mass)
        self.crouch = rng.uniform(0.6, 0.82)  # the standing length over the straight one
        self.thigh_share = rng.uniform(0.42, 0.56)
        self.front_knee_way, self.hind_knee_way = _choose(rng, KNEES)
        # From the mount on the trunk to the hip: sideways, and toward the trunk's nearer end.
        self.outward = rng.uniform(0.06, 0.46)
        self.lengthways = rng.uniform(0, 0.25)
        self.roll_room = rng.uniform(0.4, 1.0)
        # From the hip to the foot: forward for all legs, and toward the trunk's nearer end.
        self.foot_ahead = rng.uniform(-0.08, 0.04)
        self.foot_spread = rng.uniform(-0.03, 0.1)
        # The third bone of a leg with an ankle.
        self.pastern_length = rng.uniform(0.2, 0.35)
        self.pastern_angle = rng.uniform(0.1, 0.5)

    def build(self, mount: np.ndarray, along: float, side: int) -> Limb:
        """Return the leg at a point of the trunk. `along` is 1 in front and -1 behind."""
        way = self.front_knee_way if along > 0 else self.hind_knee_way
        hip = mount + along * self.lengthways * X + side * self.outward * Y
        foot = hip + (self.foot_ahead + along * self.foot_spread) * X - Z
        if self.joints == 4:
            links = self._three_bones(hip, foot, way)
        else:
            links = self._thigh_and_shin(hip, foot, 1 / self.crouch, way, X)
        housing = drum((hip + mount) / 2, Y, 0.1 + 0.2 * self.outward, self.hip_mass)
        if self.joints == 2:
            links[0].shapes.append(housing)
        else:
            links.insert(0, Link("hip", mount, X, 0, _around(0, self.roll_room), [housing]))
        return self._with_foot(links, foot)

    def _three_bones(self, hip: np.ndarray, foot: np.ndarray, way: int) -> list[Link]:
        """Return a zigzag, as in a dog's hind leg."""
        slope = way * self.pastern_angle
        ankle = foot - self.pastern_length * _hanging(slope)
        reach = float(np.linalg.norm(ankle - hip)) / self.crouch
        thigh, shin = self._thigh_and_shin(hip, ankle, reach, way, X)
        shin.shapes[0].mass = 0.6 * self.shin_mass
        bone = rod(ankle, foot, 0.7 * self.foot_radius, 0.4 * self.shin_mass)
        angle = slope - thigh.angle - shin.angle
        return [thigh, shin, Link("knee", ankle, Y, angle, _around(angle, 1.0), [bone])]


class SprawledLegs(_PointLegs):
    """Legs beside the body: a hip that turns about the vertical and lifts, then also a knee."""

    def __init__(self, rng: np.random.Generator, joints: int, mass: float) -> None:
        super().__init__(rng, joints, mass)
        self.crouch = rng.uniform(0.62, 0.8)  # the standing length over the straight one
        self.thigh_share = rng.uniform(0.3, 0.5)
        # The leg's angle from the vertical. Without a knee, only a foot well out can be lifted.
        self.splay = rng.uniform(0.55, 1.0) if joints == 3 else rng.uniform(0.65, 1.05)
        self.coxa_length = rng.uniform(0.1, 0.42)  # of the level link from the trunk to the hip
        self.fan = rng.uniform(0.1, 0.95)  # the angle by which end legs point ahead or back
        self.yaw_room = rng.uniform(0.55, 1.5)

    def build(self, mount: np.ndarray, along: float, side: int) -> Limb:
        """Return the leg at a point of the trunk. `along` is 1 in front and -1 behind."""
        outward = sin(along * self.fan) * X + side * cos(along * self.fan) * Y
        hip = mount + self.coxa_length * outward
        foot = hip + _hanging(-self.splay, outward)
        coxa = rod(mount, hip, 1.8 * self.bone_radius, self.hip_mass)
        links = [Link("hip", mount, Z, 0, _around(0, self.yaw_room), [coxa])]
        if self.joints == 3:
            links += self._thigh_and_shin(hip, foot, 1 / self.crouch, way=-1, ahead=outward)
        else:
            # The first link gets two shapes, as a mammal's has, so that both fit one plan.
            axis = _pitch_axis(outward)
            links[0].shapes.append(drum(hip, axis, 2.2 * self.bone_radius, self.thigh_mass / 2))
            bone = rod(hip, foot, self.shin_radius, self.thigh_mass / 2 + self.shin_mass)
            limits = _around(-self.splay, self.hip_room)
            links.append(Link("hip", hip, axis, -self.splay, limits, [bone]))
        return self._with_foot(links, foot)


class StiltLegs(MammalLegs):
    """A biped's legs without ankles: a mammal's, but straighter, and right under their hips."""

    def __init__(self, rng: np.random.Generator, mass: float) -> None:
        super().__init__(rng, joints=3, mass=mass)
        self.crouch = rng.uniform(0.85, 0.95)
        self.outward = rng.uniform(0.03, 0.15)
        self.front_knee_way = int(rng.choice([1, -1]))
        self.lengthways = 0.0
        self.foot_ahead = 0.0
        self.foot_spread = 0.0


class BipedLegs:
    """Legs with flat feet: three joints at the hip, a knee, and an ankle that may also roll.

    `foot_scale` multiplies the usual length and width of a foot.
    """

    def __init__(
        self, rng: np.random.Generator, joints: int, mass: float, foot_scale: float
    ) -> None:
        self.ankle_rolls = joints == 6
        masses = mass * rng.dirichlet([12, 12, 8, 4])
        self.hip_mass, self.thigh_mass, self.shin_mass, self.foot_mass = masses

        self.ankle_height = rng.uniform(0.05, 0.17)
        crouch = rng.uniform(0.88, 0.97)  # the standing length over the straight one
        hip_to_ankle = 1 / crouch - self.ankle_height
        self.thigh_length = hip_to_ankle * rng.uniform(0.45, 0.55)
        self.shin_length = hip_to_ankle - self.thigh_length
        self.knee_way = 1 if rng.random() < 0.08 else -1  # a few bend like a bird's
        self.bone_radius = rng.uniform(0.055, 0.08)

        self.foot_half_length = foot_scale * rng.uniform(0.11, 0.3)
        # Without an ankle that rolls, a wide foot would stand on its edge.
        self.foot_half_width = foot_scale * (
            rng.uniform(0.05, 0.16) if self.ankle_rolls else rng.uniform(0.012, 0.06)
        )
        self.sole_ahead = rng.uniform(0, 0.3) * self.foot_half_length  # of the ankle
        # The sole lies a little toward the knee, as the centre of mass does.
        self.ankle_ahead = -self.knee_way * rng.uniform(0, 0.07) - self.sole_ahead  # of the hip
        # A robot seldom stands over the very middle of its feet, and more often toward the heels.
        self.middle_ahead = rng.uniform(-0.15, 0.3) * self.foot_half_length  # of the sole's point

        self.hip_order = _choose(rng, HIP_ORDERS)
        self.hip_gaps = rng.uniform(0, 0.16, size=2)  # between the hip's three joints
        self.hip_flare = rng.uniform(0, 0.06)  # how far inward those above the pitch joint are
        is_slanted = rng.random(3) < [0.15, 0.12, 0.15]
        slants = np.where(is_slanted, rng.uniform(0.2, [0.8, 0.8, 0.5]), 0.0)
        self.lean_back, self.yaw_lean, self.pitch_lean = slants

        # How far the joints can turn: the knee from straight, and the others from the stance.
        self.hip_room = {
            "yaw": rng.uniform(0.4, 1.2),
            "roll": rng.uniform(0.35, 0.9),
            "pitch": rng.uniform(0.8, 1.8),
        }
        self.knee_limits = (rng.uniform(-0.25, 0.1), rng.uniform(1.9, 2.6))
        self.ankle_pitch_room = rng.uniform(0.5, 1.0)
        self.ankle_roll_room = rng.uniform(0.25, 0.7)

    def cant(self, rng: np.random.Generator) -> None:
        """Slant the hip by 30 to 50 degrees: its first axis sideways, or its first two backward."""
        angle = rng.uniform(0.52, 0.87)
        self.lean_back = 0.0
        self.yaw_lean = 0.0
        self.pitch_lean = 0.0
        if self.hip_order[0] == "pitch":
            self.pitch_lean = sin(angle)
        elif self.hip_order[0] == "yaw" and rng.random() < 0.4:
            self.yaw_lean = angle
        else:
            self.lean_back = angle

    def build(self, hip: np.ndarray, side: int) -> Limb:
        """Return the leg whose thigh swings about a point."""
        drop = 1 - self.ankle_height
        hip_angle, knee_angle = bend(
            self.thigh_length, self.shin_length, self.ankle_ahead, drop, self.knee_way
        )
        knee = hip + self.thigh_length * _hanging(hip_angle)
        ankle = hip + self.ankle_ahead * X - drop * Z
        sole = ankle + self.sole_ahead * X - self.ankle_height * Z
        links = self._hip_links(hip, side, hip_angle)
        links[-1].shapes = [rod(hip, knee, 1.25 * self.bone_radius, self.thigh_mass)]

        opened, closed = self.knee_limits
        limits = (opened, closed) if knee_angle > 0 else (-closed, -opened)
        shin = rod(knee, ankle + self.bone_radius * Z, self.bone_radius, self.shin_mass)
        links.append(Link("knee", knee, Y, knee_angle, limits, [shin]))
        links += self._ankle_links(ankle, sole, level_angle=-hip_angle - knee_angle)
        return Limb(links, sole)

    def _hip_links(self, hip: np.ndarray, side: int, hip_angle: float) -> list[Link]:
        """Return three links: those before the pitch joint above it, the rest down the thigh."""
        pitch_index = self.hip_order.index("pitch")
        drops = np.array([0, self.hip_gaps[0], self.hip_gaps.sum()])
        links = []
        for index, name in enumerate(self.hip_order):
            drop = drops[index] - drops[pitch_index]
            tilt = hip_angle if index > pitch_index else -self.lean_back
            up = -_hanging(tilt)
            ahead = _hanging(tilt - pi / 2)
            # Only a hip's first axis leans sideways, so that the three stay well apart.
            yaw_lean = self.yaw_lean if index == 0 else 0
            pitch_lean = self.pitch_lean if index == 0 else 0
            axis = {
                "yaw": cos(yaw_lean) * up - side * sin(yaw_lean) * Y,
                "roll": ahead,
                "pitch": sqrt(1 - pitch_lean**2) * Y - side * pitch_lean * Z,
            }[name]
            if index < pitch_index:
                anchor = hip - drop * Z - side * self.hip_flare * Y
            else:
                anchor = hip + drop * _hanging(hip_angle)
            angle = hip_angle if name == "pitch" else 0.0
            housing = drum(anchor, axis, 1.4 * self.bone_radius, self.hip_mass / 2)
            limits = _around(angle, self.hip_room[name])
            links.append(Link("hip", anchor, axis, angle, limits, [housing]))
        return links

    def _ankle_links(self, ankle: np.ndarray, sole: np.ndarray, level_angle: float) -> list[Link]:
        """Return one link or two, the last with the foot. `level_angle` lays the sole flat."""
        radius = min(0.8 * self.ankle_height, 1.2 * self.bone_radius)
        housing = ball(ankle, radius, 0.3 * self.foot_mass)
        limits = _around(level_angle, self.ankle_pitch_room)
        links = [Link("ankle", ankle, Y, level_angle, limits, [housing])]
        if self.ankle_rolls:
            links.append(Link("ankle", ankle, X, 0, _around(0, self.ankle_roll_room), []))
        half_height = max(0.02, (self.ankle_height - radius) / 2)
        half_sizes = [self.foot_half_length, self.foot_half_width, half_height]
        centre = sole + self.middle_ahead * X + half_height * Z
        links[-1].shapes.append(box(centre, half_sizes, 0.7 * self.foot_mass))
        return links


def put_on_wheels(rng: np.random.Generator, legs: list[Limb]) -> None:
    """Replace each ball foot by a driven wheel, which adds its mass to the leg's."""
    radius = rng.uniform(0.14, 0.33)
    mass = rng.uniform(0.05, 0.2) / len(legs)
    for leg in legs:
        hub = leg.links[-1].shapes.pop().centre
        # Real files give a cylinder. A ball touches the floor at one point, which is far cheaper.
        leg.links.append(Link("wheel", hub, Y, 0, (0, 0), [ball(hub, radius, mass)]))
        leg.sole = hub - radius * Z


def lengthen(leg: Limb, extra: float) -> None:
    """Lower a leg's foot, at the same joint angles."""
    assert leg.sole is not None
    foot = leg.links[-1].shapes[-1]
    foot.centre = foot.centre - extra * Z
    leg.sole = leg.sole - extra * Z


def hanging_arm(shoulder: np.ndarray, length: float, elbow_angle: float, mass: float) -> Limb:
    """Return a humanoid's arm: a shoulder that pitches and rolls, and an elbow."""
    elbow = shoulder - 0.5 * length * Z
    hand = elbow + 0.5 * length * _hanging(elbow_angle)
    forearm = [rod(elbow, hand, 0.045, 0.25 * mass), ball(hand, 0.06, 0.1 * mass)]
    return Limb(
        [
            Link("arm", shoulder, Y, 0, (-2.5, 2.5), [drum(shoulder, Y, 0.08, 0.25 * mass)]),
            Link("arm", shoulder, X, 0, (-1.5, 1.5), [rod(shoulder, elbow, 0.055, 0.4 * mass)]),
            Link("arm", elbow, Y, elbow_angle, (-2.3, 0.1), forearm),
        ]
    )


def folded_arm(base: np.ndarray, length: float, raised: float, mass: float) -> Limb:
    """Return an arm on a back. Its upper arm points back, `raised` above the horizontal."""
    shoulder = base + 0.16 * Z
    swing = pi / 2 + raised
    elbow = shoulder + 0.5 * length * _hanging(swing)
    hand = elbow + 0.5 * length * _hanging(-pi / 2 - 0.2)
    elbow_angle = 1.5 * pi - 0.2 - swing
    upper = rod(shoulder, elbow, 0.06, 0.35 * mass)
    forearm = [rod(elbow, hand, 0.05, 0.2 * mass), ball(hand, 0.08, 0.15 * mass)]
    return Limb(
        [
            Link("arm", base, Z, 0, (-2.6, 2.6), [drum(base + 0.08 * Z, Z, 0.12, 0.3 * mass)]),
            Link("arm", shoulder, Y, swing, (pi / 2, 1.5 * pi), [upper]),
            Link("arm", elbow, Y, elbow_angle, (0, 3.0), forearm),
        ]
    )
