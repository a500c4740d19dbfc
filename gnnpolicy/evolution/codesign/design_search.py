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
from gnnpolicy.evolution.codesign.requirements import Requirements
from gnnpolicy.evolution.codesign.validation import Conclusion
from gnnpolicy.evolution.codesign.verdict import PENALTY, Merit, Pair
from gnnpolicy.evolution.codesign.worth import Explained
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
from gnnpolicy.evolution.spaces.robot_designs import RobotDesigns
from gnnpolicy.evolution.spaces.space import Genome, Space
from gnnpolicy.evolution.spaces.variations import DesignSpace

ORIGINAL_ID = 0
_SIGMA = 0.25  # of the first designs, as a share of each parameter's range
_RANDOM_START_SIGMA = 0.5
_OF_THE_ROUNDS = ("motor_load", "mission_speed", "mission_falls")
_ATTRITION_REMEDY = (
    "If your fitness rules them out, correct it and use --resume. Otherwise start a new search "
    "with a lower --search.scale, or with the parameters at fault in --search.design.frozen."
)


class DesignSearch:
    """It works on rank 0 only. The original comes first in every list of candidates or results."""

    def __init__(
        self,
        space: RobotDesigns,
        config: Config,
        requirements: Requirements,
        fitness: FitnessFunction | None,
    ) -> None:
        self._requirements = requirements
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
        self._explanation: dict[str, Any] = {}
        """Of the best candidate: the `worth` of its changes, and those that were `undone`."""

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

        Selection gets each design's gains over the generation's median, weighted by its island,
        and less a penalty for the requirements that it misses.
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
            outcomes[candidate.id] = (
                result[INVALID_REASON] or self._merit(weighted_gain, result).penalised
            )
        self.selection.tell(outcomes)
        self._record_scores(tried, results)
        self._attrition.count(newcomers)

    def _merit(self, gain: float, result: Result) -> Merit:
        if result[INVALID_REASON]:
            return Merit(None, 0.0)
        return Merit(gain, self._requirements.violation(result))

    def merits(self, genomes: Sequence[Genome], results: Sequence[Result]) -> list[Merit]:
        """Return how each result stands against the first."""
        return self._merits(self._scored_by_user(genomes, results))

    def _merits(self, results: Sequence[Result]) -> list[Merit]:
        scores = signed_scores(results, self._objectives)
        gains = relative_gain(scores, np.nan_to_num(scores[0])).mean(axis=1).tolist()
        return list(map(self._merit, gains, results))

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
        merits = self._merits(self._screening)

        def standing(place: int) -> tuple[bool, float]:
            return not self._requirements.shortfalls([self._screening[place]]), merits[
                place
            ].penalised

        valid = [place for place, design in enumerate(designs, start=1) if not design.dropped]
        best = tried[max(valid, key=standing)] if valid else original
        self._best_candidate_id = best.id
        return best

    def tell_explained(self, explained: Explained) -> None:
        """Take the best design with the changes undone that were worth nothing."""
        self._explanation = {"worth": explained.changes, "undone": explained.undone}
        if explained.undone:
            _, best = self._finalists()
            simpler = self.selection.add(explained.genome, best.island)
            simpler.fitness = best.fitness
            # It takes the other's place on the front, since it is no worse.
            self._tried_ids[self._tried_ids.index(best.id)] = simpler.id
            self._best_candidate_id = simpler.id

    def tell_round(self, results: Pair) -> None:
        """Take the results of a round of validation."""
        pair = Pair(*self._with_fitness(self._finalists(), results))
        self._rounds.append(pair)
        self._record_scores(self._finalists(), pair)

    def still_improving(self, rounds: int) -> list[bool]:
        """Return for each finalist whether it has got better over the last so many rounds."""
        last_rounds = self._rounds[-rounds:]
        first = last_rounds[0].original
        return [
            verdict.is_improving([merit.penalised for merit in self._merits([first, *results])[1:]])
            for results in zip(*last_rounds, strict=True)
        ]

    def decide(self, conclusions: Sequence[Conclusion], budget: Budget) -> tuple[int, list[str]]:
        """Give the answer. Return the winner's place among the finalists, and what it misses."""
        objectives = self._objectives
        finalists = self._finalists()
        rounds = self._rounds[-budget.counted_rounds :]
        by_finalist = list(zip(*rounds, strict=True))
        unmet = [self._requirements.shortfalls(results) for results in by_finalist]
        at_half_timestep = Pair(*(conclusion.at_half_timestep for conclusion in conclusions))
        outcome, gain = self._verdict(rounds, at_half_timestep, unmet, budget)
        place = int(outcome in verdict.CANDIDATE_WINS)
        winner = finalists[place]
        improving = self.still_improving(budget.counted_rounds)

        def summarise(index: int) -> Result:
            results = by_finalist[index]
            summary = verdict.summary(results, by_finalist[0], objectives)
            finalists[index].fitness = summary["fitness"]
            finalists[index].scores = summary["scores"]
            means = {
                key: fmean(result[key] for result in results)
                for key in _OF_THE_ROUNDS
                if key in results[0]
            }
            standing = {"unmet": unmet[index], "still_improving": improving[index]}
            return summary | conclusions[index].figures | means | standing

        # The original comes last, since it is also the candidate if every design has failed.
        candidate_summary = summarise(1)
        original_summary = summarise(0)

        front = {}
        if len(objectives) > 1:
            front = self._pareto_front([winner.id] if budget.shortfall else self._tried_ids)
        ids = list(dict.fromkeys([winner.id, *front]))
        self.answer = {
            "verdict": outcome,
            "gain": gain,
            "cruise": self._requirements.cruise,
            "shortfall": asdict(budget.shortfall) if budget.shortfall else None,
            "original": original_summary,
            "challenger": candidate_summary,
            "scores": winner.scores,
            "ids": ids,
            "front": [entry | {"place": ids.index(number)} for number, entry in front.items()],
            "heat": [verdict.scores_of([result], objectives) for result in self._screening],
            "details": {
                "require": dict(self._requirements.table),
                "rounds": len(self._rounds),
                "lineage": self._lineage(winner),
                **(self._explanation if place else {"worth": [], "undone": []}),
            },
            "pictures": [conclusion.pictures for conclusion in conclusions],
        }
        return place, [] if budget.shortfall else list(unmet[place])

    def _lineage(self, candidate: Candidate) -> list[dict[str, Any]]:
        """Return each topology among a candidate's ancestors, with the generation of its birth."""
        earlier = []
        if candidate.parent is not None:
            earlier = self._lineage(self.selection.history[candidate.parent])
        topology = self._space.topology(candidate.genome)
        if not topology or (earlier and earlier[-1]["topology"] == topology):
            return earlier
        return [*earlier, {"generation": candidate.generation, "topology": topology}]

    def _verdict(
        self,
        rounds: Sequence[Pair],
        at_half_timestep: Pair,
        unmet: Sequence[dict[str, float]],
        budget: Budget,
    ) -> tuple[str, dict[str, Any] | None]:
        if self._best_candidate_id == ORIGINAL_ID:
            return verdict.UNSOUND, None
        at_half_timestep = Pair(*self._with_fitness(self._finalists(), at_half_timestep))
        is_allowed = self._space.original_is_allowed
        if budget.shortfall:
            outcome, _ = verdict.judge(rounds, at_half_timestep, self._objectives, is_allowed)
            return (verdict.SHORT if is_allowed else outcome), None
        original_misses, candidate_misses = (sum(misses.values()) for misses in unmet)
        outcome, gain = verdict.judge(rounds, at_half_timestep, self._objectives, is_allowed)
        if outcome == verdict.UNSOUND:
            return outcome, gain
        if candidate_misses:
            is_nearer = candidate_misses < original_misses or not is_allowed
            return (verdict.CLOSEST if is_nearer else verdict.UNMET), gain
        if original_misses and outcome != verdict.BETTER:
            return verdict.REQUIRED, gain
        return outcome, gain

    def _pareto_front(self, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
        """Summarise those that nothing dominated in screening, by id, by the first objective."""
        screened = dict(zip(self._tried_ids, self._screening, strict=True))
        eligible = [number for number in ids if not screened[number][INVALID_REASON]]
        if not self._space.original_is_allowed:
            eligible = [number for number in eligible if number != ORIGINAL_ID]
        shortfalls = self._requirements.shortfalls
        eligible = [number for number in eligible if not shortfalls([screened[number]])] or eligible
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
        self._explanation = {}

    def _with_fitness(
        self, candidates: Sequence[Candidate], results: Sequence[Result]
    ) -> list[Result]:
        return self._scored_by_user([candidate.genome for candidate in candidates], results)

    def _scored_by_user(self, genomes: Sequence[Genome], results: Sequence[Result]) -> list[Result]:
        """Return the results with the user's fitness, if there is one."""
        if not self._fitness:
            return list(results)
        completed = []
        for genome, result in zip(genomes, results, strict=True):
            if result[INVALID_REASON]:
                completed.append(result | {"fitness": np.nan})
                continue
            measures = {key: value for key, value in result.items() if key != INVALID_REASON}
            fitness = call_fitness(self._fitness, genome, measures)
            invalid_reason = None if np.isfinite(fitness) else NOT_FINITE
            completed.append(result | {"fitness": fitness, INVALID_REASON: invalid_reason})
        return completed

    def _record_scores(self, candidates: Sequence[Candidate], results: Sequence[Result]) -> None:
        original_result = results[0]
        for candidate, result in zip(candidates, results, strict=True):
            if not result[INVALID_REASON]:
                fitness = verdict.fitness_of([result], [original_result], self._objectives)
                penalty = PENALTY * self._requirements.violation(result)
                candidate.fitness = fitness - penalty * abs(fitness)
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
            "explanation": self._explanation,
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
        self._explanation = state["explanation"]
        self.answer = state["answer"]
