"""`evaluate`: score a policy on bodies."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from gnnpolicy.config import settings
from gnnpolicy.config.field import Table
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.gymnasium.external import Environment, GymVecEnv
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.errors import Error, listed
from gnnpolicy.games.openspiel import Game
from gnnpolicy.games.scoring import against_random, nash_conv
from gnnpolicy.models.base import Sides
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.processors import core_count, torch_threads
from gnnpolicy.rl.acting import first_episodes
from gnnpolicy.robots.loading import BodySource, expand
from gnnpolicy.runs.opening import as_policy
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import PolicySource
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.tasks.plausibility import implausible_settings
from gnnpolicy.tasks.task import SUCCESSES, TensorTask
from gnnpolicy.tasks.user.rewards import Rewards, UserRewards, as_tuple, term_names, user_rewards
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.training.agility.trial import agility_trial
from gnnpolicy.training.environments import find_environment, stored_environment
from gnnpolicy.training.walking_trial import trial_and_joints

Subject = TensorTask | Environment | Game

_MOST_SIMS = 50
_LOADED_AHEAD = 20
_MOST_AGILITY_TRIALS = 20  # unless the caller asks for them
log = logging.getLogger("gnnpolicy")


def evaluate(
    policy: PolicySource,
    bodies: BodySource | Iterable[BodySource] | Callable[[], Any] | None = None,
    *,
    task: TaskChoice = None,
    rewards: Rewards = (),
    episodes: int = 10,
    stochastic: bool = False,
    seed: int = 0,
    agility: bool | None = None,
    config: settings.ConfigSource = None,
) -> list[dict[str, Any]]:
    """Run whole episodes, and return a row for each body.

    Args:
        policy: a policy, a run, a run's folder or a shipped policy's name.
        bodies: one body or many, or an environment. By default, what it was trained on.
        task: by default a named body's own, else the run's if it fits, else a general one.
        rewards: your own terms, as for `train`. Without them, the return is the task's alone.
        episodes: per body.
        stochastic: sample actions as in training, instead of taking their mean.
        seed: of the starting states and the samples.
        agility: whether a limb policy takes the agility trial. By default, on up to 20 bodies.
        config: a TOML path or a nested dict of `body`, `task` and `threads` settings, in place
            of the run's. Randomisation is off unless it is given here.

    Returns:
        A dict for each body, which `eval --json` lists under `results`. An environment's ends at
        `length`. A game has one for each player, with `nash_conv` if it is small.

        - `body`, `task`, `returns`, `return_mean`, `return_std`, and the mean `length` in steps.
        - The mean `distance` ahead and `sideways`, in m, and `speed`, in m/s.
        - The number of episodes that `fell` or `diverged`.
        - For `reach`, `misses`: each episode's last distance from the target, in m.
        - For a task with `success`: `successes` and `success_rate`.
        - For a walking policy, `trial`, with `walks`, `follows`, the `ground` and `commands`. Each
          of those has `command`, `asked`, `measured`, `fell`, `clearance`, `slip`, `torque`,
          `torque_limit` and `cost_of_transport`.
        - The agility trial adds to `trial`: `top_speed` in units of `speed_unit` m/s,
          `shoves_of_16`, `changes_of_4`, `faults_of_5`, `stairs_of_3`, what `failed`, and the
          `payload`, `latency` and `sighted` that it was played with.
        - With it come `joints`, each with `name`, `peak_torque`, `rms_torque`, `peak_speed`,
          `torque_limit` and `speed_limit`.
    """
    episodes = settings.number("episodes", episodes, int, 1, 100_000)
    seed = settings.number("seed", seed, int, 0, 2**32 - 1)
    policy = as_policy(policy)
    given = settings.read(config)
    task_type = from_caller(task or given.get("task.name"))
    sources = [] if bodies is None else expand(bodies)
    policy = with_settings(policy, given, bool(sources))
    terms = _terms(policy, as_tuple(rewards), given)
    subjects = subjects_of(policy, sources, task_type, terms)
    # A few are loaded first, so that a mistake shows at once. Many would fill the memory.
    subjects = chain(list(islice(subjects, _LOADED_AHEAD)), subjects)
    threads = policy.config.threads or core_count()
    has_few_bodies = len(sources or policy.bodies) <= _MOST_AGILITY_TRIALS
    rows = []
    for subject in subjects:
        if isinstance(subject, TensorTask) and given:
            for warning in implausible_settings(subject, policy.config.body.dt):
                log.warning("%s", warning)
        rows += score(policy, subject, episodes, seed, threads, stochastic, randomised=True)
        if isinstance(subject, Walk) and subject.has_trial:
            trial, joints = trial_and_joints(policy, subject, seed, other_falls=rows[-1]["fell"])
            if has_few_bodies if agility is None else agility:
                trial |= agility_trial(policy, subject, threads)
            rows[-1] |= {"trial": trial, "joints": joints}
    if agility is None and not has_few_bodies and any("trial" in row for row in rows):
        log.info(
            "With over %d bodies the agility trial is left out. Add --agility to play it.",
            _MOST_AGILITY_TRIALS,
        )
    return rows


def _terms(policy: Policy, rewards: Sequence[Any], given: dict[str, Any]) -> UserRewards:
    """Return the caller's terms, and say which of the run's are not among them."""
    config = policy.config.task
    names = term_names(rewards)
    missing = [name for name in policy.model_spec.rewards if name not in names]
    if missing:
        log.info(
            "The returns leave out your own %s. To count that too, add --reward file.py:%s.",
            listed(missing),
            missing[0],
        )
    if isinstance(config.own_weights, Table) and "task.own_weights" not in given:
        weights = {name: weight for name, weight in config.own_weights.items() if name in names}
        config = replace(config, own_weights=Table(weights))
    return user_rewards(rewards, config)


def subjects_of(
    policy: Policy,
    sources: Sequence[Any],
    task: type[TensorTask] | None,
    terms: UserRewards | None = None,
) -> Iterator[Subject]:
    """Yield what to score a policy on: the sources, or without any, what it was trained on."""
    name = policy.model_spec.environment
    if name:
        if task or terms:
            flag = "--task" if task else "--reward"
            raise Error(f"{name} is an environment with its own reward. Leave {flag} out.")
        for source in sources or [None]:
            yield stored_environment(name, source)
        return
    for source in sources or policy.bodies:
        if environment := find_environment(source):
            raise Error(
                f"This policy drives robots, and {environment.name} is a plain environment."
            )
        subject = policy.task_on(source, task)
        subject.user_rewards = terms or {}
        yield subject


def with_settings(policy: Policy, given: dict[str, Any], has_bodies: bool) -> Policy:
    """Return the policy with the caller's settings, and no randomisation but what those ask for."""
    given = settings.without_auto(given)
    stored = settings.of(policy.config)
    for key in sorted(key for key in given if given[key] != stored[key]):
        if not key.startswith(("body.", "task.", "threads")):
            raise Error(
                f"{key} has no effect on a trained policy. Give body and task settings only."
            )
        if key.startswith("body.") and key not in ("body.dt", "body.imu") and not has_bodies:
            raise Error(f"{key} says how a robot file is read, so name the file as well.")
    config = settings.apply(replace(nominal(policy.config), threads=0), given)
    return policy.with_config(config)


