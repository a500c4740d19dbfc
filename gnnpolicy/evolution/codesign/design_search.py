"""`DesignSearch`: which designs of a robot are tried, and which wins. It only ever sees results."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any, cast

import numpy as np

from gnnpolicy.config.schema import Config
from gnnpolicy.evolution.codesign import verdict
from gnnpolicy.evolution.codesign.budget import Budget
from gnnpolicy.evolution.codesign.objectives import (
    INVALID_REASON,
    Result,
    is_pareto_optimal,
    island_weights,
    relative_gain,
    signed_scores,
)
from gnnpolicy.evolution.codesign.verdict import Pair
from gnnpolicy.evolution.evaluation.fitness import NOT_FINITE, FitnessFunction, call_fitness
from gnnpolicy.evolution.selection.attrition import Attrition
from gnnpolicy.evolution.selection.cma_es import CmaEs
from gnnpolicy.evolution.selection.schedule import REFINE_FROM
from gnnpolicy.evolution.selection.truncation import (
    MIN_ISLAND_SIZE,
    SHARED_POLICY_SMOOTHING,
    Candidate,
    OffspringConfig,
    Pruning,
    Selection,
)
from gnnpolicy.evolution.spaces.space import Space
from gnnpolicy.evolution.spaces.variations import DesignSpace, Variations

ORIGINAL_ID = 0
_SIGMA = 0.25  # of the first designs, as a share of each parameter's range
_RANDOM_START_SIGMA = 0.5
_REPORTED = ("mass", "cruise_speed", "power", "peak_torque", "return_mean", "falls", "episodes")
_ATTRITION_REMEDY = (
    "If your fitness rules them out, correct it and use --resume. Otherwise start a new search "
    "with a lower --search.scale, or with the parameters at fault in --search.design.frozen."
)


class DesignSearch:
    """It works on rank 0 only. The original comes first in every list of candidates or results."""

    def __init__(self, space: Variations, config: Config, fitness: FitnessFunction | None) -> None:
        self._space = space
        self._config = config.search
        self._fitness = fitness
        self._objectives = config.search.objectives
        self._size = max(1, config.search.population - 1)  # the original takes one place
        max_islands = max(1, self._size // MIN_ISLAND_SIZE)
        self._island_weights = island_weights(len(self._objectives))[:max_islands]
        self.selection = self._make_selection(config.seed)
        self.selection.add(space.original, island=0)
        self._attrition = Attrition(_ATTRITION_REMEDY)
        self.answer: dict[str, Any] | None = None
        self._tried_ids: list[int] = []
        """Of the latest generation, or of the screening once that has begun."""
        self._screening: list[Result] = []
        self._best_candidate_id = ORIGINAL_ID
        self._rounds: list[Pair] = []

    def _make_selection(self, seed: int) -> Selection:
        # Neither checks that a body can be built: the rank that tries it finds that out.
        if isinstance(self._space, DesignSpace) and self._config.method == "shared":
            sigma = _RANDOM_START_SIGMA if self._config.start == "random" else _SIGMA
            return CmaEs(self._space, seed, self._offspring_config(0), sigma)
        return Selection(cast(Space, self._space), seed, smoothing=SHARED_POLICY_SMOOTHING)

    def _offspring_config(self, progress: float) -> OffspringConfig:
        turnover = self._config.turnover
        islands = len(self._island_weights)
        if self._config.method == "random":
            return OffspringConfig(self._size, turnover, "sample", islands=islands)
        return OffspringConfig(
            self._size,
            turnover,
            "refine" if progress > REFINE_FROM else "mutate",
            crossover=True,
            islands=islands,
        )

    def _candidates(self, ids: Sequence[int]) -> list[Candidate]:
        return [self.selection.history[candidate_id] for candidate_id in ids]

    def _finalists(self) -> list[Candidate]:
        return self._candidates([ORIGINAL_ID, self._best_candidate_id])

    def _with_original(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        self._tried_ids = [ORIGINAL_ID, *(candidate.id for candidate in candidates)]
        return self._candidates(self._tried_ids)

    def ask(self, progress: float, pruning: Pruning | None) -> list[Candidate]:
        """Return the generation that begins this far, from 0 to 1, into them all."""
        return self._with_original(self.selection.ask(self._offspring_config(progress), pruning))

    def tell(self, results: Sequence[Result]) -> None:
        """Take a generation's results.

        Selection gets each design's gains over the generation's median, weighted by its island.
        """
        tried = self._candidates(self._tried_ids)
        _, *designs = tried
        newcomers = [design for design in designs if design.generation == self.selection.generation]
        results = self._with_fitness(tried, results)
        scores = signed_scores(results, self._objectives)
        valid = np.array([not result[INVALID_REASON] for result in results])
        reference = np.median(scores[valid], axis=0) if valid.any() else scores[0]
        gains = relative_gain(scores, reference)
        outcomes = {}
        for candidate, result, gain in zip(tried, results, gains, strict=True):
            weighted_gain = float(self._island_weights[candidate.island] @ gain)
            outcomes[candidate.id] = result[INVALID_REASON] or weighted_gain
        self.selection.tell(outcomes)
        self._record_scores(tried, results)
        self._attrition.count(newcomers)

    def ask_screening(self, count: int) -> list[Candidate]:
        """Return the original, and the `count` designs that get more episodes."""
        self._attrition.check()
        return self._with_original(self.selection.finalists(count))

    def tell_screening(self, results: Sequence[Result]) -> Candidate:
        """Take the screening's results. Return the best design, or the original if all failed."""
        tried = self._candidates(self._tried_ids)
        original, *designs = tried
        self._screening = self._with_fitness(tried, results)
        self._record_scores(tried, self._screening)
        for design, result in zip(designs, self._screening[1:], strict=True):
            design.dropped = result[INVALID_REASON] or design.dropped
        valid = [design for design in designs if not design.dropped]
        best = max(valid, key=lambda design: design.fitness_or_zero, default=original)
        self._best_candidate_id = best.id
        return best

    def tell_round(self, results: Pair) -> None:
        """Take the results of a round of validation."""
        pair = Pair(*self._with_fitness(self._finalists(), results))
        self._rounds.append(pair)
        self._record_scores(self._finalists(), pair)

    def decide(
        self, at_half_timestep: Pair, ordinary: Pair, budget: Budget, cruise: float | None
    ) -> None:
        """Give the answer, from the last rounds and from two more pairs of results.

        Args:
            ordinary: the results at ordinary commands, which are only reported.
            cruise: the steady one of those commands, in m/s, if the task has commands.
        """
        objectives = self._objectives
        original, candidate = self._finalists()
        rounds = self._rounds[-budget.counted_rounds :]
        outcome, gain = self._verdict(rounds, at_half_timestep, budget)
        winner = candidate if outcome in verdict.CANDIDATE_WINS else original

        original_rounds = [pair.original for pair in rounds]

        def summarise(finalist: Candidate, results: list[Result], reported: Result) -> Result:
            summary = verdict.summary(results, original_rounds, objectives)
            finalist.fitness = summary["fitness"]
            finalist.scores = summary["scores"]
            return summary | {key: reported[key] for key in _REPORTED}

        # The original comes last, since it is also the candidate if every design has failed.
        candidate_rounds = [pair.candidate for pair in rounds]
        candidate_summary = summarise(candidate, candidate_rounds, ordinary.candidate)
        original_summary = summarise(original, original_rounds, ordinary.original)

        front = {}
        if len(objectives) > 1:
            front = self._pareto_front([winner.id] if budget.shortfall else self._tried_ids)
        ids = list(dict.fromkeys([winner.id, *front]))
        self.answer = {
            "verdict": outcome,
            "gain": gain,
            "cruise": cruise,
            "shortfall": asdict(budget.shortfall) if budget.shortfall else None,
            "original": original_summary,
            "challenger": candidate_summary,
            "scores": winner.scores,
            "ids": ids,
            "front": [entry | {"place": ids.index(number)} for number, entry in front.items()],
            "heat": [verdict.scores_of([result], objectives) for result in self._screening],
        }

    def _verdict(
        self, rounds: Sequence[Pair], at_half_timestep: Pair, budget: Budget
    ) -> tuple[str, dict[str, Any] | None]:
        if self._best_candidate_id == ORIGINAL_ID:
            return verdict.UNSOUND, None
        at_half_timestep = Pair(*self._with_fitness(self._finalists(), at_half_timestep))
        original_is_allowed = self._space.original_is_allowed
        outcome, gain = verdict.judge(
            rounds, at_half_timestep, self._objectives, original_is_allowed
        )
        if budget.shortfall:
            return (verdict.SHORT if original_is_allowed else outcome), None
        return outcome, gain

    def _pareto_front(self, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
        """Summarise those that nothing dominated in screening, by id, by the first objective."""
        screened = dict(zip(self._tried_ids, self._screening, strict=True))
        eligible = [number for number in ids if not screened[number][INVALID_REASON]]
        if not self._space.original_is_allowed:
            eligible = [number for number in eligible if number != ORIGINAL_ID]
        scores = signed_scores([screened[number] for number in eligible], self._objectives)
        optimal = is_pareto_optimal(scores)
        front = [eligible[index] for index in np.argsort(-scores[:, 0]) if optimal[index]]
        return {
            number: verdict.summary([screened[number]], [screened[ORIGINAL_ID]], self._objectives)
            for number in front
        }

    def reopen(self) -> None:
        """Forget the screening and the validation, to search on."""
        self.answer = None
        self._screening = []
        self._best_candidate_id = ORIGINAL_ID
        self._rounds = []

    def _with_fitness(
        self, candidates: Sequence[Candidate], results: Sequence[Result]
    ) -> list[Result]:
        """Return the results with the user's fitness, if there is one."""
        if not self._fitness:
            return list(results)
        completed = []
        for candidate, result in zip(candidates, results, strict=True):
            if result[INVALID_REASON]:
                completed.append(result | {"fitness": np.nan})
                continue
            measures = {key: value for key, value in result.items() if key != INVALID_REASON}
            fitness = call_fitness(self._fitness, candidate.genome, measures)
            invalid_reason = None if np.isfinite(fitness) else NOT_FINITE
            completed.append(result | {"fitness": fitness, INVALID_REASON: invalid_reason})
        return completed

    def _record_scores(self, candidates: Sequence[Candidate], results: Sequence[Result]) -> None:
        original_result = results[0]
        for candidate, result in zip(candidates, results, strict=True):
            if not result[INVALID_REASON]:
                candidate.fitness = verdict.fitness_of(
                    [result], [original_result], self._objectives
                )
                candidate.scores = verdict.scores_of([result], self._objectives)

    def best(self) -> list[Candidate]:
        """Return the winner and the rest of the front. Until the answer, return who leads."""
        if self.answer:
            return self._candidates(self.answer["ids"])
        if self._screening:
            return self._candidates([self._best_candidate_id])
        return self.selection.living[:1] or self._candidates([ORIGINAL_ID])

    def standings(self) -> dict[str, float]:
        """Return how the leader, the original and the population stand."""
        selection = self.selection
        if not selection.generation:
            return {"generation": 0}
        leader = self.best()[0]
        metrics = {
            "generation": selection.generation,
            "best": leader.id,
            "best_fitness": leader.fitness_or_zero,
        }
        if selection.living and not self._screening:
            metrics["mean_fitness"] = fmean(design.fitness_or_zero for design in selection.living)
        if len(self._objectives) == 1:  # with several, it is always 1
            metrics["original_fitness"] = selection.history[ORIGINAL_ID].fitness_or_zero
        return metrics

    def state_dict(self) -> dict[str, Any]:
        # The file of the history may be newer than the checkpoint, and these can have changed.
        recent = self._candidates(sorted({ORIGINAL_ID, *self._tried_ids}))
        return {
            "selection": self.selection.state_dict(),
            "recent": [candidate.to_row() for candidate in recent],
            "tried": self._tried_ids,
            "heat": self._screening,
            "challenger": self._best_candidate_id,
            "rounds": [list(pair) for pair in self._rounds],
            "answer": self.answer,
        }

    def load_state_dict(self, state: dict[str, Any], history: Sequence[dict[str, Any]]) -> None:
        self.selection.load_state_dict(state["selection"], history)
        for row in state["recent"]:
            # In place, since the list of the living holds the same objects.
            vars(self.selection.history[row["id"]]).update(vars(Candidate.from_row(row)))
        self._tried_ids = state["tried"]
        self._screening = state["heat"]
        self._best_candidate_id = state["challenger"]
        self._rounds = [Pair(*results) for results in state["rounds"]]
        self.answer = state["answer"]
