"""`learner.keep_start`: a fine-tuned run ends with its first weights, if they still do better."""

import copy
import logging
import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.models.base import Actor
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.rl.acting import first_episodes
from gnnpolicy.tasks.task import TensorTask

KEY = "start_actor"
"""In a checkpoint."""
TRAINED_KEY = "trained_actor"
"""In the checkpoint of a run that has ended: the trained weights, from which it resumes."""
_FEWEST_EPISODES = 64
_MOST_EPISODES = 512
_STEPS_PER_EPISODE = 10_000  # of training: a longer run can afford a closer comparison
log = logging.getLogger("gnnpolicy")


def keep_better(
    actor: Actor,
    start_weights: Mapping[str, Tensor],
    tasks: Sequence[TensorTask],
    config: Config,
    threads: int,
) -> dict[str, float]:
    """Put the first weights back into `actor` unless it beats them, and return both scores.

    Both play with mean actions, from the same seed, under the randomisation of training.
    """
    start_actor = copy.deepcopy(actor)
    start_actor.load_state_dict(start_weights)
    start_score = _mean_return(start_actor, tasks, config, threads)
    trained_score = _mean_return(actor, tasks, config, threads)
    if not trained_score >= start_score:
        actor.load_state_dict(start_weights)
        log.warning(
            "The trained weights score %.1f and the first ones %.1f, so the run keeps the first. "
            "Train for longer with --resume and more --steps.",
            trained_score,
            start_score,
        )
    return {"final/start": start_score, "final/trained": trained_score}


def _mean_return(actor: Actor, tasks: Sequence[TensorTask], config: Config, threads: int) -> float:
    episodes = min(max(config.steps / _STEPS_PER_EPISODE, _FEWEST_EPISODES), _MOST_EPISODES)
    sims = math.ceil(episodes / len(tasks))
    env = env_for(tasks, config, sims, (config.seed, 1), threads)
    return fmean(episode.total for episode in first_episodes(actor, env, None))
