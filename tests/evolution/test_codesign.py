"""Searches on a user's robot, and the comparison with the original that they end with."""

import json
import math
import shutil
import zipfile
from pathlib import Path

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from promised import pins
from scipy import stats
from support import DEMO, SEED, same_weights, unclocked

import gnnpolicy
from gnnpolicy import Error, evaluate, evolve, load_run
from gnnpolicy.cli.main import main
from gnnpolicy.config import settings
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.codesign import budget, verdict
from gnnpolicy.evolution.codesign.commands import EvalCommands
from gnnpolicy.evolution.codesign.objectives import is_pareto_optimal
from gnnpolicy.evolution.codesign.policy_evaluator import EvalContext, PolicyEvaluator
from gnnpolicy.evolution.codesign.requirements import Requirements
from gnnpolicy.evolution.codesign.results import cost_of_transport, result_of
from gnnpolicy.evolution.codesign.specimens import Specimens
from gnnpolicy.evolution.evaluation.episodes import Condition, EpisodeSpec, top_speed
from gnnpolicy.evolution.evaluation.paired_env import PairedEvalEnv, batch_key
from gnnpolicy.evolution.spaces.variations import DesignSpace
from gnnpolicy.rl.distributed import ALONE
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.design.design import Design
from gnnpolicy.runs.writer import RunWriter
from gnnpolicy.viz import answer

TINY = {
    "seed": SEED,
    "threads": 1,
    "task.length": 3,
    "learner.sims": 2,
    "learner.horizon": 2,
    "learner.epochs": 1,
    "search.population": 4,
    "search.updates": 1,
}
FRONT = "front_left_thigh.length"
THIGHS = {"search.design.vary": "*thigh.length", "search.design.alike": True}
THIGHS |= {"search.mass_budget": 2}


@pytest.fixture
def brief_verdicts(monkeypatch):
    """Let the three steps of a tiny search's episodes count."""
    monkeypatch.setattr(budget, "MIN_VERDICT_LENGTH", 3)


def search(out="r", steps=1, config=None, robot=DEMO, **keywords):
    config = TINY | (config or {})
    return evolve(robot, init="locomotion", steps=steps, out=out, config=config, **keywords)


def flags_of(config):
    return [str(word) for key, x in config.items() for word in (f"--{key}", *np.ravel(x))]


@pytest.fixture
def pattern():
    """A stored pattern policy, whose torques are abrupt, and which falls if asked for too much."""
    pins.unpack()
    return load_run("limbs-four")


def variations(config=None, run=None):
    """Return the demo's space and its bodies at the task of a run, and the settings."""
    chosen = settings.apply((run or load_run("locomotion")).config, {"task.random.siblings": 0.0})
    chosen = settings.apply(chosen, settings.read(config))
    space = DesignSpace(Design(DEMO, chosen.body, chosen.search), "demo")
    return space, BodyCache(space, chosen, None, 0.02, space.build(space.original)), chosen