@torch.no_grad()
@torch_threads(1)
def score(
    policy: Policy,
    subject: Subject,
    episodes: int,
    seed: int,
    threads: int,
    stochastic: bool = False,
    randomised: bool = False,
) -> list[dict[str, Any]]:
    """Return the row of `evaluate` for a body or an environment, or those of a game's players."""
    generator = torch.Generator().manual_seed(seed)
    if isinstance(subject, Game):
        return _game_rows(policy, subject, episodes, generator, stochastic)
    sampler = generator if stochastic else None
    if isinstance(subject, TensorTask):
        config = policy.config if randomised else nominal(policy.config)
        env = env_for([subject], config, min(_MOST_SIMS, episodes), (seed, 0), threads)
        return [body_row(subject, _play_body(policy, env, episodes, sampler))]
    return [_row(subject.name, _play_environment(policy, subject, episodes, seed, sampler))]


def _play_body(
    policy: Policy, env: RobotEnv, episodes: int, sampler: torch.Generator | None
) -> list[Episode]:
    # One batch plays them all, since new ones would fragment the address space without end.
    played = first_episodes(policy.actor, env, sampler)
    while len(played) < episodes:
        env.restart()
        played += first_episodes(policy.actor, env, sampler)
    return played[:episodes]


def _play_environment(
    policy: Policy,
    environment: Environment,
    episodes: int,
    seed: int,
    sampler: torch.Generator | None,
) -> list[Episode]:
    played: list[Episode] = []
    while len(played) < episodes:
        sims = min(_MOST_SIMS, episodes - len(played))
        copies = GymVecEnv(environment, sims, seed + len(played), policy.config.task.length)
        with closing(copies.envs):
            _check_spaces(policy, environment.name, copies)
            played += first_episodes(policy.actor, copies, sampler)[:sims]
    return played


