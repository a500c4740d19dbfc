"""Rewards as named terms, and a task's memory."""

import numpy as np
import pytest
import torch
from support import QUICK, simulator, unclocked

import gnnpolicy
from gnnpolicy import Error, train


@pytest.mark.parametrize(
    ("body", "task", "names"),
    [
        ("centipede-4", None, {"speed", "alive", "effort", "contact"}),
        ("legged-0", "walk", {"velocity", "turning", "alive", "tilt", "action_rate", "power"}),
        ("reacher-2", "reach", {"distance", "precision", "action_rate"}),
    ],
)
def test_the_terms_add_up_to_the_reward(body, task, names):
    env = simulator(body, task=task)
    shape = len(env.graph.action_node), 3
    total = sum(env.step(torch.full(shape, 0.1 * i)).reward.sum() for i in range(4))
    sums = env.take_rewards()
    assert sums.pop("/steps") == 12 and sums.keys() == names
    assert sum(sums.values()) == pytest.approx(total) and not env.take_rewards()


class Tally(gnnpolicy.Task):
    goal_size = 3

    def reset(self, state, sims, rng):
        state.goal[sims, 1] = rng.normal(size=len(sims))

    def reward(self, state):
        state.memory[:, 2] += state.goal[:, 1]
        return state.memory[:, 2]


def flat(state):
    return np.full(state.sims, 2.0)


def test_terms_are_logged_and_goals_and_memory_are_checkpointed():
    config = QUICK | {"task.own_weights": {"flat": 0.25}}
    job = {"bodies": "snake-3", "task": Tally, "rewards": flat, "config": config}
    whole = train(steps=256, **job)
    train(steps=128, out="halves", **job)
    resumed = train(steps=256, out="halves", resume=True, **job)
    assert unclocked(resumed.metrics) == unclocked(whole.metrics)
    assert whole.metrics[-1]["reward/flat"] == 0.5 and whole.metrics[-1]["reward/task"] != 0


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_reward_that_is_not_finite_is_named_and_stops_a_run_if_it_never_is(value, caplog):
    class Sometimes(gnnpolicy.Task):
        def reward(self, state):
            return np.where(state.steps == 3, value, 1.0)

    class Always(gnnpolicy.Task):
        def reward(self, state):
            return np.full(state.sims, value)

    train("snake-3", task=Sometimes, steps=1, config=QUICK)
    assert caplog.text.count("Sometimes.reward is not finite") == 1
    with pytest.raises(Error, match=r"Always\.reward is not finite"):
        train("snake-3", task=Always, steps=1, config=QUICK)
