"""`Driver`: a policy on many episodes at once, which knows only what their sensors tell it."""

from collections.abc import Sequence

import numpy as np
import torch

from gnnpolicy.models.base import HiddenState
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.runs.policy import Policy
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.training.agility.plan import Episode
from gnnpolicy.training.agility.stairs import StairGround


class Driver:
    """As `Controller` does, it copies readings into simulations that are never stepped.

    With `task.sighted`, it sees the ground in the episodes on stairs.
    """

    def __init__(self, policy: Policy, task: Walk, episodes: Sequence[Episode]) -> None:
        kind = kind_of(policy.config.network)
        state = RobotState.of(task, len(episodes), kind.action_count(task.body))
        flights = [episode.flight for episode in episodes]
        state.ground = StairGround(task.body, flights)
        # A task without randomisation takes its style from the settings, and draws nothing.
        task.sample_style(state, np.arange(len(episodes)), np.random.default_rng(0))
        state.episodes.sighted.logical_and_(state.tensor([bool(flight) for flight in flights]))
        self._state = state
        self._actor = policy.actor
        self._observation, self._action_map = kind.connect(state, policy.config)
        nodes = self._observation.graph.num_nodes
        self._history = torch.zeros(nodes, len(episodes), self._observation.history_size)
        self._hidden_state: HiddenState = None

    @torch.inference_mode()
    def act(
        self, rows: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, commands: np.ndarray
    ) -> np.ndarray:
        """Return the mean controls of some episodes, `[len(rows), channels]`.

        Each argument has a row for each of those episodes. The others keep their last readings.
        """
        state = self._state
        state.simulation.write("qpos", rows, torch.from_numpy(qpos))
        state.simulation.write("qvel", rows, torch.from_numpy(qvel))
        state.simulation.forward(rows)
        state.episodes.command.numpy()[rows] = commands
        observed = self._observation(self._history)
        distribution, self._hidden_state = self._actor(
            observed.features, self._observation.graph, self._hidden_state
        )
        action = distribution.mode
        controls = self._action_map(action, observed)
        self._history = self._observation.remember(self._history, observed, action)
        state.episodes.steps.add_(1)
        return controls.numpy()[rows]
