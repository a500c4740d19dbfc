"""Whole networks of the user's, on both graphs, and the limb graph in a caller's own hands."""

import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.nn import GATv2Conv

import gnnpolicy
from gnnpolicy import Error, GraphNetwork
from gnnpolicy_runtime import Driver

EXAMPLES = Path(__file__).parents[2] / "examples"
HYPER = f"{EXAMPLES}/hypernetwork.py:Hypernetwork"
ATTENTION = f"{EXAMPLES}/attention.py:Attention"
QUICK = {"learner.sims": 4, "learner.horizon": 8, "learner.chunk": 4, "task.length": 10}
LIMBS = QUICK | {"network.kind": "limbs", "network.width": 16}


def train(bodies, folder, config=QUICK, **keywords):
    return gnnpolicy.train(
        bodies, steps=64, out=folder / "run", config=config, threads=1, **keywords
    )


def controls(policy, body, steps=3):
    controller = policy.bind(body)
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    return np.array([controller.act(data) for _ in range(steps)])


@pytest.mark.parametrize("network", [HYPER, ATTENTION])
def test_an_example_learns_on_two_bodies_and_swims_a_third(network, tmp_path):
    assert len(Path(network.rpartition(":")[0]).read_text().splitlines()) < 60
    config = {"task.length": 100}
    keywords = {"network": network, "threads": 1, "config": config}
    run = gnnpolicy.train(["snake-3", "snake-4"], steps=5e4, out=tmp_path, **keywords)
    [row] = gnnpolicy.evaluate(gnnpolicy.load_run(run.path, network=network), "snake-5")
    print(row["speed"])
    assert row["speed"] > 0.1  # in m/s; a snake that does nothing has none


@pytest.mark.parametrize(("network", "config"), [(HYPER, QUICK), (ATTENTION, LIMBS)])
def test_a_whole_network_exports_what_its_controller_does(network, config, tmp_path):
    config = config | {"sensors": "onboard"}
    run = train(["robot-0", "robot-1"], tmp_path, config, network=network, task="walk")
    driver = Driver(gnnpolicy.export(run, "robot-2", out=tmp_path / "policy.onnx"))
    sensors = dict(driver.about["home"])
    controller = run.policy.bind("robot-2")
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    if "last_ctrl" in sensors:
        data.ctrl[:] = sensors["last_ctrl"]
    for step in range(3):
        exported = driver.act(sensors, time=step * controller.dt)
        np.testing.assert_allclose(exported, controller.act(data), atol=1e-4)


class Linear(GraphNetwork):
    def __init__(self, sizes):
        super().__init__(sizes)
        self.layer = nn.Linear(sizes.features, 1)

    def forward(self, x, graph, state):
        return self.layer(x)[graph.action_node, :, 0], state


class PoolsAllBodies(Linear):
    def forward(self, x, graph, state):
        return super().forward(x + x.mean(0), graph, state)


class GivesNodes(Linear):
    def forward(self, x, graph, state):
        return self.layer(x)[..., 0], state


class OddCritic(Linear):
    critic = type("Critic", (Linear,), {"state_size": 3})


