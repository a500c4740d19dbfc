"""What an update works toward, and the loss of some samples, for every algorithm."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnpolicy.config.schema import ALL_ACTION, LearnerConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Actor, Critic, HiddenState, reset_hidden
from gnnpolicy.models.distributions import Categorical, Distribution, Gaussian
from gnnpolicy.rl import losses
from gnnpolicy.rl.advantages import gae, standardise
from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.storage import Rollout, by_sample, select


@dataclass(frozen=True)
class Targets:
    """Each is `[groups, samples]`."""

    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    returns: Tensor


@dataclass(frozen=True)
class PolicyLoss:
    """The loss on one rank's rollout.

    A *batch* is the indices of some samples, `[length, chunks]`: a column is steps in a row of one
    simulation, and without memory the length is 1.
    """

    actor: Actor
    critic: Critic
    config: LearnerConfig
    shard: Shard
    rollout: Rollout
    graph: GraphBatch

    @torch.no_grad()
    def targets(self, piece: int) -> Targets:
        """Estimate advantages and returns, evaluating the baseline on `piece` samples at a time."""
        rollout, config = self.rollout, self.config
        time, groups, sims = rollout.reward.shape

        def value_of(observation: Any, memory: HiddenState) -> Tensor:
            values = self.critic(observation, self.graph, memory)
            if config.algorithm not in ALL_ACTION:
                return values
            policy, _ = self.actor(observation, self.graph, memory)
            assert isinstance(policy, Categorical)
            return (policy.probs * values).sum(-1)

        def in_pieces(inputs: tuple[Any, HiddenState], count: int) -> Tensor:
            pieces = [slice(start, start + piece) for start in range(0, count, piece)]
            return torch.cat([value_of(*select(inputs, samples)) for samples in pieces], dim=1)

        flat = in_pieces((rollout.observation, rollout.memory), time * sims)
        value = flat.view(groups, time, sims).transpose(0, 1)
        next_value = value.roll(-1, dims=0)
        if rollout.endings:  # a game's episodes are whole, so it has none
            (steps, columns), after = rollout.bootstraps
            next_value[steps, :, columns] = in_pieces(after, len(steps)).T
        flags = rollout.terminated, rollout.truncated
        advantage = by_sample(
            gae(rollout.reward, value, next_value, *flags, config.gamma, config.gae_lambda)
        )
        if config.standardise == "body":
            scaled = standardise(advantage, self.shard.mean_by_body, rollout.real)
        else:
            real = None if rollout.real is None else rollout.real.reshape(1, -1)
            scaled = standardise(advantage.reshape(1, -1), self.shard.mean, real).view_as(advantage)
        return Targets(rollout.behaviour.log_prob(rollout.action), flat, scaled, flat + advantage)

    def valid(self, batch: Tensor) -> Tensor | None:
        """Return which of a batch's samples are real, `[groups, samples]`."""
        return select(self.rollout.real, batch.flatten())

    def replay(self, batch: Tensor, observation: Any) -> Distribution:
        """Return the policy as it now is, on a batch and its observations."""
        rollout = self.rollout
        if rollout.memory is None:
            return self.actor(observation, self.graph)[0]
        memory: HiddenState = rollout.memory[:, batch[0]]
        restarted, steps = by_sample(rollout.restarted), []
        for t, samples in enumerate(batch):
            now = select(observation, slice(t * len(samples), (t + 1) * len(samples)))
            distribution, after = self.actor(now, self.graph, memory)
            memory = reset_hidden(after, restarted[:, samples], self.graph)
            steps.append(distribution)
        return distribution.concatenate(steps)

    def loss(
        self, targets: Targets, batch: Tensor, coefficient: float = 0.0, with_policy: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return a batch's loss, and its KL, policy loss and value loss.

        `coefficient` is that of the KL penalty.
        """
        config, rollout = self.config, self.rollout
        samples, valid = batch.flatten(), self.valid(batch)
        observation, memory, action = select(
            (rollout.observation, rollout.memory, rollout.action), samples
        )
        value = values = self.critic(observation, self.graph, memory)
        if config.algorithm in ALL_ACTION:
            value = values.gather(-1, action[..., None])[..., 0]
        scale = self.critic.head.std
        misfit = losses.mean(losses.value_loss(value, targets.returns[:, samples], scale), valid)
        if not with_policy:
            return config.value_weight * misfit, misfit[None]

        policy, advantage = self.replay(batch, observation), targets.advantage[:, samples]
        if config.algorithm == "ppo":
            ratio = (policy.log_prob(action) - targets.log_prob[:, samples]).exp()
            costs = losses.surrogate_loss(ratio, advantage, config.clip)
        elif config.algorithm == "a2c":
            costs = losses.a2c_loss(policy.log_prob(action), advantage)
        else:
            assert isinstance(policy, Categorical)
            legal = observation["legal"]
            costs = losses.all_action_loss(config.algorithm, policy.probs, values / scale, legal)
        cost = losses.mean(costs, valid)
        loss = cost + config.value_weight * misfit
        if config.entropy_weight:
            loss = loss - config.entropy_weight * losses.mean(policy.entropy(), valid)
        if config.bound_weight and isinstance(policy, Gaussian):
            beyond = policy.per_group(losses.bound_loss(policy.mean))
            loss = loss + config.bound_weight * losses.mean(beyond, valid)
        with torch.set_grad_enabled(config.kl == "penalty"):
            moved = losses.mean(rollout.behaviour.select(samples).kl(policy), valid)
        if config.kl == "penalty":
            # The penalty is not linear, so its slope must be taken at all ranks' mean.
            moved = moved + (self.shard.mean(moved.detach()) - moved.detach())
            loss = loss + losses.kl_penalty(moved, coefficient, config.kl_target)
        return loss, torch.stack([moved, cost, misfit])
