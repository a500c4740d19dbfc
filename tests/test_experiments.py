"""Each experiment script runs, in its quick form, and records what it says that it measures."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import CASES, DEMO, SEED, case

import gnnpolicy
from gnnpolicy.comparison.study import read_study
from gnnpolicy.training import walking_trial


def results_of(script, *words):
    common = ["--quick", "--runs", "runs", "--results", "results", "--seeds", "0"]
    assert not import_module(script).main([*map(str, words), *common])
    return json.loads(Path(f"results/{script}.json").read_text())


def resumed_results_of(script, *words, capsys):
    """Return a script's results, which a second call must print again and leave as they are."""
    results = results_of(script, *words)
    table = capsys.readouterr().out
    assert results_of(script, *words) == results and capsys.readouterr().out == table != ""
    return results


def as_recorded(value):
    return pytest.approx(value, rel=1e-4, abs=1e-6)


def score(policy, body=None, **keywords):
    """Return what a quick script should record for a policy: one episode of five steps."""
    [row] = gnnpolicy.evaluate(policy, body, episodes=1, config={"task.length": 5}, **keywords)
    return as_recorded(row["return_mean"])


@pytest.mark.script
def test_the_centipede_script_scores_each_body_with_mean_and_sampled_actions():
    entry = results_of("centipede")["seed 0"]
    for actions in ("mean", "sampled"):
        sampled = actions == "sampled"
        [row] = gnnpolicy.evaluate(
            "runs/centipede-0", "centipede-12", episodes=20, stochastic=sampled
        )
        assert entry[f"centipede-12, {actions}"]["return_mean"] == as_recorded(row["return_mean"])


@pytest.mark.script
def test_the_evolution_script_scores_the_winner(capsys):
    results = resumed_results_of("evolution", "shared", "design-alone", capsys=capsys)
    run = gnnpolicy.load_run("runs/walker-shared-1000000-0")
    assert results["walker, shared, 1M, seed 0"]["return"] == score(run, run.best.file)
    alone = results["walker, design-alone, 1M, seed 0"]
    assert alone["return"] == score("runs/walker-design-alone-1000000-0")


@pytest.mark.script
def test_the_classic_script_scores_whole_episodes(capsys):
    results = resumed_results_of("classic", "Blackjack-v1", capsys=capsys)
    assert [entry["return"] in (-1, 0, 1) for entry in results.values()] == [True] * 3
    # Walking up from the start never ends an episode, and each of its 200 steps costs 1.
    flags = SimpleNamespace(quick=False)
    assert import_module("classic").score(flags, "CliffWalking-v1", lambda *_: 0) == -200


@pytest.mark.script
def test_the_many_bodies_script_times_a_step_and_its_share_of_changing_bodies(capsys):
    [entry] = resumed_results_of("many_bodies", "snake-2..3", capsys=capsys).values()
    step, changing = entry["early"]  # in microseconds
    assert 0 <= changing < step and 1 < step < 1e6


@pytest.mark.script
def test_the_scaling_script_compares_a_step_of_many_robots_with_a_step_of_one(monkeypatch):
    scaling = import_module("scaling")
    monkeypatch.setattr(scaling, "MANY_ROBOTS", "robot-0..1")
    monkeypatch.setattr(scaling, "TOTAL_SIMS", 4)
    scaling.main(["--measure", "robots", "--quick", "--results", "results"])
    costs = json.loads(Path("results/scaling.json").read_text())["robot-0..1 and robot-0"]
    many, single = costs["with it"]["ms"]
    assert costs["with it"]["ratio"] == pytest.approx(many / single, rel=1e-3)
    assert 0 < costs["without the policy"]["ms"][0] < many


@pytest.mark.script
def test_the_trials_are_recorded_before_and_after_fine_tuning(monkeypatch, capsys):
    monkeypatch.setattr(walking_trial, "SECONDS", 0.2)
    monkeypatch.setattr(walking_trial, "SETTLING", 0.0)
    flags = ["--steps", 0, 1, "--kp", "*knee=20", "--speed", 1, "--stairs", 0.05, 0.2]
    before, after = results_of("finetuning", DEMO, *flags).values()
    assert before["tall_stairs_of_10"] == 0 and len(after["returns"]) == 2
    assert "| demo, 1 steps, seed 0 |" in capsys.readouterr().out


@pytest.mark.script
def test_a_quadruped_is_asked_for_each_style():
    [entry] = results_of("styles", DEMO).values()
    asked, measured = entry["lowest height"]
    assert entry["pace"] < 0.1 and measured == pytest.approx(asked, rel=0.3)


def test_an_exported_policy_follows_commands_in_pybullet(capsys):
    pybullet = pytest.importorskip("pybullet", reason="the extra dev has it where it has a wheel")
    bullet = import_module("bullet")
    results = results_of("bullet", "a1", "--latency", 20)
    assert "| a1, locomotion, PyBullet, 20 ms, seed 0 |" in capsys.readouterr().out
    asked = np.array(results["a1, locomotion, MuJoCo, seed 0"]["asked"][:4])
    pybullet.connect(pybullet.DIRECT)
    try:
        files = Path("runs/bullet/a1, locomotion.onnx"), bullet.DATA / "a1" / "a1.urdf"
        trial = bullet.bullet_trial(*files, asked, latency=0.02, seed=SEED, seconds=3.0)
    finally:
        pybullet.disconnect()
    assert trial["falls"] == 0
    assert trial["shares"] == pytest.approx([1, 1, 1, 1], abs=0.3)


