"""NerveNet and Snowflake."""

import mujoco
import pytest
import torch
from support import QUICK, SEED, case, same_weights, simulator

from gnnpolicy import Error, evaluate, load_body, train
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import join
from gnnpolicy.models.baselines.nervenet import LINK_TYPES, links
from gnnpolicy.models.spec import spec_of
from gnnpolicy.models.transfer import inherit, matching
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.runs.opening import open_run


def networks_for(name, **settings):
    body, config = load_body(name), NetworkConfig("nervenet", width=8, rounds=3, **settings)
    return make_networks(config, spec_of(body).with_joints([body]), SEED)


def test_the_policy_equals_the_papers_formulas_node_by_node():
    (actor, _), sim = networks_for("centipede-4", links="both"), simulator("centipede-4", sims=1)
    topology, x = sim.graph, sim.observe()
    (source, target), link_types = links(topology, "both")

    def through(layers, kind, value):
        for depth, (weight, bias) in enumerate(zip(layers.weights, layers.biases, strict=True)):
            value = (value.tanh() if depth else value) @ weight[kind] + bias[kind, 0]
        return value

    states = []
    for key, kind, own in zip(topology.node_keys[0], topology.node_type, x[:, 0], strict=True):
        row = actor.kinds.index(key[: key.rindex("/") + 1])
        states.append(torch.cat([actor.embedding[row], through(actor.encoder, kind, own).tanh()]))
    for _ in range(3):
        sent = torch.stack(
            [
                through(actor.message, t, states[s]).tanh()
                for s, t in zip(source, link_types, strict=True)
            ]
        )
        for node, kind in enumerate(topology.node_type):
            m, h = sent[target == node].mean(0), states[node]
            z, r = through(actor.update.gates, kind, torch.cat([m, h])).sigmoid().chunk(2)
            states[node] = (
                z * h
                + (1 - z) * through(actor.update.candidate, kind, torch.cat([m, r * h])).tanh()
            )
    expected = torch.stack(
        [through(actor.head, 0, states[node])[0] for node in topology.action_node]
    )
    assert torch.allclose(actor(x, topology)[0].mean[:, 0], expected, atol=1e-5)


def test_extra_links_join_true_siblings_and_the_root_to_every_node():
    bodies = [load_body(name) for name in ("snake-3", "centipede-4")]
    edges, types = links(join(bodies), "both")
    parent = {3 + i: 3 + node.parent for i, node in enumerate(bodies[1].nodes) if i}
    found = {
        name: set(map(tuple, edges.T[types == i].tolist())) for i, name in enumerate(LINK_TYPES)
    }
    assert found["sibling"] == {
        (a, b) for a in parent for b in parent if a != b and parent[a] == parent[b]
    }
    assert found["from_root"] == {(0, 2)} | {(3, node) for node in parent if parent[node] != 3}
    assert found["to_root"] == {pair[::-1] for pair in found["from_root"]}


def test_a_joint_takes_its_own_row_else_its_kinds_mean():
    known = ["root/r/", "hinge/a/hip", "hinge/a/other", "hinge/b/knee"]
    wanted = ["hinge/a/hip", "hinge/c/knee", "hinge/a/new", "hinge/c/", "slide/c/hip"]
    expected = [[0, 1, 0, 0], [0, 0, 0, 1], [0, 1 / 2, 1 / 2, 0], [0, *[1 / 3] * 3], [1 / 4] * 4]
    assert torch.allclose(matching(wanted, known), torch.tensor(expected))


def test_transfer_copies_each_joints_noise_and_statistics():
    old, new = (networks_for(name, baseline="mlp") for name in ("centipede-4", "centipede-6"))
    old[0].log_std.data[:, 0] = -torch.arange(10.0) / 4
    old[0].normaliser.mean.normal_()
    for network in old:
        network.normaliser.count += 1e7
    for pair in zip(new, old, strict=True):
        inherit(*pair)
    before, after = (
        {k.split("/")[2]: x.item() for k, x in zip(a.channels, a.log_std, strict=True)}
        for a in (old[0], new[0])
    )
    assert after["ankle_1"] == before["ankle_1"]
    assert after["hip_5"] == (before["hip_1"] + before["hip_3"]) / 2
    sim = simulator("centipede-6")
    tuned, untouched = (a(sim.observe(), sim.graph)[0] for a in (new[0], old[0]))
    assert torch.allclose(tuned.mean, untouched.mean, atol=1e-5) and torch.equal(
        tuned.log_std, untouched.log_std
    )
    # The flat baseline's inputs no longer fit, but the rest of it does.
    assert torch.equal(new[1].module.layers[2].weight, old[1].module.layers[2].weight)
    assert (new[0].normaliser.count, new[1].normaliser.count) == (50_000, 0)


