"""NerveNet's centipedes and snakes, built from their published dimensions."""

from importlib.resources import files
from typing import Any

import mujoco
from mujoco import mjtGeom, mjtIntegrator, mjtJoint


def _start(name: str, floor: dict[str, Any]) -> mujoco.MjSpec:
    spec = mujoco.MjSpec.from_string((files("gnnpolicy.assets") / "scenery.xml").read_text())
    spec.modelname = name
    spec.option.timestep = 0.01
    spec.worldbody.add_geom(
        name="floor", type=mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], material="floor", **floor
    )
    return spec


def _add_motor(spec: mujoco.MjSpec, joint: str, gear: float) -> None:
    motor = spec.add_actuator(name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    motor.gear[0], motor.ctrlrange = gear, [-1, 1]


def centipede(legs: int, crippled: bool = False) -> mujoco.MjSpec:
    """Build a centipede that walks along +x, so that its root is the rear segment.

    A crippled one has no motors on the rear pair of legs.
    """
    contact = {"friction": [1.5, 0.1, 0.1], "margin": 0.01}
    spec = _start(f"centipede-{legs}", contact)
    # The paper's RK4 takes over three times as long, for nearly the same motion.
    spec.option.integrator = mjtIntegrator.mjINT_IMPLICITFAST

    def add_hinge(body: mujoco.MjsBody, name: str, gear: float, **shape: Any) -> None:
        body.add_joint(name=name, armature=1, damping=1, **shape)
        if gear:
            _add_motor(spec, name, gear)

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
    no_contact = {"contype": 0, "conaffinity": 0}
    spec = _start(f"snake-{links}", {"pos": [0, 0, -0.1], **no_contact})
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
            **no_contact,
        )
        if index == 0:
            for name, axis in (("x", [1, 0, 0]), ("y", [0, 1, 0])):
                link.add_joint(name=name, type=mjtJoint.mjJNT_SLIDE, axis=axis, armature=0.1)
            link.add_joint(name="yaw", pos=[-1.5, 0, 0], axis=[0, 0, 1], armature=0.1)
        else:
            link.add_joint(name=f"bend_{index}", axis=[0, 0, 1], range=[-100, 100], armature=0.1)
            _add_motor(spec, f"bend_{index}", 150)
    return spec
