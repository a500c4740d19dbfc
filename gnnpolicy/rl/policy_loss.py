"""What an update works toward, and the loss of some samples, for every algorithm."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gnnpolicy.config.schema import ALL_ACTION, LearnerConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Actor, Critic, HiddenState
from gnnpolicy.models.distributions import Categorical, Distribution, Gaussian
from gnnpolicy.rl import losses
from gnnpolicy.rl.advantages import gae, standardise
from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.storage import Observation, Rollout, by_sample, select


@dataclass(frozen=True)
class Targets:
    """What stays fixed during an epoch. Each is `[groups, samples]`."""

    log_prob: Tensor
    """Of the action, when it was taken."""
    value: Tensor
    advantage: Tensor
    """Standardised."""
    returns: Tensor
    """The critic's target: the value plus the advantage, before that is standardised."""


class LossTerms(NamedTuple):
    """The scalars that `PolicyLoss.loss` stacks into its second result, in order."""

    kl: Tensor
    policy_loss: Tensor
    value_loss: Tensor


@dataclass(frozen=True)
class PolicyLoss:
    """The loss on one rank's rollout.

    A *batch* is the indices of some samples, `[length, chunks]`. A column is consecutive steps of
    one simulation, and for an actor without a hidden state the length is 1.
    """

    actor: Actor
    critic: Critic
    config: LearnerConfig
    shard: Shard
    rollout: Rollout
    graph: GraphBatch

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

    def valid_mask(self, batch: Tensor) -> Tensor | None:
        """Return which of a batch's samples are not padding, `[groups, samples]`."""
        return select(self.rollout.valid_mask, batch.flatten())

    def unroll(self, batch: Tensor, observation: Observation) -> tuple[Distribution, Tensor | None]:
        """Return the current policy on a batch's observations, and any auxiliary loss.

        Each chunk starts from the hidden state that the rollout recorded there.
        """
        first_samples = batch[0]
        hidden_state = select(self.rollout.hidden_state, first_samples)
        restarted = by_sample(self.rollout.restarted)[:, batch]
        return self.actor.unroll(observation, self.graph, hidden_state, restarted)

    def loss(
        self, targets: Targets, batch: Tensor, kl_coefficient: float = 0.0, with_policy: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return a batch's loss, and its `LossTerms` as one tensor.

        loss = policy loss + value_weight * value loss - entropy_weight * entropy
               + bound_weight * bound loss + the actor's auxiliary loss + KL penalty

        Without `with_policy` only the critic is run, and the value loss is the only term.
        """
        config = self.config
        samples = batch.flatten()
        valid_mask = self.valid_mask(batch)
        observation = select(self.rollout.observation, samples)
        hidden_state = select(self.rollout.hidden_state, samples)
        action = select(self.rollout.action, samples)

        critic_output = self.critic(observation, self.graph, hidden_state)
        value = critic_output
        if config.algorithm in ALL_ACTION:  # of Q(s, a), only the action taken has a target
            value = critic_output.gather(-1, action[..., None])[..., 0]
        value_errors = losses.value_loss(value, targets.returns[:, samples], self.critic.head.std)
        value_loss = losses.mean(value_errors, valid_mask)
        if not with_policy:
            return config.value_weight * value_loss, value_loss[None]

        policy, auxiliary_loss = self.unroll(batch, observation)
        advantage = targets.advantage[:, samples]
        if config.algorithm == "ppo":
            ratio = (policy.log_prob(action) - targets.log_prob[:, samples]).exp()
            sample_losses = losses.surrogate_loss(ratio, advantage, config.clip)
        elif config.algorithm == "a2c":
            sample_losses = losses.a2c_loss(policy.log_prob(action), advantage)
        else:
            assert isinstance(policy, Categorical)
            action_values = critic_output / self.critic.head.std
            sample_losses = losses.all_action_loss(
                config.algorithm, policy.probs, action_values, observation["legal"]
            )
        policy_loss = losses.mean(sample_losses, valid_mask)

        loss = policy_loss + config.value_weight * value_loss
        if config.entropy_weight:
            loss = loss - config.entropy_weight * losses.mean(policy.entropy(), valid_mask)
        if config.bound_weight and isinstance(policy, Gaussian):
            bound_losses = policy.per_group(losses.bound_loss(policy.mean))
            loss = loss + config.bound_weight * losses.mean(bound_losses, valid_mask)
        if auxiliary_loss is not None:
            loss = loss + auxiliary_loss
        with torch.set_grad_enabled(config.kl == "penalty"):
            kl = losses.mean(self.rollout.behaviour.select(samples).kl(policy), valid_mask)
        if config.kl == "penalty":
            # The penalty is not linear, so its slope must be taken at all ranks' mean. This gives
            # `kl` that mean as its value, and keeps its gradient.
            kl = kl + (self.shard.mean(kl.detach()) - kl.detach())
            loss = loss + losses.kl_penalty(kl, kl_coefficient, config.kl_target)
        return loss, torch.stack(LossTerms(kl, policy_loss, value_loss))
