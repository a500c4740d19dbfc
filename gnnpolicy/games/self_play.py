"""The collector for games: whole games, as each player has seen its own turns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.errors import Error
from gnnpolicy.games.openspiel import Game, GameState
from gnnpolicy.models.base import Acted, Actor, HiddenState, Sides
from gnnpolicy.models.distributions import Distribution
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.acting import Acting
from gnnpolicy.rl.collectors import Collector
from gnnpolicy.rl.distributed import ProcessGroup, Shard
from gnnpolicy.rl.episode_stats import EpisodeStats
from gnnpolicy.rl.ppo import PPO
from gnnpolicy.rl.storage import Observation, Rollout, concatenate, join_hidden_states, move, select
from gnnpolicy.rl.trainer import Rollouts, Trainer

Seat = tuple[int, int]
"""A game and a player in it."""


class Decision(NamedTuple):
    """One player's moves in all the games in which it was to move at one time."""

    player: int
    observation: Observation
    action: Tensor
    """`[1, games]`."""
    behaviour: Distribution
    hidden_state: HiddenState
    """Before the move."""


class Turn(NamedTuple):
    """One move of a seat."""

    decision: int
    """An index into `Record.decisions`."""
    sample: int
    """This game's place in that decision."""
    returns_before: list[float]
    """What each player had won before the move."""


@dataclass
class Record:
    """Games as they were played."""

    returns: np.ndarray
    """`[games, players]`."""
    decisions: list[Decision] = field(default_factory=list)
    turns: dict[Seat, list[Turn]] = field(default_factory=lambda: defaultdict(list))

    def episodes(self, player: int) -> list[Episode]:
        """Return the games as one player had them."""
        episodes = []
        for game, total in enumerate(self.returns[:, player].tolist()):
            length = len(self.turns.get((game, player), ()))
            episodes.append(Episode(0, game, total, length))
        return episodes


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
    hidden_states: dict[Seat, HiddenState] = {}
    unfinished = list(range(count))
    while unfinished:
        games_by_player = defaultdict(list)
        for index in unfinished:
            _resolve_chance(states[index], rng)
            if not states[index].is_terminal():
                games_by_player[states[index].current_player()].append(index)

        for player, games in sorted(games_by_player.items()):
            observation = game.observe([states[index] for index in games])
            seat_states = [hidden_states.get((index, player)) for index in games]
            any_state = next((state for state in seat_states if state is not None), None)
            hidden_state = join_hidden_states(seat_states, like=any_state)
            behaviour, next_state = policies[player](observation, GraphBatch(), hidden_state)
            action = behaviour.mode if player == greedy else behaviour.sample(generator)
            for sample, (index, choice) in enumerate(zip(games, action[0].tolist(), strict=True)):
                turn = Turn(len(record.decisions), sample, states[index].returns())
                record.turns[index, player].append(turn)
                hidden_states[index, player] = select(next_state, slice(sample, sample + 1))
                states[index].apply_action(choice)
            hidden_state = join_hidden_states([hidden_state], like=next_state)
            record.decisions.append(Decision(player, observation, action, behaviour, hidden_state))
        unfinished = [index for games in games_by_player.values() for index in games]
    record.returns[:] = [state.returns() for state in states]
    return record


def _resolve_chance(state: GameState, rng: np.random.Generator) -> None:
    """Deal cards and roll dice until a player is to move, or the game is over."""
    while state.is_chance_node():
        outcomes, chances = zip(*state.chance_outcomes(), strict=True)
        drawn = np.searchsorted(np.cumsum(chances), rng.random() * sum(chances))
        state.apply_action(outcomes[min(int(drawn), len(outcomes) - 1)])


