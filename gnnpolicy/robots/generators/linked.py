"""Random robots whose knees and ankles are driven through cranks and rods.

Each begins as a `robot-N`, whose motors are then moved up the leg onto cranks. A crank is longer
than the lever that it pushes, so its leverage changes as it turns. A rod is a tendon of fixed
length, which costs the solver one row. Vectors are in the world at home, along which all bodies of
such a robot are laid out.
"""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtEq, mjtGeom, mjtObj

from gnnpolicy.robots.generators import realistic
from gnnpolicy.robots.legs.geometry import unit
from gnnpolicy.robots.linkages.stiffness import make_rigid


class LinkedPlan(NamedTuple):
    """Which joints of each leg of a plain robot get linkages."""

    plain: int
    """That robot's place in `realistic.PLANS`."""
    linkages: tuple[tuple[int, ...], ...]
    """Places in the leg. One joint gets a four-bar, and two get two rods that move both."""


PLANS = (
    LinkedPlan(plain=0, linkages=((2,),)),  # a quadruped's knees
    LinkedPlan(plain=1, linkages=((4, 5),)),  # a biped's ankles, which pitch and roll
    LinkedPlan(plain=3, linkages=((3,), (4,))),  # knees, and ankles that only pitch
    LinkedPlan(plain=5, linkages=((3,), (4, 5))),  # a humanoid's knees and ankles
)
_LONGEST_TRAVEL = 1.25  # rad from the middle of a joint's range, which is short of a dead point
_CRANK_MASS = 0.003  # of the robot's
_BONE_SHARE = 0.1  # of its rotor's inertia and damping, which a bone's joint keeps


class _Proportions(NamedTuple):
    """Of one kind of linkage, the same in each leg."""

    pivot: float
    """From the joint up to the crank, as a share of the bone."""
    lever: float
    """From the joint to the rod's end, likewise."""
    crank: float
    """In levers."""
    spread: float
    """From the bone's plane to each of two rods, in levers."""


def robot(number: int) -> mujoco.MjSpec:
    """Return a robot like `robot-N`, in which the crank that drives `legN_K` is `legN_K_crank`."""
    plan = PLANS[number % len(PLANS)]
    spec = realistic.robot(plain_number(number))
    spec.modelname = f"linked-{number}"
    rng = np.random.default_rng([number, len(PLANS)])
    mass = sum(geom.mass for geom in spec.geoms if geom.type != mjtGeom.mjGEOM_PLANE)
    for places in plan.linkages:
        proportions = _Proportions(*rng.uniform([0.6, 0.14, 1.0, 0.6], [0.85, 0.22, 1.35, 1.0]))
        for leg in range(realistic.PLANS[plan.plain].legs):
            joints = [spec.joint(f"leg{leg}_{place}") for place in places]
            _add_linkage(spec, joints, proportions, _CRANK_MASS * mass)
    key = spec.key("home")
    root_pose = list(key.qpos)[:7]
    key.qpos = [*root_pose, *_angles(spec.body("trunk"))]
    return spec


def plain_number(number: int) -> int:
    """Return the N of the `robot-N` that a linked robot is made from."""
    family, plan = divmod(number, len(PLANS))
    return family * len(realistic.PLANS) + PLANS[plan].plain


def _angles(body: mujoco.MjsBody) -> Iterator[float]:
    """Yield the angle at which each hinge below a body is drawn, in the order of `qpos`."""
    for child in body.bodies:
        yield from (joint.ref for joint in child.joints)
        yield from _angles(child)


