"""Rewards as named terms, and task state of any shape."""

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


class Grid(gnnpolicy.Task):
    memory_shape = (2, 5)

    def draw_goals(self, count, rng):
        return rng.normal(size=(count, 4, 2))

    def advance_memory(self, state):
        state.memory[:, 1, 4] += state.goal[:, 3, 1]

    def reward_terms(self):
        return {
            "flat": (0.25, lambda state: np.full(state.sims, 2.0)),
            "kept": (1.0, lambda state: state.memory[:, 1, 4]),
        }


def test_terms_are_logged_and_goals_and_memory_of_any_shape_are_checkpointed():
    job = {"bodies": "snake-3", "task": Grid, "config": QUICK}
    whole = train(steps=256, **job)
    train(steps=128, out="halves", **job)
    resumed = train(steps=256, out="halves", resume=True, **job)
    assert unclocked(resumed.metrics) == unclocked(whole.metrics)
    assert whole.metrics[-1]["reward/flat"] == 0.5 and whole.metrics[-1]["reward/kept"] != 0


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
