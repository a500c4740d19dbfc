"""Onboard sensors and randomisation."""

import mujoco
import numpy as np
import pytest
import torch
from support import (
    DEMO,
    QUICK,
    case,
    columns,
    mujoco_batch,
    random_networks,
    random_policy,
    random_state,
    simulator,
    state_of,
    step_robot,
    unclocked,
)
from urdf import arm, quadruped, write

from gnnpolicy import Error, evaluate, load_body, train
from gnnpolicy.policies.legs import sensed_imu

ACTOR, CRITIC = random_networks()

EVERYTHING = {"mass": 0.2, "friction": 0.3, "motor": 0.2, "push": 1, "noise": 0.05, "delay": 0.03}


def varied(source, sims=40, **random):
    return simulator(source, sims=sims, config={"task": {"random": random, "reset_noise": 0}})


@pytest.mark.parametrize("task", ["run", "walk", "balance"])
@pytest.mark.parametrize("change", ["height", "velocity", "heading"])
def test_an_onboard_policy_is_blind_to_what_no_sensor_tells(task, change):
    body = load_body(case(1))
    data, changed = random_state(body), random_state(body)
    if change == "height":
        changed.qpos[2] += 0.5
    elif change == "velocity":
        changed.qvel[:3] += 2
    else:
        mujoco.mju_mulQuat(changed.qpos[3:7], np.array([0.8, 0, 0, 0.6]), data.qpos[3:7])
    blind, seeing = (
        random_policy(config={"sensors": s}).bind(body, task=task) for s in ("onboard", "full")
    )
    assert np.allclose(blind.act(changed), blind.act(data), atol=1e-5)
    assert not np.allclose(seeing.act(changed), seeing.act(data), atol=1e-5)
    changed.qvel[4] += 1  # the gyro
    assert not np.allclose(blind.act(changed), blind.act(data), atol=1e-5)


def test_the_baseline_sees_everything_and_the_policy_what_the_controller_sees():
    config = {"sensors": "onboard"}
    sim, full = simulator(case(1), config=config), simulator(case(1))
    observation, (actor, critic) = sim.observe(), random_networks()
    assert torch.equal(CRITIC.view(observation), full.observe())
    assert torch.allclose(critic(observation, sim.graph), critic(full.observe(), sim.graph))
    controller, state = random_policy(config=config).bind(case(1)), state_of(sim)
    data = mujoco.MjData(controller.model)
    data.qpos[:], data.qvel[:] = state.qpos[0], state.qvel[0]
    mean = actor(observation, sim.graph)[0].mean[:, 0].detach()
    assert np.allclose(controller.act(data), mean.clamp(-1, 1), atol=1e-5)


def test_the_floor_carries_each_simulations_own_mass():
    world = varied(write(quadruped()), 8, mass=0.3)
    for _ in range(50):
        step_robot(world, np.zeros((8, 4)))
    masses = np.array([mujoco_batch(world).get_model(sim).body_mass.sum() for sim in range(8)])
    assert 0.2 < np.ptp(masses) < 0.6 * 5
    assert np.allclose(
        state_of(world).contact_forces()[:, 1:, 5].sum(axis=1), 9.81 * masses, rtol=0.01
    )


def test_friction_varies_for_floor_and_feet_alike():
    friction = mujoco_batch(varied(case(1), friction=0.5)).expanded("geom_friction")[..., 0]
    assert (
        np.ptp(friction, axis=1).max() == 0
        and 0.5 <= friction.min() < 0.7 < 1.3 < friction.max() <= 1.5
    )


@pytest.mark.parametrize("number", [1, 4, 6, 9])
def test_each_motors_force_varies_within_its_share(number):
    forces = []
    for share in (0, 0.3):
        world = varied(case(number), motor=share)
        state = state_of(world)
        force = state.actuator_force
        state.ctrl[:], state.act[:] = 0.7, 0.5
        mujoco_batch(world).forward()
        forces.append(force.copy())
    ratio = forces[1] / forces[0]
    assert np.all(np.abs(ratio - 1) <= 0.3) and ratio.std(axis=0).min() > 0.1


def test_pushes_come_now_and_then():
    world, speeds = varied("snake-3", push=1), []
    for _ in range(50):  # 2 s
        state_of(world).qvel[:] = 0
        step_robot(world, np.zeros((40, 2)))
        speeds.append(np.linalg.norm(state_of(world).qvel[:, :2], axis=1))
    assert 20 < np.count_nonzero(speeds) < 60 and 0.5 < np.max(speeds) < 1.1


def test_noise_reaches_the_policy_but_not_the_baseline_or_the_goal():
    observation = varied(write(arm()), 400, noise=0.1).observe()
    error = ACTOR.view(observation) - CRITIC.view(observation)
    assert columns(error, "position").std() == pytest.approx(0.1, rel=0.1)
    assert (
        not columns(error, "goal").any() and not columns(CRITIC.view(observation), "position").any()
    )


