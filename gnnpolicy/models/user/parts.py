"""`UserPart`: a module of ours around the user's layer or network."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnnpolicy.errors import Error


class UserPart(nn.Module):
    """A module of ours that can hold one of the user's, and run it on fixed inputs."""

    kind: str
    """What messages call it: "layer" or "network"."""
    remedy: str
    """What to do about one that mixes simulations."""

    @property
    def user_module(self) -> nn.Module:
        raise NotImplementedError

    def probe(self, batch_seed: int | None) -> Tensor:
        """Return the output for one fixed input: alone, or in a batch of others from this seed.

        Runs store fingerprints of the output alone, so that input must never change.
        """
        raise NotImplementedError


def parts_of(networks: Iterable[nn.Module]) -> list[UserPart]:
    modules = (module for network in networks for module in network.modules())
    return [module for module in modules if isinstance(module, UserPart)]


def noise(shape: Sequence[int], seed: int) -> Tensor:
    """Return normal numbers from numpy's `RandomState`, which no version changes."""
    return torch.tensor(np.random.RandomState(seed).standard_normal(shape), dtype=torch.float32)


def describe_value(value: object) -> str:
    """Describe what the user's code has returned, for a message."""
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {list(value.shape)}"
    return f"a {type(value).__name__}"


def expect_tensor(value: object, shape: tuple[int, ...], name: str, axes: str) -> None:
    """Refuse anything but a float32 tensor of this shape."""
    if not (isinstance(value, Tensor) and value.shape == shape and value.dtype == torch.float32):
        raise Error(
            f"{name} must be a float32 tensor of shape {list(shape)}, which is {axes}, "
            f"not {describe_value(value)}."
        )


def checked_pair(result: object, name: str, first: str) -> tuple[Any, Any]:
    """Return the output and the state that a network's `forward` has given."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise Error(f"{name} must return a pair, ({first}, state), not {describe_value(result)}.")
    return result[0], result[1]


def state_size_of(module: nn.Module) -> int:
    size = getattr(module, "state_size", 0)
    if not isinstance(size, int) or size < 0:
        raise Error(f"A network's state_size must be a whole number, not {size!r}.")
    return size
