"""Advantages, losses, KL control and the update, against hand arithmetic."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest
import torch
from support import SEED, simulator
from torch.nn.utils import parameters_to_vector

import gnnpolicy
from gnnpolicy.config.schema import LearnerConfig, NetworkConfig
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl import kl, losses
from gnnpolicy.rl.acting import collect
from gnnpolicy.rl.advantages import gae, standardise
from gnnpolicy.rl.distributed import ALONE, partition
from gnnpolicy.rl.experience import Experience
from gnnpolicy.rl.policy_loss import PolicyLoss
from gnnpolicy.rl.ppo import PPO
from gnnpolicy.rl.schedules import scheduled

T = torch.tensor


class Prepared(PPO):
    """A learner that knows its rollout's bodies."""

    def objective(self, rollout):
        return Experience(self.actor, self.critic, self.config, self.shard, rollout, self.graph)

    def targets(self, rollout):
        return self.objective(rollout).targets(7)

    def loss(self, rollout):
        samples = self.objective(rollout).samples(self.targets(rollout), torch.arange(32)[None])
        return PolicyLoss(self.actor, self.critic, self.config, self.shard)(samples, self.graph)

    def learn(self, rollout):
        return self.update(rollout, self.graph, self.shard)


def prepared(*bodies, horizon=8, sims=4, length=1000, **config):
    """Return a learner, a rollout of its policy, and the simulator."""
    sim = simulator(*bodies or ["snake-3"], sims=sims, config={"task.length": length})
    generator = torch.Generator().manual_seed(SEED)
    networks = make_networks(NetworkConfig(), ModelSpec(), SEED)
    learner = Prepared(*networks, LearnerConfig(**config), generator)
    robots = len(sim.state.robot_tasks)
    learner.shard = partition(ALONE, [1] * robots, sims * robots, 16)
    learner.graph = sim.graph
    with torch.no_grad():
        return learner, collect(sim, learner.actor, horizon, generator), sim


def weights(learner):
    return torch.cat([p.detach().flatten() for p in learner.actor.parameters()])


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        # The errors are 1 + 10 - 10 = 1, then 2 + 15 - 20 = -3 or 2 - 20 = -18, then 3 + 20 - 30.
        (False, False, [1 + 0.25 * -4.75, -3 + 0.25 * -7, -7]),
        (False, True, [1 + 0.25 * -3, -3, -7]),
        (True, False, [1 + 0.25 * -18, -18, -7]),
        (True, True, [1 + 0.25 * -18, -18, -7]),
    ],
)
def test_gae_by_hand(terminated, truncated, expected):
    flags = T([False, terminated, False]), T([False, truncated, False])
    advantage = gae(T([1.0, 2, 3]), T([10.0, 20, 30]), T([20.0, 30, 40]), *flags, 0.5, 0.5)
    assert advantage.tolist() == expected


@pytest.mark.parametrize("horizon", [3, 5])
def test_a_time_limit_bootstraps_from_its_own_episode_and_not_the_reset(horizon):
    learner, rollout, sim = prepared(horizon=horizon, length=3, gamma=0.9)
    value = partial(learner.critic, graph=sim.graph)
    assert rollout.truncated[:3, 0, 0].tolist() == [False, False, True]
    returns = learner.targets(rollout).returns
    last_value = value(rollout.observation[:, 8:12])
    assert torch.allclose(returns[:, 8:12], rollout.reward[2] + 0.9 * last_value, atol=1e-5)


def test_a_final_observation_and_the_rollouts_end_are_bootstrapped_from():
    learner, _, sim = prepared(horizon=3, length=3, gamma=0.9)
    sim.step = partial(sim.step, with_final=True)
    with torch.no_grad():
        rollout = collect(sim, learner.actor, 5, learner.generator)
    value = partial(learner.critic, graph=sim.graph)
    final = rollout.endings[0].observation
    assert not torch.allclose(value(final), value(rollout.observation[:, 8:12]), atol=1e-4)
    returns = learner.targets(rollout).returns
    assert torch.allclose(returns[:, 8:12], rollout.reward[2] + 0.9 * value(final), atol=1e-5)
    expected = rollout.reward[4] + 0.9 * value(sim.observe())
    assert torch.allclose(returns[:, 16:], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("updates", "episode_length", "view"),
    [(0, 1000, 100), (100, 1000, 200), (900, 5000, 400), (900, 1000, 200), (900, 0, 100)],
)
def test_the_view_ahead_grows_with_the_updates_and_the_episodes(updates, episode_length, view):
    config = LearnerConfig(gamma=0.99, gamma_halving=100, kl_target=0.04, kl_halving=300)
    now = scheduled(config, updates, episode_length)
    assert 1 / (1 - now.gamma) == pytest.approx(view)
    assert now.kl_target == pytest.approx(12 / (300 + updates))


