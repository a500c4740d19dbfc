"""The stored format, and what survives."""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import mujoco
import numpy as np
import pytest
import safetensors
from support import QUICK, case, random_state, same_weights

from gnnpolicy import Error, evaluate, load_body, load_run, train
from gnnpolicy.config import settings


@pytest.fixture
def copy(small_run):
    return Path(shutil.copytree(small_run.path, "copy"))


def test_a_run_is_tensors_json_and_toml_with_every_setting(small_run):
    path = small_run.path
    files = {str(file.relative_to(path)) for file in path.rglob("*.*")} - {"writer.lock"}
    assert files == {
        "run.json",
        "config.toml",
        "metrics.jsonl",
        "checkpoint.safetensors",
        "bodies/0.mjz",
    }
    assert json.loads((path / "run.json").read_text())["version"] == 3
    stored = settings.flatten(tomllib.loads((path / "config.toml").read_text()))
    assert stored.keys() == settings.SETTINGS.keys()
    with safetensors.safe_open(path / "checkpoint.safetensors", "np") as file:
        assert json.loads(file.metadata()["state"])["steps"] == small_run.metrics[-1]["steps"]
    assert [name[-4:] for name in zipfile.ZipFile(path / "bodies/0.mjz").namelist()] == [".xml"]


def test_a_new_process_acts_identically_and_importing_leaves_torchs_threads(small_run):
    data = random_state(load_body("centipede-6"))
    script = f"""
import json, mujoco, torch
torch.set_num_threads(5)
import gnnpolicy
[getattr(gnnpolicy, name) for name in gnnpolicy.__all__]
assert torch.get_num_threads() == 5
torch.set_num_threads(1)
controller = gnnpolicy.load_run({str(small_run.path)!r}).policy.bind("centipede-6")
data = mujoco.MjData(controller.model)
data.qpos[:], data.qvel[:] = {data.qpos.tolist()}, {data.qvel.tolist()}
print(json.dumps(controller.act(data).tolist()))"""
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert json.loads(printed) == small_run.policy.bind("centipede-6").act(data).tolist()


def test_evaluation_leaves_the_statistics_unchanged(small_run):
    evaluate(small_run, "snake-3", episodes=2, stochastic=True)
    assert same_weights(small_run, load_run(small_run.path))


def test_a_moved_run_works_after_the_robot_and_its_meshes_are_gone(tmp_path):
    parts = tmp_path / "robot é" / "parts"
    parts.mkdir(parents=True)
    (parts / "hat.obj").write_text(
        "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    )
    robot = (case(9).parent / "parts" / "09_robot.xml").read_text()
    robot = robot.replace("<worldbody>", '<asset><mesh file="hat.obj"/></asset><worldbody>')
    (parts / "09_robot.xml").write_text(
        robot.replace('"root"/>', '"root"/><geom type="mesh" mesh="hat"/>')
    )
    scene = shutil.copy(case(9), parts.parent)
    before = evaluate(train(scene, steps=1, out="run", config=QUICK), episodes=2)
    shutil.rmtree(parts.parent)
    shutil.move("run", "elsewhere")
    assert evaluate("elsewhere", episodes=2) == before
    assert load_run("elsewhere").policy.bind().model.nmesh == 1


@pytest.mark.parametrize(
    "compiler", ["", '<compiler settotalmass="3"/>', '<compiler boundmass="2"/>']
)
def test_the_stored_body_is_the_body_that_was_given(tmp_path, compiler):
    file = tmp_path / "robot.xml"
    file.write_text(case(4).read_text().replace("<default>", compiler + "<default>"))
    given, stored = load_body(file).model, train(file, steps=1, config=QUICK).policy.bind().model
    for field in ("body_mass", "body_inertia", "body_pos", "jnt_range", "actuator_gainprm"):
        assert np.allclose(getattr(stored, field), getattr(given, field), rtol=1e-4, atol=1e-9)


def test_loading_compiles_no_body(copy, monkeypatch):
    shutil.rmtree(copy / "bodies")
    with monkeypatch.context() as patch:
        patch.delattr(mujoco, "MjSpec")
        policy = load_run(copy).policy
    assert policy.bind("snake-3").model.nu == 2
    with pytest.raises(Error, match="copy of centipede-4 is missing"):
        policy.bind()


@pytest.mark.parametrize("name", ["run.json", "config.toml", "checkpoint.safetensors"])
@pytest.mark.parametrize("damage", ["halved", "emptied", "garbled", "deleted"])
def test_a_damaged_run_gets_a_clear_error(copy, name, damage):
    content = (copy / name).read_bytes()
    half = len(content) // 2
    garbled = content[:half] + b"\xff\x00\xff" + content[half + 3 :]
    (copy / name).write_bytes({"halved": content[:half], "garbled": garbled}.get(damage, b""))
    if damage == "deleted":
        (copy / name).unlink()
    with pytest.raises(Error, match=f"{name}|not a gnnpolicy run"):
        load_run(copy)


def test_a_newer_a_foreign_and_a_missing_run_are_told_apart(copy):
    manifest = json.loads((copy / "run.json").read_text())
    for content, message in ((manifest | {"version": 99}, "Upgrade"), ([1], "not a gnnpolicy run")):
        (copy / "run.json").write_text(json.dumps(content))
        with pytest.raises(Error, match=message):
            load_run(copy)
    with pytest.raises(Error, match="There is no run"):
        load_run("nowhere")


@pytest.mark.parametrize("resume", [False, True])
def test_someone_elses_folder_is_never_written_to(tmp_path, resume):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(Error, match="is not a run"):
        train("snake-3", out=tmp_path, resume=resume)
    assert [file.name for file in tmp_path.iterdir()] == ["config.toml"]
