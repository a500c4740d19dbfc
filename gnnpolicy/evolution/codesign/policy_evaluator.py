"""`PolicyEvaluator`: a policy that scores designs on paired episodes, and learns on them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, product
from math import ceil, gcd
from typing import Any, NamedTuple

import numpy as np
import torch

from gnnpolicy.config.schema import Config
from gnnpolicy.evolution.broadcast import all_gather_json
from gnnpolicy.evolution.codesign.commands import EvalCommands
from gnnpolicy.evolution.codesign.objectives import INVALID_REASON, Result
from gnnpolicy.evolution.codesign.requirements import Requirements
from gnnpolicy.evolution.codesign.results import Episodes, result_of
from gnnpolicy.evolution.codesign.specimens import Builder, Specimen
from gnnpolicy.evolution.evaluation.episodes import Condition, EpisodeResult, EpisodeSpec
from gnnpolicy.evolution.evaluation.paired_env import PairedEvalEnv, batch_key
from gnnpolicy.evolution.evaluation.rollout_stats import DIVERGED
from gnnpolicy.evolution.evaluation.trial_env import TrialCollector
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.rl.distributed import ProcessGroup, Shard
from gnnpolicy.rl.episode_stats import mean_of
from gnnpolicy.rl.trainer import Trainer
from gnnpolicy.tasks.task import TensorTask

_SEEDS = 2**32
_ROWS_FOR_AN_ENV = 16  # a further environment costs about as much Python as so many batches


@dataclass
class EvalContext:
    """What all the evaluations of a search have in common."""

    original: Specimen
    requirements: Requirements
    length: int
    """The control steps of an episode."""
    config: Config
    pg: ProcessGroup
    steps: int = 0
    """The control steps that all ranks have simulated so far."""


class Entry(NamedTuple):
    """A body, and the episodes that it is to play in each repeat."""

    build: Builder
    conditions: Sequence[Condition]


class PolicyEvaluator:
    """Every rank makes the same calls, and gets the same results.

    All that is random follows from the run's seed and a call's `key`. A *repeat* is one episode
    of each condition, and has the same seed for every body.
    """

    def __init__(
        self, networks: tuple[Actor, Critic], commands: EvalCommands, context: EvalContext
    ) -> None:
        actor, critic = networks
        self.context = context
        self._collector = TrialCollector(context.config, context.pg)
        self.trainer = Trainer(self._collector, actor, critic)
        self.actor = actor
        self.commands = commands

    def conditions(self, more_objectives: Sequence[str] = ()) -> list[Condition]:
        """Return the episodes of one repeat, for the search's own objectives and any more."""
        requirements = self.context.requirements
        objectives = [*self.context.config.search.objectives, *more_objectives]
        return self.commands.conditions(requirements.episode_kinds(objectives), requirements)

    def conditions_at_speed_levels(self, levels: range) -> list[Condition]:
        """Return the usual episodes, with several ranges of speed in place of one."""
        if not self.measures_top_speed():
            return self.conditions()
        others = [condition for condition in self.conditions() if condition.kind != "fast"]
        return self.commands.at_speed_levels(levels) + others

    def measures_top_speed(self) -> bool:
        return any(condition.kind == "fast" for condition in self.conditions())

    def score(self, entries: Sequence[Entry], repeats: int, key: Sequence[int]) -> list[Result]:
        """Return each entry's result with mean actions."""
        pg = self.context.pg
        specimens, failures = self._build_local([entry.build for entry in entries])
        results = {index: {INVALID_REASON: reason} for index, reason in failures.items()}
        for index, episodes in self._play(specimens, entries, repeats, key).items():
            results[index] = self.result(episodes, specimens[index])
        if len(entries) >= pg.size:
            results = dict(all_gather_json(pg, results.items()))
        return [results[index] for index in range(len(entries))]

    def play_in_detail(
        self, specimen: Specimen, conditions: Sequence[Condition], repeats: int, key: Sequence[int]
    ) -> Episodes:
        """Return one body's episodes, with their clips and the envelopes of their loads."""
        entry = Entry(lambda: specimen, conditions)
        return self._play({0: specimen}, [entry], repeats, key, in_detail=True)[0]

    def _play(
        self,
        specimens: dict[int, Specimen],
        entries: Sequence[Entry],
        repeats: int,
        key: Sequence[int],
        in_detail: bool = False,
    ) -> dict[int, Episodes]:
        """Return the episodes of this rank's bodies. Ranks that all have one share its repeats."""
        context = self.context
        pg = context.pg
        shares_repeats = len(entries) < pg.size or in_detail
        local_repeats = range(pg.rank, repeats, pg.size) if shares_repeats else range(repeats)
        labels = []
        specs = []
        for (index, specimen), repeat in product(specimens.items(), local_repeats):
            for place, condition in enumerate(entries[index].conditions):
                labels.append((index, place))
                seed = (context.config.seed, *key, repeat)
                specs.append(EpisodeSpec(specimen.task_for(condition), condition, seed))
        played: dict[int, EpisodeResult] = {}
        for rows in _group_into_envs([spec.task for spec in specs], context.config):
            env = self._make_env([[specs[number] for number in row] for row in rows])
            played |= dict(zip(chain(*rows), chain(*env.play(self.actor, in_detail)), strict=True))
        [count] = pg.sum(torch.tensor([len(specs)])).tolist()
        context.steps += count * context.length

        records = [(*label, vars(played[number])) for number, label in enumerate(labels)]
        episodes: dict[int, dict[Condition, list[EpisodeResult]]] = {
            index: {condition: [] for condition in entries[index].conditions} for index in specimens
        }
        for index, place, fields in all_gather_json(pg, records) if shares_repeats else records:
            episodes[index][entries[index].conditions[place]].append(EpisodeResult(**fields))
        return dict(episodes)

    def result(self, episodes: Episodes, specimen: Specimen) -> Result:
        """Return what a body's episodes come to."""
        diverged = any(episode.diverged for episode in chain.from_iterable(episodes.values()))
        result = result_of(episodes, specimen, self.context.original.task.body.mass)
        return result | {INVALID_REASON: DIVERGED if diverged else None}

    def find_speed_limit(
        self, body: Builder, levels: range, repeats: int, key: Sequence[int]
    ) -> float:
        """Fit the top command to one body, which may be far from the others. Return its speed."""
        [result] = self.score([Entry(body, self.commands.at_speed_levels(levels))], repeats, key)
        self.commands = replace(self.commands, top=max(result["top_command"], self.commands.cruise))
        return float(result["speed"])

    def train(
        self, bodies: Sequence[Builder], updates: int, key: Sequence[int]
    ) -> dict[str, float]:
        """Learn on episodes like those that are scored, and return the diagnostics."""
        if updates < 1:
            return {}
        context = self.context
        pg = context.pg
        rng = np.random.default_rng([self._collector.seed, *key])
        specimens, _ = self._build_local(bodies)
        conditions_of: dict[TensorTask, list[Condition]] = defaultdict(list)
        for specimen in specimens.values() or [context.original]:
            for condition in self.conditions():
                conditions_of[specimen.task_for(condition)].append(condition)
        batches = _batches(list(conditions_of), context.config)[: context.config.learner.bodies]
        tasks = list(conditions_of)
        sims = ceil(context.config.learner.sims / (pg.size * len(batches)))
        rows = []
        for batch in batches:
            row_tasks = [tasks[batch[sim % len(batch)]] for sim in range(sims)]
            rows.append([self._practice(task, conditions_of[task], rng) for task in row_tasks])
        env = self._make_env(rows)
        [total_sims] = pg.sum(torch.tensor([len(rows) * sims])).tolist()
        shard = Shard(pg, list(range(len(rows))), sims, total_sims, len(rows), True)
        self._collector.set_env(env, shard, action_seed=int(rng.integers(_SEEDS)))
        steps_before = self.trainer.steps
        metrics = [self.trainer.learn() for _ in range(updates)]
        context.steps += self.trainer.steps - steps_before
        return mean_of(metrics)

    def _practice(
        self, task: TensorTask, conditions: Sequence[Condition], rng: np.random.Generator
    ) -> EpisodeSpec:
        scored = conditions[int(rng.integers(len(conditions)))]
        condition = self.commands.training_condition(scored, rng)
        return EpisodeSpec(task, condition, (int(rng.integers(_SEEDS)),))

    def _build_local(self, bodies: Sequence[Builder]) -> tuple[dict[int, Specimen], dict[int, str]]:
        """Build this rank's bodies. With fewer bodies than ranks, every rank has them all.

        Returns:
            The specimens, and why the other bodies failed, both by the index in `bodies`.
        """
        pg = self.context.pg
        count = len(bodies)
        specimens = {}
        failures = {}
        for index in range(count) if count < pg.size else range(pg.rank, count, pg.size):
            built = bodies[index]()
            if isinstance(built, str):
                failures[index] = built
            else:
                specimens[index] = built
        return specimens, failures

    def _make_env(self, rows: Sequence[Sequence[EpisodeSpec]]) -> PairedEvalEnv:
        context = self.context
        threads = self._collector.threads
        return PairedEvalEnv(rows, context.original.task, context.length, threads, context.config)

    def state_dict(self) -> dict[str, Any]:
        return {"trainer": self.trainer.state_dict(), "demands": asdict(self.commands)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state["trainer"])
        self.commands = EvalCommands.from_fields(state["demands"])


def _batches(tasks: Sequence[TensorTask], config: Config) -> list[list[int]]:
    """Return the tasks' indices for each `batch_key`, the largest batch first."""
    keys = {task: batch_key(task, config) for task in dict.fromkeys(tasks)}
    batches: dict[Hashable, list[int]] = defaultdict(list)
    for index, task in enumerate(tasks):
        batches[keys[task]].append(index)
    return sorted(batches.values(), key=len, reverse=True)


def _group_into_envs(tasks: Sequence[TensorTask], config: Config) -> list[list[list[int]]]:
    """Return the tasks' indices as `[environment][batch][simulation]`.

    An environment's batches are all of one size. Where that would take many environments, the
    batches are cut into equal pieces, which share one.
    """
    batches = _batches(tasks, config)
    envs = defaultdict(list)
    for batch in batches:
        envs[len(batch)].append(batch)
    size = gcd(*envs)
    if size and len(tasks) / size - len(batches) < _ROWS_FOR_AN_ENV * (len(envs) - 1):
        return [[batch[at : at + size] for batch in batches for at in range(0, len(batch), size)]]
    return list(envs.values())
