"""A policy on a body's halves treats left and right alike. MuJoCo's own arrays are the oracle."""

import mujoco
import numpy as np
import pytest
import torch
from support import QUICK, SEED, simulator

import gnnpolicy
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph import halves
from gnnpolicy.envs.joint_graph.features import join
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.networks import make_networks

FLIP = np.array([1, -1, 1])


def networks(**settings):
    pair = make_networks(NetworkConfig(mirror=True, **settings), ModelSpec(), SEED)
    with torch.no_grad():
        for network in pair:
            for parameter in network.parameters():
                parameter.add_(0.1 * torch.randn_like(parameter))
    return pair


def mirror_of_joints(body):
    """Return each hinge's mirror image among the hinges, and the sign of its angle there."""
    data = body.home.data
    anchors = data.xanchor[body.hinges] - data.qpos[:3]
    axes = data.xaxis[body.hinges]
    alignment = (-axes * FLIP) @ axes.T
    distance = np.linalg.norm(anchors[:, None] * FLIP - anchors, axis=-1)
    twins = (distance - abs(alignment)).argmin(axis=1)
    return twins, np.sign(alignment[np.arange(len(twins)), twins])


def mirrored_pair(name):
    """Return two simulations whose states are mirror images, and the map between their actions."""
    env = simulator(name, sims=2)
    body = env.state.robot_tasks[0].body
    twins, signs = mirror_of_joints(body)
    [batch] = env.simulation.batches
    qpos = batch.array("qpos")
    qvel = batch.array("qvel")
    rng = np.random.default_rng(SEED)
    qpos[0] += rng.normal(0, 0.2, qpos.shape[1])
    mujoco.mj_normalizeQuat(body.model, qpos[0])
    qvel[0] = rng.normal(0, 1, qvel.shape[1])
    qpos[1] = np.r_[
        qpos[0, :3] * FLIP, qpos[0, 3], -qpos[0, 4:7] * FLIP, signs * qpos[0, 7 + twins]
    ]
    qvel[1] = np.r_[qvel[0, :3] * FLIP, -qvel[0, 3:6] * FLIP, signs * qvel[0, 6 + twins]]
    env.simulation.forward(np.arange(2))
    driven = [body.nodes[action.node].joint - 1 for action in body.actions]
    return env, [driven.index(twins[joint]) for joint in driven], torch.tensor(signs[driven])


@pytest.mark.parametrize("name", ["Ant-v5", "centipede-6"])
@pytest.mark.parametrize("over", ["segment", "body"])
def test_a_mirrored_state_gets_mirrored_torques_and_the_same_value(monkeypatch, name, over):
    monkeypatch.setattr(halves, "_SIDE_HINT", 0.0)
    env, twins, signs = mirrored_pair(name)
    actor, critic = networks(global_path=over, baseline_rounds=1)
    mean = actor(env.observe(), env.graph)[0].mean
    assert not torch.allclose(mean[:, 0], mean[:, 1], atol=1e-2)
    assert torch.allclose(mean[:, 1], signs.float() * mean[twins, 0], atol=1e-4)
    [[value, mirrored_value]] = critic(env.observe(), env.graph).tolist()
    assert value == pytest.approx(mirrored_value, abs=1e-4)


def test_the_hint_of_its_side_lets_a_policy_learn_to_treat_the_two_differently():
    env, twins, signs = mirrored_pair("Ant-v5")
    actor, _ = networks()
    optimiser = torch.optim.Adam(actor.parameters(), 0.01)
    observation = env.observe().clone()
    for _ in range(40):
        mean = actor(observation, env.graph)[0].mean
        difference = mean[0, 1] - signs[0] * mean[twins[0], 0]
        optimiser.zero_grad()
        (difference - 1).square().backward()
        optimiser.step()
    assert difference.item() > 0.5


def test_each_half_has_its_own_limbs_and_the_whole_centre_line():
    bodies = [gnnpolicy.load_body(name) for name in ("Humanoid-v5", "Walker2d-v5")]
    names = [node.name for node in bodies[0].nodes]
    expected = [("left" in name) - ("right" in name) for name in names]
    graph = join(bodies)
    assert graph.node_side.tolist() == expected + [0] * 7
    assert graph.halves.ptr.diff().tolist() == [len(names) + expected.count(0), 7]


def test_bodies_with_and_without_sides_act_together_as_they_do_alone():
    actor, critic = networks()
    together = simulator("Hopper-v5", "Ant-v5", "centipede-4", sims=2)
    observation = together.observe()
    means = actor(observation, together.graph)[0].mean.split(together.state.action_counts)
    values = critic(observation, together.graph)
    by_body = observation.split(together.graph.ptr.diff().tolist())
    for robot, task in enumerate(together.state.robot_tasks):
        graph = join([task.body])
        assert torch.allclose(actor(by_body[robot], graph)[0].mean, means[robot], atol=1e-5)
        assert torch.allclose(critic(by_body[robot], graph), values[robot], atol=1e-5)


def test_it_is_on_by_default_and_refused_with_memory():
    assert gnnpolicy.train("snake-3", steps=1, config=QUICK).config.network.mirror
    with_memory = QUICK | {"network.memory": 4}
    assert not gnnpolicy.train("snake-3", steps=1, config=with_memory).config.network.mirror
    with pytest.raises(gnnpolicy.Error, match=r"network\.mirror needs"):
        gnnpolicy.train("snake-3", steps=1, config=with_memory | {"network.mirror": True})
