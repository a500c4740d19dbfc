"""Where one rank's experience comes from: bodies, or an environment."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.gymnasium.external import Environment, GymVecEnv
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.multi_robot_env import MultiRobotEnv
from gnnpolicy.envs.shared_batches import SharedBatches
from gnnpolicy.envs.vec_env import VecEnv
from gnnpolicy.models.base import HiddenState
from gnnpolicy.processors import core_count
from gnnpolicy.rl import curiosity
from gnnpolicy.rl.acting import Acting, collect
from gnnpolicy.rl.distributed import ProcessGroup, Shard, partition
from gnnpolicy.rl.episode_stats import RECENT_EPISODES, EpisodeStats, mean_rewards
from gnnpolicy.rl.storage import Rollout
from gnnpolicy.tasks.task import Task

# A body's first turn lasts this many rollouts, or fewer, so that all come round this soon.
_LONGEST_STAY, _LONGEST_ROUND = 8, 64


class Collector:
    """Gathers rollouts, and keeps score of their episodes."""

    shard: Shard
    graph: GraphBatch
    scores: EpisodeStats

    def __init__(self, config: Config, pg: ProcessGroup) -> None:
        self.config, self.pg = config, pg
        self.threads = max(1, (config.threads or core_count()) // pg.local_size)
        seeds = np.random.SeedSequence([config.seed, pg.rank]).generate_state(2).tolist()
        self.seed, self.generator = seeds[0], torch.Generator().manual_seed(seeds[1])

    def advance(self) -> None:
        """Get ready for the next rollout. This may change the graph."""

    def collect(self, actor: Acting) -> Rollout:
        """Return the experience for one update."""
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        """Return how the episodes are going, over all ranks."""
        return self.scores.metrics()

    def close(self) -> None:
        """Release what the simulations hold."""

    def state_dict(self) -> dict[str, Any]:
        """Return what differs between ranks."""
        return {"generator": self.generator.get_state(), "scores": self.scores.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.set_state(state["generator"])
        self.scores.load_state_dict(state["scores"])


class VecCollector(Collector):
    """Simulations that one policy steps together."""

    env: VecEnv
    held: list[int]
    """The body of each group."""
    memory: HiddenState = None

    def collect(self, actor: Acting) -> Rollout:
        learner = self.config.learner
        whole = learner.collect == "episodes"
        horizon = learner.chunk if whole else learner.horizon
        rollout = collect(self.env, actor, horizon, self.generator, self.memory, whole)
        self.memory = rollout.last_hidden_state
        self.note(rollout)
        return rollout

    def note(self, rollout: Rollout) -> None:
        ended = [(self.held[episode.group], episode) for episode in rollout.episodes]
        lengths = [steps for _, steps in self.env.under_way()]
        self.scores.note(ended, dict(zip(self.held, lengths, strict=True)))

    def state_dict(self) -> dict[str, Any]:
        own = {"simulator": self.env.state_dict(), "memory": self.memory}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.env.load_state_dict(state["simulator"])
        self.memory = state["memory"]


class GymCollector(VecCollector):
    """Copies of a Gymnasium environment."""

    env: GymVecEnv

    def __init__(self, environment: Environment, config: Config, pg: ProcessGroup) -> None:
        super().__init__(config, pg)
        sims = -(-config.learner.sims // pg.size)
        self.env = GymVecEnv(environment, sims, self.seed, config.task.length)
        sims, self.graph, self.held = self.env.sims, self.env.graph, [0]
        self.shard = Shard(pg, [0], sims, sims * pg.size, 1, pg.size == 1)
        self.scores = EpisodeStats([environment.name], pg)
        self._lessons = 0

    def collect(self, actor: Acting) -> Rollout:
        rollout, weight = super().collect(actor), self.config.learner.curiosity
        if not weight or self._lessons >= curiosity.LESSONS:
            return rollout
        real = torch.ones_like(rollout.terminated) if rollout.valid is None else rollout.valid
        if not real.any():
            return rollout
        if not curiosity.is_blank(rollout.reward[real], rollout.terminated[real]):
            self._lessons += 1
            return rollout
        seen = spaces.flatten(self.env.observation_space, rollout.observation["seen"])[0]
        paid = curiosity.rewards(seen[real.flatten()], float(rollout.reward[real][0]), weight)
        return replace(rollout, reward=rollout.reward.masked_scatter(real, paid))

    def close(self) -> None:
        self.env.envs.close()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lessons": self._lessons}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state | {"memory": None})
        self._lessons = state.get("lessons", 0)


class RobotCollector(VecCollector):
    """Robots. Too many to simulate at once take turns, and each resumes where it left off."""

    env: MultiRobotEnv

    def __init__(
        self,
        task_of: Callable[[int], Task],
        names: Sequence[str],
        costs: Sequence[float],
        config: Config,
        pg: ProcessGroup,
    ) -> None:
        super().__init__(config, pg)
        self.shard, self.held = (
            partition(pg, costs, config.learner.sims, config.learner.bodies),
            [],
        )
        self.env = MultiRobotEnv([], self.shard.sims, self.seed, self.threads, config)
        self._task_of, self._rollouts = task_of, 0
        self._parked: dict[str, Any] = {}
        kept = RECENT_EPISODES if self.shard.whole_bodies else -(-RECENT_EPISODES // pg.size)
        self.scores = EpisodeStats(names, pg, kept)
        self._turn()

    def metrics(self) -> dict[str, float]:
        return super().metrics() | mean_rewards(self.env.take_rewards(), self.pg)

    def advance(self) -> None:
        self._turn()
        self._rollouts += 1

    def _turn(self) -> None:
        hand, at_once = self.shard.bodies, self.shard.at_once
        first = turns_over(self._rollouts, len(hand), at_once, self.config.learner.stay)
        bodies = [hand[place % len(hand)] for place in range(first, first + at_once)]
        if bodies != self.held:
            self._hold(bodies)

    def _hold(self, bodies: Sequence[int]) -> None:
        """Simulate these bodies from now on, and park the others."""
        there: dict[int, Any] = {}
        for group, body in enumerate(self.held):
            own = None if self.memory is None else self.memory[self.graph.batch == group]
            there[body] = self.env.robots[group], own
        leaving = {body: pair for body, pair in there.items() if body not in bodies}
        for body, (robot, memory) in leaving.items():
            self._parked[str(body)] = {"world": robot.state_dict(), "memory": memory}
        batches = SharedBatches([robot for robot, _ in leaving.values()], self.config.task.random)
        pairs = [there.get(body) or self._arrive(body, batches) for body in bodies]
        self.env.hold([robot for robot, _ in pairs])
        self.held, self.graph = list(bodies), self.env.graph
        known, self.memory = [own for _, own in pairs if own is not None], None
        if known:
            shapes = [(len(robot.task.body.nodes), *known[0].shape[1:]) for robot, _ in pairs]
            each = zip(pairs, shapes, strict=True)
            self.memory = torch.cat([torch.zeros(s) if m is None else m for (_, m), s in each])

    def _arrive(self, body: int, batches: SharedBatches) -> tuple[Any, HiddenState]:
        """Return the robot and the memory that a body begins its stay with."""
        task = self._task_of(body)
        robot = self.env.make_robot_env(task, body, batches.take(task))
        robot.cut_off_overturned(self.config.learner.patience)
        parked = self._parked.pop(str(body), None)
        if parked:
            robot.load_state_dict(parked["world"])
        elif self.config.learner.collect == "horizon":
            robot.stagger()
        return robot, parked["memory"] if parked else None

    def state_dict(self) -> dict[str, Any]:
        own = {"parked": self._parked, "rollouts": self._rollouts, "held": self.held}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._hold(state["held"])
        self._parked, self._rollouts = state["parked"], state["rollouts"]
        super().load_state_dict(state)


def turns_over(rollouts: int, bodies: int, at_once: int, stay: int) -> int:
    """Return how many turns have ended after so many rollouts.

    The first round is quick, so that even a short run meets every body. A body is compiled for
    each turn, so in each later round a turn is twice as long, until it lasts `stay` rollouts.
    """
    if bodies <= at_once:
        return 0
    pace = min(at_once, max(at_once / _LONGEST_STAY, bodies / _LONGEST_ROUND))
    over, left = 0, float(rollouts)
    while pace > at_once / stay and left * pace >= bodies:
        over, left, pace = over + bodies, left - bodies / pace, max(pace / 2, at_once / stay)
    return over + int(left * pace)
