"""Write a design into the text of a URDF."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.files.markup import (
    POSITION_NOISE,
    RELATIVE_NOISE,
    Revision,
    floats,
    spelt,
    tag,
)
from gnnpolicy.robots.design.files.ros_control import rate_controls
from gnnpolicy.robots.design.files.source import Source
from gnnpolicy.robots.design.links import Inertial, Part, ShapeKind
from gnnpolicy.robots.design.motors import FASTEST, Motor
from gnnpolicy.robots.io.urdf.text import rotation_of
from gnnpolicy.robots.io.xml_scan import Element

_ZERO = np.zeros(3)
_ONE = np.ones(3)
MOMENTS = {
    "ixx": (0, 0),
    "ixy": (0, 1),
    "ixz": (0, 2),
    "iyy": (1, 1),
    "iyz": (1, 2),
    "izz": (2, 2),
}


class _Sizing(NamedTuple):
    """A shape's extent, and the attribute that sets it, if any, with its numbers."""

    kind: ShapeKind
    half_sizes: np.ndarray
    attribute: str
    numbers: np.ndarray


class UrdfEditor:
    """Knows which elements made the bodies and joints of a robot."""

    def __init__(self, source: Source, body: Body, stretch_meshes: bool) -> None:
        self._model = body.model
        self._stretch_meshes = stretch_meshes
        robot = source.main.root
        self._robot = robot
        self._links = {link["name"]: link for link in robot.find("link")}
        self._joints = {joint["name"]: joint for joint in robot.find("joint")}
        self._parent_joints = {
            child["link"]: joint for joint in robot.find("joint") for child in joint.find("child")
        }

    def edit(
        self, revision: Revision, parts: Mapping[int, Part], motors: Mapping[int, Motor]
    ) -> None:
        """Add a design's changes to a revision."""
        for body, part in parts.items():
            name = self._model.body(body).name
            if part.move.any():
                parent_joint = self._parent_joints[name]
                _write_position(revision, parent_joint, _position(parent_joint) + part.move)
            link = self._links[name]
            if part.reshaped:
                for shape in link.find("visual") + link.find("collision"):
                    self._reshape(revision, shape, part)
            if self._model.body_mass[body] and part.changes_inertia:
                _write_inertial(revision, link, part.inertial(self._model, body))
        for joint, motor in motors.items():
            name = self._model.joint(joint).name
            _write_motor(revision, self._joints[name], motor)
            rate_controls(revision, self._robot, name, motor)

    def mend(self, revision: Revision, parts: Mapping[int, Part]) -> None:
        """Give the links that a design leaves alone a possible inertia, if theirs is not."""
        model = self._model
        for body in np.flatnonzero(model.body_mass).tolist():
            part = parts.get(body, Part())
            link = self._links[model.body(body).name]
            if not part.changes_inertia and not _has_possible_inertia(link):
                _write_inertial(revision, link, part.inertial(model, body))

    def _reshape(self, revision: Revision, shape: Element, part: Part) -> None:
        """Move and stretch a `<visual>` or a `<collision>`."""
        for form in (form for geometry in shape.find("geometry") for form in geometry.children):
            sizing = self._sizing(form)
            axes = rotation_of(_first(shape, "origin"))
            centre, factors = part.shape(sizing.kind, _position(shape), axes, sizing.half_sizes)
            _write_position(revision, shape, centre)
            if sizing.attribute:
                old = sizing.numbers
                new = old * factors[-len(old) :]  # a rod's one number is along its z
                revision.numbers(
                    form, sizing.attribute, new, old, RELATIVE_NOISE * np.abs(old).max()
                )

    def _sizing(self, form: Element) -> _Sizing:
        """Return how a `<box>`, `<mesh>`, `<cylinder>`, `<capsule>` or `<sphere>` stretches."""
        radius = floats(form, "radius", [0])[0]
        length = floats(form, "length", [0])[0]
        if form.tag == "box":
            size = floats(form, "size", _ZERO)
            return _Sizing("box", size / 2, "size", size)
        if form.tag == "mesh":
            kind: ShapeKind = "mesh" if self._stretch_meshes else "rigid"
            return _Sizing(kind, np.full(3, np.inf), "scale", floats(form, "scale", _ONE))
        if length:
            kind = "capsule" if form.tag == "capsule" else "cylinder"
            half_sizes = np.array([radius, radius, length / 2 + radius * (kind == "capsule")])
            return _Sizing(kind, half_sizes, "length", np.array([length]))
        return _Sizing("rigid", np.full(3, radius), "", _ONE)


