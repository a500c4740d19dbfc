"""The one loop in which an actor drives simulations: for training, evaluation and video alike."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.vec_env import LONGEST_EPISODE, Episode, Step, VecEnv
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Acted, HiddenState, reset_hidden
from gnnpolicy.models.distributions import Distribution
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.storage import Rollout, concatenate, join_memories

Acting = Callable[..., Acted]
"""An actor, or a function that stands for one."""
_ENDLESS = f"An episode has not ended in {LONGEST_EPISODE:,} steps. Limit it with --task.length."


class Transition(NamedTuple):
    """One control step of every simulation."""

    observation: Any
    memory: HiddenState
    behaviour: Distribution
    action: Tensor
    step: Step
    final_memory: HiddenState
    """After the step, as `next_memory` is after the resets too."""
    next_memory: HiddenState


def act(
    env: VecEnv, actor: Acting, generator: torch.Generator | None = None, memory: HiddenState = None
) -> Iterator[Transition]:
    """Step for as long as the caller asks, with sampled actions or, without a generator, modes."""
    observation = env.observe()
    while True:
        with torch.inference_mode():  # a step is many small operations, whose overhead this cuts
            behaviour, final = actor(observation, env.graph, memory)
            action = behaviour.sample(generator) if generator else behaviour.mode
            step = env.step(action)
        after = reset_hidden(final, torch.from_numpy(step.restarted), env.graph)
        yield Transition(observation, memory, behaviour, action, step, final, after)
        observation, memory = step.observation, after


@torch_threads(1)
def first_episodes(actor: Acting, env: VecEnv, generator: torch.Generator | None) -> list[Episode]:
    """Return each simulation's first episode, by body. Later ones would favour the short."""
    first: dict[tuple[int, int], Episode] = {}
    for now in islice(act(env, actor, generator), LONGEST_EPISODE):
        for episode in now.step.episodes:
            first.setdefault((episode.group, episode.sim), episode)
        if len(first) == now.step.reward.size:
            return [first[key] for key in sorted(first)]
    raise Error(_ENDLESS)


def collect(
    env: VecEnv,
    actor: Acting,
    horizon: int,
    generator: torch.Generator,
    memory: HiddenState = None,
    whole_episodes: bool = False,
) -> Rollout:
    """Run the actor for `horizon` steps, from wherever the simulations are.

    With `whole_episodes`, every simulation starts afresh and plays one episode instead, padded to
    the longest and, if the actor has memory, to a multiple of `horizon`.
    """
    if not whole_episodes:
        taken = list(islice(act(env, actor, generator, memory), horizon))
        return _rollout(taken, [now.step.valid for now in taken])
    env.restart()
    taken, valid, over = [], [], np.False_
    for now in islice(act(env, actor, generator), LONGEST_EPISODE):
        taken.append(now)
        valid.append(now.step.valid & ~over)
        over = over | now.step.restarted
        if np.all(over) and (now.next_memory is None or len(taken) % horizon == 0):
            return _rollout(taken, valid)
    raise Error(_ENDLESS)


def _rollout(taken: list[Transition], valid: list[np.ndarray]) -> Rollout:
    steps, last = [now.step for now in taken], taken[-1]
    endings = [
        (t, now.step.final_observation, now.final_memory)
        for t, now in enumerate(taken)
        if now.step.final_observation is not None
    ]
    if last.step.final_observation is None:
        endings.append((len(taken) - 1, last.step.observation, last.next_memory))
    real = torch.from_numpy(np.stack(valid))
    return Rollout(
        concatenate([now.observation for now in taken]),
        concatenate([now.action for now in taken]),
        last.behaviour.concatenate([now.behaviour for now in taken]),
        reward=torch.from_numpy(np.stack([step.reward for step in steps])).float(),
        terminated=torch.from_numpy(np.stack([step.terminated for step in steps])),
        truncated=torch.from_numpy(np.stack([step.truncated for step in steps])),
        restarted=torch.from_numpy(np.stack([step.restarted for step in steps])),
        endings=endings,
        valid=None if real.all() else real,
        memory=join_memories([now.memory for now in taken], last.next_memory),
        last_memory=last.next_memory,
        episodes=[e for t, s in enumerate(steps) for e in s.episodes if valid[t][e.group, e.sim]],
    )
