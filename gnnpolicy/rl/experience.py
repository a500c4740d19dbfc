"""`Experience`: a rollout as an update reads it, with advantages, and a batch at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gnnpolicy.config.schema import ALL_ACTION, LearnerConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Actor, Critic, HiddenState
from gnnpolicy.models.distributions import Categorical, Distribution
from gnnpolicy.rl.advantages import gae, standardise
from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.storage import Observation, Rollout, by_sample, select


class Targets(NamedTuple):
    """What stays fixed during an epoch. Each is `[groups, samples]`."""

    log_prob: Tensor
    """Of the action, when it was taken."""
    value: Tensor
    advantage: Tensor
    """Standardised."""
    returns: Tensor
    """The critic's target: the value plus the advantage, before that is standardised."""


class Samples(NamedTuple):
    """All that the loss reads of a batch."""

    observation: Observation
    hidden_state: HiddenState
    """Before each sample, if the critic reads it."""
    first_hidden_state: HiddenState
    """Before each chunk, as the rollout recorded it."""
    restarted: Tensor
    """`[groups, length, chunks]`."""
    action: Tensor
    behaviour: Distribution
    valid_mask: Tensor | None
    """Which samples are not padding, `[groups, samples]`."""
    targets: Targets


@dataclass(frozen=True)
class Experience:
    """One rank's rollout, and the networks that value it.

    A *batch* is the indices of some samples, `[length, chunks]`. A column is consecutive steps of
    one simulation, and for an actor without a hidden state the length is 1.
    """

    actor: Actor
    critic: Critic
    config: LearnerConfig
    shard: Shard
    rollout: Rollout
    graph: GraphBatch

    def samples(self, targets: Targets, batch: Tensor) -> Samples:
        rollout = self.rollout
        indices = batch.flatten()
        hidden_state = rollout.hidden_state if self.critic.reads_hidden_state else None
        return Samples(
            observation=select(rollout.observation, indices),
            hidden_state=select(hidden_state, indices),
            first_hidden_state=select(rollout.hidden_state, batch[0]),
            restarted=by_sample(rollout.restarted)[:, batch],
            action=rollout.action.index_select(1, indices),
            behaviour=rollout.behaviour.select(indices),
            valid_mask=select(rollout.valid_mask, indices),
            targets=Targets(*(values.index_select(1, indices) for values in targets)),
        )

    @torch.no_grad()
    def targets(self, microbatch: int) -> Targets:
        """Estimate advantages and returns, running the critic on `microbatch` samples at a time."""
        rollout = self.rollout
        time, groups, sims = rollout.reward.shape
        sample_value = self._values(
            rollout.observation, rollout.hidden_state, time * sims, microbatch
        )
        value = sample_value.view(groups, time, sims).transpose(0, 1)
        next_value = value.roll(-1, dims=0)
        if rollout.endings:  # a game's episodes are whole, so it has none
            cut = rollout.bootstraps
            final_value = self._values(
                cut.observation, cut.hidden_state, len(cut.steps), microbatch
            )
            next_value[cut.steps, :, cut.sims] = final_value.T
        # Where the state after a time limit is unknown, the one before it stands in for it.
        next_value = value.where(rollout.lacks_final_state, next_value)
        advantage = gae(
            rollout.reward,
            value,
            next_value,
            rollout.terminated,
            rollout.truncated,
            self.config.gamma,
            self.config.gae_lambda,
        )
        advantage = by_sample(advantage)
        return Targets(
            log_prob=rollout.behaviour.log_prob(rollout.action),
            value=sample_value,
            advantage=self._standardised(advantage),
            returns=sample_value + advantage,
        )

    def _values(
        self, observation: Observation, hidden_state: HiddenState, count: int, microbatch: int
    ) -> Tensor:
        """Return the state values of `count` samples, `[groups, count]`."""
        values = []
        for start in range(0, count, microbatch):
            samples = slice(start, start + microbatch)
            values.append(self._value(select(observation, samples), select(hidden_state, samples)))
        return torch.cat(values, dim=1)

    def _value(self, observation: Observation, hidden_state: HiddenState) -> Tensor:
        """Return V(s). If the critic gives Q(s, a), that is the sum over a of pi(a | s) Q(s, a)."""
        critic_output = self.critic(observation, self.graph, hidden_state)
        if self.config.algorithm not in ALL_ACTION:
            return critic_output
        policy, _ = self.actor(observation, self.graph, hidden_state)
        assert isinstance(policy, Categorical)
        return (policy.probs * critic_output).sum(-1)

    def _standardised(self, advantage: Tensor) -> Tensor:
        """Standardise `[groups, samples]` over all ranks: for each body, or over all together."""
        valid_mask = self.rollout.valid_mask
        if self.config.standardise == "body":
            return standardise(advantage, self.shard.mean_by_body, valid_mask)
        row_mask = None if valid_mask is None else valid_mask.reshape(1, -1)
        return standardise(advantage.reshape(1, -1), self.shard.mean, row_mask).view_as(advantage)
