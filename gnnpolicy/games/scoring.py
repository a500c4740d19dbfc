"""How well a game's players play."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.games.openspiel import Game
from gnnpolicy.games.self_play import play
from gnnpolicy.models.base import Acted, Sides
from gnnpolicy.models.distributions import Categorical
from gnnpolicy.rl.acting import Acting


def nash_conv(game: Game, actors: Sides) -> float | None:
    """Return what the players together could gain by deviating, if that can be computed."""
    if actors.of(0).state_size:  # a table of one move for each state cannot describe a memory
        return None

    def probabilities(player: int, observation: dict[str, Tensor]) -> np.ndarray:
        distribution, _ = actors.of(player)(observation, GraphBatch())
        return distribution.probs[0].numpy()

    return game.nash_conv(probabilities)


def against_random(
    game: Game, actors: Sides, player: int, count: int, generator: torch.Generator, sample: bool
) -> list[Episode]:
    """Return one player's games against opponents that move at random."""
    policies: list[Acting] = [_at_random] * game.players
    policies[player] = actors.of(player)
    record = play(game, policies, count, generator, greedy=None if sample else player)
    return record.episodes(player)


def _at_random(observation: dict[str, Tensor], *_: object) -> Acted:
    legal = observation["legal"]
    return Categorical.among(legal, torch.zeros(legal.shape)), None
