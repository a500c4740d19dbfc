"""Random legged bodies, in a plane and in space.

A seed always gives the same body, so the order of the random draws must never change.
Lengths are in metres, and joints' limits in degrees.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtIntegrator

from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.robots.generators import parts
from gnnpolicy.robots.generators.anatomy import X, Y, Z, log_uniform

# The first word of each generator's seed, so that their random numbers differ.
_PLANAR_STREAM = 2
_SPATIAL_STREAM = 3
# Where a level planar body has its legs, and how common each layout is.
_HIP_LAYOUTS = {
    ("rear", "front"): 0.62,
    ("rear", "front", "middle"): 0.12,
    ("rear", "rear", "front"): 0.08,
    ("rear", "rear", "front", "front"): 0.12,
    ("rear",): 0.06,
}
_APPENDAGE_STRENGTH = 0.3  # of a neck's, an arm's or a tail's motors, against a leg's
_SPINE_STRENGTH = 1.5


class _Mount(NamedTuple):
    """A point of a body, in that body's frame, where a limb may be attached."""

    body: mujoco.MjsBody
    point: np.ndarray


class _Builder:
    """Adds limbs whose joints are sized at the end, when the body's weight is known."""

    def __init__(self, name: str, rng: np.random.Generator, height: float) -> None:
        self.rng = rng
        self.height = height
        self.spec = parts.new_spec(name, {"friction": [0.4, 0.1, 0.1]}, timestep=0.005)
        self.spec.option.integrator = mjtIntegrator.mjINT_IMPLICITFAST
        self.radius = float(np.clip(0.075 * height, 0.02, 0.05) * rng.uniform(0.8, 1.25))
        self.material: dict[str, parts.Attribute] = {
            "density": rng.uniform(500, 1100),
            "friction": [rng.uniform(0.4, 1.3), 0.1, 0.1],
        }
        self._joints: list[tuple[mujoco.MjsJoint, float]] = []  # each with its relative strength

    def add_torso(self, start: np.ndarray, end: np.ndarray, radius: float) -> mujoco.MjsBody:
        """Add the root body, just above its standing height."""
        torso = self.spec.worldbody.add_body(name="torso", pos=1.01 * self.height * Z)
        parts.add_capsule(torso, start, end, radius, rgba=parts.TRUNK_COLOUR, **self.material)
        return torso

    def add_link(
        self,
        mount: _Mount,
        bone: np.ndarray,
        axes: Sequence[np.ndarray],
        limits: Sequence[float],
        strength: float = 1.0,
        radius: float | None = None,
    ) -> _Mount:
        """Add a capsule along the vector `bone`, and return its far end.

        It has a hinge about each axis, whose sign is random, as it is in people's files.
        """
        link = mount.body.add_body(name=f"limb_{len(self._joints)}", pos=mount.point)
        parts.add_capsule(link, 0 * bone, bone, radius or self.radius, **self.material)
        for axis in axes:
            sign = self.rng.choice([-1, 1])
            name = f"joint_{len(self._joints)}"
            joint = link.add_joint(
                name=name, axis=sign * axis, range=sorted(sign * np.array(limits))
            )
            self._joints.append((joint, strength))
        return _Mount(link, bone)

    def finish(self, strength: float, servos: bool = False) -> mujoco.MjSpec:
        """Give each joint a motor, of `strength` times the body's weight times its height."""
        rng = self.rng
        leg_torque = strength * self.spec.compile().body_mass.sum() * GRAVITY * self.height
        springy = not servos and rng.random() < 0.5
        # These three are in proportion to each joint's torque.
        stiffness = rng.uniform(0.6, 2.2)  # drawn even if it is not used
        if springy or servos:
            damping = log_uniform(rng, 0.02, 0.06)
            armature = log_uniform(rng, 4e-4, 2e-3)
        else:
            damping = log_uniform(rng, 0.001, 0.03)
            armature = log_uniform(rng, 1e-4, 2e-3)
        for joint, relative_strength in self._joints:
            torque = leg_torque * relative_strength
            joint.stiffness[0] = stiffness * torque if springy else 0.0
            joint.damping[0] = damping * torque
            joint.armature = armature * torque
            if servos:
                parts.add_servo(
                    self.spec,
                    joint.name,
                    kp=2 * torque,
                    ctrlrange=np.radians(joint.range),
                    forcerange=[-torque, torque],
                )
            else:
                parts.add_motor(self.spec, joint.name, torque)
        return self.spec


def _draw_limits(rng: np.random.Generator, low: float = 25, high: float = 80) -> list[float]:
    """Return a joint's limits, each from `low` to `high` degrees away from zero."""
    return [-rng.uniform(low, high), rng.uniform(low, high)]


