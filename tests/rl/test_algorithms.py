"""The other losses, padding, masks and memory, against hand arithmetic."""

import math

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from support import (
    QUICK,
    SEED,
    random_networks,
    random_policy,
    random_state,
    same_weights,
    simulator,
)

from gnnpolicy import load_body, train
from gnnpolicy.config.schema import LearnerConfig, NetworkConfig
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.distributions import Categorical, Gaussian
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl import losses
from gnnpolicy.rl.acting import collect
from gnnpolicy.rl.advantages import gae
from gnnpolicy.rl.distributed import ALONE, partition
from gnnpolicy.rl.experience import Experience
from gnnpolicy.rl.policy_loss import ALL_ACTION
from gnnpolicy.rl.ppo import PPO
from gnnpolicy.rl.storage import Rollout
from gnnpolicy.runs.opening import open_run

T = torch.tensor
ONE = partition(ALONE, [1], 1, 1)


def halves_and_quarters():
    """Return logits whose legal options have the probabilities 1/2, 1/4 and 1/4."""
    logits = T([[[math.log(2), 0, 0, 5]]], requires_grad=True)
    legal = T([[[True, True, True, False]]])
    return logits, legal, Categorical.among(legal, logits)


# Q = (1, 4, 6) has the mean 3, so the regrets are (-2, 1, 3). A logit's effect on sum(pi x) is
# pi_i (x_i - sum(pi x)).
@pytest.mark.parametrize(
    ("algorithm", "loss", "gradient"),
    [
        ("qpg", 0, [1, -0.25, -0.75, 0]),
        ("rpg", 4, [2, -0.5, -1.5, 0]),  # two positive regrets, each lowered as the mean rises
        ("rmpg", -1, [0.5, 0, -0.5, 0]),
    ],
)
def test_the_all_action_losses_by_hand(algorithm, loss, gradient):
    (logits, legal, policy), q = halves_and_quarters(), T([[[1.0, 4, 6, 100]]], requires_grad=True)
    ours = losses.all_action_loss(algorithm, policy.probs, q, legal).sum()
    ours.backward()
    assert ours.item() == pytest.approx(loss, abs=1e-6) and q.grad is None
    assert logits.grad.flatten().tolist() == pytest.approx(gradient, abs=1e-6)


def test_a2c_by_hand_for_both_heads():
    logits, _, policy = halves_and_quarters()
    loss = losses.a2c_loss(policy.log_prob(T([[1]])), T([[2.0]])).sum()
    loss.backward()
    assert loss.item() == pytest.approx(2 * math.log(4))
    assert logits.grad.flatten().tolist() == pytest.approx([1, -1.5, 0.5, 0])
    mean, log_std = T([[1.0]], requires_grad=True), T([[math.log(2)]], requires_grad=True)
    loss = losses.a2c_loss(Gaussian(mean, log_std, T([0]), 1).log_prob(T([[5.0]])), T([[3.0]]))
    loss.sum().backward()
    assert loss.item() == pytest.approx(3 * (2 + math.log(2 * math.sqrt(2 * math.pi))))
    assert (mean.grad.item(), log_std.grad.item()) == pytest.approx((-3, -9))


def test_lambda_one_is_the_return_minus_the_value():
    value, ends = T([10.0, 20, 30]), T([False, False, True])
    ours = gae(T([1.0, 2, 4]), value, value.roll(-1), ends, ~ends & ends, 0.5, 1)
    assert ours.tolist() == [3 - 10, 4 - 20, 4 - 30]


def test_the_categorical_agrees_with_torch_and_never_takes_an_illegal_option():
    generator = torch.Generator().manual_seed(SEED)
    legal = torch.rand(2, 2000, 4, generator=generator) < T([0.5, 0.5, 1, 0])
    logits = 30 * torch.randn(2, 2, 2000, 4, generator=generator) * T([0.1, 0.1, 0.1, 9])
    old, new = (Categorical.among(legal, one) for one in logits)
    p, q = (
        torch.distributions.Categorical(logits=x.masked_fill(~legal, -math.inf)) for x in logits
    )
    action = old.sample(generator)
    assert not old.probs[~legal].any()
    assert all(legal.gather(-1, chosen[..., None]).all() for chosen in (action, old.mode))
    for ours, theirs in (
        (old.log_prob(action), p.log_prob(action)),
        (old.entropy(), p.entropy()),
        (old.kl(new), torch.distributions.kl_divergence(p, q)),
    ):
        assert torch.allclose(ours[0], theirs.sum(0), atol=1e-4)


