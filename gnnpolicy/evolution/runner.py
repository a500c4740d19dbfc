"""`SearchRunner`: a generation at a time. Rank 0 selects, and every rank tries bodies out."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import SHARING
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.evaluation.fitness import Evaluator
from gnnpolicy.evolution.evaluation.policies import Generation, Shared, Species
from gnnpolicy.evolution.evaluation.trial_env import DIVERGED
from gnnpolicy.evolution.selection import schedule
from gnnpolicy.evolution.selection.attrition import Attrition
from gnnpolicy.evolution.selection.pruning import Pruner
from gnnpolicy.evolution.selection.truncation import Candidate, Selection
from gnnpolicy.evolution.spaces.catalogue import open_space
from gnnpolicy.evolution.winners import Winners
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.runs.run import GENOMES, Run
from gnnpolicy.runs.writer import RunWriter, writing
from gnnpolicy.tasks.choice import find_task, from_caller
from gnnpolicy.training.runner import Runner

_REMEDY = (
    "If your fitness or space is the cause, correct it and use --resume. If the physics is, use a "
    "smaller timestep or weaker motors."
)
log = logging.getLogger("gnnpolicy")


class SearchRunner(Runner):
    """One iteration is one generation. The last one ends with the final."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        super().__init__(run, code, pg)
        assert run.search
        [origin], config, search = run.search.origins, run.config, run.config.search
        space = open_space(run.search.space, code.space, origin.load, search)
        task = from_caller(code.task) or find_task(origin.task)
        assert task
        length = config.task.length or task.default_length
        self._final = schedule.final_round(config.steps, length, search.population)
        self._cache = cache = BodyCache(space, config, task, origin.dt)
        self._sharing = search.method in SHARING
        self._controllers = (Shared if self._sharing else Species)(run, code, pg)
        self._selection = Selection(space, config.seed, cache.flaw, 0.5 * self._sharing)
        fitness = usercode.find(code.fitness) or getattr(space, "fitness", None)
        self._evaluator = Evaluator(cache, fitness, config)
        self._attrition = Attrition(_REMEDY)
        self._winners = Winners(run, cache)
        self._half_step = False
        """Whether the final has just ranked its bodies at half their timestep."""
        self._pruner, self._seconds = None, 0.0
        if search.prune != "off":
            thompson = search.prune == "thompson"
            self._pruner = Pruner(config.seed, thompson, lambda genome: cache.task_of(genome).body)

    def iterate(self) -> dict[str, Any]:
        began, selection, pruner = time.perf_counter(), self._selection, self._pruner
        before, born = self.steps, len(selection.history)
        generation = Generation.broadcast(None if self.pg.rank else self._select(), self.pg)
        self._cache.keep(generation.genomes + (pruner.genomes() if pruner else []))
        stats, steps, metrics = self._controllers.train(generation, self._cache.task_of)
        self.steps += steps
        if self.pg.rank:
            return {"steps": self.steps}
        newcomers = [one for one in selection.living if not one.trials]
        selection.tell(self._evaluator.of_trial(selection.living, stats.tolist()))
        self._attrition.count(newcomers)
        metrics["return"] = math.nan  # a trial is shorter than an episode
        if selection.living:
            metrics["mean_fitness"] = fmean(one.fitness or 0.0 for one in selection.living)
        metrics |= pruner.learn(selection.living) if pruner else {}
        if self.steps + self._final.steps >= self.run.config.steps:
            metrics["return"] = self._hold_final()
            if not selection.living:
                _explain_no_winner([selection.history[number] for number in generation.ids])
        if best := self._best():
            metrics |= {"best": best[0].id, "best_fitness": best[0].fitness or 0.0}
        seen = {*generation.ids, *range(born, len(selection.history))}
        reasons = [selection.history[number].dropped for number in seen]
        seconds = time.perf_counter() - began
        self._seconds += seconds
        return {
            "steps": self.steps,
            "seconds": self._seconds,
            "steps_per_second": (self.steps - before) / seconds,
            "generation": generation.number,
            "population": len(generation.ids),
            "dropped": sum(map(bool, reasons)),
            "diverged": reasons.count(DIVERGED),
            **metrics,
        }

    def _select(self) -> Generation:
        config = self.run.config
        budget = max(1, config.steps - self._final.steps)
        stage = schedule.stage_at(self.steps / budget, config.search)
        pruning = (config.search.pool, self._pruner.rater()) if self._pruner else ()
        entrants = self._selection.ask(stage.intake, *pruning)
        size, sims = len(entrants), config.learner.sims
        per_update = config.learner.horizon * size * (-(-sims // size) if self._sharing else sims)
        return Generation(
            self._selection.generation,
            max(1, min(stage.updates, math.ceil((budget - self.steps) / per_update))),
            stage.noise,
            ids=[one.id for one in entrants],
            parents=[one.parent for one in entrants],
            genomes=[one.genome for one in entrants],
            nodes=[len(self._cache.task_of(one.genome).body.nodes) for one in entrants],
        )

    def _hold_final(self) -> float:
        """Rank the best bodies by whole episodes. Return the winner's mean return."""
        finalists = self._selection.living[: self._final.bodies]
        actors = [self._controllers.of(one.id).actor for one in finalists]
        standings = self._evaluator.of_final(finalists, actors, self._final.episodes)
        for one, outcome in zip(finalists, standings.outcomes, strict=True):
            one.take(outcome)
        standing = [one for one in finalists if not one.dropped]
        self._selection.living = sorted(standing, key=lambda one: -(one.fitness or 0.0))
        self.steps += self._final.steps
        self._half_step = standings.half_step
        return standings.returns[finalists.index(self._best()[0])] if standing else math.nan

    def _best(self) -> list[Candidate]:
        """Return the bodies that the run's one policy drives best."""
        return self._selection.living[: schedule.FINALISTS if self._sharing else 1]

    @writing()
    def save(self, writer: RunWriter, ranks: Sequence[dict[str, Any]]) -> None:
        state = self._selection.state_dict() | {
            "steps": self.steps,
            "seconds": self._seconds,
            "controllers": self._controllers.state_dict(),
            "pruner": self._pruner.state_dict() if self._pruner else None,
        }
        best = self._best()
        controller = self._controllers.of(best[0].id if best else None)
        with self._winners.storing(best, controller, self._half_step) as (_, their_part):
            writer.write_lines(GENOMES, map(vars, self._selection.history))
            writer.write_checkpoint(state | their_part)
        assert self.run.search
        self.run.search.born = len(self._selection.history)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self._seconds = state["steps"], state["seconds"]
        self._winners.load_state_dict(state)
        self._controllers.load_state_dict(state["controllers"], state)
        if self.pg.rank == 0:
            self._selection.load_state_dict(state, self.run.genomes)
            if self._pruner:
                self._pruner.load_state_dict(state["pruner"])


def _explain_no_winner(last: Sequence[Candidate]) -> None:
    reasons = Counter(one.dropped for one in last if one.dropped)
    log.warning(
        "The search has no winner. Of its last bodies, it dropped %s. If the physics is the cause, "
        "use a smaller timestep or weaker motors. To go on, use --resume with more --steps.",
        ", and ".join(f"{count} because {reason}" for reason, count in reasons.most_common()),
    )