def test_each_simulation_gets_its_actions_late_by_its_own_delay():
    world, arrived = varied(case(2), delay=0.05), []
    for step in range(5):
        step_robot(world, np.full((40, 6), 0.5 * (step == 0)))
        arrived.append(state_of(world).actuator_force[:, 0] / 0.5)
    delays = 0.02 * np.arange(5) @ arrived
    assert np.allclose(np.sum(arrived, axis=0), 1)
    assert 0 <= delays.min() < 0.01 and 0.04 < delays.max() <= 0.05


def test_a_randomised_onboard_run_resumes_exactly_and_evaluates_on_request():
    file, config = write(quadruped()), QUICK | {"sensors": "onboard", "task.random": EVERYTHING}
    whole = train(file, task="walk", steps=500, config=config)
    train(file, task="walk", steps=200, out="parts", config=config)
    resumed = train(steps=500, out="parts", resume=True)
    assert [row["kl"] for row in resumed.metrics] == [row["kl"] for row in whole.metrics]
    nominal = evaluate(whole)
    assert evaluate(whole, config={"task.random": dict.fromkeys(EVERYTHING, 0)}) == nominal
    for name, size in EVERYTHING.items():
        assert evaluate(whole, config={f"task.random.{name}": size}) != nominal
    with pytest.raises(Error, match="no effect on a trained policy"):
        evaluate(whole, config={"learner.epochs": 7})


def test_latency_holds_every_action_back_alike():
    world, arrived = simulator(case(2), config={"task.latency": 0.03}), []
    for step in range(4):
        step_robot(world, np.full((3, 6), 0.5 * (step == 0)))
        arrived.append(state_of(world).actuator_force[:, 0] / 0.5)
    assert np.allclose(np.transpose(arrived), [0, 0.5, 0.5, 0])


def test_a_payload_and_a_shifted_centre_of_mass_load_the_feet():
    config = {"task.payload": 1, "task.random": {"payload": 0.2, "com": 0.2}, "task.reset_noise": 0}
    world = simulator(write(quadruped()), sims=8, config=config)
    for _ in range(50):
        step_robot(world, np.zeros((8, 4)))
    up = state_of(world).contact_forces()[:, 2:, 5]
    kg = up.sum(axis=1) / 9.81
    assert 5.95 < kg.min() < kg.max() - 0.3 < 6.75
    centres = [mujoco_batch(world).get_model(sim).body_ipos[1, 0] for sim in range(8)]
    assert np.corrcoef(centres, up[:, :2].sum(axis=1) / up.sum(axis=1))[0, 1] > 0.9


def test_an_encoders_offset_turns_the_joint_that_reads_the_same():
    state = state_of(varied(write(quadruped()), encoder=0.1))
    pitch = np.arcsin(state.xmat[:, 2:, 2])
    assert not state.qpos[:, 7:].any() and 0.09 < np.abs(pitch).max() <= 0.1


@pytest.mark.parametrize(
    ("kind", "name"), [("pattern", "imu"), ("pattern", "gyro"), ("graph", "imu")]
)
def test_a_biased_imu_misleads_the_policy_and_not_the_task(kind, name):
    config = {"network.kind": kind, "sensors": "onboard", "body.servo.motors": True}
    config |= {
        "task.reset_noise": 0,
        "task.commands": {x: [0, 0] for x in ("vx", "vy", "yaw_rate")},
    }
    true, biased = (
        simulator(DEMO, sims=30, task="walk", config=config | {f"task.random.{name}": size})
        for size in (0, 0.1)
    )
    state = biased.state
    assert torch.equal(state.up, true.state.up)
    up, gyro = sensed_imu(state)
    error = gyro - state.gyro if name == "gyro" else (up - state.up_in_root)[:, :2]
    assert 0.08 < error.abs().max() <= 0.1
    assert 0.01 < (biased.observe() - true.observe()).abs().max() < 0.3


@pytest.mark.parametrize("redraw", [True, False])
def test_a_new_episode_gets_a_new_robot_and_leaves_the_others(redraw):
    world = varied(case(1), 2, mass=0.3, redraw=redraw)
    masses = mujoco_batch(world).expanded("body_mass")
    step_robot(world, np.zeros(state_of(world).action.shape))
    before = masses.copy()
    world.reset(np.array([0]))
    assert (masses != before).any(axis=1).tolist() == [redraw, False]


def test_the_hardware_preset_on_terrain_resumes_exactly():
    config = {"learner.sims": 3, "learner.horizon": 4, "task.length": 3, "threads": 1}
    config |= {"task.terrain.kind": "mixed", "task.latency": 0.01, "task.payload": 1}
    how = {"init": "locomotion", "preset": "hardware", "config": config}
    whole = train(DEMO, steps=36, **how)
    train(DEMO, steps=12, out="parts", **how)
    assert unclocked(train(steps=36, out="parts", resume=True).metrics) == unclocked(whole.metrics)
    assert 0 <= whole.metrics[-1]["terrain/level"] <= 4
