"""The feet's state, the terms for feet and joints, command ranges, and users' own terms."""

import logging
from functools import cache
from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import (
    DEMO,
    QUICK,
    SEED,
    case,
    forward,
    mujoco_batch,
    pattern_run,
    put,
    simulator,
    state_of,
    step_robot,
    task_for,
    unclocked,
)

import gnnpolicy
from gnnpolicy import Error, evaluate, train
from gnnpolicy.cli.main import main
from gnnpolicy.config.schema import Config
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.tasks import leg_rewards
from gnnpolicy.tasks.state import RobotState

TERMS = ["air_time", "clearance", "slip", "impact", "torque", "acceleration", "joint_limits"]
TERMS += ["contacts", "posture", "stand_still"]
BRIEF = QUICK | {"task.length": 5}


@cache
def walking():
    weights = {f"task.{name}_weight": 2.0 for name in TERMS}
    return task_for(DEMO, "walk", weights | {"task.reset_noise": 0})


@pytest.fixture
def robot():
    return env_for([walking()], Config(), 2, SEED)


def term(robot, name):
    return robot.reward.terms[0][name].numpy()


def rest(robot, steps=1):
    for _ in range(steps):
        step_robot(robot, np.zeros(state_of(robot).action.shape))


def test_standing_feet_touch_and_carry_the_weight_and_lifted_ones_do_not(robot):
    state, body = state_of(robot), walking().body
    rest(robot, 40)
    state.qpos[1, 2] += 0.5
    forward(robot)
    assert state.feet.contact.tolist() == [[True] * 4, [False] * 4]
    assert state.feet.height == pytest.approx(np.repeat([[0], [0.5]], 4, axis=1), abs=0.01)
    assert state.feet.force[..., 2].sum(1) == pytest.approx([9.81 * body.mass, 0], rel=0.03)
    assert not leg_rewards.contacts(robot.state).numpy().any()


def test_a_foots_velocity_is_that_of_mujocos_jacobian(robot):
    state, model = state_of(robot), walking().body.model
    state.qvel[:] = np.random.default_rng(SEED).normal(size=state.qvel.shape)
    forward(robot)
    data, jacobian = mujoco_batch(robot).get_data(0), np.zeros((3, model.nv))
    for leg, link in enumerate(leg.foot for leg in state.body.legs):
        mujoco.mj_jac(model, data, jacobian, None, state.feet.position[0, leg], link)
        assert state.feet.velocity[0, leg] == pytest.approx(jacobian @ data.qvel)


def test_a_drop_gives_the_air_time_and_the_impact_of_free_fall(robot):
    state, body, dt, flight = state_of(robot), walking().body, walking().dt, 0.17
    state.qpos[0, 2] += 9.81 * flight**2 / 2
    put(robot, command=1)
    while not state.feet.landed_after[0].any():
        rest(robot)
    after, speed = state.feet.landed_after[0], state.feet.landing_speed[0]
    assert after == pytest.approx(flight, abs=dt) and speed == pytest.approx(9.81 * after, rel=0.05)
    time = np.sqrt(body.height / 9.81)
    assert term(robot, "air_time")[0] == pytest.approx(2 * (after[0] / time - 0.5) * time / dt)
    energy = np.mean(speed**2) / (9.81 * body.height)
    assert term(robot, "impact") == pytest.approx([-2 * energy * time / dt, 0])
    robot.reset(np.array([0]))
    assert not state.feet.landed_after.any()


def test_sliding_is_slip_on_the_ground_and_a_fault_of_clearance_at_the_wrong_height(robot):
    state, body = state_of(robot), walking().body
    state.qpos[:, 2] += [-1e-3, 0.15 * body.height] - state.feet.height[:, 0]
    state.qvel[:, :2] = 0.3, 0.4
    forward(robot)
    assert leg_rewards.slip(robot.state).numpy() == pytest.approx([0.5 / body.pace, 0])
    assert leg_rewards.clearance(robot.state).numpy() == pytest.approx(
        [0.5 / body.pace * (0.15 + 1e-3 / body.height), 0], abs=1e-6
    )


def test_a_trunk_on_the_floor_is_an_unwanted_contact(robot):
    state = state_of(robot)
    state.qpos[0, 2:7] = 0.01, 0, 1, 0, 0  # on its back
    forward(robot)
    assert state.feet.other_contacts[0, state.body.robot.root_body]
    assert leg_rewards.contacts(robot.state).numpy()[0] >= 1 and not state.feet.contact[0].any()


def test_the_joints_terms_agree_with_hand_arithmetic(robot):
    state, body = state_of(robot), walking().body
    (low, high), home, time = body.model.jnt_range[1], state.qpos[0, 7], body.height / body.pace
    state.qpos[0, 7] = high
    state.qvel[0, 6] = -3
    robot.state.episodes.qvel_change[0, 6] = 0.6
    assert leg_rewards.joint_limits(robot.state).numpy() == pytest.approx([0.05 * (high - low), 0])
    assert leg_rewards.posture(robot.state).numpy() == pytest.approx([(high - home) ** 2 / 12, 0])
    assert leg_rewards.acceleration(robot.state).numpy() == pytest.approx(
        [(30 * time**2) ** 2 / 12, 0]
    )
    assert leg_rewards.joint_motion(robot.state).numpy() == pytest.approx([3 * time / 12, 0])
    forward(robot)
    shares = mujoco_batch(robot).get_data(1).qfrc_actuator[6:] / (body.mass * 9.81 * body.height)
    assert leg_rewards.torque(robot.state).numpy()[1] == pytest.approx(np.mean(shares**2))


