"""`SearchRunner`: the loop of every search. Generations come first, and then a final."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gnnpolicy.config.usercode import UserCode
from gnnpolicy.evolution.broadcast import broadcast_json
from gnnpolicy.evolution.codesign.paired_search import PairedSearch
from gnnpolicy.evolution.evaluation.rollout_stats import DIVERGED
from gnnpolicy.evolution.procedure import Metrics, Procedure, Stage
from gnnpolicy.evolution.selection.pruning import Pruner
from gnnpolicy.evolution.selection.truncation import Generation
from gnnpolicy.evolution.trial_search import TrialSearch
from gnnpolicy.evolution.winners import Winners
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.runs.run import GENOMES, Run
from gnnpolicy.runs.writer import RunWriter, writing
from gnnpolicy.training.runner import Runner


class SearchRunner(Runner):
    """One iteration is a generation, or a part of the warm-up or of the final."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        super().__init__(run, code, pg)
        search = run.config.search
        # Planning gives objectives to exactly those searches that have an original to beat.
        procedure_type = PairedSearch if search.objectives else TrialSearch
        self.procedure: Procedure[Any] = procedure_type(run, code, pg)
        self._winners = Winners(run, self.procedure.cache)
        self._pruner = None
        if search.prune != "off":
            self._pruner = Pruner(search, run.config.seed, self.procedure.cache)
        self._seconds = 0.0

    def iterate(self) -> dict[str, Any]:
        procedure = self.procedure
        start_time = time.perf_counter()
        steps_before = self.steps
        dropped_before = self._count_dropped()

        if procedure.next_stage() is Stage.FINISHED:
            procedure.reopen()
        metrics = self._run_stage()
        while procedure.is_out_of_steps() and procedure.next_stage() is not Stage.FINISHED:
            metrics |= self._run_stage()
        self.steps = procedure.steps
        if self.pg.rank != 0:
            return {"steps": self.steps}

        seconds = time.perf_counter() - start_time
        self._seconds += seconds
        dropped = self._count_dropped() - dropped_before
        return {
            "steps": self.steps,
            "seconds": self._seconds,
            "steps_per_second": (self.steps - steps_before) / seconds,
            "dropped": dropped.total(),
            "diverged": dropped[DIVERGED],
            **metrics,
            **procedure.standings(),
        }

    def _run_stage(self) -> Metrics:
        stage = self.procedure.next_stage()
        if stage is Stage.WARM_UP:
            return self.procedure.warm_up()
        if stage is Stage.GENERATION:
            return self._run_generation()
        return self.procedure.advance_final()

    def _run_generation(self) -> Metrics:
        """Rank 0 chooses bodies, all ranks try them out, and rank 0 ranks them."""
        procedure = self.procedure
        pruner = self._pruner
        chosen = None
        if self.pg.rank == 0:
            chosen = asdict(procedure.ask(pruner.next_pruning() if pruner else None))
        generation = Generation(**broadcast_json(self.pg, chosen))
        procedure.cache.keep(generation.genomes + (pruner.genomes() if pruner else []))

        results, metrics = procedure.evaluate(generation)

        if self.pg.rank == 0:
            metrics |= procedure.tell(results)
            if pruner:
                metrics |= pruner.learn(procedure.selection.living)
        return metrics

    def _count_dropped(self) -> Counter[str]:
        """Count the bodies that have been thrown out, by the reason."""
        history = self.procedure.selection.history
        return Counter(candidate.dropped for candidate in history if candidate.dropped)

    @writing()
    def save(self, writer: RunWriter, ranks: Sequence[dict[str, Any]]) -> None:
        assert self.run.search
        procedure = self.procedure
        history = procedure.selection.history
        checkpoint = procedure.state_dict() | {
            "steps": self.steps,
            "seconds": self._seconds,
            "pruner": self._pruner.state_dict() if self._pruner else None,
        }
        best = procedure.best()
        policy = procedure.policy_of(best)
        with self._winners.storing(best, policy, procedure.half_timestep) as (bodies, entries):
            answer = procedure.answer(bodies)
            writer.write_lines(GENOMES, (candidate.to_row() for candidate in history))
            writer.write_checkpoint(checkpoint | entries | {"answer": answer})
        self.run.search.born = len(history)
        self.run.search.answer = answer
        # Designs come last: until a checkpoint holds an id, a resumed search can reuse it.
        if answer:
            procedure.write_designs()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self._seconds = state["seconds"]
        self._winners.load_state_dict(state)
        self.procedure.load_state_dict(state)
        if self._pruner and self.pg.rank == 0:
            self._pruner.load_state_dict(state["pruner"])

    def close(self) -> None:
        self.procedure.close()