@pytest.mark.usefixtures("brief_verdicts")
def test_a_planted_optimum_is_found_and_comes_back_in_the_users_file(capsys):
    was = variations(THIGHS)[0].original[FRONT]
    Path("aim.py").write_text(
        f"def near(genome, result):\n"
        f"    assert result['energy'] > 0 and len(result['peak_torques']) == 12\n"
        f"    return 1 - abs(genome['{FRONT}'] / {was} - 1.25) * 2"
    )
    words = ["evolve", DEMO, "--init", "locomotion", "--fitness", "aim.py:near", "--out", "r"]
    config = TINY | THIGHS | {"search.population": 7, "steps": 160}
    assert main([*words, *flags_of(config), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    best, changes = result["best"], {x["name"].split(",")[0]: x for x in result["best"]["changes"]}
    assert result["verdict"] == "better" and result["original"]["fitness"] == pytest.approx(0.5)
    assert best["fitness"] > 0.8 and "front" not in result
    assert result["gain"]["mean"] == pytest.approx(best["fitness"] / 0.5 - 1)
    model = mujoco.MjModel.from_xml_path(best["source"])
    assert Path(best["source"]).name == "demo.urdf" and changes[FRONT]["unit"] == "m"
    knee = np.linalg.norm(model.body("front_right_shin").pos)
    assert knee == pytest.approx(changes[FRONT]["now"], rel=1e-4)
    assert evaluate("r", episodes=1)[0]["length"] == 3
    assert main([*words, "--resume"]) == 0
    shown = capsys.readouterr().out
    assert "is better than the original" in shown and FRONT in shown and "95% interval" in shown
    assert "another policy the original can be" in shown and "strength, stiffness" in shown


@pytest.mark.usefixtures("brief_verdicts")
def test_without_a_gain_the_users_own_file_is_returned():
    run = search(config=THIGHS, fitness=lambda genome, result: 1.0)
    assert run.comparison["verdict"] == "noise" and run.best.changes == []
    assert run.best.source.read_bytes() == Path(DEMO).read_bytes()


def test_an_original_over_the_budget_is_not_returned_and_a_design_keeps_its_own_limits():
    config = {"search.mass_budget": 0.95, "body.servo.torque": 5, "search.objectives": "return"}
    config |= {"search.design.vary": "*.motor", "search.population": 2}
    run = search(config=config)
    assert search(config=config, resume=True).comparison["verdict"] == "required"
    with pytest.raises(Error, match=r"body\.servo\.torque = 5\.0, not 6"):
        search(config={"body.servo.torque": 6}, resume=True)
    returned = gnnpolicy.load_body(run.best.source, config=run.config)
    assert joint_servos(returned).torque[1:].min() < 4.9
    assert gnnpolicy.load_body(run.best.source).mass <= 0.9501 * gnnpolicy.load_body(DEMO).mass


@pytest.mark.usefixtures("brief_verdicts")
def test_a_resumed_search_equals_an_uninterrupted_one_and_needs_no_file():
    config = THIGHS | {"search.objectives": "return", "search.population": 3, "learner.horizon": 8}
    whole, robot = search("whole", 190, config), shutil.copy(DEMO, "gone.urdf")
    job = {"config": config, "robot": robot, "resume": True}
    search("parts", 190, callback=lambda *_: False, **job)
    Path(robot).unlink()
    final = search("parts", 190, callback=lambda _, metrics: metrics.get("round") != 2, **job)
    assert final.metrics[-1]["generation"] > 1 and not final.comparison
    parts = search("parts", 190, **job)
    assert unclocked(parts.metrics) == unclocked(whole.metrics) and parts.genomes == whole.genomes
    assert parts.comparison["gain"] == whole.comparison["gain"] and same_weights(parts, whole)
    longer = search("whole", 600, config, resume=True)
    assert longer.comparison and len(longer.genomes) > len(whole.genomes)


@pytest.mark.usefixtures("brief_verdicts")
def test_several_objectives_give_a_front_that_the_report_plots():
    run = search(config=THIGHS | {"search.objectives": ["Speed", "payload"], "task.payload": 0.5})
    front = load_run("r").comparison["front"]
    scores = np.array([[one["scores"]["speed"], one["scores"]["payload"]] for one in front])
    assert is_pareto_optimal(scores).all() and all(Path(one["source"]).is_file() for one in front)
    page = gnnpolicy.report(run, out="r.html", episodes=0).read_text()
    assert page.count('<img class="front"') == 1 and "95% interval" in page


@pytest.mark.parametrize(("length", "remedy"), [(0, "20800."), (3, "20800 and --task.length 200.")])
def test_episodes_too_short_to_get_going_give_no_verdict(length, remedy, caplog):
    run = search(config=THIGHS | {"task.length": length})
    comparison = load_run("r").comparison
    assert comparison["verdict"] == "short" and comparison["gain"] is None
    assert run.best.source.read_bytes() == Path(DEMO).read_bytes()
    assert f"--steps {remedy}" in answer.headline(comparison) and remedy in caplog.text
    assert not answer.scores(comparison).rows
    assert all(math.isnan(row["return"]) for row in run.metrics)


@pytest.mark.parametrize("conditions", [1, 3])
def test_the_steps_said_to_be_needed_are_the_fewest_that_give_a_verdict(conditions):
    space, cache, config = variations()
    task = cache.task_of(space.original)

    def shortfall(steps):
        chosen = settings.apply(config, {"steps": steps})
        return budget.plan_budget(chosen, conditions, task, True, 1).shortfall

    needed = shortfall(1000).steps_needed
    assert shortfall(needed - 1) and not shortfall(needed)


@pytest.mark.parametrize("steps", [1, 1e7])
def test_a_search_that_drops_nearly_all_its_designs_stops_and_says_why(steps, monkeypatch):
    build = DesignSpace.build

    def only_the_original(space, genome):
        if genome != space.original:
            raise Error("Its knee is too weak.")
        return build(space, genome)

    monkeypatch.setattr(DesignSpace, "build", only_the_original)
    config = THIGHS | {"search.population": 32}
    with pytest.raises(Error, match=r"dropped (\d+) of its last \1 .* knee is too weak. If"):
        search(steps=steps, config=config)
    assert len(Path("r/metrics.jsonl").read_text().splitlines()) <= 2


@pytest.mark.usefixtures("brief_verdicts")
def test_designs_are_never_deleted_or_overwritten_and_missing_ones_come_back(monkeypatch, caplog):
    def longest(genome, result):
        return genome[FRONT]

    job = {"config": THIGHS, "fitness": longest, "resume": True}
    first = search(**job)
    source = first.best.source
    more_steps = 2 * first.metrics[-1]["steps"] + 50  # half of a search is for generations
    written = source.read_bytes()
    shutil.rmtree("r/designs")
    assert search(**job).best.source.read_bytes() == written
    source.write_text("edited")
    note = source.with_name("note.txt")
    note.write_text("mine")
    assert search(**job).best.source.read_text() == "edited" and "left as it is" in caplog.text

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(Error, match="No space"):
        patch.setattr(RunWriter, "write_checkpoint", full_disk)
        search(steps=more_steps, **job)
    assert list(Path("r/designs").iterdir()) == [Path("r/designs", source.parent.name)]
    later = search(steps=more_steps, **job).best.source
    assert later != source and mujoco.MjModel.from_xml_path(str(later)).njnt
    assert (source.read_text(), note.read_text()) == ("edited", "mine")


@pytest.mark.parametrize("name", ["demo.xacro", "demo.xacro.urdf", "demo.XACRO.xacro.xml"])
def test_resuming_expands_no_xacro_that_the_run_has_stored(name, monkeypatch):
    search(config=THIGHS)
    with zipfile.ZipFile("r/bodies/original.zip", "w") as archive:
        archive.writestr(name, Path(DEMO).read_bytes())
        archive.comment = name.encode()
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("It was expanded."))
    assert search(steps=100, config=THIGHS, resume=True).best.source.name == "demo.urdf"


def test_a_robot_that_runs_is_searched_for_its_speed_and_not_for_being_small():
    run = evolve(DEMO, steps=1, config=TINY | THIGHS)
    assert run.config.search.objectives == ("speed",)


def test_power_and_peak_torque_are_those_of_every_physics_step_in_plain_mujoco(pattern):
    calm = {f"task.random.{name}": 0 for name in ("noise", "push", "shove", "delay")}
    space, cache, config = variations(calm | {"task.latency": 0}, pattern)
    task = cache.task_of(space.original)
    env = PairedEvalEnv(
        [[EpisodeSpec(task, Condition("cruise", 0.6), (SEED,))]], task, 40, 1, config
    )
    [batch] = env.simulation.batches
    model = batch._batch.get_model(0)
    data = batch._batch.get_data(0)
    controls, step = [], env.step

    def recording(action):
        result = step(action)
        controls.append(batch.array("ctrl")[0].copy())
        return result

    env.step = recording
    [[played]] = env.play(pattern.policy.actor)

    # Beyond the file's own, a joint's damping is the torque that its motor loses with speed.
    own_damping = np.r_[np.zeros(6), mujoco.MjModel.from_xml_path(DEMO).dof_damping[-12:]]
    torques, speeds, signed_powers = [], [], []
    for data.ctrl[:] in controls:
        for _ in range(task.substeps):
            mujoco.mj_step(model, data)
            lost = (model.dof_damping - own_damping) * data.qvel
            lost += model.dof_dampingpoly[:, 1] * data.qvel**3
            torques.append(np.abs(data.qfrc_actuator - lost))
            speeds.append(np.abs(data.qvel))
            signed_powers.append((data.qfrc_actuator - lost) * data.qvel)
    counted = slice(6 * task.substeps, None)  # the first 15% are for getting going
    torques, speeds = np.array(torques[counted]), np.array(speeds[counted])
    assert played.power == pytest.approx((torques * speeds).sum(axis=1).mean(), rel=1e-6)
    specimen = Specimens(space, cache, Requirements({}, 0.6)).of(space.original)
    result = result_of({Condition("cruise", 0.6): [played]}, specimen, 4.0)
    peaks = {name: torques[:, model.joint(name).dofadr].max() for name in played.joints}
    assert len(peaks) == 12 and result["peak_torques"] == pytest.approx(peaks, rel=1e-6)
    # The demo's hips have 4 N m and its knees 5. Km is 0.15 torque^0.72, and the rating a third.
    limits = np.tile([4, 4, 5], 4)
    squares = np.mean(torques[:, 6:] ** 2, axis=0)
    assert result["heat"] == pytest.approx((squares / (0.15 * limits**0.72) ** 2).sum(), rel=1e-6)
    assert result["motor_load"] == pytest.approx((3 * squares**0.5 / limits).max(), rel=1e-6)
    driving = np.maximum(signed_powers[counted], 0).sum(axis=1).mean()
    assert result["power"] == pytest.approx(driving + result["heat"], rel=1e-6)
    assert torques[task.substeps - 1 :: task.substeps].max() < 0.99 * torques.max()


@pytest.mark.usefixtures("brief_verdicts")
@pytest.mark.parametrize("method", ["shared", "random"])
def test_a_pruned_search_has_the_same_genome_and_a_verdict_and_resumes(method):
    config = THIGHS | {"search.prune": "thompson", "search.population": 5}
    job = {"config": config | {"search.objectives": "return"}, "method": method, "resume": True}
    whole = search("whole", 150, **job)
    assert whole.comparison["gain"] and whole.best.source.name == "demo.urdf"
    assert all(FRONT in row["genome"] for row in whole.genomes)
    search("parts", 150, callback=lambda *_: False, **job)
    parts = search("parts", 150, **job)
    assert parts.metrics[-1]["generation"] > 1 and parts.genomes == whole.genomes
    unpruned = search("plain", 150, **job | {"config": job["config"] | {"search.prune": "off"}})
    assert unpruned.genomes != whole.genomes


def test_a_method_that_gives_no_verdict_says_so_at_the_start(caplog):
    run = evolve(DEMO, method="ess-af", steps=1, config=TINY | {"search.population": 2})
    assert "--method ess-af" in caplog.text and "there will be no verdict" in caplog.text
    assert not run.comparison and "links" in run.genomes[0]["genome"]


@pytest.mark.parametrize("method", ["shared", "ess-af"])
def test_without_commands_speed_is_the_mean_speed_in_every_search(method):
    results = []
    config = TINY | {"search.population": 2}
    evolve(DEMO, method=method, steps=1, config=config, fitness=lambda _, x: results.append(x) or 0)
    assert results and all(result["speed"] == result["mean_speed"] != 0 for result in results)


def test_a_mean_over_random_commands_is_not_passed_off_as_speed():
    job = {"method": "ess-af", "task": "walk", "config": TINY | {"search.population": 2}}
    with pytest.raises(Error, match=r"how fast a body can go.* Use 'mean_speed'"):
        evolve(DEMO, steps=1, fitness=lambda genome, result: result["speed"], **job)


def test_legs_may_come_and_go(caplog):
    run = search(config={"search.topology": "free", "search.objectives": "return"})
    assert "in place of named design parameters" in caplog.text
    assert run.comparison and "removed" in run.genomes[-1]["genome"]
    assert gnnpolicy.load_body(run.best.source).legs


def test_a_fitness_that_raises_gets_a_message():
    with pytest.raises(Error, match=r"KeyError: 'joules' \(.*test_codesign.py.* has: .*energy"):
        search(config=THIGHS, fitness=lambda genome, result: result["joules"])


def test_bodies_in_one_batch_do_as_they_would_alone():
    """So they also meet the same starts, commands, delays and shoves, wherever they are placed."""
    space, cache, config = variations({"task.random.noise": 0, "task.random.push": 0.5})
    genomes = [space.original, space.sample(np.random.default_rng(SEED))]
    tasks, actor = (
        [cache.task_of(genome) for genome in genomes],
        load_run("locomotion").policy.actor,
    )
    assert batch_key(tasks[0], config) == batch_key(tasks[1], config)
    episodes = [(Condition("cruise", 0.4), (3,)), (Condition("task"), (4,))]
    rows = [[EpisodeSpec(task, *episode) for episode in episodes] for task in tasks]
    [together] = PairedEvalEnv([rows[0] + rows[1]], tasks[0], 40, 1, config).play(actor)
    alone = [x for row in PairedEvalEnv(rows, tasks[0], 40, 1, config).play(actor) for x in row]
    for one, other in zip(together, alone, strict=True):
        assert (one.mean_speed, one.power) == pytest.approx(
            (other.mean_speed, other.power), 1e-3, 1e-3
        )
    assert together[0].power != pytest.approx(together[2].power, rel=0.02)


def test_the_top_speed_and_the_payload_are_the_robots_limits_and_not_the_commands(pattern):
    space, cache, config = variations(run=pattern)
    task = cache.task_of(space.original)
    heavy = 30 * task.body.mass
    asked = (
        Condition("fast", 0.5, 5.0),
        Condition("loaded", 0.4, 0, heavy),
        Condition("cruise", 0.4),
    )
    env = PairedEvalEnv([[EpisodeSpec(task, one, (SEED,)) for one in asked]], task, 120, 1, config)
    [[fast, loaded, cruise]] = env.play(pattern.policy.actor)
    assert cruise.mean_speed == pytest.approx(0.4, rel=0.25) and not cruise.fell
    assert 0.4 < fast.top_speed < fast.top_command < 2.5 and 0 < loaded.load < heavy / 2


def test_neither_a_surge_nor_a_lunge_is_a_top_speed():
    surging = 0.5 + 0.4 * np.sin(np.arange(400) * 2 * np.pi / 160)
    assert top_speed(surging, 400)[0] == pytest.approx(0.5, abs=0.01)
    lunge = np.repeat([1.0, 3.0, 0.0], [200, 40, 160])
    assert top_speed(lunge, 240) == pytest.approx((1.0, 156))


def test_a_finalist_is_asked_for_its_own_speed_however_fast_the_others_were():
    space, cache, config = variations({"search.objectives": "speed"})
    requirements = Requirements({}, 0.4)
    specimen = Specimens(space, cache, requirements).of(space.original)
    context = EvalContext(specimen, requirements, 100, config, ALONE)
    networks = load_run("locomotion").networks()
    evaluator = PolicyEvaluator(networks, EvalCommands(0.4, 4.0, 1.0), context)
    evaluator.find_speed_limit(lambda: specimen, range(-6, 2), 1, [0])
    assert 0.6 < evaluator.commands.top < 3
    assert EvalCommands(0.4, 1.0, 1.0).fitted_to([{"speed": 0.4, "top_command": 1.2}]).top == 0.8


def test_every_design_meets_the_originals_terrain():
    space, cache, _ = variations({"task.terrain.kind": "stairs", "search.mass_budget": 2})
    taller = {name: x * (1.3 if "length" in name else 1) for name, x in space.original.items()}
    old, new = (cache.task_of(genome).body for genome in (space.original, taller))
    assert new.height > 1.2 * old.height
    assert np.array_equal(*(x.model.geom_size[x.model.geom_bodyid == 0] for x in (old, new)))


def test_the_cost_of_transport_is_power_over_weight_and_speed_and_dawdling_does_not_pay():
    assert cost_of_transport(98.1, 0.5, 10, 0.5) == pytest.approx(2)
    assert cost_of_transport(98.1 / 4, 0.25, 10, 0.5) > 2


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=8))
def test_the_front_is_what_nothing_beats(points):
    beaten = [any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points) for p in points]
    assert (~is_pareto_optimal(np.array(points))).tolist() == beaten


