"""`Selection`: who lives and who breeds, by ask and tell. It knows nothing of how bodies learn."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces.mutation import pick
from gnnpolicy.evolution.spaces.space import Genome, Space, as_json, offspring

MAX_FAILURES = 200
"""Bodies in a row that cannot be built, before a space counts as broken."""
MIN_ISLAND_SIZE = 4
SHARED_POLICY_SMOOTHING = 0.5
"""A shared policy gives each body few simulations, so its noisy fitness is averaged over time."""
_UNASSIGNED_ID = -1

Outcome = float | str
"""A fitness, or the reason to drop a body."""


@dataclass
class Candidate:
    """A genome and its history. It is a line of the run's `genomes.jsonl`."""

    id: int
    parent: int | None
    generation: int
    """That of its birth."""
    island: int
    genome: Genome
    fitness: float | None = None
    """The latest."""
    relative_fitness: float = 0.0
    """Its fitness less its generation's mean, smoothed over trials. Selection goes by this."""
    trials: int = 0
    dropped: str | None = None
    """Why it was thrown out, if not for its fitness."""
    scores: dict[str, float | None] | None = None
    """In a search on a robot, the latest for each objective."""

    @property
    def fitness_or_zero(self) -> float:
        return self.fitness or 0.0

    def record(self, outcome: Outcome) -> None:
        """Take a fitness, or the reason to be dropped."""
        if isinstance(outcome, str):
            self.dropped = outcome
        else:
            self.fitness = outcome

    def to_row(self) -> dict[str, Any]:
        """Return the fields as a run stores them, with `relative_fitness` under the key `lead`."""
        return {
            "lead" if name == "relative_fitness" else name: value
            for name, value in vars(self).items()
        }

    @staticmethod
    def from_row(row: Mapping[str, Any]) -> "Candidate":
        fields = dict(row)
        fields["relative_fitness"] = fields.pop("lead")
        return Candidate(**fields)


@dataclass(frozen=True)
class Generation:
    """The bodies to try, as rank 0 sends them to all ranks. Each list has an entry for each."""

    number: int
    ids: list[int]
    parents: list[int | None]
    genomes: list[Genome]
    node_counts: list[int] = field(default_factory=list)
    """The sizes of the bodies' graphs, where the ranks share the work out by them."""

    @staticmethod
    def of(number: int, candidates: Sequence[Candidate]) -> "Generation":
        return Generation(
            number,
            ids=[candidate.id for candidate in candidates],
            parents=[candidate.parent for candidate in candidates],
            genomes=[candidate.genome for candidate in candidates],
        )


@dataclass(frozen=True)
class OffspringConfig:
    """How the next generation is made up."""

    size: int
    turnover: float
    """The share of it that is new."""
    operator: Literal["sample", "mutate", "refine"] = "mutate"
    """The method of the space that makes the new genomes."""
    crossover: bool = False
    islands: int = 1

    def island_size(self, island: int) -> int:
        """Return an island's share of `size`. The first islands take any remainder."""
        return len(range(island, self.size, self.islands))


class Pruning(NamedTuple):
    """Draw `pool` genomes for each vacancy, and keep those with the highest prediction."""

    pool: int
    predict: Callable[[list[Genome]], np.ndarray]

    def best_indices(self, genomes: list[Genome], count: int) -> list[int]:
        """Return the indices of the `count` most promising genomes, the best first."""
        return np.argsort(-self.predict(genomes), kind="stable")[:count].tolist()


