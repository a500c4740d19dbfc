"""`replay` finds what was planted in a recording from MuJoCo, and refuses an unusable one."""

import json
from pathlib import Path

import numpy as np
import pytest
from recordings import TRUTH, body_of, names_of, simulate, write
from support import DEMO, QUICK, case, mujoco_batch, simulator

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.cli.main import main
from gnnpolicy.identification import findings
from gnnpolicy.identification.rig import Rig
from gnnpolicy.identification.sensors import reconcile
from gnnpolicy.identification.trace import open_recording, trace_of
from gnnpolicy.identification.wiring import Wiring
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy_runtime.wiring import Wiring as DriverWiring

ARM = """<mujoco><compiler angle="radian"/><worldbody><body pos="0 0 1">
  <joint name="shoulder" axis="0 1 0" range="-2 2"/>
  <geom type="capsule" fromto="0 0 0 .2 0 -.1" size=".02"/>
  <body pos=".2 0 -.1"><joint name="elbow" axis="0 1 0" range="-2 2"/>
    <geom type="capsule" fromto="0 0 0 .1 0 -.15" size=".02"/>
    <body pos=".1 0 -.15"><joint name="wrist" axis="1 0 0" range="-2 2"/><geom size=".02"/></body>
  </body></body></worldbody>
  <actuator><position joint="shoulder" kp="12"/><position joint="elbow" kp="12"/>
  <position joint="wrist" kp="12"/></actuator></mujoco>"""


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    file = tmp_path_factory.mktemp("arm") / "arm.xml"
    file.write_text(ARM)
    return str(file)


def replay_arm(arm, columns, **keywords):
    """An arm has no IMU."""
    columns = {name: values for name, values in columns.items() if not name.startswith("root")}
    return gnnpolicy.replay(write(columns, source=arm), body_of(arm), **keywords)


def named(result):
    return [(fault["kind"], *fault["joints"], fault["side"]) for fault in result["faults"]]


def opened(file):
    recording = open_recording(file)
    rig = Rig(body_of(), recording.about)
    return rig, trace_of(recording, rig, [])


