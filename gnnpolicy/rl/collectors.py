"""Where one rank's experience comes from: the base of all collectors, and Gymnasium's."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.gymnasium.external import Environment, GymVecEnv
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.envs.on_device import OnDevice
from gnnpolicy.envs.vec_env import Steppable, VecEnv
from gnnpolicy.models.base import HiddenState
from gnnpolicy.processors import core_count, find_device, generator_on
from gnnpolicy.rl import curiosity
from gnnpolicy.rl.acting import Acting, collect
from gnnpolicy.rl.distributed import ProcessGroup, Shard
from gnnpolicy.rl.episode_stats import EpisodeStats
from gnnpolicy.rl.storage import Rollout, move


class Collector:
    """Gathers rollouts, and keeps score of their episodes."""

    shard: Shard
    graph: GraphBatch
    scores: EpisodeStats

    def __init__(self, config: Config, pg: ProcessGroup) -> None:
        self.config = config
        self.pg = pg
        self.device = find_device(config.device, pg.local_rank)
        """Where the networks are. The simulations are on the host."""
        cores = config.threads or core_count()
        self.threads = max(1, cores // pg.local_size)
        # While one rank waits for the GPU or computes its rewards, another's physics has its cores.
        self.physics_threads = self.threads if config.device == "cpu" else cores
        seeds = np.random.SeedSequence([config.seed, pg.rank]).generate_state(2).tolist()
        self.seed = seeds[0]
        self.generator = torch.Generator().manual_seed(seeds[1])

    def advance(self) -> None:
        """Get ready for the next rollout. This may change the graph."""

    def collect(self, actor: Acting, graph: GraphBatch) -> Rollout:
        """Return the experience for one update. The actor and its graph are on `device`."""
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        """Return how the episodes are going, over all ranks."""
        return self.scores.metrics()

    def episode_length(self) -> float:
        """Return the mean steps of a robot's recent episodes over all ranks, or else infinity."""
        return math.inf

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
    active: list[int]
    """The body of each group."""
    hidden_state: HiddenState = None

    def collect(self, actor: Acting, graph: GraphBatch) -> Rollout:
        learner = self.config.learner
        whole = learner.collect == "episodes"
        horizon = learner.chunk if whole else learner.horizon
        env = self.stepped()
        generator = self.generator
        if self.device.type != "cpu":
            env = OnDevice(env, graph, self.device)
            generator = generator_on(self.device, generator)
        rollout = collect(env, actor, horizon, generator, self.hidden_state, whole)
        self.hidden_state = rollout.last_hidden_state
        self.note(rollout)
        return rollout

    def stepped(self) -> Steppable:
        """Return what the actor's actions go to."""
        return self.env

    def note(self, rollout: Rollout) -> None:
        ended = [(self.active[episode.group], episode) for episode in rollout.episodes]
        lengths = [steps for _, steps in self.env.under_way()]
        self.scores.note(ended, dict(zip(self.active, lengths, strict=True)))

    def state_dict(self) -> dict[str, Any]:
        simulations = {"env": self.env.state_dict(), "hidden_state": self.hidden_state}
        return super().state_dict() | simulations

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.env.load_state_dict(state["env"])
        self.hidden_state = move(state["hidden_state"], self.device)


class GymCollector(VecCollector):
    """Copies of a Gymnasium environment."""

    env: GymVecEnv

    def __init__(self, environment: Environment, config: Config, pg: ProcessGroup) -> None:
        super().__init__(config, pg)
        sims = -(-config.learner.sims // pg.size)
        self.env = GymVecEnv(environment, sims, self.seed, config.task.length)
        sims = self.env.sims
        self.graph = self.env.graph
        self.active = [0]
        self.shard = Shard(pg, [0], sims, sims * pg.size, 1, pg.size == 1)
        self.scores = EpisodeStats([environment.name], pg)
        self._informative_rollouts = 0

    def collect(self, actor: Acting, graph: GraphBatch) -> Rollout:
        rollout = super().collect(actor, graph)
        weight = self.config.learner.curiosity
        if not weight or self._informative_rollouts >= curiosity.LESSONS:
            return rollout
        valid_mask = torch.ones_like(rollout.terminated) if rollout.valid is None else rollout.valid
        if not valid_mask.any():
            return rollout
        if not curiosity.is_blank(rollout.reward[valid_mask], rollout.terminated[valid_mask]):
            self._informative_rollouts += 1
            return rollout
        observations = move(rollout.observation["seen"], "cpu")
        seen = spaces.flatten(self.env.observation_space, observations)[0]
        paid = curiosity.rewards(
            seen[valid_mask.flatten()], float(rollout.reward[valid_mask][0]), weight
        )
        return replace(rollout, reward=rollout.reward.masked_scatter(valid_mask, paid))

    def close(self) -> None:
        self.env.envs.close()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"informative_rollouts": self._informative_rollouts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state | {"hidden_state": None})
        self._informative_rollouts = state["informative_rollouts"]
