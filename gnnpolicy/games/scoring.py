"""How well a game's players play."""

from typing import Any

import torch

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.games.openspiel import Game
from gnnpolicy.games.self_play import play
from gnnpolicy.models.base import Acted, Sides
from gnnpolicy.models.distributions import Categorical


def nash_conv(game: Game, actors: Sides) -> float | None:
    """Return what the players together could gain by deviating, if that can be computed."""
    if actors.of(0).state_size:  # a table of one move for each state cannot describe a memory
        return None
    return game.nash_conv(lambda p, seen: actors.of(p)(seen, GraphBatch())[0].probs[0].numpy())


def against_random(
    game: Game, actors: Sides, player: int, count: int, generator: torch.Generator, sample: bool
) -> list[Episode]:
    """Return one player's games against opponents that move at random."""
    table = [actors.of(player) if other == player else _at_random for other in range(game.players)]
    return play(game, table, count, generator, None if sample else player).episodes(player)


def _at_random(observation: Any, *_: Any) -> Acted:
    legal = observation["legal"]
    return Categorical.among(legal, torch.zeros(legal.shape)), None