def test_reordering_a_file_changes_no_torque():
    legs = [
        f'<body pos="{x} 0 0"><joint name="{name}" axis="0 1 0" range="-{r} {r}"/>'
        '<geom size=".05" pos="0 0 -.2"/></body>'
        for name, x, r in (("a", 0.2, 30), ("b", -0.2, 70))
    ]
    first, second = (
        mujoco.MjSpec.from_string(
            f'<mujoco><worldbody><body pos="0 0 1"><freejoint/><geom size=".1"/>{"".join(order)}'
            '</body></worldbody><actuator><motor joint="a" ctrlrange="-1 1"/>'
            '<motor joint="b" ctrlrange="-1 1"/></actuator></mujoco>'
        )
        for order in (legs, legs[::-1])
    )
    policy, torques = train(first, steps=200, preset="nervenet", config=QUICK).policy, []
    for controller in map(policy.bind, (first, second)):
        data = mujoco.MjData(controller.model)
        controller.reset(data)
        torques.append(controller.act(data).tolist())
    assert torques[0] == pytest.approx(torques[1], abs=1e-5) and torques[0][0] != torques[0][1]


def test_no_two_matrices_start_alike():
    weights = networks_for("snake-3")[0].message.weights
    flat = torch.cat(list(weights)).flatten(1)
    assert torch.allclose(weights[0][0] @ weights[0][0].T, torch.eye(8), atol=1e-5)
    assert torch.corrcoef(flat).triu(1).abs().max() < 0.6


@pytest.mark.parametrize(
    ("bodies", "network"),
    [
        ("snake-3", {"baseline": "mlp"}),
        ("snake-3..4", {"baseline": "mlp"}),
        (["snake-3", case(2)], {"baseline": "graph", "embedding": "parameter", "links": "root"}),
        ("snake-3..4", {"baseline": "shared", "memory": 6}),
    ],
)
def test_each_variant_trains_all_its_parts_resumes_and_fine_tunes(bodies, network):
    job = {"preset": "nervenet", "config": QUICK | {"network": network | {"width": 8}}}
    begun, whole = train(bodies, steps=1, out="run", **job), train(bodies, steps=250, **job)
    before, after = (open_run(run.path)[1] for run in (begun, whole))
    for part in ("actor", "critic"):
        assert not any(torch.equal(before[part][name], after[part][name]) for name in before[part])
    assert same_weights(train(steps=250, out="run", resume=True), whole)
    assert evaluate(train("snake-5", steps=1, init=whole, config=QUICK), "centipede-4", episodes=1)


def test_snowflake_trains_only_its_grus_and_its_noise():
    config = QUICK | {"network.width": 8}
    first, later = (train("snake-3", steps=n, preset="snowflake", config=config) for n in (1, 250))
    pairs = zip(first.policy.actor.named_parameters(), later.policy.actor.parameters(), strict=True)
    moved = {name.split(".")[0] for (name, a), b in pairs if not torch.equal(a, b)}
    assert moved == {"update", "log_std"} and later.config.learner.clip == 0.1


def test_with_memory_news_travels_one_joint_further_on_each_step():
    actor, sim = networks_for("snake-6", memory=4)[0], simulator("snake-6", sims=1)
    first, policy = (
        sim.observe().requires_grad_(),
        lambda seen, memory=None: actor(seen, sim.graph, memory),
    )
    distribution, memory = policy(first)
    for reach in (1, 2, 3):
        [gradient] = torch.autograd.grad(distribution.mean[-1], first, retain_graph=True)
        assert gradient.flatten(1).any(1).sum() == 1 + reach
        distribution, memory = policy(sim.observe(), memory)


def test_settings_that_do_not_apply_are_refused():
    with pytest.raises(Error, match="need --preset nervenet"):
        train("snake-3", config={"network.links": "root"})