def padded_episodes(actor, time, junk):
    """Return episodes of 2 and 4 steps, followed by `junk` up to `time`."""
    generator = torch.Generator().manual_seed(SEED)
    steps, lengths = torch.arange(time)[:, None, None], T([2, 4])
    valid, ended = steps < lengths, steps == lengths - 1
    noise = torch.randn(99, 1, 2, 3, generator=generator)[:time].where(valid[..., None], junk)
    seen = {"seen": noise[..., :2].reshape(1, -1, 2), "legal": torch.ones(1, 2 * time, 3).bool()}
    memory = torch.zeros(1, 2 * time, 4) if actor.state_size else None
    with torch.no_grad():
        behaviour = actor(seen, GraphBatch(), memory)[0]
    action, flags = (noise[..., 0] > 0).long().view(1, -1), (ended, ended & False, ended)
    return Rollout(seen, action, behaviour, noise[..., 2], *flags, [], valid, memory)


@pytest.mark.parametrize("memory", [0, 4])
@pytest.mark.parametrize("algorithm", ["ppo", "a2c", *ALL_ACTION])
def test_padding_changes_no_loss_gradient_or_statistic(algorithm, memory):
    seen, actions = spaces.describe(Box(-9, 9, (2,))), spaces.describe(Discrete(3))
    model_spec = ModelSpec(
        observation_space=seen, action_space=actions, action_values=algorithm in ALL_ACTION
    )
    config = LearnerConfig(
        algorithm, chunk=4, entropy_weight=0.1, kl="penalty", critic_updates=2, epochs=1
    )
    results = []
    for time, junk in ((4, 0.0), (8, 7.0)):
        networks = make_networks(NetworkConfig("mlp", memory=memory), model_spec, 0)
        learner, rollout = (
            PPO(*networks, config, torch.Generator()),
            padded_episodes(networks[0], time, junk),
        )
        objective = Experience(*networks, config, ONE, rollout, GraphBatch())
        batch = torch.arange(2 * time).view((time, 2) if memory else (1, -1))
        gradient, terms = learner.gradient(objective, objective.targets(5), batch)
        learner.update(rollout, GraphBatch(), ONE)
        statistics = (
            networks[0].normaliser.mean,
            networks[1].head.std,
            networks[0].normaliser.count.float(),
        )
        results.append(torch.cat([x.flatten() for x in (gradient, terms, *statistics)]))
    assert torch.allclose(*results, atol=1e-5) and results[0][-1] == 6


def test_the_baseline_takes_several_steps_for_each_of_the_policy():
    run = train("CartPole-v1", steps=1, threads=1, config={"learner.algorithm": "qpg"})
    state = open_run(run.path)[1]["learners"]["0"]["optimiser"]
    assert (state["0"]["steps"], state["1"]["steps"]) == (1, 8)


@pytest.mark.parametrize("chunk", [1, 4, 8])
def test_chunks_replay_a_graph_policy_with_memory_across_episodes(chunk):
    sim, networks = (
        simulator("snake-3", "centipede-4", config={"task.length": 3}),
        random_networks(memory=5),
    )
    with torch.no_grad():
        rollout = collect(sim, networks[0], 8, torch.Generator())
    memory = rollout.hidden_state.unflatten(1, (8, 3))
    assert [bool(memory[:, t].any()) for t in range(5)] == [False, True, True, False, True]
    config = LearnerConfig(chunk=chunk)
    objective = Experience(*networks, config, ONE, rollout, sim.graph)
    batch = PPO(*networks, config, torch.Generator())._minibatches(rollout, ONE)[0]
    samples = objective.samples(objective.targets(99), batch)
    replayed, _ = networks[0].unroll(
        samples.observation, sim.graph, samples.first_hidden_state, samples.restarted
    )
    assert len(batch) == chunk
    assert torch.allclose(replayed.mean, rollout.behaviour.mean[:, batch.flatten()], atol=1e-5)


def test_a_controller_remembers_until_it_is_reset():
    policy = random_policy()
    policy._actor = random_networks(memory=5)[0]
    controller, data = policy.bind("snake-3"), random_state(load_body("snake-3"))
    first, second = (controller.act(data).tolist() for _ in range(2))
    controller.reset()
    assert second != first == controller.act(data).tolist()


@pytest.mark.parametrize(
    "variant",
    [
        {"network.memory": 4, "learner.bodies": 2},
        {"learner.algorithm": "a2c", "learner.collect": "episodes", "learner.standardise": "all"},
    ],
)
def test_these_learners_resume_exactly_on_robots(variant):
    job = {"bodies": "snake-3..5", "config": QUICK | variant}
    whole = train(steps=450, **job)
    train(steps=200, out="run", **job)
    assert same_weights(train(steps=450, out="run", resume=True), whole)
