"""What each method does in a generation of trials, as the budget runs out.

*Progress* is the share of the generations' steps that is spent, from 0 to 1.
"""

from dataclasses import dataclass

import numpy as np

from gnnpolicy.config.schema import SHARING, SearchConfig
from gnnpolicy.evolution.selection.truncation import MIN_ISLAND_SIZE, OffspringConfig

FINALISTS = 4
"""The population shrinks to this many bodies, which then play the final."""
REFINE_FROM = 0.5
"""The progress from which mutations are small."""
_NOISE_PROGRESS = (0.3, 0.45, 0.7, 1)
_NOISE_SCALE = (1, 0.7, 0.7, 0.35)
_SHRINK_FROM = {"shared": 0.85, "random": 0.6}
_SHRINK_PACE = 1.5  # so the finalists have the last third of the shrinking to themselves
_ISLAND_MERGE_INTERVAL = 0.25


@dataclass(frozen=True)
class GenerationPlan:
    """How a generation is bred, and how long its trial is."""

    offspring: OffspringConfig
    updates: int
    noise_scale: float = 1.0
    """A shared policy's action noise over its first. A learned noise would stop exploring."""


def plan_generation(progress: float, config: SearchConfig) -> GenerationPlan:
    """Return the plan of the generation that begins at this progress."""
    size = config.population
    if config.method not in SHARING:
        return GenerationPlan(OffspringConfig(size, config.turnover), config.updates)

    noise_scale = float(np.interp(progress, _NOISE_PROGRESS, _NOISE_SCALE))
    shrink_from = _SHRINK_FROM[config.method]
    if progress >= shrink_from:
        size = _shrunk_size(size, progress, shrink_from)
        updates = config.updates * (4 if size <= FINALISTS else 2)
        return GenerationPlan(OffspringConfig(size, turnover=0.0), updates, noise_scale)

    if config.method == "random":
        offspring = OffspringConfig(size, config.turnover, "sample")
        return GenerationPlan(offspring, config.updates, noise_scale)

    # Without islands, the first lucky lineage takes over before the policy can tell a good body.
    merges = int(progress / _ISLAND_MERGE_INTERVAL)
    islands = max(1, min(config.islands, size // MIN_ISLAND_SIZE) // 2**merges)
    refining = progress >= REFINE_FROM
    offspring = OffspringConfig(
        size, config.turnover, "refine" if refining else "mutate", crossover=True, islands=islands
    )
    updates = 2 * config.updates if refining else config.updates
    return GenerationPlan(offspring, updates, noise_scale)


def _shrunk_size(size: int, progress: float, shrink_from: float) -> int:
    """Return the population under successive halving, down to `FINALISTS`."""
    halvings_in_all = np.log2(max(1, size / FINALISTS))
    share_done = _SHRINK_PACE * (progress - shrink_from) / (1 - shrink_from)
    halvings = np.ceil(halvings_in_all * min(1, 1e-9 + share_done))  # the first comes at once
    return max(min(size, FINALISTS), int(size / 2**halvings))
