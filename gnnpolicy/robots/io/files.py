"""Read and compile robot files, turning MuJoCo's errors into ones that name a remedy."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import mujoco

from gnnpolicy.errors import Error
from gnnpolicy.robots.io import limits
from gnnpolicy.robots.io.xml_scan import UrdfFacts, XmlScan

ROBOT_SUFFIXES = (".xml", ".mjcf", ".mjz", ".urdf")
_REMEDIES = {
    "global coordinates": (
        'Do not just delete coordinate="global": the file would then load as a different robot. '
        "Convert it with MuJoCo 2.3.3: MjModel.from_xml_path, then mj_saveLastXML."
    ),
    "unrecognized attribute: 'collision'": (
        'This is an old MJCF attribute. Delete it; if it was "predefined", also set contype="0" '
        'and conaffinity="0" on every geom, or new contacts will appear.'
    ),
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


def from_spec(spec: mujoco.MjSpec) -> Parsed:
    """Wrap a spec. One that MuJoCo parsed from a URDF is known by the defaults it gets then."""
    compiler = spec.compiler
    was_urdf = compiler.fusestatic and not compiler.degree and not spec.actuators
    return Parsed(spec, UrdfFacts() if was_urdf else None)


def read_file(path: Path) -> Parsed:
    """Parse an MJCF, URDF or MJZ file, whatever its name ends in."""
    path = path.resolve()
    try:
        if path.suffix.lower() == ".mjz":
            with explained():
                return Parsed(mujoco.MjSpec.from_file(str(path)))
        limits.check(path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
        scan = XmlScan(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise Error(f"It cannot be read: {error.strerror}. Check its permissions.") from error
    if scan.root not in ("mujoco", "robot"):
        raise Error(
            "It begins with neither <mujoco> nor <robot>. Give an MJCF or URDF file, saved as "
            "UTF-8 (not UTF-16). If it is a Git LFS pointer, run `git lfs pull`."
        )
    is_urdf = scan.root == "robot"
    text = scan.keeping_visuals() if is_urdf else scan.text
    # MuJoCo goes by the suffix, and finds included files beside the name that it is given.
    name = str(path.with_suffix(".xml"))
    with explained():
        spec = mujoco.MjSpec.from_file(name, include={name: text.encode()})
    return Parsed(spec, scan.urdf if is_urdf else None)


def compile_spec(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compile a spec that is within the limits."""
    limits.check(len(spec.joints), limits.MAX_JOINTS, "joints")
    with explained():
        return spec.compile()


@contextmanager
def explained() -> Iterator[None]:
    """Raise MuJoCo's complaints about a model as `Error`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # deprecations, which are not ours to fix
            yield
    except (ValueError, mujoco.FatalError) as error:
        said = " ".join(str(error).split()).removeprefix("Error: ").rstrip(".")
        remedy = next((r for clue, r in _REMEDIES.items() if clue in said), "Correct that.")
        raise Error(f'MuJoCo says: "{said}". {remedy}') from error
