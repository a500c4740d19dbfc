"""`MultiRobotEnv`: several bodies stepped as one, with tensors in and out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.task import RandomConfig
from gnnpolicy.envs.features import join, node_features
from gnnpolicy.envs.randomization import NOMINAL
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.sensors import noisy, onboard
from gnnpolicy.envs.vec_env import Episode, Step
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.task import Task


def check_actuated(body: Body) -> None:
    """Refuse a body that a policy cannot move."""
    if not body.actions:
        raise Error(
            f"{body.name} has no actuators, so a policy has nothing to move. "
            "Add an <actuator> section with a <motor> or <position> for each driven joint."
        )


class MultiRobotEnv:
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
        self.sims, self._threads, self._random = sims, threads, random
        self._seed = np.ravel(seed).tolist()
        self._onboard, self._noise = sensors == "onboard", random.noise
        self.rng = np.random.default_rng(self._seed)
        if tasks:
            self.hold([self.new_world(task, key) for key, task in enumerate(tasks)])

    def new_world(self, task: Task, key: int) -> RobotEnv:
        """Return simulations of a body. They are the same whenever the key is."""
        check_actuated(task.body)
        rng = np.random.default_rng([*self._seed, 1 + key])
        return RobotEnv(task, self.sims, self._threads, rng, self._random)

    def hold(self, worlds: Sequence[RobotEnv]) -> None:
        """Step these from now on."""
        self.worlds = list(worlds)
        self.graph = join([world.task.body for world in worlds])
        self._splits = np.cumsum([len(world.task.body.actions) for world in worlds])[:-1]

    def observe(self) -> Tensor:
        """Return `[nodes, sims, features]`, in one view or two: see `sensors`."""
        readings = np.concatenate([world.readings() for world in self.worlds], axis=1)
        features = node_features(torch.from_numpy(readings.T.copy()), self.graph)
        if not self._onboard and not self._noise:
            return features
        sensed = noisy(features, self._noise, self.rng) if self._noise else features
        return torch.cat([onboard(sensed, self.graph) if self._onboard else sensed, features], -1)

    def step(self, action: Tensor, always_final: bool = False) -> Step:
        """Apply `[actions, sims]`, the bodies' actions one after the other.

        With `always_final`, a termination has its final observation too.
        """
        actions = np.split(action.numpy().T.astype(np.float64), self._splits, axis=1)
        results = [world.step(own) for world, own in zip(self.worlds, actions, strict=True)]
        reward, terminated, truncated, diverged = map(np.stack, zip(*results, strict=True))
        ended = terminated | truncated
        # A new goal changes the value by far more than any action does. So that it adds no noise
        # to the advantages, the learner sees a time limit there, though the episode goes on.
        due = np.stack([world.goals_due() for world in self.worlds])
        truncated |= due
        wanted = ended if always_final else truncated & ~terminated
        final = self.observe().nan_to_num() if wanted.any() else None
        episodes = []
        for group in np.flatnonzero((ended | due).any(axis=1)).tolist():
            world = self.worlds[group]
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
        flags = terminated, truncated, ended, np.ones_like(ended)
        return Step(self.observe(), reward, *flags, final, episodes)

    def restart(self) -> None:
        """Begin a new episode everywhere."""
        for world in self.worlds:
            world.reset(np.arange(world.state.sims))

    def under_way(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each body's returns and lengths so far, `[sims]`."""
        return [(world.returns, world.state.steps) for world in self.worlds]

    def state_dict(self) -> dict[str, Any]:
        """Return all that is needed to continue exactly, with the same bodies."""
        worlds = {str(group): world.state_dict() for group, world in enumerate(self.worlds)}
        return {"worlds": worlds, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`."""
        self.rng.bit_generator.state = state["rng"]
        for group, world in enumerate(self.worlds):
            world.load_state_dict(state["worlds"][str(group)])
