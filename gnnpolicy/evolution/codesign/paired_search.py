"""`PairedSearch`: a better version of a robot, and a fair comparison with it.

In each generation, designs and the original play the same episodes under one policy, which then
learns on them. The style in which they walk follows the best design. The final has three parts.
*Screening* gives the best designs more episodes, and picks one, of which the changes that are worth
nothing are undone. In the rounds of *validation*, it and the original are fine-tuned alike, each
with a policy and styles of its own, and scored in pairs. The *conclusion* finds what limits each.
"""

import copy
import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from enum import IntEnum
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np

from gnnpolicy.config import usercode
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.broadcast import broadcast_json
from gnnpolicy.evolution.codesign import designs, worth
from gnnpolicy.evolution.codesign.budget import plan_budget
from gnnpolicy.evolution.codesign.commands import EvalCommands
from gnnpolicy.evolution.codesign.design_search import ORIGINAL_ID, DesignSearch
from gnnpolicy.evolution.codesign.objectives import INVALID_REASON, Result
from gnnpolicy.evolution.codesign.policy_evaluator import Entry, EvalContext, PolicyEvaluator
from gnnpolicy.evolution.codesign.requirements import HEAT, MISSION, MISSION_UNITS, Requirements
from gnnpolicy.evolution.codesign.specimens import Specimens
from gnnpolicy.evolution.codesign.style_search import improve_styles, searched_conditions
from gnnpolicy.evolution.codesign.validation import FIRST_SPEED_LEVELS, Finalist
from gnnpolicy.evolution.codesign.verdict import Merit, Pair
from gnnpolicy.evolution.evaluation.episodes import Condition
from gnnpolicy.evolution.evaluation.policies import ActorCritic
from gnnpolicy.evolution.evaluation.styles import Style
from gnnpolicy.evolution.evaluation.trial_env import follows_commands
from gnnpolicy.evolution.procedure import Metrics, Procedure, Stage
from gnnpolicy.evolution.selection.truncation import Candidate, Generation, Pruning
from gnnpolicy.evolution.spaces.space import Genome
from gnnpolicy.evolution.spaces.variations import DesignSpace
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.robots.design.bill import bill_rows
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.run import Run
from gnnpolicy.tasks.choice import find_task, from_caller
from gnnpolicy.training.walking_trial import trial_commands

_FRONT_SPEED_LEVELS = range(-2, 1)
"""A Pareto front has slow designs too, which would only fall at the fast ones' commands."""
_STYLE_INTERVAL = 2  # generations
_FIRST_STYLE_STEPS = 2  # after the wide one
log = logging.getLogger("gnnpolicy")


class _Stream(IntEnum):
    """Keeps apart the random numbers of the things that one stage does."""

    SCORING = 0
    TRAINING = 1
    STYLE = 2
    WORTH = 3


