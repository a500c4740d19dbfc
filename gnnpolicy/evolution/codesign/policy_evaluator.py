"""`Trainee`: a policy that is scored on a bench and learns there, over all ranks."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, product
from typing import Any

import numpy as np
import torch

from gnnpolicy.config.schema import Config
from gnnpolicy.evolution.codesign.objectives import Condition, Demands, Played, result_of
from gnnpolicy.evolution.evaluation.paired_env import Bench, Slot, layout
from gnnpolicy.evolution.evaluation.trial_env import DIVERGED, TrialCollector
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.rl.distributed import ProcessGroup, Shard
from gnnpolicy.rl.episode_stats import mean_of
from gnnpolicy.rl.trainer import Trainer
from gnnpolicy.tasks.general import Walk
from gnnpolicy.tasks.task import Task

Result = dict[str, Any]
"""What `result_of` returns, and under `flaw` why the body must be dropped, if it must."""
Entrant = Callable[[], Task | str]
"""Builds a body at its task, or says why that fails. Only the rank that needs it calls it."""


@dataclass(frozen=True)
class Venue:
    """What all the trials of a search have in common."""

    original: Task
    length: int
    """The control steps of an episode."""
    config: Config
    pg: ProcessGroup


class Trainee:
    """Every rank makes the same calls, and gets the same results.

    All that is random follows from the run's seed and a call's `key`.
    """

    def __init__(self, networks: tuple[Actor, Critic], demands: Demands, venue: Venue) -> None:
        self._collector, self._venue = TrialCollector(venue.config, venue.pg), venue
        self.trainer = Trainer(self._collector, *networks)
        self.actor, self.demands = networks[0], demands

    def conditions(self, objectives: Sequence[str] = ()) -> list[Condition]:
        """Return the episodes of one repeat, by default for the search's own objectives."""
        names = objectives or self._venue.config.search.objectives
        return self.demands.conditions(names, isinstance(self._venue.original, Walk))

    def score(
        self,
        bodies: Sequence[Entrant],
        repeats: int,
        key: Sequence[int],
        conditions: Sequence[Condition] = (),
    ) -> tuple[list[Result], int]:
        """Return each body's result with mean actions, and the steps."""
        played, steps = self._play(bodies, list(conditions or self.conditions()), repeats, key)
        return [{"flaw": x} if isinstance(x, str) else self._result(x) for x in played], steps

    def with_rungs(self, rungs: range) -> list[Condition]:
        """Return the usual episodes, with several speeds asked in place of one."""
        usual = self.conditions()
        others = [one for one in usual if one.kind != "fast"]
        return self.demands.ladder(rungs) + others if others != usual else usual

    def find_limit(self, body: Entrant, repeats: int, key: Sequence[int]) -> int:
        """Fit the speed asked to one body, which may be far from the others. Return the steps."""
        if not any(one.kind == "fast" for one in self.conditions()):
            return 0
        [result], steps = self.score([body], repeats, key, self.demands.ladder(range(-6, 2)))
        self.demands = replace(self.demands, top=max(result["top_command"], self.demands.cruise))
        return steps

    def _play(
        self,
        bodies: Sequence[Entrant],
        conditions: list[Condition],
        repeats: int,
        key: Sequence[int],
    ) -> tuple[list[dict[Condition, list[Played]] | str], int]:
        """Return each body's episodes by their condition, or its flaw, and the steps."""
        venue = self._venue
        built = self._own(bodies)
        shared = len(bodies) < venue.pg.size
        own_repeats = range(venue.pg.rank, repeats, venue.pg.size) if shared else range(repeats)
        tasks = {place: one for place, one in built.items() if isinstance(one, Task)}
        episodes = list(product(own_repeats, range(len(conditions))))
        seed, rows = (venue.config.seed, *key), []
        for places in _benches(tasks, venue.config) if episodes else ():
            slots = [
                [Slot(tasks[x], conditions[kind], (*seed, n)) for x in row for n, kind in episodes]
                for row in places
            ]
            labels = product(chain(*places), episodes)
            played = chain(*self._bench(slots).play(self.actor))
            rows += [
                (x, kind, asdict(one)) for (x, (_, kind)), one in zip(labels, played, strict=True)
            ]
        flaws = [(place, one) for place, one in built.items() if isinstance(one, str)]
        flawed, rows = dict(_all_gather(venue.pg, flaws)), _all_gather(venue.pg, rows)
        by_body: dict[int, dict[Condition, list[Played]]] = defaultdict(lambda: defaultdict(list))
        for place, kind, fields in rows:
            by_body[place][conditions[kind]].append(Played(**fields))
        return [flawed.get(x) or by_body[x] for x in range(len(bodies))], len(rows) * venue.length

    def _result(self, played: dict[Condition, list[Played]]) -> Result:
        original = self._venue.original
        diverged = any(one.diverged for one in chain(*played.values()))
        result = result_of(played, original.dt, original.body.mass)
        return result | {"flaw": DIVERGED if diverged else None}

    def practise(
        self, bodies: Sequence[Entrant], updates: int, key: Sequence[int]
    ) -> tuple[dict[str, float], int]:
        """Learn on episodes like those that are scored. Return diagnostics, and the steps."""
        if updates < 1:
            return {}, 0
        venue, collector, conditions = self._venue, self._collector, self.conditions()
        config, pg, rng = venue.config, venue.pg, np.random.default_rng([collector.seed, *key])
        tasks = {i: one for i, one in self._own(bodies).items() if isinstance(one, Task)}
        tasks = tasks or {0: venue.original}
        places = _benches(tasks, config)[0]
        if 2 * sum(map(len, places)) <= len(tasks):  # no layout is usual
            places = [[place] for place in tasks]
        places = places[: config.learner.bodies]
        sims = -(-config.learner.sims // (pg.size * len(places)))

        def slot(row: Sequence[int], sim: int) -> Slot:
            condition = self.demands.practice(conditions[rng.integers(len(conditions))], rng)
            return Slot(tasks[row[sim % len(row)]], condition, (int(rng.integers(2**32)),))

        bench = self._bench([[slot(row, sim) for sim in range(sims)] for row in places])
        [total] = pg.sum(torch.tensor([len(places) * sims])).tolist()
        collector.generator.manual_seed(int(rng.integers(2**32)))
        collector.hold(bench, Shard(pg, list(range(len(places))), sims, total, len(places), True))
        before = self.trainer.steps
        measured = [self.trainer.learn() for _ in range(updates)]
        return mean_of(measured), self.trainer.steps - before

    def _own(self, bodies: Sequence[Entrant]) -> dict[int, Task | str]:
        """Build this rank's bodies, by their places. With few bodies, every rank has them all."""
        pg, count = self._venue.pg, len(bodies)
        places = range(count) if count < pg.size else range(pg.rank, count, pg.size)
        return {place: bodies[place]() for place in places}

    def _bench(self, rows: Sequence[Sequence[Slot]]) -> Bench:
        venue = self._venue
        return Bench(rows, venue.original, venue.length, self._collector.threads, venue.config)

    def state_dict(self) -> dict[str, Any]:
        return {"trainer": self.trainer.state_dict(), "demands": asdict(self.demands)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state["trainer"])
        self.demands = Demands(**state["demands"])


def _benches(tasks: dict[int, Task], config: Config) -> list[list[list[int]]]:
    """Return the bodies of each row of each bench, the fullest bench first.

    A row holds all the bodies of a layout. Rows of one length share a bench.
    """
    rows: dict[Hashable, list[int]] = defaultdict(list)
    for place, task in tasks.items():
        rows[layout(task, config)].append(place)
    benches = defaultdict(list)
    for row in rows.values():
        benches[len(row)].append(row)
    return sorted(benches.values(), key=lambda bench: -len(bench) * len(bench[0]))


def announce(pg: ProcessGroup, value: Any) -> Any:
    """Return rank 0's value on every rank, by way of JSON."""
    content = json.dumps(value).encode()
    return json.loads(pg.broadcast(content) if pg.size > 1 else content)


def _all_gather(pg: ProcessGroup, own: Iterable[Any]) -> list[Any]:
    parts = pg.gather(json.dumps(list(own)).encode())
    return announce(pg, [item for part in parts for item in json.loads(part)])
