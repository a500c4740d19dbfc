"""Numbers that a robot file states in a `<numeric>`, where MJCF has no attribute for them."""

import mujoco
import numpy as np

from gnnpolicy.errors import Error


def stated_numbers(model: mujoco.MjModel, name: str, count: int) -> np.ndarray | None:
    """Return the `[count]` numbers of the `<numeric>` of this name, or None if there is none."""
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name)
    if index < 0:
        return None
    numbers = model.numeric(index).data
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise Error(
            f"The <numeric> '{name}' needs finite numbers, {count} in all. Correct or remove it."
        )
    return numbers
