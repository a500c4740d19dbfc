"""Training steps a cheaper copy of a model, if that moves alike. Scores use the original."""

import json
import logging
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support import QUICK, from_xml, task_for

import gnnpolicy
from gnnpolicy.sim import sensors
from gnnpolicy.sim.batch import RobotBatch
from gnnpolicy.sim.cheap import choice
from gnnpolicy.sim.cheap.choice import Chooser
from gnnpolicy.sim.cheap.motion import Motion
from gnnpolicy.sim.cheap.primitives import matching_primitives
from gnnpolicy.sim.cheap.shortcuts import Shortcuts
from gnnpolicy.sim.profiler import without_profiler
from gnnpolicy.training.cheap_physics import with_shortcuts

RK4 = mujoco.mjtIntegrator.mjINT_RK4
IMPLICITFAST = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
DT = 0.02


def arm_xml(option='timestep="0.001"', joint="", geom="", world="", rest=""):
    """A driven pendulum, with a light finger on a joint of its own."""
    return f"""
    <mujoco><option {option}/><worldbody>{world}
      <body pos="0 0 1"><joint name="arm" axis="0 1 0" damping="0.5"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.5" size="0.04" {geom}/>
        <body pos="0 0 -0.5"><joint name="finger" axis="0 1 0" damping="1e-5" {joint}/>
          <geom size="0.01" pos="0 0 -0.02"/><site name="tip"/>
        </body>
      </body></worldbody>
      <actuator><motor joint="arm" gear="5" ctrlrange="-1 1"/></actuator>{rest}
    </mujoco>"""


def chosen(xml, is_read_by_user=False):
    return Chooser(is_read_by_user).choose(from_xml(xml), DT)


def mesh_asset(vertices):
    return f'<asset><mesh name="shape" vertex="{" ".join(map(str, vertices.ravel()))}"/></asset>'


def arm_with_mesh(vertices):
    geom = '<geom name="shape" type="mesh" mesh="shape" pos="0.1 0 -0.2" euler="10 20 30"/>'
    xml = arm_xml(rest=mesh_asset(vertices), world='<geom name="probe" size="0.01" pos="1 1 1"/>')
    return xml.replace('<body pos="0 0 -0.5">', geom + '<body pos="0 0 -0.5">')


def hull(kind):
    """Return points on a shape, turned and moved away from its frame's origin."""
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    latitudes = np.linspace(-1.55, 1.55, 20)
    ball = 0.05 * np.vstack([ring * np.cos(angle) + [0, 0, np.sin(angle)] for angle in latitudes])
    shift = np.array([0, 0, 0.15])
    points = {
        "box": np.array(np.meshgrid([-0.05, 0.05], [-0.1, 0.1], [-0.2, 0.2])).reshape(3, -1).T,
        "sphere": ball,
        "capsule": np.vstack([ball + shift, ball - shift]),
        "cylinder": np.vstack([0.2 * ring + shift / 3, 0.2 * ring - shift / 3]),
        "cone": np.vstack([0.1 * ring, shift]),
    }[kind]
    return Rotation.from_rotvec([0.3, 0.5, 0.7]).apply(points) + np.array([0.02, 0.03, 0.04])


@pytest.fixture
def stepped(monkeypatch):
    """The integrator, timestep and number of physics steps of each control step."""
    seen = set()
    step = RobotBatch.step

    def noting(batch, substeps, *arguments, **keywords):
        option = batch.bodies[0].model.opt
        seen.add((option.integrator, round(option.timestep, 9), substeps))
        return step(batch, substeps, *arguments, **keywords)

    monkeypatch.setattr(RobotBatch, "step", noting)
    return seen


def test_the_error_of_a_falling_mass_is_that_of_eulers_method():
    body = from_xml("""<mujoco><option integrator="RK4" timestep="0.01"/><worldbody><body>
      <joint name="drop" type="slide"/><geom size="1"/></body></worldbody>
      <actuator><motor joint="drop" gear="1e-6" ctrlrange="-1 1"/></actuator></mujoco>""")
    model = Shortcuts(implicitfast=True).model_of(body, DT)
    difference = Motion(body, DT, 2).compare(model, 2)
    # In 0.1 s it falls g h t / 2 too far. The four stretches fall 1, 3, 5 and 7 times g t² / 2.
    assert difference.error == pytest.approx(0.1 / np.sqrt(np.mean([1, 9, 25, 49])), rel=1e-3)
    assert difference.energy == pytest.approx(0, abs=1e-6)


