"""Random legged bodies, in a plane and in space. A seed always gives the same one."""

from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco import mjtIntegrator

from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.robots.generators import parts

X, Y, Z = np.eye(3)


class _Builder:
    """Adds limbs whose joints are sized at the end, when the body's weight is known."""

    def __init__(self, name: str, rng: np.random.Generator, height: float) -> None:
        self.rng, self.height = rng, height
        self.spec = parts.new_spec(name, {"friction": [0.4, 0.1, 0.1]}, 0.005)
        self.spec.option.integrator = mjtIntegrator.mjINT_IMPLICITFAST
        self.radius = float(np.clip(0.075 * height, 0.02, 0.05) * rng.uniform(0.8, 1.25))
        self.material = {
            "density": rng.uniform(500, 1100),
            "friction": [rng.uniform(0.4, 1.3), 0.1, 0.1],
        }
        self._joints: list[tuple[mujoco.MjsJoint, float]] = []

    def spread(self, low: float, high: float) -> float:
        """Draw evenly on a logarithmic scale."""
        return float(low * (high / low) ** self.rng.random())

    def torso(self, start: np.ndarray, end: np.ndarray, radius: float) -> mujoco.MjsBody:
        torso = self.spec.worldbody.add_body(name="torso", pos=1.01 * self.height * Z)
        parts.add_capsule(torso, start, end, radius, rgba=parts.TRUNK_COLOUR, **self.material)
        return torso

    def limb(
        self,
        parent: mujoco.MjsBody,
        at: np.ndarray,
        reach: np.ndarray,
        axes: Sequence[np.ndarray],
        ends: Sequence[float],
        strength: float = 1.0,
        radius: float | None = None,
    ) -> mujoco.MjsBody:
        """Add a capsule from `at` along `reach`, with a hinge about each axis, either way round."""
        limb = parent.add_body(name=f"limb_{len(self._joints)}", pos=at)
        parts.add_capsule(limb, 0 * reach, reach, radius or self.radius, **self.material)
        for axis in axes:
            sign, name = self.rng.choice([-1, 1]), f"joint_{len(self._joints)}"
            joint = limb.add_joint(name=name, axis=sign * axis, range=sorted(sign * np.array(ends)))
            self._joints.append((joint, strength))
        return limb

    def swing(self, low: float = 25, high: float = 80) -> list[float]:
        return [-self.rng.uniform(low, high), self.rng.uniform(low, high)]

    def finish(self, strength: float, servos: bool = False) -> mujoco.MjSpec:
        """Give each joint a motor, of `strength` times the body's weight times its height."""
        unit = strength * self.spec.compile().body_mass.sum() * GRAVITY * self.height
        springy = not servos and self.rng.random() < 0.5
        stiffness = self.rng.uniform(0.6, 2.2) * springy
        damping = self.spread(0.02, 0.06) if springy or servos else self.spread(0.001, 0.03)
        armature = self.spread(4e-4 if springy or servos else 1e-4, 2e-3)
        for joint, share in self._joints:
            torque = unit * share
            joint.stiffness[0], joint.damping[0] = stiffness * torque, damping * torque
            joint.armature = armature * torque
            if servos:
                limits = {"ctrlrange": np.radians(joint.range), "forcerange": [-torque, torque]}
                parts.add_servo(self.spec, joint.name, 2 * torque, **limits)
            else:
                parts.add_motor(self.spec, joint.name, torque)
        return self.spec


def planar(seed: int) -> mujoco.MjSpec:
    """Build a body in the x-z plane: upright or level, on 1 to 4 legs of 1 to 4 parts."""
    rng = np.random.default_rng([2, seed])
    upright = rng.random() < 0.45
    height = rng.uniform(0.55, 1.2) if upright else rng.uniform(0.35, 0.8)
    body = _Builder(f"planar-{seed}", rng, height)
    half, thick = rng.uniform(0.18, 0.32) if upright else rng.uniform(0.3, 0.6), rng.uniform(1, 1.5)
    ends = (0 * Z, 2 * half * Z) if upright else (-half * X, half * X)
    torso = body.torso(*ends, thick * body.radius)
    parts.add_planar_root(torso)
    if upright:
        hips = [(torso, 0 * X)] * rng.choice([1, 2, 3], p=[0.25, 0.65, 0.1])
    else:
        front = torso, ends[1]
        if rng.random() < 0.3:
            reach = rng.uniform(0.2, 0.45) * X
            front = body.limb(*front, reach, [Y], body.swing(15, 35)), reach
        places = [(torso, ends[0]), front, (torso, 0 * X)]
        layouts = [[0, 1], [0, 1, 2], [0, 0, 1], [0, 0, 1, 1], [0]]
        hips = [places[i] for i in layouts[rng.choice(5, p=[0.62, 0.12, 0.08, 0.12, 0.06])]]
    alike, shape = rng.random() < (0.65 if upright else 0.25), int(rng.integers(2**32))
    for index, (parent, at) in enumerate(hips):
        # The first leg reaches the floor. Now and then another is a stump.
        length = height * (
            rng.uniform(0.35, 0.9) if index and not alike and rng.random() < 0.3 else 1
        )
        own = np.random.default_rng([shape, 0 if alike else index])
        _planar_leg(body, own, parent, at, length, 15 if upright else 45)
    for end, way in ((ends[1], 1), (ends[0], -1)):  # a neck or an arm, and a tail
        parent, at = torso, end
        for _ in range(rng.choice(3, p=[0.76, 0.15, 0.09])):
            angle = rng.uniform(0, 1.3)
            reach = rng.uniform(0.12, 0.3) * (way * np.cos(angle) * X + np.sin(angle) * Z)
            parent, at = (
                body.limb(parent, at, reach, [Y], body.swing(), 0.3, 0.8 * body.radius),
                reach,
            )
    return body.finish(body.spread(0.25, 0.8) if upright else body.spread(0.4, 1.4))