def test_the_surrogate_by_hand():
    ratio, advantage = T([[1.5, 0.5, 1.5, 0.5]], requires_grad=True), T([[2.0, 2, -1, -1]])
    clipped = losses.surrogate_loss(ratio, advantage, 0.2).mean()
    assert clipped.item() == pytest.approx(-(2.4 + 1 - 1.5 - 0.8) / 4)
    assert torch.autograd.grad(clipped, ratio)[0].tolist() == [[0, -0.5, 0.25, 0]]
    assert losses.surrogate_loss(ratio, advantage, 0).mean().item() == -(3 + 1 - 1.5 - 0.5) / 4


def test_the_penalty_and_the_value_loss_by_hand():
    assert losses.kl_penalty(T(0.015), 2, 0.01).item() == pytest.approx(0.03)
    assert losses.kl_penalty(T(0.12), 2, 0.01).item() == pytest.approx(0.24 + 0.5)
    assert losses.value_loss(T([[1.0, 7]]), T([[3.0, 3]]), T(2.0)).mean().item() == (1 + 4) / 4


def test_advantages_are_standardised_per_body():
    assert torch.allclose(standardise(T([[1.0, 3], [100, 500]])), T([[-1.0, 1], [-1, 1]]))
    assert standardise(T([[5.0]])).tolist() == [[0]]


def test_the_diagnostics_are_those_of_the_whole_update():
    learner, rollout, sim = prepared(kl="off", clip=0.01)
    targets, normaliser = learner.targets(rollout), deepcopy(learner.actor.normaliser)
    metrics = learner.learn(rollout)
    learner.actor.normaliser = normaliser
    now = learner.actor(rollout.observation, sim.graph)[0]
    ratio = (now.log_prob(rollout.action) - targets.log_prob).exp()
    missed = (targets.returns - targets.value).var() / targets.returns.var()
    assert metrics["kl"] == pytest.approx(rollout.behaviour.kl(now).mean().item(), rel=1e-3)
    assert metrics["clip_fraction"] == ((ratio - 1).abs() > 0.01).sum() / 32 > 0
    assert metrics["explained_variance"] == pytest.approx(1 - missed.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("rate", "seen", "expected"),
    [
        (6e-4, 0.031, 5e-4),
        (6e-4, 0.029, 6e-4),
        (6e-4, 0.014, 6e-4),
        (5e-4, 0.013, 6e-4),
        (9e-4, 0, 1e-3),
        (1e-6, 9, 1e-6),
    ],
)
def test_the_rate_follows_the_kl(rate, seen, expected):
    assert kl.adapt_rate(rate, seen, 0.02, 1e-3) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("before", "seen", "expected"),
    [(2, 0.014, 3), (2, 0.012, 2), (2, 0.008, 2), (3, 0.006, 2), (30, 1, 35), (0.03, 0, 1 / 35)],
)
def test_the_coefficient_follows_the_kl(before, seen, expected):
    assert kl.adapt_coefficient(before, seen, 0.01) == pytest.approx(expected)


@pytest.mark.parametrize("clip", [0, 0.2])
@pytest.mark.parametrize("mode", ["rate", "penalty", "off"])
def test_each_mode_adapts_only_its_own_knob(mode, clip):
    learner, rollout, _ = prepared(kl=mode, clip=clip, kl_target=1e-7, minibatch=8)
    assert learner.learn(rollout)["kl"] > 2e-7
    assert (learner.lr < learner.config.lr) == (mode == "rate")
    assert (learner.kl_coefficient > 1) == (mode == "penalty")


def test_a_larger_penalty_gives_a_smaller_step():
    moved = []
    for coefficient in (0.03, 30):
        learner, rollout, _ = prepared(kl="penalty", clip=0, kl_target=1, minibatch=8)
        learner.kl_coefficient = coefficient
        moved.append(learner.learn(rollout)["kl"])
    assert moved[1] < moved[0] / 3


