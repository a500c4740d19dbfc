"""The loss of some samples, for every algorithm."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gnnpolicy.config.schema import ALL_ACTION, LearnerConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.distributions import Categorical, Gaussian
from gnnpolicy.rl import losses
from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.experience import Samples


class LossTerms(NamedTuple):
    """The scalars that `PolicyLoss` stacks into its second result, in order."""

    kl: Tensor
    policy_loss: Tensor
    value_loss: Tensor


@dataclass(frozen=True)
class PolicyLoss:
    """The loss of one rank's samples."""

    actor: Actor
    critic: Critic
    config: LearnerConfig
    shard: Shard
    kl_coefficient: float = 0.0
    is_imitating: bool = False
    """Whether the actions are a teacher's. The policy loss is then the mean's squared error."""

    def __call__(
        self, samples: Samples, graph: GraphBatch, with_policy: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and its `LossTerms` as one tensor.

        loss = policy loss + value_weight * value loss - entropy_weight * entropy
               + bound_weight * bound loss + the actor's auxiliary loss + KL penalty

        Without `with_policy` only the critic is run, and the value loss is the only term.
        """
        config = self.config
        observation = samples.observation
        action = samples.action
        targets = samples.targets
        valid_mask = samples.valid_mask

        critic_output = self.critic(observation, graph, samples.hidden_state)
        value = critic_output
        if config.algorithm in ALL_ACTION:  # of Q(s, a), only the action taken has a target
            value = critic_output.gather(-1, action[..., None])[..., 0]
        value_errors = losses.value_loss(value, targets.returns, self.critic.head.std)
        value_loss = losses.mean(value_errors, valid_mask)
        if not with_policy:
            return config.value_weight * value_loss, value_loss[None]

        policy, auxiliary_loss = self.actor.unroll(
            observation, graph, samples.first_hidden_state, samples.restarted
        )
        advantage = targets.advantage
        if self.is_imitating:
            assert isinstance(policy, Gaussian)
            sample_losses = policy.per_group((policy.mode - action).square())
        elif config.algorithm == "ppo":
            ratio = (policy.log_prob(action) - targets.log_prob).exp()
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
        if config.entropy_weight and not self.is_imitating:
            loss = loss - config.entropy_weight * losses.mean(policy.entropy(), valid_mask)
        if config.bound_weight and isinstance(policy, Gaussian):
            bound_losses = policy.per_group(losses.bound_loss(policy.mean))
            loss = loss + config.bound_weight * losses.mean(bound_losses, valid_mask)
        if auxiliary_loss is not None:
            loss = loss + auxiliary_loss
        with torch.set_grad_enabled(config.kl == "penalty"):
            kl = losses.mean(samples.behaviour.kl(policy), valid_mask)
        if config.kl == "penalty" and not self.is_imitating:
            # The penalty is not linear, so its slope must be taken at all ranks' mean. This gives
            # `kl` that mean as its value, and keeps its gradient.
            kl = kl + (self.shard.mean(kl.detach()) - kl.detach())
            loss = loss + losses.kl_penalty(kl, self.kl_coefficient, config.kl_target)
        return loss, torch.stack(LossTerms(kl, policy_loss, value_loss))
