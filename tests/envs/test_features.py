"""Node features against MuJoCo's own functions."""

import mujoco
import numpy as np
import pytest
import torch
from support import case, columns, features_of, random_state, simulator, state_of

import gnnpolicy


@pytest.mark.parametrize("source", [case(2), case(7), case(8), "Humanoid-v5", "snake-3"])
def test_velocities_match_mj_object_velocity(source):
    body = gnnpolicy.load_body(source)
    data = random_state(body)
    features = features_of(body, data)
    for index, node in enumerate(body.nodes):
        twist = np.zeros(6)
        mujoco.mj_objectVelocity(body.model, data, mujoco.mjtObj.mjOBJ_BODY, node.body, twist, 0)
        assert np.allclose(columns(features[index], "spin"), twist[:3], atol=1e-5)
        if np.count_nonzero(body.model.body_weldid == node.body) == 1:
            assert np.allclose(columns(features[index], "motion"), twist[3:], atol=1e-5)


@pytest.mark.parametrize("number", [1, 2])
def test_joints_are_read_at_their_own_addresses(number):
    body = gnnpolicy.load_body(case(number))
    data = random_state(body)
    features = features_of(body, data)
    scalar = [(i, n) for i, n in enumerate(body.nodes) if n.type in ("hinge", "slide")]
    assert len(scalar) >= 3
    for index, node in scalar:
        joint, (low, high) = data.joint(node.name), body.model.joint(node.name).range
        expected = 2 * (joint.qpos[0] - low) / (high - low) - 1
        assert columns(features[index], "position") == pytest.approx(expected, abs=1e-5)
        assert columns(features[index], "velocity") == pytest.approx(joint.qvel[0], abs=1e-5)


def test_a_ball_reports_its_turn_and_spin():
    body = gnnpolicy.load_body(case(2))
    data = mujoco.MjData(body.model)
    mujoco.mju_axisAngle2Quat(data.qpos[:4], np.array([0.0, 1, 0]), 0.3)
    data.qvel[:3] = [0, 2, 0]
    mujoco.mj_forward(body.model, data)
    ball = features_of(body, data)[1]
    assert np.allclose(columns(ball, "ball_turn"), [0, np.sin(0.3), 0], atol=1e-6)
    assert np.allclose(columns(ball, "ball_spin"), [0, 2, 0], atol=1e-6)


@pytest.mark.parametrize("source", [case(1), case(4), "Ant-v5", "centipede-4"])
def test_the_observation_is_not_stale(source):
    sim = simulator(source, sims=2)
    state = state_of(sim)
    body = state.body
    generator = torch.Generator().manual_seed(0)
    for _ in range(5):
        step = sim.step(torch.randn(len(body.actions), 2, generator=generator))
    data = mujoco.MjData(body.model)
    data.qpos[:], data.qvel[:], data.act[:] = state.qpos[1], state.qvel[1], state.act[1]
    data.ctrl[:] = state.ctrl[1]
    mujoco.mj_forward(body.model, data)
    assert np.allclose(step.observation[:, 1], features_of(body, data), atol=1e-6)


def test_far_from_the_origin_nothing_is_rounded_away():
    body = gnnpolicy.load_body("Ant-v5")
    data = random_state(body)
    near = features_of(body, data)
    data.qpos[:2] += 1e6
    mujoco.mj_forward(body.model, data)
    assert np.allclose(features_of(body, data), near, atol=1e-5)


@pytest.mark.parametrize("source", ["Hopper-v5", case(5)])
def test_actor_and_critic_see_the_last_action_as_clipped_and_zero_after_a_reset(source):
    env = simulator(source, config={"task.length": 2, "task.random.noise": 0.1})
    body, action_node = state_of(env).body, env.graph.action_node
    action = torch.linspace(-1.5, 1.5, 3 * len(action_node)).view(-1, 3)
    _, neutral, span, low, high = (row[:, None] for row in body.scaling)
    applied = np.clip(action.numpy().clip(-1, 1), (low - neutral) / span, (high - neutral) / span)
    expected = np.zeros((len(body.nodes), 3))
    np.add.at(expected, action_node.numpy(), applied)
    first, after, reset = env.observe(), *(env.step(action).observation for _ in range(2))
    for seen, wanted in ((first, 0), (after, expected), (reset, 0)):
        for view in seen.chunk(2, dim=-1):
            assert np.allclose(columns(view, "last_action"), wanted, atol=1e-6)


def test_dropped_features_are_left_out_and_the_rest_keep_their_order():
    dropped = {"network.drop_features": ["Last_Action", "ball_turn", "ball_spin", "position"]}
    whole, fewer = (simulator("snake-3", config=config).observe() for config in (None, dropped))
    assert torch.equal(fewer, whole[..., 1:26])
    with pytest.raises(gnnpolicy.Error, match=r"no node feature 'spinn'.*spin"):
        simulator("snake-3", config={"network.drop_features": "spinn"})
