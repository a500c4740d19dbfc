"""The policy that a run gives out: its weights averaged over updates, its actions over noise."""

import copy

import numpy as np
import pytest
import torch
from support import QUICK, same_weights

from gnnpolicy import load_run, train
from gnnpolicy.models.distributions import clipped_mean
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.rl.trainer import averaging_rate


@pytest.mark.parametrize("std", [0.02, 0.3, 0.85, 2.7])
def test_the_clipped_mean_is_that_of_clipped_samples(std):
    means, z = np.array([-1e9, -3, -1, -0.4, 0, 0.9, 1.2, 30, 1e9]), np.linspace(-8, 8, 20_001)
    samples = (means[:, None] + std * z).clip(-1, 1)
    expected = np.average(samples, axis=1, weights=np.exp(-z * z / 2))
    found = clipped_mean(torch.tensor(means).float(), torch.tensor(std))
    assert found.numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("preset", ["default", "mlp", "nervenet", "transformer"])
def test_a_mean_action_is_what_the_noisy_actions_were_on_average(preset):
    policy = train("snake-3", steps=1, preset=preset, config=QUICK | {"network.log_std": 0}).policy
    env = env_for([policy.task_on("snake-3")], policy.config, 1, 0, 1)
    with torch.no_grad():
        action, _ = policy.actor(env.observe(), env.graph)
    noise = torch.linspace(0, 1, 4002)[1:-1].mul(2).sub(1).erfinv() * 2**0.5
    samples = (action.mean + action.log_std.exp() * noise).clamp(-1, 1)
    torch.testing.assert_close(action.mode[:, 0], samples.mean(1), atol=1e-5, rtol=1e-2)
    assert action.mode.abs().sum() < 0.8 * action.mean.abs().sum()


def test_the_average_covers_a_tenth_of_the_updates_up_to_a_limit():
    assert [1 / averaging_rate(n, 20) for n in (0, 10, 100, 1000)] == pytest.approx([1, 2, 11, 20])
    assert averaging_rate(1000, 1) == 1


def test_the_stored_policy_is_the_average_of_what_was_learned_and_resumes():
    learned = []

    def note(run, _):
        learned.append(copy.deepcopy(run.policy.actor.state_dict()))
        return len(learned) < 3

    train("snake-3", config=QUICK | {"learner.averaging": 1}, callback=note)
    job = {"out": "averaged", "resume": True, "config": QUICK}
    train("snake-3", **job, callback=lambda run, _: len(run.metrics) < 2)
    run = train(**job, callback=lambda *_: False)
    shares = (1 / 11) * (1 / 6), (10 / 11) * (1 / 6), 5 / 6
    for name, found in run.policy.actor.state_dict().items():
        expected = sum(share * one[name] for share, one in zip(shares, learned, strict=True))
        torch.testing.assert_close(found, expected, msg=name)
    assert same_weights(load_run("averaged"), run)
