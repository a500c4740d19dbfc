"""The collector for games: whole games, as each player has seen its own turns."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.errors import Error
from gnnpolicy.games.openspiel import Game
from gnnpolicy.models.base import HiddenState, Sides
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.acting import Acting
from gnnpolicy.rl.collectors import Collector
from gnnpolicy.rl.distributed import ProcessGroup, Shard
from gnnpolicy.rl.episode_stats import EpisodeStats, mean_of
from gnnpolicy.rl.ppo import PPO
from gnnpolicy.rl.storage import Rollout, concatenate, join_memories, select
from gnnpolicy.rl.trainer import Trainer

Seat = tuple[int, int]
"""A game and a player in it."""


@dataclass
class Record:
    """Games as they were played."""

    returns: np.ndarray
    """`[games, players]`."""
    decisions: list[tuple[int, Any]] = field(default_factory=list)
    """A player, with the observation, action, distribution and memory of its move in some games."""
    turns: dict[Seat, list[tuple[int, int, list[float]]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """Each move of a seat: its decision, its place in that, and all players' returns before it."""

    def episodes(self, player: int) -> list[Episode]:
        """Return the games as one player had them."""
        totals = enumerate(self.returns[:, player].tolist())
        return [Episode(0, i, total, len(self.turns.get((i, player), ()))) for i, total in totals]


@torch.no_grad()
def play(
    game: Game,
    policies: Sequence[Acting],
    count: int,
    generator: torch.Generator,
    greedy: int | None = None,
) -> Record:
    """Play games to their end, with a policy for each player. The player `greedy` never samples."""
    rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
    states = [game.rules.new_initial_state() for _ in range(count)]
    record = Record(np.zeros((count, game.players)))
    memories: dict[Seat, HiddenState] = {}
    going = list(range(count))
    while going:
        to_move = defaultdict(list)
        for index in going:
            state = states[index]
            while state.is_chance_node():
                outcomes, chances = zip(*state.chance_outcomes(), strict=True)
                drawn = np.searchsorted(np.cumsum(chances), rng.random() * sum(chances))
                state.apply_action(outcomes[min(int(drawn), len(outcomes) - 1)])
            if not state.is_terminal():
                to_move[state.current_player()].append(index)
        for player, games in sorted(to_move.items()):
            observation = game.observe([states[index] for index in games])
            before = [memories.get((index, player)) for index in games]
            memory = join_memories(before, next((m for m in before if m is not None), None))
            behaviour, after = policies[player](observation, GraphBatch(), memory)
            action = behaviour.mode if player == greedy else behaviour.sample(generator)
            for place, (index, move) in enumerate(zip(games, action[0].tolist(), strict=True)):
                turn = len(record.decisions), place, states[index].returns()
                record.turns[index, player].append(turn)
                memories[index, player] = select(after, slice(place, place + 1))
                states[index].apply_action(move)
            memory = join_memories([memory], after)
            record.decisions.append((player, (observation, action, behaviour, memory)))
        going = [index for games in to_move.values() for index in games]
    record.returns[:] = [state.returns() for state in states]
    return record


