"""What each method does in a generation, as the budget runs out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnnpolicy.config.schema import SHARING, SearchConfig
from gnnpolicy.evolution.selection.truncation import Intake

FINALISTS = 4
_MOST_EPISODES, _FINAL_SHARE = 4, 0.04
_SMALLEST_ISLAND = 4


@dataclass(frozen=True)
class Stage:
    """One generation."""

    intake: Intake
    updates: int
    noise: float = 1.0
    """A shared controller's, as a share of its first. Left to learn it, it would stop exploring."""


def stage_at(progress: float, config: SearchConfig) -> Stage:
    """Return the generation that begins when this share of the steps is spent."""
    size, turnover, updates = config.population, config.turnover, config.updates
    if config.method not in SHARING:
        return Stage(Intake(size, turnover), updates)
    noise = float(np.interp(progress, [0.3, 0.45, 0.7, 1], [1, 0.7, 0.7, 0.35]))
    halving = 0.85 if config.method == "shared" else 0.6
    if progress >= halving:
        halvings = np.log2(max(1, size / FINALISTS))
        done = np.ceil(halvings * min(1, 1e-9 + 1.5 * (progress - halving) / (1 - halving)))
        left = max(min(size, FINALISTS), int(size / 2**done))
        return Stage(Intake(left, 0.0), updates * (4 if left <= FINALISTS else 2), noise)
    if config.method == "random":
        return Stage(Intake(size, turnover, "sample"), updates, noise)
    # Else the first lucky lineage takes over before the controller can tell a good body.
    islands = min(config.islands, size // _SMALLEST_ISLAND) >> int(progress / 0.25)
    late = progress >= 0.5
    intake = Intake(size, turnover, "refine" if late else "mutate", True, max(1, islands))
    return Stage(intake, updates * (1 + late), noise)


class Final(NamedTuple):
    """Each of the best bodies plays so many episodes at each of two timesteps."""

    bodies: int
    episodes: int
    steps: int
    """In all. They are charged in full, even if a body falls."""


def final_round(steps: int, length: int, population: int) -> Final:
    """Return the final that a search of so many steps affords."""
    pairs = max(1, int(_FINAL_SHARE * steps / (2 * length)))
    bodies = min(FINALISTS, population, max(1, pairs // 2))
    episodes = min(_MOST_EPISODES, pairs // bodies)
    return Final(bodies, episodes, 2 * length * bodies * episodes)
