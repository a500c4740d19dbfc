"""Write a `Blueprint` as a URDF of plain shapes."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from mujoco import mjtGeom
from scipy.spatial.transform import Rotation

from gnnpolicy.robots.design.blueprint import Blueprint, Segment
from gnnpolicy.robots.design.files.markup import spelt
from gnnpolicy.robots.design.files.urdf import MOMENTS
from gnnpolicy.robots.design.motor_types import MotorType
from gnnpolicy.robots.generators.anatomy import Shape, Z

_COLOURS = {"frame": "0.85 0.86 0.88 1", "motor": "0.17 0.18 0.21 1", "payload": "0.9 0.6 0.2 1"}
_FRICTION_SHARE = 0.005  # of a joint's peak torque, that its gearbox loses


def urdf_of(blueprint: Blueprint) -> bytes:
    """Return the file's content."""
    robot = Element("robot", name="legged")
    for name, rgba in _COLOURS.items():
        SubElement(SubElement(robot, "material", name=name), "color", rgba=rgba)
    bill = blueprint.bill
    for segment in blueprint.segments():
        if segment.parent:
            fitted = bill.get(segment.name)
            _add_joint(robot, segment, fitted.at_joint if fitted else None)
        _add_link(robot, segment)
    ElementTree.indent(robot)
    return ElementTree.tostring(robot, "utf-8", xml_declaration=True) + b"\n"


def _link_name(segment: Segment) -> str:
    return segment.name if segment.axis is None else f"{segment.name}_link"


def _add_joint(robot: Element, segment: Segment, motor: MotorType | None) -> None:
    assert segment.parent
    kind = "revolute" if segment.limits else "continuous" if motor else "fixed"
    joint = SubElement(robot, "joint", name=segment.name, type=kind)
    SubElement(joint, "parent", link=_link_name(segment.parent))
    SubElement(joint, "child", link=_link_name(segment))
    SubElement(joint, "origin", xyz=_spelt(segment.anchor - segment.parent.anchor))
    if motor is None or segment.axis is None:
        return
    SubElement(joint, "axis", xyz=_spelt(segment.axis))
    limits = {"effort": motor.peak_torque, "velocity": motor.top_speed}
    limits |= dict(zip(("lower", "upper"), segment.limits or (), strict=False))
    SubElement(joint, "limit", {name: spelt(number) for name, number in limits.items()})
    SubElement(joint, "dynamics", friction=spelt(_FRICTION_SHARE * motor.peak_torque))


def _add_link(robot: Element, segment: Segment) -> None:
    link = SubElement(robot, "link", name=_link_name(segment))
    _add_inertial(link, segment)
    solid_colour = "payload" if segment.name == "payload" else "frame"
    for shapes, colour in ((segment.solids, solid_colour), (segment.housings, "motor")):
        for shape in shapes:
            SubElement(_add_shape(link, "visual", shape, segment.anchor), "material", name=colour)
    for shape in segment.solids:
        _add_shape(link, "collision", shape, segment.anchor)


def _add_shape(link: Element, role: str, shape: Shape, origin: np.ndarray) -> Element:
    element = SubElement(link, role)
    roll_pitch_yaw = _rotation(shape).as_euler("xyz", suppress_warnings=True)
    SubElement(element, "origin", xyz=_spelt(shape.centre - origin), rpy=_spelt(roll_pitch_yaw))
    geometry = SubElement(element, "geometry")
    radius, half_length, _ = shape.size
    if shape.kind == mjtGeom.mjGEOM_BOX:
        SubElement(geometry, "box", size=_spelt(2 * np.array(shape.size)))
    elif shape.kind == mjtGeom.mjGEOM_SPHERE:
        SubElement(geometry, "sphere", radius=spelt(radius))
    else:
        SubElement(geometry, "cylinder", radius=spelt(radius), length=spelt(2 * half_length))
    return element


def _add_inertial(link: Element, segment: Segment) -> None:
    """Sum the shapes' second moments C about their common centre. The inertia is trace(C) - C."""
    shapes = segment.solids + segment.housings
    mass = sum(shape.mass for shape in shapes)
    centre = np.sum([shape.mass * shape.centre for shape in shapes], axis=0) / mass
    moments = np.zeros((3, 3))
    for shape in shapes:
        axes = _rotation(shape).as_matrix()
        offset = shape.centre - centre
        moments += shape.mass * ((axes * _mean_squares(shape)) @ axes.T + np.outer(offset, offset))
    tensor = np.trace(moments) * np.eye(3) - moments
    inertial = SubElement(link, "inertial")
    SubElement(inertial, "origin", xyz=_spelt(centre - segment.anchor))
    SubElement(inertial, "mass", value=spelt(mass))
    SubElement(inertial, "inertia", {name: _spelt(tensor[at]) for name, at in MOMENTS.items()})


def _mean_squares(shape: Shape) -> np.ndarray:
    """Return the mean square of a solid's points along each of its own axes, `[3]`."""
    radius, half_length, _ = shape.size
    if shape.kind == mjtGeom.mjGEOM_BOX:
        return np.square(shape.size) / 3
    if shape.kind == mjtGeom.mjGEOM_SPHERE:
        return np.full(3, radius**2 / 5)
    return np.array([radius**2 / 4, radius**2 / 4, half_length**2 / 3])


def _rotation(shape: Shape) -> Rotation:
    if shape.axis is None:
        return Rotation.identity()
    return Rotation.align_vectors(shape.axis, Z)[0]


def _spelt(numbers: np.ndarray) -> str:
    """Return numbers as text, without the noise of rounding or a negative zero."""
    return spelt(np.round(numbers, 12) + 0.0)
