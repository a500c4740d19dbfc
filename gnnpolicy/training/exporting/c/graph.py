"""`translate`: an ONNX graph as C functions, by emx-onnx-cgen, fitted to a microcontroller."""

import copy
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import onnx
from emx_onnx_cgen.compiler import Compiler, CompilerOptions
from emx_onnx_cgen.errors import CompilerError

from gnnpolicy.errors import Error
from gnnpolicy.training.exporting.c.rewrites import rewrite

_TEMPORARY = re.compile(r"^ +(\w+) (tmp\d+_\w+)((?:\[\d+\])+);$", re.MULTILINE)
_CALL = re.compile(r"^ +(\w+)\((.*)\);$", re.MULTILINE)
_REMEDY = "Export it as .onnx, or keep your own layer or network to common operations."


@dataclass(frozen=True)
class Graph:
    definitions: str
    """The weights, and a function for each node. All are static."""
    buffers: list[str]
    """Declarations of the arrays between the nodes, as members of the struct `memory`."""
    calls: list[str]
    """The statements of one step. They name the graph's inputs and outputs as ONNX does."""


def translate(model: onnx.ModelProto) -> Graph:
    model = copy.deepcopy(model)
    del model.metadata_props[:]  # the generator would put the user's names in a comment
    rewrite(model.graph)
    definitions, _, step = _generate(model).partition("_Bool graph_load(")
    definitions = definitions[definitions.index("#include") :]
    definitions = re.sub(r"^extern const .*\n", "", definitions, flags=re.MULTILINE)
    definitions = re.sub(r"^const ", "static const ", definitions, flags=re.MULTILINE)
    step = step.partition("void graph(")[2].partition("\n")[2]
    other_statements = _CALL.sub("", _TEMPORARY.sub("", step)).strip("}\n")
    if other_statements or "malloc(" in definitions:
        raise Error(f"As C, this network would need memory whose size can change. {_REMEDY}")
    arrays = {name: (element, shape) for element, name, shape in _TEMPORARY.findall(step)}
    calls = [(function, arguments.split(", ")) for function, arguments in _CALL.findall(step)]
    buffers, places = _share_buffers(arrays, [arguments for _, arguments in calls])
    statements = [
        f"{function}({', '.join(places.get(name, name) for name in arguments)});"
        for function, arguments in calls
    ]
    return Graph(definitions.strip(), buffers, statements)


def _generate(model: onnx.ModelProto) -> str:
    """Run the generator with our matrix product, with the weights inline, and with no heap."""
    with tempfile.TemporaryDirectory() as scratch:
        templates = Path(scratch) / "templates"
        shutil.copytree(str(files("emx_onnx_cgen") / "templates"), templates)
        product = templates / "matmul_op.c.j2"
        product.rename(templates / "plain_matmul.c.j2")
        product.write_bytes((files("gnnpolicy.assets") / "c" / "matmul.c.j2").read_bytes())
        options = CompilerOptions(
            templates, "graph", large_temp_threshold_bytes=0, large_weight_threshold=0
        )
        try:
            return Compiler(options).compile(model)
        except CompilerError as error:
            raise Error(
                f"This network cannot be written as C: {error!s:.200}. {_REMEDY}"
            ) from error


def _share_buffers(
    arrays: dict[str, tuple[str, str]], calls: list[list[str]]
) -> tuple[list[str], dict[str, str]]:
    """Let each array take the place of one of its type and shape that no later node reads.

    Args:
        arrays: by name, the C type of an element and the shape, such as `[4][128]`.
        calls: the names that each node reads or writes, in the order of the nodes.

    Returns:
        The declaration of a pool for each type and shape, and the expression for each array.
    """
    last_calls = {name: number for number, names in enumerate(calls) for name in names}
    pool_sizes: Counter[tuple[str, str]] = Counter()
    free_slots: dict[tuple[str, str], list[int]] = defaultdict(list)
    slots: dict[str, int] = {}
    for number, arguments in enumerate(calls):
        names = [name for name in dict.fromkeys(arguments) if name in arrays]
        for name in (name for name in names if name not in slots):
            layout = arrays[name]
            if not free_slots[layout]:
                free_slots[layout].append(pool_sizes[layout])
                pool_sizes[layout] += 1
            slots[name] = free_slots[layout].pop()
        for name in (name for name in names if last_calls[name] == number):
            free_slots[arrays[name]].append(slots[name])
    pools = {layout: f"pool{number}" for number, layout in enumerate(sorted(pool_sizes))}
    buffers = [
        f"{element} {pool}[{pool_sizes[element, shape]}]{shape}"
        for (element, shape), pool in pools.items()
    ]
    # C99 adds `const` to an array of arrays only by way of a cast.
    places = {name: f"(void *)memory->{pools[arrays[name]]}[{slots[name]}]" for name in slots}
    return buffers, places
