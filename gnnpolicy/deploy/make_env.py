"""`make_env`: our bodies and tasks as Gymnasium environments, for other libraries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch_geometric.data import Data

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.config.usercode import NO_CODE
from gnnpolicy.envs.joint_graph.features import LIMIT, GraphBatch
from gnnpolicy.envs.joint_graph.user_features import Features, find_features
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.errors import Error
from gnnpolicy.policies.kind import check_actuated
from gnnpolicy.policies.kinds import env_for, kind_of, sample_features, task_for
from gnnpolicy.processors import core_count, torch_threads
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.tasks.choice import WALK_RECIPES, TaskChoice, from_caller, settings_for_task
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.user.rewards import as_tuple


def make_env(
    body: BodySource,
    task: TaskChoice = None,
    *,
    num_envs: int | None = None,
    config: settings.ConfigSource = None,
    features: Features = (),
    drop_features: Sequence[str] = (),
) -> Any:
    """Return a Gymnasium `Env` or, with `num_envs`, a `VectorEnv` on batched physics.

    An observation is the node features, `[nodes, features]`. The
    attribute `graph` is a PyG `Data` with `edge_index`, `edge_type`, `node_type`, `action_node`,
    `node_descriptors` and `action_descriptors`, and `features` names the observation's columns.

    Args:
        body: a path, a name, a `Body` or an `MjSpec`.
        task: as for `train`.
        num_envs: simulations in a vector environment, which resets in the step that ends one.
        config: a TOML path or a nested dict, whose `body`, `task`, `sensors` and `threads` apply.
            With `network.kind` at `limbs`, the nodes are legs, and the task is `locomotion`'s.
        features: as for `train`.
        drop_features: built-in features to leave out.
    """
    return env_of(*_prepare(body, task, config, features, drop_features), num_envs)


def env_of(task: TensorTask, config: Config, num_envs: int | None) -> Any:
    """Return an environment with the features that `config.network` reads."""
    if num_envs is None:
        return BodyEnv(task, None, config)
    return BodyVectorEnv(task, None, config, settings.number("num_envs", num_envs, int, 1, 100_000))


def _prepare(
    body: BodySource,
    task: TaskChoice,
    config: settings.ConfigSource,
    features: Features = (),
    drop_features: Sequence[str] = (),
) -> tuple[TensorTask, Config]:
    given = settings.read(config)
    given |= settings.read({"network.drop_features": drop_features})
    task_type = from_caller(task or given.get("task.name"))
    chosen = _as_in_training(settings_for_task(task_type) | given)
    loaded = resolve(body, chosen.body)
    user_features = find_features(as_tuple(features))
    check_actuated(loaded)
    made = task_for(loaded, chosen, task_type)
    columns = tuple(sample_features(user_features, loaded, chosen.network))
    chosen = replace(chosen, network=replace(chosen.network, own_features=columns))
    kind_of(chosen.network).check_settings(chosen, NO_CODE)
    made.user_features = user_features
    return made, chosen


def _as_in_training(given: settings.Settings) -> Config:
    """Return the settings, with the body and the task that their kind of policy trains with."""
    kind = kind_of(settings.apply(Config(), given).network)
    if not kind.default_task:
        return settings.apply(Config(), given)
    recipe = WALK_RECIPES[settings.apply(Config(), kind.default_task | given).task.recipe]
    values = kind.defaults | kind.default_task | recipe.default_settings | kind.unseen
    return settings.apply(Config(), values | given)


class _Simulations:
    """What the two kinds of environment share."""

    def __init__(
        self,
        body: BodySource | TensorTask,
        task: TaskChoice,
        config: settings.ConfigSource,
        sims: int,
        render_mode: str | None,
    ) -> None:
        if render_mode is not None:
            raise Error(
                f"This environment draws nothing, so render_mode cannot be {render_mode!r}. "
                "Leave it out."
            )
        if not isinstance(body, TensorTask):
            body, config = _prepare(body, task, config)
        assert isinstance(config, Config)
        self.task = body
        self.config = config
        self.sims = sims
        kind = kind_of(config.network)
        self.features = tuple(kind.feature_names(config.network))
        self.graph = kind.structure(body)
        self.graph.features = self.features
        shape = (self.graph.num_nodes, len(self.features))
        self.observation_space = Box(-LIMIT, LIMIT, shape, np.float32)
        largest = kind.largest_action
        self.action_space = Box(-largest, largest, (kind.action_count(body.body),), np.float32)
        self._env: RobotEnv | None = None

    @torch_threads(1)
    def reset(self, rng: np.random.Generator, seeded: bool) -> np.ndarray:
        config = self.config
        if seeded or self._env is None:
            threads = config.threads or core_count()
            self._env = env_for([self.task], config, self.sims, rng.integers(2**62), threads)
        else:
            self._env.restart()
        return self.shown(self._env.observe())

    @torch_threads(1)
    def reset_some(self, mask: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Restart the simulations that `mask` marks, drawing from `rng` from now on if given."""
        if self._env is None:
            raise Error("The environment has not begun. Call reset() without a reset_mask first.")
        self._env.rng = rng or self._env.rng
        self._env.reset(np.flatnonzero(mask))
        return self.shown(self._env.observe())

    @torch_threads(1)
    def step(self, actions: Any) -> tuple[np.ndarray, ...]:
        """Return the observations, those before resets, rewards, terminations and time limits."""
        if self._env is None:
            raise Error("The environment has not begun. Call reset() before step().")
        array = np.asarray(actions, dtype=np.float32)
        shape = (self.sims, *self.action_space.shape)
        if array.shape != shape or not np.isfinite(array).all():
            raise Error(
                f"An action must be {shape[1]} finite numbers, not an array of {array.shape[1:]}."
            )
        step = self._env.step(torch.tensor(array.T), with_final=True)
        observation = self.shown(step.observation)
        last = observation if step.final_observation is None else self.shown(step.final_observation)
        # Our learner also sees a time limit where a goal changes. Gymnasium's ends the episode.
        return (
            observation,
            last,
            step.reward[0],
            step.terminated[0],
            (step.truncated & step.restarted)[0],
        )

    def shown(self, observation: torch.Tensor) -> np.ndarray:
        sensed = observation[..., : len(self.features)]
        return sensed.transpose(0, 1).numpy().clip(-LIMIT, LIMIT, order="C")


