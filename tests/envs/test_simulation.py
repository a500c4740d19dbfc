"""Stepping, resetting, diverging, and the built-in tasks."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from support import (
    QUICK,
    SEED,
    case,
    forward,
    put,
    simulator,
    state_of,
    step_robot,
    task_for,
    terminated,
    without_resets,
)

import gnnpolicy
from gnnpolicy.envs import checkpointing


def actions(sim, count, seed=SEED):
    shape = (count, len(sim.graph.action_node), sim.sims)
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_a_body_steps_the_same_alone_and_beside_others():
    alone, together = simulator("snake-3"), simulator("snake-3", case(2), "Hopper-v5")
    checkpointing.load_robot_state(alone, 0, checkpointing.robot_state(together, 0))
    for action in actions(together, 10):
        one, all_three = alone.step(action[:2]), together.step(action)
        assert torch.equal(one.observation, all_three.observation[:3])
        assert np.array_equal(one.reward[0], all_three.reward[0])
    assert all_three.reward.shape == (3, 3)


def test_a_blow_up_that_mujoco_hides_ends_the_episode_and_earns_nothing():
    sim = simulator(case(10), sims=1, config={"body.dt": 0.1})
    for _ in range(3):  # MuJoCo's own counter does not grow on a repeat
        step = sim.step(torch.ones(1, 1))
        assert step.terminated[0, 0] and step.reward[0, 0] == 0
        assert [episode.diverged for episode in step.episodes] == [True]
        assert step.observation.abs().max() < 10
    assert not Path("MUJOCO_LOG.TXT").exists()


@pytest.mark.parametrize("source", ["Ant-v5", case(1)])
@pytest.mark.parametrize("poison", ["qvel", "qacc_warmstart", "action"])
def test_one_poisoned_simulation_recovers_and_leaves_the_others_untouched(source, poison):
    clean, poisoned = simulator(source), simulator(source)
    first, second = actions(clean, 2) * 0.1
    expected = clean.step(first)
    if poison == "action":
        first[0, 1] = np.nan
    else:
        getattr(state_of(poisoned), poison)[1] = np.nan
    step = poisoned.step(first)
    if poison != "qacc_warmstart":  # the solver may discard a bad warm start by itself
        assert step.terminated[0].tolist() == [False, True, False] and step.reward[0, 1] == 0
    assert torch.equal(step.observation[:, [0, 2]], expected.observation[:, [0, 2]])
    step = poisoned.step(second)
    assert step.observation.isfinite().all() and not step.terminated.any()


def test_training_counts_divergences_and_stays_finite(caplog):
    run = gnnpolicy.train(case(10), steps=300, seed=SEED, config=QUICK)
    assert sum(row["diverged"] for row in run.metrics) > 0
    assert all(t.isfinite().all() for t in run.policy.actor.state_dict().values())
    assert all(np.isfinite(list(row.values())).all() for row in run.metrics)
    assert caplog.text.count("diverged") == 1


@pytest.mark.parametrize("source", [case(4), case(5), case(7), "centipede-4"])
def test_a_used_simulator_and_a_new_one_agree(source):
    used, new = simulator(source), simulator(source)
    for action in actions(used, 20):
        used.step(action)
    state_of(used).mocap_pos[:] += 1
    for sim in (used, new):
        sim.rng = np.random.default_rng(5)
        sim.reset(np.arange(3))
    for action in actions(used, 10, seed=1):
        first, second = used.step(action), new.step(action)
        assert torch.equal(first.observation, second.observation)
        assert np.array_equal(first.reward, second.reward)
    assert np.array_equal(*(sim.simulation.batches[0].state for sim in (used, new)))


def test_a_time_limit_gives_the_final_observation_and_then_a_fresh_one():
    limited, endless = (simulator("snake-3", config={"task.length": n}) for n in (3, 100))
    for action in actions(limited, 3):
        step, uncut = limited.step(action, with_final=True), endless.step(action)
    assert step.truncated.all() and not step.terminated.any()
    assert torch.equal(step.final_observation, uncut.observation)
    assert not torch.allclose(step.observation, uncut.observation)
    assert [episode.length for episode in step.episodes] == [3, 3, 3]


@pytest.mark.parametrize("source", [case(7), "centipede-4"])
def test_a_robot_at_rest_feels_the_floor_carry_its_weight(source):
    world = without_resets(simulator(source, sims=2))
    for _ in range(60):
        step_robot(world, np.zeros_like(state_of(world).action))
    body = state_of(world).body
    lift = state_of(world).contact_forces()[:, body.robot.bodies, 5].sum(axis=1)
    assert np.allclose(lift, body.mass * 9.81, rtol=0.05)


def test_reset_noise_keeps_a_balls_quaternion_at_unit_length():
    quaternions = state_of(simulator(case(2))).qpos[:, :4]
    assert np.allclose(np.linalg.norm(quaternions, axis=1), 1) and quaternions[:, 1:].all()


@pytest.mark.parametrize(("name", "frames"), [("centipede-6", 5), ("snake-4", 4)])
def test_nervenets_rewards_against_a_plain_mujoco_loop(name, frames):
    rng = np.random.default_rng(0)
    world = simulator(name, sims=1)
    model = state_of(world).body.model
    data = mujoco.MjData(model)
    data.qpos[:], data.qvel[:] = state_of(world).qpos[0], state_of(world).qvel[0]
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    front = data.body("segment_2").subtree_com if frames == 5 else data.body("link_0").xpos
    touched = False
    for _ in range(15):
        action, before = rng.normal(size=model.nu) * 0.6, front[0]
        data.ctrl[:] = action
        mujoco.mj_step(model, data, frames)
        mujoco.mj_rnePostConstraint(model, data)
        contact = (data.cfrc_ext.clip(-1, 1) ** 2).sum()
        touched |= contact > 0
        speed, effort = (front[0] - before) / (0.01 * frames), (action**2).sum()
        expected = speed - 0.0003 / 4 * effort
        if frames == 5:
            expected = speed + 1 - 2 / 6 * effort - 0.002 / 6 * contact
        assert step_robot(world, action[None]).reward[0, 0] == pytest.approx(expected, abs=1e-8)
    assert touched == (frames == 5)


def test_a_centipede_ends_when_too_low_too_high_or_too_bent():
    world = simulator("centipede-6", sims=4)
    state = state_of(world)
    state.qpos[:] = state.body.model.qpos0
    state.qpos[1:3, 2] = 0.34, 1.16
    state.qpos[3, 3:7] = np.cos(0.6), 0, 0, np.sin(0.6)  # 0.5 sin(1.2) = 0.47 between spheres
    forward(world)
    assert terminated(world).tolist() == [False, True, True, True]


def test_no_episode_starts_at_an_ending():
    world = simulator("centipede-40", sims=20)
    assert not terminated(world).any()


@pytest.mark.parametrize(
    ("source", "task", "dt"),
    [
        ("centipede-4", "centipede", 0.05),
        ("snake-3", "snake", 0.04),
        ("hopper-v5", "Hopper-v5", 0.008),
        (case(1), "run", 0.02),
        (case(2), "reach", 0.02),
    ],
)
def test_each_body_gets_its_task_and_period(source, task, dt):
    found = gnnpolicy.inspect(source)
    assert (found["task"], found["dt"]) == (task, dt)


def test_a_task_that_does_not_fit_names_those_that_do():
    with pytest.raises(gnnpolicy.Error, match=r"needs a free chain.*fit it: run"):
        task_for(case(1), "centipede")


def test_run_pays_for_speed_ahead_and_charges_for_drift():
    world = simulator(case(1), sims=4)
    [task] = world.state.robot_tasks
    state = state_of(world)
    state.qpos[:] = task.body.home.data.qpos
    forward(world)
    assert task.body.pace == pytest.approx(np.sqrt(9.81 * 0.43))
    directions = np.array([[0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0]])
    put(world, velocity=task.body.pace * directions)
    config = task.config
    assert np.allclose(world.reward() - config.alive_weight, [0, 1, -1, -config.drift_weight])


@pytest.mark.parametrize(("seconds", "cut"), [(0.2, [False, True, False]), (0, [False] * 3)])
def test_a_robot_on_its_back_meets_a_time_limit_if_training_asks(seconds, cut):
    sim = simulator("Ant-v5")
    sim.flip_check_seconds = seconds
    state_of(sim).qpos[1, 3:7] = [0, 1, 0, 0]
    steps = [sim.step(torch.zeros(8, 3)) for _ in range(4)]  # of 50 ms
    assert [step.truncated[0].tolist() for step in steps] == [[False] * 3] * 3 + [cut]
    assert not any(step.terminated.any() for step in steps)
    assert [episode.length for episode in steps[-1].episodes] == [4] * sum(cut)
