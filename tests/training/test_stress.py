"""Fine-tuning, damaged logs, absurd settings and a hostile file system."""

import json
import math
import shutil
import sys
from pathlib import Path

import pytest
import torch
from support import QUICK, case, same_weights

import gnnpolicy
from gnnpolicy import Error, load_run, train
from gnnpolicy.cli.main import main
from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.policies.joints.kind import JointKind
from gnnpolicy.training import defaults, launch
from gnnpolicy.training.parallel.workers import worker_count

TINY = {"learner.sims": 2, "learner.horizon": 2, "learner.epochs": 1, "threads": 1}


def test_init_carries_the_task_and_its_settings_unless_they_are_changed():
    own = {"task.max_speed": 2, "task.random.push": 0.3}
    first = train(case(4), task="walk", steps=1, config=TINY | own)
    assert train(case(4), init=first, steps=1, config=TINY).config.task == first.config.task
    changed = train(case(4), init=first, steps=1, config=TINY | {"task.max_speed": 0}).config.task
    assert (changed.name, changed.max_speed, changed.random.push) == ("walk", 0, 0.3)
    others = train(["snake-3", case(6)], init=first, steps=1, config=TINY)
    assert [body.task for body in others.policy.bodies] == ["snake", "reach"]


@pytest.mark.parametrize("preset", ["default", "mlp", "nervenet"])
def test_init_can_restore_the_action_noise(preset):
    first = train("snake-3", steps=1, preset=preset, config=TINY | {"network.log_std": -3})
    frozen = TINY | {"learner.lr": 1e-12, "network.log_std": -1}
    tuned = train("snake-3", steps=1, init=first, config=frozen)
    assert tuned.metrics[0]["action_std"] == pytest.approx(math.exp(-1), rel=1e-5)


def test_each_table_of_defaults_beats_those_before_it(monkeypatch):
    monkeypatch.setattr(JointKind, "defaults", {"seed": 1, "steps": 1, "threads": 1})
    monkeypatch.setattr(JointKind, "fine_tuning", {"steps": 2, "threads": 2})
    fresh = defaults.complete({"network.kind": "mlp"}, {"seed": 9}, {})
    tuned = defaults.complete({"threads": 3}, {}, {"network.kind": "mlp", "steps": 9})
    assert (fresh.seed, fresh.steps, fresh.threads) == (1, 1, 1)
    assert (tuned.seed, tuned.steps, tuned.threads) == (1, 2, 3)


@pytest.mark.parametrize("kept", [None, 0, 0.5, 0.95])
def test_the_weights_outlive_their_log(small_run, kept, caplog):
    file = Path(shutil.copytree(small_run.path, "run"), "metrics.jsonl")
    content = file.read_bytes()
    file.unlink()
    if kept is not None:
        file.write_bytes(content[: int(kept * len(content))] + b"\xff")
    run = load_run("run")
    assert same_weights(run, small_run) and "metrics.jsonl lacks" in caplog.text
    assert run.metrics == small_run.metrics[: len(run.metrics)]
    assert main(["train", "--out", "run", "--resume", "--json"]) == 0
    resumed = train(out="run", resume=True, steps=small_run.metrics[-1]["steps"] + 1)
    assert load_run("run").metrics == resumed.metrics == [*run.metrics, resumed.metrics[-1]]


def test_a_ruinous_rate_is_named_and_the_log_stays_json(caplog):
    train("snake-3", steps=1, out="run", config=QUICK | {"learner.lr": 1e6})
    assert "--learner.lr is 1e+06" in caplog.text
    assert json.loads(Path("run/metrics.jsonl").read_text(), parse_constant=pytest.fail)


def test_no_number_is_too_large_for_a_message():
    numbers = {key for key, item in settings.SETTINGS.items() if item.type in (int, float)}
    for key in numbers - {"steps", "learner.teacher_steps", "checkpoint_seconds"}:
        with pytest.raises(Error, match=f"{key} must be between"):
            settings.read({key: 1e30})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train snake-3 --config deep.toml", "too deeply"),
        ("train snake-3 --out " + "x" * 300, "too long"),
        ("eval " + "x" * 300, "too long"),
        ("train snake-3 --out h\udcfcfte", "not UTF-8"),
    ],
    ids=["nested", "out", "run", "latin-1"],
)
def test_an_odd_file_gives_one_message(words, message, capsys):
    Path("deep.toml").write_text("seed = " + "[" * 2000 + "]" * 2000)
    assert main(words.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda **_: torch.empty(2**50), "Memory ran out"),
        (lambda **_: bytearray(2**50), "Memory ran out"),
        (lambda **_: Path("none/x").read_text(), "Cannot use none/x"),
    ],
)
def test_a_lack_of_memory_or_a_file_gives_one_message(fail, message, monkeypatch, capsys):
    monkeypatch.setitem(vars(gnnpolicy), "inspect", fail)
    assert main(["inspect", "snake-3"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
def test_a_full_stdout_gives_one_message(monkeypatch, capsys):
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        assert main(["list"]) == 2
    assert "standard output: No space left" in capsys.readouterr().err


def test_two_runs_that_begin_at_once_get_a_folder_each(monkeypatch):
    claim = launch.new_folder

    def after_a_rival(stem):
        assert claim(stem) == Path("runs/snake-3")
        return claim(stem)

    monkeypatch.setattr(launch, "new_folder", after_a_rival)
    assert train("snake-3", steps=1, config=TINY).path == Path("runs/snake-3-2")


def test_windows_trains_in_one_process(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert worker_count(Config(threads=8)) == 1
    with pytest.raises(Error, match="Linux or macOS"):
        worker_count(Config(workers=2))
