"""Write a design into the text of a URDF."""

from collections.abc import Mapping

import mujoco
import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.files.markup import Revision, floats, spelt, tag
from gnnpolicy.robots.design.files.ros_control import rate_controls
from gnnpolicy.robots.design.files.source import Source
from gnnpolicy.robots.design.links import Part
from gnnpolicy.robots.design.motors import FASTEST, Motor
from gnnpolicy.robots.io.urdf.text import rotation_of
from gnnpolicy.robots.io.xml_scan import Element

_ZERO, _ONE = np.zeros(3), np.ones(3)
_MOMENTS = {
    "ixx": (0, 0),
    "ixy": (0, 1),
    "ixz": (0, 2),
    "iyy": (1, 1),
    "iyz": (1, 2),
    "izz": (2, 2),
}


class UrdfEditor:
    """Knows which elements made the bodies and joints of a robot."""

    def __init__(self, source: Source, body: Body, stretch_meshes: bool) -> None:
        self._model, self._stretch_meshes = body.model, stretch_meshes
        self._robot = robot = source.main.root
        self._links = {link["name"]: link for link in robot.find("link")}
        self._joints = {joint["name"]: joint for joint in robot.find("joint")}
        self._mounts = {
            child["link"]: joint for joint in robot.find("joint") for child in joint.find("child")
        }

    def edit(
        self, revision: Revision, parts: Mapping[int, Part], motors: Mapping[int, Motor]
    ) -> None:
        """Add a design's changes to a revision."""
        for body, part in parts.items():
            name = self._model.body(body).name
            if part.move.any():
                _place(revision, self._mounts[name], _position(self._mounts[name]) + part.move)
            link = self._links[name]
            for shape in link.find("visual") + link.find("collision") if part.reshaped else ():
                self._reshape(revision, shape, part)
            if self._model.body_mass[body] and (part.reshaped or part.weight != 1):
                _weigh(revision, link, *part.inertial(self._model, body))
        for joint, motor in motors.items():
            name = self._model.joint(joint).name
            _rate(revision, self._joints[name], motor)
            rate_controls(revision, self._robot, name, motor)

    def mend(self, revision: Revision, parts: Mapping[int, Part]) -> None:
        """Give the links that a design leaves alone a possible inertia, if theirs is not."""
        model = self._model
        for body in np.flatnonzero(model.body_mass).tolist():
            part, link = parts.get(body, Part()), self._links[model.body(body).name]
            if not part.reshaped and part.weight == 1 and not _possible(link, model, body):
                _weigh(revision, link, *part.inertial(model, body))

    def _reshape(self, revision: Revision, shape: Element, part: Part) -> None:
        for form in (form for geometry in shape.find("geometry") for form in geometry.children):
            radius, length = floats(form, "radius", [0])[0], floats(form, "length", [0])[0]
            kind, name, old = "rigid", "", _ONE
            half = np.full(3, radius)
            if form.tag == "box":
                kind, name, old = "box", "size", floats(form, "size", _ZERO)
                half = old / 2
            elif form.tag == "mesh":
                kind = "mesh" if self._stretch_meshes else "rigid"
                name, old, half = "scale", floats(form, "scale", _ONE), np.full(3, np.inf)
            elif length:
                kind, name, old = "rod", "length", np.array([length])
                half[2] = length / 2 + radius * (form.tag == "capsule")
            axes = rotation_of(next(iter(shape.find("origin")), None))
            centre, factors = part.shape(kind, _position(shape), axes, half)
            _place(revision, shape, centre)
            if name:
                noise = 1e-6 * np.abs(old).max()
                revision.numbers(form, name, old * factors[-len(old) :], old, noise)


def _position(element: Element) -> np.ndarray:
    return floats(next(iter(element.find("origin")), None), "xyz", _ZERO)


def _place(revision: Revision, element: Element, position: np.ndarray) -> None:
    if origins := element.find("origin"):
        revision.numbers(origins[0], "xyz", position, _position(element), 1e-7)
    elif np.abs(position).max() > 1e-7:
        revision.add(element, "origin", {"xyz": spelt(position.round(9))})


def _weigh(
    revision: Revision, link: Element, mass: float, centre: np.ndarray, tensor: np.ndarray
) -> None:
    """Write a link's mass, centre of mass and inertia, adding the elements that it lacks."""
    inertial = next(iter(link.find("inertial")), None)
    axes = rotation_of(next(iter(link.find("inertial", "origin")), None))
    tensor = axes.T @ tensor @ axes
    wanted = {"mass": {"value": mass}, "inertia": {k: tensor[at] for k, at in _MOMENTS.items()}}
    tags = {name: {k: spelt(v) for k, v in values.items()} for name, values in wanted.items()}
    if inertial is None:
        children = {"origin": {"xyz": spelt(centre)}} | tags
        revision.add_group(link, "inertial", [tag(*child) for child in children.items()])
        return
    _place(revision, inertial, centre)
    for name, values in wanted.items():
        if not (found := inertial.find(name)):
            revision.add(inertial, name, tags[name])
            continue
        for key, value in values.items():
            noise = 1e-6 * max(values.values())
            revision.numbers(found[0], key, value, floats(found[0], key, [0]), noise)


def _possible(link: Element, model: mujoco.MjModel, body: int) -> bool:
    """Whether the inertia in the file is the one that loading took."""
    inertia = next(iter(link.find("inertial", "inertia")), None)
    tensor = np.zeros((3, 3))
    for key, at in _MOMENTS.items():
        tensor[at] = floats(inertia, key, [0])[0]
    small, middle, large = np.linalg.eigvalsh(tensor, "U")
    return bool(small > 0 and small + middle >= large and model.body_mass[body])


def _rate(revision: Revision, joint: Element, motor: Motor) -> None:
    limits = {"effort": motor.torque} | ({"velocity": motor.speed} if motor.speed else {})
    if not (found := joint.find("limit")):
        # URDF requires a velocity, and some simulators lock a joint whose velocity is 0.
        limits.setdefault("velocity", FASTEST)
        revision.add(joint, "limit", {key: spelt(value) for key, value in limits.items()})
    for limit in found[:1]:
        for key, value in limits.items():
            revision.numbers(limit, key, value, floats(limit, key, [0]))
    for dynamics in joint.find("dynamics"):
        for key, factor in (("damping", motor.damping[0]), ("friction", motor.strength)):
            old = floats(dynamics, key, [0])
            revision.numbers(dynamics, key, old * factor, old)
