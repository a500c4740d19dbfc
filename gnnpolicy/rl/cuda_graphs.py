"""`Recorded`: a function that a GPU replays as one CUDA graph.

A network's pass is hundreds of small kernels, and Python takes longer to launch each than the GPU
takes to run it. A recording launches them all at once, on the memory that they used at first.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

_KEPT_RECORDINGS = 4  # each holds the memory of a whole pass
_WARM_UP_CALLS = 2


class _Recording(NamedTuple):
    inputs: list[Any]
    outputs: Any
    replay: Callable[[], None]


class Recorded:
    """Records a function for each shape of its arguments, and from then on replays it.

    The function may not read a tensor's values on the host, and any other tensor that it uses may
    only change in place. An argument that is not a tensor is a constant of the recording.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self._function = function
        self._device = device
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = tree_flatten(arguments)
        key = (str(structure), *map(_signature, leaves))
        if key not in self._recordings:
            if len(self._recordings) == _KEPT_RECORDINGS:
                del self._recordings[next(iter(self._recordings))]
            inputs = tree_map_only(Tensor, torch.clone, arguments)
            outputs, replay = capture(lambda: self._function(*inputs), self._device)
            self._recordings[key] = _Recording(tree_leaves(inputs), outputs, replay)
        recording = self._recordings[key]
        for recorded_input, leaf in zip(recording.inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                recorded_input.copy_(leaf)
        recording.replay()
        return tree_map_only(Tensor, torch.clone, recording.outputs)


def _signature(argument: object) -> Hashable:
    """Return what must be the same for a recording to serve. It keeps such an object alive."""
    if isinstance(argument, Tensor):
        return argument.shape
    return argument if isinstance(argument, Hashable) else id(argument)


def capture(function: Callable[[], Any], device: torch.device) -> tuple[Any, Callable[[], None]]:
    """Return a function's result, which has no values yet, and the call that fills it in."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        # Libraries allocate their workspaces in their first calls, which a graph cannot hold.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                function()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            outputs = function()
    return outputs, graph.replay
