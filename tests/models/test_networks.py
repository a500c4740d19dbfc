"""The graph networks, their distributions and their statistics."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import case, from_xml, random_networks, simulator

import gnnpolicy
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import join
from gnnpolicy.models.distributions import Gaussian
from gnnpolicy.models.layers import GlobalPath, MessagePassingLayer
from gnnpolicy.models.normaliser import Normaliser, ValueHead
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.robots.graph import NODE_TYPES

PUCK = """<mujoco><worldbody><body pos="0 0 1"><freejoint name="j"/><geom size=".1"/></body>
  </worldbody><actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>"""


def test_bodies_batched_together_give_the_same_outputs_as_each_alone():
    sources = ["centipede-4", case(2), case(4), "snake-3", case(8), from_xml(PUCK)]
    assert not sources[-1].edges  # last, where sizes inferred from indices come out short
    actor, critic = random_networks()
    sim = simulator(*sources)
    observation, topology = sim.observe(), sim.graph
    together, values = actor(observation, topology)[0], critic(observation, topology)
    action = torch.randn(together.mean.shape)
    for group, task in enumerate(sim.state.robot_tasks):
        own, rows = observation[topology.batch == group], topology.action_group == group
        one = join([task.body])
        alone = actor(own, one)[0]
        assert len(alone.mean) == task.body.model.nu
        assert torch.allclose(alone.mean, together.mean[rows], atol=1e-5)
        assert torch.allclose(critic(own, one)[0], values[group], atol=1e-4)
        assert torch.allclose(alone.entropy()[0], together.entropy()[group], atol=1e-4)
        expected = together.log_prob(action)[group]
        assert torch.allclose(alone.log_prob(action[rows])[0], expected, atol=1e-3)


def test_no_message_passes_between_simulations():
    sim = simulator("centipede-4", sims=11)  # as many as nodes, so that a wrong axis would fit
    policy, observation = partial(random_networks()[0], graph=sim.graph), sim.observe()
    assert torch.allclose(
        policy(observation)[0].mean[:, 3:4], policy(observation[:, 3:4])[0].mean, atol=1e-5
    )


def test_a_round_and_its_gradient_equal_a_loop_over_nodes():
    topology, layer = join([gnnpolicy.load_body(case(4))]), MessagePassingLayer(5)
    for parameter in layer.parameters():
        parameter.data.normal_()
    x, bias = torch.randn(8, 2, 5, requires_grad=True), torch.randn(8, 1, 5)
    (source, target), rows = topology.edge_index, []
    for node, kind in enumerate(topology.node_type):
        total = x[node] @ (layer.own.base + layer.own.residual[kind]) + bias[node]
        total = total + layer.whole(torch.cat([x[0], x.mean(0)], dim=-1))
        for edge_type in range(3):
            senders = source[(target == node) & (topology.edge_type == edge_type)]
            if len(senders):
                weight = layer.heard.base[edge_type] + layer.heard.residual[kind, edge_type]
                total = total + x[senders].mean(0) @ weight
        rows.append(x[node] + total.relu())
    ours, expected = layer(x, topology, bias), torch.stack(rows)
    assert torch.allclose(ours, expected, atol=1e-4)
    inputs = [x, *layer.parameters()]
    gradients = [torch.autograd.grad(y.square().sum(), inputs) for y in (ours, expected)]
    assert all(torch.allclose(a, b, rtol=1e-3, atol=1e-2) for a, b in zip(*gradients, strict=True))


def test_a_type_never_trained_on_keeps_the_base_weights(small_run):
    residual = small_run.policy.actor.trunk.encoder.residual
    assert residual[NODE_TYPES.index("hinge")].any()
    assert not residual[NODE_TYPES.index("ball")].any()


@pytest.mark.parametrize("over", ["body", "segment"])
def test_the_global_path_reaches_a_far_limb_only_over_the_whole_body(over):
    sim = simulator("centipede-20", sims=1)
    observation = sim.observe().requires_grad_()
    actor, _ = make_networks(NetworkConfig(global_path=over), ModelSpec(), 0)
    actor(observation, sim.graph)[0].mean[0].backward()
    assert observation.grad[-1].any() == (over == "body")
    assert observation.grad[4].any()  # the other ankle of the first pair, three edges away


def test_a_segment_is_a_fork_and_what_hangs_from_it():
    bodies = [gnnpolicy.load_body(name) for name in ("Ant-v5", "centipede-4")]
    graph, path, x = join(bodies), GlobalPath(3, "segment"), torch.randn(20, 2, 3)
    # An Ant; a rear pair of legs with the spine's yaw; the spine's pitch with the front pair.
    parts = [x[:9], x[9:15], x[15:]]
    heard = [path(torch.cat([p[0], p.mean(0)], -1)).expand_as(p) for p in parts]
    assert torch.allclose(path.messages(x, graph), torch.cat(heard), atol=1e-6)


def test_building_networks_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    make_networks(NetworkConfig(), ModelSpec(), 3)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_gaussian_agrees_with_torch_distributions():
    group = torch.tensor([0, 0, 0, 1, 1])
    old, new = (Gaussian(torch.randn(5, 4), torch.randn(5, 1) / 2, group, 2) for _ in range(2))
    p, q = (torch.distributions.Normal(d.mean, d.log_std.exp()) for d in (old, new))
    action = torch.randn(5, 4)
    for ours, theirs in (
        (old.log_prob(action), p.log_prob(action)),
        (old.entropy(), p.entropy()),
        (old.kl(new), torch.distributions.kl_divergence(p, q)),
    ):
        assert torch.allclose(ours, torch.stack([theirs[:3].sum(0), theirs[3:].sum(0)]), atol=1e-4)


@pytest.mark.parametrize("push", [-1e6, 1e6])
def test_the_std_stays_positive_and_finite(push):
    sim, (actor, _) = simulator("snake-3"), random_networks()
    actor.heads[-1].bias.data[-1] = push
    std = actor(sim.observe(), sim.graph)[0].log_std.exp()
    assert (std > 0).all() and std.isfinite().all()


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5))
def test_the_normaliser_equals_the_statistics_of_all_it_saw(sizes):
    parts = [torch.randn(3, size, 2) * (i + 1) + i for i, size in enumerate(sizes)]
    shared, per_node, whole = Normaliser(2), Normaliser(3, 1, 2), torch.cat(parts, dim=1).numpy()
    for normaliser, axes, rows in ((shared, (0, 1), None), (per_node, 1, torch.eye(3))):
        for part in parts:
            normaliser.update(part, part.shape[1], shares=rows)
        assert np.allclose(normaliser.mean.squeeze(), whole.mean(axes), atol=1e-4)
        assert np.allclose(normaliser.variance.squeeze(), whole.var(axes), atol=1e-3)


def test_rescaling_the_value_head_preserves_its_outputs():
    head, x, targets = ValueHead(4), torch.randn(6, 4), torch.randn(500) * 30 + 200
    before = head(x)
    head.rescale(targets.mean(), targets.var())
    assert torch.allclose(head(x), before, atol=1e-3)
    assert torch.isclose(head.mean, targets.mean()) and torch.isclose(head.std, targets.std(), 0.01)
