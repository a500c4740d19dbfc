"""A stand-in for a GPU, which computes on the CPU and counts what would be slow on a real one.

Its tensors are on torch's `meta` device, which holds no values. Each of their storages has a
shadow on the CPU, on which every operation is carried out.
"""

import weakref

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
CPU = torch.device("cpu")
aten = torch.ops.aten
COPIES = (aten._to_copy.default, aten.copy_.default)
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)
WAITING = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class StandInGpu(TorchDispatchMode):
    """`copies` go either way between it and the host. `waits` stop the host until it is done."""

    def __init__(self):
        super().__init__()
        self.copies = 0
        self.waits = 0
        self.replays = 0
        self._shadows = weakref.WeakKeyDictionary()
        self._recording = None

    def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
        inputs = (arguments, keywords or {})
        tensors = _tensors(inputs)
        devices = [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, torch.device)]
        if DEVICE not in [*devices, *(tensor.device for tensor in tensors)]:
            return function(*arguments, **inputs[1])
        if function.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            with self:  # in inference mode, calls such as `to` arrive whole
                return function.decompose(*arguments, **inputs[1])
        self._count(function, arguments, tensors, devices)
        shadowed = tree_map_only(torch.Tensor, self._shadow, inputs)
        shadowed = tree_map_only(torch.device, lambda _: CPU, shadowed)
        result = function(*shadowed[0], **shadowed[1])
        if self._recording is not None:
            self._recording.append((function, shadowed, result))
        pairs = list(zip(_tensors(shadowed), tensors, strict=True))
        if CPU in devices:
            return result
        return tree_map_only(torch.Tensor, lambda output: self._wrap(output, pairs), result)

    def capture(self, function, _device):
        """Record as a CUDA graph does: a replay runs the same kernels on the same memory."""
        function()
        transfers = (self.copies, self.waits)
        recording = []
        self._recording = recording
        outputs = function()
        self._recording = None
        assert (self.copies, self.waits) == transfers, "a CUDA graph cannot turn to the host"

        @torch.inference_mode()
        def replay():
            self.replays += 1
            for kernel, (arguments, keywords), results in recording:
                fresh = kernel(*arguments, **keywords)
                for old, new in zip(_tensors(results), _tensors(fresh), strict=True):
                    if old.untyped_storage() is not new.untyped_storage():
                        old.copy_(new)

        return outputs, replay

    def _count(self, function, arguments, tensors, devices):
        on_host = [tensor for tensor in tensors if tensor.is_cpu]
        if function in COPIES:
            target = devices[0] if devices else arguments[0].device
            if target != tensors[-1].device:
                self.copies += 1
                self.waits += target == CPU
        elif function in INDEXING:
            self.copies += sum(tensor.ndim > 0 for tensor in on_host)
            self.waits += any(index.dtype == torch.bool for index in _tensors(arguments[1]))
        else:
            assert not any(tensor.ndim for tensor in on_host), f"{function} mixes devices"
            self.waits += any(tag in function.tags for tag in WAITING)

    def _shadow(self, tensor):
        if tensor.is_cpu:
            return tensor
        return _view_of(self._shadows[tensor.untyped_storage()], tensor)

    def _wrap(self, output, pairs):
        """Return a result as the device's. A view of an input stays one."""
        for shadow, tensor in pairs:
            if output is shadow:
                return tensor
            if output.untyped_storage() is shadow.untyped_storage():
                with torch.inference_mode(tensor.is_inference()):
                    return _view_of(tensor.untyped_storage(), output)
        storage = torch.UntypedStorage(output.untyped_storage().nbytes(), device=DEVICE)
        self._shadows[storage] = output.untyped_storage()
        return _view_of(storage, output)


class KeepsValues(TorchFunctionMode):
    """`torch.tensor(values, device="meta")` would drop the values before any kernel runs."""

    def __torch_function__(self, function, _, arguments=(), keywords=None):
        keywords = keywords or {}
        if function is torch.tensor and keywords.get("device") == DEVICE:
            return function(*arguments, **keywords | {"device": CPU}).to(DEVICE)
        return function(*arguments, **keywords)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _view_of(storage, like):
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())
