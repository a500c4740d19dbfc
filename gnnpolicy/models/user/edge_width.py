"""How many columns of `edge_attr` the user's layer is built for.

PyG has no one attribute that says so, and a user's module has none at all. The sizes of the weights
do. So the layer is called once, and each width that a weight is built for is compared with the
width that reaches it. The first difference is the number of columns to add or to leave out. That
also holds where the layer has joined the attributes to node states first.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch_geometric.nn import GENConv, GeneralConv, GINEConv, GMMConv, MessagePassing, SplineConv

_PRODUCTS = ("matmul", "mm")
_ELEMENTWISE = ("add", "sub", "mul")


class _OtherWidthError(Exception):
    """Ends the measuring call."""

    def __init__(self, columns: int) -> None:
        self.columns = columns


def edge_columns(layer: nn.Module, call_layer: Callable[[], object], offered: int) -> int:
    """Return the columns that a layer takes, or 0 if it takes no `edge_attr`.

    `call_layer` calls it with `offered` columns. The layer's own errors pass through.
    """
    meter = _WidthMeter(offered)
    with ExitStack() as hooks:
        for module in layer.modules():
            if isinstance(module, MessagePassing):
                hook = module.register_forward_pre_hook(meter.before_graph_layer, with_kwargs=True)
                hooks.enter_context(hook)
        try:
            with meter:
                call_layer()
        except _OtherWidthError as other:
            return max(other.columns, 0)
    return offered


class _WidthMeter(TorchFunctionMode):
    """Sees each torch operation and each PyG layer before it runs, and compares the widths."""

    def __init__(self, offered: int) -> None:
        super().__init__()
        self.offered = offered

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        operands = args[:2]
        if len(operands) == 2 and all(isinstance(arg, Tensor) and arg.ndim for arg in operands):
            self._before_operation(func, *operands)
        return func(*args, **(kwargs or {}))

    def _before_operation(self, function: Callable[..., Any], left: Tensor, right: Tensor) -> None:
        name = function.__name__.strip("_")
        if function is torch.nn.functional.linear:
            self._compare(left.shape[-1], built_for=right.shape[-1])
        elif name in _PRODUCTS:
            self._compare(left.shape[-1], built_for=right.shape[-2:][0])
        elif name in _ELEMENTWISE:
            other_widths = {left.shape[-1], right.shape[-1]} - {self.offered}
            if self.offered in (left.shape[-1], right.shape[-1]):
                for width in other_widths - {1}:  # a width of 1 broadcasts
                    self._compare(self.offered, built_for=width)

    def before_graph_layer(
        self, layer: MessagePassing, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        arguments = inspect.signature(layer.forward).bind(*args, **kwargs).arguments
        attributes = arguments.get("edge_attr")
        declared = _declared_width(layer, args[0] if args else kwargs.get("x"))
        if attributes is not None and declared is not None:
            self._compare(attributes.shape[-1], built_for=declared)

    def _compare(self, width: int, built_for: int) -> None:
        if width != built_for:
            raise _OtherWidthError(self.offered + built_for - width)


def _declared_width(layer: MessagePassing, states: Any) -> int | None:
    """Return the width of `edge_attr` for those PyG layers that put it through no weight matrix."""
    if isinstance(layer, GINEConv) and layer.lin is None:  # it adds them to the states
        return int((states if isinstance(states, Tensor) else states[0]).shape[-1])
    if isinstance(layer, GENConv) and not hasattr(layer, "lin_edge"):  # as does this one
        return int(layer.out_channels)
    if isinstance(layer, GMMConv | SplineConv):
        return int(layer.dim)
    if isinstance(layer, GeneralConv) and layer.in_edge_channels is None:
        return 0
    if getattr(layer, "edge_dim", 0) is None:
        return 0
    return None
