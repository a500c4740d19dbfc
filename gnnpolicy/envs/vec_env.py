"""What a collector asks of our robots and of a Gymnasium environment alike."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from gnnpolicy.envs.joint_graph.features import GraphBatch

LONGEST_EPISODE = 100_000
"""Steps, where whole episodes are waited for."""


@dataclass(frozen=True)
class Episode:
    """One finished episode."""

    group: int
    sim: int
    total: float
    length: int
    shift: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """How far the task's point moved, as a world vector."""
    diverged: bool = False
    measures: dict[str, float] = field(default_factory=dict)
    """The task's own measures of the last state."""


@dataclass(frozen=True)
class Step:
    """What a control step gave. A group is a body; `reward` and the flags are `[groups, sims]`."""

    observation: Any
    """What to act on next: after a reset, where an episode ended."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    restarted: np.ndarray
    """Whether `observation` is the first of an episode."""
    valid: np.ndarray
    """False where the step was spent on a reset, and its action ignored."""
    final_observation: Any | None
    """The observation before those resets, if the environment gives it."""
    episodes: list[Episode]
    reset_mask: Tensor | None = None
    """`restarted` on the device of `observation`, if that is not the CPU."""


class Steppable(Protocol):
    """Simulations that step together, and restart by themselves."""

    graph: GraphBatch

    def observe(self) -> Any: ...

    def step(self, action: Tensor) -> Step: ...

    def restart(self) -> None:
        """Begin a new episode everywhere."""


class VecEnv(Steppable, Protocol):
    """Those that a collector keeps score of, and stores in a checkpoint."""

    def under_way(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each group's returns and lengths so far, `[sims]`."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...
