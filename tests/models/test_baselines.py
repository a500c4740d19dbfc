"""The transformer and the padded MLP."""

import pytest
import torch
from support import QUICK, SEED, case, random_policy, random_state, same_weights, simulator
from torch import nn

from gnnpolicy import Error, evaluate, export, load_run, train
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.models.baselines.transformer import TransformerLayer
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.networks import make_networks
from gnnpolicy_runtime import Driver
from gnnpolicy_runtime.simulation import measure

MIXED = ("snake-3", case(2), "snake-5")


def test_a_transformer_layer_is_torchs_own_on_each_body():
    torch.manual_seed(SEED)
    ours, graph = TransformerLayer(8), simulator(*MIXED).graph
    theirs = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, norm_first=True)
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = (
        ours.attention.project.parameters()
    )
    theirs.self_attn.out_proj = ours.attention.output
    theirs.linear1, theirs.linear2 = ours.mlp[1], ours.mlp[3]
    x = torch.randn(graph.num_nodes, 3, 8)
    expected = [theirs(part) for part in x.split(graph.ptr.diff().tolist())]
    assert torch.allclose(ours(x, graph), torch.cat(expected), atol=1e-5)
    assert torch.allclose(ours(x[:3], simulator("snake-3").graph), expected[0], atol=1e-5)


def test_a_padded_mlp_reads_each_body_and_then_zeros():
    sim, model_spec = simulator(*MIXED), ModelSpec(padding=[9, 3])
    actor, critic = make_networks(NetworkConfig("mlp"), model_spec, SEED)
    graph, seen = sim.graph, torch.randn(sim.observe().shape)
    means, values = [], []
    for body, own in enumerate(seen.split(graph.ptr.diff().tolist())):
        flat = torch.cat([*own, torch.zeros(3, (9 - len(own)) * own.shape[2])], dim=1)
        outputs = actor.output(actor.module.layers(flat)).T.view(9, 3, -1)
        free = [iter(place) for place in outputs]
        nodes = graph.action_node[graph.action_group == body] - graph.ptr[body]
        means += [next(free[node]) for node in nodes]
        values.append(critic.head(critic.module.layers(flat)))
    assert graph.action_node.bincount().max() > 1
    assert torch.allclose(actor(seen, graph)[0].mean, torch.stack(means), atol=1e-6)
    assert torch.allclose(critic(seen, graph), torch.stack(values), atol=1e-5)


@pytest.mark.parametrize(
    ("preset", "network"), [("transformer", {"width": 7}), ("mlp", {"max_nodes": 7, "memory": 4})]
)
def test_a_baseline_trains_resumes_and_transfers(preset, network):
    job = {"preset": preset, "config": QUICK | {"network": network, "learner.bodies": 2}}
    bodies = ["snake-3", "snake-5", "snake-2"]
    begun, whole = train(bodies, steps=1, out="run", **job), train(bodies, steps=200, **job)
    before, after = (run.policy.actor.state_dict() for run in (begun, whole))
    assert not any(torch.equal(before[name], after[name]) for name in before)
    assert same_weights(train(steps=200, out="run", resume=True), whole)
    assert evaluate(load_run("run"), "snake-7", episodes=1) == evaluate(
        whole, "snake-7", episodes=1
    )
    assert train("snake-4", steps=1, init=whole, config=QUICK).policy.bind("snake-6")


def test_the_exported_transformer_acts_as_its_controller_does():
    policy = random_policy(kind="transformer", rounds=1)
    driver = Driver(export(policy, "snake-3", out="snake.onnx"))
    controller = policy.bind("snake-3")
    data = random_state(controller._task.body)
    ctrl = driver.act(measure(controller.model, data, driver.about))
    assert ctrl == pytest.approx(controller.act(data), abs=1e-4)


def test_a_body_that_a_padded_mlp_has_no_room_for_is_refused():
    run = train(["snake-3", "snake-6"], steps=1, preset="mlp", config=QUICK)
    single = train("snake-3", steps=1, preset="mlp", config=QUICK)
    room = {"network.max_nodes": 4}
    for call, message in (
        (lambda: evaluate(run, "snake-7"), "padded to 6 nodes.*--network.max-nodes 7"),
        (lambda: train("snake-7", init=run), "padded to 6 nodes"),
        (lambda: run.policy.bind(case(2)), "3 controls on one joint.*outputs for 1"),
        (lambda: train("snake-5", preset="mlp", config=room), "largest body has 5 nodes"),
        (lambda: train("snake-3", config=room), "pads an MLP"),
        (lambda: train("CartPole-v1", config=room), "pads an MLP"),
        (lambda: train(["snake-3", "snake-3@masses-0"], init=single), "fits one body"),
        (lambda: train("snake-3..4", network=nn.Identity()), "fits one body"),
    ):
        with pytest.raises(Error, match=message):
            call()
