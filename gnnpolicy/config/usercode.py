"""The caller's own code. A run stores only its name, so it is passed again to load the run."""

import re
import sys
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from gnnpolicy.errors import Error, suggest

USER_PREFIX = "user:"


@dataclass(frozen=True)
class UserCode:
    """Each field is an object or `file.py:name`, as the caller gave it, or None."""

    task: Any = None
    layer: Any = None
    network: Any = None
    environment: Any = None
    space: Any = None
    fitness: Any = None
    rewards: tuple[Any, ...] = ()
    features: tuple[Any, ...] = ()


NO_CODE = UserCode()


def is_reference(source: object) -> bool:
    """Whether `source` is text of the form `file.py:name`."""
    return isinstance(source, str) and source.rpartition(":")[0].lower().endswith(".py")


def names_code(name: str) -> bool:
    """Whether using a name would run code: `file.py:name`, a xacro file, or `module:Env-v0`."""
    imports_module = re.match(r"(?!openspiel:)[\w.]+:[^\\/]", name.strip(), re.IGNORECASE)
    return is_reference(name) or ".xacro" in name.lower() or bool(imports_module)


def find(source: Any) -> Any:
    """Return what `file.py:name` names, or else `source` itself.

    This runs the file, so it must never be given a name that a run has stored.
    """
    if not is_reference(source):
        return source
    file, _, name = source.rpartition(":")
    path = Path(file).expanduser()
    if not path.is_file():
        raise Error(f"There is no file {file}. Give your code as path/to/file.py:name.")
    defined = vars(_run(path.resolve(), path.read_bytes()))
    if name not in defined:
        names = [key for key, value in defined.items() if callable(value)]
        raise Error(f"{file} defines no '{name}'. {suggest(name, names)}")
    return defined[name]


def name_of(source: Any) -> str:
    """Return the name under which a run remembers the caller's object, or "" for None."""
    found = find(source)
    return "" if found is None else USER_PREFIX + getattr(found, "__name__", type(found).__name__)


def not_stored(what: str, name: str, how: str) -> Error:
    """Return the error for a run whose code was not passed. `how` has a {} for the name."""
    plain_name = name.removeprefix(USER_PREFIX)
    return Error(
        f"The run's {what}, {plain_name}, is your own code, which a run does not store. "
        f"Pass it again: {how.format(plain_name)}."
    )


@cache
def _run(path: Path, content: bytes) -> ModuleType:
    # A real module, since PyG reads a layer's source through it.
    module = ModuleType(f"_user_{sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(content, path, "exec"), vars(module))
    return module
