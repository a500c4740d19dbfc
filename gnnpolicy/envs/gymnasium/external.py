"""Other people's Gymnasium environments, stepped as our own robots are."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import TimeLimit
from numpy.typing import ArrayLike
from torch import Tensor

from gnnpolicy.config import usercode
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.vec_env import Episode, Step
from gnnpolicy.errors import Error

MASK = "action_mask"


@dataclass(frozen=True)
class Environment:
    """A way to make an environment."""

    name: str
    source: Any
    """A registered one's `EnvSpec`, or the caller's factory."""

    def open(self, sims: int, length: int) -> VectorEnv[Any, Any, Any]:
        """Return `sims` copies, or the factory's own vector. A `length` limits episodes."""
        make = usercode.find(self.source)
        if isinstance(make, EnvSpec):
            make = partial(gymnasium.make, make, max_episode_steps=-1 if length else None)
        try:
            first = make()
        except (gymnasium.error.Error, ImportError) as error:
            raise Error(f"Gymnasium cannot make {self.name}: {error}") from error
        if isinstance(first, VectorEnv):
            if length:
                raise Error("task.length cannot limit a vector environment. Give it a TimeLimit.")
            return first
        if not isinstance(first, gymnasium.Env):
            raise Error(f"{self.name} must return a Gymnasium Env, not {type(first).__name__}.")
        envs = [first, *(make() for _ in range(sims - 1))]
        makers = [partial(_time_limited, env, length) for env in envs]
        return SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)


def _time_limited(env: gymnasium.Env[Any, Any], length: int) -> gymnasium.Env[Any, Any]:
    return TimeLimit(env, length) if length else env


def as_observation(
    observation_space: gymnasium.Space[Any],
    action_space: gymnasium.Space[Any],
    batch: spaces.Nest,
    masks: ArrayLike | None,
) -> dict[str, spaces.Nest]:
    """Return what a network reads, from a batch of observations and of action masks, if any.

    "seen" holds the batch as tensors. With discrete actions, "legal" is `[parts, sims, options]`.
    """
    observation = {"seen": spaces.as_tensors(batch)}
    flat = spaces.flatten(observation_space, observation["seen"])
    if not flat.isfinite().all():
        raise Error("The environment gave an observation that is not finite. Correct it there.")
    if spaces.choices(action_space):
        if masks is None and isinstance(batch, dict):
            masks = batch.get(MASK)
        observation["legal"] = spaces.legal_options(action_space, masks, sims=flat.shape[1])
    return observation