def _first(element: Element, *path: str) -> Element | None:
    """Return the first element at a path of tags."""
    return next(iter(element.find(*path)), None)


def _position(element: Element) -> np.ndarray:
    return floats(_first(element, "origin"), "xyz", _ZERO)


def _write_position(revision: Revision, element: Element, position: np.ndarray) -> None:
    if origins := element.find("origin"):
        revision.numbers(origins[0], "xyz", position, _position(element), POSITION_NOISE)
    elif np.abs(position).max() > POSITION_NOISE:
        revision.add(element, "origin", {"xyz": spelt(position.round(9))})


def _write_inertial(revision: Revision, link: Element, inertial: Inertial) -> None:
    """Write a link's mass, centre of mass and inertia, adding the elements that it lacks."""
    axes = rotation_of(_first(link, "inertial", "origin"))
    tensor = axes.T @ inertial.tensor @ axes
    numbers_of_tag = {
        "mass": {"value": inertial.mass},
        "inertia": {name: tensor[index] for name, index in MOMENTS.items()},
    }
    element = _first(link, "inertial")
    if element is None:
        children = [tag("origin", {"xyz": spelt(inertial.centre)})]
        children += [tag(name, _spelt_all(numbers)) for name, numbers in numbers_of_tag.items()]
        revision.add_group(link, "inertial", children)
        return
    _write_position(revision, element, inertial.centre)
    for name, numbers in numbers_of_tag.items():
        child = _first(element, name)
        if child is None:
            revision.add(element, name, _spelt_all(numbers))
            continue
        noise = RELATIVE_NOISE * max(numbers.values())
        for attribute, number in numbers.items():
            revision.numbers(child, attribute, number, floats(child, attribute, [0]), noise)


def _spelt_all(numbers: Mapping[str, float]) -> dict[str, str]:
    return {attribute: spelt(number) for attribute, number in numbers.items()}


def _has_possible_inertia(link: Element) -> bool:
    """Whether the inertia in the file is one that a solid can have."""
    inertia = _first(link, "inertial", "inertia")
    upper_triangle = np.zeros((3, 3))
    for name, index in MOMENTS.items():
        upper_triangle[index] = floats(inertia, name, [0])[0]
    small, middle, large = np.linalg.eigvalsh(upper_triangle, "U")
    return bool(small > 0 and small + middle >= large)


def _write_motor(revision: Revision, joint: Element, motor: Motor) -> None:
    """Write a joint's effort and velocity limits, and scale its damping and friction."""
    limits = {"effort": motor.torque}
    if motor.speed:
        limits["velocity"] = motor.speed
    limit = _first(joint, "limit")
    if limit is None:
        # URDF requires a velocity, and some simulators lock a joint whose velocity is 0.
        limits.setdefault("velocity", FASTEST)
        revision.add(joint, "limit", _spelt_all(limits))
    else:
        for attribute, number in limits.items():
            revision.numbers(limit, attribute, number, floats(limit, attribute, [0]))
    factors = {"damping": motor.damping[0], "friction": motor.strength}
    for dynamics in joint.find("dynamics"):
        for attribute, factor in factors.items():
            old = floats(dynamics, attribute, [0])
            revision.numbers(dynamics, attribute, old * factor, old)
