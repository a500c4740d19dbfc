"""Read and compile robot files, turning MuJoCo's errors into ones that name a remedy."""

import warnings
from pathlib import Path

import mujoco

from gnnpolicy.errors import Error

ROBOT_SUFFIXES = (".xml", ".mjcf", ".mjz")


def read_file(path: Path) -> mujoco.MjSpec:
    """Parse an MJCF file."""
    try:
        return mujoco.MjSpec.from_file(str(path.resolve()))
    except ValueError as error:
        raise _explained(error) from error


def compile_spec(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compile a spec."""
    try:
        with warnings.catch_warnings(action="ignore"):  # deprecations, which are not ours to fix
            return spec.compile()
    except ValueError as error:
        raise _explained(error) from error


def _explained(error: ValueError) -> Error:
    return Error(f"MuJoCo says: {' '.join(str(error).split())}. Correct the file there.")
