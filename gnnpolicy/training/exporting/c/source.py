"""`as_c`: the text of the source file and of the header, from an exported ONNX model."""

import json
from importlib.resources import files

import jinja2
import onnx

from gnnpolicy.training.exporting.c.graph import translate
from gnnpolicy.training.exporting.c.interface import Field, string_literal, tables
from gnnpolicy_runtime.recording import recording_head

_KEPT = ("state", "next_state", "last_ctrl")
"""The tensors that go from one step to the next, which the caller never sees."""
_LINE_WIDTH = 100


def as_c(model: onnx.ModelProto, header_name: str, mark: str) -> tuple[str, str]:
    """Return the source, which includes `header_name`, and the header. Both begin with `mark`."""
    about = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    inputs = [Field.of(value, about) for value in model.graph.input]
    outputs = [Field.of(value, about) for value in model.graph.output]
    kept = [field for field in inputs + outputs if field.name in _KEPT]
    inputs = [field for field in inputs if field not in kept]
    outputs = [field for field in outputs if field not in kept]
    columns = {"time": ["seconds"]}
    columns |= {field.tensor: field.elements("inputs") for field in inputs}
    columns |= {field.tensor: field.elements("outputs") for field in outputs}
    columns |= {"status": ["(float)outputs->status"], "actual_mode": ["(float)outputs->mode"]}
    columns.pop("heights", None)
    sizes = {name: len(elements) for name, elements in columns.items()}
    head = recording_head({"about": about}, sizes).encode("ascii")
    features = [field.name for field in inputs] + ["servos"] * ("servos" in about)
    context = {
        "mark": mark,
        "about": about,
        "header_name": header_name,
        "graph": translate(model),
        "tables": tables(about),
        "features": features,
        "inputs": inputs,
        "outputs": outputs,
        "kept": kept,
        "columns": [element for elements in columns.values() for element in elements],
        "recording_head": [str(byte) for byte in (*head, 0)],
    }
    return _render("robot.c.j2", context), _render("robot.h.j2", context)


def _render(name: str, context: dict[str, object]) -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"rows": _rows, "string_literal": string_literal}
    template = (files("gnnpolicy.assets") / "c" / name).read_text(encoding="utf-8")
    return environment.from_string(template).render(context)


def _rows(entries: list[str]) -> str:
    """Return an array's entries on indented lines, none of which breaks inside an entry."""
    count = max(1, (_LINE_WIDTH - 4) // (max(map(len, entries)) + 2))
    lines = (", ".join(entries[start : start + count]) for start in range(0, len(entries), count))
    return ",\n".join(f"    {line}" for line in lines)
