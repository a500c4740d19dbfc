"""Keep what a URDF tells ROS's controllers about a joint in step with the joint's motor."""

from collections.abc import Iterator

from gnnpolicy.robots.design.files.markup import NUMBER, Revision
from gnnpolicy.robots.design.motors import Motor
from gnnpolicy.robots.io.xml_scan import Element

_REDUCTIONS = ("mechanicalreduction", "mechanical_reduction")  # of ROS 1 and 2, in lower case
_LIMIT_PARAMS = ("min", "max")


def rate_controls(revision: Revision, robot: Element, joint: str, motor: Motor) -> None:
    """Scale a joint's gear reduction, and the limits of its effort and velocity interfaces."""
    for transmission in _transmissions(robot, joint):
        if reduction := _reduction(transmission, joint):
            revision.scale_text(reduction, motor.gear)
    factors = {"effort": motor.strength, "torque": motor.strength, "velocity": motor.quickness}
    for element in robot.find("ros2_control", "joint"):
        if element["name"] != joint:
            continue
        for interface in element.children:
            factor = factors.get(interface["name"], 1.0)
            for param in interface.find("param"):
                if param["name"] in _LIMIT_PARAMS:
                    revision.scale_text(param, factor)


def has_fixed_reduction(robot: Element, joint: str) -> bool:
    """Whether a joint is in a transmission that states reductions, but no number for it alone."""
    return any(
        _reduction(transmission, joint) is None
        and any(element.tag in _REDUCTIONS for element in transmission.walk())
        for transmission in _transmissions(robot, joint)
    )


def _transmissions(robot: Element, joint: str) -> Iterator[Element]:
    for transmission in robot.find("transmission") + robot.find("ros2_control", "transmission"):
        if any(element["name"] == joint for element in transmission.find("joint")):
            yield transmission


def _reduction(transmission: Element, joint: str) -> Element | None:
    """Return the element with a number that gears this joint and no other."""
    joints = transmission.find("joint")
    owners = [element for element in joints if element["name"] == joint]
    if len(joints) == 1:
        owners = [*transmission.find("actuator"), transmission, *owners]
    for owner in owners:
        for element in owner.children:
            if element.tag in _REDUCTIONS and NUMBER.fullmatch(element.text.strip()):
                return element
    return None
