"""`PPO`: the one update loop, with adaptive KL."""

from collections.abc import Iterator
from typing import Any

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
from gnnpolicy.rl.policy_loss import PolicyLoss, Targets
from gnnpolicy.rl.storage import Rollout, select

WARM_UP_STEPS = 36
# Nodes times samples in one pass. Past this, a CPU spends its time on fetching fresh memory.
_CPU_PIECE = 24_000


class PPO:
    """Updates a policy and its baseline from rollouts. Each rank brings its share of them."""

    def __init__(
        self, actor: Actor, critic: Critic, config: LearnerConfig, generator: torch.Generator
    ) -> None:
        self.actor, self.critic, self.config, self.generator = actor, critic, config, generator
        self.lr, self.kl_coefficient = config.lr, 1.0
        self.warm_up = 0
        """Gradient steps left until the policy learns at its full rate."""
        self.optimizer = Optimizer([actor, critic], config.max_grad_norm, config.momentum)

    def update(self, rollout: Rollout, graph: GraphBatch, shard: Shard) -> dict[str, float]:
        """Learn from one rollout, and return the diagnostics."""
        config = self.config
        objective = PolicyLoss(self.actor, self.critic, config, shard, rollout, graph)
        piece = self._piece(objective)
        targets = first = objective.targets(piece)
        real = None if rollout.real is None else rollout.real.flatten()
        mean, variance = moments(targets.returns.flatten(), shard.mean, real)
        if not variance.isfinite():
            raise _not_finite()
        self.critic.head.rescale(mean, variance)
        batches = self._minibatches(rollout, shard)
        taken: list[Tensor] = []
        skipped = 0
        for index, batch in enumerate(batches):
            if index and index % (len(batches) // config.epochs) == 0:
                # The baseline has learned from this rollout, so its advantages are now better.
                targets = objective.targets(piece)
            for _ in range(config.critic_updates - 1):
                gradient, _ = self.gradient(objective, targets, batch, with_policy=False)
                self.optimizer.step(gradient, [None, config.value_lr])
            gradient, terms = self.gradient(objective, targets, batch)
            if config.kl != "off" and taken and terms[0] > kl.STOP_FACTOR * config.kl_target:
                break
            rate = self.lr * (1 - max(0, self.warm_up - 1) / WARM_UP_STEPS)
            if terms.isfinite().all() and self.optimizer.step(gradient, [rate, config.value_lr]):
                self.warm_up = max(0, self.warm_up - 1)
                taken.append(terms[1:])
            else:
                skipped += 1
        if not taken:
            raise _not_finite()
        self.optimizer.align(shard)

        metrics = self._measure(objective, targets, batches[0][:, :piece])
        _, missed = moments((first.returns - first.value).flatten(), shard.mean, real)
        policy_loss, value_loss = torch.stack(taken).mean(0).tolist()
        metrics |= {
            "explained_variance": float(1 - missed / (variance + 1e-8)),
            "lr": self.lr,
            "kl_coefficient": self.kl_coefficient if config.kl == "penalty" else 0.0,
            "skipped": skipped,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
        }
        moved = metrics["kl"]
        if config.kl == "rate":
            self.lr = kl.adapt_rate(self.lr, moved, config.kl_target, config.lr)
        elif config.kl == "penalty":
            self.kl_coefficient = kl.adapt_coefficient(self.kl_coefficient, moved, config.kl_target)
        # Only now, so that the update saw the features just as the rollout did.
        self.observe(rollout, graph, shard)
        return metrics

    def gradient(
        self, objective: PolicyLoss, targets: Targets, batch: Tensor, with_policy: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return a batch's gradient and the terms of its loss, over all ranks."""
        # A penalty, or a mean over some of the samples, is not the sum of its pieces'.
        whole = self.config.kl == "penalty" or objective.rollout.valid is not None
        count = 1 if whole else -(-batch.numel() // self._piece(objective))

        def pieces() -> Iterator[tuple[Tensor, Tensor]]:
            for piece in batch.tensor_split(min(count, batch.shape[1]), dim=1):
                loss, terms = objective.loss(targets, piece, self.kl_coefficient, with_policy)
                part = piece.numel() / batch.numel()
                yield loss * part, terms * part

        with bfloat16_products(self.config.bfloat16 and batch.is_cpu):
            return self.optimizer.gradient(pieces(), objective.shard)

    def start_warmup(self) -> None:
        """Start slowly. A fresh optimiser's first steps would wreck a precise policy."""
        self.warm_up = WARM_UP_STEPS

    def observe(self, rollout: Rollout, graph: GraphBatch, shard: Shard) -> None:
        """Add a rollout to the normalisers' statistics."""
        observation = rollout.observation
        if rollout.real is not None:
            observation = select(observation, rollout.real.any(0).nonzero()[:, 0])
        [steps] = shard.pg.sum(torch.tensor([rollout.steps])).tolist()
        for network in (self.actor, self.critic):
            network.observe(observation, graph, steps, shard.pg.sum)

    def _piece(self, objective: PolicyLoss) -> int:
        """Return how many samples to put through a network at once."""
        reward, observation = objective.rollout.reward, objective.rollout.observation
        most = max(1, self.config.minibatch // reward.shape[1])
        if isinstance(observation, Tensor) and reward.is_cpu:
            return min(2 * most, cpu_microbatch(len(observation)))
        return 2 * most

    def _minibatches(self, rollout: Rollout, shard: Shard) -> list[Tensor]:
        """Return the batch of each gradient step. Every rank takes the same number of steps."""
        time, _, sims = rollout.reward.shape
        length = 1 if rollout.memory is None else min(self.config.chunk, time)
        samples = torch.arange(time * sims, device=rollout.reward.device)
        chunks = samples.view(-1, length, sims).transpose(0, 1).flatten(1)
        if rollout.real is not None:
            chunks = chunks[:, rollout.real.any(0)[chunks].any(0)]
        own = torch.arange(shard.pg.size) == shard.pg.rank
        steps, counts = shard.pg.sum(torch.tensor([[rollout.steps], [chunks.shape[1]]]) * own)
        # Even parts, so that no minibatch is left with a sample or two.
        parts = max(1, min(round(int(steps.sum()) / self.config.minibatch), int(counts.min())))
        batches: list[Tensor] = []
        for _ in range(self.config.epochs):
            order = torch.randperm(chunks.shape[1], generator=self.generator)
            batches += chunks[:, order.to(chunks.device)].tensor_split(parts, dim=1)
        return batches

    @torch.no_grad()
    def _measure(self, objective: PolicyLoss, targets: Targets, batch: Tensor) -> dict[str, float]:
        """Compare the policy with the rollout's. One minibatch tells that well enough."""
        rollout, samples = objective.rollout, batch.flatten()
        now = objective.replay(batch, select(rollout.observation, samples))
        ratio = (now.log_prob(rollout.action[:, samples]) - targets.log_prob[:, samples]).exp()
        measures = {
            "kl": rollout.behaviour.select(samples).kl(now),
            "clip_fraction": ((ratio - 1).abs() > (self.config.clip or 0.2)).float(),
            "entropy": now.entropy(),
        }
        means = {name: losses.mean(x, objective.valid(batch)) for name, x in measures.items()}
        if isinstance(now, Gaussian):
            means["action_std"] = now.log_std.exp().mean()
        shared = objective.shard.mean(torch.stack(list(means.values())))
        return dict(zip(means, shared.tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        """Return all but the networks' own weights."""
        return {
            "rate": self.lr,
            "coefficient": self.kl_coefficient,
            "warm_up": self.warm_up,
            "optimiser": self.optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`."""
        self.lr, self.kl_coefficient = state["rate"], state["coefficient"]
        self.warm_up = state["warm_up"]
        self.optimizer.load_state_dict(state["optimiser"])


def cpu_microbatch(nodes: int) -> int:
    """Return how many samples of a graph fit the CPU's caches at once."""
    return max(32, _CPU_PIECE // nodes)


def _not_finite() -> Error:
    return Error(
        "The loss is not finite, so nothing was learned from it, and the last checkpoint stands. "
        "Check that the task's rewards are of a sane size, or lower --learner.lr."
    )
