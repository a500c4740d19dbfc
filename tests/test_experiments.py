"""Each experiment script runs, in its quick form, and records what it says that it measures."""

import json
import shutil
from importlib import import_module
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from support import CASES, DEMO, SEED, case

import gnnpolicy
from gnnpolicy.comparison.study import read_study
from gnnpolicy.config.usercode import find
from gnnpolicy.models.user.layer import UserLayer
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


def test_the_centipede_script_scores_each_body_with_mean_and_sampled_actions():
    entry = results_of("centipede")["seed 0"]
    for actions in ("mean", "sampled"):
        sampled = actions == "sampled"
        [row] = gnnpolicy.evaluate(
            "runs/centipede-0", "centipede-12", episodes=20, stochastic=sampled
        )
        assert entry[f"centipede-12, {actions}"]["return_mean"] == as_recorded(row["return_mean"])


def test_the_running_script_records_distance_over_time():
    [entry] = results_of("running", case(3)).values()
    period = gnnpolicy.load_run(f"runs/{case(3).stem}-0").policy.bind().dt
    assert entry["speed"] == pytest.approx(entry["distance"] / (entry["length"] * period), rel=1e-3)
    assert entry["distance"] != 0 and entry["steps"] == 32


def test_the_reaching_script_counts_the_near_misses():
    [entry] = results_of("reaching", case(2)).values()
    [row] = gnnpolicy.evaluate(f"runs/cases-{case(2).name}-0", episodes=200)
    assert entry["within 5 cm"] == as_recorded(sum(miss < 0.05 for miss in row["misses"]) / 200)
    assert entry["median miss"] == as_recorded(median(row["misses"]))


def test_the_walking_script_measures_a_known_motion_in_the_robots_heading():
    walking = import_module("walking")
    [entry] = results_of("walking", case(9)).values()
    assert all(len(entry[command]) == 3 for command in walking.COMMANDS)
    puck = '<mujoco><worldbody><body euler="0 0 90"><freejoint/><geom size="1"/></body></worldbody>'
    model = mujoco.MjModel.from_xml_string(f"{puck}</mujoco>")
    controller = SimpleNamespace(model=model, dt=0.02, act=lambda data, goal: [])
    for velocity, expected in (
        ([-0.2, 0.5, 0, 0, 0, 0], [0.5, 0.2, 0]),  # it faces +y, so its left is -x
        ([0, 0, 0, 0, 0, 3.0], [0, 0, 3.0]),
    ):
        data = mujoco.MjData(model)
        data.qvel[:] = velocity
        assert walking.follow(controller, None, data, 1.0) == pytest.approx(expected, abs=1e-6)


def test_the_transfer_script_scores_a_longer_body_with_sampled_actions(capsys):
    results = resumed_results_of("transfer", "centipede-4", "snake-3", capsys=capsys)
    for source, target in (("centipede-4", "centipede-6"), ("snake-3", "snake-4")):
        expected = score(f"runs/{source}-0", target, stochastic=True)
        assert results[f"{source}, seed 0"]["returns"] == {target[-1]: expected}


def test_the_baselines_are_carried_over_in_their_own_ways(capsys):
    results = resumed_results_of("baselines", capsys=capsys)
    expected = score("runs/baseline-nervenet-0", "centipede-8", stochastic=True)
    assert results["nervenet, seed 0"]["centipede-8"] == expected
    run = gnnpolicy.load_run("runs/baseline-mlp-0")
    for method in ("MLPAA", "MLPP"):
        assert results[f"{method}, seed 0"]["centipede-6"] == score(run, stochastic=True)
    assert len({entry["centipede-8"] for entry in results.values()}) == 5
    unmoved = import_module("baselines").carried(run, "centipede-6", keep_inputs=True)
    assert results["MLPAA, seed 0"]["centipede-6"] == score(unmoved, stochastic=True)


def test_the_finetuning_script_scores_three_policies(capsys):
    [entry] = resumed_results_of("finetuning", "centipede", case(3), capsys=capsys).values()
    assert entry["untouched"] == score("centipede", case(3))
    assert entry["fine-tuned"] == score(f"runs/centipede-on-{case(3).stem}-0", case(3))
    assert entry["from scratch"] == score(f"runs/fresh-{case(3).stem}-0", case(3))


def test_the_walkers_script_compares_one_policy_with_each_bodys_own(capsys):
    results = resumed_results_of("walkers", capsys=capsys)
    entry = results["walker-hopper, seed 0"]
    assert entry["alone"] == score("runs/walker-hopper-0")
    assert entry["shared"] == score("runs/walkers-0", "walker-hopper")
    assert len(results) == len(gnnpolicy.load_run("runs/walkers-0").policy.bodies) == 5