def rollout_of(
    record: Record, players: Sequence[int], stake: np.ndarray, bptt_length: int
) -> Rollout | None:
    """Return the turns of some players, with a seat for a simulation, or None if they had none.

    A move's reward is what the players win until that seat's next move, weighted by `stake`,
    `[players]`. Seats are padded to the longest and, with a hidden state, to whole chunks.
    """
    decisions = []
    first_sample = {}  # of each of those decisions, once they are concatenated
    sample_count = 0
    for index, decision in enumerate(record.decisions):
        if decision.player in players:
            decisions.append(decision)
            first_sample[index] = sample_count
            sample_count += decision.action.shape[1]
    if not decisions:
        return None

    seats = [(game, turns) for (game, player), turns in record.turns.items() if player in players]
    lengths = torch.tensor([len(turns) for _, turns in seats])
    time = int(lengths.max())
    if decisions[0].hidden_state is not None:
        time += -time % min(bptt_length, time)
    samples = np.zeros((time, len(seats)), int)
    reward = np.zeros((time, 1, len(seats)), np.float32)
    for seat, (game, turns) in enumerate(seats):
        samples[: len(turns), seat] = [first_sample[turn.decision] + turn.sample for turn in turns]
        returns = np.array([*(turn.returns_before for turn in turns), record.returns[game]])
        reward[: len(turns), 0, seat] = np.diff(returns @ stake)

    order = torch.from_numpy(samples).flatten()
    steps = torch.arange(time)[:, None, None]
    terminated = steps >= lengths - 1
    behaviours = [decision.behaviour for decision in decisions]
    return Rollout(
        observation=select(concatenate([decision.observation for decision in decisions]), order),
        action=select(concatenate([decision.action for decision in decisions]), order),
        behaviour=behaviours[0].concatenate(behaviours).select(order),
        reward=torch.from_numpy(reward),
        terminated=terminated,
        truncated=torch.zeros_like(terminated),
        restarted=terminated,
        endings=[],
        valid=steps < lengths,
        hidden_state=select(concatenate([decision.hidden_state for decision in decisions]), order),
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
        sims = config.learner.sims
        self.game = game
        self.graph = GraphBatch()
        self.shard = Shard(pg, [0], sims, total_sims=sims, at_once=1, whole_bodies=True)
        names = [f"player {player}" for player in range(game.players)]
        self.scores = EpisodeStats(names, pg, sims)
        self._batches = 0

    def collect_sides(self, policies: Sequence[Acting]) -> list[Rollout | None]:
        """Play a batch of games, and return a rollout for each side that is to learn now."""
        players = range(self.game.players)
        side_of_player = np.array(players) % len(policies)
        seated = [policies[side] for side in side_of_player]
        record = play(self.game, seated, self.config.learner.sims, self.generator)
        ended = [(player, episode) for player in players for episode in record.episodes(player)]
        self.scores.note(ended, dict.fromkeys(players, np.zeros(0)))
        self._batches += 1
        return [self._rollout_of(record, side, side_of_player) for side in range(len(policies))]

    def _rollout_of(self, record: Record, side: int, side_of_player: np.ndarray) -> Rollout | None:
        on_side = side_of_player == side
        if self.config.learner.sides == "players":
            stake = on_side.astype(float)
        elif self._batches % 2 == side:
            # A team's reward is the first team's mean, negated for the second.
            in_first_team = side_of_player == 0
            sign = 1 if side == 0 else -1
            stake = np.where(in_first_team, sign / in_first_team.sum(), 0.0)
        else:
            return None  # it is the other team's turn to learn
        players = np.flatnonzero(on_side).tolist()
        return rollout_of(record, players, stake, self.config.learner.chunk)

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
        config = self.collector.config.learner
        return [PPO(actor, critic, config, self.collector.generator) for actor, critic in pairs]

    @torch_threads(1)
    def collect(self) -> Rollouts:
        """Let the sides play one another."""
        self.graph = self.collector.graph
        actors = [partial(self._act, learner.actor) for learner in self.learners]
        rollouts = self.collector.collect_sides(actors)
        self.steps += sum(rollout.steps for rollout in rollouts if rollout)
        return [rollout.to(self.device) if rollout else None for rollout in rollouts]

    def _act(self, actor: Actor, *inputs: Any) -> Acted:
        """Call an actor with inputs and outputs on the host, where the games are played."""
        return move(actor(*move(inputs, self.device)), "cpu")
