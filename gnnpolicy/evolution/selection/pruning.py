"""`Pruner`: a predictor at work in a search, with the generations that it learns from."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from gnnpolicy.config.search import SearchConfig
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.selection.predictor import Predictor, rank_correlation
from gnnpolicy.evolution.selection.truncation import Candidate, Pruning
from gnnpolicy.evolution.spaces.space import Genome
from gnnpolicy.robots.body import Body

_GENERATIONS_KEPT = 16
_MIN_TO_CORRELATE = 4


class Pruner:
    """Predicts newcomers' fitness, and learns from every body that was tried, the losers too."""

    def __init__(self, config: SearchConfig, seed: int, cache: BodyCache) -> None:
        self._config = config
        self._predictor = Predictor(seed)
        self._cache = cache
        self._replay: list[list[tuple[Genome, float]]] = []
        """The latest generations' genomes, each with its relative fitness."""

    def genomes(self) -> list[Genome]:
        """Return the genomes whose bodies it still needs."""
        return [genome for generation in self._replay for genome, _ in generation]

    def next_pruning(self) -> Pruning:
        """Return how to choose one generation's newcomers."""
        masks = self._predictor.draw_masks() if self._config.prune == "thompson" else None
        return Pruning(self._config.pool, partial(self._predict, masks=masks))

    def _predict(self, genomes: Sequence[Genome], masks: Tensor | None = None) -> np.ndarray:
        """Return a prediction for each genome, which is -inf if it cannot be built."""
        predictions = np.full(len(genomes), -np.inf)
        valid = [
            index for index, genome in enumerate(genomes) if not self._cache.invalid_reason(genome)
        ]
        if valid:
            bodies = [self._body_of(genomes[index]) for index in valid]
            predictions[valid] = self._predictor.predict(bodies, masks)
        return predictions

    def _body_of(self, genome: Genome) -> Body:
        return self._cache.task_of(genome).body

    def learn(self, scored: Sequence[Candidate]) -> dict[str, float]:
        """Take in a generation. Return how well its newcomers were ranked before they were seen."""
        metrics = {}
        newcomers = [candidate for candidate in scored if candidate.trials == 1]
        if self._replay and len(newcomers) >= _MIN_TO_CORRELATE:
            predicted = self._predict([newcomer.genome for newcomer in newcomers])
            actual = [newcomer.relative_fitness for newcomer in newcomers]
            metrics["rank_correlation"] = rank_correlation(predicted, actual)
        if len(scored) > 1:
            newest = [(candidate.genome, candidate.relative_fitness) for candidate in scored]
            self._replay = [*self._replay, newest][-_GENERATIONS_KEPT:]
            examples = []
            for generation in self._replay:
                bodies = [self._body_of(genome) for genome, _ in generation]
                fitnesses = [fitness for _, fitness in generation]
                examples.append((bodies, fitnesses))
            self._predictor.learn(examples)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {"predictor": self._predictor.state_dict(), "seen": self._replay}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._predictor.load_state_dict(state["predictor"])
        self._replay = state["seen"]
