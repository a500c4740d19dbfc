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
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network
from gnnpolicy.models.distributions import LOG_STD_RANGE, Categorical
from gnnpolicy.models.normaliser import Normaliser, ValueHead
from gnnpolicy.models.user.parts import UserPart, noise


def hidden_layers(inputs: int, width: int) -> nn.Sequential:
    """Return two hidden layers."""
    first, second = nn.Linear(inputs, width), nn.Linear(width, width)
    for layer in (first, second):
        nn.init.orthogonal_(layer.weight, 2**0.5)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


def output_layer(inputs: int, outputs: int) -> nn.Linear:
    """Return a policy's last layer, whose outputs start near zero."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, 0.01)
    nn.init.zeros_(layer.bias)
    return layer


def node_space(nodes: int, config: NetworkConfig) -> Box:
    """Return the observation space of a body."""
    return Box(-np.inf, np.inf, (nodes, len(feature_names(config))), np.float32)


class Mlp(nn.Module):
    """Two hidden layers, and a GRU if it has memory. It meets the same contract as a user's."""

    def __init__(self, space: Space[Any], width: int, memory: int = 0) -> None:
        super().__init__()
        self.layers, self.state_size = hidden_layers(spaces.flat_width(space), width), memory
        if memory:
            self.cell, self.recall = nn.GRUCell(width, memory), nn.Linear(memory, width)

    def forward(self, observation: Any, flat: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x = self.layers(flat)
        if self.state_size:
            state = self.cell(x, state)
            x = (x + self.recall(state)).relu()
        return x, state


class _Flat(Network, UserPart):
    """A module with a normaliser before it, and a check of what it returns."""

    what = "network"
    remedy = "Treat each row of its inputs by itself: the first axis is simulations."

    def __init__(self, module: nn.Module, space: Space[Any], width: int) -> None:
        super().__init__()
        self.module, self.space, self.width = module, space, width
        self.normaliser = Normaliser(spaces.flat_width(space))
        self.state_size = getattr(module, "state_size", 0)
        if not isinstance(self.state_size, int) or self.state_size < 0:
            raise Error(f"A network's state_size must be a whole number, not {self.state_size!r}.")

    @property
    def inputs(self) -> int:
        assert self.space.shape
        return self.space.shape[-1]

    def _seen(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return observation["seen"]
        return super().view(observation).transpose(0, 1)[None]  # a body's nodes

    def view(self, observation: Any) -> Tensor:
        return spaces.flatten(self.space, self._seen(observation))

    @property
    def own(self) -> nn.Module:
        return self.module

    def trial(self, company: int | None) -> Tensor:
        sims, row = (1, 0) if company is None else (3, 1)

        def drawn(blank: Tensor) -> Tensor:
            if not blank.is_floating_point():
                return blank  # other whole numbers may not be in the space
            values = noise(blank.shape, seed=1 + (company or 0))
            values[row] = noise(blank.shape[1:], seed=0)
            return values.sigmoid().to(blank.dtype)

        blanks = spaces.as_tensors(create_empty_array(self.space, sims, np.zeros))
        seen = tree_map(lambda leaf: drawn(leaf[0]), blanks)
        sizes = (spaces.flat_width(self.space), self.state_size)
        features, state = self._call(seen, *(drawn(torch.zeros(sims, size)) for size in sizes))
        return features[row] if state is None else torch.cat([features[row], state[0, row]])

    def features(self, observation: Any, memory: HiddenState) -> tuple[Tensor, HiddenState]:
        """Return the module's `[sims, width]`, and its memory."""
        seen = self._seen(observation)
        flat = self.normaliser(spaces.flatten(self.space, seen))[0]
        if memory is None or not self.state_size:
            memory = flat.new_zeros(1, len(flat), self.state_size)
        return self._call(tree_map(lambda leaf: leaf[0], seen), flat, memory[0])

    def _call(self, seen: Any, flat: Tensor, state: Tensor) -> tuple[Tensor, HiddenState]:
        result = self.module(seen, flat, state)
        name = f"{type(self.module).__name__}.forward"
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Error(f"{name} must return a pair, (features, state), not {shown(result)}.")
        expect(result[0], (len(flat), self.width), f"{name}'s features", "[sims, width]")
        if self.state_size or result[1] is not None:
            expect(result[1], state.shape, f"{name}'s state", "[sims, state_size]")
        return result[0], result[1][None] if self.state_size else None


def shown(value: object) -> str:
    """Describe what a user's module has returned."""
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {list(value.shape)}"
    return f"a {type(value).__name__}"


def expect(value: object, shape: tuple[int, ...], what: str, meaning: str) -> None:
    """Refuse anything but a float32 tensor of this shape."""
    if not (isinstance(value, Tensor) and value.shape == shape and value.dtype == torch.float32):
        raise Error(
            f"{what} must be a float32 tensor of shape {list(shape)}, which is {meaning}, "
            f"not {shown(value)}."
        )


class FlatActor(_Flat, Actor):
    """All actions from one vector of features."""

    def __init__(
        self, module: nn.Module, space: Space[Any], width: int, actions: Space[Any], log_std: float
    ) -> None:
        super().__init__(module, space, width)
        counts, size = spaces.choices(actions), math.prod(actions.shape or ())
        self.output = output_layer(width, size * max(counts, default=1))
        self.log_std = None if counts else nn.Parameter(torch.full((size, 1), log_std))

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Acted:
        x, memory = self.features(observation, memory)
        output = self.output(x)
        if self.log_std is not None:
            log_std = self.log_std.clamp(*LOG_STD_RANGE)
            return self.gaussian(output.T, log_std, log_std.new_zeros(0), 1), memory
        legal = observation["legal"]
        logits = output.unflatten(1, (len(legal), -1)).transpose(0, 1)
        return Categorical.among(legal, logits), memory


class FlatCritic(_Flat, Critic):
    """One value from one vector of features, or one for each of `options`."""

    def __init__(self, module: nn.Module, space: Space[Any], width: int, options: int = 0) -> None:
        super().__init__(module, space, width)
        self.head = ValueHead(width, options)

    def forward(self, observation: Any, graph: GraphBatch, memory: HiddenState = None) -> Tensor:
        return self.head(self.features(observation, memory)[0])[None]
