"""`CodesignRunner`: a better version of the user's robot, and an honest comparison with it.

Generations come first. Then a heat picks the challenger among the best. In the rounds of the final,
it and the original are fine-tuned alike, each with a policy of its own.
"""

import copy
import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from statistics import fmean
from typing import Any

from gnnpolicy.config import usercode
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.codesign import designs
from gnnpolicy.evolution.codesign.budget import share_out
from gnnpolicy.evolution.codesign.design_search import Contest
from gnnpolicy.evolution.codesign.objectives import Condition, Demands
from gnnpolicy.evolution.codesign.policy_evaluator import Entrant, Result, Trainee, Venue, announce
from gnnpolicy.evolution.evaluation.final import at_half_step
from gnnpolicy.evolution.evaluation.policies import ActorCritic
from gnnpolicy.evolution.evaluation.trial_env import DIVERGED
from gnnpolicy.evolution.winners import Winners
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.runs.run import GENOMES, Run
from gnnpolicy.runs.writer import RunWriter, writing
from gnnpolicy.tasks.choice import find_task, from_caller
from gnnpolicy.tasks.general import Walk
from gnnpolicy.tasks.task import Task
from gnnpolicy.training.runner import Runner
from gnnpolicy.training.walking_trial import trial_commands

_SCORING, _PRACTICE, _LIMIT = range(3)  # which keep their random numbers apart
_EVERYDAY = ("energy", "return")  # whose episodes show how a finalist does at ordinary commands
log = logging.getLogger("gnnpolicy")


