"""`PairedSearch`: a better version of the user's robot, and a fair comparison with it.

In each generation, designs and the original play the same episodes under one policy, which then
learns on them. The final has two parts. *Screening* gives the best designs more episodes, and
picks one. In the rounds of *validation*, it and the original are fine-tuned alike, each with a
policy of its own, and scored in pairs.
"""

import copy
import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from enum import IntEnum
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from gnnpolicy.config import usercode
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.broadcast import broadcast_json
from gnnpolicy.evolution.codesign import designs
from gnnpolicy.evolution.codesign.budget import plan_budget
from gnnpolicy.evolution.codesign.commands import EvalCommands
from gnnpolicy.evolution.codesign.design_search import ORIGINAL_ID, DesignSearch
from gnnpolicy.evolution.codesign.objectives import INVALID_REASON, Result
from gnnpolicy.evolution.codesign.policy_evaluator import EvalContext, PolicyEvaluator, TaskBuilder
from gnnpolicy.evolution.codesign.verdict import Pair
from gnnpolicy.evolution.evaluation.episodes import Condition
from gnnpolicy.evolution.evaluation.policies import ActorCritic
from gnnpolicy.evolution.evaluation.trial_env import at_half_timestep, follows_commands
from gnnpolicy.evolution.procedure import Metrics, Procedure, Stage
from gnnpolicy.evolution.selection.truncation import Candidate, Generation, Pruning
from gnnpolicy.evolution.spaces.space import Genome
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.run import Run
from gnnpolicy.tasks.choice import find_task, from_caller
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.training.walking_trial import trial_commands

_ORDINARY_OBJECTIVES = ("energy", "return")
"""Their episodes show how a finalist does at ordinary commands."""
_FRONT_SPEED_LEVELS = range(-2, 1)
"""A Pareto front has slow designs too, which would only fall at the fast ones' commands."""
_LIMIT_REPEATS_DIVISOR = 4  # a repeat that seeks the limit has eight speed levels, so it gets fewer
log = logging.getLogger("gnnpolicy")


class _Stream(IntEnum):
    """Keeps apart the random numbers of the things that one stage does."""

    SCORING = 0
    TRAINING = 1
    SPEED_LIMIT = 2


