"""What an environment asks of a policy: an observation, and a map from actions to controls.

Training, `Controller` and the export all use the same two objects.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState


class Observed(NamedTuple):
    """What an observation makes of one instant."""

    features: Tensor
    """`[nodes, sims, features]`. The actor reads the first of them, and the critic the last."""
    reference: Tensor | None = None
    """What the action map needs besides, such as where an open-loop gait would put the feet."""


class Observation:
    """The node features of the robots of one `RobotState`.

    It may keep a history, `[nodes, sims, history_size]`, which is zero when an episode begins.
    """

    graph: GraphBatch
    history_size = 0

    def __call__(self, history: Tensor) -> Observed:
        """Return what the actor sees now."""
        raise NotImplementedError

    def for_training(self, history: Tensor, rng: np.random.Generator) -> Observed:
        """Return what the actor sees through faulty sensors, and then what only the critic does."""
        raise NotImplementedError

    def remember(self, history: Tensor, observed: Observed, action: Tensor) -> Tensor:
        """Return the history after a step in which the actor saw this, and acted so."""
        return history

    def unsteered(self, action: Tensor) -> Tensor:
        """Return actions that leave the rhythm of any open-loop gait alone."""
        return action

    def reads(self, field: str) -> bool:
        """Whether the features depend on MuJoCo's `ctrl` or `act`."""
        return False


def torch_generator(rng: np.random.Generator) -> torch.Generator:
    """Return one that `rng` seeds. It draws normal numbers three times as fast."""
    return torch.Generator().manual_seed(int(rng.integers(2**62)))


class ActionMap:
    """From actions, `[actions, sims]`, to each robot's own controls, `[num_envs, channels]`."""

    def __call__(self, action: Tensor, observed: Observed) -> Tensor:
        raise NotImplementedError

    def action_for(self, controls: Tensor) -> Tensor:
        """Return the actions that come nearest to these controls."""
        raise NotImplementedError


class PolicyInterface(Protocol):
    """The part of a kind of policy that an environment needs."""

    sees_each_robot: bool
    """Whether the simulations of one batch may each have a robot of their own."""

    def check_simulable(self, body: Body) -> None: ...

    def action_count(self, body: Body) -> int: ...

    def connect(self, state: RobotState, config: Config) -> tuple[Observation, ActionMap]: ...


class ByEnvironment:
    """Turns the robots' values in a row, `[values, sims]`, into `[num_envs, most values]`."""

    def __init__(self, counts: Sequence[int]) -> None:
        sizes = torch.tensor(counts)
        columns = torch.arange(max(counts))
        rows = (sizes.cumsum(0) - sizes)[:, None] + columns
        # Padding points at a row of zeros after the last.
        self._rows = rows.where(columns < sizes[:, None], sum(counts))

    def __call__(self, values: Tensor) -> Tensor:
        if len(self._rows) == 1:
            return values.T
        padded = torch.nn.functional.pad(values, (0, 0, 0, 1))
        return padded[self._rows].transpose(1, 2).flatten(0, 1)
