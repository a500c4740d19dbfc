"""The trained pattern policy meets a slope and a shove, neither of which it was trained on."""

from itertools import islice

import numpy as np
import pytest
import torch
from support import DEMO, SEED, pattern_run

import gnnpolicy
from gnnpolicy.config import settings
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.rl.acting import act
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy.training.walking_trial import follow, steered


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    run = gnnpolicy.load_run(pattern_run(tmp_path_factory.mktemp("stored")))
    return with_settings(run.policy, {}, has_bodies=True)


def simulate(policy, sims, seconds, command):
    """Return the task, the state of robots at home, and their steps under one command."""
    task = policy.task_on(DEMO)
    steps = round(seconds / task.dt)
    env = env_for([steered(task, steps + 1)], policy.config, sims, SEED, 1)
    env.state.episodes.command[:] = torch.tensor(command) * task.body.pace
    return task, env.state, islice(act(env, policy.actor), steps)


def test_it_crosses_a_slope_of_15_degrees(policy):
    terrain = settings.read({"task.terrain.kind": "slopes", "task.terrain.slope": 15})
    policy = with_settings(policy, terrain, has_bodies=True)
    task = policy.task_on(DEMO)
    speed = 0.3 * task.body.pace
    [row] = follow(policy, task, np.array([[speed, 0, 0]]), SEED)
    assert not row["fell"] and row["measured"][0] > 0.7 * speed


def test_a_standing_robot_steps_when_it_is_shoved_and_then_stands_again(policy):
    task, state, transitions = simulate(policy, 3, 3.0, [0.0, 0, 0])
    lifts = []
    for step, transition in enumerate(transitions):
        if step == 20:
            state.push(np.array([1, 2]), np.array([[0, 0.45], [0, -0.45]]) * task.body.pace)
        lifts.append(state.feet.height.numpy().max(axis=1) / task.body.height)
        assert not transition.step.terminated.any()
    lifts = np.array(lifts)
    assert lifts[10:, 0].max() < 0.01 and (lifts[:, 1:].max(axis=0) > 0.05).all()
    assert lifts[-30:].max() < 0.01


@pytest.mark.parametrize("is_pattern", [True, False])
def test_straddling_sets_each_foot_further_out(policy, is_pattern):
    policy = policy if is_pattern else gnnpolicy.load_run("locomotion").policy
    widths = []
    for straddle in (0.0, 0.15):
        straddling = with_settings(policy, {"task.straddle": straddle}, has_bodies=True)
        task, state, transitions = simulate(straddling, 1, 1.0, [0.2, 0, 0])
        aside = [
            (state.feet.position[0] - state.root_position) @ state.frame[0, :, 1]
            for _ in transitions
        ]
        widths.append(torch.stack(aside[20:]).abs().mean().item() / task.body.leg_length)
    assert widths[1] - widths[0] == pytest.approx(0.15, abs=0.07)
