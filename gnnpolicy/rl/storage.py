"""`Rollout`, which every collector fills, and the collector for a horizon or whole episodes."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs import nests
from gnnpolicy.envs.vec_env import LONGEST_EPISODE, Episode, VecEnv
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Acting, Memory, forget
from gnnpolicy.models.distributions import Distribution


@dataclass(frozen=True)
class Rollout:
    """Experience. Sample `t * sims + s` is step `t` of simulation `s`."""

    observation: nests.Nest
    """For bodies, `[nodes, samples, features]`."""
    action: Tensor
    """`[actions, samples]`, as sampled."""
    behaviour: Distribution
    """What each action was sampled from."""
    reward: Tensor
    """`[time, groups, sims]`, as are the flags."""
    terminated: Tensor
    truncated: Tensor
    restarted: Tensor
    """Whether the next step begins an episode."""
    endings: list[tuple[int, nests.Nest, Memory]]
    """For the last step and each at a time limit: its index, and what it led to before resets."""
    valid: Tensor | None = None
    """False for padding. None if there is none."""
    memory: Memory = None
    """The policy's, before each step."""
    last_memory: Memory = None
    """What the next rollout starts with."""
    episodes: list[Episode] = field(default_factory=list)

    @property
    def steps(self) -> int:
        """The number of real steps."""
        return self.reward.numel() if self.valid is None else int(self.valid.sum())

    @cached_property
    def real(self) -> Tensor | None:
        """`valid` as `[groups, samples]`."""
        return None if self.valid is None else by_sample(self.valid)

    def to(self, device: torch.device) -> "Rollout":
        """Return the rollout on the learner's device."""
        kept = ("behaviour", "endings", "episodes", "last_memory")
        names = [item.name for item in fields(self) if item.name not in kept]
        moved = {name: nests.move(getattr(self, name), device) for name in names}
        endings = [(t, nests.move(x, device), nests.move(m, device)) for t, x, m in self.endings]
        return replace(self, **moved, behaviour=self.behaviour.to(device), endings=endings)


def by_sample(values: Tensor) -> Tensor:
    """Turn `[time, groups, sims]` into `[groups, samples]`."""
    return values.transpose(0, 1).flatten(1)


def join_memories(memories: list[Memory], like: Memory) -> Memory:
    """Join the memories before several steps, with zeros for a blank one."""
    if like is None:
        return None
    return torch.cat([torch.zeros_like(like) if one is None else one for one in memories], dim=1)


@torch.no_grad()
def collect(
    env: VecEnv,
    policy: Acting,
    horizon: int,
    generator: torch.Generator,
    memory: Memory = None,
    whole_episodes: bool = False,
) -> Rollout:
    """Run the policy for `horizon` steps, from wherever the simulations are.

    With `whole_episodes`, every simulation starts afresh and plays one episode instead, padded to
    the longest and, if the policy has memory, to a multiple of `horizon`.
    """
    if whole_episodes:
        env.restart()
        memory = None
    observation, over = env.observe(), np.False_
    taken: list[tuple[nests.Nest, Tensor, Distribution, Memory]] = []
    outcomes, endings, episodes = [], [], []

    def finished() -> bool:
        if whole_episodes:
            return bool(np.all(over)) and (memory is None or len(taken) % horizon == 0)
        return len(taken) == horizon

    while not finished():
        with torch.inference_mode():  # a step is many small operations, whose overhead this cuts
            behaviour, after = policy(observation, memory)
            action = behaviour.sample(generator)
            step = env.step(action)
        if step.final_observation is not None:
            endings.append((len(taken), step.final_observation, nests.each(torch.clone, after)))
        taken.append((observation, action, behaviour, memory))
        flags = step.terminated, step.truncated, step.restarted, step.valid & ~over
        outcomes.append((step.reward.astype(np.float32), *flags))
        episodes += [episode for episode in step.episodes if flags[-1][episode.group, episode.sim]]
        over = over | (step.restarted & whole_episodes)
        observation = step.observation
        memory = forget(after, torch.from_numpy(step.restarted), env.graph)
        if len(taken) > max(horizon, LONGEST_EPISODE):
            raise Error("An episode goes on and on. Give it a limit with --task.length.")
    if step.final_observation is None:
        endings.append((len(taken) - 1, observation, memory))
    observations, actions, behaviours, memories = map(list, zip(*taken, strict=True))
    reward, terminated, truncated, restarted, valid = (
        torch.from_numpy(np.stack(column)) for column in zip(*outcomes, strict=True)
    )
    return Rollout(
        nests.concatenate(observations),
        torch.cat(actions, dim=1),
        behaviour.concatenate(behaviours),
        *(reward, terminated, truncated, restarted),
        endings,
        valid=None if valid.all() else valid,
        memory=join_memories(memories, memory),
        last_memory=memory,
        episodes=episodes,
    )