def test_before_any_step_the_ratio_is_one():
    learner, rollout, sim = prepared("centipede-4", "snake-3")
    learner.learn(rollout)  # so that the normaliser and the weights have moved
    with torch.no_grad():
        rollout = collect(sim, learner.actor, 8, learner.generator)
    now = learner.actor(rollout.observation, sim.graph)[0].log_prob(rollout.action)
    ratio = (now - learner.targets(rollout).log_prob).exp()
    assert (ratio - 1).abs().max() < 1e-5


def test_the_value_and_entropy_weights_scale_their_terms():
    learner, rollout, _ = prepared(value_weight=3, entropy_weight=0.5)
    loss, (_, policy, value) = learner.loss(rollout)
    expected = policy + 3 * value - 0.5 * rollout.behaviour.entropy().mean()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize(("horizon", "minibatch"), [(9, 8), (1, 8), (3, 1)])
def test_awkward_sizes_leave_the_weights_finite(horizon, minibatch):
    learner, rollout, _ = prepared(horizon=horizon, sims=1, minibatch=minibatch, entropy_weight=0.1)
    # A single sample has no advantage over the mean, so there only the entropy moves the policy.
    actor_before = weights(learner)
    critic_before = deepcopy(learner.critic.trunk)
    metrics = learner.learn(rollout)
    assert metrics["skipped"] == 0 and not torch.equal(weights(learner), actor_before)
    critic = parameters_to_vector(learner.critic.trunk.parameters())
    assert critic.isfinite().all()
    assert not torch.equal(critic, parameters_to_vector(critic_before.parameters()))
    assert weights(learner).isfinite().all() and T(list(metrics.values())).isfinite().all()


def test_a_minibatch_whose_loss_is_not_finite_is_skipped():
    learner, rollout, _ = prepared(minibatch=8, epochs=2, kl="off")
    action = rollout.action.clone()
    action[0, 0] = torch.nan
    assert learner.learn(replace(rollout, action=action))["skipped"] == 2
    assert weights(learner).isfinite().all()


def test_an_update_with_nothing_finite_is_an_error_and_changes_nothing():
    learner, rollout, _ = prepared()
    before = weights(learner)
    with pytest.raises(gnnpolicy.Error, match="not finite"):
        learner.learn(replace(rollout, reward=rollout.reward * torch.inf))
    assert torch.equal(weights(learner), before)


def test_a_minibatch_in_pieces_has_the_gradient_of_the_whole(monkeypatch):
    learner, rollout, _ = prepared(horizon=25, entropy_weight=0.1)
    inputs = learner.objective(rollout), learner.targets(rollout), torch.arange(100)[None]
    whole = learner.gradient(*inputs)
    monkeypatch.setattr("gnnpolicy.rl.ppo._CPU_ACTIVATIONS", 1)
    assert all(
        torch.allclose(a, b, atol=1e-5)
        for a, b in zip(whole, learner.gradient(*inputs), strict=True)
    )


def test_only_the_part_of_a_mean_action_past_its_limit_is_penalised():
    assert losses.bound_loss(T([-3.0, -1, 0.5, 1.5])).tolist() == [4, 0, 0, 0.25]


def test_the_bound_penalty_brings_back_actions_that_no_advantage_can_reach():
    def farthest(weight):
        learner, _, sim = prepared(bound_weight=weight, kl="off", clip=0.0, epochs=20)
        with torch.no_grad():
            learner.actor.heads[-1].bias[-2] = 50.0  # means of 5, where every action is clipped
            rollout = collect(sim, learner.actor, 8, learner.generator)
        learner.learn(rollout)
        return learner.actor(rollout.observation, learner.graph)[0].mean.mean()

    assert farthest(1.0) < farthest(0.0) - 0.2


def test_an_actors_auxiliary_loss_is_added_to_the_loss_and_to_its_gradient(monkeypatch):
    learner, rollout, _ = prepared()
    plain_loss, plain_terms = learner.loss(rollout)
    unroll = learner.actor.unroll
    extra = torch.tensor(3.0, requires_grad=True)
    monkeypatch.setattr(learner.actor, "unroll", lambda *given: (unroll(*given)[0], extra**2))
    loss, terms = learner.loss(rollout)
    assert loss.item() == pytest.approx(plain_loss.item() + 9)
    assert torch.autograd.grad(loss, extra)[0] == 6
    assert torch.equal(terms, plain_terms)
