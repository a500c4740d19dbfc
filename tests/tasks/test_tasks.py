"""The general tasks, and tasks that users write."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    LEARNS,
    QUICK,
    SEED,
    case,
    columns,
    forward,
    put,
    simulator,
    state_of,
    step_robot,
    terminated,
)
from urdf import arm, quadruped, write

import gnnpolicy
from gnnpolicy import Error, evaluate, load_run, train
from gnnpolicy.cli.main import main
from gnnpolicy.config.schema import SearchConfig
from gnnpolicy.evolution.spaces.land import Crawler

HIGH = """
import pathlib
import gnnpolicy

pathlib.Path("ran").touch()

class High(gnnpolicy.Task):
    def reward(self, state):
        return state.geom_xpos[:, 1, 2]
"""


def at_home(source, task, sims=4, **config):
    world = simulator(source, sims=sims, task=task, config={"task": config})
    state = state_of(world)
    state.qpos[:] = state.body.home.data.qpos
    state.qvel[:] = 0
    forward(world)
    return world, state


def test_walk_pays_most_for_the_command_in_the_robots_own_frame():
    world, state = at_home(write(quadruped()), "walk")
    [task] = world.state.robot_tasks
    state.qpos[:, 3:7] = np.array([1, 0, 0, 1]) / 2**0.5  # facing +y
    state.qvel[:, 5] = 0.3, 0.3, 0.3, -0.3
    forward(world)
    put(world, command=[0.5, 0, 0.3], velocity=[[0, 0.5, 0], [0.5, 0, 0], [0, 1, 0], [0, 0.5, 0]])
    for _ in range(200):  # the motion is averaged over a stride
        task.update_memory(world.state)
    reward = world.reward().numpy()
    assert reward[0] == pytest.approx(1 + task.config.alive_weight)
    assert np.all(reward[1:] < reward[0] - 0.1)


def test_walks_commands_change_include_stops_and_respect_a_planar_root():
    config = {"task": {"max_speed": 2, "min_height": 0, "min_up": -1}, "body.dt": 1}
    sim = simulator(case(3), sims=100, task="walk", config=config)
    goal = sim.state.episodes.command.numpy()
    before = goal.copy()
    *earlier, step = [sim.step(torch.zeros(1, 100)) for _ in range(3)]
    assert not earlier[-1].truncated.any() and np.count_nonzero(goal != before) > 80
    # The learner sees a time limit, and the episode goes on.
    assert step.truncated.all() and not step.episodes
    assert 1.8 < goal[:, 0].max() <= 2 and np.any(goal[:, 0] == 0) and not goal[:, 1:].any()
    assert np.allclose(columns(step.observation[0], "goal"), goal / 2, atol=1e-6)


@pytest.mark.parametrize("task", ["run", "walk", "balance"])
def test_a_fall_is_a_low_or_a_tilted_root_and_both_are_settings(task):
    def ended(**config):
        world, state = at_home(write(quadruped()), task, 3, **config)
        state.qpos[1, 2] = 0.1
        state.qpos[2, 3:7] = np.cos(0.6), np.sin(0.6), 0, 0
        forward(world)
        return terminated(world).tolist()

    assert ended() == [False, True, True]
    assert ended(min_height=0, min_up=-1) == [False, False, False]


def test_balance_shoves_a_mobile_robot_and_watches_a_fixed_ones_tip():
    state = state_of(simulator(write(quadruped()), sims=20, task="balance"))
    assert state.qvel[:, :2].all() and not state.qvel[:, 2:].any()
    world, state = at_home(write(arm()), "balance", 2)
    state.qpos[1, 1] = 1.5
    forward(world)
    assert terminated(world).tolist() == [False, True]


def test_reachs_targets_are_reachable_and_its_tip_is_the_arms_end():
    world, state = at_home(write(arm()), "reach", 200)
    assert np.allclose(state.tip, [0, 0, 0.8])
    from_shoulder = np.linalg.norm(state.goal - [0, 0, 0.4], axis=1)
    assert np.all((from_shoulder <= 0.4) & (from_shoulder >= 0.4 * np.cos(0.5)))
    assert np.ptp(state.goal, axis=0).min() > 0.2
    [task] = world.state.robot_tasks
    assert world.reward().argmax() == task.measures(world.state)["misses"].argmin()


def test_pull_is_how_fast_a_joint_closes_on_the_target():
    sim = simulator(write(arm()), sims=1)
    state = state_of(sim)
    size = state.body.size
    pull = columns(sim.observe()[1:, 0], "pull")

    def cost():
        forward(sim)
        return 0.5 * np.square((state.goal - state.tip) / size).sum()

    for joint in range(3):
        before = cost()
        state.qpos[0, joint] += 1e-6
        assert pull[joint] == pytest.approx((before - cost()) / 1e-6, abs=1e-4)


def test_an_arm_really_learns_to_reach():
    config = LEARNS | {"task.length": 40}
    before, after = (
        np.median(
            evaluate(train(write(arm()), steps=steps, config=config), episodes=40)[0]["misses"]
        )
        for steps in (1, 16_000)
    )
    assert after < before / 2


def test_a_users_task_from_a_file_is_passed_again_and_never_run_by_loading(capsys):
    Path("my task.py").write_text(HIGH)
    run = train(case(1), task="my task.py:High", steps=400, seed=SEED, out="run", config=QUICK)
    assert 0.1 < run.metrics[-1]["return"] / run.metrics[-1]["length"] < 0.6
    Path("ran").unlink()
    for call in (
        lambda: evaluate("run"),
        lambda: load_run("run").policy.bind(),
        lambda: train(out="run", steps=600, resume=True),
    ):
        with pytest.raises(Error, match=r"Pass it again: --task file\.py:High"):
            call()
    assert not Path("ran").exists()
    assert (
        train(task="my task.py:High", out="run", steps=600, resume=True).metrics[-1]["steps"] == 640
    )
    assert main(["eval", "run", "--task", "my task.py:High", "--episodes", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["results"][0]["task"] == "user:High"


def test_a_file_name_planted_in_a_run_is_not_run():
    Path("planted.py").write_text(HIGH)
    train(case(1), task="run", steps=1, out="run", config=QUICK)
    for file in (Path("run/config.toml"), Path("run/run.json")):
        file.write_text(file.read_text().replace('"run"', '"planted.py:High"'))
    for call in (
        lambda: evaluate("run"),
        lambda: evaluate("run", case(3)),
        lambda: train(out="run", steps=999, resume=True),
        lambda: train(case(3), init="run", steps=1),
    ):
        with pytest.raises(Error, match=r"There is no task|names code"):
            call()
    assert not Path("ran").exists()


class Scalar(gnnpolicy.Task):
    def reward(self, state):
        return state.height.sum()


class Holey(gnnpolicy.Task):
    def reward(self, state):
        return np.where(state.steps == 5, np.nan, 1.0)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Scalar, r"shape \(8,\), but returned shape \(\)"),
        (gnnpolicy.Task, "has no reward"),
        (print, "subclass of gnnpolicy.Task"),
        ("gone.py:Task", "There is no file gone.py"),
    ],
)
def test_a_broken_task_is_explained(task, message):
    with pytest.raises(Error, match=message):
        train(case(1), task=task, config=QUICK)


def test_a_reward_that_is_not_a_number_counts_as_a_divergence():
    run = train(case(1), task=Holey, steps=1, config=QUICK)
    assert run.metrics[0]["diverged"] > 0 and run.metrics[0]["return"] == 4


@pytest.mark.parametrize(
    ("quaternion", "cost"), [([1, 0, 0, 0], 0), ([1, 0, 0, 1], 0.5), ([0, 0, 1, 0], 2)]
)
def test_a_crawler_in_flight_earns_its_speed_less_its_turn_and_its_tilt(quaternion, cost):
    space, rng = Crawler(SearchConfig()), np.random.default_rng(0)
    world = simulator(space.build(space.sample(rng)), sims=1)
    state = state_of(world)
    still = np.zeros(state.action.shape)
    state.qpos[0, 2:7], state.qvel[0, 0] = [9, *quaternion], 2
    step_robot(world, still)  # whose speed includes the jump
    assert step_robot(world, still).reward[0] == pytest.approx(2 - cost, abs=0.01)