class Selection:
    """Truncation selection, on islands that can merge."""

    def __init__(
        self,
        space: Space,
        seed: int,
        invalid_reason: Callable[[Genome], str | None] = lambda genome: None,
        smoothing: float = 0.0,
    ) -> None:
        """
        Args:
            invalid_reason: says why a genome cannot be tried, so that another is drawn.
            smoothing: the weight of a candidate's earlier `relative_fitness` in its next.
        """
        self._space = space
        self._seed = seed
        self._invalid_reason = invalid_reason
        self._smoothing = smoothing
        self.history: list[Candidate] = []
        """Every candidate so far, by id."""
        self.living: list[Candidate] = []
        """After `tell`, the best first."""
        self.generation = 0

    def ask(self, config: OffspringConfig, pruning: Pruning | None = None) -> list[Candidate]:
        """Return the next generation: each island's survivors, and then its newcomers."""
        rng = np.random.default_rng([self._seed, self.generation])
        next_generation = []
        for island in range(config.islands):
            survivors = self._survivors(island, config)
            vacancies = config.island_size(island) - len(survivors)
            draws = vacancies * pruning.pool if pruning else vacancies
            newcomers = [self._draw(survivors, island, config, rng) for _ in range(draws)]
            if pruning and newcomers:
                genomes = [newcomer.genome for newcomer in newcomers]
                newcomers = [newcomers[index] for index in pruning.best_indices(genomes, vacancies)]
            next_generation += survivors
            next_generation += [self._register(newcomer) for newcomer in newcomers]
        self.living = next_generation
        return list(self.living)

    def _survivors(self, island: int, config: OffspringConfig) -> list[Candidate]:
        size = config.island_size(island)
        replaced = int(size * config.turnover)
        if config.turnover > 0 and size > 1:
            replaced = max(replaced, 1)
        # When the number of islands falls, those that are equal modulo the new number merge.
        residents = [
            candidate for candidate in self.living if candidate.island % config.islands == island
        ]
        return residents[: size - replaced]

    def tell(self, outcomes: Mapping[int, Outcome]) -> None:
        """Take each living candidate's outcome, by id, and rank those that are not dropped."""
        for candidate in self.living:
            candidate.record(outcomes[candidate.id])
        scored = [candidate for candidate in self.living if not candidate.dropped]
        mean_fitness = fmean([candidate.fitness_or_zero for candidate in scored] or [0])
        for candidate in scored:
            # Policies improve, so only fitnesses of one generation can be compared.
            advantage = candidate.fitness_or_zero - mean_fitness
            weight = self._smoothing if candidate.trials else 0.0
            earlier = candidate.relative_fitness
            candidate.relative_fitness = weight * earlier + (1 - weight) * advantage
            candidate.trials += 1
        self.living = sorted(scored, key=lambda candidate: -candidate.relative_fitness)
        self.generation += 1

    def add(self, genome: Genome, island: int) -> Candidate:
        """Enter a genome that has no parent into the history."""
        return self._register(Candidate(_UNASSIGNED_ID, None, self.generation, island, genome))

    def finalists(self, count: int) -> list[Candidate]:
        """Return the best of the living: each island's first, then each island's second..."""
        seen_by_island: Counter[int] = Counter()
        rank_on_island = {}
        for candidate in self.living:
            rank_on_island[candidate.id] = seen_by_island[candidate.island]
            seen_by_island[candidate.island] += 1
        return sorted(self.living, key=lambda candidate: rank_on_island[candidate.id])[:count]

    def state_dict(self) -> dict[str, Any]:
        """Return all but the history, which is a file of its own."""
        living = [candidate.to_row() for candidate in self.living]
        return {"updates": self.generation, "born": len(self.history), "living": living}

    def load_state_dict(self, state: dict[str, Any], history: Sequence[dict[str, Any]]) -> None:
        self.generation = state["updates"]
        self.history = [Candidate.from_row(row) for row in history]
        # The history may be newer than the checkpoint, and only the living can have changed.
        self.living = [Candidate.from_row(row) for row in state["living"]]
        for candidate in self.living:
            self.history[candidate.id] = candidate

    def _draw(
        self,
        survivors: Sequence[Candidate],
        island: int,
        config: OffspringConfig,
        rng: np.random.Generator,
    ) -> Candidate:
        """Return a newcomer that can be built. Those that cannot go into the history, dropped."""
        for _ in range(MAX_FAILURES):
            if survivors and config.operator != "sample":
                parent = pick(survivors, rng)
                mates = [mate.genome for mate in survivors] if config.crossover else []
                fine = config.operator == "refine"
                genome = offspring(self._space, parent.genome, mates, rng, fine)
                child = Candidate(_UNASSIGNED_ID, parent.id, self.generation, parent.island, genome)
            else:
                genome = as_json(self._space.sample(rng))
                child = Candidate(_UNASSIGNED_ID, None, self.generation, island, genome)
            child.dropped = self._invalid_reason(genome)
            if not child.dropped:
                return child
            self._register(child)
        raise broken_space(child.dropped)

    def _register(self, candidate: Candidate) -> Candidate:
        candidate.id = len(self.history)
        self.history.append(candidate)
        return candidate


def broken_space(reason: str | None) -> Error:
    """Return the error for a space that gives no usable body."""
    return Error(
        f"{MAX_FAILURES} bodies in a row could not be used. Correct the space. The last: {reason}"
    )
