"""`Event`: the moments at which an environment lets something act on its robots."""

import numpy as np
from torch import Tensor


class Event:
    """Each hook does nothing, unless it is overridden. `env_ids` are in ascending order."""

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        """Episodes are about to begin. The state is still that of the last ones, if any."""

    def place(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        """The robots are near their home pose, and may be moved elsewhere."""

    def before_step(self, controls: Tensor, rng: np.random.Generator) -> Tensor:
        """Return the controls that reach the motors, `[num_envs, channels]`."""
        return controls

    def after_step(self) -> None:
        """The physics has advanced, and the reward is still to come."""

    def buffers(self) -> dict[str, Tensor]:
        """Return the live tensors, each `[num_envs, ...]`, that a checkpoint must hold."""
        return {}

    def restore(self, env_ids: np.ndarray) -> None:
        """These environments' buffers have just been filled from a checkpoint."""