class Finalist(NamedTuple):
    """A body in validation, with its own copy of the policy."""

    genome: Genome
    evaluator: PolicyEvaluator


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
        self._space = self._resources.enter_context(designs.variations_of(run, body))
        task_type = from_caller(code.task) or find_task(origin.task)
        self.cache = BodyCache(self._space, config, task_type, origin.dt, body, origin.config)
        original = self.cache.task_of(self._space.original)

        cruise = config.search.cruise or float(trial_commands(body)[0, 0])
        commands = EvalCommands.initial(cruise, body.mass)
        conditions = commands.conditions(config.search.objectives, follows_commands(original))
        self._budget = plan_budget(config, len(conditions), original, bool(run.init))
        if self._budget.shortfall and pg.rank == 0:
            log.warning("%s", self._budget.shortfall.explanation())
        self._steps_per_update = config.learner.sims * config.learner.horizon
        self._context = EvalContext(original, self._budget.length, config, pg)
        self._evaluator = PolicyEvaluator(run.networks(), commands, self._context)
        self._initial_state = None
        """Of the policy that `--init` gave, which favours none of the designs that were tried."""
        if run.init:
            self._evaluator.trainer.learners[0].start_warmup()
            self._initial_state = copy.deepcopy(self._evaluator.state_dict())

        self._search = DesignSearch(self._space, config, usercode.find(code.fitness))
        self.selection = self._search.selection
        self.finalists: list[Finalist] = []
        """During validation: the original, and then the best candidate."""
        self._has_run_a_generation = False
        self._rounds_done = 0
        self._stages_done = 0
        """It seeds each stage's episodes."""

    def close(self) -> None:
        self._resources.close()

    def next_stage(self) -> Stage:
        if self._rounds_done == self._budget.rounds:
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
        self._search.reopen()

    def warm_up(self) -> Metrics:
        """Train on the original. Until a policy can move, it cannot tell a good body from a bad."""
        updates_left = math.ceil((self._budget.warm_up_until - self.steps) / self._steps_per_update)
        updates = min(updates_left, self._run.config.search.updates)
        bodies = self._builders([self._space.original])
        metrics = self._train(self._evaluator, bodies, updates)
        results = self._score_and_adapt(self._evaluator, bodies, repeats=1)
        self._stages_done += 1
        return metrics | self._describe(results)

    def ask(self, pruning: Pruning | None) -> Generation:
        budget = self._budget
        span = max(1, budget.generations_until - budget.warm_up_until)
        progress = (self.steps - budget.warm_up_until) / span
        return Generation.of(self.selection.generation, self._search.ask(progress, pruning))

    def evaluate(self, generation: Generation) -> tuple[list[Result], Metrics]:
        steps_before = self.steps
        bodies = self._builders(generation.genomes)
        results = self._score_and_adapt(self._evaluator, bodies, self._budget.generation_repeats)
        valid_bodies = [
            body for body, result in zip(bodies, results, strict=True) if not result[INVALID_REASON]
        ]
        # Training gets at most half the steps of scoring, so a small search still has generations.
        scoring_steps = self.steps - steps_before
        max_updates = max(1, scoring_steps // (2 * self._steps_per_update))
        updates_left = (self._budget.generations_until - self.steps) // self._steps_per_update
        updates = min(self._run.config.search.updates, max_updates, updates_left)
        metrics = self._train(self._evaluator, valid_bodies, updates)
        self._has_run_a_generation = True
        self._stages_done += 1
        return results, metrics | self._describe(results)

    def tell(self, results: Sequence[Result]) -> Metrics:
        self._search.tell(results)
        return {}

    def advance_final(self) -> Metrics:
        metrics = self._run_validation_round() if self.finalists else self._run_screening()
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
        results = self._score_and_adapt(
            self._evaluator, self._builders(genomes), self._budget.screening_repeats, conditions
        )
        best_genome = self._search.tell_screening(results).genome if is_main else None
        self._begin_validation(broadcast_json(self._pg, best_genome))
        return self._describe(results)

    def _begin_validation(self, best_genome: Genome) -> None:
        """Give the original and the best candidate a copy each of one policy and its optimiser."""
        shared = self._evaluator
        for genome in (self._space.original, best_genome):
            networks = copy.deepcopy((shared.actor, shared.trainer.critic))
            evaluator = PolicyEvaluator(networks, shared.commands, self._context)
            evaluator.load_state_dict(copy.deepcopy(self._initial_state or shared.state_dict()))
            evaluator.commands = shared.commands  # the loaded state may have had older ones
            self.finalists.append(Finalist(genome, evaluator))

    def _run_validation_round(self) -> Metrics:
        """Fine-tune each finalist, and score it. The first round only finds its speed limit."""
        repeats = self._budget.validation_repeats
        is_last = self._rounds_done == self._budget.rounds - 1
        updates = self._updates_in_round()
        metrics: Metrics = {}
        results = []
        half_timestep_results = []
        ordinary_results = []
        for genome, evaluator in self.finalists:
            [body] = self._builders([genome])
            if self._rounds_done == 0:
                limit_repeats = max(1, repeats // _LIMIT_REPEATS_DIVISOR)
                key = self._seed_key(_Stream.SPEED_LIMIT)
                self.steps += evaluator.find_speed_limit(body, limit_repeats, key)
            else:
                metrics = self._train(evaluator, [body], updates)
            if is_last:
                finer_body = partial(at_half_timestep, self.cache.task_of(genome))
                half_timestep_results += self._score(evaluator, [finer_body], repeats)
                ordinary = evaluator.conditions(_ORDINARY_OBJECTIVES)
                ordinary_results += self._score(evaluator, [body], repeats, ordinary)
            results += self._score_and_adapt(evaluator, [body], repeats)
        self._rounds_done += 1
        metrics |= self._describe(results) | {"round": self._rounds_done}
        if self._pg.rank == 0:
            self._search.tell_round(Pair(*results))
            if is_last:
                metrics |= self._decide(Pair(*half_timestep_results), Pair(*ordinary_results))
        return metrics

    def _updates_in_round(self) -> int:
        """Share each finalist's remaining steps, less those of scoring, among the rounds left."""
        budget = self._budget
        rounds_left = budget.rounds - self._rounds_done
        scorings_left = rounds_left + 1  # one more is at half the timestep
        episodes = scorings_left * len(self._evaluator.conditions())
        episodes += len(self._evaluator.conditions(_ORDINARY_OBJECTIVES))
        scoring_steps = episodes * budget.validation_repeats * budget.length
        training_steps = (self._run.config.steps - self.steps) / len(self.finalists) - scoring_steps
        updates = training_steps / rounds_left / self._steps_per_update
        # The last round must spend the whole budget, since that is what ends the run.
        return math.ceil(updates) if rounds_left == 1 else round(updates)

    def _decide(self, at_half_timestep: Pair, ordinary: Pair) -> Metrics:
        """Give the answer. Return the winner's return at ordinary commands."""
        has_commands = follows_commands(self._context.original)
        cruise = self._evaluator.commands.cruise if has_commands else None
        self._search.decide(at_half_timestep, ordinary, self._budget, cruise)
        original_won = self._search.best()[0].id == ORIGINAL_ID
        winner_result = ordinary.original if original_won else ordinary.candidate
        return {"return": self._mean_return([winner_result])}

    def _describe(self, results: Sequence[Result]) -> Metrics:
        # Only episodes at the task's own commands have a return that compares with `eval`'s.
        has_return = any(condition.kind == "task" for condition in self._evaluator.conditions())
        mean_return = self._mean_return(results) if has_return else math.nan
        return {"population": len(results), "return": mean_return}

    def _mean_return(self, results: Sequence[Result]) -> float:
        returns = [result["return_mean"] for result in results if not result[INVALID_REASON]]
        return fmean(returns) if returns and not self._budget.shortfall else math.nan

    def _builders(self, genomes: Sequence[Genome]) -> list[TaskBuilder]:
        def build(genome: Genome) -> TensorTask | str:
            return self.cache.invalid_reason(genome) or self.cache.task_of(genome)

        return [partial(build, genome) for genome in genomes]

    def _seed_key(self, stream: _Stream) -> tuple[int, int]:
        return stream.value, self._stages_done

    def _score(
        self,
        evaluator: PolicyEvaluator,
        bodies: Sequence[TaskBuilder],
        repeats: int,
        conditions: Sequence[Condition] = (),
    ) -> list[Result]:
        key = self._seed_key(_Stream.SCORING)
        results, steps = evaluator.score(bodies, repeats, key, conditions)
        self.steps += steps
        return results

    def _score_and_adapt(
        self,
        evaluator: PolicyEvaluator,
        bodies: Sequence[TaskBuilder],
        repeats: int,
        conditions: Sequence[Condition] = (),
    ) -> list[Result]:
        """Score bodies, and fit the next commands to what they have managed."""
        results = self._score(evaluator, bodies, repeats, conditions)
        valid_results = [result for result in results if not result[INVALID_REASON]]
        evaluator.commands = evaluator.commands.fitted_to(valid_results)
        return results

    def _train(
        self, evaluator: PolicyEvaluator, bodies: Sequence[TaskBuilder], updates: int
    ) -> Metrics:
        metrics, steps = evaluator.train(bodies, updates, self._seed_key(_Stream.TRAINING))
        self.steps += steps
        return metrics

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
        self._rounds_done = self._rounds_done_in(checkpoint)
        self._has_run_a_generation = checkpoint["contest"]["selection"]["updates"] > 0
        self._evaluator.load_state_dict(checkpoint["trainee"])
        if checkpoint["finalists"]:
            self._begin_validation(checkpoint["challenger"])
            for index, finalist in enumerate(self.finalists):
                finalist.evaluator.load_state_dict(checkpoint["finalists"][str(index)])
        if self._pg.rank == 0:
            self._search.load_state_dict(checkpoint["contest"], self._run.genomes)

    def _rounds_done_in(self, checkpoint: dict[str, Any]) -> int:
        """Return where validation stands, under a budget that may differ from the stored one."""
        budget = self._budget
        length_changed = checkpoint["length"] != budget.length
        # Rounds must be alike, so a validation whose episodes change counts as over, and reopens.
        if checkpoint["answer"] or (checkpoint["finalists"] and length_changed):
            return budget.rounds
        return min(checkpoint["round"], budget.rounds - 1)
