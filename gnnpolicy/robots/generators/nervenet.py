"""NerveNet's centipedes, snakes, reachers and pendulums, built from their published dimensions."""

import math

import mujoco
from mujoco import mjtGeom, mjtIntegrator, mjtJoint

from gnnpolicy.robots.generators.parts import (
    LIMB_COLOUR,
    TRUNK_COLOUR,
    Attribute,
    Vector,
    add_capsule,
    add_motor,
    new_spec,
)

_NO_CONTACT = {"contype": 0, "conaffinity": 0}
_LEG_GEAR = 150  # N m, of a centipede
_SPINE_GEAR = 100


def centipede(legs: int, crippled: bool = False) -> mujoco.MjSpec:
    """Build a centipede that walks along +x, so that its root is the rear segment.

    A crippled one has no motors on the rear pair of legs.
    """
    contact: dict[str, Attribute] = {"friction": [1.5, 0.1, 0.1], "margin": 0.01}
    spec = new_spec(f"centipede-{legs}", contact)
    # The paper's RK4 takes over three times as long, for nearly the same motion.
    spec.option.integrator = mjtIntegrator.mjINT_IMPLICITFAST

    def add_hinge(body: mujoco.MjsBody, name: str, gear: float, **shape: Vector) -> None:
        body.add_joint(name=name, armature=1, damping=1, **shape)
        if gear:
            add_motor(spec, name, gear)

    def add_bone(parent: mujoco.MjsBody, name: str, side: int, length: float) -> mujoco.MjsBody:
        bone = parent.add_body(name=name, pos=[0, 0.28 * side, 0])
        bone.add_geom(
            type=mjtGeom.mjGEOM_CAPSULE,
            fromto=[0, 0, 0, 0, length * side, 0],
            size=[0.08, 0, 0],
            density=25,
            conaffinity=0,
            rgba=LIMB_COLOUR,
            **contact,
        )
        return bone

    segment = spec.worldbody
    for index in range((legs + 1) // 2):
        position = [0.5, 0, 0] if index else [0, 0, 0.75]
        segment = segment.add_body(name=f"segment_{index}", pos=position)
        segment.add_geom(
            size=[0.25, 0, 0], density=100, conaffinity=0, rgba=TRUNK_COLOUR, **contact
        )
        segment_legs = range(2 * index, min(2 * index + 2, legs))
        for leg in segment_legs:
            side = 1 if leg % 2 else -1
            gear = 0 if crippled and index == 0 else _LEG_GEAR
            thigh = add_bone(segment, f"thigh_{leg}", side, 0.28)
            add_hinge(thigh, f"hip_{leg}", gear, axis=[0, 0, 1], range=[-40, 40])
            shin = add_bone(thigh, f"shin_{leg}", side, 0.6)
            add_hinge(shin, f"ankle_{leg}", gear, axis=[-side, 0, 0], range=[30, 100])
        if index == 0:
            segment.add_freejoint(name="root")
        else:
            gear = _SPINE_GEAR if len(segment_legs) == 2 else 0
            pivot = [-0.25, 0, 0]
            add_hinge(segment, f"yaw_{index}", gear, pos=pivot, axis=[0, 0, 1], range=[-20, 20])
            add_hinge(segment, f"pitch_{index}", gear, pos=pivot, axis=[0, 1, 0], range=[-10, 30])
    return spec


def snake(links: int) -> mujoco.MjSpec:
    """Build a snake that swims in the horizontal plane, nose first along +x."""
    spec = new_spec(f"snake-{links}", {"pos": [0, 0, -0.1], **_NO_CONTACT})
    spec.option.integrator = mjtIntegrator.mjINT_RK4
    spec.option.density = 4000
    spec.option.viscosity = 0.1
    link = spec.worldbody
    for index in range(links):
        link = link.add_body(name=f"link_{index}", pos=[-1 if index else 0, 0, 0])
        link.add_geom(
            type=mjtGeom.mjGEOM_CAPSULE,
            fromto=[0, 0, 0, -1, 0, 0],
            size=[0.1, 0, 0],
            rgba=[0.3, 0.6, 0.35, 1],
            **_NO_CONTACT,
        )
        if index == 0:
            for name, axis in (("x", [1, 0, 0]), ("y", [0, 1, 0])):
                link.add_joint(name=name, type=mjtJoint.mjJNT_SLIDE, axis=axis, armature=0.1)
            link.add_joint(name="yaw", pos=[-1.5, 0, 0], axis=[0, 0, 1], armature=0.1)
        else:
            link.add_joint(name=f"bend_{index}", axis=[0, 0, 1], range=[-100, 100], armature=0.1)
            add_motor(spec, f"bend_{index}", 150)
    return spec


def reacher(links: int) -> mujoco.MjSpec:
    """Build an arm that lies in the horizontal plane, with links of 10 cm."""
    spec = new_spec(f"reacher-{links}", _NO_CONTACT)
    spec.option.integrator = mjtIntegrator.mjINT_RK4
    link = spec.worldbody
    for index in range(links):
        link = link.add_body(name=f"link_{index}", pos=[0.1, 0, 0] if index else [0, 0, 0.01])
        add_capsule(link, [0, 0, 0], [0.1, 0, 0], 0.01, contype=0)
        limit = math.degrees(3.0 if index else 3.14)
        name = f"turn_{index}"
        link.add_joint(name=name, axis=[0, 0, 1], range=[-limit, limit], armature=1, damping=1)
        add_motor(spec, name, 200)
    link.add_geom(pos=[0.11, 0, 0], size=[0.01, 0, 0], **_NO_CONTACT)
    link.add_site(name="tip", pos=[0.11, 0, 0], size=[0.001] * 3)
    return spec


def pendulum(poles: int) -> mujoco.MjSpec:
    """Build a cart with a stack of poles. All but the top two poles have motors."""
    spec = new_spec(f"pendulum-{poles}", {"pos": [0, 0, -3], **_NO_CONTACT})
    spec.option.integrator = mjtIntegrator.mjINT_RK4
    spec.option.gravity = [1e-5, 0, -9.81]  # not quite vertical, so that upright poles do fall
    link = spec.worldbody.add_body(name="cart")
    add_capsule(link, [-0.1, 0, 0], [0.1, 0, 0], 0.1, contype=0)
    rail = {"type": mjtJoint.mjJNT_SLIDE, "axis": [1, 0, 0], "range": [-2, 2], "margin": 0.01}
    link.add_joint(name="rail", damping=0.05, **rail)
    add_motor(spec, "rail", 500)
    for index in range(poles):
        link = link.add_body(name=f"pole_{index}", pos=[0, 0, 0.6 if index else 0])
        add_capsule(link, [0, 0, 0], [0, 0, 0.6], 0.045, contype=0)
        link.add_joint(name=f"hinge_{index}", axis=[0, 1, 0], damping=0.05)
        if index < poles - 2:
            add_motor(spec, f"hinge_{index}", 500)
    link.add_site(name="tip", pos=[0, 0, 0.6], size=[0.01] * 3)
    return spec
