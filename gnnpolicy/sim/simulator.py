"""`Simulator`: several bodies stepped as one, with tensors in and out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.bodies.body import Body
from gnnpolicy.config import RandomConfig
from gnnpolicy.errors import Error
from gnnpolicy.features import join, node_features
from gnnpolicy.sensors import noisy, onboard
from gnnpolicy.sim.variation import NOMINAL
from gnnpolicy.sim.world import World
from gnnpolicy.tasks.task import Task


@dataclass(frozen=True)
class Episode:
    """One finished episode."""

    group: int
    sim: int
    total: float
    length: int
    shift: np.ndarray
    """How far the task's point moved, as a world vector."""
    diverged: bool
    measures: dict[str, float]
    """The task's own measures of the last state."""


@dataclass(frozen=True)
class Step:
    """What a control step gave. A group is a body; `reward` and the flags are `[groups, sims]`."""

    observation: Tensor
    """What to act on next: after a reset, where an episode ended."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_observation: Tensor | None
    """The observation before those resets, if a time limit makes its value matter."""
    episodes: list[Episode]


def check_actuated(body: Body) -> None:
    """Refuse a body that a policy cannot move."""
    if not body.actions:
        raise Error(
            f"{body.name} has no actuators, so a policy has nothing to move. "
            "Add an <actuator> section with a <motor> or <position> for each driven joint."
        )


class Simulator:
    """The same number of simulations of each body. Episodes restart in the step that ends them."""

    def __init__(
        self,
        tasks: Sequence[Task],
        sims: int,
        seed: Any,
        threads: int = 1,
        sensors: str = "full",
        random: RandomConfig = NOMINAL,
    ) -> None:
        for task in tasks:
            check_actuated(task.body)
        self.rng = np.random.default_rng(seed)
        self.worlds = [World(task, sims, threads, self.rng, random) for task in tasks]
        self.topology = join([task.body for task in tasks])
        self._onboard, self._noise = sensors == "onboard", random.noise
        self._splits = np.cumsum([len(task.body.actions) for task in tasks])[:-1]

    def observe(self) -> Tensor:
        """Return `[nodes, sims, features]`, in one view or two: see `sensors`."""
        readings = np.concatenate([world.readings() for world in self.worlds], axis=1)
        features = node_features(torch.from_numpy(readings.T.copy()), self.topology)
        if not self._onboard and not self._noise:
            return features
        sensed = noisy(features, self._noise, self.rng) if self._noise else features
        return torch.cat(
            [onboard(sensed, self.topology) if self._onboard else sensed, features], -1
        )

    def step(self, action: Tensor) -> Step:
        """Apply `[actions, sims]`, the bodies' actions one after the other."""
        actions = np.split(action.numpy().T.astype(np.float64), self._splits, axis=1)
        results = [world.step(own) for world, own in zip(self.worlds, actions, strict=True)]
        reward, terminated, truncated, diverged = map(np.stack, zip(*results, strict=True))
        ended = terminated | truncated
        # A new goal changes the value by far more than any action does. So that it adds no noise
        # to the advantages, the learner sees a time limit there, though the episode goes on.
        due = np.stack([world.goals_due() for world in self.worlds])
        truncated |= due
        final = self.observe().nan_to_num() if (truncated & ~terminated).any() else None
        episodes = []
        for group, world in enumerate(self.worlds):
            if due[group].any():
                world.draw_goals(np.flatnonzero(due[group] & ~ended[group]))
            sims = np.flatnonzero(ended[group])
            if not len(sims):
                continue
            measures = world.task.measures(world.state)
            cut_short = ~terminated[group, sims] & (world.limit[sims] < world.task.length)
            for sim in sims[~cut_short].tolist():
                total, length = float(world.returns[sim]), int(world.state.steps[sim])
                shift = world.position[sim] - world.start[sim]
                own = {name: float(values[sim]) for name, values in measures.items()}
                episodes.append(
                    Episode(group, sim, total, length, shift, diverged[group, sim], own)
                )
            world.reset(sims)
        return Step(self.observe(), reward, terminated, truncated, final, episodes)

    def state_dict(self) -> dict[str, Any]:
        """Return all that is needed to continue exactly."""
        worlds = {
            str(group): {name: torch.tensor(array) for name, array in world.memory().items()}
            for group, world in enumerate(self.worlds)
        }
        return {"worlds": worlds, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`."""
        self.rng.bit_generator.state = state["rng"]
        for group, world in enumerate(self.worlds):
            world.restore({name: t.numpy() for name, t in state["worlds"][str(group)].items()})