@pytest.mark.parametrize(
    ("network", "body", "config", "message"),
    [
        (PoolsAllBodies, "snake-3", {}, "lets one simulation or body change"),
        (GivesNodes, "snake-3", {}, r"\[actions, sims\]"),
        (OddCritic, "snake-3", {}, "state_size is 0 or 0"),
        (Linear, "CartPole-v1", {}, "has no graph"),
        (Linear, "snake-3", {"network.mirror": True}, "whole policy"),
        (None, "snake-3", {"network.messages": "none"}, "our own limb network"),
        (None, "robot-8", LIMBS | {"network.messages": "flat"}, "network.memory 0"),
    ],
)
def test_a_network_that_cannot_work_is_refused(network, body, config, message, tmp_path):
    with pytest.raises(Error, match=message):
        train(body, tmp_path, config, network=network)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("keywords", "config", "hears_others"),
    [
        ({}, {"network.memory": 0}, True),
        ({}, {"network.messages": "none"}, False),
        ({"preset": "transformer"}, {}, True),
        ({"preset": "mlp"}, {}, True),
        ({"layer": lambda width: GATv2Conv(width, width, edge_dim=6)}, {}, True),
        ({"network": HYPER}, {}, True),
    ],
)
def test_each_limb_network_keeps_robots_apart(keywords, config, hears_others, tmp_path):
    policy = train(["robot-0", "robot-1"], tmp_path, LIMBS | config, **keywords).policy
    envs = [policy.make_env(body) for body in ("robot-2", "robot-1")]
    graphs = [env.to_data(env.reset(seed=0)[0]) for env in envs]
    assert [graph.num_nodes for graph in graphs] == [6, 2]
    network = policy.module()
    together, _ = network(Batch.from_data_list(graphs))
    alone = [network(graph)[0].mean for graph in graphs]
    torch.testing.assert_close(together.mean, torch.cat(alone))

    graphs[0].x[1] += 0.1
    first_leg = graphs[0].action_node == 0
    changed = network(graphs[0])[0].mean
    assert torch.equal(changed[first_leg], alone[0][first_leg]) != hears_others


def test_the_presets_are_other_networks_on_the_limb_graph(tmp_path):
    run = train("robot-0", tmp_path, LIMBS | {"network.max_nodes": 4}, preset="mlp")
    assert (run.config.network.kind, run.config.network.messages) == ("limbs", "flat")
    with pytest.raises(Error, match=r"padded to 4 legs, and robot-2 has 6"):
        run.policy.bind("robot-2")


def test_locomotion_walks_in_a_callers_own_loop():
    policy = gnnpolicy.load_run("locomotion").policy
    env = policy.make_env("robot-0")
    network = policy.module()
    observation, _ = env.reset(seed=0)
    total = 0.0
    memory = None
    with torch.no_grad():
        for _ in range(100):
            distribution, memory = network(env.to_data(observation), memory)
            observation, reward, fell, _, _ = env.step(distribution.mean.numpy())
            total += reward
            assert not fell
    assert total > 200  # of at most 400
    plain = gnnpolicy.make_env("robot-0", config={"network.kind": "limbs"})
    assert plain.features == env.features
    assert plain.action_space == env.action_space


def test_a_legs_edges_and_place_follow_from_the_order_of_the_legs():
    graph = gnnpolicy.make_env("robot-0", config={"network.kind": "limbs"}).graph
    assert graph.node_descriptors[:, 0].tolist() == [0.5, -0.5, 0.5, -0.5]
    edges = dict(
        zip(map(tuple, graph.edge_index.T.tolist()), graph.edge_attr.tolist(), strict=True)
    )
    assert len(edges) == 12
    assert edges[0, 1] == [1, 0, 0, -1, 0, 0]  # along one side, to the rear
    assert edges[1, 2] == [0, 1, 0, 1, 1, 0]  # across, to the front


def foot_height(state):
    return state.xpos[:, state.links, 2]


def test_locomotion_takes_a_new_feature_and_begins_as_it_was(tmp_path):
    config = QUICK | {"learner.lr": 1e-12, "learner.keep_start": False}
    run = train("robot-0", tmp_path, config, init="locomotion", features=[foot_height])
    reopened = gnnpolicy.load_run(run.path, features=[foot_height]).policy
    shipped = gnnpolicy.load_run("locomotion").policy
    np.testing.assert_allclose(
        controls(reopened, "robot-2"), controls(shipped, "robot-2"), atol=1e-5
    )
    env = reopened.make_env("robot-2")
    heights = env.reset(seed=0)[0][:, env.features.index("foot_height")]
    assert heights.shape == (6,)
    assert (heights > 0).all()


def test_the_pushing_example_runs(tmp_path):
    rows = runpy.run_path(EXAMPLES / "push.py")["main"](1, tmp_path, episodes=2, threads=1)
    assert [row["success_rate"] for row in rows] == [0] * 7
