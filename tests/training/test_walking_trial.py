"""The shipped `locomotion` on robots that it never saw, and the trial that judges it."""

import json
import math

import mujoco
import numpy as np
import pytest
from promised import pins
from support import DEMO, shorten_agility_trial

import gnnpolicy
from gnnpolicy.cli import display
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.runs.policy import Policy
from gnnpolicy.training import walking_trial as trial


@pytest.fixture
def policy(monkeypatch):
    monkeypatch.setattr(trial, "SECONDS", 4.0)
    shorten_agility_trial(monkeypatch, 0.1)
    shipped = gnnpolicy.load_run("locomotion").policy
    return Policy(shipped.actor, nominal(shipped.config), shipped.bodies, shipped.model_spec)


def test_a_urdf_follows_with_real_steps_and_the_table_shows_it(policy, capsys):
    [row] = gnnpolicy.evaluate("locomotion", DEMO, episodes=1, config={"task.length": 5})
    ahead, *_, stop = json.loads(json.dumps(row, allow_nan=False))["trial"]["commands"]
    height = gnnpolicy.inspect(DEMO, config={"body.servo.motors": True})["height"]
    assert ahead["asked"] == pytest.approx([0.3 * (9.81 * height) ** 0.5, 0, 0])
    assert row["trial"]["follows"] and ahead["clearance"] > 0.1 and ahead["slip"] < 0.25
    assert 0 < ahead["torque"] <= ahead["torque_limit"] and 0.1 < ahead["cost_of_transport"] < 5
    assert np.abs(stop["measured"]).max() < 0.01 and stop["clearance"] == 0
    display.show("eval", {"results": [row]})
    assert "demo.urdf follows every command." in capsys.readouterr().out


def tracking_error(result):
    rows = result["commands"]
    return sum(np.inf if row["fell"] else math.dist(row["asked"], row["measured"]) for row in rows)


def test_two_eight_and_five_legs_walk(policy):
    for body in ("robot-17", "robot-20", "robot-33"):
        assert trial.walking_trial(policy, policy.task_on(body))["walks"], body


def test_a_pattern_policy_walks_better_than_without_its_network(monkeypatch):
    monkeypatch.setattr(trial, "SECONDS", 4.0)
    pins.unpack()
    stored = gnnpolicy.load_run("limbs-four").policy
    policy = stored.with_config(nominal(stored.config))
    # The generator's bipeds may have softer gains than this policy was trained for.
    biped = gnnpolicy.load_run("limbs-two").policy.bodies[0].load()
    tasks = [policy.task_on(body) for body in (biped, "robot-20", "robot-33")]
    learned = [trial.walking_trial(policy, task) for task in tasks]
    for parameter in policy.actor.parameters():
        parameter.detach().zero_()
    unaided = [trial.walking_trial(policy, task) for task in tasks]
    assert all(result["walks"] for result in learned)
    assert sum(map(tracking_error, learned)) < 0.8 * sum(map(tracking_error, unaided))


def test_the_trial_runs_on_the_ground_that_is_asked_for(policy, capsys):
    walls = {"task.length": 5, "task.terrain.kind": "stairs", "task.terrain.step": 1}
    [row] = gnnpolicy.evaluate("locomotion", DEMO, episodes=1, config=walls)
    assert not row["trial"]["walks"]
    display.show("eval", {"results": [row]})
    assert "does not walk (ground: stairs)." in capsys.readouterr().out


def test_a_fall_under_random_commands_counts_against_the_verdict(policy, capsys):
    strict = {"task.length": 50, "task.min_up": 0.999999}  # the six commands keep their own limit
    [row] = gnnpolicy.evaluate("locomotion", DEMO, episodes=2, config=strict)
    assert not row["trial"]["follows"]
    display.show("eval", {"results": [row]})
    assert "walks, but falls in 2 of 2 episodes." in capsys.readouterr().out


def test_a_hexapod_walks_with_a_dead_leg(policy):
    spec = gnnpolicy.load_body("robot-26").source
    for joint in range(3):
        spec.actuator(f"leg1_{joint}").forcerange *= 1e-4
    assert trial.walking_trial(policy, policy.task_on(spec))["walks"]


def test_the_trial_measures_what_a_plain_loop_does(policy):
    [row] = trial.follow(policy, policy.task_on(DEMO), np.array([[0.4, 0, 0]]))
    controller = policy.bind(DEMO)
    model, data, places = controller.model, mujoco.MjData(controller.model), []
    controller.reset(data)
    for until in (2, 4):
        while data.time < until:
            data.ctrl[:] = controller.act(data, goal=(0.4, 0, 0))
            mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
        places.append(data.qpos[:2].copy())
    assert row["measured"][0] == pytest.approx(np.linalg.norm(places[1] - places[0]) / 2, abs=0.02)


def test_a_robot_without_strength_falls(policy):
    weak = gnnpolicy.load_body(DEMO, config={"body.servo": {"motors": True, "torque": 0.01}})
    result = trial.walking_trial(policy, policy.task_on(weak))
    assert not result["walks"] and not result["follows"]
    assert all(one["fell"] and one["measured"] is None for one in result["commands"])
