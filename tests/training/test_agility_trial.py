"""The agility trial, against plain MuJoCo loops and hand arithmetic."""

import copy
import json
import logging
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from promised import pins
from support import DEMO, shorten_agility_trial

import gnnpolicy
from gnnpolicy.cli import display
from gnnpolicy.cli.main import main
from gnnpolicy.config.task import TaskConfig
from gnnpolicy.training import evaluation, walking_trial
from gnnpolicy.training.agility import trial
from gnnpolicy.training.agility.course import Course, Outcome
from gnnpolicy.training.agility.plan import plan_episodes
from gnnpolicy.training.agility.stairs import StairGround, with_stairs

SERVOS = {"body.servo.motors": True}


def load_policy(name="locomotion", **task_settings):
    settings = {f"task.{key}": value for key, value in task_settings.items()}
    return evaluation.with_settings(gnnpolicy.load_run(name).policy, settings, has_bodies=True)


def episodes_of(body, part):
    return [episode for episode in plan_episodes(body) if episode.part == part]


@pytest.fixture(scope="module")
def demo():
    return gnnpolicy.load_body(DEMO, config=SERVOS)


@pytest.fixture
def brief(monkeypatch):
    """Return `evaluate`, with every episode cut short."""
    monkeypatch.setattr(walking_trial, "SECONDS", 0.1)
    monkeypatch.setattr(walking_trial, "SETTLING", 0.0)
    shorten_agility_trial(monkeypatch, 0.1)

    def evaluate(bodies, config=None, **keywords):
        config = {"task.length": 2} | (config or {})
        return gnnpolicy.evaluate("locomotion", bodies, episodes=1, config=config, **keywords)

    return evaluate


def shown(row, capsys):
    display.show("eval", {"results": [row]})
    return " ".join(capsys.readouterr().out.split())


def plain_loop(controller, episode, latency=0.0, payload=0.0):
    """Return where an episode on the floor ends, for a robot that faces +x."""
    model = copy.copy(controller.model)
    model.body_inertia[1] *= 1 + payload / model.body_mass[1]
    model.body_mass[1] += episode.load + payload
    if episode.friction:
        model.geom_friction[:, 0] = episode.friction
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)
    controller.reset(data)
    start = data.qpos[:2].copy()
    rng = np.random.default_rng(0)
    shove = episode.shove
    on_the_way = []
    while data.time < episode.seconds:
        sensed = copy.copy(data)
        if episode.is_noisy:
            sensed.qpos[7:] += rng.uniform(-0.01, 0.01, model.nq - 7)
            sensed.qvel[6:] += rng.uniform(-1.5, 1.5, model.nv - 6)
            sensed.qvel[3:6] += rng.uniform(-0.2, 0.2, 3)
            mujoco.mju_quatIntegrate(sensed.qpos[3:7], rng.uniform(-0.05, 0.05, 3), 1)
        goal = episode.next_command if episode.next_command and data.time > 4 else episode.command
        arrival = data.time + episode.latency + latency
        on_the_way.append((arrival, controller.act(sensed, goal=goal)))
        if shove and data.time >= 2.5:
            data.qvel[:3] += shove
            shove = None
        for _ in range(round(controller.dt / model.opt.timestep)):
            while on_the_way and on_the_way[0][0] <= data.time + 1e-9:
                _, data.ctrl[:] = on_the_way.pop(0)
            mujoco.mj_step(model, data)
    return [data.time, *(data.qpos[:2] - start)]


def test_each_kind_of_episode_ends_where_a_plain_loop_does():
    policy = load_policy()
    task = policy.task_on(DEMO)
    episodes = [replace(fault, seconds=0.8) for fault in episodes_of(task.body, "faults")]
    episodes.append(replace(episodes_of(task.body, "shoves")[3], seconds=2.8))
    episodes.append(replace(episodes_of(task.body, "changes")[1], seconds=4.5))
    controller = policy.bind(DEMO)
    for outcome in trial.play(policy, task, episodes):
        expected = plain_loop(controller, outcome.episode)
        assert outcome.track[-1, :3] == pytest.approx(expected, abs=1e-4), outcome.episode.name


