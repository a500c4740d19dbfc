"""`Strategy`: CMA-ES from the `cmaes` package, behind the ask and tell of `Selection`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gnnpolicy.evolution.selection.truncation import Candidate, Intake, Selection

_FEWEST = 4  # results that one step of CMA-ES needs
_PULL = 1.0
"""What a point pays for lying one standard deviation of the draws outside on every axis, in
standard deviations of the fitness."""


class Box(Protocol):
    """A space whose genomes are points of the unit cube."""

    original: Any

    def point(self, genome: Any) -> np.ndarray:
        """Return where a genome lies."""

    def genome(self, point: np.ndarray) -> Any:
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

    Its update assumes the points of its own Gaussian, so it must be told them as they were drawn.
    Told the clipped ones, it loses its variance at a bound and stalls. The penalty keeps its mean
    near what is allowed. That is scaled by the spreads of the fitness and of the draws, so it
    weighs the same whatever the fitness's unit, and however far the search has narrowed.
    """
    drawn = np.array([sample.drawn for sample in samples])
    tried = np.array([sample.tried for sample in samples])
    fitness = np.array([sample.fitness for sample in samples], dtype=float)
    sound = np.isfinite(fitness)
    spread = fitness[sound].std() if sound.any() else 0.0
    outside = np.square(drawn - tried).sum(axis=1) / (drawn.var(axis=0).sum() or 1.0)
    return np.where(sound, _PULL * (spread or 1.0) * outside - fitness, np.inf)


class Strategy(Selection):
    """Each island is a Gaussian of its own, which starts at the original. Nobody survives a trial.

    Its state is only what it has been told, so a checkpoint holds nothing of the library's.
    """

    def __init__(self, space: Any, seed: int, intake: Intake, spread: float) -> None:
        """`intake` gives the size and the islands for good. `spread` is a share of each range."""
        from cmaes import CMA

        super().__init__(space, seed, lambda genome: None)
        self._box: Box = space
        self._places = [len(range(i, intake.size, intake.islands)) for i in range(intake.islands)]
        start = self._box.point(self._box.genome(self._box.point(self._box.original)))
        self._islands = [
            CMA(start, spread, population_size=max(_FEWEST, places)) for places in self._places
        ]
        self._waiting: list[list[_Sample]] = [[] for _ in self._islands]
        self._drawn: dict[int, list[float]] = {}
        """The living candidates' points, by id, before they were brought within what is allowed."""
        self._told: list[tuple[int, float | None, list[float] | None]] = []

    def ask(self, intake: Intake, pool: int = 1, rate: Any = None) -> list[Candidate]:
        self.living = []
        self._drawn = {}
        for number, (island, places) in enumerate(zip(self._islands, self._places, strict=True)):
            seeds = np.random.SeedSequence([self._seed, self.generation, number])
            island.reseed_rng(int(seeds.generate_state(1)[0]))
            for _ in range(places):
                point = island.ask()
                candidate = self.add(self._box.genome(point), number)
                self._drawn[candidate.id] = point.tolist()
                self.living.append(candidate)
        return list(self.living)

    def tell(self, outcomes: Mapping[int, float | str]) -> None:
        for one in self.living:
            outcome = outcomes[one.id]
            self._take(one.id, None if isinstance(outcome, str) else outcome, self._drawn[one.id])
        super().tell(outcomes)

    def _take(self, number: int, fitness: float | None, drawn: list[float] | None = None) -> None:
        """Take one result. A checkpoint without the drawn point was told the point tried."""
        candidate = self.history[number]
        self._told.append((number, fitness, drawn))
        tried = self._box.point(candidate.genome)
        # A stored point is of no use once the robot is read with other parameters.
        point = np.array(drawn) if drawn and len(drawn) == len(tried) else tried
        island = self._islands[candidate.island]
        waiting = self._waiting[candidate.island]
        waiting.append(_Sample(point, tried, fitness))
        if len(waiting) == island.population_size:
            points = [sample.drawn for sample in waiting]
            island.tell(list(zip(points, _costs(waiting).tolist(), strict=True)))
            waiting.clear()

    def finalists(self, count: int) -> list[Candidate]:
        """Return each island's mean, which luck has touched least, and then the best tried."""
        means = [self.add(self._box.genome(x.mean), i) for i, x in enumerate(self._islands)]
        return means + super().finalists(max(0, count - len(means)))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"told": self._told}

    def load_state_dict(self, state: dict[str, Any], history: Sequence[dict[str, Any]]) -> None:
        super().load_state_dict(state, history)
        for result in state["told"]:
            self._take(*result)
