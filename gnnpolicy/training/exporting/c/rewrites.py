"""`rewrite`: put operations that the C generator has in place of two that it lacks."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper


def rewrite(graph: onnx.GraphProto) -> None:
    """Change the graph in place. A node that fits neither rule is left for the generator."""
    rewriter = _Rewriter(graph)
    rules = {"Slice": rewriter.reversed_slice, "Einsum": rewriter.einsum}
    nodes = []
    for node in graph.node:
        replacement = rules[node.op_type](node) if node.op_type in rules else None
        nodes += replacement or [node]
    del graph.node[:]
    graph.node.extend(nodes)


class _Rewriter:
    """Each rule returns the nodes that do the work of one, or None."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer} | {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }

    def _integers(self, name: str, values: Sequence[int]) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def reversed_slice(self, node: NodeProto) -> list[NodeProto] | None:
        """A slice that runs backwards on one axis is a gather."""
        if len(node.input) < 5 or set(node.input[1:]) - self._constants.keys():
            return None
        bounds = [numpy_helper.to_array(self._constants[name]) for name in node.input[1:]]
        if bounds[0].size > 1 or bounds[-1].item() > 0:
            return None
        start, end, axis, step = (bound.item() for bound in bounds)
        order = range(self._shapes[node.input[0]][axis])[start:end:step]
        indices = self._integers(f"{node.output[0]}_order", order)
        return [helper.make_node("Gather", [node.input[0], indices], node.output, axis=axis)]

    def einsum(self, node: NodeProto) -> list[NodeProto] | None:
        """A sum of products of two tensors is a matrix product, once their axes are grouped."""
        equation = node.attribute[0].s.decode().replace(" ", "")
        if len(node.input) != 2 or "." in equation or "->" not in equation:
            return None
        left, right, result = equation.replace("->", ",").split(",")
        if not (left and right and result):
            return None
        batch = [axis for axis in result if axis in left and axis in right]
        rows = [axis for axis in result if axis not in right]
        columns = [axis for axis in result if axis not in left]
        summed = [axis for axis in dict.fromkeys(left) if axis in right and axis not in result]
        operands = [(left, (batch, rows, summed)), (right, (batch, summed, columns))]
        lengths = self._shapes[node.input[0]] + self._shapes[node.input[1]]
        sizes = dict(zip(left + right, lengths, strict=True))
        output = node.output[0]
        nodes = []
        for side, (axes, groups) in enumerate(operands):
            order = [axes.index(axis) for group in groups for axis in group]
            is_broadcast = [sizes[axis] for axis in axes] != self._shapes[node.input[side]]
            if len(order) != len(axes) or is_broadcast:
                return None
            name = f"{output}_operand{side}"
            grouped = [math.prod(sizes[axis] for axis in group) for group in groups]
            shape = self._integers(f"{name}_shape", grouped)
            nodes += [
                helper.make_node("Transpose", [node.input[side]], [f"{name}_turned"], perm=order),
                helper.make_node("Reshape", [f"{name}_turned", shape], [name]),
            ]
        product_axes = batch + rows + columns
        shape = self._integers(f"{output}_shape", [sizes[axis] for axis in product_axes])
        order = [product_axes.index(axis) for axis in result]
        factors = [f"{output}_operand0", f"{output}_operand1"]
        return [
            *nodes,
            helper.make_node("MatMul", factors, [f"{output}_product"]),
            helper.make_node("Reshape", [f"{output}_product", shape], [f"{output}_turned"]),
            helper.make_node("Transpose", [f"{output}_turned"], [output], perm=order),
        ]
