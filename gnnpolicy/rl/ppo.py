"""`PPO`: the update of every algorithm, with adaptive KL."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, reduce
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
from gnnpolicy.rl.cuda_graphs import Recorded
from gnnpolicy.rl.distributed import Shard
from gnnpolicy.rl.experience import Experience, Samples, Targets
from gnnpolicy.rl.optim import Optimizer
from gnnpolicy.rl.policy_loss import LossTerms, PolicyLoss
from gnnpolicy.rl.storage import Rollout, select

WARMUP_STEPS = 36
FIRST_WARMUP_STEPS = 72
"""For a robot's networks that have learned nothing yet."""
# Nodes times samples times width, in one pass. Past this, a CPU spends its time on fetching memory.
_CPU_ACTIVATIONS = 768_000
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
        self._warmup_steps = WARMUP_STEPS
        self.optimizer = Optimizer([actor, critic], config.max_grad_norm, config.momentum)
        self._recorded_gradient: Recorded | None = None
        self._is_imitating = False

    def set_imitating(self, is_imitating: bool) -> None:
        """Say whether the rollouts' actions are a teacher's, to be fitted at whatever KL."""
        if is_imitating != self._is_imitating:
            self._recorded_gradient = None
        self._is_imitating = is_imitating

    def update(self, rollout: Rollout, graph: GraphBatch, shard: Shard) -> dict[str, float]:
        """Learn from one rollout, and return the diagnostics."""
        experience = Experience(self.actor, self.critic, self.config, shard, rollout, graph)
        microbatch = self._microbatch_size(rollout)
        targets = self._targets(experience)
        valid_mask = None if rollout.valid_mask is None else rollout.valid_mask.flatten()
        return_mean, return_variance = moments(targets.returns.flatten(), shard.mean, valid_mask)
        if not return_variance.isfinite():
            raise Error(_NOT_FINITE)
        self.critic.head.rescale(return_mean, return_variance)

        minibatches = self._minibatches(rollout, shard)
        epochs = self._run_epochs(experience, targets, minibatches)
        self.optimizer.align(shard.pg)

        with self._products():
            metrics = self._measure(experience, targets, minibatches[0][:, :microbatch])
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
        if not self._is_imitating:
            self._adapt_to_kl(metrics["kl"])
        # Only now, so that the update saw the features just as the rollout did.
        self.update_normalisers(rollout, graph, shard)
        return metrics

    def _run_epochs(
        self, experience: Experience, targets: Targets, minibatches: list[Tensor]
    ) -> _Epochs:
        """Take a gradient step for each minibatch, until the KL is far past its target."""
        config = self.config
        pg = experience.shard.pg
        steps_per_epoch = len(minibatches) // config.epochs
        step_losses: list[Tensor] = []
        skipped = 0
        limits_kl = config.kl != "off" and not self._is_imitating
        for index, batch in enumerate(minibatches):
            if index and index % steps_per_epoch == 0:
                # The critic has learned from this rollout, so its advantages are now better.
                targets = self._targets(experience)
            for _ in range(config.critic_updates - 1):
                gradient, _ = self.gradient(experience, targets, batch, with_policy=False)
                self.optimizer.step(gradient, [None, config.value_lr], pg)
            gradient, stacked_terms = self.gradient(experience, targets, batch)
            terms = LossTerms(*stacked_terms)
            if limits_kl and step_losses and terms.kl > kl.STOP_FACTOR * config.kl_target:
                break
            actor_lr = self.lr * (1 - max(0, self.warmup_left - 1) / self._warmup_steps)
            is_finite = stacked_terms.isfinite().all()
            if is_finite and self.optimizer.step(gradient, [actor_lr, config.value_lr], pg):
                self.warmup_left = max(0, self.warmup_left - 1)
                step_losses.append(torch.stack([terms.policy_loss, terms.value_loss]))
            else:
                skipped += 1
        if not step_losses:
            raise Error(_NOT_FINITE)
        policy_loss, value_loss = torch.stack(step_losses).mean(0).tolist()
        return _Epochs(policy_loss, value_loss, skipped)

    def gradient(
        self, experience: Experience, targets: Targets, batch: Tensor, with_policy: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return a batch's gradient and the terms of its loss, over all ranks and on the host."""
        shard = experience.shard
        loss = PolicyLoss(
            self.actor, self.critic, self.config, shard, self.kl_coefficient, self._is_imitating
        )
        differentiate: Callable[..., Tensor] = partial(self._differentiate, loss)
        count = 1
        # A penalty, or a masked mean, is not the sum of its microbatches'. Nor can either be
        # recorded: the one waits for the other ranks, and the other's shapes keep changing.
        if self.config.kl != "penalty" and experience.rollout.valid is None:
            count = math.ceil(batch.numel() / self._microbatch_size(experience.rollout))
            if not batch.is_cpu and self.actor.is_recordable and self.critic.is_recordable:
                if self._recorded_gradient is None:
                    self._recorded_gradient = Recorded(differentiate, batch.device)
                differentiate = self._recorded_gradient
        _, chunks = batch.shape
        parts = []
        for microbatch in batch.tensor_split(min(count, chunks), dim=1):
            samples = experience.samples(targets, microbatch)
            share = microbatch.numel() / batch.numel()
            parts.append(differentiate(samples, experience.graph, with_policy, share))
        # This is a minibatch's only wait for a GPU.
        mean = shard.mean(reduce(torch.add, parts).cpu())
        weight_count = len(self.optimizer.weights)
        return mean[:weight_count], mean[weight_count:]

    def _differentiate(
        self, loss: PolicyLoss, samples: Samples, graph: GraphBatch, with_policy: bool, share: float
    ) -> Tensor:
        """Return the gradient with the terms after it, so that one exchange carries both."""
        with self._products():
            value, terms = loss(samples, graph, with_policy)
            return self.optimizer.gradient(share * value, share * terms.detach())

    def _targets(self, experience: Experience) -> Targets:
        with self._products():
            return experience.targets(self._microbatch_size(experience.rollout))

    def _products(self) -> AbstractContextManager[None]:
        """Return the block in which networks run. The optimiser needs all of float32's digits."""
        return bfloat16_products(self.config.bfloat16 and self.optimizer.weights.is_cpu)

    def _adapt_to_kl(self, measured_kl: float) -> None:
        target = self.config.kl_target
        if self.config.kl == "rate":
            self.lr = kl.adapt_rate(self.lr, measured_kl, target, self.config.lr)
        elif self.config.kl == "penalty":
            self.kl_coefficient = kl.adapt_coefficient(self.kl_coefficient, measured_kl, target)

    def start_warmup(self, steps: int = WARMUP_STEPS) -> None:
        """Raise the actor's learning rate linearly over the next so many gradient steps.

        A fresh optimiser moves every weight by the full rate, which would wreck a precise policy.
        And until a fresh critic knows what a pose is worth, toppling forward looks like progress.
        """
        self._warmup_steps = steps
        self.warmup_left = steps

    def repeat_warmup(self) -> None:
        self.warmup_left = self._warmup_steps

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
            nodes = len(rollout.observation)
            return min(whole_minibatch, cpu_microbatch(nodes, self.actor.width))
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
    def _measure(self, experience: Experience, targets: Targets, batch: Tensor) -> dict[str, float]:
        """Compare the policy with the rollout's. One microbatch tells that well enough."""
        samples = experience.samples(targets, batch)
        policy, _ = self.actor.unroll(
            samples.observation, experience.graph, samples.first_hidden_state, samples.restarted
        )
        ratio = (policy.log_prob(samples.action) - samples.targets.log_prob).exp()
        per_sample = {
            "kl": samples.behaviour.kl(policy),
            "clip_fraction": ((ratio - 1).abs() > (self.config.clip or _REPORTED_CLIP)).float(),
            "entropy": policy.entropy(),
        }
        valid_mask = samples.valid_mask
        means = {name: losses.mean(values, valid_mask) for name, values in per_sample.items()}
        if isinstance(policy, Gaussian):
            means["action_std"] = policy.log_std.exp().mean()
        over_ranks = experience.shard.mean(torch.stack(list(means.values())))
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


def cpu_microbatch(nodes: int, width: int) -> int:
    """Return how many samples of a graph fit the CPU's caches at once."""
    return max(_SMALLEST_MICROBATCH, _CPU_ACTIVATIONS // (nodes * width))