def test_a_fine_timestep_is_lengthened_and_the_control_period_stays():
    task = task_for(from_xml(arm_xml()), config={"body.dt": DT})
    shortcuts = Chooser(False).choose(task.body, DT)
    cheap = with_shortcuts(task, shortcuts)
    assert cheap.substeps < task.substeps == 20
    assert cheap.substeps * cheap.body.model.opt.timestep == pytest.approx(DT) == cheap.dt
    assert task.body.model.opt.timestep == 0.001


def test_a_timestep_at_which_a_light_joint_is_unstable_is_not_taken():
    body = from_xml(arm_xml(joint='stiffness="1"'))
    stable_below = 2 * np.sqrt(body.model.dof_M0[1] / 1.0)
    assert 0.001 < stable_below < choice.LONGEST_TIMESTEP
    assert Chooser(False).choose(body, DT).model_of(body, DT).opt.timestep < stable_below


def test_rk4_stays_where_only_it_is_stable():
    # Its limit is 2.8 radians of the spring's swing in a step, and Euler's 2.
    option = 'integrator="RK4" timestep="0.0025"'
    body = from_xml(arm_xml(option, joint='stiffness="1.7"'))
    swing = np.sqrt(1.7 / body.model.dof_M0[1])
    assert 2 < 0.0025 * swing < 2.8
    model = Chooser(False).choose(body, DT).model_of(body, DT)
    assert model.opt.integrator == RK4 or model.opt.timestep * swing < 2


def test_a_stiff_contact_is_not_softened():
    assert DT / chosen(arm_xml(geom='solref="0.005 1"')).substeps <= 0.0025


def test_a_scene_with_a_loose_object_keeps_its_physics():
    assert not chosen(arm_xml(world='<body pos="2 0 1"><freejoint/><geom size="0.1"/></body>'))


def test_bodies_beyond_the_work_keep_their_physics(monkeypatch):
    monkeypatch.setattr(choice, "WORK", 10_000)
    chooser = Chooser(False)
    body = from_xml(arm_xml())
    assert [bool(chooser.choose(body, DT)) for _ in range(3)] == [True, False, False]
    assert chooser.unchecked == 2


@pytest.mark.parametrize("kind", ["box", "sphere", "capsule", "cylinder"])
def test_a_primitive_lies_where_its_mesh_did(kind):
    body = from_xml(arm_with_mesh(hull(kind)))
    cheap = Shortcuts(primitives=True).model_of(body, DT)
    shape = cheap.geom("shape").id
    probe = cheap.geom("probe").id
    assert mujoco.mjtGeom(cheap.geom_type[shape]).name == f"mjGEOM_{kind.upper()}"
    # The twin that reads contacts is compiled afresh, and must have the primitive too.
    twin = sensors.instrumented(replace(body, model=cheap), True).model
    datas = {model: mujoco.MjData(model) for model in (body.model, cheap, twin)}
    for direction in Rotation.random(20, rng=0).apply([1, 0, 0]):
        distances = []
        for model, data in datas.items():
            mujoco.mj_kinematics(model, data)
            data.geom_xpos[probe] = direction + np.array([0, 0, 0.8])
            distances.append(mujoco.mj_geomDistance(model, data, shape, probe, 5, None))
        assert np.ptp(distances) < 0.002


def test_a_mesh_that_no_primitive_matches_stays():
    assert not matching_primitives(from_xml(arm_with_mesh(hull("cone"))))


def test_meshes_and_sensors_stay_for_the_users_code():
    sensor = '<sensor><jointpos joint="arm"/></sensor></mujoco>'
    xml = arm_with_mesh(hull("box")).replace("</mujoco>", sensor)
    shortcuts = chosen(xml)
    assert shortcuts.primitives and shortcuts.no_sensors
    assert chosen(xml, True) == replace(shortcuts, primitives=False, no_sensors=False)