def _row(name: str, played: Sequence[Episode]) -> dict[str, Any]:
    returns = [episode.total for episode in played]
    return {
        "body": name,
        "task": "own",
        "returns": returns,
        "return_mean": float(np.mean(returns)),
        "return_std": float(np.std(returns)),
        "length": float(np.mean([episode.length for episode in played])),
        "distance": 0.0,
    }


def body_row(task: TensorTask, played: Sequence[Episode]) -> dict[str, Any]:
    """Return the row of `evaluate` that a body's episodes give."""
    lengths = np.array([episode.length for episode in played])
    displacement = np.array([episode.shift for episode in played])  # [episodes, 3], in the world
    ahead, sideways, _ = (displacement @ task.body.home.frame).T
    motion = {
        "task": task.name,
        "distance": float(ahead.mean()),
        "sideways": float(np.abs(sideways).mean()),
        "speed": float(ahead.sum() / (lengths.sum() * task.dt)),
        "fell": int((lengths < task.length).sum()),
        "diverged": sum(bool(episode.diverged) for episode in played),
    }
    measures = {name: [episode.measures[name] for episode in played] for name in played[0].measures}
    if SUCCESSES in measures:
        # An episode that its success has ended is no fall.
        motion["fell"] = int(((lengths < task.length) & ~np.array(measures[SUCCESSES], bool)).sum())
        motion["success_rate"] = float(np.mean(measures[SUCCESSES]))
    return _row(task.body.name, played) | motion | measures


def _check_spaces(policy: Policy, name: str, owner: GymVecEnv | Game) -> None:
    """Refuse an environment or a game whose spaces are not those that the policy was made for."""
    trained = policy.model_spec
    offered = replace(
        trained,
        observation_space=spaces.describe(owner.observation_space),
        action_space=spaces.describe(owner.action_space),
        players=owner.players if isinstance(owner, Game) else 0,
    )
    if not trained.has_spaces_of(offered):
        raise Error(f"{name} has other spaces than {trained.environment}. Train a policy on it.")


def _game_rows(
    policy: Policy, game: Game, episodes: int, generator: torch.Generator, stochastic: bool
) -> list[dict[str, Any]]:
    """Score each player against opponents that move at random, and all of them together."""
    _check_spaces(policy, game.name, game)
    assert isinstance(policy.actor, Sides)
    exploitability = nash_conv(game, policy.actor)
    rows = []
    for player in range(game.players):
        played = against_random(game, policy.actor, player, episodes, generator, stochastic)
        row = _row(f"{game.name}, player {player}", played)
        rows.append(row if exploitability is None else row | {"nash_conv": exploitability})
    return rows
