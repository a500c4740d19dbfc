"""The command line, and settings from flags and files."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import DEMO, QUICK, case

from gnnpolicy import load_run
from gnnpolicy.cli.main import main
from gnnpolicy.rl.ppo import PPO

FLAGS = [word for key, value in QUICK.items() for word in (f"--{key}", str(value))]


@pytest.fixture
def run(capsys):
    def call(*words, status=0):
        assert main([str(word) for word in words]) == status
        return capsys.readouterr()

    return call


def test_train_then_eval_as_json(run):
    trained = json.loads(run("train", "snake-3", "--steps", "2e2", "snake-4", *FLAGS, "--json").out)
    assert trained["steps"] == 256 and trained["run"] == str(Path("runs/snake-3"))
    assert trained["steps_per_second"] == pytest.approx(256 / trained["seconds"])
    results = json.loads(run("eval", trained["run"], "--episodes", "2", "--json").out)["results"]
    assert [(row["body"], len(row["returns"])) for row in results] == [
        ("snake-3", 2),
        ("snake-4", 2),
    ]
    assert {"task", "return_mean", "return_std", "length", "distance"} <= results[0].keys()
    again = run("train", "snake-3", "snake-4", "--steps", "2e2", *FLAGS, "--resume", "--json")
    assert json.loads(again.out) == trained and "already trained" in again.err


def test_inspect_as_json(run):
    found = json.loads(
        run("inspect", case(1), "--body.forward", "-y", "--body.dt", ".01", "--json").out
    )
    assert (found["root"], found["task"], found["dt"]) == ("free", "run", 0.01)
    assert found["nodes"][1] == {"id": 1, "type": "hinge", "name": "front_hip"}
    assert {"source": 0, "target": 1, "type": "parent"} in found["edges"]
    first = {"ctrl": 0, "node": 4, "target": "rear_hip", "low": -1, "high": 1}
    assert first.items() <= found["actions"][0].items()


def test_tables_keep_a_users_names_as_text(run, small_run):
    file = Path("[bold]é :smile:.xml")
    file.write_text(case(1).read_text().replace("front_hip", "[/red]hip"), encoding="utf-8")
    assert "[/red]hip" in run("inspect", file).out
    assert file.name in run("eval", small_run.path, file, "--episodes", "1").out


def test_everything_listed_loads(run):
    listed = json.loads(run("list", "--json").out)
    assert {"run", "centipede"} <= listed["tasks"].keys() and "mlp" in listed["presets"]
    table = run("list").out
    for name in listed["bodies"]:
        assert name in table and json.loads(run("inspect", name, "--json").out)["actions"]


def test_flags_beat_the_file_and_the_file_beats_the_preset(run):
    Path("my.toml").write_text(
        'seed = 3\n[learner]\nlr = 0.002\ngae_lambda = 0.5\n[task]\nname = "run"\n'
    )
    words = "--preset mlp --config my.toml --learner.gae-lambda 0.7 --learner.kl_target 0.5"
    run("train", "snake-3", "--steps", 1, "--out", "r", *FLAGS, *words.split())
    config = load_run("r").config
    assert (config.network.kind, config.seed, config.task.name) == ("mlp", 3, "run")
    assert (config.learner.lr, config.learner.gae_lambda, config.learner.kl_target) == (
        0.002,
        0.7,
        0.5,
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train", "No body is given"),
        ("train snake-3 --learner.epoch 3", "Did you mean '--learner.epochs'"),
        ("train snake-3 --steps many", "whole number"),
        ("train snake-3 --steps 1.5", "whole number"),
        ("train snake-3 --learner.gamma 2", "between 0 and 1"),
        ("train snake-3 --learner.lr nan", "must be a number"),
        ("train snake-3 --learner.kl both", "rate, penalty, off"),
        ("train snake-3 --preset mpl", "Did you mean 'mlp'"),
        ("train snake-3 --task rnu", "Did you mean 'run'"),
        ("train snake-3 --config none.toml", "Cannot read none.toml"),
        ("eval nowhere", "There is no run"),
        ("eval centipede --episodes 0", "episodes must be"),
        ("inspect", "required"),
        ("inspect snake-3 snake-4", "Too many"),
    ],
)
def test_a_mistake_gives_status_2_and_one_message(run, words, message):
    output = run(*words.split(), status=2)
    assert not output.out and re.fullmatch(f"gnnpolicy: .*{re.escape(message)}.*\n", output.err)


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "gnnpolicy", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "usage: gnnpolicy" in done.stdout
    assert not re.search(r"\b(torch|mujoco|networkx)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(number, monkeypatch, capsys):
    update = PPO.update
    monkeypatch.setattr(PPO, "update", lambda *a: signal.raise_signal(number) or update(*a))
    with pytest.raises(SystemExit) as stopped:
        sys.exit(main(["train", "snake-3", "--out", "r", *FLAGS]))
    assert stopped.value.code == 128 + number and "--resume" in capsys.readouterr().err
    assert len(load_run("r").metrics) == 1


def test_training_leaves_the_routine_notes_to_inspect(capsys):
    brief = "--steps 1 --learner.sims 2 --task.length 5 --threads 1"
    assert main(["train", str(DEMO), "--init", "locomotion", *brief.split()]) == 0
    printed = capsys.readouterr()
    kept = "starting" if "run keeps the first" in printed.err else "trained"
    assert f"the {kept} weights did better" in printed.out
    notes = [line for line in printed.err.splitlines() if line.startswith("note")]
    [note] = [line for line in notes if "run keeps the first" not in line]
    assert note == "note: demo.urdf: task walk, an action every 0.015 s."
    assert main(["inspect", str(DEMO)]) == 0
    assert "A stance on 4 legs is solved" in capsys.readouterr().err


def test_a_note_that_many_bodies_share_is_printed_once(capsys):
    brief = "--steps 1 --learner.sims 9 --learner.horizon 2 --task.length 2 --threads 1"
    assert main(["train", "robot-0..8", "--network.kind", "limbs", *brief.split()]) == 0
    printed = capsys.readouterr().err
    assert printed.count("task walk, an action every") == 1
    assert "No ctrlrange is given" not in printed


def test_a_note_that_differs_only_in_the_parts_it_names_is_printed_once(capsys):
    files = [Path(f"arm{number}.xml") for number in range(9)]
    for file in files:
        file.write_text(
            '<mujoco><worldbody><body><joint name="elbow"/><geom size="0.1" pos="0.2 0 0"/></body>'
            f'</worldbody><actuator><motor name="{file.stem}" joint="elbow"/></actuator></mujoco>'
        )
    brief = "--steps 1 --learner.sims 9 --learner.horizon 2 --task.length 2 --threads 1"
    assert main(["train", *map(str, files), *brief.split()]) == 0
    assert capsys.readouterr().err.count("No ctrlrange is given") == 1
