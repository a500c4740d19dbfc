"""Which arguments the user's layer gets: those that its `forward` names."""

import inspect
from dataclasses import dataclass
from inspect import Parameter

from torch import nn
from torch_geometric.nn import Sequential

from gnnpolicy.errors import Error, listed

OFFERED = ("batch", "batch_size", "node_type", "edge_type", "edge_attr")
"""What a layer gets by name if it takes it, besides the states and the edges."""
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_ONLY_BY_NAME = (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Arguments:
    """How to call a layer. The node states are always its first argument."""

    edges_second: bool
    """Whether `edge_index` is its second. If not, it may be among the keywords."""
    keywords: tuple[str, ...]


def arguments_of(layer: nn.Module) -> Arguments:
    """Read a layer's signature, and refuse one that needs what is not offered."""
    parameters = _parameters(layer)
    if parameters and parameters[0].kind != Parameter.VAR_POSITIONAL:
        parameters = parameters[1:]  # the node states
    edges_second = _begins_with_edges(parameters)
    if edges_second:
        parameters = parameters[1:]
    offered = OFFERED if edges_second else ("edge_index", *OFFERED)
    lacking = [
        parameter.name
        for parameter in parameters
        if _is_required(parameter) and parameter.name not in offered
    ]
    if lacking:
        raise Error(
            f"{type(layer).__name__}.forward needs {listed(lacking)}. A layer gets x and "
            f"edge_index, and any of {', '.join(OFFERED)}. Wrap it in a module that takes those."
        )
    accepted = _accepted_names(layer)
    return Arguments(edges_second, tuple(name for name in offered if name in accepted))


def _begins_with_edges(parameters: list[Parameter]) -> bool:
    """Whether the first is for the edges. It may have any name that means nothing else."""
    if not parameters:
        return False
    first, *later = parameters
    if first.name in OFFERED or first.kind in _ONLY_BY_NAME:
        return False
    return all(parameter.name != "edge_index" for parameter in later)


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind not in _VARIADIC


def _parameters(layer: nn.Module) -> list[Parameter]:
    if isinstance(layer, Sequential):  # its forward may take just *args
        names = layer.signature.param_dict
        return [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    return list(inspect.signature(layer.forward).parameters.values())


def _accepted_names(layer: nn.Module) -> set[str]:
    """Return a layer's names, and with `**kwargs` those that all graph layers inside it take."""
    parameters = _parameters(layer)
    names = {parameter.name for parameter in parameters}
    if not any(parameter.kind == Parameter.VAR_KEYWORD for parameter in parameters):
        return names
    names_by_child = [_accepted_names(child) for child in layer.children()]
    names_by_graph_layer = [inner for inner in names_by_child if "edge_index" in inner]
    if names_by_graph_layer:
        names |= set.intersection(*names_by_graph_layer)
    return names
