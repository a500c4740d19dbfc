"""Networks on one flat vector: ours or the user's, for an environment or for one body."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from gymnasium.vector.utils import create_empty_array
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network, Observation
from gnnpolicy.models.distributions import LOG_STD_RANGE, Categorical
from gnnpolicy.models.layers import hidden_layers, output_layer
from gnnpolicy.models.normaliser import Normaliser, ValueHead
from gnnpolicy.models.user.parts import UserPart, checked_pair, expect_tensor, noise, state_size_of


def node_space(nodes: int, config: NetworkConfig) -> Box:
    """Return the observation space of a body."""
    return Box(-np.inf, np.inf, (nodes, len(feature_names(config))), np.float32)


class Mlp(nn.Module):
    """Two hidden layers, and a GRU if it has a state. It is called as a user's network is."""

    def __init__(self, space: Space[Any], width: int, state_size: int = 0) -> None:
        super().__init__()
        self.layers = hidden_layers(spaces.flat_width(space), width)
        self.state_size = state_size
        if state_size:
            self.cell = nn.GRUCell(width, state_size)
            self.recall = nn.Linear(state_size, width)

    def forward(
        self, observation: spaces.Nest, flat: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the features, `[sims, width]`, and the next state, `[sims, state_size]`."""
        features = self.layers(flat)
        if self.state_size:
            state = self.cell(features, state)
            features = (features + self.recall(state)).relu()
        return features, state


class _Flat(Network, UserPart):
    """A module with a normaliser before it, and a check of what it returns."""

    kind = "network"
    remedy = "Treat each row of its inputs by itself: the first axis is simulations."

    def __init__(self, module: nn.Module, space: Space[Any], width: int) -> None:
        super().__init__()
        self.module = module
        self.space = space
        self.width = width
        self.normaliser = Normaliser(spaces.flat_width(space))
        self.state_size = state_size_of(module)

    @property
    def inputs(self) -> int:
        assert self.space.shape
        return self.space.shape[-1]

    @property
    def user_module(self) -> nn.Module:
        return self.module

    def view(self, observation: Observation) -> Tensor:
        return spaces.flatten(self.space, self._in_space(observation))

    def _in_space(self, observation: Observation) -> spaces.Nest:
        """Return an environment's or a body's observation as `[1, sims, *space.shape]`."""
        if isinstance(observation, dict):
            return observation["seen"]
        return super().view(observation).transpose(0, 1)[None]

    def features(
        self, observation: Observation, hidden_state: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        """Return the module's `[sims, width]`, and its hidden state, `[1, sims, state_size]`."""
        nest = self._in_space(observation)
        flat = self.normaliser(spaces.flatten(self.space, nest))[0]
        if hidden_state is None or not self.state_size:
            hidden_state = flat.new_zeros(1, len(flat), self.state_size)
        return self._call_module(tree_map(lambda leaf: leaf[0], nest), flat, hidden_state[0])

    def _call_module(
        self, nest: spaces.Nest, flat: Tensor, state: Tensor
    ) -> tuple[Tensor, HiddenState]:
        name = f"{type(self.module).__name__}.forward"
        features, next_state = checked_pair(self.module(nest, flat, state), name, "features")
        expect_tensor(features, (len(flat), self.width), f"{name}'s features", "[sims, width]")
        if self.state_size or next_state is not None:
            expect_tensor(next_state, state.shape, f"{name}'s state", "[sims, state_size]")
        return features, next_state[None] if self.state_size else None

    def probe(self, batch_seed: int | None) -> Tensor:
        sims = 1 if batch_seed is None else 3
        probed = sims // 2

        def filled(zeros: Tensor) -> Tensor:
            if not zeros.is_floating_point():
                return zeros  # other whole numbers may not be in the space
            values = noise(zeros.shape, seed=1 + (batch_seed or 0))
            values[probed] = noise(zeros.shape[1:], seed=0)
            return values.sigmoid().to(zeros.dtype)

        zero_nest = spaces.as_tensors(create_empty_array(self.space, sims, np.zeros))
        nest = tree_map(lambda leaf: filled(leaf[0]), zero_nest)
        flat = filled(torch.zeros(sims, spaces.flat_width(self.space)))
        state = filled(torch.zeros(sims, self.state_size))
        features, hidden_state = self._call_module(nest, flat, state)
        if hidden_state is None:
            return features[probed]
        return torch.cat([features[probed], hidden_state[0, probed]])


class FlatActor(_Flat, Actor):
    """All actions from one vector of features."""

    def __init__(
        self,
        module: nn.Module,
        space: Space[Any],
        width: int,
        action_space: Space[Any],
        log_std: float,
    ) -> None:
        super().__init__(module, space, width)
        option_counts = spaces.choices(action_space)
        actions = math.prod(action_space.shape or ())
        self.output = output_layer(width, actions * max(option_counts, default=1))
        self.log_std = None if option_counts else nn.Parameter(torch.full((actions, 1), log_std))

    def forward(
        self, observation: Observation, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Acted:
        features, hidden_state = self.features(observation, hidden_state)
        output = self.output(features)
        if self.log_std is not None:
            log_std = self.log_std.clamp(*LOG_STD_RANGE)
            unused_groups = log_std.new_zeros(0)  # a single group needs no index
            return self.gaussian(output.T, log_std, unused_groups, 1), hidden_state
        legal = observation["legal"]  # [actions, sims, options]
        logits = output.unflatten(1, (len(legal), -1)).transpose(0, 1)
        return Categorical.among(legal, logits), hidden_state


class FlatCritic(_Flat, Critic):
    """One value from one vector of features, or one for each of `options`."""

    def __init__(self, module: nn.Module, space: Space[Any], width: int, options: int = 0) -> None:
        super().__init__(module, space, width)
        self.head = ValueHead(width, options)

    def forward(
        self, observation: Observation, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Tensor:
        features, _ = self.features(observation, hidden_state)
        return self.head(features)[None]
