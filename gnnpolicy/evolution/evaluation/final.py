"""The final of a search by trials: whole episodes with mean actions, at two timesteps."""

from typing import NamedTuple

import numpy as np

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.evolution.evaluation.fitness import FinalistResult, trial_result
from gnnpolicy.evolution.evaluation.timestep import depends_on_timestep
from gnnpolicy.evolution.evaluation.trial_env import TrialEnv, at_half_timestep
from gnnpolicy.evolution.selection.schedule import FINALISTS
from gnnpolicy.models.base import Actor
from gnnpolicy.rl.acting import first_episodes
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.training.evaluation import body_row

TIMESTEP = "its score depends on the timestep"
_FINAL_SHARE = 0.04  # of the search's steps
_MAX_EPISODES = 4
_TOLERATED_LOSS = 0.1  # of the return, at half the timestep
_STANDARD_ERRORS = 3
_MIN_BODY_LENGTHS = 5  # a body that has not travelled has exploited nothing


class FinalPlan(NamedTuple):
    """Each of the best bodies plays so many episodes at each of two timesteps."""

    bodies: int
    episodes: int
    steps: int
    """In all. They are charged in full, even if a body falls."""


def plan_final(steps: int, episode_length: int, population: int) -> FinalPlan:
    """Return the final that a search of so many steps affords."""
    steps_per_pair = 2 * episode_length  # an episode at each timestep
    pairs = max(1, int(_FINAL_SHARE * steps / steps_per_pair))
    bodies = min(FINALISTS, population, max(1, pairs // 2))
    episodes = min(_MAX_EPISODES, pairs // bodies)
    return FinalPlan(bodies, episodes, steps_per_pair * bodies * episodes)


def play_finalist(actor: Actor, task: TensorTask, episodes: int, config: Config) -> FinalistResult:
    """Play a finalist's episodes at both timesteps, without randomisation."""
    config = nominal(config)
    rows = []
    for version in (task, at_half_timestep(task)):
        env = TrialEnv([version], episodes, [config.seed, 1], 1, config)
        rows.append(body_row(version, first_episodes(actor, env, None)))
        [stats] = env.rollout_stats()
        if reason := stats.invalid_reason():
            return FinalistResult({}, reason)
    usual, finer = rows

    noise = _STANDARD_ERRORS * np.hypot(usual["return_std"], finer["return_std"]) / episodes**0.5
    travelled = abs(usual["distance"]) > _MIN_BODY_LENGTHS * task.body.size
    can_be_judged = episodes > 1 and travelled
    exploits_timestep = can_be_judged and depends_on_timestep(
        usual["return_mean"], finer["return_mean"], _TOLERATED_LOSS, noise
    )
    row = finer if exploits_timestep else usual
    measures = {key: row[key] for key in ("return_mean", "length", "distance")}
    result = trial_result(measures | {"mean_speed": row["speed"]}, task)
    return FinalistResult(result, TIMESTEP if exploits_timestep else None)
