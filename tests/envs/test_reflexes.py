"""The shipped policy meets a slope and a shove, neither of which it was trained on."""

import hardware
import numpy as np
import pytest
from support import DEMO, SEED

import gnnpolicy


@pytest.fixture(scope="module")
def policy():
    return hardware.with_settings(gnnpolicy.load_run("locomotion").policy, {})


def test_it_crosses_a_slope_of_15_degrees(policy):
    assert hardware.crossing(policy, DEMO, "slopes", 4, SEED, 1.5)["across"] >= 0.75


def test_a_standing_robot_steps_when_it_is_shoved_and_then_stands_again(policy):
    task = policy.task_on(DEMO)
    state, steps = hardware.simulate(policy, task, 3, 3.0, SEED)
    state.goal[:], lifts = 0, []
    for step, up in enumerate(steps):
        if step == 20:
            state.qvel[1:, 1] += np.array([0.45, -0.45]) * task.body.pace
        lifts.append(state.feet.height.max(axis=1) / task.body.height)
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
        state.goal[:] = 0.2 * task.body.pace, 0, 0
        aside = [
            (state.feet.position[0] - state.root_position) @ state.frame[0, :, 1] for _ in steps
        ]
        widths.append(np.abs(aside[20:]).mean() / task.body.leg_length)
    assert widths[1] - widths[0] == pytest.approx(0.15, abs=0.07)
