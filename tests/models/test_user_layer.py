"""What a user's layer is given, what is refused or said, and how a run knows it again."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from support import QUICK, case, same_weights, simulator
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import sort_edge_index

from gnnpolicy import Error, load_body, load_run, train
from gnnpolicy.cli.main import main
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.gymnasium.spaces import describe
from gnnpolicy.envs.joint_graph.features import edge_attributes, join
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.models.user import probing
from gnnpolicy.models.user.layer import UserLayer
from gnnpolicy.policies.networks import make_networks

WIDTH = 8
STOCK = {
    "gps": (lambda w: pyg.GPSConv(w, pyg.GINEConv(nn.Linear(w, w), edge_dim=3)), "edge_attr", 3),
    "gatv2": (lambda w: pyg.GATv2Conv(w, w, edge_dim=-1), "edge_attr", 6),
    "no edge_dim": (lambda w: pyg.GATv2Conv(w, w), "", 0),
    "transformer": (lambda w: pyg.TransformerConv(w, w, edge_dim=10), "edge_attr", 10),
    "gine": (lambda w: pyg.GINEConv(nn.Linear(w, w)), "edge_attr", WIDTH),
    "nn": (lambda w: pyg.NNConv(w, w, nn.Linear(6, w * w)), "edge_attr", 6),
    "rgcn": (lambda w: pyg.RGCNConv(w, w, 3), "edge_type", 0),
    "model": (lambda w: pyg.GraphSAGE(w, w, 2, norm="graph_norm"), "", 0),
    "wrapped": (lambda w: pyg.DeepGCNLayer(pyg.RGCNConv(w, w, 3)), "edge_type", 0),
}


class Wraps(nn.Module):
    def __init__(self, after):
        super().__init__()
        self.after, self.gate = after, nn.Parameter(torch.zeros(()))

    def forward(self, x, edge_index):
        return x + self.gate * self.after(x)


@pytest.fixture(scope="module")
def bodies():
    return [load_body(source) for source in ("snake-4", case(4))]


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_layer_sees_each_body_of_each_simulation_as_a_graph_of_its_own(name, bodies):
    make, keyword, columns = STOCK[name]
    one, graph = UserLayer(WIDTH, make_layer=make), join(bodies)
    probing.check_independent([one])
    x, sizes = torch.randn(graph.num_nodes, 2, WIDTH), graph.ptr.diff().tolist()
    for body, own, ours in zip(
        bodies, x.split(sizes), one.messages(x, graph).split(sizes), strict=True
    ):
        alone = join([body])
        attributes = torch.cat([edge_attributes(alone), torch.zeros(alone.num_edges, 9)], 1)
        inputs = {"edge_attr": attributes[:, :columns], "edge_type": alone.edge_type}
        given = {keyword: inputs[keyword]} if keyword else {}
        for sim in range(2):
            expected = one.layer(own[:, sim], alone.edge_index, **given)
            assert torch.allclose(ours[:, sim], expected, atol=1e-4)


class UsesEdges(nn.Module):
    """Declares no width of `edge_attr`. Only its weights have one."""

    def __init__(self, use):
        super().__init__()
        self.use = use
        self.linear = nn.Linear(WIDTH + 2, WIDTH)
        self.matrix = nn.Parameter(torch.ones(9, WIDTH))
        self.embed = nn.Linear(6, WIDTH)
        self.conv = pyg.GINEConv(nn.Identity())

    def forward(self, x, edge_index, edge_attr):
        source, target = edge_index
        if self.use == "embedded":
            return self.conv(x, edge_index, self.embed(edge_attr))
        if self.use == "joined":
            messages = self.linear(torch.cat([x[source], edge_attr], dim=1))
        elif self.use == "multiplied":
            messages = edge_attr @ self.matrix
        else:
            messages = x[source] + edge_attr
        return x.index_add(0, target, messages)


@pytest.mark.parametrize(
    ("use", "columns"), [("embedded", 6), ("joined", 2), ("multiplied", 9), ("added", WIDTH)]
)
def test_a_layer_gets_the_edge_attributes_that_its_weights_are_built_for(use, columns):
    assert UserLayer(WIDTH, make_layer=lambda _: UsesEdges(use)).edge_columns == columns


def test_a_layers_own_error_is_raised_from_its_first_call():
    calls = []

    class Broken(nn.Module):
        def forward(self, x, edge_index, edge_attr):
            calls.append(edge_attr.shape[1])
            raise KeyError("a slip")

    with pytest.raises(KeyError, match="a slip"):
        UserLayer(WIDTH, make_layer=lambda _: Broken())
    assert calls == [6]


def test_a_norm_and_a_sequence_get_the_batch():
    steps = [(pyg.GCNConv(8, 8), "x, edge_index -> x"), (pyg.GraphNorm(8), "x, batch -> x")]
    for make in (pyg.GraphNorm, lambda _: pyg.Sequential("x, batch, edge_index", steps)):
        one = UserLayer(WIDTH, make_layer=make)
        probing.check_independent([one])
        assert "batch" in one.keywords


def test_edge_attributes_are_the_type_and_the_way_from_source_to_target(bodies):
    for body in bodies:
        for edge, row in zip(body.edges, edge_attributes(join([body])).numpy(), strict=True):
            way = (
                body.nodes[edge.target].anchor - body.nodes[edge.source].anchor
            ) @ body.home.frame
            way *= (edge.type != "coupling") / (np.linalg.norm(way) + 0.05)
            kind = [edge.type == name for name in ("parent", "child", "coupling")]
            assert row == pytest.approx(np.r_[kind, way], abs=1e-6)


class Flat(nn.Module):
    def __init__(self, after):
        super().__init__()
        self.first, self.after = nn.LazyLinear(64), after

    def forward(self, observation, flat, state):
        return self.after(self.first(flat)), None


@pytest.mark.parametrize(
    "mixing",
    [
        lambda x: x - x.mean(0),
        lambda x: x.cumsum(0),
        lambda x: x / len(x),
        lambda x: nn.functional.dropout(x.roll(1, 0)),
    ],
)
def test_code_that_mixes_simulations_is_refused_even_behind_a_closed_gate(mixing):
    with pytest.raises(Error, match=r"layer, Wraps, lets one simulation.*`batch`"):
        train("snake-2", layer=lambda _: Wraps(mixing), out="run")
    with pytest.raises(Error, match="network, Flat, lets one simulation"):
        train("CartPole-v1", network=Flat(mixing), out="run")
    assert not Path("run").exists()


def test_a_layer_that_needs_what_we_lack_is_told_what_there_is():
    with pytest.raises(Error, match=r"needs x_0.*edge_attr"):
        UserLayer(WIDTH, make_layer=lambda w: pyg.GCN2Conv(w, 0.1))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda w: pyg.GATv2Conv(w, w, dropout=0.1), ["dropout, which stays off"]),
        (lambda w: pyg.GPSConv(w, None), ["BatchNorm"]),
        (lambda w: pyg.GPSConv(w, None, dropout=0.1), ["dropout, which stays off", "BatchNorm"]),
        (lambda w: pyg.GPSConv(w, None, norm="layer_norm"), []),
    ],
)
def test_what_eval_mode_changes_is_said_once(make, said, caplog):
    probing.check_eval_mode([UserLayer(WIDTH, make_layer=make), UserLayer(WIDTH, make_layer=make)])
    assert all(words in note for words, note in zip(said, caplog.messages, strict=True))


def test_a_layer_that_is_random_in_eval_mode_is_refused():
    with pytest.raises(Error, match=r"even in eval mode.*self\.training"):
        train("snake-2", layer=lambda _: Wraps(nn.functional.dropout), out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "make",
    [
        lambda w: pyg.SAGEConv(w, w, aggr="lstm"),
        lambda w: pyg.GraphConv(w, w, aggr=pyg.GRUAggregation(w, w)),
        lambda w: pyg.GINEConv(nn.Linear(w, w), edge_dim=3, aggr=pyg.LSTMAggregation(w, w)),
    ],
)
def test_a_layer_that_needs_sorted_edges_gives_each_body_what_it_would_alone(make):
    bodies = [load_body(name) for name in ("snake-3", "centipede-6")]
    part = UserLayer(WIDTH, make_layer=make)
    graph = join(bodies)
    states = torch.randn(graph.num_nodes, 2, WIDTH)
    sizes = graph.ptr.diff().tolist()
    outputs = part.messages(states, graph).split(sizes)
    for body, body_states, output in zip(bodies, states.split(sizes), outputs, strict=True):
        alone = join([body])
        edges, attributes = sort_edge_index(
            alone.edge_index, edge_attributes(alone)[:, :3], sort_by_row=False
        )
        given = [attributes] if "edge_attr" in part.keywords else []
        expected = part.layer(body_states[:, 1], edges, *given)
        assert torch.allclose(output[:, 1], expected, atol=1e-5)


def test_such_a_layer_trains_and_its_run_opens():
    run = train(["snake-3", "centipede-4"], steps=1, layer=sage("lstm"), config=QUICK)
    assert run.metrics[-1]["kl"] > 0
    assert same_weights(run, load_run(run.path, layer=sage("lstm")))


def test_a_layer_that_needs_edges_sorted_by_source_still_gets_them():
    part = UserLayer(
        WIDTH, make_layer=lambda w: pyg.SAGEConv(w, w, aggr="lstm", flow="target_to_source")
    )
    assert not part.sorts_edges


SEQUENTIAL = """
from torch_geometric.nn import GCNConv, Sequential