@pytest.mark.script
def test_the_codesign_script_checks_its_finalists_in_two_more_ways(capsys):
    vary = ["--set", "search.design.vary", "*thigh.length"]
    bullet, longer = results_of("codesign", DEMO, "--stages", "longer", "bullet", *vary).values()
    assert bullet["original"]["power"] > 0 and longer["challenger"]["steps"] > 0
    assert "| demo, energy, longer, seed 0 |" in capsys.readouterr().out


def test_a_trial_finishes_when_the_median_of_three_scorings_reaches_the_goal():
    def finish(*returns):
        curve = [{"steps": i, "return": value} for i, value in enumerate(returns)]
        return (import_module("race").finish(curve, "Hopper-v5") or {}).get("steps")

    assert finish(3500, 3500) is None and finish(3500, 0, 0, 3500, 2999, 0) is None
    assert finish(0, 3000, 500, 3000, 4000) == 3


@pytest.mark.script
def test_the_benchmark_compares_curves_and_speeds(capsys):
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
    # The other folders have tests of their own, and some of their files are meant to be refused.
    others = {folder.name for folder in CASES.glob("*/")} - {"parts", "toy_description"}
    shutil.copytree(CASES, "cases", ignore=lambda *_: others)
    outcomes = {name: entry["outcome"] for name, entry in results_of("sweep", "cases").items()}
    assert list(outcomes.values()) == ["trained"] * 16


def test_the_comparison_of_lengths_holds_bodies_out():
    study = read_study(Path(import_module("record").HERE, "lengths.toml"))
    assert study.held_out and not set(study.held_out) & set(study.bodies)


@pytest.mark.script
def test_the_legged_script_plays_the_returned_robot_in_plain_mujoco():
    [entry] = results_of("legged", "stairs").values()
    [episode] = entry["plain MuJoCo"]
    assert not episode["fell"] and 0 < episode["motor_load"] < 3 and len(entry["motors"]) <= 3


@pytest.mark.script
def test_the_students_script_gives_a_joint_graph_the_walking_trial(monkeypatch):
    for name in ("SECONDS", "SETTLING"):  # which the script shortens
        monkeypatch.setattr(walking_trial, name, getattr(walking_trial, name))
    assert results_of("students", DEMO)["demo, seed 0"]["verdict"] == "too slow"
    assert gnnpolicy.load_run("runs/student-0").config.network.clock


@pytest.mark.script
def test_the_agility_script_totals_its_robots(capsys, monkeypatch):
    monkeypatch.setattr(walking_trial, "SECONDS", 0.2)
    monkeypatch.setattr(walking_trial, "SETTLING", 0.0)
    # A spawned pool leaves a helper process behind, which other tests would take for a leak.
    monkeypatch.setattr("agility.ProcessPoolExecutor", lambda count, _: ThreadPoolExecutor(count))
    words = ["locomotion", f"first={DEMO}", DEMO, "--sighted", "--open-loop", "--processes", 1]
    results = resumed_results_of("agility", *words, capsys=capsys)
    assert list(results) == ["locomotion, open loop: demo", "locomotion, open loop: first"]
    results_of("agility", *words)
    # A quick episode ends before its shove, its change of command and its stairs.
    total = capsys.readouterr().out.splitlines()[-1]
    assert total.startswith("| Total of 2 |") and total.endswith("| 32 | 8 | 0 | 0 (0) |")


@pytest.mark.script
def test_the_cheap_physics_script_plays_in_both_models():
    entry = results_of("cheap_physics", "Ant-v5")["Ant-v5-copy, seed 0"]
    assert entry["copy"]["return"] != entry["original"]["return"]
    assert entry["copy"]["return"] == pytest.approx(entry["original"]["return"], rel=0.05)


@pytest.mark.script
def test_the_linkages_script_tries_each_robot_and_its_plain_twin(monkeypatch):
    for name in ("SECONDS", "SETTLING"):  # so that the script's quick values are undone
        monkeypatch.setattr(walking_trial, name, 0.0)
    results = results_of("linkages", "locomotion", "--robots", 1)
    assert results["linked-0"].items() >= {"linked": "too slow", "plain": "too slow"}.items()


@pytest.mark.script
def test_the_wheels_script_compares_rolling_with_walking_on_locked_wheels(monkeypatch):
    for name in ("SECONDS", "SETTLING"):  # which the script shortens
        monkeypatch.setattr(walking_trial, name, getattr(walking_trial, name))
    robot = CASES / "reported" / "wheeled_quadruped.urdf"
    entry = results_of("wheels", "locomotion", robot)["locomotion: wheeled_quadruped"]
    assert entry["rolling"]["speed"] > 0 and 0 < entry["rolling"]["cost"] < entry["walking"]["cost"]
