"""One robot's part of an environment's state, for a checkpoint or for its next turn."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from gnnpolicy.envs.robot_env import RobotEnv


def robot_state(env: "RobotEnv", robot: int) -> dict[str, Tensor]:
    """Return copies of all that decides what its simulations do next, by name."""
    return {name: tensor.clone() for name, tensor in _live_tensors(env, robot).items()}


@torch.inference_mode()
def load_robot_state(env: "RobotEnv", robot: int, stored: dict[str, Tensor]) -> None:
    """Continue from `robot_state`, which may be from an environment with other robots beside it."""
    for name, tensor in _live_tensors(env, robot).items():
        # The two may be padded to different widths.
        shared = tuple(map(slice, np.minimum(tensor.shape, stored[name].shape).tolist()))
        tensor[shared] = stored[name][shared]
    env_ids = robot * env.sims + np.arange(env.sims)
    for event in env.events:
        event.restore(env_ids)
    env.simulation.forward(env_ids)
    env.forget_observation()


def _live_tensors(env: "RobotEnv", robot: int) -> dict[str, Tensor]:
    by_env = env.state.episodes.by_name()
    for event in env.events:
        buffers = event.buffers()
        assert not buffers.keys() & by_env.keys(), "a checkpoint would lose one of two buffers"
        by_env |= buffers
    rows = slice(robot * env.sims, (robot + 1) * env.sims)
    tensors = {name: tensor[rows] for name, tensor in by_env.items()}
    tensors["physics"] = torch.from_numpy(env.simulation.batches[robot].state)
    first_node, last_node = env.graph.ptr[robot : robot + 2].tolist()
    tensors["history"] = env.history[first_node:last_node]
    return tensors