with open("ran.txt", "a") as log:
    log.write("named ")

def layer(width):
    return Sequential("x, edge_index", [(GCNConv(width, width), "x, edge_index -> x")])
"""


def test_a_script_that_builds_a_sequential_runs_once(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    training = f"import gnnpolicy\ngnnpolicy.train('snake-3', layer=layer, steps=1, config={QUICK})"
    Path("unguarded.py").write_text(SEQUENTIAL + training)
    runpy.run_path("unguarded.py", run_name="__main__")
    assert Path("ran.txt").read_text() == "named " and len(list(Path("runs").glob("*/"))) == 1


def test_a_sequential_does_not_run_a_namesake_of_its_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("mine").mkdir()
    Path("mine/namesake.py").write_text(SEQUENTIAL)
    Path("namesake.py").write_text(SEQUENTIAL.replace("named", "other"))
    run = train("snake-3", layer="mine/namesake.py:layer", steps=1, config=QUICK)
    load_run(run.path, layer="mine/namesake.py:layer").policy.bind()
    assert Path("ran.txt").read_text() == "named "


def sage(aggr):
    return lambda width: pyg.SAGEConv(width, width, aggr=aggr)


def test_a_run_refuses_another_layer_of_the_same_name_and_shapes():
    train("snake-3", steps=1, out="run", layer=sage("mean"), config=QUICK)
    for call in (
        lambda: load_run("run", layer=sage("max")),
        lambda: train(steps=500, out="run", resume=True, layer=sage("max")),
        lambda: train("snake-4", init="run", layer=sage("sum")),
    ):
        with pytest.raises(Error, match="computes something else"):
            call()

    def renamed(width):
        return pyg.SAGEConv(width, width)

    assert load_run("run", layer=renamed).policy.actor


def test_so_it_does_another_network_and_it_tells_of_its_dropout(caplog):
    train(
        "CartPole-v1",
        steps=1,
        out="run",
        network=Flat(nn.Dropout()),
        config=QUICK | {"network.hidden": 64},
    )
    assert "dropout, which stays off" in caplog.text
    with pytest.raises(Error, match="computes something else"):
        load_run("run", network=Flat(nn.Tanh()))


def test_the_probes_that_runs_have_stored_stay_true():
    numbers = probing.fingerprint([UserLayer(WIDTH, make_layer=STOCK["gatv2"][0])])
    space = describe(Box(-1, 1, (3,)))
    model_spec = ModelSpec(observation_space=space, action_space=space)
    config = NetworkConfig("mlp", hidden=64)
    numbers += probing.fingerprint(
        make_networks(config, model_spec, 0, UserCode(network=Flat(nn.Tanh())))[:1]
    )
    stored = [0.0689797, -0.1294427, -0.022286, 0.1314391, 0.0199812, -0.0332054]
    assert numbers == pytest.approx(stored, abs=1e-5)


def test_a_run_without_a_probe_opens_and_its_layer_is_called_as_it_was(caplog):
    def old(width):
        return pyg.GPSConv(width, pyg.GATv2Conv(width, width, edge_dim=3), norm=None)

    train("snake-3", steps=1, out="run", layer=old, config=QUICK)
    manifest = json.loads(Path("run/run.json").read_text())
    del manifest["layout"]["probe"]
    Path("run/run.json").write_text(json.dumps(manifest | {"version": 1}))
    with pytest.raises(Error, match="under the name old"):
        load_run("run", layer=lambda width: old(width))
    run = train(steps=200, out="run", resume=True, layer=old)
    assert "unsound" in caplog.text
    assert not run.policy.actor.trunk.rounds[0].keywords
    assert load_run("run").policy.model_spec.probe is None


def test_runs_with_different_layers_share_a_report(caplog):
    for aggr in ("mean", "max"):
        source = f"def layer(width): return SAGEConv(width, width, aggr='{aggr}')"
        Path(f"{aggr}.py").write_text(f"from torch_geometric.nn import SAGEConv\n{source}")
        train("snake-3", steps=1, out=aggr, layer=f"{aggr}.py:layer", config=QUICK)
    words = ["report", "mean", "max", "--out", "both.html", "--layer", "max.py:layer"]
    assert main([*words, "--layer", "mean.py:layer"]) == 0
    page = Path("both.html").read_text(encoding="utf-8")
    assert "Pass it again" not in page and "mean, max" not in page and "own code" in page
    assert main([*words, "--episodes", "0"]) == 0
    assert re.search("mean was trained.*without scores", caplog.text)


@pytest.mark.parametrize("layer", [None, sage("mean")])
@pytest.mark.parametrize("rounds", [1, 3])
def test_without_the_global_path_news_travels_one_edge_in_each_round(layer, rounds):
    sim = simulator("snake-8")
    for global_path, reached in (("off", 1 + rounds), ("body", 8)):
        config = NetworkConfig(rounds=rounds, baseline_rounds=rounds, global_path=global_path)
        actor, critic = make_networks(config, ModelSpec(), 0, UserCode(layer=layer))
        seen = sim.observe().requires_grad_()
        for at_the_tail in (actor(seen, sim.graph)[0].mean[-1], critic.trunk(seen, sim.graph)[-1]):
            [gradient] = torch.autograd.grad(at_the_tail.sum(), seen)
            assert gradient.flatten(1).any(1).tolist() == [i >= 8 - reached for i in range(8)]