def test_moving_costs_only_when_asked_to_stop(robot):
    put(robot, command=[[0, 0, 0], [0.3, 0, 0]])
    step_robot(robot, np.ones((2, 12)))
    assert term(robot, "stand_still")[0] < 0 == term(robot, "stand_still")[1]


@pytest.mark.parametrize("start", [None, "pattern", "locomotion"])
def test_every_term_is_logged_and_a_run_with_them_resumes_exactly(start):
    names = TERMS
    config = {f"task.{name}_weight": 0.1 for name in names} | {"task.length": 6, "threads": 1}
    config |= {"learner.sims": 2, "learner.horizon": 4, "learner.epochs": 1}
    how = {"task": "walk", "init": pattern_run() if start == "pattern" else start, "config": config}
    whole = train(DEMO, steps=24, **how)
    assert {f"reward/{name}" for name in names} <= whole.metrics[0].keys()
    train(DEMO, steps=8, out="parts", **how)
    assert unclocked(train(steps=24, out="parts", resume=True).metrics) == unclocked(whole.metrics)


def test_a_foot_term_needs_legs():
    with pytest.raises(Error, match=r"Set task\.slip_weight to 0"):
        simulator("snake-3", task="run", config={"task.slip_weight": 1})


@pytest.mark.parametrize("recipe", ["plain", "stride", "agile"])
def test_commands_fill_their_ranges(recipe):
    ranges = {"vx": [0.5, 2.0], "yaw_rate": [-0.1, 0.3]}
    task = task_for(DEMO, "walk", {"task.commands": ranges, "task.recipe": recipe})
    env_ids = np.zeros(2000, dtype=int)
    commands = task.sample_commands(RobotState.of(task), env_ids, np.random.default_rng(SEED))
    vx, vy, yaw = commands.numpy().T
    assert [vx.min(), vx.max(), yaw.min(), yaw.max()] == pytest.approx(
        [0.5, 2, -0.1, 0.3], abs=0.02
    )
    assert 0.05 < np.mean(yaw == 0) < 0.6 and vy.min() < 0 < vy.max()


@pytest.mark.parametrize("ends", [[1], [2, 1], [0, 1, 2]])
def test_a_range_needs_its_two_ends_in_order(ends):
    with pytest.raises(Error, match="two numbers, the lower first"):
        task_for(DEMO, "walk", {"task.commands.vx": ends})


def three(state):
    return np.full(state.sims, 3.0)


def test_an_own_term_is_weighted_logged_and_counted_where_it_is_given(caplog):
    config = BRIEF | {"task.own_weights": {"three": -0.5}, "eval.every": 64}
    run = train("snake-3", rewards=three, steps=64, config=config)
    assert run.metrics[0]["reward/three"] == -1.5
    with caplog.at_level(logging.INFO, "gnnpolicy"):
        [plain], [counted] = (evaluate(run, episodes=5, rewards=x) for x in ([], [three]))
    assert caplog.text.count("leave out your own three") == 1
    assert counted["return_mean"] == pytest.approx(plain["return_mean"] - 1.5 * 5)
    assert run.metrics[-1]["eval/snake-3"] == pytest.approx(counted["return_mean"])
    with pytest.raises(Error, match="reward terms of your own: three"):
        train(steps=128, out=run.path, resume=True)
    resumed = train(steps=run.metrics[-1]["steps"] + 1, out=run.path, resume=True, rewards=three)
    assert resumed.metrics[1]["reward/three"] == -1.5
    assert gnnpolicy.load_run(run.path).policy.bind().dt


def test_the_command_line_takes_terms_and_ranges():
    Path("my terms.py").write_text("def up(s): return s.up[:, 2] * 0 + 2\n")
    words = [x for key, value in BRIEF.items() for x in (f"--{key}", str(value))]
    own = ["--reward", "my terms.py:up", "--task.commands.vx", "-0.5", "1", str(case(1))]
    assert main(["train", *own, "--task", "walk", "--steps", "1", "--out", "run", *words]) == 0
    run = gnnpolicy.load_run("run")
    assert run.metrics[0]["reward/up"] == 2 and run.config.task.commands.vx == (-0.5, 1)


def alive(state):
    return three(state)


def scalar(state):
    return 1.0


def broken(state):
    return np.full(state.sims, np.nan)


@pytest.mark.parametrize(
    ("body", "rewards", "weights", "cause"),
    [
        (case(1), "slip", "", "Ours have settings"),
        (case(1), [three, three], "", "Two reward terms are called three"),
        (case(1), three, "tree=1", "names tree"),
        (case(1), three, "three", "takes names and numbers"),
        (case(1), alive, "", "already has a term called alive"),
        (case(1), scalar, "", "Your term scalar must return one value per simulation"),
        (case(1), broken, "", "Your term broken is not finite"),
        ("CartPole-v1", three, "", "Leave --reward out"),
    ],
)
def test_a_bad_term_is_refused_with_its_cause(body, rewards, weights, cause):
    with pytest.raises(Error, match=cause):
        train(body, rewards=rewards, steps=1, config=BRIEF | {"task.own_weights": weights})
