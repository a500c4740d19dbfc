"""Training starts from the weights that it is given, and a changed policy can be stored."""

import shutil

import pytest
import torch
from support import QUICK, same_weights

import gnnpolicy
from gnnpolicy.cli.main import main
from gnnpolicy.runs import checkpoint

UNLEARNING = QUICK | {"learner.lr": 1e-12}


@pytest.fixture
def changed(small_run):
    run = gnnpolicy.load_run(small_run.path)
    with torch.no_grad():
        for parameter in run.policy.module().parameters():
            parameter += 0.05
    return run


def distance(first, second):
    pairs = zip(first.policy.actor.parameters(), second.policy.actor.parameters(), strict=True)
    return max(float((ours - theirs).detach().abs().max()) for ours, theirs in pairs)


@pytest.mark.parametrize("given", ["run", "policy"])
def test_training_starts_from_the_weights_that_an_object_holds(changed, small_run, given):
    init = changed if given == "run" else changed.policy
    tuned = gnnpolicy.train("centipede-4", steps=1, init=init, config=UNLEARNING)
    assert distance(tuned, changed) < 1e-6
    assert distance(tuned, small_run) == pytest.approx(0.05, abs=1e-4)


def test_a_saved_policy_serves_as_a_run_and_replaces_none(changed):
    folder = changed.policy.save("mine")
    assert same_weights(gnnpolicy.load_run(folder), changed)
    assert gnnpolicy.evaluate(folder, episodes=1) == gnnpolicy.evaluate(changed, episodes=1)
    with pytest.raises(gnnpolicy.Error, match="never replaced"):
        changed.policy.save("mine")
    assert gnnpolicy.train(out=folder, resume=True, steps=1).metrics[-1]["steps"] == 64


def test_init_takes_the_best_checkpoint(small_run):
    file = shutil.copytree(small_run.path, small_run.path.cwd() / "run") / "checkpoint.safetensors"
    state = checkpoint.decode(file.read_bytes())
    shifted = {name: tensor + 0.05 for name, tensor in state["actor"].items()}
    best = {"actor": shifted, "critic": state["critic"], "steps": 64, "score": 1.0}
    file.write_bytes(checkpoint.encode(state | {"best_checkpoint": best}))
    flags = "--steps 1 --learner.sims 2 --learner.horizon 2 --learner.lr 1e-12 --threads 1"
    assert main(f"train centipede-4 --init run --checkpoint best --out new {flags}".split()) == 0
    assert distance(gnnpolicy.load_run("new"), gnnpolicy.load_run("run", checkpoint="best")) < 1e-6
    assert main(f"train centipede-4 --checkpoint best {flags}".split()) == 2