class _OfGraph:
    """What an environment tells a graph network."""

    graph: Data
    features: tuple[str, ...]
    """The names of an observation's columns."""

    def to_data(self, observation: Any) -> Data:
        """Return the graph with an observation as `x`, fit for PyG's `Batch` and `DataLoader`.

        `x` is `[nodes, features]`, or `[nodes, sims, features]` from `[sims, nodes, features]`.
        """
        x = torch.asarray(observation, dtype=torch.float32, copy=True)
        if x.ndim > 3 or x.shape[-2:] != (self.graph.num_nodes, len(self.features)):
            raise Error(
                f"An observation of this environment is [{self.graph.num_nodes} nodes, "
                f"{len(self.features)} features], or a stack of those, and not {list(x.shape)}."
            )
        return GraphBatch(x=x.movedim(-2, 0).contiguous(), **self.graph.to_dict())


class BodyEnv(_OfGraph, gymnasium.Env[np.ndarray, np.ndarray]):
    """One simulation."""

    def __init__(
        self,
        body: BodySource | TensorTask,
        task: TaskChoice = None,
        config: settings.ConfigSource = None,
        render_mode: str | None = None,
    ) -> None:
        simulations = _Simulations(body, task, config, 1, render_mode)
        self._simulations = simulations
        self.observation_space = simulations.observation_space
        self.action_space = simulations.action_space
        self.graph = simulations.graph
        self.features = simulations.features
        self.dt = simulations.task.dt

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self._simulations.reset(self.np_random, seed is not None)[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        _, last, reward, terminated, truncated = self._simulations.step([action])
        return last[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}


class BodyVectorEnv(_OfGraph, VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    """Many simulations. The last observation of an episode is in `info["final_obs"]`."""

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.SAME_STEP}  # type: ignore[misc]

    def __init__(
        self,
        body: BodySource | TensorTask,
        task: TaskChoice = None,
        config: settings.ConfigSource = None,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        simulations = _Simulations(body, task, config, num_envs, render_mode)
        self._simulations = simulations
        self._steps = np.zeros(num_envs, dtype=int)
        self._max_steps = np.inf
        if max_episode_steps not in (None, -1):  # Gymnasium's two ways to say "no limit"
            self._max_steps = settings.number("max_episode_steps", max_episode_steps, int, 1, 2**31)
        self.num_envs = num_envs
        self.graph = simulations.graph
        self.dt = simulations.task.dt
        self.features = simulations.features
        self.single_observation_space = simulations.observation_space
        self.single_action_space = simulations.action_space
        self.observation_space = batch_space(simulations.observation_space, num_envs)
        self.action_space = batch_space(simulations.action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if not options or "reset_mask" not in options:
            self._steps[:] = 0
            return self._simulations.reset(self.np_random, seed is not None), {}
        mask = np.asarray(options["reset_mask"])
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise Error(f"A reset_mask must be {self.num_envs} booleans, one for each simulation.")
        self._steps[mask] = 0
        return self._simulations.reset_some(mask, None if seed is None else self.np_random), {}

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, last, reward, terminated, truncated = self._simulations.step(actions)
        self._steps += 1
        late = self._steps >= self._max_steps
        if (running := late & ~terminated & ~truncated).any():
            observation = np.where(
                running[:, None, None], self._simulations.reset_some(running), observation
            )
        truncated = truncated | late
        self._steps[terminated | truncated] = 0
        info: dict[str, Any] = {}
        for sim in np.flatnonzero(terminated | truncated).tolist():
            info = self._add_info(info, {"final_obs": last[sim], "final_info": {}}, sim)
        return observation, reward, terminated, truncated, info
