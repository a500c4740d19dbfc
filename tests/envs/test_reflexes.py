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
