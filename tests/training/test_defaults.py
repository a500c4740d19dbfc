"""The defaults that are fitted to the bodies, against the table in docs/networks.md."""

import math

import pytest
from support import SMALL_NETWORK

from gnnpolicy import train

BRIEF = SMALL_NETWORK | {"learner.horizon": 1, "learner.epochs": 1, "threads": 1}


def settled(bodies):
    return train(bodies, steps=1, config=BRIEF).config


@pytest.mark.parametrize(
    ("body", "gamma", "gae_lambda", "std"),
    [
        ("Hopper-v5", 0.994, 0.92, 0.85),
        ("Ant-v5", 0.989, 0.847, 0.358),
        ("centipede-6", 0.992, 0.876, 0.449),
    ],
)
def test_discounts_and_noise_follow_the_period_and_the_actions(body, gamma, gae_lambda, std):
    config = settled(body)
    found = config.learner.gamma, config.learner.gae_lambda, math.exp(config.network.log_std)
    assert found == pytest.approx((gamma, gae_lambda, std), abs=3e-3)


def test_many_bodies_get_larger_updates_than_a_few():
    few, many = (settled(bodies).learner for bodies in ("snake-2..5", "snake-2..6"))
    assert (few.sims, few.minibatch) == (64, 512) and (many.sims, many.minibatch) == (128, 1024)
