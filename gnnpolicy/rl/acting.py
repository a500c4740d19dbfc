"""The one loop in which an actor drives simulations: for training, evaluation and video alike."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.vec_env import LONGEST_EPISODE, Episode, Step, Steppable
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Acted, HiddenState, reset_hidden
from gnnpolicy.models.distributions import Distribution
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.storage import Ending, Observation, Rollout, concatenate, join_hidden_states

Acting = Callable[..., Acted]
"""An actor, or a function that stands for one: `(observation, graph, hidden_state)`."""
_ENDLESS = f"An episode has not ended in {LONGEST_EPISODE:,} steps. Limit it with --task.length."


class Transition(NamedTuple):
    """One control step of every simulation."""

    observation: Observation
    hidden_state: HiddenState
    """Before the step."""
    behaviour: Distribution
    action: Tensor
    step: Step
    final_hidden_state: HiddenState
    """After the step, and before the resets."""
    next_hidden_state: HiddenState
    """After the resets too."""


def act(
    env: Steppable,
    actor: Acting,
    generator: torch.Generator | None = None,
    hidden_state: HiddenState = None,
) -> Iterator[Transition]:
    """Step for as long as the caller asks, with sampled actions or, without a generator, modes."""
    observation = env.observe()
    while True:
        with torch.inference_mode():  # a step is many small operations, whose overhead this cuts
            behaviour, final_state = actor(observation, env.graph, hidden_state)
            action = behaviour.sample(generator) if generator else behaviour.mode
            step = env.step(action)
        next_state = final_state
        if final_state is not None and step.restarted.any():
            reset_mask = step.reset_mask
            if reset_mask is None:
                reset_mask = torch.from_numpy(step.restarted)
            next_state = reset_hidden(final_state, reset_mask, env.graph)
        yield Transition(
            observation, hidden_state, behaviour, action, step, final_state, next_state
        )
        observation = step.observation
        hidden_state = next_state


@torch_threads(1)
def first_episodes(
    actor: Acting, env: Steppable, generator: torch.Generator | None
) -> list[Episode]:
    """Return each simulation's first episode, by body. Later ones would favour the short."""
    episodes: dict[tuple[int, int], Episode] = {}
    for transition in islice(act(env, actor, generator), LONGEST_EPISODE):
        for episode in transition.step.episodes:
            episodes.setdefault((episode.group, episode.sim), episode)
        if len(episodes) == transition.step.reward.size:
            return [episodes[key] for key in sorted(episodes)]
    raise Error(_ENDLESS)


def collect(
    env: Steppable,
    actor: Acting,
    horizon: int,
    generator: torch.Generator,
    hidden_state: HiddenState = None,
    whole_episodes: bool = False,
) -> Rollout:
    """Run the actor for `horizon` steps, from wherever the simulations are.

    With `whole_episodes`, every simulation starts afresh and plays one episode instead, padded to
    the longest and, if the actor has a hidden state, to a multiple of `horizon`.
    """
    if whole_episodes:
        return _collect_episodes(env, actor, horizon, generator)
    transitions = list(islice(act(env, actor, generator, hidden_state), horizon))
    return _rollout(transitions, [transition.step.valid for transition in transitions])


def _collect_episodes(
    env: Steppable, actor: Acting, bptt_length: int, generator: torch.Generator
) -> Rollout:
    """Play one episode in each simulation. The steps after its end are padding."""
    env.restart()
    transitions = []
    valid = []
    finished: np.ndarray = np.array(False)
    for transition in islice(act(env, actor, generator), LONGEST_EPISODE):
        transitions.append(transition)
        valid.append(transition.step.valid & ~finished)
        finished = finished | transition.step.restarted
        fills_chunks = transition.next_hidden_state is None or len(transitions) % bptt_length == 0
        if finished.all() and fills_chunks:
            return _rollout(transitions, valid)
    raise Error(_ENDLESS)


def _rollout(transitions: list[Transition], valid_by_step: list[np.ndarray]) -> Rollout:
    """Stack transitions. Each has a mask `[groups, sims]` that is False for padding."""
    steps = [transition.step for transition in transitions]
    hidden_states = [transition.hidden_state for transition in transitions]
    last = transitions[-1]
    valid = _stack(valid_by_step)
    episodes = [
        episode
        for step, step_valid in zip(steps, valid_by_step, strict=True)
        for episode in step.episodes
        if step_valid[episode.group, episode.sim]
    ]
    return Rollout(
        observation=concatenate([transition.observation for transition in transitions]),
        action=concatenate([transition.action for transition in transitions]),
        behaviour=last.behaviour.concatenate([transition.behaviour for transition in transitions]),
        reward=_stack([step.reward for step in steps]).float(),
        terminated=_stack([step.terminated for step in steps]),
        truncated=_stack([step.truncated for step in steps]),
        restarted=_stack([step.restarted for step in steps]),
        endings=_endings(transitions),
        valid=None if valid.all() else valid,
        hidden_state=join_hidden_states(hidden_states, like=last.next_hidden_state),
        last_hidden_state=last.next_hidden_state,
        episodes=episodes,
    )


def _endings(transitions: list[Transition]) -> list[Ending]:
    """Return what the last step led to, and each final observation that the environment gave."""
    endings = [
        Ending(index, transition.step.final_observation, transition.final_hidden_state)
        for index, transition in enumerate(transitions)
        if transition.step.final_observation is not None
    ]
    last = transitions[-1]
    if last.step.final_observation is None:
        next_state = last.next_hidden_state
        endings.append(Ending(len(transitions) - 1, last.step.observation, next_state, False))
    return endings


def _stack(arrays: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))