def test_a_sound_robot_with_a_damaged_recording_gets_its_motors_and_trains_with_them(capsys):
    columns = simulate()
    columns["joint_pos"][::17, 3] = np.nan
    columns["joint_vel"][40] = np.inf
    columns["root_quat"][:4] = 0
    columns["joint_pos"][60, 5] += 2.6
    columns["ctrl"][90] = np.nan
    file = write(columns)
    file.write_bytes(file.read_bytes()[:-50])
    assert (
        main(["replay", "run.csv", DEMO, "--out", "fit.toml", "--plot", "run.svg", "--json"]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert not result["faults"] and not result["doubt"] and result["driver"] is None
    assert result["on_floor"] > 0.8 and len(result["notes"]) == 2
    fit = result["fit"]
    assert fit["latency"] == pytest.approx(TRUTH["latency"], abs=0.003)
    assert fit["strength"] == pytest.approx(TRUTH["strength"], rel=0.1)
    errors = [[joint["file_error"], joint["fitted_error"]] for joint in result["joints"]]
    assert np.mean(errors, axis=0) @ [1, -2] > 0
    assert "hind_right_knee" in Path("run.svg").read_text()

    settings = gnnpolicy.config.settings.read("fit.toml")
    run = gnnpolicy.train(DEMO, steps=1, out="run", config=QUICK | settings)
    assert run.config.task.latency == pytest.approx(fit["latency"], abs=1e-4)
    model = mujoco_batch(simulator(DEMO, config="fit.toml")).get_model(0)
    in_file = gnnpolicy.load_body(DEMO).model
    ratios = model.actuator_gainprm[:, 0] / in_file.actuator_gainprm[:, 0]
    assert ratios == pytest.approx(fit["strength"], abs=1e-3)
    assert model.dof_frictionloss[6:] == pytest.approx(fit["motors"][0]["friction"], abs=1e-3)


def test_a_wrong_zero_is_named_on_the_floor():
    name = names_of(body_of())[11]
    result = gnnpolicy.replay(write(simulate(zeros={11: 0.3}, seconds=1.2)), body_of())
    assert named(result) == [("zero", name, "both")]
    assert result["driver"]["zeros"] == {name: pytest.approx(0.3, abs=0.08)}


def test_a_swap_that_is_the_same_in_command_and_encoder_is_named():
    names = names_of(body_of())
    result = gnnpolicy.replay(write(simulate(hanging=True, swap=(1, 4), seconds=1.2)), body_of())
    assert named(result) == [("swap", names[1], names[4], "both")]


def test_an_imu_on_its_side_is_named():
    result = gnnpolicy.replay(write(simulate(imu=(90, 0, 0), seconds=0.7)), body_of())
    assert named(result) == [("imu", "both")]
    assert result["faults"][0]["amount"] == pytest.approx([np.pi / 2, 0, 0], abs=0.1)


def test_on_a_stand_it_fits_the_rotors_and_says_what_it_cannot_tell():
    result = gnnpolicy.replay(write(simulate(hanging=True, seconds=1.2)), body_of())
    assert not result["faults"] and result["on_floor"] < 0.1
    for name in ("friction", "damping", "inertia"):
        assert result["fit"]["motors"][0][name] == pytest.approx(TRUTH[name], rel=0.35)
    # An IMU that lies level and still reads the same, whichever way it faces.
    assert "+90 degrees about z" in result["untested"]["imu"]
    assert "+90 degrees about x" not in result["untested"]["imu"]


def test_a_joint_that_gravity_and_its_neighbours_do_not_load_is_untested(arm, capsys):
    file = write(simulate(arm, reverse=(1, 2)), source=arm)
    assert main(["replay", str(file), arm]) == 0
    printed = capsys.readouterr().out
    assert "Fault: elbow is reversed" in printed and "signs={'elbow': -1}" in printed
    assert "cannot rule out:\n  a reversed sign of wrist\n" in printed


def test_a_robot_that_never_moved_still_shows_a_reading_that_is_only_possible_reversed():
    columns = {name: values[[0] * 30] for name, values in simulate().items()}
    columns["time"] = 0.02 * np.arange(30)[:, None]
    columns["kp"] = np.zeros((30, 12))
    columns["joint_pos"][:, 2] *= -1
    result = gnnpolicy.replay(write(columns), body_of())
    assert named(result) == [("sign", "front_left_knee", "both")]
    assert "hardly move" in result["doubt"]


@pytest.mark.parametrize(
    ("side", "changed"), [("encoder", ["joint_pos", "joint_vel"]), ("command", ["ctrl"])]
)
def test_a_swap_in_the_readings_or_the_commands_alone_is_told_apart(arm, side, changed):
    columns = simulate(arm)
    for name in changed:
        columns[name] = columns[name][:, [1, 0, 2]]
    result = replay_arm(arm, columns)
    assert named(result) == [("swap", "shoulder", "elbow", side)] and result["driver"] is None


def test_a_recording_that_nothing_explains_writes_no_settings(arm):
    columns = simulate(arm)
    columns["ctrl"] = np.random.default_rng(0).normal(0, 0.3, columns["ctrl"].shape)
    result = replay_arm(arm, columns, out="fit.toml")
    assert "trust none of it" in result["doubt"] and not Path("fit.toml").exists()


@pytest.mark.parametrize(
    ("name", "change", "kind"),
    [
        ("root_quat", lambda quat: np.roll(quat, -1, axis=1), "quaternion"),
        ("root_gyro", np.degrees, "gyro"),
        ("joint_vel", lambda speed: speed * np.r_[-1, np.ones(11)], "speed"),
    ],
)
def test_sensors_that_contradict_each_other_are_named_and_mended(name, change, kind):
    columns = simulate()
    _, sound = opened(write(columns))
    trace, [finding] = reconcile(*opened(write(columns | {name: change(columns[name])})))
    assert finding.kind == kind and np.allclose(trace.quat, sound.quat)
    assert np.abs(trace.gyro - sound.gyro).mean() < 0.3 * np.abs(sound.gyro).mean()
    assert np.abs(trace.speed - sound.speed).mean() < 0.1 * np.abs(sound.speed).mean()


def test_the_remedy_builds_on_the_wiring_that_the_recording_was_made_with():
    rig, _ = opened(write(simulate()))
    names = rig.names
    about = {"joints": names, "actuators": names, "servos": {"joint": names}}
    about["home"] = {"joint_pos": rig.home}
    used = {"joints": names[::-1], "signs": {names[0]: -1}, "zeros": {names[0]: 0.5, names[2]: 1}}
    found = Wiring.sound(12).reordered({0: 1, 1: 2, 2: 0}).reversed({2: 0}).shifted({2: 0.2})
    encoders = np.random.default_rng(0).normal(size=12)
    recorded = DriverWiring(about, **used).to_file("joint_pos", encoders)
    mended = DriverWiring(about, **findings.driver_arguments(rig, found, used))
    true = [recorded[1], recorded[2], 0.2 - recorded[0], *recorded[3:]]
    assert mended.to_file("joint_pos", encoders) == pytest.approx(true)


def test_an_imu_beyond_a_joint_gives_the_roots_motion():
    body = body_of()
    imu = {"link": body.model.body(body.model.jnt_bodyid[1]).name, "quat": [0, 0, 0, 1]}
    rig = Rig(body, open_recording(write(simulate(), about={"imu": imu})).about)
    # The root is level and still, while the first joint is 0.4 rad about x and turns at 2 rad/s.
    first = np.eye(12)[:1]
    quat = [[0, 0, -np.sin(0.2), np.cos(0.2)]]
    attitude, spin = rig.root_motion(
        np.array(quat), np.array([[-2.0, 0, 0]]), 0.4 * first, 2 * first
    )
    assert attitude.magnitude() == pytest.approx(0, abs=1e-6) and np.allclose(spin, 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda columns: {name: values[:0] for name, values in columns.items()}, "0 steps"),
        (lambda columns: {name: values[:10] for name, values in columns.items()}, "has only"),
        (lambda columns: columns | {"joint_pos": columns["joint_pos"] * np.nan}, "0 have finite"),
        (
            lambda columns: columns | {"joint_pos": columns["joint_pos"][[0] * 150]},
            "has only 0.00 s",
        ),
        (lambda columns: columns | {"joint_vel": columns["joint_vel"][:, :5]}, "5 columns of"),
        (lambda columns: columns | {"time": columns["time"] % 1}, "not rise at line 53"),
        (lambda columns: columns | {"time": columns["time"] * 1000}, "time in seconds"),
    ],
)
def test_a_recording_without_usable_steps_is_refused(change, words):
    with pytest.raises(Error, match=words):
        gnnpolicy.replay(write(change(simulate())), body_of())


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({"about": {"joints": 3}}, "does not name its joints"),
        ({"about": {"servos": {"joint": ["nowhere"]}}}, "damaged `servos`"),
        ({"about": {"imu": {"link": "trunk", "quat": [0] * 4}}}, "damaged `imu`"),
        ({"about": {"imu": {"link": "nowhere", "quat": [1] * 4}}}, "link 'nowhere'"),
        ({"wiring": {"signs": {"knee": "minus"}}}, "damaged `wiring`"),
    ],
)
def test_a_damaged_header_is_refused(header, words):
    with pytest.raises(Error, match=words):
        gnnpolicy.replay(write(simulate(), **header), body_of())


