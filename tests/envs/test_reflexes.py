"""The trained pattern policy meets a slope and a shove, neither of which it was trained on."""

import hardware
import numpy as np
import pytest
import torch
from support import DEMO, SEED, pattern_run

import gnnpolicy


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    run = gnnpolicy.load_run(pattern_run(tmp_path_factory.mktemp("stored")))
    return hardware.with_settings(run.policy, {})


def test_it_crosses_a_slope_of_15_degrees(policy):
    assert hardware.crossing(policy, DEMO, "slopes", 4, SEED, 1.5)["across"] >= 0.75


def test_a_standing_robot_steps_when_it_is_shoved_and_then_stands_again(policy):
    task = policy.task_on(DEMO)
    state, steps = hardware.simulate(policy, task, 3, 3.0, SEED)
    state.episodes.command[:] = 0
    lifts = []
    for step, up in enumerate(steps):
        if step == 20:
            state.push(np.array([1, 2]), np.array([[0, 0.45], [0, -0.45]]) * task.body.pace)
        lifts.append(state.feet.height.numpy().max(axis=1) / task.body.height)
        assert up.all()
    lifts = np.array(lifts)
    assert lifts[10:, 0].max() < 0.01 and (lifts[:, 1:].max(axis=0) > 0.05).all()
    assert lifts[-30:].max() < 0.01


def test_straddling_sets_each_foot_further_out(policy):
    widths = []
    for straddle in (0, 0.15):
        own = hardware.with_settings(policy, {"task.straddle": straddle})
        task = own.task_on(DEMO)
        state, steps = hardware.simulate(own, task, 1, 1.0, SEED)
        state.episodes.command.numpy()[:] = 0.2 * task.body.pace, 0, 0
        aside = [
            (state.feet.position[0] - state.root_position) @ state.frame[0, :, 1] for _ in steps
        ]
        widths.append(torch.stack(aside[20:]).abs().mean().item() / task.body.leg_length)
    assert widths[1] - widths[0] == pytest.approx(0.15, abs=0.07)
