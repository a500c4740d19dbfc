"""The process that expands one xacro. It reads a request as JSON, and writes the answer as JSON.

The xacro library has no settings for how it evaluates expressions or finds files, so those of its
functions are replaced. That lasts only as long as this process.
"""

import faulthandler
import io
import json
import os
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import patch
from xml.dom import minidom

import xacro  # type: ignore[import-untyped]
from xacro import substitution_args

from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.io import limits
from gnnpolicy.robots.io.assets.paths import MISSING
from gnnpolicy.robots.io.xacro import expressions
from gnnpolicy.robots.io.xacro.files import XacroFiles, as_written, find
from gnnpolicy.robots.io.xml_scan import read_text


class _Expansion:
    """One run of the library, with this class's methods in place of its own functions."""

    def __init__(self, path: Path, max_elements: int) -> None:
        self._path = path
        self._max_elements = max_elements
        self._files = XacroFiles(path.parent)
        self._library_parse = xacro.parse
        self._library_call_macro = xacro.handle_macro_call
        self._file_count = 0
        self._element_count = 0
        self._symbols: Mapping[str, object] = {}
        self._warnings: list[str] = []
        self._variables: set[str] = set()

    def text(self) -> str:
        """Return the expanded XML."""
        self._replace_functions()
        with redirect_stderr(io.StringIO()):  # where the library traces each warning
            root = xacro.process_file(str(self._path)).documentElement
        self._files.settle_paths(root)
        text = str(root.toxml())
        limits.check(len(text), limits.MAX_FILE_BYTES, "bytes when expanded")
        return text

    def notes(self) -> list[str]:
        """Return what the expansion assumed."""
        notes = ["It is expanded with xacro, each argument at its default."]
        if packages := [f"'{name}' is {folder}" for name, folder in self._files.packages.items()]:
            notes.append(f"Its packages were looked for: {', '.join(packages)}.")
        if self._variables:
            notes.append(f"It reads environment variables: {', '.join(sorted(self._variables))}.")
        if self._warnings:
            notes.append(f"Xacro warns: {as_written(listed(self._warnings, 2))}.")
        return notes

    def _replace_functions(self) -> None:
        """Replace by `patch`, which fails if a version of the library lacks the function."""
        replacements = {
            "safe_eval": self._evaluate,
            "abs_filename_spec": self._resolve,
            "get_include_files": self._included,
            "open": self._open_data,
            "parse": self._parse,
            "handle_macro_call": self._call_macro,
            "warning": self._warn,
            "substitution_args.eval": self._evaluate_substitution,
            "substitution_args._eval_find": find,
            "substitution_args._eval_env": self._variable,
            "substitution_args._eval_optenv": self._optional_variable,
        }
        for name, function in replacements.items():
            patch(f"xacro.{name}", function).start()
        substitution_args._eval_dict.update(
            find=find, env=self._variable, optenv=self._optional_variable
        )
        xacro._global_symbols["python"].update(type=expressions.type_of, vars=lambda: self._symbols)

    def _evaluate(self, expression: str, symbols: Mapping[str, object]) -> object:
        """Evaluate `${...}`, or a number with a unit in YAML."""
        outer_symbols = self._symbols
        self._symbols = symbols
        try:
            return expressions.evaluate(expression, symbols)
        finally:
            self._symbols = outer_symbols

    def _evaluate_substitution(
        self, expression: str, _globals: object, symbols: MutableMapping[str, object]
    ) -> object:
        """Evaluate `$(eval ...)`, to which the library would give all of Python's builtins."""
        return self._evaluate(expression, ChainMap(symbols, xacro._global_symbols["python"]))

    def _resolve(self, written: str) -> str:
        return self._files.resolve(written, xacro.filestack[-1])

    def _included(self, written: str, symbols: Mapping[str, object]) -> Iterator[str]:
        name = str(xacro.eval_text(written, symbols))
        paths = self._files.included(name, xacro.filestack[-1])
        if not paths:
            self._warn(f"the pattern '{name}' matches no file")
        yield from paths

    def _open_data(self, filename: str) -> io.StringIO:
        return io.StringIO(self._files.read_data(filename, xacro.filestack))

    def _parse(self, text: str | None, filename: str | None = None) -> object:
        self._file_count += 1
        limits.check(self._file_count, limits.MAX_FILES, "included files")
        if filename and Path(filename).is_file():
            text = read_text(Path(filename))
        return self._library_parse(text, filename)

    def _call_macro(self, element: minidom.Element, *scope: object) -> object:
        """Xacro offers every element here, so this also stops a file that multiplies them."""
        self._element_count += 1
        limits.check(self._element_count, self._max_elements, "elements or more when expanded")
        return self._library_call_macro(element, *scope)

    def _variable(self, name: str) -> str:
        if name not in os.environ:
            raise Error(f"It needs the environment variable {name}. Set that.")
        return self._optional_variable(name)

    def _optional_variable(self, name: str, default: str = "") -> str:
        if name in os.environ:
            self._variables.add(name)
        return os.environ.get(name, default)

    def _warn(self, *words: object, **_options: object) -> None:
        self._warnings.append(" ".join(map(str, words)))


def _explain(error: Exception) -> str:
    """Return the first cause of xacro's error, and a remedy."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, Error):
            return str(cause)
        if isinstance(cause, RecursionError):
            return "A macro calls itself, or a file includes itself, without end. Break that cycle."
        if isinstance(cause, MemoryError):
            return "It ran out of memory. Look for an expression that makes a huge text or list."
        if isinstance(cause, FileNotFoundError):
            return f"'{cause.filename.removeprefix('./')}' {MISSING}"
        cause = cause.__context__
    message = " ".join(str(error).split()).rstrip(".")
    if "Undefined substitution argument" in message:
        return f'{message}. Give it a value with <xacro:arg name="..." default="..."/>.'
    if "unbound prefix" in message:
        return 'Add xmlns:xacro="http://www.ros.org/wiki/xacro" to its <robot>.'
    return f'It says: "{message}". Correct that.'


def _limit_memory() -> None:
    """Let this process grow by `MAX_XACRO_MEMORY` at most. Only Linux enforces such a limit."""
    if sys.platform == "linux":
        import resource

        pages = int(Path("/proc/self/statm").read_text().split()[0])
        allowed = pages * resource.getpagesize() + limits.MAX_XACRO_MEMORY
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY or allowed < soft:
            resource.setrlimit(resource.RLIMIT_AS, (allowed, hard))


def _main() -> None:
    request = json.load(sys.stdin)
    # The parent keeps the time limit. This ends the process if the parent is killed first.
    faulthandler.dump_traceback_later(2 * request["max_seconds"], exit=True)
    _limit_memory()
    expansion = _Expansion(Path(request["path"]), request["max_elements"])
    try:
        answer = {"text": expansion.text(), "notes": expansion.notes()}
    except Exception as error:  # an expression may raise anything
        file = xacro.filestack[-1] if xacro.filestack else request["path"]
        answer = {"error": as_written(f"Xacro stopped in {file}. {_explain(error)}")}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    _main()
