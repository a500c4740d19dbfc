"""`Replay`: a torch function of small tensors, recorded once and then repeated in numpy.

On one robot, a call into torch costs far more than its arithmetic. A recording keeps every tensor
where it is, so views and constants cost nothing more, and each other operation is one numpy call.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Call = Callable[[], Any]
_ELEMENTWISE: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "gt": np.greater},
    **{"neg": np.negative, "abs": np.abs, "floor": np.floor, "sin": np.sin, "cos": np.cos},
}


class Replay:
    """The function must do the same operations whatever its inputs hold, and change no input.

    Whatever else it reads, such as a network's weights, must stay as it was when recorded.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], *examples: Tensor) -> None:
        self._recorded = function, *examples
        inputs = [example.clone() for example in examples]
        with torch.no_grad(), _Recorder(inputs) as recorder:
            outputs = function(*inputs)
        self._inputs, self._outputs = [*map(_array, inputs)], [*map(_array, outputs)]
        self._calls = [call for step in recorder.steps for call in _translate(*step)]

    def __call__(self, *values: np.ndarray) -> list[np.ndarray]:
        for place, value in zip(self._inputs, values, strict=True):
            place[...] = value
        for call in self._calls:
            call()
        return [output.copy() for output in self._outputs]

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies of the arrays would no longer share memory, so a copy records again.
        return Replay, self._recorded


class _Recorder(TorchDispatchMode):
    """Lists the operations that compute something from the inputs."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.steps: list[tuple[Any, ...]] = []
        self._varying = set(map(_memory, inputs))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        read = {_memory(x) for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
        varies = bool(read & self._varying) and not op.__name__.startswith("new_")
        if varies and op._schema.is_mutable and _memory(args[0]) not in self._varying:
            # A constant that is about to be overwritten must be put back each time.
            self.steps.append((torch.ops.aten.clone.default, (args[0].clone(),), {}, args[0]))
        result = op(*args, **kwargs)
        if varies and not all(isinstance(x, Tensor) for x in tree_leaves(result)):
            raise TypeError(f"{op} takes a value out of a tensor, which cannot be replayed.")
        if varies and (op._schema.is_mutable or _memory(tree_leaves(result)[0]) not in read):
            self.steps.append((op, args, kwargs, result))
            self._varying.add(_memory(result))
        return result


def _translate(op: Any, args: Any, kwargs: Any, result: Tensor) -> Iterator[Call]:
    """Yield calls that write an operation's result where it was. torch does the rarer ones."""
    name, out = op.overloadpacket.__name__.rstrip("_"), _array(result)
    given: list[Any] = [_array(x) if isinstance(x, Tensor) else x for x in args]

    def each(ufunc: np.ufunc, *operands: Any) -> Call:
        # numpy is quickest with arrays of one shape and type, and few axes.
        arrays = [x if isinstance(x, np.ndarray) else np.array(x, given[0].dtype) for x in operands]
        spread = [np.broadcast_to(x, out.shape).squeeze() if x.ndim else x for x in arrays]
        return partial(ufunc, *spread, out=out.squeeze())

    match [name, *given] if not kwargs else None:
        case [_, *operands] if name in _ELEMENTWISE and len(operands) == _ELEMENTWISE[name].nin:
            yield each(_ELEMENTWISE[name], *operands)
        case ["rsub", x, y]:
            yield each(np.subtract, y, x)
        case ["clamp", x, *limits]:
            for ufunc, limit in zip((np.maximum, np.minimum), limits, strict=False):
                if limit is not None:
                    yield each(ufunc, x, limit)
                    x = out
        case ["lerp", start, end, weight] if not op._schema.is_mutable:
            yield each(np.subtract, end, start)
            yield each(np.multiply, out, weight)
            yield each(np.add, out, start)
        case ["mm" | "bmm", x, y]:
            yield partial(np.matmul, x, y, out)
        case ["addmm", bias, x, y] if not op._schema.is_mutable:
            yield partial(np.matmul, x, y, out)
            yield each(np.add, out, bias)
        case ["sum", x, [axis], keep]:
            yield partial(np.add.reduce, x, axis, None, out, keep)
        case ["cat", parts, *axis]:
            yield partial(np.concatenate, [*map(_array, parts)], axis[0] if axis else 0, out)
        case ["index_select", x, axis, index]:
            yield partial(x.take, index, axis, out, "clip")
        case ["constant_pad_nd", x, widths, *_] if not any(widths[::2]) and min(widths) >= 0:
            yield partial(np.copyto, out[tuple(map(slice, x.shape))], x)
        case _ if name in ("clone", "_to_copy"):
            yield partial(np.copyto, out, given[0], "unsafe")
        case _:
            args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
            yield lambda: result.copy_(op(*args, **kwargs))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
