"""`Contest`: who is tried in a search on a robot, and who wins. It only ever sees results."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any, cast

import numpy as np

from gnnpolicy.config.schema import Config
from gnnpolicy.evolution.codesign import verdict
from gnnpolicy.evolution.codesign.budget import Shortfall
from gnnpolicy.evolution.codesign.objectives import emphases, pareto, relative, signed
from gnnpolicy.evolution.codesign.policy_evaluator import Result
from gnnpolicy.evolution.evaluation.fitness import NOT_FINITE, call_fitness
from gnnpolicy.evolution.selection.attrition import Attrition
from gnnpolicy.evolution.selection.cma_es import Strategy
from gnnpolicy.evolution.selection.truncation import Candidate, Intake, Selection
from gnnpolicy.evolution.spaces.space import Space
from gnnpolicy.evolution.spaces.variations import DesignSpace, Variations

_SPREAD, _WIDE_SPREAD = 0.25, 0.5  # of the first bodies, as shares of each parameter's range
_SMALLEST_ISLAND = 4
_REPORTED = ("mass", "cruise_speed", "power", "peak_torque", "return_mean", "falls", "episodes")
_REMEDY = (
    "If your fitness rules them out, correct it and use --resume. Otherwise start a new search "
    "with a lower --search.scale, or with the parameters at fault in --search.design.frozen."
)


class Contest:
    """The original is candidate 0, and comes first in every list of genomes and of results."""

    def __init__(
        self, space: Variations, config: Config, fitness: Callable[..., Any] | None
    ) -> None:
        self._space, self._search, self._fitness = space, config.search, fitness
        self._objectives, self._size = (
            config.search.objectives,
            max(1, config.search.population - 1),
        )
        self._weights = emphases(len(self._objectives))[: max(1, self._size // _SMALLEST_ISLAND)]
        # A body that cannot be built is found out on the bench, by the rank that tries it.
        self._selection = Selection(cast(Space, space), config.seed, lambda genome: None, 0.5)
        if isinstance(space, DesignSpace) and config.search.method == "shared":
            spread = _WIDE_SPREAD if config.search.start == "random" else _SPREAD
            self._selection = Strategy(space, config.seed, self._intake(0), spread)
        self._selection.add(space.original, 0)
        self._attrition = Attrition(_REMEDY)
        self.generation = 0
        self.answer: dict[str, Any] | None = None
        self._tried: list[int] = []
        """The ids of those that were last on the bench."""
        self._heat: list[Result] = []
        self._challenger = 0
        self._rounds: list[list[Result]] = []

    @property
    def history(self) -> list[Candidate]:
        return self._selection.history

    def _intake(self, progress: float) -> Intake:
        size, turnover, islands = self._size, self._search.turnover, len(self._weights)
        if self._search.method == "random":
            return Intake(size, turnover, "sample", False, islands)
        return Intake(size, turnover, "refine" if progress > 0.5 else "mutate", True, islands)

    def ask(self, progress: float) -> list[Any]:
        """Return the genomes of the generation that begins this far, from 0 to 1, into them all."""
        return self._enter(self._selection.ask(self._intake(progress)))

    def entrants(self, count: int) -> list[Any]:
        """Return the genomes of the heat."""
        self._attrition.check()
        return self._enter(self._selection.finalists(count))

    def _enter(self, candidates: Sequence[Candidate]) -> list[Any]:
        self._tried = [0, *(one.id for one in candidates)]
        return [self.history[number].genome for number in self._tried]

    def tell(self, results: Sequence[Result] | None) -> None:
        """Take a generation's results. Ranks that do not judge only count it."""
        self.generation += 1
        if results is None:
            return
        results = self._completed(self._tried, results)
        scores = signed(results, self._objectives)
        sound = np.array([not one["flaw"] for one in results])
        gains = relative(scores, np.median(scores[sound], axis=0) if sound.any() else scores[0])
        outcomes = {
            number: result["flaw"] or float(self._weights[self.history[number].island] @ gain)
            for number, result, gain in zip(self._tried, results, gains, strict=True)
        }
        self._selection.tell(outcomes)
        self._record(results)
        tried = [self.history[number] for number in self._tried[1:]]
        self._attrition.count(one for one in tried if one.generation == self.generation - 1)

    def choose(self, results: Sequence[Result]) -> Any:
        """Take the heat's results, and return the challenger's genome."""
        self._heat = self._completed(self._tried, results)
        self._record(self._heat)
        others = [one for number in self._tried[1:] if not (one := self.history[number]).dropped]
        self._challenger = max(others or self.history[:1], key=lambda one: one.fitness or 0.0).id
        return self.history[self._challenger].genome

    def note_round(self, results: Sequence[Result]) -> None:
        """Take the results of the original and of the challenger."""
        self._rounds.append(self._completed([0, self._challenger], results))
        self._record(self._rounds[-1], [0, self._challenger], dropping=False)

    def decide(
        self,
        finer: Sequence[Result],
        everyday: Sequence[Result],
        counted: int,
        cruise: float | None,
        shortfall: Shortfall | None,
    ) -> None:
        """Give the answer, from the last rounds, and from one more result of each finalist.

        Args:
            finer: at half the timestep.
            everyday: at ordinary commands.
            counted: how many rounds count.
            cruise: the speed that was asked for those, if the task has commands.
            shortfall: if the episodes were too short to compare bodies.
        """
        objectives, (old, new) = self._objectives, zip(*self._rounds[-counted:], strict=True)
        finer = self._completed([0, self._challenger], finer)
        outcome, gain = verdict.judge((old, new), finer, objectives, self._space.has_original)
        if shortfall:
            gain = None
            if self._space.has_original:
                outcome = verdict.SHORT
        if not self._challenger:
            outcome, gain = verdict.UNSOUND, None
        winner = self._challenger if outcome in (verdict.BETTER, verdict.REQUIRED) else 0
        original, challenger = (
            verdict.summary(own, old, objectives) | {key: usual[key] for key in _REPORTED}
            for own, usual in zip((old, new), everyday, strict=True)
        )
        for number, own in ((self._challenger, challenger), (0, original)):
            one = self.history[number]
            one.fitness, one.scores = own["fitness"], own["scores"]
        entrants = [winner] if shortfall else self._tried
        front = self._front(entrants) if len(objectives) > 1 else {}
        ids = list(dict.fromkeys([winner, *front]))
        self.answer = {
            "verdict": outcome,
            "gain": gain,
            "cruise": cruise,
            "shortfall": asdict(shortfall) if shortfall else None,
            "original": original,
            "challenger": challenger,
            "scores": self.history[winner].scores,
            "ids": ids,
            "front": [own | {"place": ids.index(number)} for number, own in front.items()],
            "heat": [verdict.scores_of([one], objectives) for one in self._heat],
        }

    def _front(self, entrants: Sequence[int]) -> dict[int, dict[str, Any]]:
        """Return the entrants that no other beat in the heat, by id, by the first score."""
        results = dict(zip(self._tried, self._heat, strict=True))
        heat = {number: results[number] for number in entrants if not results[number]["flaw"]}
        if not self._space.has_original:
            heat.pop(0, None)
        scores = signed(list(heat.values()), self._objectives)
        places = [place for place in np.argsort(-scores[:, 0]) if pareto(scores)[place]]
        ids = [list(heat)[place] for place in places]
        return {i: verdict.summary([heat[i]], self._heat[:1], self._objectives) for i in ids}

    def reopen(self) -> None:
        """Forget the final, to search on."""
        self.answer, self._heat, self._challenger, self._rounds = None, [], 0, []

    def _completed(self, ids: Sequence[int], results: Sequence[Result]) -> list[Result]:
        """Return the results with the user's fitness, if there is one."""
        completed = []
        for number, result in zip(ids, results, strict=True):
            own: Result = {"fitness": np.nan} if self._fitness else {}
            if self._fitness and not result["flaw"]:
                shown = {key: value for key, value in result.items() if key != "flaw"}
                own["fitness"] = call_fitness(self._fitness, self.history[number].genome, shown)
                own["flaw"] = None if np.isfinite(own["fitness"]) else NOT_FINITE
            completed.append(result | own)
        return completed

    def _record(
        self, results: Sequence[Result], ids: Sequence[int] = (), dropping: bool = True
    ) -> None:
        for number, result in zip(ids or self._tried, results, strict=True):
            one = self.history[number]
            if not result["flaw"]:
                one.fitness = verdict.fitness_of([result], results[:1], self._objectives)
                one.scores = verdict.scores_of([result], self._objectives)
            elif number and dropping:
                one.dropped = result["flaw"]

    def best(self) -> list[Candidate]:
        """Return the winner and the rest of the front. Until the answer, return who leads."""
        if self.answer:
            return [self.history[number] for number in self.answer["ids"]]
        if self._heat:
            return [self.history[self._challenger]]
        return self._selection.living[:1] or self.history[:1]

    def dropped(self) -> Counter[str]:
        """Count the bodies that have been thrown out, by the reason."""
        return Counter(one.dropped for one in self.history if one.dropped)

    def metrics(self) -> dict[str, float]:
        """Return how the leader, the original and the population stand."""
        if not self.generation:
            return {"generation": 0}
        best, original = self.best()[0], self.history[0]
        metrics = {
            "generation": self.generation,
            "best": best.id,
            "best_fitness": best.fitness or 0.0,
        }
        if self._selection.living and not self._heat:
            metrics["mean_fitness"] = fmean(one.fitness or 0.0 for one in self._selection.living)
        if len(self._objectives) == 1:  # with several, it is always 1
            metrics["original_fitness"] = original.fitness or 0.0
        return metrics

    def state_dict(self) -> dict[str, Any]:
        # The file of the history may be newer than the checkpoint, and these can have changed.
        return {
            "selection": self._selection.state_dict(),
            "recent": [vars(self.history[number]) for number in {0, *self._tried}],
            "tried": self._tried,
            "heat": self._heat,
            "challenger": self._challenger,
            "rounds": self._rounds,
            "answer": self.answer,
        }

    def load_state_dict(
        self, state: dict[str, Any], history: Sequence[dict[str, Any]] | None
    ) -> None:
        """Continue from `state_dict()`. A rank that does not judge has no history."""
        self.generation = state["selection"]["updates"]
        if history is not None:
            self._selection.load_state_dict(state["selection"], history)
            for row in state["recent"]:
                vars(self.history[row["id"]]).update(row)
            self._tried, self._heat, self._rounds = state["tried"], state["heat"], state["rounds"]
            self._challenger, self.answer = state["challenger"], state["answer"]
