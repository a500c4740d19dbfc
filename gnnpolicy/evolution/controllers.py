"""The controllers that try bodies out: one that all share, or one for each species."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from gnnpolicy.evolution.trial import Tally, TrialArena
from gnnpolicy.learning.team import ALONE, Team, deal
from gnnpolicy.learning.trainer import Trainer
from gnnpolicy.networks.contract import Actor, Critic
from gnnpolicy.networks.factory import PUBLISHED, Layout, layout_of, make_networks
from gnnpolicy.networks.graph import GraphActor
from gnnpolicy.networks.transfer import inherit
from gnnpolicy.runs.checkpoint import decode, encode
from gnnpolicy.runs.run import Run
from gnnpolicy.tasks.task import Task
from gnnpolicy.usercode import UserCode


@dataclass(frozen=True)
class Heat:
    """A generation's trial, as rank 0 announces it. The lists have an entry for each body."""

    generation: int
    updates: int
    noise: float
    ids: list[int]
    parents: list[int | None]
    genomes: list[Any]
    nodes: list[int]


@dataclass(frozen=True)
class Driver:
    """The networks that drive a body."""

    actor: Actor
    critic: Critic
    layout: Layout
    rate: float = 0.0
    """A species' learning rate."""


Outcome = tuple[Tensor, int, dict[str, float]]
"""Over all ranks: each body's tally, the steps simulated, and the learner's diagnostics."""


class Shared:
    """One policy and one baseline, trained on the whole population in one batch."""

    def __init__(self, run: Run, critic: Critic, code: UserCode, team: Team) -> None:
        self._config, self._team = run.config, team
        self._arena = TrialArena(run.config, team)
        self._trainer = Trainer(self._arena, run.policy.actor, critic)
        self._own = Driver(run.policy.actor, self._trainer.critic, run.policy.layout)
        if run.init:
            self._trainer.learners[0].ease_in()

    def train(self, heat: Heat, task_of: Callable[[Any], Task]) -> Outcome:
        """Run a generation's trial, learning all the while."""
        config, trainer, before = self._config, self._trainer, self._trainer.steps
        share = deal(self._team, heat.nodes, config.learner.sims, len(heat.ids))
        tasks = [task_of(heat.genomes[place]) for place in share.bodies]
        self._arena.begin(tasks, share, [heat.generation])
        if isinstance(trainer.actor, GraphActor):
            trainer.actor.fix_noise(config.network.log_std + math.log(heat.noise))
        measured = [trainer.learn() for _ in range(heat.updates)]
        tallies = _blank_tallies(heat)
        tallies[share.bodies] = torch.from_numpy(self._arena.simulator.tallies())
        return self._team.sum(tallies), trainer.steps - before, _means(measured)

    def of(self, candidate: int | None) -> Driver:
        """Return a candidate's controller."""
        return self._own

    def state_dict(self) -> dict[str, Any]:
        state = self._trainer.state_dict()
        return {key: value for key, value in state.items() if key not in ("actor", "critic")}

    def load_state_dict(self, state: dict[str, Any], checkpoint: dict[str, Any]) -> None:
        self._trainer.load_state_dict(state | {key: checkpoint[key] for key in ("actor", "critic")})


class Species:
    """A controller for each body. The method says what children and survivors take over."""

    def __init__(self, run: Run, critic: Critic, code: UserCode, team: Team) -> None:
        self._config, self._code, self._team = run.config, code, team
        self._first = Driver(run.policy.actor, critic, run.policy.layout, run.config.learner.lr)
        self._has_init = bool(run.init)
        self._living: dict[int, Driver] = {}

    def train(self, heat: Heat, task_of: Callable[[Any], Task]) -> Outcome:
        """Train each species alone. The ranks share them out, and then exchange the weights."""
        team, tallies, steps = self._team, _blank_tallies(heat), 0
        trained, measured = {}, []
        for place in range(team.rank, len(heat.ids), team.size):
            number, task = heat.ids[place], task_of(heat.genomes[place])
            own = self.heir(task, number, heat.parents[place], heat.generation)
            arena = TrialArena(self._config, ALONE)
            arena.threads = max(1, arena.threads // team.local_size)
            share = deal(ALONE, [1], self._config.learner.sims, 1)
            arena.begin([task], share, [heat.generation, number])
            trainer = Trainer(arena, own.actor, own.critic)
            [learner] = trainer.learners
            learner.rate = own.rate
            measured += [trainer.learn() for _ in range(heat.updates)]
            tallies[place] = torch.from_numpy(arena.simulator.tallies()[0])
            steps += trainer.steps
            after = Driver(trainer.actor, trainer.critic, own.layout, learner.rate)
            trained[str(number)] = _state_of(after)
        for part in team.gather(encode(trained)) if team.size > 1 else ():
            trained |= decode(part)
        self.load_state_dict(decode(team.broadcast(encode(trained))) if team.size > 1 else trained)
        return team.sum(tallies), int(team.sum(torch.tensor([steps]))), _means(measured)

    def heir(self, task: Task, number: int, parent: int | None, generation: int) -> Driver:
        """Return the controller that a body begins a generation with."""
        config, method = self._config, self._config.search.method
        if number in self._living and method != "ess":
            return self._living[number]
        own = self._first.layout
        layout = replace(layout_of(task.body), layer=own.layer, network=own.network)
        layout = layout.with_joints([task.body]) if config.network.kind in PUBLISHED else layout
        seed = hash((config.seed, generation, number)) % 2**32
        networks = make_networks(config.network, layout, seed, self._code)
        elder = self._first if self._has_init and not generation else None
        if method == "nge" and parent is not None:
            elder = self._living[parent]
        for new, old in zip(networks, (elder.actor, elder.critic), strict=True) if elder else ():
            inherit(new, old)
        return Driver(*networks, layout, elder.rate if elder else config.learner.lr)

    def of(self, candidate: int | None) -> Driver:
        """Return a candidate's controller."""
        return self._first if candidate is None else self._living[candidate]

    def state_dict(self) -> dict[str, Any]:
        return {str(number): _state_of(one) for number, one in self._living.items()}

    def load_state_dict(self, state: dict[str, Any], checkpoint: Any = None) -> None:
        known, self._living = self._living, {}
        for number in map(int, state):
            own = state[str(number)]
            layout, config = Layout(**own["layout"]), self._config.network
            actor, critic = (
                copy.deepcopy((known[number].actor, known[number].critic))
                if number in known
                else make_networks(config, layout, 0, self._code)
            )
            actor.load_state_dict(own["actor"])
            critic.load_state_dict(own["critic"])
            self._living[number] = Driver(actor, critic, layout, own["rate"])


def _state_of(one: Driver) -> dict[str, Any]:
    weights = {"actor": one.actor.state_dict(), "critic": one.critic.state_dict()}
    return weights | {"layout": asdict(one.layout), "rate": one.rate}


def _blank_tallies(heat: Heat) -> Tensor:
    return torch.zeros(len(heat.ids), len(fields(Tally)), dtype=torch.float64)


def _means(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    return {key: fmean(row[key] for row in rows) for key in (rows[0] if rows else ())}
