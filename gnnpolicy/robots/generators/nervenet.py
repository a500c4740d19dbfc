"""NerveNet's centipedes, snakes, reachers and pendulums, built from their published dimensions."""

import math
from typing import Any

import mujoco
from mujoco import mjtGeom, mjtIntegrator, mjtJoint

from gnnpolicy.robots.generators.parts import add_capsule, add_motor, new_spec

_GHOST = {"contype": 0, "conaffinity": 0}


def centipede(legs: int, crippled: bool = False) -> mujoco.MjSpec:
    """Build a centipede that walks along +x, so that its root is the rear segment.

    A crippled one has no motors on the rear pair of legs.
    """
    contact = {"friction": [1.5, 0.1, 0.1], "margin": 0.01}
    spec = new_spec(f"centipede-{legs}", contact)
    # The paper's RK4 takes over three times as long, for nearly the same motion.
    spec.option.integrator = mjtIntegrator.mjINT_IMPLICITFAST

    def add_hinge(body: mujoco.MjsBody, name: str, gear: float, **shape: Any) -> None:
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
            rgba=[0.2, 0.45, 0.55, 1],
            **contact,
        )
        return bone

    segment = spec.worldbody
    for index in range((legs + 1) // 2):
        position = [0.5, 0, 0] if index else [0, 0, 0.75]
        segment = segment.add_body(name=f"segment_{index}", pos=position)
        segment.add_geom(
            size=[0.25, 0, 0], density=100, conaffinity=0, rgba=[0.9, 0.55, 0.25, 1], **contact
        )
        own_legs = range(2 * index, min(2 * index + 2, legs))
        for leg in own_legs:
            side, gear = (1 if leg % 2 else -1), (0 if crippled and index == 0 else 150)
            thigh = add_bone(segment, f"thigh_{leg}", side, 0.28)
            add_hinge(thigh, f"hip_{leg}", gear, axis=[0, 0, 1], range=[-40, 40])
            shin = add_bone(thigh, f"shin_{leg}", side, 0.6)
            add_hinge(shin, f"ankle_{leg}", gear, axis=[-side, 0, 0], range=[30, 100])
        if index == 0:
            segment.add_freejoint(name="root")
        else:
            gear, pivot = (100 if len(own_legs) == 2 else 0), [-0.25, 0, 0]
            add_hinge(segment, f"yaw_{index}", gear, pos=pivot, axis=[0, 0, 1], range=[-20, 20])
            add_hinge(segment, f"pitch_{index}", gear, pos=pivot, axis=[0, 1, 0], range=[-10, 30])
    return spec


def snake(links: int) -> mujoco.MjSpec:
    """Build a snake that swims in the horizontal plane, nose first along +x."""
    spec = new_spec(f"snake-{links}", {"pos": [0, 0, -0.1], **_GHOST})
    spec.option.integrator = mjtIntegrator.mjINT_RK4
    spec.option.density, spec.option.viscosity = 4000, 0.1
    link = spec.worldbody
    for index in range(links):
        link = link.add_body(name=f"link_{index}", pos=[-1 if index else 0, 0, 0])
        link.add_geom(
            type=mjtGeom.mjGEOM_CAPSULE,
            fromto=[0, 0, 0, -1, 0, 0],
            size=[0.1, 0, 0],
            rgba=[0.3, 0.6, 0.35, 1],
            **_GHOST,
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
    spec = new_spec(f"reacher-{links}", _GHOST)
    spec.option.integrator, link = mjtIntegrator.mjINT_RK4, spec.worldbody
    for index in range(links):
        link = link.add_body(name=f"link_{index}", pos=[0.1, 0, 0] if index else [0, 0, 0.01])
        add_capsule(link, [0, 0, 0], [0.1, 0, 0], 0.01, contype=0)
        limit = math.degrees(3.0 if index else 3.14)
        name = f"turn_{index}"
        link.add_joint(name=name, axis=[0, 0, 1], range=[-limit, limit], armature=1, damping=1)
        add_motor(spec, name, 200)
    link.add_geom(pos=[0.11, 0, 0], size=[0.01, 0, 0], **_GHOST)
    link.add_site(name="tip", pos=[0.11, 0, 0], size=[0.001] * 3)
    return spec


def pendulum(poles: int) -> mujoco.MjSpec:
    """Build a cart with a stack of poles. All but the top two poles have motors."""
    spec = new_spec(f"pendulum-{poles}", {"pos": [0, 0, -3], **_GHOST})
    spec.option.integrator, spec.option.gravity = mjtIntegrator.mjINT_RK4, [1e-5, 0, -9.81]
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
