"""Expand a xacro file. Xacro evaluates the expressions in it, so it is trusted like a script."""

import io
from contextlib import redirect_stderr
from pathlib import Path
from threading import Lock
from typing import Any
from unittest.mock import patch

from gnnpolicy.errors import Error, listed, require
from gnnpolicy.robots.io import limits
from gnnpolicy.robots.io.paths import MISSING, locate
from gnnpolicy.robots.io.xml_scan import read_text

_LOCK = Lock()  # The library keeps its state in module variables.
_PACKAGE = "package://"


def is_xacro(path: Path) -> bool:
    """Whether the file's name allows it to be run."""
    return ".xacro" in (suffix.lower() for suffix in path.suffixes[-2:])


def expand_xacro(path: Path, notes: list[str]) -> str:
    """Return the XML that a file expands to, with each `<xacro:arg>` at its default."""
    xacro = require("xacro", "xacro", "It is a xacro file. Reading it")
    hooks = _Hooks(xacro, path.parent)
    with (
        _LOCK,
        # The library has no settings for these. It would ask an installed ROS for each package.
        patch("xacro.substitution_args._eval_find", hooks.find),
        patch.dict("xacro.substitution_args._eval_dict", find=hooks.find),
        patch("xacro.abs_filename_spec", hooks.resolve),
        patch("xacro.parse", hooks.parse),
        patch("xacro.handle_macro_call", hooks.call_macro),
        patch("xacro.warning", hooks.warn),
        redirect_stderr(io.StringIO()),  # where it traces each warning
    ):
        try:
            text = str(xacro.process_file(str(path)).documentElement.toxml())
        except Exception as error:  # an expression may raise anything
            file = xacro.filestack[-1] if xacro.filestack else path
            raise Error(f"Xacro stopped in {file}. {_explain(error)}") from error
    limits.check(len(text), limits.MAX_FILE_BYTES, "bytes when expanded")
    notes.append("It is expanded with xacro, each argument at its default.")
    if hooks.found:
        notes.append(f"Packages' files were looked for near it: {listed(hooks.found, 1)}.")
    if hooks.warnings:
        notes.append(f"Xacro warns: {listed(hooks.warnings, 2)}.")
    return text


class _Hooks:
    """Make xacro find files as meshes are found, read them as a URDF is read, and keep limits."""

    def __init__(self, xacro: Any, folder: Path) -> None:
        self._folder, self._parse = folder, xacro.parse
        self._resolve, self._call_macro = xacro.abs_filename_spec, xacro.handle_macro_call
        self._files = self._elements = 0
        self.found: list[str] = []
        self.warnings: list[str] = []

    def find(self, package: str) -> str:
        """Put off the search until a file is needed. Many packages serve only a simulator."""
        return _PACKAGE + package

    def resolve(self, written: str) -> str:
        if not written.startswith(_PACKAGE):
            return str(self._resolve(written))
        path = locate(written, self._folder)
        if path:
            self.found.append(f"'{written}' is {path}")
        return str(path or written)

    def parse(self, text: str | None, filename: str | None = None) -> Any:
        self._files += 1
        limits.check(self._files, limits.MAX_FILES, "included files")
        if filename and Path(filename).is_file():
            text = read_text(Path(filename))
        return self._parse(text, filename)

    def call_macro(self, element: Any, *scope: Any) -> Any:
        """Xacro offers every element here, so this also stops a file that multiplies them."""
        self._elements += 1
        limits.check(self._elements, limits.MAX_XACRO_ELEMENTS, "elements or more when expanded")
        return self._call_macro(element, *scope)

    def warn(self, *words: Any, **_: Any) -> None:
        self.warnings.append(" ".join(map(str, words)))


def _explain(error: Exception) -> str:
    """Return the first cause of xacro's error, and a remedy."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, Error):
            return str(cause)
        if isinstance(cause, RecursionError):
            return "A macro calls itself, or a file includes itself, without end. Break that cycle."
        if isinstance(cause, FileNotFoundError):
            return f"'{cause.filename.removeprefix('./')}' {MISSING}"
        cause = cause.__context__
    said = " ".join(str(error).split()).rstrip(".")
    if "Undefined substitution argument" in said:
        return f'{said}. Give it a value with <xacro:arg name="..." default="..."/>.'
    if "unbound prefix" in said:
        return 'Add xmlns:xacro="http://www.ros.org/wiki/xacro" to its <robot>.'
    return f'It says: "{said}". Correct that.'