class GymVecEnv:
    """Copies of one environment. They cannot be stored, so a resumed run starts new episodes.

    In Gymnasium's mode SAME_STEP, the step that ends an episode returns the first observation of
    the next, and the last one is in its info. In NEXT_STEP the following step only resets: its
    action is ignored, and it is marked as not valid.
    """

    def __init__(self, environment: Environment, sims: int, seed: int, length: int = 0) -> None:
        self.envs = environment.open(sims, length)
        self.sims = self.envs.num_envs
        self.graph = GraphBatch()
        self.observation_space = spaces.rebuild(spaces.describe(self.envs.single_observation_space))
        self.action_space = self.envs.single_action_space
        self._is_discrete = bool(spaces.choices(self.action_space))
        self._seed = seed
        self._steps = 0
        mode = AutoresetMode(self.envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode == AutoresetMode.DISABLED:
            raise Error("The vector environment must reset itself. Use NEXT_STEP or SAME_STEP.")
        self._resets_in_next_step = mode == AutoresetMode.NEXT_STEP
        self.restart(seed)

    def restart(self, seed: int | None = None) -> None:
        """Begin a new episode everywhere."""
        batch, info = self.envs.reset(seed=seed)
        self._awaiting_reset = np.zeros(self.sims, dtype=bool)
        self._returns = np.zeros(self.sims)
        self._lengths = np.zeros(self.sims, dtype=int)
        self._observation = self._read(batch, self._masks(info), self._awaiting_reset)

    def observe(self) -> dict[str, spaces.Nest]:
        return self._observation

    def step(self, action: Tensor) -> Step:
        """Apply `[actions, sims]`."""
        actions = spaces.as_actions(self.action_space, action)
        batch, reward, terminated, truncated, info = self.envs.step(actions)
        self._steps += 1
        reward = np.array(reward, float)
        terminated = np.array(terminated, bool)
        truncated = np.array(truncated, bool)
        done = terminated | truncated
        valid = ~self._awaiting_reset
        masks = self._masks(info)
        episodes = self._count_step(reward, valid, done)
        final_observation = None
        if self._resets_in_next_step:
            restarted = self._awaiting_reset
            self._awaiting_reset = done
        else:
            restarted = done
            if (truncated & ~terminated).any():  # only a time limit needs the last state's value
                final_observation = self._before_resets(batch, masks, info, done)
        self._observation = self._read(batch, masks, self._awaiting_reset)
        return Step(
            self._observation,
            reward[None],  # all simulations are one group
            terminated[None],
            truncated[None],
            restarted[None],
            valid[None],
            final_observation,
            episodes,
        )

    def _count_step(self, reward: np.ndarray, valid: np.ndarray, done: np.ndarray) -> list[Episode]:
        """Add a step to the episodes under way, and return those that it ends."""
        self._returns += reward * valid
        self._lengths += valid
        episodes = [
            Episode(0, sim, float(self._returns[sim]), int(self._lengths[sim]))
            for sim in np.flatnonzero(done).tolist()
        ]
        self._returns[done] = 0
        self._lengths[done] = 0
        return episodes

    def _masks(self, info: dict[str, Any]) -> np.ndarray | None:
        """Return the masks that the infos hold, `[sims, options]`. Without one, all is legal."""
        if MASK not in info or not self._is_discrete:
            return None
        # Under a key with an underscore, Gymnasium marks the simulations that gave a value.
        has_mask = info.get(f"_{MASK}", np.ones(self.sims, dtype=bool))
        masks = {}
        for sim in np.flatnonzero(has_mask).tolist():
            mask = info[MASK][sim]
            masks[sim] = np.hstack(mask) if isinstance(mask, tuple) else mask
        if not masks:
            return None
        all_legal = np.ones(np.shape(masks[min(masks)]))
        return np.array([masks.get(sim, all_legal) for sim in range(self.sims)])

    def _read(
        self, batch: spaces.Nest, masks: np.ndarray | None, done: np.ndarray
    ) -> dict[str, spaces.Nest]:
        """Return what a network reads. Only where an episode is `done` may no option be legal."""
        observation = as_observation(self.observation_space, self.action_space, batch, masks)
        if not self._is_discrete:
            return observation
        has_no_option = ~observation["legal"].any(-1).all(0).numpy()
        if (has_no_option & ~done).any():
            raise Error("An action mask allows nothing. End the episode there, or allow one.")
        if has_no_option.any():  # the softmax needs an option, though its action will be ignored
            all_legal = spaces.legal_options(self.action_space, None, sims=1)
            observation["legal"][:, has_no_option] = all_legal
        return observation

    def _before_resets(
        self, batch: spaces.Nest, masks: np.ndarray | None, info: dict[str, Any], done: np.ndarray
    ) -> dict[str, spaces.Nest]:
        """Return the observation in which each finished episode still has its last one."""
        observations = list(iterate(self.envs.observation_space, batch))
        for sim in np.flatnonzero(done):
            observations[sim] = info["final_obs"][sim]
        final_batch = spaces.stack(self.envs.single_observation_space, observations)
        final_masks = self._masks(info.get("final_info", {}))
        if masks is not None:
            masks = np.where(done[:, None], 1 if final_masks is None else final_masks, masks)
        return self._read(final_batch, masks, done)

    def under_way(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the returns and the lengths of the unfinished episodes, for the one group."""
        return [(self._returns, self._lengths)]

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        self.restart(self._seed + self._steps * self.sims)
