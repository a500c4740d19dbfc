"""The learner: PPO with GAE and adaptive KL."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnpolicy.config import LearnerConfig
from gnnpolicy.errors import Error
from gnnpolicy.features import Topology
from gnnpolicy.learning import kl, losses
from gnnpolicy.learning.advantages import gae, moments, standardise
from gnnpolicy.learning.descent import Descent
from gnnpolicy.learning.rollout import Rollout
from gnnpolicy.learning.team import Share
from gnnpolicy.networks.contract import Actor, Critic
from gnnpolicy.sensors import actual, sensed

WARM_UP_STEPS = 200


@dataclass(frozen=True)
class Targets:
    """What an update works toward. Each is `[groups, samples]`."""

    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    returns: Tensor


class PPO:
    """Updates a policy and its baseline from rollouts. Each rank brings its share of them."""

    def __init__(
        self,
        actor: Actor,
        critic: Critic,
        config: LearnerConfig,
        generator: torch.Generator,
        share: Share,
    ) -> None:
        self.actor, self.critic, self.config = actor, critic, config
        self.generator, self.share = generator, share
        self.rate, self.coefficient = config.lr, 1.0
        self.warm_up = 0
        """Gradient steps left until the policy learns at its full rate."""
        self.descent = Descent([actor, critic], share, config.max_grad_norm)

    def update(self, rollout: Rollout, topology: Topology) -> dict[str, float]:
        """Learn from one rollout, and return the diagnostics."""
        config = self.config
        targets = first = self.targets(rollout, topology)
        mean, variance = moments(targets.returns.flatten(), self.share.mean)
        if not variance.isfinite():
            raise _not_finite()
        self.critic.head.rescale(mean, variance)
        batches = self._minibatches(rollout)
        taken, skipped = [], 0
        for index, batch in enumerate(batches):
            if index and index % (len(batches) // config.epochs) == 0:
                # The baseline has learned from this rollout, so its advantages are now better.
                targets = self.targets(rollout, topology)
            gradient, terms = self.descent.gradient(*self.loss(rollout, targets, topology, batch))
            if config.kl != "off" and terms[0] > kl.STOP_FACTOR * config.kl_target:
                break
            rate = self.rate * (1 - max(0, self.warm_up - 1) / WARM_UP_STEPS)
            if terms.isfinite().all() and self.descent.step(gradient, [rate, config.value_lr]):
                self.warm_up = max(0, self.warm_up - 1)
                taken.append(terms[1:])
            else:
                skipped += 1
        if not taken:
            raise _not_finite()
        self.descent.align()

        metrics = self._measure(rollout, targets, topology, batches[0])
        _, missed = moments((first.returns - first.value).flatten(), self.share.mean)
        policy_loss, value_loss = torch.stack(taken).mean(0).tolist()
        metrics |= {
            "explained_variance": float(1 - missed / (variance + 1e-8)),
            "lr": self.rate,
            "kl_coefficient": self.coefficient if config.kl == "penalty" else 0.0,
            "skipped": skipped,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
        }
        moved = metrics["kl"]
        if config.kl == "rate":
            self.rate = kl.adapt_rate(self.rate, moved, config.kl_target, config.lr)
        elif config.kl == "penalty":
            self.coefficient = kl.adapt_coefficient(self.coefficient, moved, config.kl_target)
        # Only now, so that the update saw the features just as the rollout did.
        self.observe(rollout)
        return metrics

    def ease_in(self) -> None:
        """Start slowly. A fresh optimiser's first steps would wreck a policy that is already precise."""
        self.warm_up = WARM_UP_STEPS

    def observe(self, rollout: Rollout) -> None:
        """Add a rollout to the normalisers' statistics."""
        steps, total = len(rollout.reward) * self.share.total_sims, self.share.team.sum
        self.actor.normaliser.update(sensed(rollout.observation), steps, total)
        self.critic.normaliser.update(actual(rollout.observation), steps, total)

    @torch.no_grad()
    def targets(self, rollout: Rollout, topology: Topology) -> Targets:
        """Evaluate the baseline on a whole rollout, and estimate advantages and returns."""
        value_of = self.critic.on(topology)
        time, groups, sims = rollout.reward.shape
        # In pieces that need no more memory than a minibatch.
        pieces = rollout.observation.split(max(1, self.config.minibatch // groups), dim=1)
        flat = torch.cat([value_of(piece) for piece in pieces], dim=1)
        value = flat.view(groups, time, sims).transpose(0, 1)
        next_value = value.roll(-1, dims=0)
        for t, observation in rollout.endings:
            next_value[t] = value_of(observation)
        flags = rollout.terminated, rollout.truncated
        gamma, gae_lambda = self.config.gamma, self.config.gae_lambda
        advantage = gae(rollout.reward, value, next_value, *flags, gamma, gae_lambda)
        advantage = advantage.transpose(0, 1).flatten(1)
        log_prob = rollout.behaviour.log_prob(rollout.action)
        scaled = standardise(advantage, self.share.mean_by_body)
        return Targets(log_prob, flat, scaled, flat + advantage)

    def loss(
        self, rollout: Rollout, targets: Targets, topology: Topology, batch: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss of the samples `batch`, and their KL, policy loss and value loss."""
        config = self.config
        observation = rollout.observation.index_select(1, batch)
        policy = self.actor.on(topology)(observation)
        ratio = (policy.log_prob(rollout.action[:, batch]) - targets.log_prob[:, batch]).exp()
        surrogate = losses.surrogate_loss(ratio, targets.advantage[:, batch], config.clip)
        value = self.critic.on(topology)(observation)
        misfit = losses.value_loss(value, targets.returns[:, batch], self.critic.head.std)
        loss = surrogate + config.value_weight * misfit
        if config.entropy_weight:
            loss = loss - config.entropy_weight * policy.entropy().mean()
        moved = rollout.behaviour.select(batch).kl(policy).mean()
        if config.kl == "penalty":
            # The penalty is not linear, so its slope must be taken at all ranks' mean.
            moved = moved + (self.share.mean(moved.detach()) - moved.detach())
            loss = loss + losses.kl_penalty(moved, self.coefficient, config.kl_target)
        return loss, torch.stack([moved, surrogate, misfit])

    def _minibatches(self, rollout: Rollout) -> list[Tensor]:
        """Return the samples of each gradient step. Every rank takes the same number of steps."""
        time, _, sims = rollout.reward.shape
        # Even parts, so that no minibatch is left with a sample or two.
        parts = max(1, round(time * self.share.total_sims / self.config.minibatch))
        parts = min(parts, time * self.share.fewest_sims)
        batches: list[Tensor] = []
        for _ in range(self.config.epochs):
            order = torch.randperm(time * sims, generator=self.generator)
            batches += order.to(rollout.reward.device).tensor_split(parts)
        return batches

    @torch.no_grad()
    def _measure(
        self, rollout: Rollout, targets: Targets, topology: Topology, batch: Tensor
    ) -> dict[str, float]:
        """Compare the policy with the rollout's. One minibatch tells that well enough."""
        now = self.actor.on(topology)(rollout.observation.index_select(1, batch))
        ratio = (now.log_prob(rollout.action[:, batch]) - targets.log_prob[:, batch]).exp()
        measures = {
            "kl": rollout.behaviour.select(batch).kl(now),
            "clip_fraction": ((ratio - 1).abs() > (self.config.clip or 0.2)).float(),
            "action_std": now.log_std.exp(),
            "entropy": now.entropy(),
        }
        means = self.share.mean(torch.stack([values.mean() for values in measures.values()]))
        return dict(zip(measures, means.tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        """Return all but the networks' own weights."""
        return {
            "rate": self.rate,
            "coefficient": self.coefficient,
            "warm_up": self.warm_up,
            "optimiser": self.descent.optimiser.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`."""
        self.rate, self.coefficient = state["rate"], state["coefficient"]
        self.warm_up = state["warm_up"]
        self.descent.optimiser.load_state_dict(state["optimiser"])


def _not_finite() -> Error:
    return Error(
        "The loss is not finite, so nothing was learned from it, and the last checkpoint stands. "
        "Check that the task's rewards are of a sane size, or lower --learner.lr."
    )
