"""Read and compile robot files, turning MuJoCo's errors into ones that name a remedy."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import mujoco

from gnnpolicy.errors import Error
from gnnpolicy.robots.io import limits
from gnnpolicy.robots.io.mjcf.includes import (
    Contents,
    Scanned,
    survey_archive,
    survey_contents,
    survey_file,
)
from gnnpolicy.robots.io.mjcf.motor_ratings import Nominal, read_nominals
from gnnpolicy.robots.io.mjcf.old_syntax import OldMjcf
from gnnpolicy.robots.io.urdf.text import (
    UrdfFacts,
    first_xacro,
    keep_visuals,
    quaternions_to_rpy,
    read_facts,
    unname_repeated_shapes,
)
from gnnpolicy.robots.io.xacro.expansion import expand_xacro, is_xacro
from gnnpolicy.robots.io.xml_scan import Edit, Element, edited, read_text, retagged, scan, text_of

ROBOT_SUFFIXES = (".xml", ".mjcf", ".mjz", ".urdf")
"""Of the files that a folder stands for. Most xacro files are only parts of a robot."""
_OTHER_FORMATS = {
    "html": "It is a web page. Download the raw file, not the page that shows it.",
    "sdf": "It is SDF, Gazebo's format. Convert it, and give an MJCF or URDF file.",
    "collada": "It is a COLLADA mesh. Give the MJCF or URDF file that uses it.",
    "mujocoinclude": "It is only a part of an MJCF. Give the file that includes it.",
    "launch": "It is a ROS launch file. Give the URDF or xacro file that it names.",
    "package": "It describes a ROS package. Give the URDF or xacro file in that package.",
}
_OLD_MJCF_REMEDY = (
    "An old MJCF is read only as a plain file or an <include>, not attached or in an archive. "
    "Give that file itself. Deleting the attribute may give a different robot."
)
_REMEDIES = {
    "global coordinates": _OLD_MJCF_REMEDY,
    "unrecognized attribute: 'collision'": _OLD_MJCF_REMEDY,
    "Schema violation": "This MuJoCo has no such element or attribute. Correct or remove it.",
    "bad format in attribute": "Write a plain number there, with a point for decimals.",
    "Lengthrange computation": 'Give that actuator a lengthrange="shortest longest" of its own.',
    "A + B >= C": 'Correct that inertia, or add <compiler balanceinertia="true"/>.',
    "mass and inertia of moving": "Give that body an <inertial>, or a geom with mass.",
    "Error opening file": "Put that file where the robot file expects it.",
    "DEPTH_EXCEEDED": "MuJoCo reads 500 levels of nesting. Make the chain of bodies shorter.",
    "XML parse error": "The XML is malformed at or before that line. Look for an unclosed tag.",
}


@dataclass(frozen=True)
class Parsed:
    """A robot as its file gave it."""

    spec: mujoco.MjSpec
    urdf: UrdfFacts | None = None
    nominals: list[Nominal] = field(default_factory=list)
    """The data sheets of an MJCF's DC motors."""


def from_spec(spec: mujoco.MjSpec) -> Parsed:
    """Wrap a spec. One that MuJoCo parsed from a URDF is known by the defaults it gets then."""
    compiler = spec.compiler
    was_urdf = compiler.fusestatic and not compiler.degree and not spec.actuators
    return Parsed(spec, UrdfFacts() if was_urdf else None)


def read_file(path: Path, notes: list[str] | None = None) -> Parsed:
    """Parse an MJZ or xacro file, or an MJCF or URDF, whatever its name ends in.

    Args:
        path: the file.
        notes: added to.
    """
    notes = [] if notes is None else notes
    given = path  # a link's own suffix says what it is
    path = path.resolve()
    try:
        if given.suffix.lower() == ".mjz":
            contents = survey_archive(path)
            with explained():
                spec = mujoco.MjSpec.from_file(str(path))
            return Parsed(spec, None, read_nominals(contents.dc_motors))
        text = read_text(path)
        root = scan(text)
        if is_xacro(given) and root.tag in ("robot", "mujoco"):
            text = expand_xacro(path, notes)
            root = scan(text)
        if root.tag == "robot":
            return _read_urdf(path, text, root)
        if root.tag != "mujoco":
            raise Error(_describe_other_file(text, root))
        contents = survey_file(path, root)
    except OSError as error:
        raise Error(f"It cannot be read: {error.strerror}. Check its permissions.") from error
    return _read_mjcf(path, text, root, contents, notes)


def read_contents(path: Path, contents: Mapping[Path, bytes]) -> Parsed:
    """Parse a file that has been read before, with other contents for it and those it includes."""
    text = text_of(contents[path])
    root = scan(text)
    if root.tag == "robot":
        return _read_urdf(path, text, root)
    return _read_mjcf(path, text, root, survey_contents(path, root, contents), [], on_disk=False)


