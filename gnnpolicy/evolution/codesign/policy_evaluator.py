"""`PolicyEvaluator`: a policy that scores designs on paired episodes, and learns on them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, product
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch

from gnnpolicy.config.schema import Config
from gnnpolicy.evolution.broadcast import all_gather_json
from gnnpolicy.evolution.codesign.commands import EvalCommands
from gnnpolicy.evolution.codesign.objectives import INVALID_REASON, Result, result_of
from gnnpolicy.evolution.evaluation.episodes import Condition, EpisodeResult, EpisodeSpec
from gnnpolicy.evolution.evaluation.paired_env import PairedEvalEnv, batch_key
from gnnpolicy.evolution.evaluation.rollout_stats import DIVERGED
from gnnpolicy.evolution.evaluation.trial_env import TrialCollector, follows_commands
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.rl.distributed import ProcessGroup, Shard
from gnnpolicy.rl.episode_stats import mean_of
from gnnpolicy.rl.trainer import Trainer
from gnnpolicy.tasks.task import TensorTask

_LIMIT_SPEED_LEVELS = range(-6, 2)
_SEEDS = 2**32

TaskBuilder = Callable[[], TensorTask | str]
"""Builds a body at its task, or says why that fails. Only the rank that needs it calls it."""


@dataclass(frozen=True)
class EvalContext:
    """What all the evaluations of a search have in common."""

    original: TensorTask
    length: int
    """The control steps of an episode."""
    config: Config
    pg: ProcessGroup


class _EpisodeRecord(NamedTuple):
    """A played episode, as ranks exchange it."""

    body_index: int
    condition_index: int
    fields: dict[str, Any]
    """Of its `EpisodeResult`."""


class PolicyEvaluator:
    """Every rank makes the same calls, and gets the same results.

    All that is random follows from the run's seed and a call's `key`. A *repeat* is one episode
    of each condition, and has the same seed for every body.
    """

    def __init__(
        self, networks: tuple[Actor, Critic], commands: EvalCommands, context: EvalContext
    ) -> None:
        actor, critic = networks
        self._context = context
        self._collector = TrialCollector(context.config, context.pg)
        self.trainer = Trainer(self._collector, actor, critic)
        self.actor = actor
        self.commands = commands

    def conditions(self, objectives: Sequence[str] = ()) -> list[Condition]:
        """Return the episodes of one repeat, by default for the search's own objectives."""
        objectives = objectives or self._context.config.search.objectives
        return self.commands.conditions(objectives, follows_commands(self._context.original))

    def conditions_at_speed_levels(self, levels: range) -> list[Condition]:
        """Return the usual episodes, with several ranges of speed in place of one."""
        if not self._measures_top_speed():
            return self.conditions()
        others = [condition for condition in self.conditions() if condition.kind != "fast"]
        return self.commands.at_speed_levels(levels) + others

    def _measures_top_speed(self) -> bool:
        return any(condition.kind == "fast" for condition in self.conditions())

    def score(
        self,
        bodies: Sequence[TaskBuilder],
        repeats: int,
        key: Sequence[int],
        conditions: Sequence[Condition] = (),
    ) -> tuple[list[Result], int]:
        """Return each body's result with mean actions, and the steps that all ranks took."""
        pg = self._context.pg
        conditions = conditions or self.conditions()
        tasks, local_failures = self._build_local(bodies)
        ranks_split_repeats = len(bodies) < pg.size
        local_repeats = range(pg.rank, repeats, pg.size) if ranks_split_repeats else range(repeats)
        local_records = self._play(tasks, conditions, local_repeats, key)

        failures = dict(all_gather_json(pg, local_failures.items()))
        records = all_gather_json(pg, local_records)
        episodes: list[dict[Condition, list[EpisodeResult]]] = [defaultdict(list) for _ in bodies]
        for body_index, condition_index, fields in records:
            episodes[body_index][conditions[condition_index]].append(EpisodeResult(**fields))
        results = [
            {INVALID_REASON: failures[index]} if index in failures else self._result(played)
            for index, played in enumerate(episodes)
        ]
        return results, len(records) * self._context.length

    def _play(
        self,
        tasks: dict[int, TensorTask],
        conditions: Sequence[Condition],
        repeats: range,
        key: Sequence[int],
    ) -> list[_EpisodeRecord]:
        """Play each of this rank's bodies under each condition, in each of these repeats."""
        if not repeats:
            return []
        config = self._context.config
        records = []
        for batches in _group_into_envs(tasks, config):
            rows = []
            labels = []
            for batch in batches:
                row = []
                for body, repeat, condition in product(batch, repeats, range(len(conditions))):
                    seed = (config.seed, *key, repeat)
                    row.append(EpisodeSpec(tasks[body], conditions[condition], seed))
                    labels.append((body, condition))
                rows.append(row)
            played = chain.from_iterable(self._make_env(rows).play(self.actor))
            for (body, condition), episode in zip(labels, played, strict=True):
                records.append(_EpisodeRecord(body, condition, asdict(episode)))
        return records

    def _result(self, episodes: dict[Condition, list[EpisodeResult]]) -> Result:
        original = self._context.original
        diverged = any(episode.diverged for episode in chain.from_iterable(episodes.values()))
        result = result_of(episodes, original.dt, original.body.mass)
        return result | {INVALID_REASON: DIVERGED if diverged else None}

    def find_speed_limit(self, body: TaskBuilder, repeats: int, key: Sequence[int]) -> int:
        """Fit the top command to one body, which may be far from the others. Return the steps."""
        if not self._measures_top_speed():
            return 0
        conditions = self.commands.at_speed_levels(_LIMIT_SPEED_LEVELS)
        [result], steps = self.score([body], repeats, key, conditions)
        self.commands = replace(self.commands, top=max(result["top_command"], self.commands.cruise))
        return steps

    def train(
        self, bodies: Sequence[TaskBuilder], updates: int, key: Sequence[int]
    ) -> tuple[dict[str, float], int]:
        """Learn on episodes like those that are scored. Return diagnostics, and the steps."""
        if updates < 1:
            return {}, 0
        pg = self._context.pg
        rng = np.random.default_rng([self._collector.seed, *key])
        tasks, _ = self._build_local(bodies)
        batches = self._training_batches(tasks or {0: self._context.original})
        sims = ceil(self._context.config.learner.sims / (pg.size * len(batches)))
        rows = [
            [self._training_episode(batch[sim % len(batch)], rng) for sim in range(sims)]
            for batch in batches
        ]
        env = self._make_env(rows)
        [total_sims] = pg.sum(torch.tensor([len(rows) * sims])).tolist()
        shard = Shard(pg, list(range(len(rows))), sims, total_sims, len(rows), True)
        self._collector.set_env(env, shard, action_seed=int(rng.integers(_SEEDS)))
        steps_before = self.trainer.steps
        metrics = [self.trainer.learn() for _ in range(updates)]
        return mean_of(metrics), self.trainer.steps - steps_before

    def _training_batches(self, tasks: dict[int, TensorTask]) -> list[list[TensorTask]]:
        """Return the bodies to learn on, in batches that fit one environment."""
        config = self._context.config
        batches = _group_into_envs(tasks, config)[0]
        bodies_covered = sum(len(batch) for batch in batches)
        if 2 * bodies_covered <= len(tasks):  # most would be left out, so each gets its own batch
            batches = [[index] for index in tasks]
        return [[tasks[index] for index in batch] for batch in batches[: config.learner.bodies]]

    def _training_episode(self, task: TensorTask, rng: np.random.Generator) -> EpisodeSpec:
        conditions = self.conditions()
        scored = conditions[rng.integers(len(conditions))]
        condition = self.commands.training_condition(scored, rng)
        return EpisodeSpec(task, condition, (int(rng.integers(_SEEDS)),))

    def _build_local(
        self, bodies: Sequence[TaskBuilder]
    ) -> tuple[dict[int, TensorTask], dict[int, str]]:
        """Build this rank's bodies. With fewer bodies than ranks, every rank has them all.

        Returns:
            The tasks, and why the other bodies failed, both by the index in `bodies`.
        """
        pg = self._context.pg
        count = len(bodies)
        tasks = {}
        failures = {}
        for index in range(count) if count < pg.size else range(pg.rank, count, pg.size):
            built = bodies[index]()
            if isinstance(built, str):
                failures[index] = built
            else:
                tasks[index] = built
        return tasks, failures

    def _make_env(self, rows: Sequence[Sequence[EpisodeSpec]]) -> PairedEvalEnv:
        context = self._context
        threads = self._collector.threads
        return PairedEvalEnv(rows, context.original, context.length, threads, context.config)

    def state_dict(self) -> dict[str, Any]:
        return {"trainer": self.trainer.state_dict(), "demands": asdict(self.commands)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state["trainer"])
        self.commands = EvalCommands(**state["demands"])


def _group_into_envs(tasks: dict[int, TensorTask], config: Config) -> list[list[list[int]]]:
    """Return the bodies' indices as `[environment][batch][body]`, the fullest environment first.

    A batch holds all the bodies of one `batch_key`. Batches of one size share an environment.
    """
    batches: dict[Hashable, list[int]] = defaultdict(list)
    for index, task in tasks.items():
        batches[batch_key(task, config)].append(index)
    envs = defaultdict(list)
    for batch in batches.values():
        envs[len(batch)].append(batch)
    return sorted(envs.values(), key=lambda env: -sum(len(batch) for batch in env))
