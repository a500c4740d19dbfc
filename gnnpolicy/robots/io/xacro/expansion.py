"""Expand a xacro file in a process of its own, which can be stopped whatever it computes."""

import json
import os
import subprocess
import sys
from pathlib import Path

from gnnpolicy.errors import Error, require
from gnnpolicy.robots.io import limits

_EXPANDER = "gnnpolicy.robots.io.xacro.process"


def is_xacro(path: Path) -> bool:
    """Whether the file's name asks for it to be expanded."""
    return path.suffix.lower() == ".xacro"


def expand_xacro(path: Path, notes: list[str]) -> str:
    """Return the XML that a file expands to, with each `<xacro:arg>` at its default."""
    require("xacro", "xacro", "It is a xacro file. Reading it")
    request = {
        "path": str(path.absolute()),
        "max_elements": limits.MAX_XACRO_ELEMENTS,
        "max_seconds": limits.MAX_XACRO_SECONDS,
    }
    # The child imports from where this process does, and -P keeps the robot's folder out of that.
    import_path = os.pathsep.join(filter(None, sys.path))
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", _EXPANDER],
            input=json.dumps(request).encode(),
            env=os.environ | {"PYTHONPATH": import_path},
            capture_output=True,
            timeout=limits.MAX_XACRO_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired as error:
        raise Error(
            f"Its xacro is not expanded after {limits.MAX_XACRO_SECONDS} s, which is the limit. "
            "Look for an expression or a macro that does far more than it should."
        ) from error
    except subprocess.CalledProcessError as error:
        last_line = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Error(
            f"The process that expands its xacro ended with status {error.returncode}: "
            f"{last_line or 'it may have run out of memory'}. Simplify its expressions, or "
            "expand it first: xacro robot.urdf.xacro > robot.urdf"
        ) from error
    answer = json.loads(process.stdout)
    if "error" in answer:
        raise Error(answer["error"])
    notes += answer["notes"]
    return str(answer["text"])
