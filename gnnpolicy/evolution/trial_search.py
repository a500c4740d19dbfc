"""`TrialSearch`: each body is scored on the short rollouts that its policy learns from."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import SHARING
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.evaluation.final import plan_final, play_finalist
from gnnpolicy.evolution.evaluation.fitness import FitnessEvaluator
from gnnpolicy.evolution.evaluation.policies import ActorCritic, PerRobotPolicies, SharedPolicy
from gnnpolicy.evolution.evaluation.rollout_stats import RolloutStats
from gnnpolicy.evolution.procedure import Metrics, Procedure, Stage
from gnnpolicy.evolution.selection.attrition import Attrition
from gnnpolicy.evolution.selection.schedule import FINALISTS, GenerationPlan, plan_generation
from gnnpolicy.evolution.selection.truncation import (
    SHARED_POLICY_SMOOTHING,
    Candidate,
    Generation,
    Pruning,
    Selection,
)
from gnnpolicy.evolution.spaces.built_in import open_space
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.runs.run import Run
from gnnpolicy.tasks.choice import find_task, from_caller

_ATTRITION_REMEDY = (
    "If your fitness or space is the cause, correct it and use --resume. If the physics is, use a "
    "smaller timestep or weaker motors."
)
log = logging.getLogger("gnnpolicy")


class TrialSearch(Procedure[RolloutStats]):
    """Generations of trials, and then a final in which the best bodies play whole episodes."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        assert run.search
        [origin] = run.search.origins
        config = run.config
        space = open_space(run.search.space, code.space, origin.load, config.search)
        task_type = from_caller(code.task) or find_task(origin.task)
        assert task_type
        episode_length = config.task.length or task_type.default_length

        self._run = run
        self._pg = pg
        self._final = plan_final(config.steps, episode_length, config.search.population)
        self._shares_policy = config.search.method in SHARING
        self.cache = BodyCache(space, config, task_type, origin.dt, body_config=origin.config)
        policies_type = SharedPolicy if self._shares_policy else PerRobotPolicies
        self.policies = policies_type(run, code, pg)
        smoothing = SHARED_POLICY_SMOOTHING if self._shares_policy else 0.0
        self.selection = Selection(space, config.seed, self.cache.invalid_reason, smoothing)
        self._fitness = FitnessEvaluator(
            usercode.find(code.fitness) or getattr(space, "fitness", None)
        )
        self._attrition = Attrition(_ATTRITION_REMEDY)
        self._stage = Stage.GENERATION
        self._last_generation: list[Candidate] = []

    def next_stage(self) -> Stage:
        return self._stage

    def is_out_of_steps(self) -> bool:
        return self.steps + self._final.steps >= self._run.config.steps

    def reopen(self) -> None:
        self._stage = Stage.GENERATION

    def _generation_budget(self) -> int:
        """Return the steps that all generations together may use."""
        return max(1, self._run.config.steps - self._final.steps)

    def _plan(self) -> GenerationPlan:
        return plan_generation(self.steps / self._generation_budget(), self._run.config.search)

    def ask(self, pruning: Pruning | None) -> Generation:
        candidates = self.selection.ask(self._plan().offspring, pruning)
        self._last_generation = candidates
        bodies = [self.cache.task_of(candidate.genome).body for candidate in candidates]
        generation = Generation.of(self.selection.generation, candidates)
        return replace(generation, node_counts=[len(body.nodes) for body in bodies])

    def evaluate(self, generation: Generation) -> tuple[list[RolloutStats], Metrics]:
        plan = self._plan()
        population = len(generation.ids)
        steps_left = self._generation_budget() - self.steps
        affordable_updates = math.ceil(steps_left / self._steps_per_update(population))
        updates = max(1, min(plan.updates, affordable_updates))
        trial = self.policies.train(generation, self.cache.task_of, updates, plan.noise_scale)
        self.steps += trial.steps
        if self.is_out_of_steps():
            self._stage = Stage.FINAL
        return trial.stats, {
            "generation": generation.number,
            "population": population,
            **trial.metrics,
            "return": math.nan,  # a trial is shorter than an episode
        }

    def _steps_per_update(self, population: int) -> int:
        learner = self._run.config.learner
        sims_per_body = learner.sims
        if self._shares_policy:
            sims_per_body = math.ceil(learner.sims / population)
        return learner.horizon * population * sims_per_body

    def tell(self, results: Sequence[RolloutStats]) -> Metrics:
        selection = self.selection
        newcomers = [candidate for candidate in selection.living if not candidate.trials]
        outcomes = {}
        for candidate, stats in zip(selection.living, results, strict=True):
            task = self.cache.task_of(candidate.genome)
            outcomes[candidate.id] = self._fitness.of_trial(candidate.genome, task, stats)
        selection.tell(outcomes)
        self._attrition.count(newcomers)
        if not selection.living:
            return {}
        return {"mean_fitness": fmean(candidate.fitness_or_zero for candidate in selection.living)}

    def advance_final(self) -> Metrics:
        self.steps += self._final.steps
        self._stage = Stage.FINISHED
        if self._pg.rank != 0:
            return {}
        return {"return": self._rank_finalists()}

    def _rank_finalists(self) -> float:
        """Rank the best bodies by whole episodes. Return the winner's mean return."""
        finalists = self.selection.living[: self._final.bodies]
        results = [
            play_finalist(
                self.policies.of(finalist.id).actor,
                self.cache.task_of(finalist.genome),
                self._final.episodes,
                self._run.config,
            )
            for finalist in finalists
        ]
        genomes = [finalist.genome for finalist in finalists]
        outcomes, self.half_timestep = self._fitness.of_final(genomes, results)
        for finalist, outcome in zip(finalists, outcomes, strict=True):
            finalist.record(outcome)

        valid = [finalist for finalist in finalists if not finalist.dropped]
        self.selection.living = sorted(valid, key=lambda finalist: -finalist.fitness_or_zero)
        if not valid:
            _explain_no_winner(self._last_generation)
            return math.nan
        winner = self.selection.living[0]
        return results[finalists.index(winner)].result["return_mean"]

    def standings(self) -> Metrics:
        if not self.selection.living:
            return {}
        leader = self.selection.living[0]
        return {"best": leader.id, "best_fitness": leader.fitness_or_zero}

    def best(self) -> list[Candidate]:
        # A run stores one policy, so it stores only the bodies that this policy drives.
        return self.selection.living[: FINALISTS if self._shares_policy else 1]

    def policy_of(self, best: Sequence[Candidate]) -> ActorCritic:
        return self.policies.of(best[0].id if best else None)

    def state_dict(self) -> dict[str, Any]:
        return self.selection.state_dict() | {"controllers": self.policies.state_dict()}

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        self.steps = checkpoint["steps"]
        self.policies.load_state_dict(checkpoint["controllers"], checkpoint)
        if self._pg.rank == 0:
            self.selection.load_state_dict(checkpoint, self._run.genomes)


def _explain_no_winner(last_generation: Sequence[Candidate]) -> None:
    reasons = Counter(candidate.dropped for candidate in last_generation if candidate.dropped)
    log.warning(
        "The search has no winner. Of its last bodies, it dropped %s. If the physics is the cause, "
        "use a smaller timestep or weaker motors. To go on, use --resume with more --steps.",
        ", and ".join(f"{count} because {reason}" for reason, count in reasons.most_common()),
    )
