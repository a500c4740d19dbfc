"""Whole runs: learning, repeating, resuming and fine-tuning."""

import shutil
from importlib import import_module

import mujoco
import pytest
import torch
from support import LEARNS, QUICK, SEED, SMALL_NETWORK, case, same_weights, unclocked

import gnnpolicy
from gnnpolicy import Error, evaluate, load_run, train
from gnnpolicy.rl.ppo import PPO


@pytest.mark.parametrize(
    "variant", [{}, {"learner.kl": "penalty", "learner.clip": 0}, {"network.kind": "mlp"}]
)
def test_a_short_run_really_learns(variant):
    config = LEARNS | {"task.length": 100} | variant
    random = evaluate(train("pendulum-1", steps=1, config=config), stochastic=True)[0]
    learned = evaluate(train("pendulum-1", steps=8000, config=config))[0]
    assert learned["return_mean"] > 4 * random["return_mean"] > 0


def test_the_same_seed_gives_the_same_run():
    first, again, other = (train("Hopper-v5", steps=300, seed=s, config=QUICK) for s in (1, 1, 2))
    assert same_weights(first, again) and unclocked(first.metrics) == unclocked(again.metrics)
    assert not same_weights(first, other)
    assert [run.path.name for run in (first, again)] == ["Hopper-v5", "Hopper-v5-2"]


@pytest.mark.parametrize(
    ("bodies", "variant"),
    [
        (["centipede-4", "Ant-v5"], {}),
        ([case(4), case(2), case(9)], {"learner.kl": "penalty"}),
        ("Humanoid-v5", {"network.kind": "mlp"}),
    ],
)
def test_a_resumed_run_equals_an_uninterrupted_one(bodies, variant):
    config = QUICK | variant
    whole = train(bodies, steps=450, out="whole", config=config)
    train(bodies, steps=450, out="a", config=config, callback=lambda run, _: len(run.metrics) < 2)
    assert len(load_run("a").metrics) == 2
    shutil.move("a", "moved")
    train(bodies, steps=300, out="moved", config=config, resume=True)
    resumed = train(steps=450, out="moved", resume=True)
    assert same_weights(resumed, whole) and same_weights(load_run("moved"), whole)
    assert unclocked(load_run("moved").metrics) == unclocked(whole.metrics)
    assert load_run("moved").config == whole.config


def test_resume_starts_a_missing_run_and_leaves_a_finished_one_alone():
    run = train("snake-3", steps=100, out="run", config=QUICK, resume=True)
    stored = (run.path / "checkpoint.safetensors").read_bytes()
    again = train("snake-3", steps=100, out="run", config=QUICK, resume=True)
    assert again.metrics == run.metrics
    assert (run.path / "checkpoint.safetensors").read_bytes() == stored


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resume": False}, "exists. Continue it with --resume"),
        ({"seed": 5}, "seed = 0, not 5"),
        ({"config": {"learner": {"epochs": 9}}}, "learner.epochs = 1, not 9"),
        ({"init": "other"}, "began with fresh weights"),
        ({"bodies": "centipede-6"}, "trains centipede-4"),
        ({"bodies": ["centipede-4", "snake-3"]}, "other bodies"),
    ],
)
def test_an_existing_run_is_never_changed_by_another_job(small_run, change, message):
    def content():
        return {f: f.read_bytes() for f in small_run.path.rglob("*.*") if f.suffix != ".lock"}

    before = content()
    job = {"bodies": "centipede-4", "steps": 900, "out": small_run.path, "resume": True}
    with pytest.raises(Error, match=message):
        train(**job | change)
    assert content() == before


def test_resume_notices_an_edited_robot_and_survives_a_deleted_one(tmp_path):
    file = tmp_path / "robot.xml"
    file.write_text(case(1).read_text())
    train(file, steps=100, out="run", config=QUICK)
    file.write_text(case(1).read_text().replace('gear="10"', 'gear="11"'))
    with pytest.raises(Error, match="has changed"):
        train(file, steps=200, out="run", resume=True)
    file.unlink()
    assert train(file, steps=200, out="run", resume=True).metrics[-1]["steps"] >= 200


def test_init_starts_another_body_from_the_same_weights(small_run):
    frozen = QUICK | {"learner.lr": 1e-12}
    tuned = train("snake-3", steps=1, init=small_run.path, seed=4, config=frozen)
    pairs = zip(tuned.policy.actor.parameters(), small_run.policy.actor.parameters(), strict=True)
    assert all(torch.allclose(a, b, atol=1e-8) for a, b in pairs)
    counts = [run.policy.actor.normaliser.count for run in (tuned, small_run)]
    assert counts[0] == counts[1] + 64


def test_init_takes_the_networks_shape_from_its_run():
    narrow = train("snake-3", steps=1, config=QUICK | {"network.width": 8})
    assert train("snake-4", steps=1, init=narrow, config=QUICK).config.network.width == 8
    with pytest.raises(Error, match=r"network\.width = 8, not 16"):
        train("snake-4", init=narrow, config={"network.width": 16})