def _read_mjcf(
    path: Path, text: str, root: Element, contents: Contents, notes: list[str], on_disk: bool = True
) -> Parsed:
    """Parse an MJCF. MuJoCo reads the included files itself if they are on disk and unedited."""
    old_syntax = OldMjcf(list(contents.elements(root)))
    edits = dict(old_syntax.edits)
    included_files: dict[str, Scanned] = {}
    if edits or not on_disk:
        include_edits, included_files = _name_includes(contents)
        edits |= include_edits
    included_texts = {
        name: _apply_edits(file.text, file.root, edits).encode()
        for name, file in included_files.items()
    }
    spec = _parse(path, _apply_edits(text, root, edits), included_texts)
    with explained():
        old_syntax.restore(spec, compile_spec, notes)
    return Parsed(spec, None, read_nominals(contents.dc_motors))


def _name_includes(contents: Contents) -> tuple[dict[Element, Edit], dict[str, Scanned]]:
    """Return edits that give each `<include>` an unambiguous name, and the files by those names.

    MuJoCo tells the texts that it is handed apart by their last names alone, so files that share
    one are numbered.
    """
    includes = {element: file for element, file in contents.included.items() if file.text}
    paths = list(dict.fromkeys(file.path for file in includes.values()))
    name_counts = Counter(path.name.lower() for path in paths)
    edits = {}
    files = {}
    for element, file in includes.items():
        is_ambiguous = name_counts[file.path.name.lower()] > 1
        suffix = f".{paths.index(file.path)}.xml" if is_ambiguous else ""
        edits[element] = retagged(element, element.attributes | {"file": element["file"] + suffix})
        files[f"{file.path}{suffix}"] = file
    return edits, files


def _apply_edits(text: str, root: Element, edits: Mapping[Element, Edit]) -> str:
    """Return a file's text with those of the edits that belong to its elements."""
    return edited(text, [edits[element] for element in root.walk() if element in edits])


def _read_urdf(path: Path, text: str, robot: Element) -> Parsed:
    if unexpanded := first_xacro(robot):
        raise Error(
            f"Line {unexpanded.line} holds unexpanded xacro, which MuJoCo would skip, building the "
            "wrong robot. End the file's name in .xacro, and give that file itself. "
            "Or expand it first: xacro robot.urdf.xacro > robot.urdf"
        )
    facts = read_facts(robot)
    if not facts.roots and is_xacro(path):
        raise Error("It makes no link. If it only defines macros, give the file that calls them.")
    edits = keep_visuals(robot) + unname_repeated_shapes(robot)
    edits += quaternions_to_rpy(robot)
    return Parsed(_parse(path, edited(text, edits)), facts)


def _parse(path: Path, text: str, included: Mapping[str, bytes] | None = None) -> mujoco.MjSpec:
    # MuJoCo goes by the suffix, and finds included files beside the name that it is given. It
    # would also take this text for any included file of the same name, in whatever folder.
    name = f"{path}.xml"
    with explained():
        return mujoco.MjSpec.from_file(name, include={name: text.encode(), **(included or {})})


def _describe_other_file(text: str, root: Element) -> str:
    """Say what a file is that is no robot file."""
    if not text.strip():
        return "It is empty. Give an MJCF or URDF file."
    if text.startswith("version https://git-lfs"):
        return "It is a Git LFS pointer. Run `git lfs pull` in its repository."
    if "\0" in text:
        return "It is not UTF-8 text. Give an MJCF or URDF file, saved as UTF-8."
    is_web_page = "<!doctype html" in text[:1000].lower()
    unknown = "It begins with neither <mujoco> nor <robot>. Give an MJCF or URDF file."
    return _OTHER_FORMATS.get("html" if is_web_page else root.tag, unknown)


def compile_spec(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compile a spec that is within the limits."""
    bodies = [spec.worldbody]
    # The list grows as it is walked, breadth first. `spec.joints` would take quadratic time.
    for body in bodies:
        bodies += body.bodies
    limits.check(sum(len(body.joints) for body in bodies), limits.MAX_JOINTS, "joints")
    with explained():
        return spec.compile()


@contextmanager
def explained() -> Iterator[None]:
    """Raise MuJoCo's complaints about a model as `Error`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # deprecations, which are not ours to fix
            yield
    except (ValueError, mujoco.FatalError) as error:
        message = " ".join(str(error).split()).removeprefix("Error: ").rstrip(".")
        remedies = [remedy for clue, remedy in _REMEDIES.items() if clue in message]
        remedy = remedies[0] if remedies else "Correct that."
        raise Error(f'MuJoCo says: "{message}". {remedy}') from error
