"""`Stretch`: a link made longer or shorter along one direction, as an engineer would do it.

Only a zone in the link's middle changes its length. All that lies to one side of it moves as a
whole, so the housings at the ends keep their shape. No two points change their order, so parts that
met still meet.
"""

from dataclasses import dataclass, replace

import numpy as np

_ZONE = 0.2  # of the link's length
_MOST_SQUEEZE = 0.8  # of the zone's length. A link that must lose more gets a longer zone.
_SMALL_PART = 0.35  # of the link's length: a shorter shape keeps its size, even within the zone


@dataclass(frozen=True, eq=False)
class Stretch:
    """Points are `[3]`, in m."""

    anchor: np.ndarray
    """The point that stays."""
    middle: np.ndarray
    """Of the zone."""
    direction: np.ndarray
    length: float
    """Of the link, before."""
    elongation: float
    """As a share of that. It is negative if the link gets shorter."""

    @property
    def strain(self) -> np.ndarray:
        """The even strain `[3, 3]` that moves the link's ends as far."""
        return self.elongation * np.outer(self.direction, self.direction)

    def in_frame(self, origin: np.ndarray, rotation: np.ndarray) -> "Stretch":
        """Return it in the frame of a body, whose axes are the columns of `rotation`."""
        return replace(
            self,
            anchor=(self.anchor - origin) @ rotation,
            middle=(self.middle - origin) @ rotation,
            direction=self.direction @ rotation,
        )

    def displacement(self, points: np.ndarray) -> np.ndarray:
        """Return how far points `[..., 3]` move."""
        share = self._share_of_zone(points) - self._share_of_zone(self.anchor)
        return np.multiply.outer(self.elongation * self.length * share, self.direction)

    def of_shape(self, centre: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the displacement `[3]` and the strain `[3, 3]` that move both ends of a shape.

        `reach` is how far it extends from its centre along the direction, each way.
        """
        if 2 * reach < _SMALL_PART * self.length:
            return self.displacement(centre), np.zeros((3, 3))
        near, far = self.displacement(centre + np.outer([-reach, reach], self.direction))
        return (near + far) / 2, np.outer((far - near) / (2 * reach), self.direction)

    def _share_of_zone(self, points: np.ndarray) -> np.ndarray:
        """Return how much of the zone lies before each point, from 0 to 1."""
        zone = self.length * np.clip(-self.elongation / _MOST_SQUEEZE, _ZONE, 1)
        return np.clip(0.5 + (points - self.middle) @ self.direction / zone, 0, 1)