class CodesignRunner(Runner):
    """One iteration is a generation or a round. Rank 0 judges, and every rank tries bodies out."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        super().__init__(run, code, pg)
        assert run.search
        [origin], config = run.search.origins, run.config
        body = origin.load()
        self._resources = ExitStack()
        self._space = space = self._resources.enter_context(designs.variations_of(run, body))
        task = from_caller(code.task) or find_task(origin.task)
        self._cache = BodyCache(space, config, task, origin.dt, body)
        self._winners = Winners(run, self._cache)
        original = self._cache.task_of(space.original)
        cruise = config.search.cruise or float(trial_commands(body)[0, 0])
        demands = Demands(cruise, 2.5 * cruise, body.mass)
        self._commanded = isinstance(original, Walk)
        conditions = len(demands.conditions(config.search.objectives, self._commanded))
        self._budget = share_out(config, conditions, original, bool(run.init))
        if self._budget.shortfall and not pg.rank:
            log.warning("%s", self._budget.shortfall.explanation())
        self._venue = Venue(original, self._budget.length, config, pg)
        self._trainee = Trainee(run.networks(), demands, self._venue)
        self._start = None
        """The policy that `--init` gave, which owes nothing to the bodies that have been tried."""
        if run.init:
            self._trainee.trainer.learners[0].start_warmup()
            self._start = copy.deepcopy(self._trainee.state_dict())
        self._contest = Contest(space, config, usercode.find(code.fitness))
        self._finalists: list[tuple[Any, Trainee]] = []
        """The original's genome and policy, and the challenger's."""
        self._iterations, self._round, self._seconds = 0, 0, 0.0

    def close(self) -> None:
        self._resources.close()

    def iterate(self) -> dict[str, Any]:
        began, before, known = time.perf_counter(), self.steps, self._contest.dropped()
        if self._round == self._budget.rounds:  # a finished search has been given more steps
            self._finalists, self._round = [], 0
            self._contest.reopen()
        metrics = self._advance()
        # A run ends when its steps are spent, so one that has overspent must answer now.
        while self.steps >= self.run.config.steps and self._round < self._budget.rounds:
            metrics |= self._advance()
        if self.pg.rank:
            return {"steps": self.steps}
        seconds, reasons = time.perf_counter() - began, self._contest.dropped() - known
        self._seconds += seconds
        return {
            "steps": self.steps,
            "seconds": self._seconds,
            "steps_per_second": (self.steps - before) / seconds,
            "dropped": reasons.total(),
            "diverged": reasons[DIVERGED],
            **metrics,
            **self._contest.metrics(),
        }

    def _advance(self) -> dict[str, Any]:
        budget = self._budget
        if self._finalists:
            metrics = self._hold_round()
        elif self.steps < budget.warm_until:
            metrics = self._warm_up()
        elif self.steps < budget.search_until or not self._contest.generation:
            metrics = self._breed()
        else:
            metrics = self._hold_heat()
        self._iterations += 1
        return metrics

    def _warm_up(self) -> dict[str, Any]:
        """Until a policy can move, it cannot tell a good body from a bad one."""
        left = math.ceil((self._budget.warm_until - self.steps) / self._update_steps())
        bodies = self._entrants([self._space.original])
        metrics = self._practise(self._trainee, bodies, min(left, self.run.config.search.updates))
        return metrics | self._about(self._try_out(self._trainee, bodies, 1))

    def _breed(self) -> dict[str, Any]:
        budget, trainee, rank, before = self._budget, self._trainee, self.pg.rank, self.steps
        progress = (self.steps - budget.warm_until) / max(
            1, budget.search_until - budget.warm_until
        )
        genomes = announce(self.pg, None if rank else self._contest.ask(progress))
        self._cache.keep(genomes)
        results = self._try_out(trainee, self._entrants(genomes), budget.repeats)
        self._contest.tell(None if rank else results)
        sound = [x for x, result in zip(genomes, results, strict=True) if not result["flaw"]]
        # In a small search, practice must not crowd the generations out.
        most = max(1, (self.steps - before) // (2 * self._update_steps()))
        left = (budget.search_until - self.steps) // self._update_steps()
        updates = min(self.run.config.search.updates, most, left)
        return self._practise(trainee, self._entrants(sound), updates) | self._about(results)

    def _hold_heat(self) -> dict[str, Any]:
        rank, budget = self.pg.rank, self._budget
        genomes = announce(self.pg, None if rank else self._contest.entrants(budget.entrants))
        # A front has slow designs too, which the fast ones' commands would only topple.
        slowest = -2 if len(self.run.config.search.objectives) > 1 else 0
        conditions = self._trainee.with_rungs(range(slowest, 1))
        results = self._try_out(
            self._trainee, self._entrants(genomes), budget.heat_repeats, conditions
        )
        self._begin_final(announce(self.pg, None if rank else self._contest.choose(results)))
        return self._about(results)

    def _begin_final(self, challenger: Any) -> None:
        """Give the original and the challenger a copy each of one policy, and of its optimiser."""
        elder = self._trainee
        for genome in (self._space.original, challenger):
            networks = copy.deepcopy((elder.actor, elder.trainer.critic))
            heir = Trainee(networks, elder.demands, self._venue)
            heir.load_state_dict(copy.deepcopy(self._start or elder.state_dict()))
            heir.demands = elder.demands
            self._finalists.append((genome, heir))

    def _hold_round(self) -> dict[str, Any]:
        """Fine-tune each finalist, and score it. The first round only finds where its limit is."""
        budget, left = self._budget, self._budget.rounds - self._round
        repeats, trainee = budget.final_repeats, self._trainee
        episodes = (left + 1) * len(trainee.conditions()) + len(trainee.conditions(_EVERYDAY))
        spare = (self.run.config.steps - self.steps) / 2 - episodes * repeats * budget.length
        updates = (math.ceil if left == 1 else round)(spare / left / self._update_steps())
        results, finer, everyday, metrics = [], [], [], {}
        for genome, trainee in self._finalists:
            bodies = self._entrants([genome])
            if self._round:
                metrics = self._practise(trainee, bodies, updates)
            else:
                key = _LIMIT, self._iterations
                self.steps += trainee.find_limit(bodies[0], max(1, repeats // 4), key)
            if left == 1:
                half = partial(at_half_step, self._cache.task_of(genome))
                finer += self._score(trainee, [half], repeats)
                everyday += self._score(trainee, bodies, repeats, trainee.conditions(_EVERYDAY))
            results += self._try_out(trainee, bodies, repeats)
        self._round += 1
        metrics |= self._about(results) | {"round": self._round}
        if not self.pg.rank:
            self._contest.note_round(results)
            if left == 1:
                cruise = trainee.demands.cruise if self._commanded else None
                self._contest.decide(finer, everyday, budget.counted, cruise, budget.shortfall)
                challenger_won = bool(self._contest.best()[0].id)
                metrics["return"] = self._mean_return([everyday[challenger_won]])
        return metrics

    def _about(self, results: Sequence[Result]) -> dict[str, Any]:
        """Only episodes at the task's own commands have a return that compares with `eval`'s."""
        ordinary = any(condition.kind == "task" for condition in self._trainee.conditions())
        mean_return = self._mean_return(results) if ordinary else math.nan
        return {"population": len(results), "return": mean_return}

    def _mean_return(self, results: Sequence[Result]) -> float:
        returns = [result["return_mean"] for result in results if not result["flaw"]]
        return fmean(returns) if returns and not self._budget.shortfall else math.nan

    def _entrants(self, genomes: Sequence[Any]) -> list[Entrant]:
        def build(genome: Any) -> Task | str:
            return self._cache.flaw(genome) or self._cache.task_of(genome)

        return [partial(build, genome) for genome in genomes]

    def _try_out(
        self,
        trainee: Trainee,
        bodies: Sequence[Entrant],
        repeats: int,
        under: Sequence[Condition] = (),
    ) -> list[Result]:
        """Score bodies, and fit the next demands to what they have managed."""
        results = self._score(trainee, bodies, repeats, under)
        trainee.demands = trainee.demands.after([one for one in results if not one["flaw"]])
        return results

    def _score(
        self,
        trainee: Trainee,
        bodies: Sequence[Entrant],
        repeats: int,
        under: Sequence[Condition] = (),
    ) -> list[Result]:
        results, steps = trainee.score(bodies, repeats, (_SCORING, self._iterations), under)
        self.steps += steps
        return results

    def _practise(
        self, trainee: Trainee, bodies: Sequence[Entrant], updates: int
    ) -> dict[str, Any]:
        metrics, steps = trainee.practise(bodies, updates, (_PRACTICE, self._iterations))
        self.steps += steps
        return metrics

    def _update_steps(self) -> int:
        return self.run.config.learner.sims * self.run.config.learner.horizon

    @writing()
    def save(self, writer: RunWriter, ranks: Sequence[dict[str, Any]]) -> None:
        run, contest = self.run, self._contest
        assert run.search
        best = contest.best() if self._iterations else []  # a new run's manifest has the original
        trainee = self._finalists[bool(best[0].id)][1] if self._finalists else self._trainee
        controller = ActorCritic(trainee.actor, trainee.trainer.critic, run.policy.model_spec)
        state = {
            "steps": self.steps,
            "seconds": self._seconds,
            "updates": len(run.metrics),
            "born": len(contest.history),
            "iterations": self._iterations,
            "round": self._round,
            "length": self._budget.length,
            "contest": contest.state_dict(),
            "start": self._start,
            "trainee": self._trainee.state_dict(),
            "challenger": self._finalists[1][0] if self._finalists else None,
            "finalists": {str(i): x.state_dict() for i, (_, x) in enumerate(self._finalists)},
        }
        answer = contest.answer
        with self._winners.storing(best, controller) as (bodies, their_part):
            if answer:
                entries = [
                    designs.describe(self._space, candidate.genome, body.file)
                    for candidate, body in zip(best, bodies, strict=True)
                ]
                answer = answer | {"bodies": entries}
            writer.write_lines(GENOMES, map(vars, contest.history))
            writer.write_checkpoint(state | their_part | {"answer": answer})
        run.search.born, run.search.answer = len(contest.history), answer
        if answer:  # only now, since until a checkpoint holds it, an id can go to another body
            designs.write_missing(run, self._space, [candidate.genome for candidate in best])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self._seconds, self._start = state["steps"], state["seconds"], state["start"]
        self._iterations, rounds = state["iterations"], self._budget.rounds
        # Another number of steps may mean another number of rounds.
        self._round = rounds if state["answer"] else min(state["round"], rounds - 1)
        if state["finalists"] and state.get("length", self._budget.length) != self._budget.length:
            self._round = rounds  # the final starts again, since its rounds must be alike
        self._winners.load_state_dict(state)
        self._trainee.load_state_dict(state["trainee"])
        if state["finalists"]:
            self._begin_final(state["challenger"])
            for place, (_, trainee) in enumerate(self._finalists):
                trainee.load_state_dict(state["finalists"][str(place)])
        self._contest.load_state_dict(state["contest"], None if self.pg.rank else self.run.genomes)