def _planar_leg(
    body: _Builder,
    rng: np.random.Generator,
    parent: mujoco.MjsBody,
    at: np.ndarray,
    length: float,
    bend: float,
) -> None:
    count = int(rng.choice([1, 2, 3, 4], p=[0.12, 0.3, 0.5, 0.08]))
    flat_foot = count > 1 and rng.random() < (0.75 if bend < 30 else 0.2)
    bones = count - flat_foot
    angles = np.radians(rng.uniform(0, bend, bones)) * (-1) ** (rng.integers(2) + np.arange(bones))
    drops = rng.uniform(0.7, 1.3, bones)
    drops *= (length - body.radius) / drops.sum()
    reaches = [drop * (np.tan(angle) * X - Z) for drop, angle in zip(drops, angles, strict=True)]
    taper = rng.uniform(0.6, 1.1)
    for index, reach in enumerate(reaches + [rng.uniform(0.12, 0.3) * X] * flat_foot):
        ends = [-rng.uniform(25, 80), rng.uniform(25, 80)]
        if index == 1 and index < bones and rng.random() < 0.25:
            ends = [-2, rng.uniform(90, 150)]  # a knee
        parent, at = body.limb(parent, at, reach, [Y], ends, taper**index), reach


def spatial(seed: int) -> mujoco.MjSpec:
    """Build a free body with 2 to 4 pairs of legs, under it or beside it, on motors or servos."""
    rng = np.random.default_rng([3, seed])
    sprawled, pairs = rng.random() < 0.45, int(rng.choice([2, 3, 4], p=[0.65, 0.27, 0.08]))
    height = rng.uniform(0.2, 0.45)
    body = _Builder(f"legged-{seed}", rng, height)
    gap, width = height * rng.uniform(1.1, 1.7) / (pairs - 1) ** 0.5, height * rng.uniform(0.3, 0.5)
    thick = max(1.5 * body.radius, width * rng.uniform(0.5, 0.8))
    trunk = body.torso(0 * X, gap * X, thick)
    trunk.add_freejoint(name="root")
    hips = [(trunk, 0 * X), (trunk, gap * X)]
    while len(hips) < pairs:
        parent, at = hips[-1]
        if rng.random() < 0.5:
            axis = (Y, Z)[rng.integers(2)]
            hips.append(
                (body.limb(parent, at, gap * X, [axis], body.swing(12, 30), 1.5, thick), gap * X)
            )
        else:
            parts.add_capsule(
                parent, at, at + gap * X, thick, rgba=parts.TRUNK_COLOUR, **body.material
            )
            hips.append((parent, at + gap * X))
    drop = height - body.radius
    for pair, (parent, at) in enumerate(hips):
        if pair == 0 or rng.random() < 0.4:  # else as the pair before
            bones, two_way = int(rng.choice([2, 3], p=[0.8, 0.2])), rng.random() < 0.65
            lean = rng.choice([-1, 1], p=[0.75, 0.25]) * np.tan(rng.uniform(0.4, 0.9))
            out, ends = height * rng.uniform(0.4, 0.8), body.swing(30, 60)
        for side in (-1, 1):
            if sprawled:
                lower = [(0.3 * out * side * Y - drop * Z) / (bones - 1)] * (bones - 1)
                reaches, bend, first = [out * side * Y, *lower], side * X, [Z, side * X]
            else:
                zigzag = (-1) ** np.arange(bones)
                reaches, bend = [drop / bones * (way * lean * X - Z) for way in zigzag], Y
                first = [Y, X]
            limb, tip = parent, at + side * width * Y
            for index, reach in enumerate(reaches):
                axes = [bend] if index else first[: 1 + two_way][:: 1 if sprawled else -1]
                limb, tip = body.limb(limb, tip, reach, axes, ends), reach
    if rng.random() < 0.2:
        body.limb(
            trunk, 0 * X, height * (0.3 * Z - 0.8 * X), [(Y, Z)[rng.integers(2)]], body.swing(), 0.3
        )
    return body.finish(body.spread(0.7, 1.6) / pairs, servos=rng.random() < 0.5)
