"""Whole searches."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import count
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import QUICK, SEARCH, SEED, same_weights, unclocked
from urdf import mesh, quadruped, write, write_mesh

import gnnpolicy
from gnnpolicy import Error, evaluate, evolve, load_run
from gnnpolicy.cli.main import main
from gnnpolicy.config.usercode import NO_CODE
from gnnpolicy.envs.joint_graph.features import join
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.evaluation import final
from gnnpolicy.evolution.evaluation.final import TIMESTEP
from gnnpolicy.evolution.evaluation.fitness import FinalistResult, FitnessEvaluator
from gnnpolicy.evolution.evaluation.rollout_stats import THRUST, RolloutStats, thrust_in_flight
from gnnpolicy.evolution.evaluation.trial_env import TrialEnv
from gnnpolicy.evolution.runner import SearchRunner
from gnnpolicy.evolution.spaces import mutation
from gnnpolicy.evolution.spaces.genome import Limb
from gnnpolicy.evolution.spaces.land import Walker
from gnnpolicy.evolution.spaces.trees import chain
from gnnpolicy.models.baselines.nervenet import joint_keys
from gnnpolicy.rl.distributed import ALONE, ProcessGroup
from gnnpolicy.runs.opening import open_run
from gnnpolicy.training import defaults

FLAGS = [word for key, value in SEARCH.items() for word in (f"--{key}", str(value))]


class Hammer:
    """Over a length of 0.9 it does not compile, and over 0.8 it blows up."""

    def sample(self, rng):
        return {"length": rng.uniform(0.1, 1)}

    def mutate(self, genome, rng):
        return {"length": max(0.1, genome["length"] + 0.2 * rng.normal())}

    def build(self, genome):
        length = genome["length"]
        return mujoco.MjSpec.from_string(
            f"""<mujoco><worldbody><body pos="0 0 .1"><freejoint/><geom size=".1"/><body>
            <joint name="j"/><geom type="capsule" size="{0.03 * (length <= 0.9)}"
            fromto="0 0 0 {length} 0 0"/></body></body></worldbody><actuator>
            <motor joint="j" gear="{1e12 if length > 0.8 else 1}"/></actuator></mujoco>"""
        )


def longest(genome, result):
    return genome["length"] + 0 * result["return_mean"]


def test_the_command_hands_over_a_body_that_eval_and_init_accept(capsys):
    assert main(["evolve", "Walker", "--steps", "200", "--out", "r", *FLAGS, "--json"]) == 0
    result, run = json.loads(capsys.readouterr().out), load_run("r")
    assert result["best"] == {"file": str(run.best.file), "fitness": run.best.fitness}
    *trials, last = [row["return"] for row in run.metrics]
    assert trials and np.isnan(trials).all() and last == run.best.fitness
    assert 200 <= result["steps"] <= 200 + 32
    shutil.copy(run.best.file, "winner.xml")
    assert mujoco.MjModel.from_xml_path("winner.xml").nu
    own, [alone] = evaluate(run, episodes=2)[0], evaluate(run, "winner.xml", episodes=2)
    assert (alone["task"], alone["returns"]) == ("sprint", own["returns"])
    genomes = run.genomes
    assert [one["id"] for one in genomes] == list(range(result["bodies"]))
    assert any(one["parent"] is not None for one in genomes)
    assert genomes[int(run.best.file.stem)]["fitness"] == run.best.fitness
    assert gnnpolicy.train("winner.xml", init=run, steps=1, config=QUICK).metrics
    assert main(["evolve", "walker", "--out", "r", "--resume"]) == 0
    assert "The best has fitness" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("space", "method", "config"),
    [
        ("fish", "shared", {"search.prune": "thompson", "task.name": "fish-target"}),
        ("hopper", "nge", {"network.width": 8, "network.memory": 8}),
        ("cheetah", "ess-af", {"search.start": "design"}),
    ],
)
def test_a_resumed_search_equals_an_uninterrupted_one(space, method, config):
    small = SEARCH | {"search.population": 2, "learner.horizon": 4}
    job = {"method": method, "steps": 110 if method == "shared" else 140, "config": small | config}
    whole = evolve(space, out="whole", **job)
    evolve(space, out="parts", callback=lambda *_: False, **job)
    parts = evolve(space, out="parts", resume=True, **job)
    assert len(whole.metrics) > 2 and unclocked(parts.metrics) == unclocked(whole.metrics)
    assert parts.genomes == whole.genomes and same_weights(load_run("parts"), whole)
    assert evaluate("parts", episodes=1) == evaluate(whole, episodes=1)


def test_a_search_starts_from_the_weights_that_a_policy_holds():
    policy = evolve("walker", steps=1, out="first", config=SEARCH).policy
    with torch.no_grad():
        for weight in policy.actor.parameters():
            weight.zero_()
    run = evolve("walker", init=policy, steps=1, config=SEARCH | {"learner.lr": 1e-9})
    matrices = [weight for weight in run.policy.actor.parameters() if weight.dim() > 1]
    assert max(matrix.abs().max() for matrix in matrices) < 1e-3


def test_two_workers_search_together():
    run = evolve("crawler", method="random", steps=200, workers=2, config=SEARCH)
    assert all(one["fitness"] is not None or one["dropped"] for one in run.genomes)
    assert len(run.genomes) > 4 and all(one["parent"] is None for one in run.genomes)
    assert np.isfinite(evaluate(run, episodes=1)[0]["return_mean"])


def resumed(path, pg=ALONE):
    run, checkpoint = open_run(path)
    job = SearchRunner(run, NO_CODE, pg)
    job.load_state_dict(checkpoint)
    return job


def test_two_ranks_share_out_the_species_and_end_with_the_same_controllers(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    config, store = SEARCH | {"search.population": 2}, dist.HashStore()
    run = evolve("hopper", method="ess", steps=200, config=config, callback=lambda *_: False)

    def rank(number):
        group = dist.ProcessGroupGloo(store, number, 2, timedelta(seconds=60))
        job = resumed(run.path, ProcessGroup(group))
        return job, job.iterate()

    with ThreadPoolExecutor(2) as pool:
        (main_job, metrics), (other, _) = pool.map(rank, range(2))
    history = main_job.procedure.selection.history
    assert np.isfinite(metrics["best_fitness"]) and history[-1].parent is not None
    assert all(one.fitness is not None or one.dropped for one in history)
    assert len(main_job.procedure.policies.state_dict()) == 2
    for number in map(int, main_job.procedure.policies.state_dict()):
        actors = (job.procedure.policies.of(number).actor.state_dict() for job in (main_job, other))
        torch.testing.assert_close(*actors, rtol=0, atol=0)


def test_a_users_fitness_is_maximised_and_broken_bodies_are_counted_and_never_win(caplog):
    run = evolve(Hammer(), fitness=longest, steps=1000, out="r", config=SEARCH)
    dropped = [one for one in run.genomes if one["dropped"]]
    assert 0.7 < run.best.fitness <= 0.8
    assert {one["dropped"] == "it diverged" for one in dropped} == {True, False}
    assert "smaller timestep" not in caplog.text
    assert sum(row["dropped"] for row in run.metrics) == len(dropped)
    with pytest.raises(Error, match=r"--fitness file\.py:longest"):
        evolve(Hammer(), steps=2000, out="r", resume=True)


def test_a_robot_with_a_mesh_keeps_it_and_comes_back_as_one_file(caplog):
    caplog.set_level("INFO", "gnnpolicy")
    write_mesh("foot.stl", 0.03)
    robot = write(quadruped(shape=mesh("foot.stl")))
    run = evolve(robot, steps=200, config=SEARCH)
    assert run.best.file.suffix == ".mjz" and "mesh" in caplog.text
    moved = gnnpolicy.load_body(shutil.copy(run.best.file, "moved.mjz"))
    assert moved.model.nmesh and moved.mass <= gnnpolicy.load_body(robot).mass * 1.0001


def test_a_child_inherits_the_optimiser_and_each_surviving_limbs_own_entries():
    config = SEARCH | {"search.start": "design", "search.population": 1}
    config |= {"search.topology": "fixed", "network.width": 8, "network.memory": 8}
    job = resumed(evolve("walker", method="nge", steps=100, config=config).path)
    [parent], rules = job.procedure.selection.living, job.procedure.cache._space.rules
    parent_policy = job.procedure.policies.of(parent.id)
    resized = mutation.resize(Limb.from_json(parent.genome), rules, np.random.default_rng(0), 9)
    # With as many weights as its parent, a child goes on with the parent's optimiser.
    for task in map(job.procedure.cache.task_of, (parent.genome, resized.to_json())):
        assert (
            job.procedure.policies.starting_policy(task.body, 99, parent.id, 5).learner_state
            is parent_policy.learner_state
            is not None
        )
    for seed in range(5):
        rng = np.random.default_rng(seed)
        tree = mutation.delete_subtree(Limb.from_json(parent.genome), rules, rng)
        task = job.procedure.cache.task_of(mutation.add_limb(tree, rules, rng).to_json())
        child = job.procedure.policies.starting_policy(task.body, 99, parent.id, 5)
        keys = joint_keys(join([task.body]))
        assert (
            child.lr == parent_policy.lr
            and len(set(keys) - set(parent_policy.model_spec.joints)) == 1
        )
        for key in set(keys) & set(parent_policy.model_spec.joints):
            new, old = (
                x.actor.normaliser.mean[x.model_spec.joints.index(key)]
                for x in (child, parent_policy)
            )
            assert new.any() and torch.equal(new, old)


class Sled:
    """It slides downhill, whatever it does."""

    def sample(self, rng):
        return rng.uniform(1, 2)

    def mutate(self, genome, rng):
        return self.sample(rng)

    def build(self, genome):
        return mujoco.MjSpec.from_string(
            f"""<mujoco><option gravity="500 0 -9.81" timestep="0.01"/><worldbody>
            <body pos="0 0 .1"><freejoint/><geom size=".1"/><body><joint name="j"/>
            <geom type="capsule" size=".03" fromto="0 0 0 .1 0 0"/></body></body></worldbody>
            <actuator><motor joint="j" gear="{genome / 100}"/></actuator></mujoco>"""
        )


class PaidByTheTimestep(gnnpolicy.Task):
    def reward(self, state):
        return np.full(state.sims, 100 * self.body.model.opt.timestep)

    def ended(self, state):
        return np.zeros(state.sims, bool)


def test_if_every_finalist_depends_on_the_timestep_the_best_wins_with_the_finer_one(
    caplog, monkeypatch
):
    monkeypatch.setattr(final, "_FINAL_SHARE", 0.5)
    run = evolve(Sled(), task=PaidByTheTimestep, steps=100, config=SEARCH)
    [row] = evaluate(run, task=PaidByTheTimestep, episodes=1)
    assert (run.best.fitness, row["return_mean"]) == pytest.approx((10 * 0.5, 10 * 0.5))
    assert "best at half the timestep" in caplog.text
    assert mujoco.MjModel.from_xml_path(str(run.best.file)).opt.timestep == 0.005


def test_a_sound_finalist_beats_a_better_one_that_depends_on_the_timestep(caplog):
    results = [FinalistResult({"return_mean": 9.0}, TIMESTEP), FinalistResult({"return_mean": 1.0})]
    assert FitnessEvaluator(None).of_final([1.0, 1.0], results) == ([TIMESTEP, 1.0], False)
    assert not caplog.text


def test_a_search_that_drops_every_body_says_why(caplog):
    run = evolve(Sled(), fitness=lambda *_: float("nan"), steps=50, config=SEARCH)
    assert "no winner. Of its last bodies, it dropped 4 because its fitness is not" in caplog.text
    with pytest.raises(Error, match="dropped them all"):
        _ = run.best


def test_a_search_that_drops_nearly_every_body_stops_early():
    config = SEARCH | {"search.population": 32, "learner.horizon": 2}
    with pytest.raises(Error, match=r"dropped 90 of its last 90 .* its fitness is not finite"):
        evolve(Sled(), fitness=lambda *_: float("nan"), steps=1e6, config=config)


def test_only_unchanged_bodies_that_the_search_wrote_are_deleted():
    births = count()

    class Ever(Sled):
        def sample(self, rng):
            return 1 + next(births) / 100

    job = {"fitness": lambda genome, result: genome, "out": "r", "config": SEARCH, "resume": True}
    first = evolve(Ever(), steps=1000, callback=lambda *_: False, **job)
    edited, *untouched = [body.file for body in first.policy.bodies]
    edit = edited.read_text() + "<!-- mine -->"
    edited.write_text(edit)
    notes = [Path("r/best", name) for name in ("1.txt", "999.xml", f"{edited.stem}.mp4")]
    for note in notes:
        note.write_text("mine")
    Path("r/best/7").mkdir()
    for number in range(4, 40):  # names that the search will need
        Path(f"r/best/{number}.xml").write_text(f"mine {number}")
    last = evolve(Ever(), steps=300, **job)
    kept = {file.read_text() for file in Path("r/best").glob("*.*")}
    assert {edit, *(f"mine {number}" for number in range(4, 40))} <= kept
    assert all(note.read_text() == "mine" for note in notes)
    assert untouched and not any(file.exists() for file in untouched)
    assert mujoco.MjModel.from_xml_path(str(last.best.file)).nu == 1


def test_a_tower_earns_nothing_in_a_default_trial_by_falling_over():
    config = defaults.complete({}, {}, {}, "walker")
    names = [*Walker.rules.genes]
    tower = Limb(children=(chain(1, names, *[(1, 1, 1, 0.03, 0.3, 30, 30)] * 4),))
    task = BodyCache(Walker(config.search), config, None).task_of(tower.to_json())
    trial = TrialEnv([task], 1, SEED, 1, config)
    for _ in range(config.search.updates * config.learner.horizon):
        trial.step(torch.full((4, 1), -0.5))
    episodes = trial.state.episodes
    [fallen] = (episodes.position - episodes.start).abs()[:, 0]
    [stats] = trial.rollout_stats()
    assert fallen > 1 and abs(stats.estimate_episode(task.length, task.dt)["mean_speed"]) < 0.05


@pytest.mark.parametrize(("push", "flaw"), [(0.0, None), (2.0, THRUST)])
def test_speed_gained_in_flight_is_noticed(push, flaw):
    t = 0.025 * np.arange(40)[:, None, None]
    centre = [3, 0, 4] * t + np.array([push, 0, -9.81]) * t**2 / 2
    thrust = thrust_in_flight(centre, np.zeros((40, 1), bool), 0.025, -9.81)
    assert thrust == pytest.approx(np.full(38, push), abs=1e-6)
    assert RolloutStats(40, 0, 0, 0, 0, thrust.sum(), thrust @ thrust).invalid_reason() == flaw


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("walkr", "Did you mean 'walker'"),
        ("walker --method ngee", "shared, nge"),
        ("walker --preset mlp", "fit every body"),
        ("walker --search.scale 2", "no effect on the space walker"),
        ("crawler --search.start design", "no hand-made design"),
        ("Ant-v5 --search.mass-budget 0.01", "over the budget"),
        ("walker --fitness nonsense", "A fitness is a function"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(words, message, capsys):
    assert main(["evolve", *words.split()]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()