@pytest.mark.parametrize("name", ["locomotion", "limbs-four"])
def test_faults_come_on_top_of_a_payload_and_a_latency_and_terrain_is_left_out(name):
    pins.unpack()
    policy = load_policy(name, payload=0.5, latency=0.005, **{"terrain.kind": "rough"})
    task = policy.task_on(DEMO)
    episodes = [replace(fault, seconds=0.6) for fault in episodes_of(task.plain, "faults")[:3]]
    controller = policy.bind(DEMO)
    for outcome in trial.play(policy, task, episodes):
        expected = plain_loop(controller, outcome.episode, latency=0.005, payload=0.5)
        assert outcome.track[-1, :3] == pytest.approx(expected, abs=1e-4), outcome.episode.name


@pytest.mark.parametrize(
    ("name", "command", "speed", "shove", "rise", "tread"),
    [(DEMO, 1, 1, 1, 1, 0.9), ("robot-17", 0.7, 0.6, 0.4, 1 / 3, 0.6)],
)
def test_the_episodes_are_sized_as_the_manual_says(name, command, speed, shove, rise, tread):
    body = gnnpolicy.load_body(name, config=SERVOS)
    h = body.height
    v = (9.81 * h) ** 0.5
    runs, shoves, changes, faults, stairs = (
        episodes_of(body, part) for part in ("speed", "shoves", "changes", "faults", "stairs")
    )
    assert [run.command[0] / v for run in runs] == pytest.approx(speed * np.linspace(0.5, 1.5, 6))
    assert runs[0].seconds == pytest.approx(50 * h / v)
    sizes = [np.linalg.norm(episode.shove) / v for episode in shoves]
    assert sizes == pytest.approx(shove * np.repeat([0.3, 0.6, 0.9, 1.2], 4))
    assert [episode.command[0] > 0 for episode in shoves[:4]] == [False, False, True, True]
    commands = np.array([[*change.command, *change.next_command] for change in changes])
    assert commands / ([v, v, v / h] * 2) / command == pytest.approx(
        np.array(
            [
                [0.51, 0, 0, 0, 0, 0],
                [0.3, 0, 0, -0.3, 0, 0],
                [0.3, 0, 0, 0, 0, 0.25],
                [0, 0.15, 0, 0, -0.15, 0],
            ]
        )
    )
    assert [fault.latency * v / h for fault in faults] == pytest.approx([0.12, 0.24, 0, 0, 0])
    assert faults[2].load == pytest.approx(0.25 * command * body.mass)
    rises = [episode.flight.rise / h for episode in stairs]
    assert rises == pytest.approx(rise * np.array([0.15, 0.3, 0.45]))
    assert stairs[0].flight.finish == pytest.approx((7 + 6 * tread) * h)
    assert stairs[0].seconds == pytest.approx(2.5 * (7 + 6 * tread) * h / (0.3 * command * v))


@pytest.mark.parametrize("forward", ["+x", "-y"])
def test_the_heights_that_the_policy_sees_are_those_of_the_solid_stairs(forward):
    body = gnnpolicy.load_body(DEMO, config=SERVOS | {"body.forward": forward})
    flights = [episode.flight for episode in episodes_of(body, "stairs")]
    model = with_stairs(body, flights).model
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    distances = np.linspace(2.01, 13, 60) * body.height
    points = np.array([[[ahead, flight.left, 5] for ahead in distances] for flight in flights])
    points = points @ body.home.frame.T
    seen = StairGround(body, flights).under(torch.tensor(points), slice(0, 3)).numpy()
    down = np.array([0.0, 0.0, -1.0])
    for flight, lane_points, heights in zip(flights, points, seen, strict=True):
        depths = [
            mujoco.mj_ray(model, data, point, down, None, 1, -1, None) for point in lane_points
        ]
        assert heights == pytest.approx(5 - np.array(depths))
        assert np.unique((heights - body.level) / flight.rise) == pytest.approx(range(5))


def test_the_lowest_stairs_are_climbed_and_only_they_are_played_sighted():
    outcomes = {}
    for sighted in (False, True):
        policy = load_policy(sighted=sighted)
        task = policy.task_on(DEMO)
        run = replace(episodes_of(task.body, "speed")[0], seconds=0.5)
        outcomes[sighted] = trial.play(policy, task, [run, episodes_of(task.body, "stairs")[0]])
    blind_run, blind_climb = outcomes[False]
    sighted_run, sighted_climb = outcomes[True]
    assert blind_run.track == pytest.approx(sighted_run.track)
    assert blind_climb.track[100] != pytest.approx(sighted_climb.track[100])
    assert blind_climb.crossed and sighted_climb.crossed
    assert abs(blind_climb.track[-1, 3]) < 0.2


