"""A run notices a change to the files that it has stored, and to nothing else."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import DEMO, QUICK, SEED

import gnnpolicy
from gnnpolicy import Error, evaluate, train

FIELD = QUICK | {"task.terrain.file": "hill.npy", "task.terrain.width": 4}


def mean_return(run, **config):
    return evaluate(run, episodes=2, config=config)[0]["return_mean"]


def save_hill(height):
    np.save("hill.npy", np.random.default_rng(SEED).uniform(0, height, (20, 20)))


def repack(file, edit):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, edit(content))


def test_a_body_that_is_packed_again_is_the_same_and_an_edited_one_is_refused():
    train(DEMO, steps=1, out="run", config=QUICK)
    stairs = {"task.terrain.kind": "stairs"}
    before = mean_return("run", **stairs)
    repack("run/bodies/0.mjz", lambda content: content)
    assert mean_return("run", **stairs) == before
    repack("run/bodies/0.mjz", lambda content: content.replace(b'mass="', b'mass="1', 1))
    with pytest.raises(Error, match="is damaged"):
        evaluate("run")


def test_a_run_keeps_its_own_height_field():
    save_hill(0.1)
    train(DEMO, steps=1, out="run", config=FIELD)
    before = mean_return("run")
    save_hill(0.3)
    shutil.move("run", "moved")
    assert mean_return("moved") == before
    with pytest.raises(Error, match=r"hill\.npy, which has changed"):
        train(DEMO, steps=200, out="moved", config=FIELD, resume=True)
    Path("hill.npy").unlink()
    assert train(DEMO, steps=200, out="moved", config=FIELD, resume=True).metrics[-1]["steps"] > 200
    assert Path(
        train(DEMO, steps=1, init="moved", config=QUICK).path, "bodies/terrain.npy"
    ).exists()
    np.save("moved/bodies/terrain.npy", np.eye(3))
    with pytest.raises(Error, match="missing or has changed"):
        evaluate("moved")


def test_a_kind_of_terrain_replaces_the_runs_file_and_a_file_its_kind():
    save_hill(0.1)
    run = train(DEMO, steps=1, config=FIELD)
    flat = mean_return(run, **{"task.terrain.kind": "flat"})
    assert flat == mean_return(run, **{"task.terrain.file": ""}) != mean_return(run)
    assert mean_return(run, **{"task.terrain.kind": "stairs"}) != flat
    on_stairs = train(DEMO, steps=1, init=run, config=QUICK | {"task.terrain.kind": "stairs"})
    assert not on_stairs.config.task.terrain.file
    assert train(DEMO, steps=1, init=on_stairs, config=FIELD).config.task.terrain.kind == "flat"


def test_a_checkpoint_of_another_kind_of_network_is_damage(small_run):
    shutil.copytree(small_run.path, "run")
    limbs = train(DEMO, steps=1, config=QUICK | {"network.kind": "pattern"})
    shutil.copy(limbs.path / "checkpoint.safetensors", "run")
    with pytest.raises(Error, match=r"is damaged.*another kind of network"):
        gnnpolicy.load_run("run")
