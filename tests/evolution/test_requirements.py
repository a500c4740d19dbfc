"""What a design must meet, the style in which it is judged, and the explanation of an answer."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import DEMO, SEED

import gnnpolicy
from gnnpolicy import evolve, load_run
from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.codesign import budget, verdict, worth
from gnnpolicy.evolution.codesign.commands import EvalCommands
from gnnpolicy.evolution.codesign.limits import limit_of
from gnnpolicy.evolution.codesign.policy_evaluator import Entry, EvalContext, PolicyEvaluator
from gnnpolicy.evolution.codesign.requirements import Requirements
from gnnpolicy.evolution.codesign.specimens import Specimens
from gnnpolicy.evolution.codesign.style_search import improve_styles
from gnnpolicy.evolution.spaces.legged import LeggedSpace
from gnnpolicy.evolution.spaces.variations import DesignSpace
from gnnpolicy.rl.distributed import ALONE
from gnnpolicy.robots.design.catalogue import SHIPPED, parse_catalogue
from gnnpolicy.robots.design.design import Design
from gnnpolicy.training.defaults import complete
from gnnpolicy.viz import answer

TINY = {"seed": SEED, "threads": 1, "task.length": 3, "learner.sims": 2, "learner.horizon": 2}
TINY |= {"learner.epochs": 1, "search.population": 4, "search.updates": 1}
KNEE = "front_left_knee.motor"


def on_the_demo(length, cruise=0.4, **given):
    """Return the demo's space, its specimens, and `locomotion` to score them."""
    given = settings.read({"network.kind": "limbs", "search.objectives": "energy"} | given)
    config = complete(given, {}, {}, "robot")
    space = DesignSpace(Design(DEMO, config.body, config.search), "demo")
    cache = BodyCache(space, config, None, 0.015, space.build(space.original))
    requirements = Requirements(config.search.require, cruise)
    requirements = requirements.with_flight(cache.task_of(space.original), length)
    specimens = Specimens(space, cache, requirements)
    context = EvalContext(specimens.of(space.original), requirements, length, config, ALONE)
    networks = load_run("locomotion").networks()
    return space, specimens, PolicyEvaluator(networks, EvalCommands.initial(cruise, 4), context)


def test_a_search_of_styles_finds_a_more_frugal_one_at_the_same_speed():
    _, _, evaluator = on_the_demo(150, **{"task.style.gait": "trot"})
    specimen = evaluator.context.original
    usual = evaluator.conditions()
    improve_styles(evaluator, specimen, [0], is_wide=True)
    entries = [
        Entry(lambda: specimen, conditions) for conditions in (usual, evaluator.conditions())
    ]
    before, after = evaluator.score(entries, 2, [1])
    assert after["cost_of_transport"] < 0.9 * before["cost_of_transport"] and not after["falls"]
    assert [before["cruise_speed"], after["cruise_speed"]] == pytest.approx([0.4, 0.4], rel=0.1)


def test_weak_knees_are_named_as_the_limit_and_fail_their_rating():
    space, specimens, evaluator = on_the_demo(100)
    weak = specimens.of(space.original | {KNEE: 2.0})
    [cruise] = evaluator.conditions()
    episodes = evaluator.play_in_detail(weak, [cruise], 1, [0])
    limit = limit_of(episodes, cruise, weak.bill)
    assert limit["cause"] == "rating" and all(name.endswith("knee") for name in limit["joints"])
    shortfalls = evaluator.context.requirements.shortfalls([evaluator.result(episodes, weak)])
    assert shortfalls == {"heat": pytest.approx(limit["share"] - 1)}


def test_a_mission_is_on_solid_stairs_with_the_payload():
    def mission(rise):
        require = {"search.require": {"speed": 0.5, "payload": 0.4, "stair": rise}}
        _, _, evaluator = on_the_demo(250, **require)
        specimen = evaluator.context.original
        assert specimen.mission_task.body.model.body_mass.sum() == pytest.approx(
            specimen.mass + 0.4
        )
        requirements = evaluator.context.requirements
        [result] = evaluator.score([Entry(lambda: specimen, [requirements.mission()])], 1, [0])
        return result["mission_speed"] * result["mission_share_up"]

    assert mission(0.01) > 0.45 and mission(0.1) < 0.35


def test_shortfalls_are_shares_of_what_is_asked_and_a_search_keeps_a_margin():
    requirements = Requirements({"speed": 2.0, "mass": 10.0}, 1.0)
    result = {"mass": 11.0, "motor_load": 0.98, "mission_speed": 1.5, "mission_falls": 0.0}
    assert requirements.shortfalls([result]) == pytest.approx({"mass": 0.1, "mission": 0.25})
    heat = 0.98 + 0.06 - 1
    speed = 1.04 - 1.5 / 2
    assert requirements.violation(result) == pytest.approx(0.1 + speed + heat)


