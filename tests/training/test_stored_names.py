"""No name that a run has stored is ever run or expanded."""

import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w
from support import case

import gnnpolicy
from gnnpolicy.cli.main import main

MARKING = """
from pathlib import Path
import gnnpolicy
Path("ran.txt").touch()
class Still(gnnpolicy.Task):
    def reward(self, state):
        return state.height
"""


def shared_run(small_run, group, key, value):
    shutil.copytree(small_run.path, "shared")
    Path("marking.py").write_text(MARKING)
    Path("arm.urdf.xacro").write_text("<robot/>")
    config = tomllib.loads(Path("shared/config.toml").read_text())
    config[group][key] = value
    Path("shared/config.toml").write_text(tomli_w.dumps(config))


@pytest.mark.parametrize(
    "name", ["marking.py:Still", "arm.urdf.xacro", "arm.urdf.xacro@lengths-1", "marking:Any-v0"]
)
def test_resuming_refuses_code_among_the_scored_bodies(small_run, name, capsys, monkeypatch):
    monkeypatch.syspath_prepend(".")
    shared_run(small_run, "eval", "bodies", [name])
    before = Path("shared/checkpoint.safetensors").read_bytes()
    assert main(["train", "--resume", "--out", "shared", "--steps", "900"]) == 2
    assert "name it yourself with --eval.bodies" in capsys.readouterr().err
    assert not Path("ran.txt").exists()
    assert Path("shared/checkpoint.safetensors").read_bytes() == before


@pytest.mark.parametrize("command", ["inspect snake-3", "train snake-3", "eval centipede"])
def test_a_runs_config_file_cannot_name_a_task_to_run(small_run, command, capsys):
    shared_run(small_run, "task", "name", "marking.py:Still")
    assert main([*command.split(), "--config", "shared/config.toml"]) == 2
    assert "names code in task.name" in capsys.readouterr().err
    with pytest.raises(gnnpolicy.Error, match="names code"):
        gnnpolicy.make_env("snake-3", config=gnnpolicy.load_run("shared").config)
    assert not Path("ran.txt").exists()


def test_code_that_the_caller_names_is_run(small_run):
    shared_run(small_run, "task", "name", "marking.py:Still")
    flags = ["--config", "shared/config.toml", "--task", "marking.py:Still"]
    assert main(["inspect", "snake-3", *flags]) == 0
    assert Path("ran.txt").exists()


def test_a_robot_file_whose_name_looks_like_code_is_a_robot():
    Path("marking.py").write_text(MARKING)
    shutil.copy(case(1), "marking.py:Still.xml")
    assert gnnpolicy.evaluate(
        "centipede", "marking.py:Still.xml", episodes=1, config={"task.length": 2}
    )
    assert not Path("ran.txt").exists()
