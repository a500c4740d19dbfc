"""The pieces that generated bodies are built from. Their specs take angles in degrees."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import TypeAlias

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint

Vector: TypeAlias = Sequence[float] | np.ndarray
Attribute: TypeAlias = float | Vector
"""The value of a numeric attribute of an MJCF element."""

TRUNK_COLOUR = [0.9, 0.55, 0.25, 1]
LIMB_COLOUR = [0.2, 0.45, 0.55, 1]
TASK_TEXT = "gnnpolicy/task"
"""The `<custom><text>` by which an MJCF names its own task."""


def new_spec(
    name: str, floor: Mapping[str, Attribute] | None = None, timestep: float = 0.01
) -> mujoco.MjSpec:
    """Return a world with a sky, a light and a floor that has these attributes."""
    spec = mujoco.MjSpec.from_string((files("gnnpolicy.assets") / "scenery.xml").read_text())
    spec.modelname = name
    spec.option.timestep = timestep
    spec.worldbody.add_geom(
        name="floor", type=mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], material="floor", **floor or {}
    )
    return spec


def name_task(spec: mujoco.MjSpec, task: str | None) -> None:
    """Make a spec name this task as its own, or none."""
    for text in spec.texts:
        if text.name == TASK_TEXT:
            spec.delete(text)
    if task:
        spec.add_text(name=TASK_TEXT, data=task)


def add_capsule(
    body: mujoco.MjsBody, start: Vector, end: Vector, radius: float, **overrides: Attribute
) -> None:
    """Add a capsule that touches the floor, and by default not the rest of the robot."""
    attributes = {"conaffinity": 0, "rgba": LIMB_COLOUR, **overrides}
    ends = np.concatenate([start, end])
    body.add_geom(type=mjtGeom.mjGEOM_CAPSULE, fromto=ends, size=[radius, 0, 0], **attributes)


def add_planar_root(body: mujoco.MjsBody) -> None:
    """Let a body move along x and z, and pitch."""
    for name, axis in (("x", [1, 0, 0]), ("z", [0, 0, 1])):
        body.add_joint(name=name, type=mjtJoint.mjJNT_SLIDE, axis=axis)
    body.add_joint(name="pitch", axis=[0, 1, 0])


def add_motor(spec: mujoco.MjSpec, joint: str, gear: float) -> None:
    """Drive a joint with up to `gear` newton metres, or newtons."""
    motor = spec.add_actuator(name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    motor.gear[0] = gear
    motor.ctrlrange = [-1, 1]


def add_servo(spec: mujoco.MjSpec, joint: str, kp: float, **limits: Vector) -> None:
    """Pull a joint toward the angle asked for, in radians."""
    servo = spec.add_actuator(name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, **limits)
    servo.set_to_position(kp=kp)
