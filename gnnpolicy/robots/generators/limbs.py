"""Kinds of leg and arm, with random proportions, in the units of `anatomy`.

A kind of leg is drawn once for a robot, and then built at each hip, so that its legs match. A leg's
length of 1 runs from the joint that swings its thigh to its foot.
"""

from math import acos, atan2, cos, hypot, pi, sin, sqrt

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


def _choose(rng: np.random.Generator, chances: dict[tuple, float]) -> tuple:
    return list(chances)[rng.choice(len(chances), p=list(chances.values()))]


def _hanging(angle: float, ahead: np.ndarray = X) -> np.ndarray:
    """Return the direction of a bone that is swung back from the vertical by an angle."""
    return -sin(angle) * ahead - cos(angle) * Z


def _around(angle: float, room: float) -> tuple[float, float]:
    return angle - room, angle + room


def bend(thigh: float, shin: float, ahead: float, down: float, way: int) -> tuple[float, float]:
    """Return the hip's and the knee's angles that reach a point. Way 1 points the knee back."""
    span = hypot(ahead, down)
    at_hip = acos((thigh**2 + span**2 - shin**2) / (2 * thigh * span))
    at_knee = acos((thigh**2 + shin**2 - span**2) / (2 * thigh * shin))
    return atan2(-ahead, down) + way * at_hip, -way * (pi - at_knee)


class _PointLegs:
    """What legs with round feet share. `mass` is one leg's."""

    thigh_share: float

    def __init__(self, rng: np.random.Generator, joints: int, mass: float) -> None:
        self.joints = joints
        self.hip_mass, self.thigh_mass, self.shin_mass = 0.97 * mass * rng.dirichlet([6, 6, 2])
        self.foot_mass, self.foot_radius = 0.03 * mass, rng.uniform(0.04, 0.1)
        self.radius = rng.uniform(0.04, 0.065)
        self.hip_room = rng.uniform(0.8, 2.0)
        self.knee_opens, self.knee_closes = rng.uniform(0.55, 1.6), rng.uniform(0.7, 1.3)

    def _knee_limits(self, angle: float) -> tuple[float, float]:
        opened, closed = abs(angle) - self.knee_opens, min(abs(angle) + self.knee_closes, 2.9)
        return (opened, closed) if angle > 0 else (-closed, -opened)

    def _thigh_and_shin(
        self, hip: np.ndarray, end: np.ndarray, reach: float, way: int, ahead: np.ndarray
    ) -> list[Link]:
        """Return two links that reach from `hip` to `end`, in the upright plane along `ahead`."""
        thigh, shin = self.thigh_share * reach, (1 - self.thigh_share) * reach
        swing, knee_angle = bend(thigh, shin, (end - hip) @ ahead, hip[2] - end[2], way)
        knee, axis = hip + thigh * _hanging(swing, ahead), ahead[0] * Y - ahead[1] * X
        upper = rod(hip, knee, 1.4 * self.radius, self.thigh_mass)
        lower = rod(knee, end, min(self.radius, 0.8 * self.foot_radius), self.shin_mass)
        return [
            Link("hip", hip, axis, swing, _around(swing, self.hip_room), [upper]),
            Link("knee", knee, axis, knee_angle, self._knee_limits(knee_angle), [lower]),
        ]

    def _with_foot(self, links: list[Link], foot: np.ndarray) -> Limb:
        links[-1].shapes.append(ball(foot, self.foot_radius, self.foot_mass))
        return Limb(links, foot - self.foot_radius * Z)


class MammalLegs(_PointLegs):
    """Legs under the body: a thigh and a shin, then also a hip that rolls, then also an ankle."""

    def __init__(self, rng: np.random.Generator, joints: int, mass: float) -> None:
        super().__init__(rng, joints, mass)
        self.crouch, self.thigh_share = rng.uniform(0.6, 0.82), rng.uniform(0.42, 0.56)
        self.knees = _choose(rng, KNEES)
        self.outward, self.lengthways = rng.uniform(0.06, 0.46), rng.uniform(0, 0.25)
        self.roll_room = rng.uniform(0.4, 1.0)
        self.lead, self.straddle = rng.uniform(-0.08, 0.04), rng.uniform(-0.03, 0.1)
        self.pastern, self.pastern_angle = rng.uniform(0.2, 0.35), rng.uniform(0.1, 0.5)

    def build(self, mount: np.ndarray, along: float, side: int) -> Limb:
        """Return the leg at a point of the trunk. `along` is 1 in front and -1 behind."""
        way = self.knees[0 if along > 0 else 1]
        hip = mount + along * self.lengthways * X + side * self.outward * Y
        foot = hip + (self.lead + along * self.straddle) * X - Z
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
        ankle = foot - self.pastern * _hanging(slope)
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
        self.crouch, self.thigh_share = rng.uniform(0.62, 0.8), rng.uniform(0.3, 0.5)
        # Without a knee, only a foot that stands well out can be lifted.
        self.splay = rng.uniform(0.55, 1.0) if joints == 3 else rng.uniform(0.65, 1.05)
        self.coxa, self.fan = rng.uniform(0.1, 0.42), rng.uniform(0.1, 0.95)
        self.yaw_room = rng.uniform(0.55, 1.5)

    def build(self, mount: np.ndarray, along: float, side: int) -> Limb:
        """Return the leg at a point of the trunk. `along` is 1 in front and -1 behind."""
        out = sin(along * self.fan) * X + side * cos(along * self.fan) * Y
        hip = mount + self.coxa * out
        foot = hip + _hanging(-self.splay, out)
        coxa = rod(mount, hip, 1.8 * self.radius, self.hip_mass)
        links = [Link("hip", mount, Z, 0, _around(0, self.yaw_room), [coxa])]
        if self.joints == 3:
            links += self._thigh_and_shin(hip, foot, 1 / self.crouch, -1, out)
        else:
            # The first link gets two shapes, as a mammal's has, so that both fit one plan.
            axis, limits = out[0] * Y - out[1] * X, _around(-self.splay, self.hip_room)
            links[0].shapes.append(drum(hip, axis, 2.2 * self.radius, self.thigh_mass / 2))
            mass = self.thigh_mass / 2 + self.shin_mass
            bone = rod(hip, foot, min(self.radius, 0.8 * self.foot_radius), mass)
            links.append(Link("hip", hip, axis, -self.splay, limits, [bone]))
        return self._with_foot(links, foot)


