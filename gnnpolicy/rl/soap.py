"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances.

A robot's features are strongly correlated, so Adam spends most of an update's KL on a few
directions. Matrices are cut into square tiles, which makes a step a few batched operations. For a
tile's gradient G:

    L = beta2 L + G G^T,  R = beta2 R + G^T G      the covariances of its rows and columns
    G' = Q_L^T G Q_R                               Q_L and Q_R track the eigenvectors of L and R
    step = Q_L Adam(G') Q_R^T

Vectors fill further tiles, whose Q stay the identity, so they get plain Adam.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gnnpolicy.rl.distributed import ALONE, ProcessGroup

TILE = 32
BETA2 = 0.99
EPSILON = 1e-6
EIGENBASIS_INTERVAL = 24
"""Steps between updates of the eigenbasis."""
_EARLY_EIGENBASIS_STEPS = (2, 4, 8, 16)  # the first covariances change quickly
_LARGEST_KERNEL = 7


def tile_indices(shapes: Sequence[torch.Size]) -> tuple[Tensor, int]:
    """Cut tensors of these shapes, which lie one after another in a vector, into tiles.

    Returns:
        Each entry's index in that vector, `[tiles, TILE, TILE]`, and how many of the tiles hold
        matrices. Those come first. Padding has the index just past the vector's end.
    """
    sizes = [shape.numel() for shape in shapes]
    end = sum(sizes)
    matrix_tiles = [torch.zeros(0, TILE, TILE, dtype=torch.long)]
    vectors = [torch.arange(0)]
    for shape, indices in zip(shapes, torch.arange(end).split(sizes), strict=True):
        if len(shape) < 2 or 1 in shape[-2:] or not shape.numel():
            vectors.append(indices)
        else:
            matrix_tiles.append(_matrix_tiles(shape, indices, end))
    joined = torch.cat(vectors)
    vector_tiles = pad(joined, (0, -len(joined) % TILE**2), value=end).view(-1, TILE, TILE)
    return torch.cat([*matrix_tiles, vector_tiles]), sum(map(len, matrix_tiles))


def _matrix_tiles(shape: torch.Size, indices: Tensor, padding_index: int) -> Tensor:
    """Cut the flat indices of a matrix, or of a stack of them, into `[tiles, TILE, TILE]`."""
    if min(shape[-2:]) > _LARGEST_KERNEL:
        rows, columns = shape[-2:]
    else:  # a convolution's kernels are far too small to be tiles, so each output is a row
        rows = shape[0]
        columns = shape[1:].numel()
    padding = (0, -columns % TILE, 0, -rows % TILE)
    padded = pad(indices.view(-1, rows, columns), padding, value=padding_index)
    return padded.unfold(1, TILE, TILE).unfold(2, TILE, TILE).reshape(-1, TILE, TILE)


class Soap:
    """Turns gradients into steps of about unit size for each weight, as Adam does.

    It works only on the *live* tiles: those that have had a gradient. Most of the others hold the
    weights of node types that no body has.

    Attributes:
        first_moment: the running mean of G', `[live, TILE, TILE]`.
        second_moment: that of its square.
        covariance: L and R, `[2, live, TILE, TILE]`.
        eigenbasis: Q_L and Q_R, likewise.
    """

    def __init__(self, shapes: Sequence[torch.Size], device: torch.device, momentum: float) -> None:
        self._beta1 = momentum
        self._device = device
        self._indices, self._matrix_tile_count = tile_indices(shapes)
        self.steps = 0
        self._keep_live(self._initial_state(), torch.zeros(len(self._indices), dtype=torch.bool))

    def direction(self, gradient: Tensor, pg: ProcessGroup = ALONE) -> Tensor:
        """Take in the gradient of the tensors' vector, on the host. Return the step to subtract.

        Each of several ranks looks after its share of the tiles, and returns zeros for the rest.
        """
        padded = pad(gradient, (0, 1))  # with the entry that padding points to
        if padded.index_select(0, self._idle_indices).any():
            self.gather(pg)
            has_gradient = padded[self._indices].flatten(1).any(1)
            self._keep_live(self.state_dict(), self._live | has_gradient)
        share = self._share(pg)
        indices = self._live_indices[share]
        tiles = padded.index_select(0, indices.flatten()).view(indices.shape)
        tiles = tiles.to(self._device, non_blocking=True)
        self.steps += 1
        row_covariance, column_covariance = self.covariance[:, share]
        row_covariance.baddbmm_(tiles, tiles.mT, beta=BETA2)
        column_covariance.baddbmm_(tiles.mT, tiles, beta=BETA2)

        left, right = self.eigenbasis[:, share]
        rotated = left.mT @ tiles @ right
        first_moment = self.first_moment[share].lerp_(rotated, 1 - self._beta1)
        second_moment = self.second_moment[share].lerp_(rotated.square_(), 1 - BETA2)
        denominator = (second_moment / (1 - BETA2**self.steps)).sqrt_().add_(EPSILON)
        step = left @ (first_moment / denominator) @ right.mT

        if self.steps % EIGENBASIS_INTERVAL == 0 or self.steps in _EARLY_EIGENBASIS_STEPS:
            self._update_eigenbasis(slice(share.start, min(share.stop, self._live_matrix_count)))
        direction = step.new_zeros(len(padded))
        direction.scatter_(0, self._device_indices[share].flatten(), step.flatten())
        return direction[:-1].div_(1 - self._beta1**self.steps)

    def gather(self, pg: ProcessGroup) -> None:
        """Bring the other ranks' tiles up to date here."""
        if pg.size == 1:
            return
        share = self._share(pg)
        parts = [self.first_moment, self.second_moment, *self.covariance, *self.eigenbasis]
        contribution = torch.zeros(len(parts), *self.first_moment.shape)
        contribution[:, share] = torch.stack([part[share] for part in parts])
        for part, whole in zip(parts, pg.sum(contribution), strict=True):
            part.copy_(whole)

    def _share(self, pg: ProcessGroup) -> slice:
        """Return this rank's among the live tiles."""
        count = len(self._live_indices)
        return slice(count * pg.rank // pg.size, count * (pg.rank + 1) // pg.size)

    def _update_eigenbasis(self, matrices: slice) -> None:
        """Take one step of power iteration, and rotate the moments into the new basis."""
        old_basis = self.eigenbasis[:, matrices]
        new_basis = torch.linalg.qr(self.covariance[:, matrices] @ old_basis).Q
        left, right = new_basis.mT @ old_basis
        self.first_moment[matrices] = left @ self.first_moment[matrices] @ right.mT
        # Variances of uncorrelated entries mix by the squares of the rotation's entries.
        second_moment = self.second_moment[matrices]
        self.second_moment[matrices] = left.square() @ second_moment @ right.square().mT
        self.eigenbasis[:, matrices] = new_basis

    def _initial_state(self) -> dict[str, Tensor]:
        """Return the state of all tiles before any gradient, under a checkpoint's keys."""
        shape = self._indices.shape
        device = self._device
        return {
            "mean": torch.zeros(shape, device=device),
            "square": torch.zeros(shape, device=device),
            "spread": torch.zeros(2, *shape, device=device),
            "axes": torch.zeros(2, *shape, device=device) + torch.eye(TILE, device=device),
        }

    def _keep_live(self, state: dict[str, Tensor], live: Tensor) -> None:
        """From the state of all tiles, keep that of those which the mask `live` marks."""
        self._live = live
        self._live_indices = self._indices[live]
        self._device_indices = self._live_indices.to(self._device)
        self._idle_indices = self._indices[~live].flatten()
        self._live_matrix_count = int(live[: self._matrix_tile_count].sum())
        self.first_moment = state["mean"][live]
        self.second_moment = state["square"][live]
        self.covariance = state["spread"][:, live]
        self.eigenbasis = state["axes"][:, live]

    def state_dict(self) -> dict[str, Any]:
        """Return the state of all tiles, live or not."""
        state = self._initial_state()
        state["mean"][self._live] = self.first_moment
        state["square"][self._live] = self.second_moment
        state["spread"][:, self._live] = self.covariance
        state["axes"][:, self._live] = self.eigenbasis
        return state | {"steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        on_device = {key: blank.copy_(state[key]) for key, blank in self._initial_state().items()}
        self._keep_live(on_device, on_device["square"].flatten(1).any(1).cpu())