def _add_linkage(
    spec: mujoco.MjSpec, joints: list[mujoco.MjsJoint], proportions: _Proportions, crank_mass: float
) -> None:
    """Move the servos of one joint, or of two at one place, onto cranks on the bone above."""
    first = joints[0]
    bone = first.parent.parent
    anchor = np.array(first.parent.pos)  # from the bone's origin, as are the points below
    axis = np.array(first.axis)
    along = -anchor + (anchor @ axis) * axis
    length = np.linalg.norm(along)
    across = np.cross(axis, unit(along))

    # Lever and crank are square to the bone in the middle of the joint's travel.
    middle = np.clip(np.mean(first.range), first.ref - 0.8, first.ref + 0.8)
    first.range = np.clip(first.range, middle - _LONGEST_TRAVEL, middle + _LONGEST_TRAVEL)
    turn = first.ref - middle
    crank_turn = np.arcsin(np.sin(turn) / proportions.crank)
    radius = proportions.lever * length
    lever = radius * (np.cos(turn) * across - np.sin(turn) * unit(along))
    arm = np.cos(crank_turn) * across - np.sin(crank_turn) * unit(along)
    arm *= proportions.crank * radius

    sides = [0] if len(joints) == 1 else [-1, 1]
    leverage = np.zeros((len(joints), len(joints)))  # each crank's turn for a turn of each joint
    for row, (joint, side) in enumerate(zip(joints, sides, strict=True)):
        sideways = side * proportions.spread * radius * axis
        pivot = anchor + proportions.pivot * along + sideways
        crank = _add_crank(bone, f"{joint.name}_crank", pivot, axis, arm, crank_mass)
        _add_rod(spec, f"{joint.name}_rod", crank, arm, joints[-1].parent, lever + sideways)
        rod = pivot + arm - (anchor + lever + sideways)
        pulls = np.cross([other.axis for other in joints], lever + sideways) @ rod
        leverage[row] = pulls / (np.cross(axis, arm) @ rod)
    _move_servos(spec, joints, np.linalg.inv(leverage))


def _add_crank(
    bone: mujoco.MjsBody,
    name: str,
    pivot: np.ndarray,
    axis: np.ndarray,
    arm: np.ndarray,
    mass: float,
) -> mujoco.MjsBody:
    crank = bone.add_body(name=name, pos=pivot)
    crank.add_joint(name=name, axis=axis)
    thickness = [0.15 * float(np.linalg.norm(arm)), 0, 0]
    geom = crank.add_geom(type=mjtGeom.mjGEOM_CAPSULE, fromto=[0, 0, 0, *arm], size=thickness)
    geom.mass = mass
    geom.rgba = realistic.DARK
    geom.contype = 0
    geom.conaffinity = 0
    return crank


def _add_rod(
    spec: mujoco.MjSpec,
    name: str,
    crank: mujoco.MjsBody,
    arm: np.ndarray,
    pushed: mujoco.MjsBody,
    lever: np.ndarray,
) -> None:
    """Join the point `arm` of a crank to the point `lever` of another body."""
    radius = 0.1 * float(np.linalg.norm(arm))
    tendon = spec.add_tendon(name=name, width=radius, rgba=realistic.DARK)
    for end, body, point in (("top", crank, arm), ("bottom", pushed, lever)):
        body.add_site(name=f"{name}_{end}", pos=point, size=[1.5 * radius] * 3)
        tendon.wrap_site(f"{name}_{end}")
    rod = spec.add_equality(name=name, type=mjtEq.mjEQ_TENDON, name1=name)
    rod.objtype = mjtObj.mjOBJ_TENDON
    rod.data[:5] = 0
    make_rigid(rod, spec.option.timestep)


def _move_servos(spec: mujoco.MjSpec, joints: list[mujoco.MjsJoint], gearing: np.ndarray) -> None:
    """Put each joint's servo on its crank, rated so that the joints feel about the same motors.

    `gearing` is `[joints, cranks]`: each joint's turn for a turn of each crank.
    """
    key = spec.key("home")
    servos = [spec.actuator(joint.name) for joint in joints]
    channels = [spec.actuators.index(servo) for servo in servos]
    controls = np.array(key.ctrl)
    errors = controls[channels] - [joint.ref for joint in joints]
    loads = errors * [servo.gainprm[0] for servo in servos] @ gearing
    ratios = np.linalg.norm(gearing, axis=0)
    for joint, servo, ratio in zip(joints, servos, ratios, strict=True):
        crank = spec.joint(f"{joint.name}_crank")
        crank.armature = joint.armature * ratio**2
        crank.damping[0] = joint.damping[0] * ratio**2
        crank.frictionloss = joint.frictionloss * ratio
        joint.armature *= _BONE_SHARE
        joint.damping[0] *= _BONE_SHARE
        joint.frictionloss = 0
        servo.target = crank.name
        servo.gainprm[0] *= ratio**2
        servo.biasprm[:3] *= ratio**2
        servo.forcerange *= ratio
    controls[channels] = loads / [servo.gainprm[0] for servo in servos]
    key.ctrl = controls
