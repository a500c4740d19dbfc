"""A first look at a robot file's text, for what MuJoCo would drop, misread or choke on.

MuJoCo still does the parsing. The lenient HTML tokeniser is used because real URDFs hold vendor
blocks that a strict XML parser rejects.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from html.parser import HTMLParser

import networkx as nx

from gnnpolicy.errors import Error
from gnnpolicy.robots.io import limits

_XACRO_VALUE = re.compile(r"\$\{|\$\((?!find )")
_KEEP_VISUALS = ' discardvisual="false"'


@dataclass
class UrdfFacts:
    """What a URDF says and MuJoCo does not keep. Joints and links go by name."""

    speeds: dict[str, float] = field(default_factory=dict)
    """The velocity limit of each joint that states one."""
    bounded: set[str] = field(default_factory=set)
    """The joints of a type that should have limits."""
    unrated: set[str] = field(default_factory=set)
    """The joints whose effort is negative, which means none. MuJoCo drops the sign."""
    initial: dict[str, float] = field(default_factory=dict)
    """The position that `<ros2_control>` gives each joint as its `initial_value`."""
    mimics: dict[str, str] = field(default_factory=dict)
    roots: list[str] = field(default_factory=list)
    """The links without a parent, that of the largest tree first."""


class XmlScan(HTMLParser):
    """Facts about one file."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text, self.root = text, ""
        self.urdf = UrdfFacts()
        self._names: dict[str, set[str]] = {"link": set(), "joint": set()}
        self._open: list[tuple[str, str, float]] = []  # each open element's tag, name and copies
        self._joints = self._parts = 0.0
        self._insertion = (1, 0, "")
        self._ends: dict[str, dict[str, str]] = defaultdict(dict)  # each URDF joint's two links
        with suppress(AssertionError):  # the tokeniser's word for garbage, which MuJoCo will report
            self.feed(text)
        links = nx.DiGraph(
            (ends["parent"], ends["child"]) for ends in self._ends.values() if len(ends) == 2
        )
        if links and not nx.is_branching(links):
            raise Error(
                "Its joints form a loop, or give a link two parents. URDF allows a tree only."
            )
        limits.check(nx.dag_longest_path_length(links), limits.MAX_DEPTH, "links in one chain")
        links.add_nodes_from(sorted(self._names["link"]))
        roots = [
            name for name in links if name in self._names["link"] and not links.in_degree(name)
        ]
        self.urdf.roots = sorted(roots, key=lambda name: -len(nx.descendants(links, name)))

    def keeping_visuals(self) -> str:
        """Return a URDF with the switch that makes MuJoCo keep its visual shapes.

        The parser takes that switch from the file alone. No line number changes.
        """
        line, column, addition = self._insertion
        lines = self.text.split("\n")
        at = sum(len(earlier) + 1 for earlier in lines[: line - 1]) + column
        return self.text[:at] + addition + self.text[at:]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {key: value or "" for key, value in attrs}
        self.root = self.root or tag
        copies = self._open[-1][2] if self._open else 1.0
        if tag == "replicate":
            with suppress(ValueError):  # MuJoCo reports a count that is no number
                copies *= max(1.0, float(values.get("count", 1)))
        self._open.append((tag, values.get("name", ""), copies))
        limits.check(len(self._open), limits.MAX_DEPTH, "levels of nesting")
        if self.root == "robot":
            self._urdf_element(tuple(tag for tag, _, _ in self._open[:4]), values)
        elif len(self._open) > 2 and self._open[1][0] == "worldbody":
            self._joints += copies * (tag in ("joint", "freejoint"))
            self._parts += copies * (tag in ("body", "geom", "site", "attach"))
        limits.check(self._joints, limits.MAX_JOINTS, "joints or more")
        limits.check(self._parts, limits.MAX_PARTS, "parts or more")

    def handle_endtag(self, tag: str) -> None:
        if any(tag == name for name, _, _ in self._open):
            while self._open.pop()[0] != tag:
                pass

    def handle_data(self, data: str) -> None:
        named = [(tag, name) for tag, name, _ in self._open]
        match named:
            case [_, ("ros2_control", _), ("joint", joint), (_, "position"), (_, "initial_value")]:
                with suppress(ValueError):
                    self.urdf.initial[joint] = float(data)

    def _urdf_element(self, path: tuple[str, ...], values: dict[str, str]) -> None:
        line, column = self.getpos()
        written = self.get_starttag_text() or ""
        # Xacro inside <gazebo> or <ros2_control> cannot change the robot.
        shapes_robot = len(path) > 1 and (path[1] in ("link", "joint") or "xacro:" in path[1])
        unexpanded = "xacro:" in self._open[-1][0] or any(map(_XACRO_VALUE.search, values.values()))
        if shapes_robot and unexpanded:
            raise Error(
                f"Line {line} holds unexpanded xacro, which MuJoCo would skip, building the wrong "
                "robot. Expand it first: xacro robot.urdf.xacro > robot.urdf"
            )
        compiler = f"<compiler{_KEEP_VISUALS}/>"
        if path == ("robot",):
            self._insertion = line, column + len(written), f"<mujoco>{compiler}</mujoco>"
        elif path == ("robot", "mujoco"):
            closed = written.endswith("/>")
            self._insertion = line, column + len(written), "" if closed else compiler
        elif path == ("robot", "mujoco", "compiler"):
            addition = "" if "discardvisual" in values else _KEEP_VISUALS
            self._insertion = line, column + len("<compiler"), addition
        elif path in (("robot", "joint"), ("robot", "link")):
            name = values.get("name", "")
            if name in self._names[path[1]]:
                raise Error(
                    f"Line {line} has a second {path[1]} named '{name}'. Rename one of them."
                )
            self._names[path[1]].add(name)
            self._parts += path[1] == "link"
            self._joints += path[1] == "joint" and values.get("type") != "fixed"
            if values.get("type") in ("revolute", "prismatic"):
                self.urdf.bounded.add(name)
        elif path == ("robot", "joint", "mimic"):
            self.urdf.mimics[self._open[1][1]] = values.get("joint", "")
        elif path in (("robot", "joint", "parent"), ("robot", "joint", "child")):
            self._ends[self._open[1][1]][path[2]] = values.get("link", "")
        elif path == ("robot", "joint", "limit"):
            if values.get("effort", "").strip().startswith("-"):
                self.urdf.unrated.add(self._open[1][1])
            with suppress(ValueError):
                self.urdf.speeds[self._open[1][1]] = float(values.get("velocity", ""))
