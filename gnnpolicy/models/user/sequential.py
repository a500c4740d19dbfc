"""Keeps PyG's `Sequential` from running a file when the user's code builds one.

`Sequential` generates its `forward` as a module that begins with `from CALLER import *`, where
CALLER is the bare name of the file that built it. That runs a script a second time, or runs any
other file of that name on the path. The import serves only the annotations of the arguments.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from torch_geometric.nn import Sequential


@contextmanager
def sequential_without_import() -> Iterator[None]:
    """Run a block in which a new `Sequential`, and any later copy of it, imports no user's file."""
    generate_forward = Sequential._set_jittable_template

    def generate_without_import(module: Sequential, raise_on_error: bool = False) -> None:
        arguments = {
            name: argument._replace(type_repr="Tensor")
            for name, argument in module.signature.param_dict.items()
        }
        module.signature = module.signature._replace(
            param_dict=arguments, return_type_repr="Tensor"
        )
        module._caller_module = "typing"
        generate_forward(module, raise_on_error)

    Sequential._set_jittable_template = generate_without_import
    try:
        yield
    finally:
        Sequential._set_jittable_template = generate_forward
