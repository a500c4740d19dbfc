"""Collect a fixed number of steps from every simulation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.networks.distributions import Gaussian
from gnnpolicy.sim.simulator import Episode, Simulator


@dataclass(frozen=True)
class Rollout:
    """Experience. Sample `t * sims + s` is step `t` of simulation `s`."""

    observation: Tensor
    """`[nodes, samples, features]`."""
    action: Tensor
    """`[actions, samples]`, as sampled."""
    behaviour: Gaussian
    """What each action was sampled from."""
    reward: Tensor
    """`[time, groups, sims]`, as are the two flags."""
    terminated: Tensor
    truncated: Tensor
    endings: list[tuple[int, Tensor]]
    """For the last step and each at a time limit: its index, and what it led to before resets."""
    episodes: list[Episode]

    def to(self, device: torch.device) -> "Rollout":
        names = ("observation", "action", "behaviour", "reward", "terminated", "truncated")
        moved = {name: getattr(self, name).to(device) for name in names}
        return replace(self, **moved, endings=[(t, last.to(device)) for t, last in self.endings])


@torch.no_grad()
def collect(
    simulator: Simulator,
    policy: Callable[[Tensor], Gaussian],
    horizon: int,
    generator: torch.Generator,
) -> Rollout:
    """Run the policy for `horizon` steps, from wherever the simulations are."""
    observation = simulator.observe()
    observations, behaviours, actions, outcomes, endings, episodes = [], [], [], [], [], []
    for t in range(horizon):
        observations.append(observation)
        with torch.inference_mode():  # a step is many small operations, whose overhead this cuts
            behaviours.append(policy(observation))
            actions.append(behaviours[-1].sample(generator))
            step = simulator.step(actions[-1])
        observation = step.observation
        outcomes.append((step.reward.astype(np.float32), step.terminated, step.truncated))
        episodes += step.episodes
        if step.final_observation is not None:
            endings.append((t, step.final_observation))
        elif t == horizon - 1:
            endings.append((t, observation))
    reward, terminated, truncated = (
        torch.from_numpy(np.stack(column)) for column in zip(*outcomes, strict=True)
    )
    return Rollout(
        torch.cat(observations, dim=1),
        torch.cat(actions, dim=1),
        Gaussian.concatenate(behaviours),
        reward,
        terminated,
        truncated,
        endings,
        episodes,
    )
