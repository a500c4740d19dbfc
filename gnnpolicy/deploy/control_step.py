"""`ControlStep`: observe, choose the mean action, and map it to controls."""

import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import Config
from gnnpolicy.models.base import Actor, HiddenState
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.tasks.state import RobotState


class ControlStep(nn.Module):
    """A policy on the one simulation of a state. `Controller` runs it, and an export holds it."""

    def __init__(self, actor: Actor, state: RobotState, config: Config) -> None:
        super().__init__()
        self.actor = actor
        self.observation, self.action_map = kind_of(config.network).connect(state, config)
        nodes = self.observation.graph.num_nodes
        self.blank_history = torch.zeros(nodes, 1, self.observation.history_size)
        """The observation's history when an episode begins."""

    def forward(
        self, history: Tensor, hidden_state: HiddenState
    ) -> tuple[Tensor, Tensor, HiddenState]:
        """Return the robot's controls, and the next history and hidden state."""
        observed = self.observation(history)
        distribution, hidden_state = self.actor(
            observed.features, self.observation.graph, hidden_state
        )
        action = distribution.mode
        controls = self.action_map(action, observed)[0]
        return controls, self.observation.remember(history, observed, action), hidden_state
