"""`PPO`: the update of every algorithm, with adaptive KL."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpolicy.config.schema import LearnerConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.distributions import Gaussian
from gnnpolicy.processors import bfloat16_products
from gnnpolicy.rl import kl, losses
from gnnpolicy.rl.advantages import moments
from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.optim import Optimizer
from gnnpolicy.rl.policy_loss import LossTerms, PolicyLoss, Targets
from gnnpolicy.rl.storage import Rollout, select

WARMUP_STEPS = 36
# Nodes times samples in one pass. Past this, a CPU spends its time on fetching fresh memory.
_CPU_NODE_SAMPLES = 24_000
_SMALLEST_MICROBATCH = 32
_REPORTED_CLIP = 0.2  # what `clip_fraction` is measured against when clipping is off
_NOT_FINITE = (
    "The loss is not finite, so nothing was learned from it, and the last checkpoint stands. "
    "Check that the task's rewards are of a sane size, or lower --learner.lr."
)


class _Epochs(NamedTuple):
    """What an update's gradient steps came to."""

    policy_loss: float
    """The mean over the steps taken, as `value_loss` is."""
    value_loss: float
    skipped: int
    """Steps not taken because their loss or gradient was not finite."""


class PPO:
    """Updates an actor and its critic from rollouts. Each rank brings its share of them.

    A *minibatch* makes one gradient step. It goes through the networks in *microbatches*, whose
    gradients are added up.

    Attributes:
        lr: the actor's learning rate, which adapts to the KL if `config.kl` is `rate`.
        kl_coefficient: that of the KL penalty, which adapts if `config.kl` is `penalty`.
        warmup_left: gradient steps until the actor learns at its full rate.
    """

    def __init__(
        self, actor: Actor, critic: Critic, config: LearnerConfig, generator: torch.Generator
    ) -> None:
        self.actor = actor
        self.critic = critic
        self.config = config
        self.generator = generator
        self.lr = config.lr
        self.kl_coefficient = 1.0
        self.warmup_left = 0
        self.optimizer = Optimizer([actor, critic], config.max_grad_norm, config.momentum)

    def update(self, rollout: Rollout, graph: GraphBatch, shard: Shard) -> dict[str, float]:
        """Learn from one rollout, and return the diagnostics."""
        objective = PolicyLoss(self.actor, self.critic, self.config, shard, rollout, graph)
        microbatch = self._microbatch_size(rollout)
        targets = objective.targets(microbatch)
        valid_mask = None if rollout.valid_mask is None else rollout.valid_mask.flatten()
        return_mean, return_variance = moments(targets.returns.flatten(), shard.mean, valid_mask)
        if not return_variance.isfinite():
            raise Error(_NOT_FINITE)
        self.critic.head.rescale(return_mean, return_variance)

        minibatches = self._minibatches(rollout, shard)
        epochs = self._run_epochs(objective, targets, minibatches)
        self.optimizer.align(shard)

        metrics = self._measure(objective, targets, minibatches[0][:, :microbatch])
        value_error = (targets.returns - targets.value).flatten()
        _, error_variance = moments(value_error, shard.mean, valid_mask)
        metrics |= {
            "explained_variance": float(1 - error_variance / (return_variance + 1e-8)),
            "lr": self.lr,
            "kl_coefficient": self.kl_coefficient if self.config.kl == "penalty" else 0.0,
            "skipped": epochs.skipped,
            "policy_loss": epochs.policy_loss,
            "value_loss": epochs.value_loss,
        }
        self._adapt_to_kl(metrics["kl"])
        # Only now, so that the update saw the features just as the rollout did.
        self.update_normalisers(rollout, graph, shard)
        return metrics

    def _run_epochs(
        self, objective: PolicyLoss, targets: Targets, minibatches: list[Tensor]
    ) -> _Epochs:
        """Take a gradient step for each minibatch, until the KL is far past its target."""
        config = self.config
        steps_per_epoch = len(minibatches) // config.epochs
        step_losses: list[Tensor] = []
        skipped = 0
        for index, batch in enumerate(minibatches):
            if index and index % steps_per_epoch == 0:
                # The critic has learned from this rollout, so its advantages are now better.
                targets = objective.targets(self._microbatch_size(objective.rollout))
            for _ in range(config.critic_updates - 1):
                gradient, _ = self.gradient(objective, targets, batch, with_policy=False)
                self.optimizer.step(gradient, [None, config.value_lr])
            gradient, stacked_terms = self.gradient(objective, targets, batch)
            terms = LossTerms(*stacked_terms)
            if config.kl != "off" and step_losses and terms.kl > kl.STOP_FACTOR * config.kl_target:
                break
            actor_lr = self.lr * (1 - max(0, self.warmup_left - 1) / WARMUP_STEPS)
            is_finite = stacked_terms.isfinite().all()
            if is_finite and self.optimizer.step(gradient, [actor_lr, config.value_lr]):
                self.warmup_left = max(0, self.warmup_left - 1)
                step_losses.append(torch.stack([terms.policy_loss, terms.value_loss]))
            else:
                skipped += 1
        if not step_losses:
            raise Error(_NOT_FINITE)
        policy_loss, value_loss = torch.stack(step_losses).mean(0).tolist()
        return _Epochs(policy_loss, value_loss, skipped)

    def gradient(
        self, objective: PolicyLoss, targets: Targets, batch: Tensor, with_policy: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return a batch's gradient and the terms of its loss, over all ranks."""
        if self.config.kl == "penalty" or objective.rollout.valid is not None:
            count = 1  # a penalty, or a masked mean, is not the sum of its microbatches'
        else:
            count = math.ceil(batch.numel() / self._microbatch_size(objective.rollout))
        _, chunks = batch.shape

        def microbatch_losses() -> Iterator[tuple[Tensor, Tensor]]:
            for microbatch in batch.tensor_split(min(count, chunks), dim=1):
                loss, terms = objective.loss(targets, microbatch, self.kl_coefficient, with_policy)
                share = microbatch.numel() / batch.numel()
                yield loss * share, terms * share

        with bfloat16_products(self.config.bfloat16 and batch.is_cpu):
            return self.optimizer.gradient(microbatch_losses(), objective.shard)

    def _adapt_to_kl(self, measured_kl: float) -> None:
        target = self.config.kl_target
        if self.config.kl == "rate":
            self.lr = kl.adapt_rate(self.lr, measured_kl, target, self.config.lr)
        elif self.config.kl == "penalty":
            self.kl_coefficient = kl.adapt_coefficient(self.kl_coefficient, measured_kl, target)

    def start_warmup(self) -> None:
        """Raise the actor's learning rate linearly over the next `WARMUP_STEPS` gradient steps.

        A fresh optimiser moves every weight by the full rate, which would wreck a precise policy.
        """
        self.warmup_left = WARMUP_STEPS

    def update_normalisers(self, rollout: Rollout, graph: GraphBatch, shard: Shard) -> None:
        """Add a rollout to the normalisers' statistics."""
        observation = rollout.observation
        if rollout.valid_mask is not None:
            valid_samples = rollout.valid_mask.any(0).nonzero().flatten()
            observation = select(observation, valid_samples)
        [steps] = shard.pg.sum(torch.tensor([rollout.steps])).tolist()
        for network in (self.actor, self.critic):
            network.observe(observation, graph, steps, shard.pg.sum)

    def _microbatch_size(self, rollout: Rollout) -> int:
        """Return how many samples to put through a network at once."""
        _, groups, _ = rollout.reward.shape
        # The number of minibatches is rounded, so one may hold up to twice the samples asked for.
        whole_minibatch = 2 * max(1, self.config.minibatch // groups)
        if isinstance(rollout.observation, Tensor) and rollout.reward.is_cpu:
            return min(whole_minibatch, cpu_microbatch(nodes=len(rollout.observation)))
        return whole_minibatch

    def _minibatches(self, rollout: Rollout, shard: Shard) -> list[Tensor]:
        """Return the batch of each gradient step of each epoch, `[length, chunks]`."""
        time, _, sims = rollout.reward.shape
        bptt_length = 1 if rollout.hidden_state is None else min(self.config.chunk, time)
        samples = torch.arange(time * sims, device=rollout.reward.device)
        chunks = samples.view(-1, bptt_length, sims).transpose(0, 1).flatten(1)
        if rollout.valid_mask is not None:
            is_valid = rollout.valid_mask.any(0)
            chunks = chunks[:, is_valid[chunks].any(0)]
        _, chunk_count = chunks.shape

        # Every rank takes the same number of steps, so each learns the others' sizes: it fills
        # its own column of `[2, ranks]`, and the ranks add these up.
        sizes = torch.zeros(2, shard.pg.size, dtype=torch.long)
        sizes[:, shard.pg.rank] = torch.tensor([rollout.steps, chunk_count])
        steps_by_rank, chunks_by_rank = shard.pg.sum(sizes)
        # Even parts, so that no minibatch is left with a sample or two.
        parts = round(int(steps_by_rank.sum()) / self.config.minibatch)
        parts = max(1, min(parts, int(chunks_by_rank.min())))

        minibatches: list[Tensor] = []
        for _ in range(self.config.epochs):
            order = torch.randperm(chunk_count, generator=self.generator)
            minibatches += chunks[:, order.to(chunks.device)].tensor_split(parts, dim=1)
        return minibatches

    @torch.no_grad()
    def _measure(self, objective: PolicyLoss, targets: Targets, batch: Tensor) -> dict[str, float]:
        """Compare the policy with the rollout's. One microbatch tells that well enough."""
        rollout = objective.rollout
        samples = batch.flatten()
        policy, _ = objective.unroll(batch, select(rollout.observation, samples))
        ratio = (policy.log_prob(rollout.action[:, samples]) - targets.log_prob[:, samples]).exp()
        per_sample = {
            "kl": rollout.behaviour.select(samples).kl(policy),
            "clip_fraction": ((ratio - 1).abs() > (self.config.clip or _REPORTED_CLIP)).float(),
            "entropy": policy.entropy(),
        }
        valid_mask = objective.valid_mask(batch)
        means = {name: losses.mean(values, valid_mask) for name, values in per_sample.items()}
        if isinstance(policy, Gaussian):
            means["action_std"] = policy.log_std.exp().mean()
        over_ranks = objective.shard.mean(torch.stack(list(means.values())))
        return dict(zip(means, over_ranks.tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        """Return all but the networks' own weights."""
        return {
            "rate": self.lr,
            "coefficient": self.kl_coefficient,
            "warm_up": self.warmup_left,
            "optimiser": self.optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`."""
        self.lr = state["rate"]
        self.kl_coefficient = state["coefficient"]
        self.warmup_left = state["warm_up"]
        self.optimizer.load_state_dict(state["optimiser"])


def cpu_microbatch(nodes: int) -> int:
    """Return how many samples of a graph fit the CPU's caches at once."""
    return max(_SMALLEST_MICROBATCH, _CPU_NODE_SAMPLES // nodes)
