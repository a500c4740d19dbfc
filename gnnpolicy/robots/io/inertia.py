"""Convert between an inertia tensor and the six numbers that MJCF calls `fullinertia`."""

import numpy as np

# In MuJoCo's order: xx, yy, zz, xy, xz, yz.
_ROWS = (0, 1, 2, 0, 0, 1)
_COLUMNS = (0, 1, 2, 1, 2, 2)


def to_tensor(fullinertia: np.ndarray) -> np.ndarray:
    """Return the symmetric tensor `[3, 3]` of a `fullinertia` `[6]`."""
    tensor = np.zeros((3, 3))
    tensor[_ROWS, _COLUMNS] = fullinertia
    tensor[_COLUMNS, _ROWS] = fullinertia
    return tensor


def to_fullinertia(tensor: np.ndarray) -> np.ndarray:
    """Return the `fullinertia` `[6]` of a symmetric tensor `[3, 3]`."""
    return tensor[_ROWS, _COLUMNS]