def test_contacts_are_read_though_the_robots_sensors_are_off():
    body = gnnpolicy.load_body("centipede-4")
    forces = []
    for model in (body.model, Shortcuts(no_sensors=True).model_of(body, 0.05)):
        batch = RobotBatch(replace(body, model=model), 1, force_sensor=True)
        batch.put_home(np.arange(1))
        batch.step(100, leave_stale=True)
        forces.append(batch.array("cfrc_ext").copy())
    assert forces[0].any() and np.array_equal(*forces)


def test_a_users_term_reads_its_sensor_in_the_copy():
    readings = []

    def angle(state):
        readings.append(np.array([state.sensordata[:, 0], state.qpos[:, 0]]))
        return state.sensordata[:, 0]

    spec = mujoco.MjSpec.from_string(arm_xml(rest='<sensor><jointpos joint="arm"/></sensor>'))
    run = gnnpolicy.train(spec, rewards=angle, steps=1, out="run", config=QUICK)
    assert run.policy.bodies[0].shortcuts.substeps
    assert readings[-1].all() and np.array_equal(*readings[-1])


def test_training_steps_the_copy_and_scores_the_original(stepped, caplog):
    with caplog.at_level(logging.INFO, "gnnpolicy"):
        run = gnnpolicy.train("Hopper-v5", steps=1, out="run", config=QUICK)
    assert stepped == {(RK4.value, 0.004, 2)}
    assert "with a timestep of 0.004 s." in caplog.text
    [entry] = json.loads((run.path / "run.json").read_text())["bodies"]
    assert entry["shortcuts"]["substeps"] == 2
    stepped.clear()
    gnnpolicy.evaluate("run", episodes=1)
    assert stepped == {(RK4.value, 0.002, 4)}
    assert run.policy.bind().model.opt.integrator == RK4


def test_rk4_is_replaced_only_where_the_timestep_cannot_be_longer(stepped):
    gnnpolicy.train("Ant-v5", steps=1, out="run", config=QUICK)
    assert stepped == {(IMPLICITFAST.value, 0.01, 5)}


def test_the_setting_turns_it_off(stepped):
    config = QUICK | {"learner.cheap_physics": False}
    gnnpolicy.train("Hopper-v5", steps=1, out="run", config=config)
    assert stepped == {(RK4.value, 0.002, 4)}


def test_a_resumed_run_takes_the_recorded_shortcuts_without_a_check(monkeypatch):
    whole = gnnpolicy.train("Ant-v5", steps=128, out="whole", config=QUICK)
    gnnpolicy.train("Ant-v5", steps=128, out="parts", config=QUICK, callback=lambda *_: False)
    monkeypatch.delattr(Chooser, "choose")
    parts = gnnpolicy.train(out="parts", resume=True)
    weights = [run.policy.actor.state_dict() for run in (whole, parts)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("bonus", [0.0, 10.0])
def test_a_policy_that_scores_only_in_the_copy_is_warned_of(bonus, monkeypatch, caplog):
    def in_the_copy(state):
        return np.full(state.sims, bonus * (state.body.model.opt.timestep > 0.002))

    monkeypatch.setattr("gnnpolicy.training.cheap_physics._COMPARED_FROM", 0)
    config = QUICK | {"task.length": 5}
    run = gnnpolicy.train("Hopper-v5", rewards=in_the_copy, steps=1, out="run", config=config)
    gap = run.metrics[-1]["final/copy"] - run.metrics[-1]["final/original"]
    assert gap == pytest.approx(5 * bonus, abs=0.1)
    assert ("--learner.cheap_physics false." in caplog.text.partition("Train on")[2]) == bool(bonus)


def test_the_profiler_comes_back_and_a_users_callback_stays():
    model = mujoco.MjModel.from_xml_string(arm_xml())
    data = mujoco.MjData(model)
    with without_profiler():
        mujoco.mj_step(model, data)
    assert data.timer[0].duration == 0
    mujoco.mj_step(model, data)
    assert data.timer[0].duration > 0
    calls = []
    mujoco.set_mjcb_control(lambda *_: calls.append(1))
    try:
        with without_profiler():
            mujoco.mj_step(model, data)
    finally:
        mujoco.set_mjcb_control(None)
    assert calls
