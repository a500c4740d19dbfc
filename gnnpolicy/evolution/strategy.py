"""`Strategy`: CMA-ES from the `cmaes` package, behind the ask and tell of `Selection`."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from gnnpolicy.evolution.selection import Candidate, Intake, Selection

_FEWEST = 4  # results that one step of CMA-ES needs


class Box(Protocol):
    """A space whose genomes are points of the unit cube."""

    original: Any

    def point(self, genome: Any) -> np.ndarray:
        """Return where a genome lies."""

    def genome(self, point: np.ndarray) -> Any:
        """Return the nearest genome that is allowed."""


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
        self._waiting: list[list[tuple[np.ndarray, float]]] = [[] for _ in self._islands]
        self._told: list[tuple[int, float | None]] = []

    def ask(self, intake: Intake, pool: int = 1, rate: Any = None) -> list[Candidate]:
        self.living = []
        for number, (island, places) in enumerate(zip(self._islands, self._places, strict=True)):
            seeds = np.random.SeedSequence([self._seed, self.generation, number])
            island.reseed_rng(int(seeds.generate_state(1)[0]))
            self.living += [self.add(self._box.genome(island.ask()), number) for _ in range(places)]
        return list(self.living)

    def tell(self, outcomes: Mapping[int, float | str]) -> None:
        for one in self.living:
            outcome = outcomes[one.id]
            self._take(one.id, None if isinstance(outcome, str) else outcome)
        super().tell(outcomes)

    def _take(self, candidate: int, fitness: float | None) -> None:
        one = self.history[candidate]
        island, waiting = self._islands[one.island], self._waiting[one.island]
        self._told.append((candidate, fitness))
        # It learns from the body that was tried, so that its mean stays within bounds and budgets.
        waiting.append((self._box.point(one.genome), np.inf if fitness is None else -fitness))
        if len(waiting) == island.population_size:
            island.tell(waiting)
            waiting.clear()

    def finalists(self, count: int) -> list[Candidate]:
        """Return each island's mean, which luck has touched least, and then the best tried."""
        means = [self.add(self._box.genome(x.mean), i) for i, x in enumerate(self._islands)]
        return means + super().finalists(max(0, count - len(means)))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"told": self._told}

    def load_state_dict(self, state: dict[str, Any], history: Sequence[dict[str, Any]]) -> None:
        super().load_state_dict(state, history)
        for candidate, fitness in state["told"]:
            self._take(candidate, fitness)
