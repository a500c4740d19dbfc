"""The learner: PPO with GAE and adaptive KL."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnpolicy.config import LearnerConfig
from gnnpolicy.errors import Error
from gnnpolicy.features import Topology
from gnnpolicy.learning import kl, losses
from gnnpolicy.learning.advantages import explained_variance, gae, standardise
from gnnpolicy.learning.rollout import Rollout
from gnnpolicy.networks.contract import Actor, Critic
from gnnpolicy.networks.distributions import Gaussian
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
    """Updates a policy and its baseline from rollouts."""

    def __init__(
        self, actor: Actor, critic: Critic, config: LearnerConfig, generator: torch.Generator
    ) -> None:
        self.actor, self.critic, self.config, self.generator = actor, critic, config, generator
        self.rate, self.coefficient = config.lr, 1.0
        self.warm_up = 0
        """Gradient steps left until the policy learns at its full rate."""
        self._parameters = [list(actor.parameters()), list(critic.parameters())]
        groups = [{"params": parameters} for parameters in self._parameters]
        self.optimiser = torch.optim.Adam(groups, lr=config.value_lr, eps=1e-6, fused=True)

    def update(self, rollout: Rollout, topology: Topology) -> dict[str, float]:
        """Learn from one rollout, and return the diagnostics."""
        config = self.config
        targets = self.targets(rollout, topology)
        if not targets.returns.isfinite().all():
            raise _not_finite()
        self.critic.head.rescale(targets.returns)
        groups, samples = targets.returns.shape
        # Even parts, so that no minibatch is left with a sample or two.
        parts = min(samples, max(1, round(groups * samples / config.minibatch)))
        log: dict[str, list[Tensor]] = defaultdict(list)
        skipped = 0
        orders = [torch.randperm(samples, generator=self.generator) for _ in range(config.epochs)]
        for batch in (batch for order in orders for batch in order.tensor_split(parts)):
            loss, moved, terms = self.loss(rollout, targets, topology, batch)
            if config.kl != "off" and moved > kl.STOP_FACTOR * config.kl_target:
                break
            if self._descend(loss):
                for name, term in terms.items():
                    log[name].append(term.detach())
            else:
                skipped += 1
        if not log:
            raise _not_finite()

        now = self._policy_now(rollout, topology)
        divergence = float(rollout.behaviour.kl(now).mean())
        ratio = (now.log_prob(rollout.action) - targets.log_prob).exp()
        metrics = {
            "kl": divergence,
            "clip_fraction": float(((ratio - 1).abs() > (config.clip or 0.2)).float().mean()),
            "explained_variance": explained_variance(targets.value, targets.returns),
            "action_std": float(now.log_std.exp().mean()),
            "entropy": float(now.entropy().mean()),
            "lr": self.rate,
            "kl_coefficient": self.coefficient if config.kl == "penalty" else 0.0,
            "skipped": skipped,
        } | {name: float(torch.stack(terms).mean()) for name, terms in log.items()}
        if config.kl == "rate":
            self.rate = kl.adapt_rate(self.rate, divergence, config.kl_target, config.lr)
        elif config.kl == "penalty":
            self.coefficient = kl.adapt_coefficient(self.coefficient, divergence, config.kl_target)
        # Only now, so that the update saw the features just as the rollout did.
        self.observe(rollout)
        return metrics

    def ease_in(self) -> None:
        """Start slowly. A fresh Adam's first steps would wreck a policy that is already precise."""
        self.warm_up = WARM_UP_STEPS

    def observe(self, rollout: Rollout) -> None:
        """Add a rollout to the normalisers' statistics."""
        self.actor.normaliser.update(sensed(rollout.observation))
        self.critic.normaliser.update(actual(rollout.observation))

    @torch.no_grad()
    def targets(self, rollout: Rollout, topology: Topology) -> Targets:
        """Evaluate the baseline on a whole rollout, and estimate advantages and returns."""
        value_of = self.critic.on(topology)
        time, groups, sims = rollout.reward.shape
        flat = torch.cat([value_of(part) for part in self._chunks(rollout, groups)], dim=1)
        value = flat.view(groups, time, sims).transpose(0, 1)
        next_value = value.roll(-1, dims=0)
        for t, observation in rollout.endings:
            next_value[t] = value_of(observation)
        flags = rollout.terminated, rollout.truncated
        gamma, gae_lambda = self.config.gamma, self.config.gae_lambda
        advantage = gae(rollout.reward, value, next_value, *flags, gamma, gae_lambda)
        advantage = advantage.transpose(0, 1).flatten(1)
        log_prob = rollout.behaviour.log_prob(rollout.action)
        return Targets(log_prob, flat, standardise(advantage), flat + advantage)

    def loss(
        self, rollout: Rollout, targets: Targets, topology: Topology, batch: Tensor
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the loss of the samples `batch`, their mean KL, and the loss's main terms."""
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
        moved = rollout.behaviour.select(batch).kl(policy)
        if config.kl == "penalty":
            loss = loss + losses.kl_penalty(moved, self.coefficient, config.kl_target)
        return loss, moved.detach().mean(), {"policy_loss": surrogate, "value_loss": misfit}

    def _descend(self, loss: Tensor) -> bool:
        """Take a gradient step, unless the loss or its gradient is not finite."""
        self.optimiser.zero_grad()
        loss.backward()
        limit = self.config.max_grad_norm
        norms = [torch.nn.utils.clip_grad_norm_(p, limit, foreach=True) for p in self._parameters]
        finite = bool((loss + sum(norms)).isfinite())
        if finite:
            self.warm_up = max(0, self.warm_up - 1)
            self.optimiser.param_groups[0]["lr"] = self.rate * (1 - self.warm_up / WARM_UP_STEPS)
            self.optimiser.step()
        return finite

    @torch.no_grad()
    def _policy_now(self, rollout: Rollout, topology: Topology) -> Gaussian:
        policy = self.actor.on(topology)
        chunks = self._chunks(rollout, rollout.behaviour.groups)
        return Gaussian.concatenate([policy(part) for part in chunks])

    def _chunks(self, rollout: Rollout, groups: int) -> tuple[Tensor, ...]:
        """Split the observations into pieces that need no more memory than a minibatch."""
        return rollout.observation.split(max(1, self.config.minibatch // groups), dim=1)

    def state_dict(self) -> dict[str, Any]:
        """Return all but the networks' own weights."""
        moments = {str(index): s for index, s in self.optimiser.state_dict()["state"].items()}
        return {
            "rate": self.rate,
            "coefficient": self.coefficient,
            "warm_up": self.warm_up,
            "moments": moments,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`."""
        self.rate, self.coefficient = state["rate"], state["coefficient"]
        self.warm_up = state["warm_up"]
        moments = {int(index): s for index, s in state["moments"].items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def _not_finite() -> Error:
    return Error(
        "The loss is not finite, so nothing was learned from it, and the last checkpoint stands. "
        "Check that the task's rewards are of a sane size, or lower --learner.lr."
    )
