"""The source file and the header of a C export, and when they may replace what is there."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from gnnpolicy.errors import Error, require
from gnnpolicy.output import replacing

if TYPE_CHECKING:
    from onnx import ModelProto

_MARK = "/* Written by `gnnpolicy export`, which will replace any edit."
_HEAD_BYTES = 1000


def is_c(file: Path) -> bool:
    return file.suffix.lower() == ".c"


def check_destination(source_file: Path) -> None:
    """Refuse a name that `#include` cannot hold, and a file of the user's own in either place."""
    require("emx_onnx_cgen", "onnx", "Exporting as C")
    if source_file.suffix != ".c":
        raise Error(f"Compilers take {source_file} for C++. End its name in a small .c.")
    name = source_file.name
    if not name.isprintable() or re.search(r"""["'\\]|\?\?""", name):
        raise Error(
            f"C cannot include a header named after {name!r}. "
            "Give --out a name without quotes, backslashes, control characters or '??'."
        )
    for file in (source_file, source_file.with_suffix(".h")):
        if file.exists() and not _head(file).startswith(_MARK):
            raise Error(
                f"The export would replace {file}, which no export wrote. "
                "Move that file, or give --out another name."
            )


def write_c(model: "ModelProto", partial: Path, header_file: Path) -> None:
    """Write the source to `partial`, which the caller renames, and then the header."""
    from gnnpolicy.training.exporting.c.source import as_c

    source, header = as_c(model, header_file.name, _MARK)
    partial.write_text(source, encoding="utf-8")
    with replacing(header_file) as partial_header:
        partial_header.write_text(header, encoding="utf-8")


def recorded_digest(source_file: Path) -> str | None:
    """Return the digest of the body that an earlier export wrote beside this file, if one did."""
    match = re.search(r"digest is (\w+)", _head(source_file))
    return match[1] if match else None


def _head(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return stream.read(_HEAD_BYTES).decode(errors="replace")
    except OSError:
        return ""
