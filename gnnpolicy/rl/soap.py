"""SOAP (Vyas et al., 2024): Adam along the principal axes of each weight matrix's gradients.

A robot's features are strongly correlated, so Adam spends most of an update's KL on a few
directions. Matrices are cut into square tiles, which makes a step a few batched operations.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

TILE = 32
BETA2, EPSILON = 0.99, 1e-6
STEPS_PER_TURN = 24


def tile_indices(shapes: Sequence[torch.Size]) -> tuple[Tensor, int]:
    """Return where each entry of each tile lies in the tensors' vector, and how many tiles turn.

    The matrices' tiles come first, and the rest hold the vectors. Padding points past the end.
    """
    sizes = [shape.numel() for shape in shapes]
    end = sum(sizes)
    tiles, loose = [torch.zeros(0, TILE, TILE, dtype=torch.long)], [torch.arange(0)]
    for shape, places in zip(shapes, torch.arange(end).split(sizes), strict=True):
        if len(shape) < 2 or 1 in shape[-2:] or not shape.numel():
            loose.append(places)
            continue
        # A convolution's kernels are far too small to be tiles.
        rows, columns = shape[-2:] if min(shape[-2:]) > 7 else (shape[0], shape[1:].numel())
        padding = 0, -columns % TILE, 0, -rows % TILE
        padded = torch.nn.functional.pad(places.view(-1, rows, columns), padding, value=end)
        tiles.append(padded.unfold(1, TILE, TILE).unfold(2, TILE, TILE).reshape(-1, TILE, TILE))
    rest = torch.cat(loose)
    rest = torch.nn.functional.pad(rest, (0, -len(rest) % TILE**2), value=end)
    return torch.cat([*tiles, rest.view(-1, TILE, TILE)]), sum(map(len, tiles))


class Soap:
    """Turns gradients into steps of about unit size for each weight, as Adam does.

    It works only on the tiles that have had a gradient. Most are for types that no body has.
    """

    def __init__(self, shapes: Sequence[torch.Size], device: torch.device, momentum: float) -> None:
        self._momentum = momentum
        places, self._matrices = tile_indices(shapes)
        self._layout = places.to(device)
        self.load_state_dict(self._blank() | {"steps": 0})

    def direction(self, gradient: Tensor) -> Tensor:
        """Take in the gradient of the tensors' vector, and return the step against it."""
        padded = torch.cat([gradient, gradient.new_zeros(1)])
        tiles = padded.index_select(0, self._places)
        if tiles.count_nonzero() < gradient.count_nonzero():
            self._hold(self.state_dict(), self._live | padded[self._layout].flatten(1).any(1))
            tiles = padded.index_select(0, self._places)
        tiles = tiles.view_as(self.mean)
        self.steps += 1
        self.spread[0].baddbmm_(tiles, tiles.mT, beta=BETA2)
        self.spread[1].baddbmm_(tiles.mT, tiles, beta=BETA2)
        left, right = self.axes
        turned = left.mT @ tiles @ right
        self.mean.lerp_(turned, 1 - self._momentum)
        self.square.lerp_(turned.square_(), 1 - BETA2)
        size = (self.square / (1 - BETA2**self.steps)).sqrt_().add_(EPSILON)
        step = left @ (self.mean / size) @ right.mT
        if self.steps % STEPS_PER_TURN == 0 or self.steps in (2, 4, 8, 16):
            self._turn()
        padded.index_copy_(0, self._places, step.flatten())
        return padded[:-1].div_(1 - self._momentum**self.steps)

    def _turn(self) -> None:
        """Bring the axes nearer the principal ones by a power iteration, and the moments along."""
        own = slice(int(self._live[: self._matrices].sum()))
        old = self.axes[:, own]
        new = torch.linalg.qr(self.spread[:, own] @ old).Q
        left, right = new.mT @ old
        self.mean[own] = left @ self.mean[own] @ right.mT
        self.square[own] = left.square() @ self.square[own] @ right.square().mT
        self.axes[:, own] = new

    def _blank(self) -> dict[str, Any]:
        """Return the state of all tiles before any gradient."""
        mean, square = torch.zeros(2, *self._layout.shape, device=self._layout.device)
        spread = mean.new_zeros(2, *mean.shape)
        axes = spread + torch.eye(TILE, device=mean.device)
        return {"mean": mean, "square": square, "spread": spread, "axes": axes}

    def _hold(self, state: dict[str, Any], live: Tensor) -> None:
        self._live, self._places = live, self._layout[live].flatten()
        self.mean, self.square = state["mean"][live], state["square"][live]
        """The gradient's running moments, along the axes."""
        self.spread = state["spread"][:, live]
        """The running covariances of each tile's rows and of its columns."""
        self.axes = state["axes"][:, live]

    def state_dict(self) -> dict[str, Any]:
        state = self._blank()
        for name, whole in state.items():
            whole[..., self._live, :, :] = getattr(self, name)
        return state | {"steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps: int = state["steps"]
        state = {name: whole.copy_(state[name]) for name, whole in self._blank().items()}
        self._hold(state, state["square"].flatten(1).any(1))