def judged(old, new, finer=None, flaw=None):
    def results(speeds):
        return [{"speed": speed, "flaw": flaw} for speed in speeds]

    finer = finer or [np.mean(old), np.mean(new)]
    rounds = [verdict.Pair(*results(speeds)) for speeds in zip(old, new, strict=True)]
    return verdict.judge(rounds, verdict.Pair(*results(finer)), ["speed"], True)


def test_the_verdict_is_a_paired_t_test_that_must_hold_at_half_the_timestep():
    old, new = [1.9, 2.1, 2.0, 2.0], [2.3, 2.45, 2.5, 2.4]
    outcome, gain = judged(old, new)
    expected = np.divide(stats.ttest_rel(new, old).confidence_interval(), 2.0)
    assert outcome == "better" and [gain["low"], gain["high"]] == pytest.approx(expected)
    assert judged(old, new, [2.0, 2.0])[0] == "timestep"
    assert judged(old, new, flaw="it diverged")[0] == "unsound"
    assert judged([math.nan] * 4, new) == ("required", None)
    equals = np.random.default_rng(SEED).normal(2, 0.1, (300, 2, 5))
    assert sum(judged(*pair)[0] == "better" for pair in equals) < 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ROBOT --search.objectives sped", "Did you mean 'speed'"),
        ("ROBOT --search.objectives fitness", "Give --fitness"),
        ("ROBOT --search.objectives speed --method nge", "a controller for each body"),
        ("ROBOT --search.cruise 1", "no effect on the task run"),
        ("ROBOT --search.topology free --search.design.alike false", "topology is free"),
        ("walker --search.objectives speed", "no effect on the space walker"),
        ("ROBOT --search.require sped=1", "Did you mean 'speed'"),
        ("ROBOT --search.require stair=10", "Give it in m"),
        ("ROBOT --search.require stair=0.1", "Add --init locomotion"),
        ("ROBOT --search.design.catalogue motors.csv", "Cannot read the catalogue motors.csv"),
        ("ROBOT --search.legs 4", "any space but legged"),
        ("legged --search.legs 3", "Legs come in pairs"),
        ("legged --method nge", "every child inherits one policy"),
        ("legged --search.scale 2", "no effect on the space legged"),
        ("reacher-3 --search.objectives energy", "travels on a floor"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(words, message, capsys):
    assert main(["evolve", *[DEMO if x == "ROBOT" else x for x in words.split()]]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()
