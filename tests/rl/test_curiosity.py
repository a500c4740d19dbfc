"""Exploration in environments that pay nothing until a goal is found."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from support import SEED

from gnnpolicy import train
from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.envs.gymnasium.external import Environment
from gnnpolicy.models.distributions import Categorical
from gnnpolicy.rl import curiosity
from gnnpolicy.rl.collectors import GymCollector
from gnnpolicy.rl.distributed import ALONE

CURIOUS = {"learner.curiosity": 1.0}


class Corridor(gymnasium.Env):
    """An exit lies 30 steps to either side. A random walk finds one once in 5,000 episodes."""

    observation_space, action_space = Box(-30, 30, (1,)), Discrete(2)

    def __init__(self, pay=-1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.place = self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place, self.steps = self.place + 2 * int(action) - 1, self.steps + 1
        out = abs(self.place) == 30
        return np.float32([self.place]), self.pay + out, out, self.steps == 64, {}


@pytest.mark.parametrize("pay", [-1.0, 0.0])
def test_a_goal_that_chance_never_finds_is_learned(pay):
    config = {"learner.sims": 8, "learner.minibatch": 128, "learner.lr": 3e-3, "threads": 1}
    run = train(lambda: Corridor(pay), steps=5000, seed=SEED, config=config | CURIOUS)
    assert run.metrics[0]["return"] == 64 * pay  # the bonus is no part of a score
    assert run.metrics[-1]["length"] < 50


def test_novelty_falls_with_the_visits_and_ignores_units_and_constants():
    seen = torch.eye(3)[[0] * 6 + [1] * 3 + [2]]
    bonus = curiosity.novelty(seen)
    assert bonus[0] < bonus[6] < bonus[9]
    assert (bonus.mean(), bonus.std(correction=0)) == pytest.approx((0, 1), abs=1e-4)
    other = torch.cat([seen * torch.tensor([1, 50, 0.1]) + 2, torch.ones(10, 1)], dim=1)
    assert torch.allclose(curiosity.novelty(other), bonus, atol=1e-3)


def test_the_bonus_is_only_for_blank_rollouts_and_ends_for_good_with_enough_rewards():
    config = settings.apply(Config(), {"learner.sims": 4, "learner.horizon": 4} | CURIOUS)
    first, resumed = (GymCollector(Environment("x", Corridor), config, ALONE) for _ in range(2))

    def changed(collector, pays):
        for env, pay in zip(collector.env.envs.envs, pays, strict=True):
            env.pay = pay
        either = Categorical(torch.full((1, 4, 2), 0.5).log())
        return bool(
            (collector.collect(lambda *_: (either, None), None).reward != torch.tensor(pays)).any()
        )

    assert changed(first, [-1.0] * 4) and not changed(first, [1.0] * 4)
    for _ in range(curiosity.LESSONS - 1):
        assert changed(first, [0.0] * 4) and not changed(first, [-1.0, -1.0, -1.0, -2.0])
    resumed.load_state_dict(first.state_dict())
    assert not changed(resumed, [-1.0] * 4)