def test_wrong_files_are_refused_and_kept():
    file = write(simulate())
    Path("empty.csv").touch()
    Path("mine.toml").write_text("seed = 1")
    for arguments, keywords, words in [
        (["empty.csv"], {}, "is not a recording"),
        (["absent.csv"], {}, "Cannot read"),
        ([file], {}, "name the robot's file"),
        ([file, case(11)], {}, "has the joints front_left_roll"),
        ([file, DEMO], {"out": "mine.toml"}, "no replay wrote it"),
        ([file, DEMO], {"config": {"task.latency": 0.1}}, "task.latency"),
    ]:
        with pytest.raises(Error, match=words):
            gnnpolicy.replay(*arguments, **keywords)
    assert Path("mine.toml").read_text() == "seed = 1"


def test_real_motors_change_the_physics_but_not_what_a_policy_or_an_export_is_told():
    motors = {"strength": 0.5, "friction": {"*knee": 0.3}, "damping": 0.2, "inertia": 0.05}
    config = {"body.servo.motors": True, "task.motors": motors, "task.random.mass": 0.1}
    world = simulator(DEMO, config=config)
    model = mujoco_batch(world).get_model(1)
    told = joint_servos(world.state.robot_tasks[0].body)
    servos = joint_servos(body_of())
    assert np.array_equal(told.kp, servos.kp) and np.array_equal(told.kd, servos.kd)
    assert model.actuator_gainprm[:, 0] == pytest.approx(0.5 * servos.kp[1:])
    assert model.jnt_actfrcrange[1:, 1] == pytest.approx(0.5 * servos.torque[1:])
    whole_damping = model.dof_damping[6:] - model.actuator_biasprm[:, 2]
    assert whole_damping == pytest.approx(0.5 * (servos.kd - servos.damping)[1:] + 0.2)
    assert model.dof_frictionloss[8::3] == pytest.approx(0.3)
    assert np.array_equal(model.dof_frictionloss[6::3], body_of().model.dof_frictionloss[6::3])
    assert model.dof_armature[6:] == pytest.approx(0.05)