def test_the_robustness_script_scores_lighter_and_stronger_bodies(capsys):
    results = resumed_results_of("robustness", "walker-hopper", capsys=capsys)
    body = gnnpolicy.load_body("walker-hopper")
    lighter = import_module("robustness").changed(body, density=0.75)
    stronger = import_module("robustness").changed(body, strength=2.0)
    assert lighter.model.body_mass == pytest.approx(0.75 * body.model.body_mass, rel=1e-4)
    assert stronger.model.actuator_gear == pytest.approx(2 * body.model.actuator_gear, rel=1e-4)
    entry = results["walker-hopper, mlp, seed 0"]
    assert entry["nominal"] == score("runs/walker-hopper-mlp-0")
    assert entry["density"][-1] == score("runs/walker-hopper-mlp-0", lighter)
    assert entry["strength"][3] == score("runs/walker-hopper-mlp-0", stronger)


def test_the_evolution_script_scores_the_winner(capsys):
    results = resumed_results_of("evolution", "shared", "design-alone", capsys=capsys)
    run = gnnpolicy.load_run("runs/walker-shared-1000000-0")
    assert results["walker, shared, 1M, seed 0"]["return"] == score(run, run.best.file)
    alone = results["walker, design-alone, 1M, seed 0"]
    assert alone["return"] == score("runs/walker-design-alone-1000000-0")


def test_the_family_script_trains_each_algorithm_and_scores_it(capsys):
    results = resumed_results_of("family", capsys=capsys)
    assert results["Pendulum-v1, ppo, seed 0"]["return"] == score("runs/Pendulum-v1-ppo-0")
    for algorithm in ("a2c", "qpg", "rpg", "rmpg"):
        run = gnnpolicy.load_run(f"runs/kuhn-{algorithm}-0")
        gap = gnnpolicy.evaluate(run, episodes=1)[0]["nash_conv"]
        assert run.config.learner.algorithm == algorithm
        assert results[f"Kuhn poker, {algorithm}, seed 0"]["curve"][-1][1] == as_recorded(gap)


def test_the_classic_script_scores_whole_episodes(capsys):
    results = resumed_results_of("classic", "Blackjack-v1", capsys=capsys)
    assert [entry["return"] in (-1, 0, 1) for entry in results.values()] == [True] * 3
    # Walking up from the start never ends an episode, and each of its 200 steps costs 1.
    flags = SimpleNamespace(quick=False)
    assert import_module("classic").score(flags, "CliffWalking-v1", lambda *_: 0) == -200


def test_the_many_bodies_script_times_a_step_and_its_share_of_changing_bodies(capsys):
    [entry] = resumed_results_of("many_bodies", "snake-2..3", capsys=capsys).values()
    step, changing = entry["early"]  # in microseconds
    assert 0 <= changing < step and 1 < step < 1e6


def test_the_walking_trial_is_recorded_for_each_stage(monkeypatch, capsys):
    monkeypatch.setattr(walking_trial, "SECONDS", 0.2)
    monkeypatch.setattr(walking_trial, "SETTLING", 0.0)
    stages = ["pattern", "untouched", "fine-tuned", "joint graph"]
    results = results_of("locomotion", "robot-1", "--stages", *stages)
    assert len(results) == 4 and all(len(entry["commands"]) == 6 for entry in results.values())
    assert "| pattern, robot-1, seed 0 |" in capsys.readouterr().out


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
    # The other folders have tests of their own, and some of their files are meant to be refused.
    others = {folder.name for folder in CASES.glob("*/")} - {"parts", "toy_description"}
    shutil.copytree(CASES, "cases", ignore=lambda *_: others)
    outcomes = {name: entry["outcome"] for name, entry in results_of("sweep", "cases").items()}
    assert list(outcomes.values()) == ["trained"] * 16


@pytest.mark.parametrize("name", ["centipedes", "lengths"])
def test_a_comparison_file_holds_bodies_out_and_its_layers_fit(name):
    study = read_study(Path(import_module("record").HERE, f"{name}.toml"))
    assert study.held_out and not set(study.held_out) & set(study.bodies)
    for layer in filter(None, (variant.code.get("layer") for variant in study.variants)):
        assert UserLayer(8, make_layer=find(layer)).probe(batch_seed=0).isfinite().all()
