"""Each experiment script runs, in its quick form, and writes its results."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from support import CASES, DEMO, case

from gnnpolicy.comparison.study import read_study
from gnnpolicy.config.usercode import find
from gnnpolicy.models.user_layer import UserLayer
from gnnpolicy.training import walking_trial


def results_of(script, *words):
    common = ["--quick", "--runs", "runs", "--results", "results", "--seeds", "0"]
    assert not import_module(script).main([*map(str, words), *common])
    return json.loads(Path(f"results/{script}.json").read_text())


@pytest.mark.parametrize(
    ("script", "words", "key"),
    [
        ("centipede", [], "centipede-12, sampled"),
        ("running", [case(3)], "speed"),
        ("reaching", [case(2)], "within 5 cm"),
        ("walking", [case(9)], "turn left"),
    ],
)
def test_a_script_records_its_measure(script, words, key):
    [entry] = results_of(script, *words).values()
    assert key in entry and entry["steps"] == 32


@pytest.mark.parametrize(
    ("script", "words", "key"),
    [
        ("transfer", ["centipede-4", "snake-3"], "returns"),
        ("baselines", [], "centipede-8"),
        ("finetuning", ["generalist", case(3)], "from scratch"),
        ("walkers", [], "shared"),
        ("robustness", ["walker-hopper"], "strength"),
        ("unseen", [], "returns"),
        ("evolution", ["shared", "design-alone"], "return"),
        ("family", [], "steps"),
        ("classic", ["Blackjack-v1"], "return"),
        ("many_bodies", ["snake-2..3"], "early"),
    ],
)
def test_a_script_records_each_entry_and_resumes(script, words, key, capsys):
    results = results_of(script, *words)
    assert all(key in entry and entry["commit"] is not None for entry in results.values())
    table = capsys.readouterr().out
    assert results_of(script, *words) == results and capsys.readouterr().out == table != ""


def test_the_walking_trial_is_recorded_for_each_stage(monkeypatch, capsys):
    monkeypatch.setattr(walking_trial, "SECONDS", 0.2)
    monkeypatch.setattr(walking_trial, "SETTLING", 0.0)
    stages = ["pattern", "untouched", "fine-tuned", "joint graph"]
    results = results_of("locomotion", "robot-1", "--stages", *stages)
    assert len(results) == 4 and all(len(entry["commands"]) == 6 for entry in results.values())
    assert "| pattern, robot-1, seed 0 |" in capsys.readouterr().out


def test_the_walking_trial_runs_in_pybullet(monkeypatch, capsys):
    pytest.importorskip("pybullet")
    monkeypatch.setattr(walking_trial, "SECONDS", 0.2)
    monkeypatch.setattr(walking_trial, "SETTLING", 0.0)
    results = results_of("bullet", "a1", "--latency", 20)
    assert results["a1, locomotion, PyBullet, 20 ms, seed 0"]["falls"] == 0
    assert "| a1, locomotion, MuJoCo, seed 0 |" in capsys.readouterr().out


def test_the_codesign_script_compares_a_search_with_a_grid(capsys):
    vary = ["--vary", "*thigh.length", "*shin.length"]
    [entry] = results_of("codesign", DEMO, "--stages", "grid", *vary).values()
    assert len(entry["grid"]) == 2 and set(entry["scores"]) == {"grid", "search", "original"}
    assert "| demo, speed, grid, seed 0 |" in capsys.readouterr().out


def test_the_trials_for_hardware_are_recorded(monkeypatch, capsys):
    monkeypatch.setattr(walking_trial, "SECONDS", 0.1)
    monkeypatch.setattr(walking_trial, "SETTLING", 0.0)
    [entry] = results_of("hardware", "robot-0", "--stages", "hardware", "--tries", 2).values()
    assert len(entry["tracking"]) == 6 and entry["stairs"]["across"] == 0
    assert "| hardware, robot-0, seed 0 |" in capsys.readouterr().out


def test_a_trial_finishes_when_the_median_of_three_scorings_reaches_the_goal():
    def finish(*returns):
        curve = [{"steps": i, "return": value} for i, value in enumerate(returns)]
        return (import_module("race").finish(curve, "Hopper-v5") or {}).get("steps")

    assert finish(3500, 3500) is None and finish(3500, 0, 0, 3500, 2999, 0) is None
    assert finish(0, 3000, 500, 3000, 4000) == 3


def test_the_benchmark_compares_curves_and_speeds(monkeypatch, capsys):
    monkeypatch.delitem(import_module("peer").SETTINGS["Hopper-v5"], "zoo")
    assert results_of("benchmark", "Hopper-v5")["Hopper-v5, seed 0"]["curve"]
    assert "| Hopper-v5 |" in capsys.readouterr().out and Path("results/benchmark.png").exists()


def test_an_old_file_is_compared_with_its_twin():
    for folder in ("robots/converted", "robots/old"):
        Path(folder).mkdir(parents=True)
    shutil.copy(case(14), "robots/old/arm.xml")
    Path("robots/converted/arm.xml").write_text(
        case(14).read_text().replace('coordinate="global"', "")
    )
    [entry] = results_of("old_files", "robots").values()
    assert entry["outcome"] == "loaded" and entry["model"] > 0.1 and entry["rounding"] < 1e-3


def test_every_case_trains():
    # Those folders hold files that are meant to be refused, and have tests of their own.
    shutil.copytree(CASES, "cases", ignore=lambda *_: ["reported", "spec", "stored", "stress"])
    outcomes = {name: entry["outcome"] for name, entry in results_of("sweep", "cases").items()}
    assert list(outcomes.values()) == ["trained"] * 16


@pytest.mark.parametrize("name", ["centipedes", "lengths"])
def test_a_comparison_file_holds_bodies_out_and_its_layers_fit(name):
    study = read_study(Path(import_module("record").HERE, f"{name}.toml"))
    assert study.held_out and not set(study.held_out) & set(study.bodies)
    for layer in filter(None, (variant.code.get("layer") for variant in study.variants)):
        assert UserLayer(8, find(layer)).trial(company=0).isfinite().all()
