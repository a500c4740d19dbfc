"""The height of the ground under each environment's robot."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene.surface import Surface


class Ground(Protocol):
    is_flat: bool
    """Whether it is a level floor everywhere."""

    def under(self, points: Tensor, rows: slice) -> Tensor:
        """Return its height under points `[environments, count, 3]`, for those environments."""


class SceneGround:
    """The fixed geoms of each robot's scene."""

    def __init__(self, bodies: Sequence[Body], sims: int) -> None:
        self.surfaces = [Surface(body) for body in bodies]
        self.is_flat = all(surface.flat for surface in self.surfaces)
        self._sims = sims

    def under(self, points: Tensor, rows: slice) -> Tensor:
        surfaces = self.surfaces[rows.start // self._sims : rows.stop // self._sims]
        by_robot = np.split(points.numpy(), len(surfaces))
        heights = [surface.under(block) for surface, block in zip(surfaces, by_robot, strict=True)]
        return torch.from_numpy(np.concatenate(heights))
