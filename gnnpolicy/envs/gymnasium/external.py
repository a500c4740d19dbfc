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
        wrapped = [
            partial(TimeLimit, env, length) if length else partial(_same, env) for env in envs
        ]
        return SyncVectorEnv(wrapped, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)


def _same(env: Any) -> Any:
    return env


def as_observation(
    observation_space: gymnasium.Space[Any],
    action_space: gymnasium.Space[Any],
    seen: Any,
    mask: Any,
) -> Any:
    """Return what a network reads, from a batch of observations and of masks, if any."""
    observation = {"seen": spaces.as_tensors(seen)}
    flat = spaces.flatten(observation_space, observation["seen"])
    if not flat.isfinite().all():
        raise Error("The environment gave an observation that is not finite. Correct it there.")
    if spaces.choices(action_space):
        mask = seen.get(MASK) if mask is None and isinstance(seen, dict) else mask
        observation["legal"] = spaces.legal_options(action_space, mask, flat.shape[1])
    return observation


class GymVecEnv:
    """Copies of one environment. They cannot be stored, so a resumed run starts new episodes."""

    def __init__(self, environment: Environment, sims: int, seed: int, length: int = 0) -> None:
        self.envs = envs = environment.open(sims, length)
        self.sims, self.graph, self._seed, self._steps = envs.num_envs, GraphBatch(), seed, 0
        self.observation_space = spaces.rebuild(spaces.describe(envs.single_observation_space))
        self.action_space = envs.single_action_space
        self._options = sum(spaces.choices(self.action_space))
        mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode == AutoresetMode.DISABLED:
            raise Error("The vector environment must reset itself. Use NEXT_STEP or SAME_STEP.")
        self._spends_a_step = mode == AutoresetMode.NEXT_STEP
        self.restart(seed)

    def restart(self, seed: int | None = None) -> None:
        """Begin a new episode everywhere."""
        seen, info = self.envs.reset(seed=seed)
        self._resetting = np.zeros(self.sims, dtype=bool)
        self._returns, self._lengths = np.zeros(self.sims), np.zeros(self.sims, dtype=int)
        self._observation = self._read(seen, self._masks(info), self._resetting)

    def observe(self) -> Any:
        return self._observation

    def step(self, action: Tensor) -> Step:
        """Apply `[actions, sims]`."""
        actions = spaces.as_actions(self.action_space, action)
        seen, reward, terminated, truncated, info = self.envs.step(actions)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        valid, ended, final, masks = (
            ~self._resetting,
            terminated | truncated,
            None,
            self._masks(info),
        )
        self._steps += 1
        self._returns += reward * valid
        self._lengths += valid
        sims = np.flatnonzero(ended).tolist()
        episodes = [Episode(0, s, float(self._returns[s]), int(self._lengths[s])) for s in sims]
        self._returns[ended] = self._lengths[ended] = 0
        if self._spends_a_step:
            restarted, self._resetting = self._resetting, ended
        else:
            restarted = ended
            if (truncated & ~terminated).any():
                final = self._before_resets(seen, masks, info, ended)
        self._observation = self._read(seen, masks, self._resetting)
        flags = terminated[None], truncated[None], restarted[None], valid[None]
        return Step(self._observation, np.array(reward, float)[None], *flags, final, episodes)

    def _masks(self, info: dict[str, Any]) -> np.ndarray | None:
        """Return the masks that the infos hold. Where one holds none, all is legal."""
        if MASK not in info or not self._options:
            return None
        given = info.get(f"_{MASK}", np.ones(self.sims, dtype=bool))
        rows = [
            np.hstack(mask) if has and isinstance(mask, tuple) else mask
            for mask, has in zip(info[MASK], given, strict=True)
        ]
        width = np.shape(rows[int(np.argmax(given))])
        return np.array([r if has else np.ones(width) for r, has in zip(rows, given, strict=True)])

    def _read(self, seen: Any, masks: np.ndarray | None, over: np.ndarray) -> Any:
        observation = as_observation(self.observation_space, self.action_space, seen, masks)
        if self._options:
            stuck = ~observation["legal"].any(-1).all(0).numpy()
            if (stuck & ~over).any():
                raise Error("An action mask allows nothing. End the episode there, or allow one.")
            if stuck.any():  # that action will be ignored
                anything = spaces.legal_options(self.action_space, None, 1)
                observation["legal"][:, stuck] = anything
        return observation

    def _before_resets(
        self, seen: Any, masks: np.ndarray | None, info: dict[str, Any], ended: np.ndarray
    ) -> Any:
        space = self.envs.single_observation_space
        each = zip(
            iterate(self.envs.observation_space, seen), info["final_obs"], ended, strict=True
        )
        lasts = [last if over else now for now, last, over in each]
        batch = spaces.stack(space, lasts)
        last_masks = self._masks(info.get("final_info", {}))
        if masks is not None:
            masks = np.where(ended[:, None], 1 if last_masks is None else last_masks, masks)
        return self._read(batch, masks, ended)

    def under_way(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(self._returns, self._lengths)]

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        self.restart(self._seed + self._steps * self.sims)