def planar(seed: int) -> mujoco.MjSpec:
    """Build a body in the x-z plane: upright or level, on 1 to 4 legs of 1 to 4 parts."""
    rng = np.random.default_rng([_PLANAR_STREAM, seed])
    upright = rng.random() < 0.45
    height = rng.uniform(0.55, 1.2) if upright else rng.uniform(0.35, 0.8)
    builder = _Builder(f"planar-{seed}", rng, height)
    half_length = rng.uniform(0.18, 0.32) if upright else rng.uniform(0.3, 0.6)
    torso_radius = rng.uniform(1, 1.5) * builder.radius
    tail_end = np.zeros(3) if upright else -half_length * X
    head_end = 2 * half_length * Z if upright else half_length * X
    torso = builder.add_torso(tail_end, head_end, torso_radius)
    parts.add_planar_root(torso)
    rear = _Mount(torso, tail_end)
    front = _Mount(torso, head_end)

    if upright:
        hips = [rear] * rng.choice([1, 2, 3], p=[0.25, 0.65, 0.1])
    else:
        hips = _level_hips(builder, rear, front)
    legs_alike = rng.random() < (0.65 if upright else 0.25)
    leg_seed = int(rng.integers(2**32))
    for index, hip in enumerate(hips):
        # The first leg reaches the floor. Now and then another is a stump.
        is_stump = index > 0 and not legs_alike and rng.random() < 0.3
        length = height * rng.uniform(0.35, 0.9) if is_stump else height
        leg_rng = np.random.default_rng([leg_seed, 0 if legs_alike else index])
        _add_planar_leg(builder, leg_rng, hip, length, upright)
    _add_appendage(builder, front, direction=1)  # a neck or an arm
    _add_appendage(builder, rear, direction=-1)  # a tail
    return builder.finish(log_uniform(rng, 0.25, 0.8) if upright else log_uniform(rng, 0.4, 1.4))


def _level_hips(builder: _Builder, rear: _Mount, front: _Mount) -> list[_Mount]:
    """Return where a level body's legs begin. Its front ones may be on a link of spine."""
    rng = builder.rng
    if rng.random() < 0.3:
        bone = rng.uniform(0.2, 0.45) * X
        front = builder.add_link(front, bone, [Y], _draw_limits(rng, 15, 35))
    mounts = {"rear": rear, "front": front, "middle": _Mount(rear.body, np.zeros(3))}
    layout = list(_HIP_LAYOUTS)[rng.choice(len(_HIP_LAYOUTS), p=list(_HIP_LAYOUTS.values()))]
    return [mounts[place] for place in layout]


def _add_planar_leg(
    builder: _Builder, rng: np.random.Generator, mount: _Mount, length: float, upright: bool
) -> None:
    """Add a zigzag of bones that ends `length` below its hip, and perhaps a flat foot."""
    links = int(rng.choice([1, 2, 3, 4], p=[0.12, 0.3, 0.5, 0.08]))
    flat_foot = links > 1 and rng.random() < (0.75 if upright else 0.2)
    slanted = links - 1 if flat_foot else links
    slants = np.radians(rng.uniform(0, 15 if upright else 45, slanted))
    slants *= (-1) ** (rng.integers(2) + np.arange(slanted))
    drops = rng.uniform(0.7, 1.3, slanted)
    drops *= (length - builder.radius) / drops.sum()
    bones = [drop * (np.tan(slant) * X - Z) for drop, slant in zip(drops, slants, strict=True)]
    taper = rng.uniform(0.6, 1.1)  # each joint's strength over that of the one above
    foot = rng.uniform(0.12, 0.3) * X  # drawn even if it is not used
    if flat_foot:
        bones.append(foot)
    for index, bone in enumerate(bones):
        limits = _draw_limits(rng)
        if index == 1 and slanted > 1 and rng.random() < 0.25:
            limits = [-2, rng.uniform(90, 150)]  # a knee, which bends one way
        mount = builder.add_link(mount, bone, [Y], limits, strength=taper**index)


def _add_appendage(builder: _Builder, mount: _Mount, direction: int) -> None:
    """Add up to two weak links that point up, and ahead (1) or back (-1)."""
    rng = builder.rng
    for _ in range(rng.choice(3, p=[0.76, 0.15, 0.09])):
        elevation = rng.uniform(0, 1.3)
        bone = rng.uniform(0.12, 0.3) * (direction * np.cos(elevation) * X + np.sin(elevation) * Z)
        limits = _draw_limits(rng)
        mount = builder.add_link(
            mount, bone, [Y], limits, _APPENDAGE_STRENGTH, 0.8 * builder.radius
        )


