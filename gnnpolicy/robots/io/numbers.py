"""Refuse the numbers that no robot has, and that MuJoCo would take or replace without a word."""

import math
import re
from collections.abc import Mapping, Sequence

import mujoco

from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.io.xml_scan import Element

_URDF_NOT_NEGATIVE = {
    "mass": ("value",),
    "box": ("size",),
    "sphere": ("radius",),
    "cylinder": ("radius", "length"),
    "capsule": ("radius", "length"),
    "dynamics": ("damping", "friction"),
    "limit": ("effort", "velocity"),
}
_URDF_SIGNED = ("inertia", "origin", "axis", "mesh", "mimic", "safety_controller")
_URDF_NO_LIMIT = -1.0  # what converters from SDF write for an effort or a velocity
_MJCF_NOT_NEGATIVE = (
    *("mass", "density", "diaginertia", "armature", "frictionloss", "friction"),
    *("kp", "kv", "timestep", "viscosity"),
)
_MJCF_FIRST_NOT_NEGATIVE = ("damping",)  # the later coefficients of a polynomial may be negative
_MJCF_FREE_TEXT = re.compile(
    r"name|class|model|file|dir$|prefix|sep|data|user|value|key|plugin|instance|joint|body|site"
    r"|geom|tendon|mesh|material|texture|hfield|target|actuator|camera|flex"
)
"""The attributes that hold a name or the user's own data, where `nan` is no slip."""

_MOST_RADIANS = 4 * math.pi + 0.1  # two turns, as far as the wrist of an industrial arm goes
_MOST_DEGREES = 360.0
_PLACEHOLDER_ANGLE = 100.0
_HALF_TURN_TOLERANCE = 1e-3  # relative, within which an angle counts as a multiple of pi


def check_urdf_numbers(robot: Element) -> None:
    """Check the links and joints of a `<robot>`. A limit may be infinite, which means none."""
    for part in robot.find("link") + robot.find("joint"):
        for element in part.walk():
            if element.tag not in (*_URDF_NOT_NEGATIVE, *_URDF_SIGNED):
                continue
            is_limit = element.tag in ("limit", "safety_controller")
            for attribute in element.attributes.keys() - {"filename", "joint", "name"}:
                numbers = _numbers(element[attribute])
                _check_finite(element, attribute, numbers, may_be_infinite=is_limit)
                is_unlimited = is_limit and numbers == [_URDF_NO_LIMIT]
                if attribute in _URDF_NOT_NEGATIVE.get(element.tag, ()) and not is_unlimited:
                    _check_not_negative(element, attribute, numbers)


def check_mjcf_numbers(root: Element) -> None:
    """Check one file of an MJCF. A range or a maximum may be infinite."""
    for element in root.walk():
        _check_mjcf_element(element)


def _check_mjcf_element(element: Element) -> None:
    for attribute, written in element.attributes.items():
        if _MJCF_FREE_TEXT.search(attribute):
            continue
        numbers = _numbers(written)
        is_limit = attribute.endswith(("range", "max", "cutoff"))
        _check_finite(element, attribute, numbers, may_be_infinite=is_limit)
        if attribute in _MJCF_NOT_NEGATIVE:
            _check_not_negative(element, attribute, numbers)
        elif attribute in _MJCF_FIRST_NOT_NEGATIVE:
            _check_not_negative(element, attribute, numbers[:1])


def check_radians(spec: mujoco.MjSpec, ranges: Mapping[str, Sequence[float]]) -> None:
    """Refuse hinges whose limits are read as radians, and were plainly meant as degrees.

    Args:
        spec: the robot. A hinge that it gears to another joint may well turn many times.
        ranges: the two limits of each hinge, by its name.
    """
    couplings = [
        equality for equality in spec.equalities if equality.type == mujoco.mjtEq.mjEQ_JOINT
    ]
    geared = {name for coupling in couplings for name in (coupling.name1, coupling.name2)}
    suspects = [
        f"'{name}' from {low:g} to {high:g}"
        for name, (low, high) in ranges.items()
        if name not in geared and low < high and _is_in_degrees(max(abs(low), abs(high)))
    ]
    if suspects:
        raise Error(
            f"Its angles are in radians, but these limits look like degrees: {listed(suspects)}. "
            "Multiply them by 0.017453. If a joint does turn that far, take its limits away, or "
            "write them as multiples of 3.1416."
        )


def _is_in_degrees(angle: float) -> bool:
    """Whether a limit is too large for radians, fits degrees, and is no multiple of pi."""
    if not _MOST_RADIANS < angle <= _MOST_DEGREES or angle == _PLACEHOLDER_ANGLE:
        return False
    is_half_turns = abs(math.remainder(angle, math.pi)) < _HALF_TURN_TOLERANCE * angle
    return float(angle).is_integer() or not is_half_turns


def _numbers(written: str) -> list[float]:
    """Return an attribute's numbers, or none if it holds anything else, which MuJoCo reports."""
    try:
        return [float(word) for word in written.split()]
    except ValueError:
        return []


def _check_finite(
    element: Element, attribute: str, numbers: list[float], may_be_infinite: bool
) -> None:
    if any(map(math.isnan, numbers)) or (any(map(math.isinf, numbers)) and not may_be_infinite):
        raise Error(f"{_quoted(element, attribute)}, which is not finite. Write a number there.")


def _check_not_negative(element: Element, attribute: str, numbers: list[float]) -> None:
    if any(number < 0 for number in numbers):
        raise Error(f"{_quoted(element, attribute)}, which cannot be negative. Correct its sign.")


def _quoted(element: Element, attribute: str) -> str:
    return f'Line {element.line} has <{element.tag} {attribute}="{element[attribute][:60]}">'