def test_a_robot_that_only_holds_its_pose_passes_what_needs_no_step(demo):
    episodes = [episodes_of(demo, "speed")[0], episodes_of(demo, "changes")[0]]
    episodes += [episodes_of(demo, "faults")[0], episodes_of(demo, "shoves")[0]]
    episodes.append(replace(episodes_of(demo, "shoves")[1], shove=(0, 5 * demo.pace, 0)))
    course = Course(demo, episodes, substeps=10, config=TaskConfig(), threads=1)
    while len(course.running):
        course.advance(np.tile(demo.scaling.neutral, (len(course.running), 1)))
    outcomes = course.outcomes()
    scores = trial.scores(demo, outcomes)
    assert scores["top_speed"] == 0 and scores["stairs_of_3"] is None
    assert [scores[key] for key in ("shoves_of_16", "changes_of_4", "faults_of_5")] == [1, 1, 0]
    assert outcomes[-1].fell and 2.5 < outcomes[-1].track[-1, 0] < 3.5
    assert outcomes[1].track[-1, 0] == pytest.approx(8, abs=11 * demo.model.opt.timestep)


def test_a_simulation_that_blows_up_has_fallen_and_the_others_go_on(demo):
    course = Course(
        demo, episodes_of(demo, "changes")[:2], substeps=10, config=TaskConfig(), threads=1
    )
    controls = np.tile(demo.scaling.neutral, (2, 1))
    controls[0] = np.nan
    course.advance(controls)
    assert [outcome.fell for outcome in course.outcomes()] == [True, False]
    assert course.running.tolist() == [1]


def test_scores_count_speed_along_the_heading_in_runs_without_a_fall(demo):
    def outcome(episode, speed, fell=False):
        """It stands until 2 s, and then walks along +y, which it faces."""
        times = np.arange(0, episode.seconds, 0.125)
        left = speed * np.maximum(times - 2, 0)
        track = np.column_stack([times, 0 * times, left, np.full_like(times, np.pi / 2)])
        return Outcome(episode, fell, False, track)

    slow, fast, *_ = episodes_of(demo, "speed")
    outcomes = [outcome(slow, 0.45 * demo.pace), outcome(fast, 0.7 * demo.pace, fell=True)]
    faults = episodes_of(demo, "faults")
    for fault, share in zip(faults, [0.69, 0.71, 1.29, 1.31, 1], strict=True):
        outcomes.append(outcome(fault, share * fault.command[0], fell=share == 1))
    scores = trial.scores(demo, outcomes)
    assert scores["top_speed"] == 0.45 and scores["faults_of_5"] == 2
    assert scores["failed"]["faults"] == [faults[0].name, "friction 0.3", "sensor noise"]


def test_a_robot_without_strength_fails_everything(monkeypatch, capsys):
    monkeypatch.setattr(walking_trial, "SECONDS", 2.5)
    weak = gnnpolicy.load_body(DEMO, config=SERVOS | {"body.servo.torque": 0.01})
    [row] = gnnpolicy.evaluate("locomotion", weak, episodes=1, config={"task.length": 2})
    keys = ["top_speed", "shoves_of_16", "changes_of_4", "faults_of_5", "stairs_of_3"]
    assert [row["trial"][key] for key in keys] == [0] * 5
    assert [len(names) for names in row["trial"]["failed"].values()] == [6, 16, 4, 5, 3]
    assert {joint["peak_torque"] for joint in row["joints"]} == {None}
    assert "shoves 0 of 16" in shown(json.loads(json.dumps(row, allow_nan=False)), capsys)


def test_the_heading_tells_of_a_fall_at_a_change_of_command(brief, capsys):
    [row] = brief(DEMO)
    row["trial"] |= {"walks": True, "follows": True}
    assert "demo.urdf follows every command." in shown(row, capsys)
    row["trial"]["changes_of_4"] = 3
    row["trial"]["failed"]["changes"] = ["a stop from speed"]
    text = shown(row, capsys)
    assert "follows steady commands, but falls at 1 of 4 changes of command." in text
    assert "changes of command 3 of 4 a stop from speed" in text