@dataclass(frozen=True)
class _LegPair:
    """The build of a left and a right leg in space."""

    bones: int
    two_axis_hip: bool
    lean: float
    """How far a bone of a leg under the body runs forward, for each metre that it runs down."""
    splay: float
    """The length of a sprawled leg's level thigh."""
    limits: list[float]


def spatial(seed: int) -> mujoco.MjSpec:
    """Build a free body with 2 to 4 pairs of legs, under it or beside it, on motors or servos."""
    rng = np.random.default_rng([_SPATIAL_STREAM, seed])
    sprawled = rng.random() < 0.45
    pairs = int(rng.choice([2, 3, 4], p=[0.65, 0.27, 0.08]))
    height = rng.uniform(0.2, 0.45)
    builder = _Builder(f"legged-{seed}", rng, height)
    spacing = height * rng.uniform(1.1, 1.7) / (pairs - 1) ** 0.5  # from one pair to the next
    half_width = height * rng.uniform(0.3, 0.5)
    trunk_radius = max(1.5 * builder.radius, half_width * rng.uniform(0.5, 0.8))
    spine = _add_spine(builder, pairs, spacing * X, trunk_radius)

    add_leg = _add_sprawled_leg if sprawled else _add_upright_leg
    for index, vertebra in enumerate(spine):
        if index == 0 or rng.random() < 0.4:  # else as the pair before
            pair = _LegPair(
                bones=int(rng.choice([2, 3], p=[0.8, 0.2])),
                two_axis_hip=rng.random() < 0.65,
                lean=rng.choice([-1, 1], p=[0.75, 0.25]) * np.tan(rng.uniform(0.4, 0.9)),
                splay=height * rng.uniform(0.4, 0.8),
                limits=_draw_limits(rng, 30, 60),
            )
        for side in (-1, 1):
            add_leg(
                builder, _Mount(vertebra.body, vertebra.point + side * half_width * Y), pair, side
            )
    if rng.random() < 0.2:
        tail = height * (0.3 * Z - 0.8 * X)
        axis = (Y, Z)[rng.integers(2)]
        builder.add_link(spine[0], tail, [axis], _draw_limits(rng), _APPENDAGE_STRENGTH)
    strength = log_uniform(rng, 0.7, 1.6) / pairs
    return builder.finish(strength, servos=rng.random() < 0.5)


def _add_spine(builder: _Builder, pairs: int, segment: np.ndarray, radius: float) -> list[_Mount]:
    """Add a free trunk of rigid or hinged segments. Return each pair's place, from the rear."""
    rng = builder.rng
    trunk = builder.add_torso(np.zeros(3), segment, radius)
    trunk.add_freejoint(name="root")
    spine = [_Mount(trunk, np.zeros(3)), _Mount(trunk, segment)]
    while len(spine) < pairs:
        front = spine[-1]
        if rng.random() < 0.5:
            axis = (Y, Z)[rng.integers(2)]
            limits = _draw_limits(rng, 12, 30)
            spine.append(builder.add_link(front, segment, [axis], limits, _SPINE_STRENGTH, radius))
        else:
            end = front.point + segment
            parts.add_capsule(
                front.body, front.point, end, radius, rgba=parts.TRUNK_COLOUR, **builder.material
            )
            spine.append(_Mount(front.body, end))
    return spine


def _add_sprawled_leg(builder: _Builder, hip: _Mount, pair: _LegPair, side: int) -> None:
    """Add a level thigh that swings about the vertical, and bones from it down to the floor."""
    drop = builder.height - builder.radius
    hip_axes = [Z, side * X] if pair.two_axis_hip else [Z]
    mount = builder.add_link(hip, pair.splay * side * Y, hip_axes, pair.limits)
    lower_bone = (0.3 * pair.splay * side * Y - drop * Z) / (pair.bones - 1)
    for _ in range(pair.bones - 1):
        mount = builder.add_link(mount, lower_bone, [side * X], pair.limits)


def _add_upright_leg(builder: _Builder, mount: _Mount, pair: _LegPair, side: int) -> None:
    """Add a zigzag of bones under the body. It is the same on either `side`."""
    drop = builder.height - builder.radius
    for index in range(pair.bones):
        bone = drop / pair.bones * ((-1) ** index * pair.lean * X - Z)
        axes = [X, Y] if index == 0 and pair.two_axis_hip else [Y]
        mount = builder.add_link(mount, bone, axes, pair.limits)
