"""A user's PyG layer, and a user's whole network."""

from pathlib import Path

import pytest
import torch
from support import QUICK, SEED, same_weights
from torch import nn
from torch_geometric.nn import GatedGraphConv, GATv2Conv, GCNConv, GPSConv
from toys import Nested

from gnnpolicy import Error, evaluate, load_run, train
from gnnpolicy.cli.main import main

LAYERS = {
    "gcn": lambda width: GCNConv(-1, width),
    "gatv2": lambda width: GATv2Conv(width, width, heads=2, concat=False, dropout=0.5),
    "gated": lambda width: GatedGraphConv(width, 2),
    "gps": lambda width: GPSConv(width, GATv2Conv(width, width, edge_dim=-1), norm="graph_norm"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_stock_layer_trains_resumes_and_transfers(name):
    job = {"bodies": ["snake-3", "snake-4"], "layer": LAYERS[name], "config": QUICK}
    whole, begun = train(steps=250, **job), train(steps=1, out="run", **job)
    before = begun.policy.actor.trunk.rounds[0].layer.parameters()
    after = whole.policy.actor.trunk.rounds[0].layer.parameters()
    assert not any(torch.equal(*pair) for pair in zip(before, after, strict=True))
    assert same_weights(train(steps=250, out="run", resume=True, **job), whole)
    assert evaluate(load_run("run", layer=LAYERS[name]), "snake-6") == evaluate(whole, "snake-6")


def test_a_layer_in_a_file_is_passed_again_and_never_taken_from_the_run(capsys, small_run):
    Path("my layer.py").write_text(
        """from torch import nn
from torch_geometric.nn import GCNConv, MessagePassing
class Mine(MessagePassing):
    def __init__(self, width):
        super().__init__(aggr="max")
        self.weigh = nn.Embedding(3, width)
    def forward(self, x, edge_index, edge_type):
        return self.propagate(edge_index, x=x, weight=self.weigh(edge_type))
    def message(self, x_j, weight):
        return x_j * weight
def other(width):
    return GCNConv(width, width)"""
    )
    train("snake-3", steps=1, out="run", layer="my layer.py:Mine", workers=2, config=QUICK)
    assert load_run("run").metrics
    assert main(["eval", "run", "--layer", "my layer.py:Mine"]) == 0
    for words, message in (
        (["run"], "--layer file.py:Mine"),
        (["run", "--layer", "my layer.py:other"], "was trained with Mine"),
        ([str(small_run.path), "--layer", "my layer.py:Mine"], "without a layer"),
    ):
        assert main(["eval", *words]) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda width: GCNConv(width, 5), r"shape \[51, 32\].*shape \[51, 5\]"),
        (GCNConv(32, 32), "function from a width"),
        (lambda width: GCNConv(width, width, cached=True), "cached=False"),
    ],
)
def test_a_wrong_layer_is_refused(layer, message):
    with pytest.raises(Error, match=message):
        train("snake-3", layer=layer)


class Sees(nn.Module):
    state_size = 3

    def __init__(self, space, width):
        super().__init__()
        assert space["picture"] == Nested.observation_space["picture"]
        self.eye, self.cell, self.out = nn.Conv2d(1, 2, 2), nn.GRUCell(12, 3), nn.LazyLinear(width)

    def forward(self, observation, flat, state):
        picture, (choice, number) = observation["picture"], observation["pair"]
        assert (picture.dtype, choice.dtype, number.dtype) == (
            torch.uint8,
            torch.int64,
            torch.float64,
        )
        assert picture.shape[1:] == (2, 2, 1) and choice.shape == number.shape == flat.shape[:1]
        x = torch.cat([self.eye(picture.permute(0, 3, 1, 2) / 255).flatten(1), flat], dim=1)
        state = self.cell(x, state)
        return self.out(torch.cat([x, state], dim=1)).relu(), state


def test_a_network_gets_the_nest_the_flat_view_and_its_state_and_learns():
    config = {"learner.gamma": 0, "learner.lr": 5e-3, "learner.horizon": 16, "learner.chunk": 4}
    train(Nested, steps=4000, seed=SEED, out="run", network=Sees, threads=1, config=config)
    assert evaluate(load_run("run", network=Sees), Nested)[0]["return_mean"] == 4
    with pytest.raises(Error, match="network=Sees"):
        evaluate("run", Nested)


class Returns(nn.Module):
    def __init__(self, make, state_size=2):
        super().__init__()
        self.make, self.state_size = make, state_size

    def forward(self, observation, flat, state):
        return self.make(torch.zeros(len(flat), 64), state)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x, s: x, r"a pair, \(features, state\), not a float32 tensor of shape \[3, 64\]"),
        (lambda x, s: (x.numpy(), s), r"shape \[3, 64\].*not a ndarray"),
        (lambda x, s: (x.double(), s), r"float32.*not a float64"),
        (lambda x, s: (x[None], s), r"shape \[3, 64\].*shape \[1, 3, 64\]"),
        (lambda x, s: (x[:, :9], s), r"shape \[3, 64\].*shape \[3, 9\]"),
        (lambda x, s: (x, s.T), r"state.*shape \[3, 2\].*shape \[2, 3\]"),
        (lambda x, s: (x, None), r"state.*shape \[3, 2\].*NoneType"),
    ],
)
def test_a_broken_contract_gives_the_expected_and_the_actual_shape(make, message):
    with pytest.raises(Error, match=message):
        train("CartPole-v1", network=Returns(make), out="run")
    assert not Path("run").exists()


def test_a_network_can_drive_one_robot():
    network = Returns(lambda x, s: (x.repeat(1, 2), None), state_size=0)
    config = QUICK | {"network.hidden": 128}
    assert evaluate(train("snake-3", steps=1, network=network, config=config))[0]["length"] == 25
