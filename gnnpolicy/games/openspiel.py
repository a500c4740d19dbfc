"""OpenSpiel's games."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from gnnpolicy.errors import Error, require, suggest

GAME_PREFIX = "openspiel:"
MOST_HISTORIES = 20_000
"""The size of the largest game whose NashConv is computed."""
GameState = Any
"""A `pyspiel.State`. OpenSpiel is optional, and has no type annotations."""


class Game:
    """A game whose players act in turn. Simultaneous moves become turns that hide each other."""

    def __init__(self, text: str) -> None:
        pyspiel = require("pyspiel", "games", "A game")
        game_name, bracket, parameters = text.strip().partition("(")
        game_name = game_name.strip().lower()
        if game_name not in pyspiel.registered_names():
            advice = suggest(game_name, pyspiel.registered_names())
            raise Error(f"OpenSpiel has no game '{game_name}'. {advice}")
        self.name = GAME_PREFIX + game_name + bracket + parameters
        self.source = self.name
        try:
            self.rules = pyspiel.load_game_as_turn_based(game_name + bracket + parameters)
        except (pyspiel.SpielError, ValueError) as error:
            raise Error(
                f"OpenSpiel cannot load {text}: {error}. Correct its parameters."
            ) from error
        kind = self.rules.get_type()
        self._has_information_state = kind.provides_information_state_tensor
        in_turn = kind.dynamics == pyspiel.GameType.Dynamics.SEQUENTIAL
        if not in_turn or not (self._has_information_state or kind.provides_observation_tensor):
            raise Error(f"{game_name} has no turns, or no tensor to observe. Choose another game.")
        self.players = self.rules.num_players()
        self.zero_sum = kind.utility in (kind.Utility.ZERO_SUM, kind.Utility.CONSTANT_SUM)
        size = (
            self.rules.information_state_tensor_size
            if self._has_information_state
            else self.rules.observation_tensor_size
        )
        self.observation_space = Box(-np.inf, np.inf, (size(),), np.float32)
        self.action_space = Discrete(self.rules.num_distinct_actions())

    def observe(self, states: Sequence[GameState]) -> dict[str, Tensor]:
        """Return what the player whose turn it is knows of each state, and its legal moves.

        They are `[1, states, features]` and `[1, states, options]`.
        """
        seen = [
            state.information_state_tensor()
            if self._has_information_state
            else state.observation_tensor()
            for state in states
        ]
        legal = torch.tensor([[state.legal_actions_mask() for state in states]], dtype=torch.bool)
        return {"seen": torch.tensor([seen]), "legal": legal}

    def nash_conv(
        self, probabilities: Callable[[int, dict[str, Tensor]], np.ndarray]
    ) -> float | None:
        """Return what all players together could gain by deviating, or None for a large game.

        `probabilities(player, observation)` returns `[states, options]`.
        """
        histories = islice(_histories(self.rules.new_initial_state()), MOST_HISTORIES + 1)
        if not self.rules.get_type().provides_information_state_string:
            return None
        if sum(1 for _ in histories) > MOST_HISTORIES:
            return None
        policies = require("open_spiel.python.policy", "games", "NashConv")
        exploitability = require("open_spiel.python.algorithms.exploitability", "games", "NashConv")
        table = policies.TabularPolicy(self.rules)
        for player in range(self.players):
            rows = [i for i, state in enumerate(table.states) if state.current_player() == player]
            if rows:
                observation = self.observe([table.states[row] for row in rows])
                table.action_probability_array[rows] = probabilities(player, observation)
        return float(exploitability.nash_conv(self.rules, table))


def _histories(start: GameState) -> Iterator[GameState]:
    """Yield every state of the game tree, depth first."""
    pending = [start]
    while pending:
        state = pending.pop()
        yield state
        pending += [state.child(action) for action in state.legal_actions()]