def test_changes_worth_nothing_are_undone_but_not_both_of_two_that_stand_in_for_each_other():
    space, _, _ = on_the_demo(3, **{"search.mass_budget": 2, "search.motor_budget": 2})
    thigh, shin, gear = "front_left_thigh.length", "front_left_shin.length", "front_left_knee.gear"
    genome = space.original | {thigh: 0.12, shin: 0.12, gear: 1.5, KNEE: 5.5}

    def merit(genes):
        is_taller = genes[thigh] == 0.12 or genes[shin] == 0.12
        return verdict.Merit(0.1 * is_taller + 0.4 * (genes[gear] - 1), 0.0)

    explained = worth.explain(space, genome, lambda genomes: list(map(merit, genomes)))
    assert merit(explained.genome) == merit(genome) and thigh in explained.undone
    worths = {change["name"]: (change["worth"], change["bound"]) for change in explained.changes}
    assert worths[gear] == (pytest.approx(0.2), "highest") and worths[shin][0] == pytest.approx(0.1)
    assert KNEE in explained.undone


def test_only_a_rise_beyond_noise_counts_as_still_improving():
    assert verdict.is_improving([0.0, 0.02, 0.03, 0.06, 0.07])
    assert not verdict.is_improving([0.0, 0.05, -0.03, 0.04, 0.02])
    assert not verdict.is_improving([0.3] * 5)


def test_a_search_that_nothing_satisfies_says_which_requirement_binds(monkeypatch):
    monkeypatch.setattr(budget, "MIN_VERDICT_LENGTH", 3)
    shortfalls = Requirements.shortfalls

    def only_the_payload_is_too_much(self, results, is_final=True):
        shortfalls(self, results, is_final)
        return {"mission": 1.0} if self.payload else {}

    monkeypatch.setattr(Requirements, "shortfalls", only_the_payload_is_too_much)
    config = TINY | {"search.require": "speed=0.3,payload=40", "search.objectives": "price"}
    config |= {"search.design.catalogue": "robstride", "search.design.vary": "*.motor"}
    run = evolve(DEMO, init="locomotion", steps=1, config=config)
    comparison = load_run(run.path).comparison
    assert (
        comparison["verdict"] == "unmet" and run.best.source.read_bytes() == Path(DEMO).read_bytes()
    )
    assert "What binds is the payload" in answer.headline(comparison)
    assert run.genomes[1]["genome"][KNEE].startswith("RS")


def test_every_topology_is_a_urdf_that_stands_with_its_motors_and_its_payload(tmp_path):
    given = {"search.require": {"payload": 2.0}, "body.servo.motors": True, "body.forward": "+x"}
    config = settings.apply(Config(), settings.read(given))
    catalogue = parse_catalogue(SHIPPED.read_bytes(), "")
    space = LeggedSpace(config.search, config.body, catalogue)
    rng = np.random.default_rng(SEED)
    genome = space.original
    topologies = {}
    for _ in range(1500):
        genome = space.mutate(genome, rng)
        topologies[space.topology(genome)] = {
            key: genome[key] for key in ("legs", "kind", "joints")
        }
    assert len(topologies) == 16
    for topology in topologies.values():
        genome = space.original | topology
        body = space.build(genome)
        bill = space.bill(genome, body)
        assert len(body.actions) == len(bill)
        assert len(body.wheel_radii) == genome["legs"] * (genome["kind"] == "wheeled")
        space.write(genome, None, tmp_path / "robot.urdf")
        model = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.urdf"))
        for name, fitted in bill.items():
            assert model.jnt_actfrcrange[model.joint(name).id, 1] == fitted.at_joint.peak_torque
        motors = sum(fitted.motor.mass for fitted in bill.values())
        assert 1.45 * motors + 0.5 < body.mass - 2 < 2.5 * motors + 2


def test_a_whole_robot_evolves_and_comes_with_its_bill_and_its_pictures(monkeypatch):
    monkeypatch.setattr(budget, "MIN_VERDICT_LENGTH", 3)
    config = TINY | {"search.require": "payload=1,stair=0.05,speed=40", "search.legs": 4}
    run = evolve("legged", steps=500, config=config | {"search.pool": 1}, out="r")
    assert run.config.search.objectives == ("mass",) and run.init == "locomotion"
    assert any(row["parent"] is not None for row in run.genomes)
    body = gnnpolicy.load_body(run.best.source)
    assert len(body.legs) == 4 and run.comparison["best"]["scores"]["mass"] == pytest.approx(
        body.mass - 1
    )
    bill = run.best.source.with_name("motors.csv").read_text()
    assert sum(int(line.split(",")[0]) for line in bill.splitlines()[1:]) == len(body.actions)
    page = gnnpolicy.report("r", out="r.html", episodes=0).read_text()
    assert page.count('class="loads"') == len(body.actions) and 'class="clip"' in page
    assert "Family tree" in page and "No design meets every requirement" in page