def rollout_of(
    record: Record, players: Sequence[int], stake: np.ndarray, chunk: int
) -> Rollout | None:
    """Return the turns of some players, a column for each seat, or None if they had none.

    A move's reward is what the players win until that seat's next move, weighted by `stake`.
    """
    own = [i for i, (player, _) in enumerate(record.decisions) if player in players]
    if not own:
        return None
    observations, actions, behaviours, memories = zip(
        *(record.decisions[i][1] for i in own), strict=True
    )
    starts = dict(zip(own, np.cumsum([0] + [action.shape[1] for action in actions]), strict=False))
    seats = [(index, turns) for (index, player), turns in record.turns.items() if player in players]
    time = max(len(turns) for _, turns in seats)
    time += 0 if memories[0] is None else -time % min(chunk, time)
    samples, reward = np.zeros((time, len(seats)), int), np.zeros((time, 1, len(seats)), np.float32)
    for column, (index, turns) in enumerate(seats):
        samples[: len(turns), column] = [starts[decision] + place for decision, place, _ in turns]
        won = np.array([*(before for _, _, before in turns), record.returns[index]]) @ stake
        reward[: len(turns), 0, column] = np.diff(won)
    lengths = torch.tensor([len(turns) for _, turns in seats])
    steps = torch.arange(time)[:, None, None]
    order, ended = torch.from_numpy(samples).flatten(), steps >= lengths - 1
    observation, action, memory = (
        select(concatenate(parts), order) for parts in (observations, actions, memories)
    )
    behaviour = behaviours[0].concatenate(behaviours).select(order)
    flags = ended, torch.zeros_like(ended), ended
    valid = steps < lengths
    return Rollout(
        observation, action, behaviour, torch.from_numpy(reward), *flags, [], valid, memory
    )


def side_count(game: Game, config: Config) -> int:
    """Return the number of learners. Player p is played by learner p modulo that."""
    if config.learner.sides == "players":
        return int(game.players)
    if game.players < 2 or not game.zero_sum:
        raise Error(
            f"{game.name} is not zero-sum, so it has no teams. Use --learner.sides players."
        )
    return 2


class SelfPlayCollector(Collector):
    """Self-play. Every player learns from each batch of games, or two teams take turns to."""

    def __init__(self, game: Game, config: Config, pg: ProcessGroup) -> None:
        super().__init__(config, pg)
        if pg.size > 1:
            raise Error("A game trains in one process. Use --workers 1, and no torchrun.")
        self.game, self.graph, self._batches = game, GraphBatch(), 0
        self.shard = Shard(pg, [0], config.learner.sims, config.learner.sims, 1, True)
        names = [f"player {player}" for player in range(game.players)]
        self.scores = EpisodeStats(names, pg, config.learner.sims)

    def collect_sides(self, policies: Sequence[Acting]) -> list[Rollout | None]:
        """Return a rollout for each side that is to learn now."""
        learner, players = self.config.learner, np.arange(self.game.players)
        sides = players % len(policies)
        record = play(self.game, [policies[side] for side in sides], learner.sims, self.generator)
        ended = [(player, one) for player in players.tolist() for one in record.episodes(player)]
        self.scores.note(ended, dict.fromkeys(players.tolist(), np.zeros(0)))
        self._batches += 1
        rollouts = []
        for side in range(len(policies)):
            own = sides == side
            # A team's reward is the first team's mean, negated for the second.
            teams = learner.sides == "teams"
            stake = (1 - 2 * side) * (sides == 0) / np.sum(sides == 0) if teams else own * 1.0
            due = not teams or self._batches % 2 == side
            rollouts.append(
                rollout_of(record, players[own].tolist(), stake, learner.chunk) if due else None
            )
        return rollouts

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"batches": self._batches}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._batches = state["batches"]


class SelfPlay(Trainer):
    """A learner for each of a game's sides."""

    collector: SelfPlayCollector

    def _make_learners(self) -> list[PPO]:
        assert isinstance(self.actor, Sides) and isinstance(self.critic, Sides)
        pairs = zip(self.actor.sides, self.critic.sides, strict=True)
        config, generator = self.collector.config.learner, self.collector.generator
        return [PPO(actor, critic, config, generator) for actor, critic in pairs]

    def _feed(self, method: Callable[..., Any]) -> dict[str, float]:
        collector, graph = self.collector, self.collector.graph
        with torch_threads(1):
            actors = [self._from_cpu(learner.actor, graph) for learner in self.learners]
            rollouts = collector.collect_sides(actors)
        self.steps += sum(rollout.steps for rollout in rollouts if rollout)
        measured = [
            method(learner, rollout.to(self.device), graph, collector.shard) or {}
            for learner, rollout in zip(self.learners, rollouts, strict=True)
            if rollout
        ]
        return mean_of(measured)