def test_an_mlp_fits_only_its_own_body():
    run = train("snake-3", steps=1, preset="mlp", config=QUICK)
    assert evaluate(run, "snake-3", episodes=1)[0]["length"] == 25
    for call in (
        lambda: evaluate(run, "snake-4"),
        lambda: train("snake-4", init=run),
    ):
        with pytest.raises(Error, match="An MLP policy fits"):
            call()


def test_the_callback_gets_every_metric_after_each_update():
    seen = []
    run = train(["snake-3", "snake-4"], steps=300, config=QUICK, callback=lambda *a: seen.append(a))
    assert [metrics for _, metrics in seen] == run.metrics and seen[0][0] is run
    assert [row["steps"] for row in run.metrics] == [128, 192, 256, 320]
    named = "return length kl clip_fraction explained_variance action_std steps_per_second"
    assert {*named.split(), "return/snake-3", "return/snake-4"} <= run.metrics[0].keys()


def test_a_callback_that_raises_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        train(
            "snake-3", out="run", config=QUICK, callback=lambda run, _: 1 / (3 - len(run.metrics))
        )
    assert len(load_run("run").metrics) == 3


def test_other_bodies_get_curves_without_disturbing_training():
    watching = QUICK | {"eval": {"bodies": ["snake-5"], "every": 200, "episodes": 2}}
    run, plain = (train("snake-3", steps=500, config=config) for config in (watching, QUICK))
    assert [row["steps"] for row in run.metrics if "eval/snake-5" in row] == [256, 448, 512]
    assert run.metrics[-1]["eval/snake-5"] == evaluate(run, "snake-5", episodes=2)[0]["return_mean"]
    assert same_weights(run, plain)


def test_a_folder_a_body_and_a_spec_all_train(tmp_path):
    (tmp_path / "zoo").mkdir()
    for number in (1, 3):
        shutil.copy(case(number), tmp_path / "zoo")
    bodies = ["zoo", gnnpolicy.load_body("snake-3"), mujoco.MjSpec.from_file(str(case(6)))]
    rows = evaluate(train(bodies, steps=1, config=QUICK), episodes=1)
    assert [row["task"] for row in rows] == ["run", "run", "snake", "reach"]


@pytest.mark.parametrize(
    "mistake",
    [{"task": "snake"}, {"init": "nowhere"}, {"config": {"eval.bodies": "nobody"}}, {"steps": 0}],
)
def test_a_mistake_leaves_no_folder(tmp_path, mistake):
    with pytest.raises(Error):
        train("centipede-4", out="run", **mistake)
    assert not (tmp_path / "run").exists()


def test_the_thread_count_can_be_set_and_is_restored(monkeypatch):
    seen, update = [], PPO.update
    monkeypatch.setattr(
        PPO, "update", lambda *a: seen.append(torch.get_num_threads()) or update(*a)
    )
    train("snake-3", steps=1, threads=3, config=QUICK)
    assert seen == [3] and torch.get_num_threads() == 1


def test_a_body_keeps_the_settings_that_it_was_loaded_with():
    body = gnnpolicy.load_body(
        case(9), config={"body": {"forward": "-y", "dt": 0.01, "servo.span": 0.1}}
    )
    train(body, steps=1, out="run", config=QUICK)
    policy = load_run("run").policy
    task = policy.task_on(policy.bodies[0])
    assert (task.dt, task.body.home.heading) == (0.01, body.home.heading)
    assert [action.span for action in task.body.actions] == [0.1, 0.1]


def test_a_runs_body_settings_reach_other_files_but_not_named_bodies():
    policy = train(
        case(7), steps=1, config=QUICK | {"body": {"forward": "-x", "robot": "robot"}}
    ).policy
    assert policy.task_on(case(1)).body.home.heading > 3
    assert policy.task_on("centipede-4").body.home.heading == 0


def test_init_and_eval_read_a_file_as_the_run_did():
    first = train(case(9), steps=1, config=QUICK | {"body.root": "fixed"})
    assert train(case(9), steps=1, init=first, config=QUICK).policy.bodies[0].task == "reach"
    assert evaluate(first, config=first.path / "config.toml") == evaluate(first)


def test_fine_tuning_starts_gently_and_resumes_exactly(monkeypatch):
    monkeypatch.setattr(import_module("gnnpolicy.training.train"), "FIRST_WARMUP_STEPS", 1)
    usual = {key: value for key, value in QUICK.items() if key not in SMALL_NETWORK}
    precise = usual | {"learner.sims": 4, "learner.horizon": 16, "learner.epochs": 2}
    precise |= {"seed": SEED, "network.log_std": -3, "learner.kl": "off"}
    first = train("snake-3", steps=1, config=precise)
    tuned = train("snake-3", steps=300, init=first, config=precise)
    assert tuned.metrics[0]["kl"] < first.metrics[0]["kl"] / 5
    train("snake-3", steps=100, init=first, out="parts", config=precise)
    assert same_weights(train(steps=300, out="parts", resume=True), tuned)
