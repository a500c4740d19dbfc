"""`per_step`: a property that is computed once for each state of the physics."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


class per_step:
    """Keeps its value in `self.simulation.cache`, which every change of the physics clears."""

    def __init__(self, compute: Callable[[Any], Tensor]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, owner: Any, owner_type: type | None = None) -> Tensor:
        cache = owner.simulation.cache
        key = (id(owner), self)
        if key not in cache:
            cache[key] = self._compute(owner)
        return cache[key]
