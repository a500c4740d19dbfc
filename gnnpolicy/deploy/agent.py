"""`Agent`: a policy in the caller's own loop over an environment or a game."""

from typing import Any

import numpy as np
import torch

from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.gymnasium.external import as_observation
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, HiddenState
from gnnpolicy.models.spec import ModelSpec


class Agent:
    """Chooses actions in an environment's own spaces. Get one from `Policy.agent`."""

    def __init__(self, actor: Actor, model_spec: ModelSpec) -> None:
        assert model_spec.observation_space and model_spec.action_space
        self._observation_space = spaces.rebuild(model_spec.observation_space)
        self._action_space = spaces.rebuild(model_spec.action_space)
        self._actor = actor
        self._hidden_state: HiddenState = None
        self._generator = torch.Generator().manual_seed(0)

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode: clear the memory, and with a seed restart the samples."""
        self._hidden_state = None
        if seed is not None:
            self._generator.manual_seed(seed)

    @torch.no_grad()
    def act(self, observation: Any, *, mask: Any = None, stochastic: bool = False) -> Any:
        """Return the likeliest action, or with `stochastic` a sample.

        Args:
            observation: as the environment gives it.
            mask: for discrete actions, which options are legal. By default, the observation's
                `action_mask` if it has one, and else all.
            stochastic: sample the action, as a game with hidden information needs.
        """
        try:
            batch = spaces.stack(self._observation_space, [observation])
        except (ValueError, TypeError, LookupError) as error:
            raise Error(
                f"The observation is not of the space {self._observation_space}: {error}."
            ) from error
        masks = None if mask is None else [np.hstack(mask)]
        inputs = as_observation(self._observation_space, self._action_space, batch, masks)
        if "legal" in inputs and not inputs["legal"].any(-1).all():
            raise Error("The action mask allows nothing. Allow at least one option.")
        distribution, self._hidden_state = self._actor(inputs, GraphBatch(), self._hidden_state)
        action = distribution.sample(self._generator) if stochastic else distribution.mode
        return spaces.as_actions(self._action_space, action)[0]
