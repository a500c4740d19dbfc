"""`RobotCollector`: experience from robots. Too many to simulate at once take turns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.envs.checkpointing import load_robot_state, robot_state
from gnnpolicy.envs.events.siblings import draw_numbers, kin_for, sibling
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.rl.collectors import VecCollector
from gnnpolicy.rl.distributed import ProcessGroup, partition
from gnnpolicy.rl.episode_stats import RECENT_EPISODES, EpisodeStats, mean_rewards
from gnnpolicy.tasks.task import TensorTask

# A robot's first turn lasts this many rollouts, or fewer, so that all come round this soon.
_LONGEST_FIRST_TURN = 8
_LONGEST_FIRST_ROUND = 64


class RobotCollector(VecCollector):
    """A robot whose turn comes again resumes its episodes where it left them."""

    env: RobotEnv

    def __init__(
        self,
        task_of: Callable[[int], TensorTask],
        names: Sequence[str],
        costs: Sequence[float],
        config: Config,
        pg: ProcessGroup,
    ) -> None:
        """`task_of(index)` loads one of the run's robots. `costs` share them out among ranks."""
        super().__init__(config, pg)
        at_once = bodies_at_once(config, len(costs))
        self.shard = partition(pg, costs, config.learner.sims, at_once)
        self.active = []
        self._task_of = task_of
        self._rng = np.random.default_rng(self.seed)
        self._rollouts = 0
        self._inactive: dict[str, Any] = {}
        """The state of each robot that has had a turn, and is waiting for the next."""
        self._sibling_chance = 0.0
        self._env_config = config
        if not kind_of(config.network).sees_each_robot:
            self._sibling_chance = config.task.random.siblings
            self._env_config = settings.apply(config, {"task.random.siblings": 0.0})
        self._siblings: dict[str, int] = {}
        """Where all of a body's simulations share a robot: the sibling that stands in for it."""
        kept = RECENT_EPISODES if self.shard.whole_bodies else -(-RECENT_EPISODES // pg.size)
        self.scores = EpisodeStats(names, pg, kept)
        self._rotate()

    def metrics(self) -> dict[str, float]:
        return super().metrics() | mean_rewards(self.env.take_rewards(), self.pg)

    def episode_length(self) -> float:
        return float(np.nan_to_num(self.scores.metrics()["length"]))

    def advance(self) -> None:
        self._rotate()
        if self._sibling_chance:
            self._renew_siblings()
        self._rollouts += 1

    def equip(self, env: RobotEnv) -> None:
        """Add to a new environment, before its robots resume their episodes."""

    def _renew_siblings(self) -> None:
        """Give each body another sibling, with its chance. The curriculum's levels stay."""
        renewed = []
        for robot, body in enumerate(self.active):
            if str(body) not in self._siblings or self._rng.random() < self._sibling_chance:
                kin = kin_for(self.env.state.robot_tasks[robot])
                self._siblings[str(body)] = int(draw_numbers(kin.plan, kin.plans, self._rng))
                renewed.append(body)
        if renewed:
            self._set_active(self.active, renewed)
        for robot in map(self.active.index, renewed):
            env_ids = robot * self.env.sims + np.arange(self.env.sims)
            self.env.state.episodes.steps[env_ids] = 0  # so that no curriculum judges them
            self.env.reset(env_ids)
            if self.config.learner.collect == "horizon":
                self.env.randomize_episode_lengths(robot)
            if self.hidden_state is not None:
                self.hidden_state[self._nodes_of(robot)] = 0.0

    def _load(self, body: int, loaded: TensorTask | None) -> TensorTask:
        task = loaded or self._task_of(body)
        return sibling(task, self._siblings[str(body)]) if self._siblings else task

    def _rotate(self) -> None:
        assigned = self.shard.bodies
        at_once = self.shard.at_once
        first = turns_over(self._rollouts, len(assigned), at_once, self.config.learner.stay)
        bodies = [assigned[place % len(assigned)] for place in range(first, first + at_once)]
        if bodies != self.active:
            self._set_active(bodies)

    def _set_active(self, bodies: Sequence[int], renewed: Sequence[int] = ()) -> None:
        """Put all robots aside, and make an environment of these. The `renewed` are built anew."""
        loaded = {}
        spare_batches = self.env.simulation.batches if self.active else []
        for robot, body in enumerate(self.active):
            loaded[body] = self.env.state.robot_tasks[robot]
            hidden_state = self.hidden_state
            if hidden_state is not None:
                hidden_state = hidden_state[self._nodes_of(robot)].clone()
            stored = {"env": robot_state(self.env, robot), "hidden_state": hidden_state}
            self._inactive[str(body)] = stored
        for body in bodies:
            if body in renewed or body not in loaded:
                loaded[body] = self._load(body, loaded.get(body))
        config = self._env_config
        self.env = RobotEnv(
            kind_of(config.network),
            [loaded[body] for body in bodies],
            config,
            self.shard.sims,
            self._rng,
            self.physics_threads,
            spare_batches=spare_batches,
        )
        self.env.flip_check_seconds = config.learner.patience
        self.equip(self.env)
        self.active = list(bodies)
        self.graph = self.env.graph
        self.hidden_state = None
        for robot, body in enumerate(bodies):
            if stored := self._inactive.pop(str(body), None):
                self._resume(robot, stored)
            elif config.learner.collect == "horizon":
                self.env.randomize_episode_lengths(robot)

    def _resume(self, robot: int, stored: dict[str, Any]) -> None:
        load_robot_state(self.env, robot, stored["env"])
        if (hidden_state := stored["hidden_state"]) is not None:
            if self.hidden_state is None:
                shape = (self.graph.num_nodes, *hidden_state.shape[1:])
                self.hidden_state = torch.zeros(shape, device=self.device)
            self.hidden_state[self._nodes_of(robot)] = hidden_state.to(self.device)

    def _nodes_of(self, robot: int) -> slice:
        return slice(*self.graph.ptr[robot : robot + 2].tolist())

    def state_dict(self) -> dict[str, Any]:
        turns = {"inactive": self._inactive, "rollouts": self._rollouts, "active": self.active}
        return super().state_dict() | turns | {"siblings": self._siblings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._siblings = state.get("siblings", {})
        if state["active"] != self.active or self._siblings:
            self._set_active(state["active"], [*map(int, self._siblings)])
        self._inactive = state["inactive"]
        self._rollouts = state["rollouts"]
        super().load_state_dict(state)


def bodies_at_once(config: Config, count: int) -> int:
    """Return the most of `count` bodies that are simulated together.

    With siblings that is all of them, since a turn would build every simulation's robot again.
    """
    return count if config.task.random.siblings else config.learner.bodies


def turns_over(rollouts: int, bodies: int, at_once: int, longest_turn: int) -> int:
    """Return how many turns have ended after so many rollouts.

    The first round is quick, so that even a short run meets every body. A body is compiled for
    each turn, so in each later round a turn is twice as long, until it lasts `longest_turn`.
    """
    if bodies <= at_once:
        return 0
    per_rollout = min(at_once, max(at_once / _LONGEST_FIRST_TURN, bodies / _LONGEST_FIRST_ROUND))
    slowest = at_once / longest_turn
    turns = 0
    rollouts_left = float(rollouts)
    while per_rollout > slowest and rollouts_left * per_rollout >= bodies:
        turns += bodies
        rollouts_left -= bodies / per_rollout
        per_rollout = max(per_rollout / 2, slowest)
    return turns + int(rollouts_left * per_rollout)
