"""What a URDF's text says and MuJoCo's parser drops, and the edits that make it keep more."""

import math
import re
import warnings
from dataclasses import dataclass, field

import mujoco
import networkx as nx
import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.robots.io import limits
from gnnpolicy.robots.io.numbers import check_urdf_numbers
from gnnpolicy.robots.io.xml_scan import Edit, Element, retagged

_XACRO_VALUE = re.compile(r"\$\{|\$\((?!find )")


@dataclass
class UrdfFacts:
    """What a URDF says and MuJoCo does not keep. Joints and links go by name."""

    speeds: dict[str, float] = field(default_factory=dict)
    """The velocity limit of each joint that states one."""
    bounded: set[str] = field(default_factory=set)
    """The joints of a type that should have limits."""
    locked: dict[str, float] = field(default_factory=dict)
    """The position of each joint whose limits leave it no other."""
    soft_limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The positions that a `<safety_controller>` keeps each joint between."""
    hard_limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The true ranges of those joints, kept here while the soft ones stand in for them."""
    planar: set[str] = field(default_factory=set)
    unrated: set[str] = field(default_factory=set)
    """The joints whose effort is -1, which means none. MuJoCo drops the sign."""
    initial: dict[str, float] = field(default_factory=dict)
    """The position that `<ros2_control>` gives each joint as its `initial_value`."""
    mimics: dict[str, str] = field(default_factory=dict)
    roots: list[str] = field(default_factory=list)
    """The links without a parent, that of the largest tree first."""
    massless_bases: list[str] = field(default_factory=list)
    """The links on no joint that had no mass, and were given one."""
    options: set[str] = field(default_factory=set)
    """The simulation options that a `<mujoco>` block sets."""


def first_xacro(robot: Element) -> Element | None:
    """Return the first element with xacro that would change the robot if it were expanded."""
    for child in robot.children:
        # Xacro inside <gazebo> or <ros2_control> cannot change the robot.
        if child.tag in ("link", "joint") or "xacro:" in child.tag:
            for element in child.walk():
                values = element.attributes.values()
                if "xacro:" in element.tag or any(map(_XACRO_VALUE.search, values)):
                    return element
    return None


def read_facts(robot: Element) -> UrdfFacts:
    """Return the facts of a `<robot>`, and refuse one that MuJoCo would misread."""
    _check_names(robot)
    check_urdf_numbers(robot)
    facts = UrdfFacts(roots=_roots(robot), initial=_initial_values(robot))
    for option in robot.find("mujoco", "option"):
        facts.options |= option.attributes.keys()
    for joint in robot.find("joint"):
        name = joint["name"]
        for mimic in joint.find("mimic"):
            facts.mimics[name] = mimic["joint"]
        for limit in joint.find("limit"):
            if limit["effort"].strip().startswith("-"):
                facts.unrated.add(name)
            if limit["velocity"].strip():
                facts.speeds[name] = _number(limit, "velocity")
        if joint["type"] == "planar":
            facts.planar.add(name)
        if joint["type"] in ("revolute", "prismatic"):
            facts.bounded.add(name)
            _read_range(joint, facts)
    return facts


def _read_range(joint: Element, facts: UrdfFacts) -> None:
    """Add to the facts whether a joint is locked, and its soft limits."""
    name = joint["name"]
    for limit in joint.find("limit"):
        low = _number(limit, "lower")
        high = _number(limit, "upper")
        # Exporters give a hinge the limits 0 and 0 when nobody has chosen any.
        is_deliberate = (limit["lower"] or limit["upper"]) and (low or joint["type"] == "prismatic")
        if low == high and is_deliberate and math.isfinite(low) and name not in facts.mimics:
            facts.locked[name] = low
    for safety in joint.find("safety_controller"):
        low = _number(safety, "soft_lower_limit")
        high = _number(safety, "soft_upper_limit")
        if low < high:
            facts.soft_limits[name] = low, high


def _initial_values(robot: Element) -> dict[str, float]:
    """Return the `initial_value` of each joint's position interface in `<ros2_control>`."""
    initial = {}
    for joint in robot.find("ros2_control", "joint"):
        positions = [interface for interface in joint.children if interface["name"] == "position"]
        for param in (param for interface in positions for param in interface.find("param")):
            if param["name"] == "initial_value" and param.text.strip() and "$" not in param.text:
                initial[joint["name"]] = _parse(param.text, "initial_value", param.line)
    return initial