class BipedLegs:
    """Legs with flat feet: three joints at the hip, a knee, and an ankle that may also roll."""

    def __init__(self, rng: np.random.Generator, joints: int, mass: float) -> None:
        draw = rng.uniform
        self.rolls = joints == 6
        self.masses = mass * rng.dirichlet([12, 12, 8, 4])  # hip, thigh, shin, foot
        self.ankle_height = draw(0.05, 0.17)
        bones = 1 / draw(0.88, 0.97) - self.ankle_height
        self.thigh = bones * draw(0.45, 0.55)
        self.shin = bones - self.thigh
        self.way = 1 if rng.random() < 0.08 else -1  # a few bend like a bird's
        self.radius = draw(0.055, 0.08)
        self.foot = [draw(0.11, 0.3), draw(0.05, 0.16) if self.rolls else draw(0.012, 0.06)]
        self.toe = draw(0, 0.3) * self.foot[0]
        # The sole lies a little toward the knee, as the centre of mass does.
        self.lead = -self.way * draw(0, 0.07) - self.toe
        self.order, self.hip_gaps = _choose(rng, HIP_ORDERS), draw(0, 0.16, size=2)
        self.hip_flare = draw(0, 0.06)
        slants = rng.random(3) < [0.15, 0.12, 0.15]
        self.lean_back, self.yaw_lean, self.pitch_lean = slants * draw(0.2, [0.8, 0.8, 0.5])
        self.room = {"yaw": draw(0.4, 1.2), "roll": draw(0.35, 0.9), "pitch": draw(0.8, 1.8)}
        self.knee_limits = draw(-0.25, 0.1), draw(1.9, 2.6)
        self.ankle_room = draw(0.5, 1.0), draw(0.25, 0.7)

    def build(self, hip: np.ndarray, side: int) -> Limb:
        """Return the leg whose thigh swings about a point."""
        down = 1 - self.ankle_height
        swing, knee_angle = bend(self.thigh, self.shin, self.lead, down, self.way)
        knee, ankle = hip + self.thigh * _hanging(swing), hip + self.lead * X - down * Z
        links = self._hip(hip, side, swing)
        links[-1].shapes = [rod(hip, knee, 1.25 * self.radius, self.masses[1])]

        opened, closed = self.knee_limits
        limits = (opened, closed) if knee_angle > 0 else (-closed, -opened)
        shin = rod(knee, ankle + self.radius * Z, self.radius, self.masses[2])
        links.append(Link("knee", knee, Y, knee_angle, limits, [shin]))

        level = -swing - knee_angle
        radius = min(0.8 * self.ankle_height, 1.2 * self.radius)
        joint = ball(ankle, radius, 0.3 * self.masses[3])
        links.append(Link("ankle", ankle, Y, level, _around(level, self.ankle_room[0]), [joint]))
        if self.rolls:
            links.append(Link("ankle", ankle, X, 0, _around(0, self.ankle_room[1]), []))
        sole = ankle + self.toe * X - self.ankle_height * Z
        thickness = max(0.02, (self.ankle_height - radius) / 2)
        size = [*self.foot, thickness]
        links[-1].shapes.append(box(sole + thickness * Z, size, 0.7 * self.masses[3]))
        return Limb(links, sole)

    def _hip(self, hip: np.ndarray, side: int, swing: float) -> list[Link]:
        """Return three links: those before the pitch joint above it, the rest down the thigh."""
        pitch = self.order.index("pitch")
        drops = np.array([0, self.hip_gaps[0], self.hip_gaps.sum()])
        links = []
        for index, name in enumerate(self.order):
            drop = drops[index] - drops[pitch]
            tilt = swing if index > pitch else -self.lean_back
            up, ahead = -_hanging(tilt), _hanging(tilt - pi / 2)
            # Only a hip's first axis leans sideways, so that the three stay well apart.
            yaw_lean, pitch_lean = (self.yaw_lean, self.pitch_lean) if index == 0 else (0, 0)
            axis = {
                "yaw": cos(yaw_lean) * up - side * sin(yaw_lean) * Y,
                "roll": ahead,
                "pitch": sqrt(1 - pitch_lean**2) * Y - side * pitch_lean * Z,
            }[name]
            if index < pitch:
                anchor = hip - drop * Z - side * self.hip_flare * Y
            else:
                anchor = hip + drop * _hanging(swing)
            angle = swing if name == "pitch" else 0.0
            housing = drum(anchor, axis, 1.4 * self.radius, self.masses[0] / 2)
            limits = _around(angle, self.room[name])
            links.append(Link("hip", anchor, axis, angle, limits, [housing]))
        return links


def lengthen(leg: Limb, extra: float) -> None:
    """Lower a leg's foot, at the same joint angles."""
    assert leg.sole is not None
    foot = leg.links[-1].shapes[-1]
    foot.centre, leg.sole = foot.centre - extra * Z, leg.sole - extra * Z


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
    shoulder, swing = base + 0.16 * Z, pi / 2 + raised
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
