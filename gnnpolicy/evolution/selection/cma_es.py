"""`CmaEs`: CMA-ES from the `cmaes` package, behind the ask and tell of `Selection`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from gnnpolicy.evolution.selection.truncation import (
    Candidate,
    OffspringConfig,
    Outcome,
    Pruning,
    Selection,
)
from gnnpolicy.evolution.spaces.space import Genome, Space

_MIN_POPULATION = 4  # results that one step of CMA-ES needs
_PENALTY_WEIGHT = 1.0
"""What a point pays for lying one standard deviation of the draws outside on every axis, in
standard deviations of the fitness."""


class BoxSpace(Protocol):
    """A space whose genomes are points of the unit cube."""

    original: Genome

    def point(self, genome: Genome) -> np.ndarray:
        """Return where a genome lies."""

    def genome(self, point: np.ndarray) -> Genome:
        """Return the nearest genome that is allowed."""


class _Sample(NamedTuple):
    """A point that CMA-ES has drawn, and what came of it."""

    drawn: np.ndarray
    tried: np.ndarray
    """The nearest point within the bounds and the budgets."""
    fitness: float | None
    """None if the body was dropped."""


def _costs(samples: Sequence[_Sample]) -> np.ndarray:
    """Return what CMA-ES minimises: the negative fitness, and a penalty for lying outside.

        cost = weight * std(fitness) * |drawn - tried|^2 / sum(var(drawn)) - fitness

    Its update assumes the points of its own Gaussian, so it must be told them as they were drawn.
    Told the clipped ones, it loses its variance at a bound and stalls. The penalty keeps its mean
    near what is allowed. That is scaled by the spreads of the fitness and of the draws, so it
    weighs the same whatever the fitness's unit, and however far the search has narrowed.
    """
    drawn = np.array([sample.drawn for sample in samples])
    tried = np.array([sample.tried for sample in samples])
    fitness = np.array([sample.fitness for sample in samples], dtype=float)
    valid = np.isfinite(fitness)
    fitness_std = fitness[valid].std() if valid.any() else 0.0
    violation = np.square(drawn - tried).sum(axis=1) / (drawn.var(axis=0).sum() or 1.0)
    penalty = _PENALTY_WEIGHT * (fitness_std or 1.0) * violation
    return np.where(valid, penalty - fitness, np.inf)


class CmaEs(Selection):
    """Each island is a Gaussian of its own, which starts at the original. Nobody survives a trial.

    Its state is only what it has been told, so a checkpoint holds nothing of the library's.
    """

    def __init__(self, space: BoxSpace, seed: int, config: OffspringConfig, sigma: float) -> None:
        """`config` gives the size and the islands for good. `sigma` is a share of each range."""
        from cmaes import CMA

        super().__init__(cast(Space, space), seed)
        self._box = space
        self._island_sizes = [config.island_size(island) for island in range(config.islands)]
        nearest_allowed = space.genome(space.point(space.original))
        start = space.point(nearest_allowed)
        self._optimizers = [
            CMA(start, sigma, population_size=max(_MIN_POPULATION, size))
            for size in self._island_sizes
        ]
        self._pending: list[list[_Sample]] = [[] for _ in self._optimizers]
        """Each island's results that do not yet make a whole step of CMA-ES."""
        self._drawn: dict[int, list[float]] = {}
        """The living candidates' points, by id, before they were brought within what is allowed."""
        self._told: list[tuple[int, float | None, list[float] | None]] = []
        """The arguments of every call of `_tell_result`, which loading replays."""

    def ask(self, config: OffspringConfig, pruning: Pruning | None = None) -> list[Candidate]:
        self.living = []
        self._drawn = {}
        for island, optimizer in enumerate(self._optimizers):
            size = self._island_sizes[island]
            seeds = np.random.SeedSequence([self._seed, self.generation, island])
            optimizer.reseed_rng(int(seeds.generate_state(1)[0]))
            draws = size * pruning.pool if pruning else size
            points = [optimizer.ask() for _ in range(draws)]
            genomes = [self._box.genome(point) for point in points]
            for index in pruning.best_indices(genomes, size) if pruning else range(size):
                candidate = self.add(genomes[index], island)
                self._drawn[candidate.id] = points[index].tolist()
                self.living.append(candidate)
        return list(self.living)

    def tell(self, outcomes: Mapping[int, Outcome]) -> None:
        for candidate in self.living:
            outcome = outcomes[candidate.id]
            fitness = None if isinstance(outcome, str) else outcome
            self._tell_result(candidate.id, fitness, self._drawn[candidate.id])
        super().tell(outcomes)

    def _tell_result(
        self, candidate_id: int, fitness: float | None, drawn: list[float] | None = None
    ) -> None:
        """Take one result. A checkpoint without the drawn point was told the point tried."""
        candidate = self.history[candidate_id]
        self._told.append((candidate_id, fitness, drawn))
        tried = self._box.point(candidate.genome)
        # A stored point is of no use once the robot is read with other parameters.
        point = np.array(drawn) if drawn and len(drawn) == len(tried) else tried
        optimizer = self._optimizers[candidate.island]
        pending = self._pending[candidate.island]
        pending.append(_Sample(point, tried, fitness))
        if len(pending) == optimizer.population_size:
            points = [sample.drawn for sample in pending]
            optimizer.tell(list(zip(points, _costs(pending).tolist(), strict=True)))
            pending.clear()

    def finalists(self, count: int) -> list[Candidate]:
        """Return each island's mean, which noise affects least, and then the best tried."""
        means = [
            self.add(self._box.genome(optimizer.mean), island)
            for island, optimizer in enumerate(self._optimizers)
        ]
        return means + super().finalists(max(0, count - len(means)))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"told": self._told}

    def load_state_dict(self, state: dict[str, Any], history: Sequence[dict[str, Any]]) -> None:
        super().load_state_dict(state, history)
        for result in state["told"]:
            self._tell_result(*result)
