"""`OnDevice`: simulations on the host, for an actor on a GPU, at one copy each way for a step."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.vec_env import Step, Steppable

_ALIGNMENT = 16  # bytes


class OnDevice:
    """Takes actions and gives observations on the device of `graph`."""

    def __init__(self, env: Steppable, graph: GraphBatch, device: torch.device) -> None:
        self.graph = graph
        self._env = env
        self._device = device

    def observe(self) -> Any:
        return upload(self._env.observe(), self._device)

    def step(self, action: Tensor) -> Step:
        step = self._env.step(action.cpu())
        tensors = {
            "observation": step.observation,
            "final_observation": step.final_observation,
            "reset_mask": torch.from_numpy(step.restarted),
        }
        return replace(step, **upload(tensors, self._device))

    def restart(self) -> None:
        self._env.restart()


def upload(tree: Any, device: torch.device) -> Any:
    """Return a tree with its tensors on a device. They travel as one buffer of bytes."""
    leaves, structure = tree_flatten(tree)
    starts = {}
    size = 0
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor):
            starts[place] = size
            size += leaf.nbytes + -leaf.nbytes % _ALIGNMENT
    # Only from pinned memory can a GPU copy while the host goes on.
    on_host = torch.empty(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
    for place, start in starts.items():
        _part(on_host, start, leaves[place]).copy_(leaves[place])
    on_device = on_host.to(device, non_blocking=True)
    for place, start in starts.items():
        leaves[place] = _part(on_device, start, leaves[place])
    return tree_unflatten(leaves, structure)


def _part(buffer: Tensor, start: int, like: Tensor) -> Tensor:
    return buffer[start : start + like.nbytes].view(like.dtype).view(like.shape)
