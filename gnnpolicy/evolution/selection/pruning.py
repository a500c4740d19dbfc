"""`Pruner`: a predictor at work in a search, with the generations that it learns from."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gnnpolicy.evolution.selection.predictor import Predictor, rank_correlation
from gnnpolicy.evolution.selection.truncation import Candidate
from gnnpolicy.robots.body import Body

_GENERATIONS_KEPT = 16
_FEWEST_TO_RANK = 4


class Pruner:
    """Rates newcomers, and learns from every body that was tried, the losers too."""

    def __init__(self, seed: int, thompson: bool, body_of: Callable[[Any], Body]) -> None:
        self._predictor, self._thompson, self._body_of = Predictor(seed), thompson, body_of
        self._seen: list[list[tuple[Any, float]]] = []

    def genomes(self) -> list[Any]:
        """Return the genomes whose bodies it still needs."""
        return [genome for generation in self._seen for genome, _ in generation]

    def rater(self) -> Callable[[Sequence[Any]], np.ndarray]:
        """Return the function that rates one generation's newcomers."""
        return partial(self._rate, masks=self._predictor.draw_masks() if self._thompson else None)

    def _rate(self, genomes: Sequence[Any], masks: Any = None) -> np.ndarray:
        return self._predictor.predict([*map(self._body_of, genomes)], masks)

    def learn(self, scored: Sequence[Candidate]) -> dict[str, float]:
        """Take in a generation. Return how well its newcomers were ranked before they were seen."""
        new, metrics = [one for one in scored if one.trials == 1], {}
        if self._seen and len(new) >= _FEWEST_TO_RANK:
            guesses = self._rate([one.genome for one in new])
            metrics["rank_correlation"] = rank_correlation(guesses, [one.lead for one in new])
        if len(scored) > 1:
            self._seen = [*self._seen, [(one.genome, one.lead) for one in scored]]
            self._seen = self._seen[-_GENERATIONS_KEPT:]
            self._predictor.learn(
                [([self._body_of(g) for g, _ in row], [x for _, x in row]) for row in self._seen]
            )
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {"predictor": self._predictor.state_dict(), "seen": self._seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._predictor.load_state_dict(state["predictor"])
        self._seen = state["seen"]
