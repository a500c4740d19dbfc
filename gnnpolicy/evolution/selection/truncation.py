"""`Selection`: who lives and who breeds, by ask and tell. It knows nothing of how bodies learn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, Literal

import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces.mutation import pick
from gnnpolicy.evolution.spaces.space import Space, as_json, offspring

MOST_FAILURES = 200
"""Bodies in a row that cannot be built, before a space counts as broken."""


@dataclass
class Candidate:
    """A genome and its history. It is a line of the run's `genomes.jsonl`."""

    id: int
    parent: int | None
    generation: int
    """That of its birth."""
    island: int
    genome: Any
    fitness: float | None = None
    """The latest."""
    lead: float = 0.0
    """Over the population's mean fitness, smoothed. Selection goes by this."""
    trials: int = 0
    dropped: str | None = None
    """Why it was thrown out, if not for its fitness."""
    scores: dict[str, float | None] | None = None
    """In a search on a robot, the latest for each objective."""

    def take(self, outcome: float | str) -> None:
        """Take a fitness, or the reason to be dropped."""
        if isinstance(outcome, str):
            self.dropped = outcome
        else:
            self.fitness = outcome


@dataclass(frozen=True)
class Intake:
    """How the next generation is made up."""

    size: int
    turnover: float
    """The share of it that is new."""
    newcomers: Literal["sample", "mutate", "refine"] = "mutate"
    crossed: bool = False
    islands: int = 1


class Selection:
    """Truncation selection, on islands that can merge."""

    def __init__(
        self, space: Space, seed: int, flaw: Callable[[Any], str | None], memory: float = 0.0
    ) -> None:
        """`flaw` says why a genome cannot be tried. `memory` is the weight of an earlier lead."""
        self._space, self._seed, self._flaw, self._memory = space, seed, flaw, memory
        self.history: list[Candidate] = []
        """Every candidate so far, by id."""
        self.living: list[Candidate] = []
        """After `tell`, the best first."""
        self.generation = 0

    def ask(
        self, intake: Intake, pool: int = 1, rate: Callable[[list[Any]], Any] | None = None
    ) -> list[Candidate]:
        """Return the next generation. Of `pool` times too many newcomers, the best `rate`d stay."""
        rng = np.random.default_rng([self._seed, self.generation])
        earlier, self.living = self.living, []
        for island in range(intake.islands):
            places = len(range(island, intake.size, intake.islands))
            locals_ = [one for one in earlier if one.island % intake.islands == island]
            leaving = max(int(places * intake.turnover), intake.turnover > 0 and places > 1)
            survivors = locals_[: places - leaving]
            vacant = places - len(survivors)
            drawn = [self._draw(survivors, island, intake, rng) for _ in range(vacant * pool)]
            if rate and drawn:
                order = np.argsort(-rate([one.genome for one in drawn]), kind="stable")
                drawn = [drawn[place] for place in order]
            self.living += survivors + [self._record(one) for one in drawn[:vacant]]
        return list(self.living)

    def tell(self, outcomes: Mapping[int, float | str]) -> None:
        """Take each living candidate's fitness, or the reason to drop it, by id."""
        for one in self.living:
            one.take(outcomes[one.id])
        scored = [(one, one.fitness or 0.0) for one in self.living if not one.dropped]
        mean = fmean([fitness for _, fitness in scored] or [0])
        for one, fitness in scored:
            # Controllers improve, so only fitnesses of one generation can be compared.
            kept = self._memory if one.trials else 0.0
            one.lead, one.trials = kept * one.lead + (1 - kept) * (fitness - mean), one.trials + 1
        self.living = sorted((one for one, _ in scored), key=lambda one: -one.lead)
        self.generation += 1

    def add(self, genome: Any, island: int) -> Candidate:
        """Enter a genome that has no parent into the history."""
        return self._record(Candidate(-1, None, self.generation, island, genome))

    def finalists(self, count: int) -> list[Candidate]:
        """Return the best of the living, from each island in turn."""
        places = [
            sum(other.island == one.island for other in self.living[:index])
            for index, one in enumerate(self.living)
        ]
        return [self.living[index] for index in np.argsort(places, kind="stable")[:count]]

    def state_dict(self) -> dict[str, Any]:
        """Return all but the history, which is a file of its own."""
        living = [asdict(one) for one in self.living]
        return {"updates": self.generation, "born": len(self.history), "living": living}

    def load_state_dict(self, state: dict[str, Any], history: Sequence[dict[str, Any]]) -> None:
        self.generation, self.history = state["updates"], [Candidate(**row) for row in history]
        # The history may be newer than the checkpoint, and only the living can have changed.
        self.living = [Candidate(**row) for row in state["living"]]
        for one in self.living:
            self.history[one.id] = one

    def _draw(
        self, survivors: Sequence[Candidate], island: int, intake: Intake, rng: np.random.Generator
    ) -> Candidate:
        for _ in range(MOST_FAILURES):
            if survivors and intake.newcomers != "sample":
                parent, fine = pick(survivors, rng), intake.newcomers == "refine"
                others = [one.genome for one in survivors if intake.crossed]
                genome = offspring(self._space, parent.genome, others, rng, fine)
                new = Candidate(-1, parent.id, self.generation, parent.island, genome)
            else:
                new = Candidate(-1, None, self.generation, island, as_json(self._space.sample(rng)))
            new.dropped = self._flaw(new.genome)
            if not new.dropped:
                return new
            self._record(new)
        raise broken_space(new.dropped)

    def _record(self, candidate: Candidate) -> Candidate:
        candidate.id = len(self.history)
        self.history.append(candidate)
        return candidate


def broken_space(reason: object) -> Error:
    """Return the error for a space that gives no usable body."""
    return Error(
        f"{MOST_FAILURES} bodies in a row could not be used. Correct the space. The last: {reason}"
    )