def test_the_scorecard_says_what_it_was_played_under(brief, capsys):
    [row] = brief(DEMO, {"task.terrain.kind": "rough", "task.payload": 0.5, "task.latency": 0.01})
    expected = "without the terrain, with the payload of 0.5 kg, with the latency of 10 ms."
    assert expected in shown(row, capsys)


def test_a_compiled_model_takes_all_but_the_stairs(brief, demo, capsys):
    [row] = brief(demo.model)
    assert row["trial"]["stairs_of_3"] is None and row["trial"]["shoves_of_16"] == 16
    assert "stairs not played" in shown(row, capsys)


def test_a_robot_on_a_platform_takes_the_whole_trial_on_open_ground(brief, demo):
    spec = demo.source.copy()
    [floor] = spec.worldbody.geoms
    floor.type = mujoco.mjtGeom.mjGEOM_BOX
    floor.size = [50, 50, 1]
    floor.pos[2] -= 1
    [row] = brief(spec)
    assert row["trial"]["stairs_of_3"] is not None and row["trial"]["shoves_of_16"] == 16


def test_many_bodies_take_it_only_on_request(brief, monkeypatch, caplog, capsys):
    monkeypatch.setattr(evaluation, "_MOST_AGILITY_TRIALS", 1)
    with caplog.at_level(logging.INFO, "gnnpolicy"):
        rows = brief([DEMO, DEMO])
    assert not any("top_speed" in row["trial"] for row in rows) and "--agility" in caplog.text
    assert "RMS" in shown(rows[0], capsys)
    assert all("top_speed" in row["trial"] for row in brief([DEMO, DEMO], agility=True))
    main(["eval", "locomotion", DEMO, "--task.length", "2", "--no-agility", "--json"])
    [row] = json.loads(capsys.readouterr().out)["results"]
    assert "top_speed" not in row["trial"]


def test_the_loads_on_the_joints_are_those_of_a_plain_loop(monkeypatch):
    monkeypatch.setattr(walking_trial, "SECONDS", 1.0)
    monkeypatch.setattr(walking_trial, "SETTLING", 0.4)
    policy = load_policy(reset_noise=0.0)
    # Without a top speed or damping, `qfrc_actuator` is all that a motor gives.
    spec = gnnpolicy.load_body("robot-1", config=SERVOS).source
    model = spec.compile()
    task = policy.task_on(model)
    _, joints = walking_trial.trial_and_joints(policy, task)
    controller = policy.bind(model)
    substeps = round(controller.dt / model.opt.timestep)
    torques = []
    speeds = []
    for command in walking_trial.trial_commands(task.body):
        data = mujoco.MjData(model)
        controller.reset(data)
        for _ in range(round(1.0 / controller.dt)):
            data.ctrl[:] = controller.act(data, goal=command)
            for _ in range(substeps):
                mujoco.mj_step(model, data)
                torques.append(data.qfrc_actuator.copy())
                speeds.append(data.qvel.copy())
    settling = round(0.4 / controller.dt) * substeps
    torques, speeds = np.abs([torques, speeds]).reshape(2, 6, -1, model.nv)[:, :, settling:]
    assert len(joints) == model.nu
    for joint in joints:
        dof = model.joint(joint["name"]).dofadr[0]
        rms = np.sqrt((torques[..., dof] ** 2).mean(axis=1)).max()
        assert joint["peak_torque"] == pytest.approx(torques[..., dof].max(), rel=1e-3)
        assert joint["rms_torque"] == pytest.approx(rms, rel=1e-3)
        assert joint["peak_speed"] == pytest.approx(speeds[..., dof].max(), rel=1e-3)
        assert joint["torque_limit"] == pytest.approx(model.actuator(joint["name"]).forcerange[1])
        assert joint["speed_limit"] is None


def test_the_joints_have_the_limits_of_the_settings(brief):
    [row] = brief(DEMO, {"body.servo.torque": 7.0, "body.servo.speed": 13.0}, agility=False)
    for joint in row["joints"]:
        assert (joint["torque_limit"], joint["speed_limit"]) == pytest.approx((7, 13))
        assert 0 < joint["rms_torque"] < joint["peak_torque"] < 7.01
