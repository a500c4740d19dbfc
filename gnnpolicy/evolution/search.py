"""`Evolving`: the job of `evolve`. Rank 0 selects, and every rank tries bodies out."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import asdict
from numbers import Real
from statistics import fmean
from typing import Any

from gnnpolicy.config import usercode
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.deploy.policy import Policy
from gnnpolicy.errors import Error
from gnnpolicy.evolution import schedule
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.controllers import Generation, Shared, Species
from gnnpolicy.evolution.final import examine
from gnnpolicy.evolution.pruning import Pruner
from gnnpolicy.evolution.selection import Candidate, Selection
from gnnpolicy.evolution.spaces.catalogue import open_space
from gnnpolicy.evolution.spaces.space import as_json
from gnnpolicy.evolution.trial import DIVERGED, RolloutStats
from gnnpolicy.models.base import Critic
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.tasks.choice import find_task, from_caller
from gnnpolicy.training.runs import run as stored
from gnnpolicy.training.runs.writer import RunWriter


class Evolving:
    """One iteration is one generation. The last one ends with the final."""

    def __init__(self, run: stored.Run, critic: Critic, code: UserCode, pg: ProcessGroup) -> None:
        assert run.search
        self._run, self._search, self.pg, config = run, run.search, pg, run.config
        [origin], search = run.search.origins, config.search
        space = open_space(run.search.space, code.space, origin.load, search)
        task = from_caller(code.task) or find_task(origin.task)
        assert task
        self._length = config.task.length or task.default_length
        self._fitness = usercode.find(code.fitness) or getattr(space, "fitness", None)
        self._cache = cache = BodyCache(space, config, task, origin.dt)
        self._sharing = search.method in schedule.SHARING
        self._controllers = (Shared if self._sharing else Species)(run, critic, code, pg)
        self._selection = Selection(space, config.seed, cache.flaw, 0.5 * self._sharing)
        self._pruner = None
        if search.prune != "off":
            thompson = search.prune == "thompson"
            self._pruner = Pruner(config.seed, thompson, lambda genome: cache.task_of(genome).body)
        self.steps, self._seconds = 0, 0.0

    def iterate(self) -> dict[str, Any]:
        began, before, pg = time.perf_counter(), self.steps, self.pg
        born = len(self._selection.history)
        announced = b"" if pg.rank else json.dumps(asdict(self._next_generation())).encode()
        heat = Generation(**json.loads(pg.broadcast(announced) if pg.size > 1 else announced))
        self._cache.keep(heat.genomes + (self._pruner.genomes() if self._pruner else []))
        tallies, steps, metrics = self._controllers.train(heat, self._cache.task_of)
        self.steps += steps
        if pg.rank:
            return {"steps": self.steps}
        metrics |= self._score([RolloutStats(*row) for row in tallies.tolist()])
        if self.steps >= self._budget():
            self._hold_final()
        history, seconds = self._selection.history, time.perf_counter() - began
        reasons = [history[i].dropped for i in {*heat.ids, *range(born, len(history))}]
        self._seconds += seconds
        best = [{"best": one.id, "best_fitness": one.fitness} for one in self._best()]
        return {
            "steps": self.steps,
            "seconds": self._seconds,
            "steps_per_second": (self.steps - before) / seconds,
            "generation": heat.generation,
            "population": len(heat.ids),
            **(best[0] if best else {}),
            "dropped": sum(map(bool, reasons)),
            "diverged": reasons.count(DIVERGED),
            **metrics,
        }

    def _final_round(self) -> tuple[int, int]:
        config = self._run.config
        return schedule.final_round(config.steps, self._length, config.search.population)

    def _budget(self) -> int:
        """Return the steps that are not kept for the final."""
        return self._run.config.steps - 2 * self._length * math.prod(self._final_round())

    def _next_generation(self) -> Generation:
        config, budget = self._run.config, max(1, self._budget())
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

    def _score(self, tallies: Sequence[RolloutStats]) -> dict[str, float]:
        selection, outcomes, results = self._selection, {}, []
        for one, stats in zip(selection.living, tallies, strict=True):
            results.append(stats.result(self._cache.task_of(one.genome)))
            outcomes[one.id] = stats.flaw() or self._fitness_of(one, results[-1])
        selection.tell(outcomes)
        metrics = {"return": fmean(result["return_mean"] for result in results)}
        if selection.living:
            metrics["mean_fitness"] = fmean(one.fitness or 0.0 for one in selection.living)
        return metrics | (self._pruner.learn(selection.living) if self._pruner else {})

    def _fitness_of(self, one: Candidate, result: dict[str, float]) -> float | str:
        if not self._fitness:
            return result["return_mean"]
        value = self._fitness(as_json(one.genome), dict(result))
        if not isinstance(value, Real):
            raise Error(f"fitness(genome, result) must return a number, not {value!r}.")
        return float(value) if math.isfinite(value) else "its fitness is not finite"

    def _hold_final(self) -> None:
        count, episodes = self._final_round()
        finalists, cache = self._selection.living[:count], self._cache
        for one in finalists:
            tasks = cache.task_of(one.genome), cache.at_half_step(one.genome)
            result = examine(self._controllers.of(one.id).actor, *tasks, episodes, self._run.config)
            outcome = result if isinstance(result, str) else self._fitness_of(one, result)
            if isinstance(outcome, str):
                one.dropped = outcome
            else:
                one.fitness = outcome
        standing = [one for one in finalists if not one.dropped]
        self._selection.living = sorted(standing, key=lambda one: -(one.fitness or 0.0))
        self.steps += 2 * self._length * count * episodes  # charged in full, even if they fall

    def _best(self) -> list[Candidate]:
        """Return the bodies that the run's one policy drives best."""
        return self._selection.living[: schedule.FINALISTS if self._sharing else 1]

    def extra_metrics(self, steps_before: int) -> dict[str, float]:
        return {}

    def own_state(self) -> dict[str, Any]:
        return {}

    def save(self, writer: RunWriter, ranks: Sequence[dict[str, Any]]) -> None:
        run, selection, best = self._run, self._selection, self._best()
        driver, folder = self._controllers.of(best[0].id if best else None), writer.best_folder()
        known = {body.file.stem: body for body in run.policy.bodies if body.file.parent == folder}
        with writer.writing():
            bodies = [
                known.get(str(one.id))
                or self._cache.write(one.genome, f"body-{one.id}", folder / str(one.id))
                for one in best
            ]
        fitnesses = [one.fitness or 0.0 for one in best]
        found = {"bodies": [*map(stored.body_entry, bodies)], "fitnesses": fitnesses}
        writer.write_search(
            {
                "steps": self.steps,
                "updates": selection.generation,
                "seconds": self._seconds,
                "actor": driver.actor.state_dict(),
                "critic": driver.critic.state_dict(),
                "best": found | {"layout": asdict(driver.layout)} if best else None,
                "born": len(selection.history),
                "living": [asdict(one) for one in selection.living],
                "controllers": self._controllers.state_dict(),
                "pruner": self._pruner.state_dict() if self._pruner else None,
            },
            map(vars, selection.history),
            [body.file for body in bodies],
        )
        run.policy = Policy(driver.actor, run.config, bodies or self._search.origins, driver.layout)
        self._search.fitnesses, self._search.born = fitnesses, len(selection.history)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self._seconds = state["steps"], state["seconds"]
        self._controllers.load_state_dict(state["controllers"], state)
        if self.pg.rank:
            return
        selection = self._selection
        selection.generation = state["updates"]
        selection.history = [Candidate(**row) for row in self._run.genomes]
        # The file may be newer than the checkpoint, and only the living can have changed.
        selection.living = [Candidate(**row) for row in state["living"]]
        for one in selection.living:
            selection.history[one.id] = one
        if self._pruner:
            self._pruner.load_state_dict(state["pruner"])

    def close(self) -> None:
        pass