class PairedSearch(Procedure[Result]):
    """The stages of co-design. `DesignSearch` judges, and `PolicyEvaluator` simulates."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        assert run.search
        [origin] = run.search.origins
        config = run.config
        body = origin.load()
        self._run = run
        self._pg = pg
        self._resources = ExitStack()
        self._space = self._resources.enter_context(designs.space_of(run, body))
        task_type = from_caller(code.task) or find_task(origin.task)
        self.cache = BodyCache(self._space, config, task_type, origin.dt, body, origin.config)
        original = self.cache.task_of(self._space.original)

        cruise = config.search.cruise or config.search.require.get("speed")
        commands = EvalCommands.initial(cruise or float(trial_commands(body)[0, 0]), body.mass)
        cruise = commands.cruise if follows_commands(original) else None
        requirements = Requirements(config.search.require, cruise)
        kinds = requirements.episode_kinds(config.search.objectives)
        conditions = len(commands.conditions(kinds, requirements))
        parameters = len(self._space.original) if isinstance(self._space, DesignSpace) else 0
        self._budget = plan_budget(config, conditions, original, bool(run.init), parameters)
        if self._budget.shortfall and pg.rank == 0:
            log.warning("%s", self._budget.shortfall.explanation())
        requirements = requirements.with_flight(original, self._budget.length)
        self._specimens = Specimens(self._space, self.cache, requirements)
        self._steps_per_update = config.learner.sims * config.learner.horizon
        specimen = self._specimens.of(self._space.original)
        self._context = EvalContext(specimen, requirements, self._budget.length, config, pg)
        self._evaluator = PolicyEvaluator(run.networks(), commands, self._context)
        self._original_styles: Mapping[str, Style] = {}
        self._initial_state = None
        """Of the policy that `--init` gave, which favours none of the designs that were tried."""
        if run.init:
            self._evaluator.trainer.learners[0].start_warmup()
            self._initial_state = copy.deepcopy(self._evaluator.state_dict())

        fitness = usercode.find(code.fitness)
        self._search = DesignSearch(self._space, config, requirements, fitness)
        self.selection = self._search.selection
        self.finalists: list[Finalist] = []
        """During validation: the original, and then the best candidate."""
        self._has_run_a_generation = False
        self._rounds_done = 0
        self._is_concluded = False
        self._stages_done = 0
        """It seeds each stage's episodes."""

    @property
    def steps(self) -> int:
        return self._context.steps

    @steps.setter
    def steps(self, steps: int) -> None:
        self._context.steps = steps

    def close(self) -> None:
        self._resources.close()

    def next_stage(self) -> Stage:
        if self._is_concluded:
            return Stage.FINISHED
        if self.finalists:
            return Stage.FINAL
        if self.steps < self._budget.warm_up_until:
            return Stage.WARM_UP
        if self.steps < self._budget.generations_until or not self._has_run_a_generation:
            return Stage.GENERATION
        return Stage.FINAL

    def is_out_of_steps(self) -> bool:
        return self.steps >= self._run.config.steps

    def reopen(self) -> None:
        self.finalists = []
        self._rounds_done = 0
        self._is_concluded = False
        self._search.reopen()

    def warm_up(self) -> Metrics:
        """Train on the original. Until a policy can move, it cannot tell a good body from a bad."""
        updates_left = math.ceil((self._budget.warm_up_until - self.steps) / self._steps_per_update)
        updates = min(updates_left, self._run.config.search.updates)
        metrics = self._train([self._space.original], updates)
        results = self._score_and_adapt([self._space.original], repeats=1)
        self._stages_done += 1
        return metrics | self._describe(results)

    def ask(self, pruning: Pruning | None) -> Generation:
        budget = self._budget
        span = max(1, budget.generations_until - budget.warm_up_until)
        progress = (self.steps - budget.warm_up_until) / span
        return Generation.of(self.selection.generation, self._search.ask(progress, pruning))

    def evaluate(self, generation: Generation) -> tuple[list[Result], Metrics]:
        if not self._has_run_a_generation:
            self._find_original_styles()
        steps_before = self.steps
        results = self._score_and_adapt(generation.genomes, self._budget.generation_repeats)
        scoring_steps = self.steps - steps_before
        pairs = zip(generation.genomes, results, strict=True)
        valid_genomes = [genome for genome, result in pairs if not result[INVALID_REASON]]
        if valid_genomes and generation.number % _STYLE_INTERVAL:
            merits = [merit.penalised for merit in self._merits(generation.genomes, results)]
            leader = self._specimens.of(generation.genomes[np.argmax(merits)])
            improve_styles(self._evaluator, leader, self._key(_Stream.STYLE))
        # Training gets a part of the steps of scoring, so a small search still has generations.
        # A policy that walks already needs less.
        parts = 8 if self._run.init else 2
        max_updates = max(1, scoring_steps // (parts * self._steps_per_update))
        updates_left = (self._budget.generations_until - self.steps) // self._steps_per_update
        updates = min(self._run.config.search.updates, max_updates, updates_left)
        metrics = self._train(valid_genomes, updates)
        self._has_run_a_generation = True
        self._stages_done += 1
        return results, metrics | self._describe(results)

    def _find_original_styles(self) -> None:
        """Find the original's best styles, from which the designs start too."""
        evaluator = self._evaluator
        original = self._context.original
        if not searched_conditions(evaluator) or self._budget.shortfall:
            return
        key = self._key(_Stream.STYLE)
        if evaluator.measures_top_speed():
            evaluator.find_speed_limit(lambda: original, FIRST_SPEED_LEVELS, 1, key)
        for step in range(1 + _FIRST_STYLE_STEPS):
            improve_styles(evaluator, original, (*key, step), is_wide=not step)
        self._original_styles = evaluator.commands.styles

    def tell(self, results: Sequence[Result]) -> Metrics:
        self._search.tell(results)
        return {}

    def advance_final(self) -> Metrics:
        if not self.finalists:
            metrics = self._run_screening()
        elif self._needs_a_round():
            metrics = self._run_validation_round()
        else:
            metrics = self._conclude()
        self._stages_done += 1
        return metrics

    def _run_screening(self) -> Metrics:
        """Give the best designs more episodes, and begin validation with the best of them."""
        is_main = self._pg.rank == 0
        candidates = self._search.ask_screening(self._budget.screened_bodies) if is_main else []
        genomes = broadcast_json(self._pg, [candidate.genome for candidate in candidates])
        conditions = self._evaluator.conditions()
        if len(self._run.config.search.objectives) > 1:
            conditions = self._evaluator.conditions_at_speed_levels(_FRONT_SPEED_LEVELS)
        results = self._score_and_adapt(genomes, self._budget.screening_repeats, conditions)
        best_genome = self._search.tell_screening(results).genome if is_main else None
        plays = count()

        def play(variants: Sequence[Genome]) -> list[Merit]:
            entries = [Entry(self._specimens.builder(genome), conditions) for genome in variants]
            key = (*self._key(_Stream.WORTH), next(plays))
            variant_results = self._evaluator.score(entries, self._budget.worth_repeats, key)
            return self._merits([genomes[0], *variants], [results[0], *variant_results])[1:]

        explained = worth.explain(self._space, broadcast_json(self._pg, best_genome), play)
        if is_main:
            self._search.tell_explained(explained)
        self._begin_validation(explained.genome)
        return self._describe(results)

    def _begin_validation(self, best_genome: Genome) -> None:
        """Give the original and the best candidate a copy each of one policy and its optimiser."""
        shared = self._evaluator
        original_commands = replace(shared.commands, styles=self._original_styles)
        for genome, commands in (
            (self._space.original, original_commands),
            (best_genome, shared.commands),
        ):
            networks = copy.deepcopy((shared.actor, shared.trainer.critic))
            evaluator = PolicyEvaluator(networks, commands, self._context)
            evaluator.load_state_dict(copy.deepcopy(self._initial_state or shared.state_dict()))
            evaluator.commands = commands  # the loaded state had older ones
            self.finalists.append(Finalist(genome, self._specimens.of(genome), evaluator))

    def _needs_a_round(self) -> bool:
        """Whether rounds or steps are left, or a finalist still improves."""
        budget = self._budget
        if self._rounds_done < budget.rounds or self._steps_for_rounds() > 0:
            return True
        is_main = self._pg.rank == 0
        is_improving = is_main and any(self._search.still_improving(budget.counted_rounds))
        return self._rounds_done < budget.most_rounds and broadcast_json(self._pg, is_improving)

    def _steps_for_rounds(self) -> int:
        """Return the steps that are left, less those that the conclusion is sure to take."""
        budget = self._budget
        episodes = sum(finalist.conclusion_episodes() for finalist in self.finalists)
        conclusion_steps = episodes * budget.validation_repeats * budget.length
        return self._run.config.steps - self.steps - conclusion_steps

    def _run_validation_round(self) -> Metrics:
        """Improve each finalist's styles and its policy, and score it. The first only explores."""
        budget = self._budget
        repeats = budget.validation_repeats
        rounds_left = budget.rounds - self._rounds_done
        steps_left = self._steps_for_rounds() / len(self.finalists)
        round_steps = steps_left / max(1, rounds_left)
        if rounds_left < 1:
            round_steps = max(round_steps, budget.round_steps)
        metrics: Metrics = {}
        results = []
        for finalist in self.finalists:
            evaluator = finalist.evaluator
            steps_before = self.steps
            if self._rounds_done == 0:
                finalist.explore(repeats, self._key(_Stream.STYLE))
            else:
                improve_styles(evaluator, finalist.specimen, self._key(_Stream.STYLE))
                scoring_steps = len(evaluator.conditions()) * repeats * budget.length
                training_steps = round_steps - (self.steps - steps_before) - scoring_steps
                share = training_steps / self._steps_per_update
                # The last round must spend the whole budget, since that is what ends the run.
                updates = math.ceil(share) if rounds_left <= 1 else round(share)
                body = self._specimens.builder(finalist.genome)
                metrics = evaluator.train([body], updates, self._key(_Stream.TRAINING))
            results.append(finalist.score(repeats, self._key(_Stream.SCORING)))
        self._rounds_done += 1
        if self._pg.rank == 0:
            self._search.tell_round(Pair(*results))
        return metrics | self._describe(results) | {"round": self._rounds_done}

    def _conclude(self) -> Metrics:
        """Give the answer. Return the winner's return at ordinary commands."""
        budget = self._budget
        key = self._key(_Stream.SCORING)
        conclusions = [
            finalist.conclude(budget.validation_repeats, key) for finalist in self.finalists
        ]
        outcome = None
        if self._pg.rank == 0:
            outcome = self._search.decide(conclusions, budget)
        place, unmet = broadcast_json(self._pg, outcome)
        winner = self.finalists[place]
        binding = self._binding(winner, unmet)
        if self._search.answer:
            details = {"binding": binding, "motors": bill_rows(winner.specimen.bill)}
            self._search.answer["details"] |= details
        self._is_concluded = True
        has_return = (
            not budget.shortfall and conclusions[place].at_half_timestep[INVALID_REASON] is None
        )
        mean_return = conclusions[place].figures["return_mean"] if has_return else math.nan
        return {"population": len(conclusions), "return": mean_return}

    def _binding(self, winner: Finalist, unmet: Sequence[str]) -> list[str]:
        """Return the parts of a missed mission without which the winner would pass it."""
        requirements = self._context.requirements
        parts = [name for name in MISSION_UNITS if name in requirements.table]
        if not requirements.cruise or not {HEAT, MISSION}.intersection(unmet):
            return []
        binding = []
        for name in parts:
            easier = requirements.without(name)
            body = Specimens(self._space, self.cache, easier).builder(winner.genome)
            missions = winner.evaluator.commands.conditions({"mission"}, easier)
            repeats = self._budget.validation_repeats
            [result] = winner.evaluator.score(
                [Entry(body, missions)], repeats, self._key(_Stream.SCORING)
            )
            if (
                not result[INVALID_REASON]
                and not {HEAT, MISSION} & easier.shortfalls([result]).keys()
            ):
                binding.append(name)
        return binding

    def _describe(self, results: Sequence[Result]) -> Metrics:
        # Only episodes at the task's own commands have a return that compares with `eval`'s.
        has_return = any(condition.kind == "task" for condition in self._evaluator.conditions())
        returns = [result["return_mean"] for result in results if not result[INVALID_REASON]]
        has_return = has_return and bool(returns) and not self._budget.shortfall
        return {"population": len(results), "return": fmean(returns) if has_return else math.nan}

    def _key(self, stream: _Stream) -> tuple[int, int]:
        return stream.value, self._stages_done

    def _merits(self, genomes: Sequence[Genome], results: Sequence[Result]) -> list[Merit]:
        """Return each one's against the first, as rank 0 sees them: it has the user's fitness."""
        merits = self._search.merits(genomes, results) if self._pg.rank == 0 else None
        return [Merit(*merit) for merit in broadcast_json(self._pg, merits)]

    def _score_and_adapt(
        self, genomes: Sequence[Genome], repeats: int, conditions: Sequence[Condition] = ()
    ) -> list[Result]:
        """Score the original and then designs, and fit the next commands to what they managed."""
        evaluator = self._evaluator
        conditions = conditions or evaluator.conditions()
        original, *others = map(self._specimens.builder, genomes)
        in_own_styles = [
            condition._replace(style=self._original_styles.get(condition.kind))
            for condition in conditions
        ]
        entries = [Entry(original, in_own_styles), *(Entry(body, conditions) for body in others)]
        results = evaluator.score(entries, repeats, self._key(_Stream.SCORING))
        valid_results = [result for result in results if not result[INVALID_REASON]]
        evaluator.commands = evaluator.commands.fitted_to(valid_results)
        return results

    def _train(self, genomes: Sequence[Genome], updates: int) -> Metrics:
        bodies = [self._specimens.builder(genome) for genome in genomes]
        return self._evaluator.train(bodies, updates, self._key(_Stream.TRAINING))

    def standings(self) -> Metrics:
        return self._search.standings()

    def best(self) -> list[Candidate]:
        # Before anything has run, the run's manifest names the original.
        return self._search.best() if self._stages_done else []

    def policy_of(self, best: Sequence[Candidate]) -> ActorCritic:
        evaluator = self._evaluator
        if self.finalists:
            original, candidate = self.finalists
            evaluator = original.evaluator if best[0].id == ORIGINAL_ID else candidate.evaluator
        return ActorCritic(evaluator.actor, evaluator.trainer.critic, self._run.policy.model_spec)

    def answer(self, bodies: Sequence[StoredBody]) -> dict[str, Any] | None:
        if not self._search.answer:
            return None
        entries = [
            designs.describe(self._space, candidate.genome, body.file)
            for candidate, body in zip(self.best(), bodies, strict=True)
        ]
        return self._search.answer | {"bodies": entries}

    def write_designs(self) -> None:
        genomes = [candidate.genome for candidate in self.best()]
        designs.write_missing(self._run, self._space, genomes)

    def state_dict(self) -> dict[str, Any]:
        return {
            "updates": len(self._run.metrics),
            "born": len(self.selection.history),
            "iterations": self._stages_done,
            "round": self._rounds_done,
            "length": self._budget.length,
            "contest": self._search.state_dict(),
            "start": self._initial_state,
            "original_styles": dict(self._original_styles),
            "trainee": self._evaluator.state_dict(),
            "challenger": self.finalists[-1].genome if self.finalists else None,
            "finalists": {
                str(index): finalist.evaluator.state_dict()
                for index, finalist in enumerate(self.finalists)
            },
        }

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        self.steps = checkpoint["steps"]
        self._initial_state = checkpoint["start"]
        self._stages_done = checkpoint["iterations"]
        self._rounds_done = checkpoint["round"]
        # Rounds must be alike, so a validation whose episodes change counts as over, and reopens.
        has_other_length = checkpoint["finalists"] and checkpoint["length"] != self._budget.length
        self._is_concluded = bool(checkpoint["answer"] or has_other_length)
        styles = checkpoint["original_styles"].items()
        self._original_styles = {kind: Style(*row) for kind, row in styles}
        self._has_run_a_generation = checkpoint["contest"]["selection"]["updates"] > 0
        self._evaluator.load_state_dict(checkpoint["trainee"])
        if checkpoint["finalists"]:
            self._begin_validation(checkpoint["challenger"])
            for index, finalist in enumerate(self.finalists):
                finalist.evaluator.load_state_dict(checkpoint["finalists"][str(index)])
        if self._pg.rank == 0:
            self._search.load_state_dict(checkpoint["contest"], self._run.genomes)