def _number(element: Element, attribute: str) -> float:
    """Return an attribute's value. In URDF, one that is left out is 0."""
    return _parse(element[attribute].strip() or "0", attribute, element.line)


def _parse(text: str, what: str, line: int) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise Error(
            f"Line {line} gives {what} as '{text.strip()}'. Write a plain number there, with a "
            "point for decimals."
        )
    return value


def _check_names(robot: Element) -> None:
    for tag in ("link", "joint"):
        seen = set()
        for element in robot.find(tag):
            if element["name"] in seen:
                raise Error(
                    f"Line {element.line} has a second {tag} named '{element['name']}'. "
                    "Rename one of them."
                )
            seen.add(element["name"])


def _roots(robot: Element) -> list[str]:
    """Return the links without a parent, that of the largest tree first. Refuse any other graph."""
    tree = nx.DiGraph(
        (parent["link"], child["link"])
        for joint in robot.find("joint")
        for parent, child in zip(joint.find("parent"), joint.find("child"), strict=False)
    )
    if tree and not nx.is_branching(tree):
        raise Error("Its joints form a loop, or give a link two parents. URDF allows a tree only.")
    limits.check(nx.dag_longest_path_length(tree), limits.MAX_DEPTH, "links in one chain")
    links = {link["name"] for link in robot.find("link")}
    tree.add_nodes_from(sorted(links))
    roots = [name for name in tree if name in links and not tree.in_degree(name)]
    return sorted(roots, key=lambda name: -len(nx.descendants(tree, name)))


def keep_visuals(robot: Element) -> list[Edit]:
    """Add the switch that makes MuJoCo keep visual shapes, which it takes from the file alone."""
    switch = ' discardvisual="false"'
    for compiler in robot.find("mujoco", "compiler"):
        after_tag = compiler.start + len("<compiler")
        return [] if compiler["discardvisual"] else [Edit(after_tag, after_tag, switch)]
    for block in robot.find("mujoco"):
        if block.closed:
            return [Edit(block.start, block.end, f"<mujoco><compiler{switch}/></mujoco>")]
        return [Edit(block.end, block.end, f"<compiler{switch}/>")]
    return [Edit(robot.end, robot.end, f"<mujoco><compiler{switch}/></mujoco>")]


def unname_repeated_shapes(robot: Element) -> list[Edit]:
    """URDF lets shapes share a name. MuJoCo drops the repeats too, but prints a warning."""
    edits = []
    seen = set()
    for shape in (shape for link in robot.find("link") for shape in link.children):
        if shape.tag in ("visual", "collision") and shape["name"]:
            if shape["name"] in seen:
                edits.append(retagged(shape, {}))
            seen.add(shape["name"])
    return edits


def quaternions_to_rpy(robot: Element) -> list[Edit]:
    """Rewrite the `quat_xyzw` of URDF 1.1, which MuJoCo would skip."""
    parts = robot.find("link") + robot.find("joint")
    origins = [element for part in parts for element in part.walk() if element.tag == "origin"]
    return [
        retagged(origin, {"xyz": origin["xyz"] or "0 0 0", "rpy": _rpy(origin)})
        for origin in origins
        if origin["quat_xyzw"]
    ]


def rotation_of(origin: Element | None) -> np.ndarray:
    """Return the rotation `[3, 3]` of an `<origin>`, or the identity for None."""
    if origin is None:
        return np.eye(3)
    written = _rpy(origin) if origin["quat_xyzw"] else origin["rpy"]
    angles = np.array(written.split() or ["0", "0", "0"], dtype=float)
    quaternion = np.zeros(4)
    mujoco.mju_euler2Quat(quaternion, angles, "XYZ")
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, quaternion)
    return matrix.reshape(3, 3)


def _rpy(origin: Element) -> str:
    """Return an origin's `quat_xyzw` as the text of an `rpy` attribute."""
    from scipy.spatial.transform import Rotation  # slow to import, and few files need it

    quaternion = [_parse(word, "quat_xyzw", origin.line) for word in origin["quat_xyzw"].split()]
    if origin["rpy"] or len(quaternion) != 4 or not 0 < math.hypot(*quaternion) < math.inf:
        raise Error(
            f"Line {origin.line} must give either rpy, or quat_xyzw as four numbers that are not "
            "all zero."
        )
    with warnings.catch_warnings(action="ignore"):  # at gimbal lock the angles are still right
        return " ".join(map(str, Rotation.from_quat(quaternion).as_euler("xyz").tolist()))
