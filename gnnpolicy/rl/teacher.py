"""`Teacher`: a trained policy that says, in another's simulations, what it would do there."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.events.event import Event
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.envs.vec_env import Step
from gnnpolicy.models.base import Actor
from gnnpolicy.models.dense import most_nodes, pad, unpad
from gnnpolicy.policies.kinds import kind_of


class Teacher(Event):
    """Steps the student's environment, and keeps its own action for each step, as the student's.

    It has sound sensors and a memory of its own. As an event, it forgets with each episode and
    goes into checkpoints.
    """

    def __init__(self, env: RobotEnv, actor: Actor, config: Config) -> None:
        self.graph = env.graph
        self.labels: list[Tensor] = []
        """`[actions, sims]` for each step."""
        self.share = 0.0
        """Of each action that is the teacher's. The rest is the student's."""
        self._env = env
        self._actor = actor
        self._config = config
        self._connect()
        graph = self._observation.graph
        self._most_nodes = most_nodes(graph)
        history = torch.zeros(graph.num_nodes, env.sims, self._observation.history_size)
        with torch.no_grad():
            _, hidden_state = actor(self._observation(history).features, graph)
        self._widths = [history.shape[-1], 0 if hidden_state is None else hidden_state.shape[-1]]
        self._memory = torch.zeros(env.state.num_envs, self._most_nodes, sum(self._widths))
        """The history and then the hidden state, by environment."""

    def _connect(self) -> None:
        kind = kind_of(self._config.network)
        self._observation, self._action_map = kind.connect(self._env.state, self._config)
        self._student_observation = self._env.observation

    def observe(self) -> Tensor:
        return self._env.observe()

    def restart(self) -> None:
        self._env.restart()

    def step(self, action: Tensor) -> Step:
        env = self._env
        if env.observation is not self._student_observation:  # some robots are new
            self._connect()
        graph = self._observation.graph
        by_robot = self._memory.unflatten(0, (-1, env.sims)).transpose(1, 2)
        history, hidden_state = unpad(by_robot, graph).split(self._widths, dim=-1)
        observed = self._observation(history)
        distribution, next_state = self._actor(
            observed.features.nan_to_num(), graph, hidden_state if self._widths[1] else None
        )
        label = distribution.mode
        if type(self._action_map) is type(env.action_map):
            action = action.lerp(label, self.share)
            remembered = action
        else:
            # The student cannot steer its gait's clock, with which the teacher's must keep time.
            remembered = self._observation.unsteered(label)
            label = env.action_map.action_for(self._action_map(label, observed))
            action = action.lerp(label, self.share)
        self.labels.append(label)
        history = self._observation.remember(history, observed, remembered)
        memory = torch.cat([history, hidden_state if next_state is None else next_state], dim=-1)
        by_robot.copy_(pad(memory.nan_to_num(), graph, self._most_nodes))
        return env.step(action)

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        self._memory[torch.from_numpy(env_ids)] = 0.0

    def buffers(self) -> dict[str, Tensor]:
        return {"teacher_memory": self._memory}
