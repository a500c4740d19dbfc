"""An exported policy gives what `Controller` gives, from what a robot measures."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import mujoco
import numpy as np
import onnx
import pytest
import torch
from scipy.spatial.transform import Rotation
from support import DEMO, PROJECT, QUICK, case, random_policy, random_state
from torch_geometric.nn import RGCNConv
from urdf import arm, quadruped, write

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.cli.main import main
from gnnpolicy.deploy.deployed import Deployed
from gnnpolicy.training.exporting.body_file import check_replaceable, digest
from gnnpolicy.training.exporting.export import _describe
from gnnpolicy_runtime import Driver
from gnnpolicy_runtime.simulation import measure

JOINTS = {"joint_pos", "joint_vel"}
IMU = JOINTS | {"root_quat", "root_gyro"}
FULL = IMU | {"root_linvel", "root_height"}
TWISTED = """<mujoco><worldbody><body pos=".3 .2 1" euler="20 30 40"><freejoint/><geom size=".1"/>
<body pos=".2 0 0" euler="50 0 10"><geom size=".05"/><body pos="0 .2 0" euler="0 70 0">
<joint name="a" pos=".1 0 0" axis="1 2 3" ref="25"/><joint name="b" type="slide" ref=".1"/>
<joint name="c" type="ball" pos="0 .1 .1"/><geom size=".05" pos=".1 .1 0"/>
<body pos="0 0 .3"><joint name="d" axis="0 1 0"/><geom size=".05" pos=".1 0 0"/></body>
</body></body></body></worldbody>
<tendon><fixed name="t"><joint joint="a" coef="2"/><joint joint="d" coef="-1"/></fixed></tendon>
<actuator><motor tendon="t" gear="3"/><position joint="b"/><motor joint="c" gear="0 1 0"/>
<general joint="d" dyntype="filter" dynprm=".1"/></actuator></mujoco>"""


@pytest.mark.parametrize(
    ("body", "task", "sensors", "goal", "inputs"),
    [
        ("Humanoid-v5", None, "full", 0.7, FULL | {"goal", "last_ctrl"}),
        ("Walker2d-v5", None, "full", None, FULL | {"last_ctrl"}),
        ("snake-3", None, "onboard", None, IMU | {"last_ctrl"}),
        (quadruped(), "run", "onboard", None, IMU | {"last_ctrl"}),
        (quadruped(), "walk", "full", (0.3, -0.1, 0.5), FULL | {"goal", "last_ctrl"}),
        (arm(), None, "full", (0.2, 0.1, 0.3), JOINTS | {"goal", "last_ctrl"}),
        (
            mujoco.MjSpec.from_string(TWISTED),
            None,
            "full",
            -2.0,
            FULL | {"goal", "last_ctrl", "actuator_act"},
        ),
        *((case(number), None, "full", None, None) for number in range(1, 10)),
    ],
    ids=range(16),
)
def test_the_function_that_is_exported_equals_the_controller(body, task, sensors, goal, inputs):
    if "<link" in str(body):
        body = write(body)
    policy = random_policy(config={"sensors": sensors})
    controller = policy.bind(body, task=task)
    chosen = controller._task
    deployed = Deployed(policy.actor, chosen, policy.config)
    about = _describe(deployed, chosen)
    assert inputs is None or deployed.inputs.keys() == inputs | {"state"}
    for seed in range(3):
        data = random_state(chosen.body, seed)
        data.act[:] += 0.3
        data.ctrl[[action.ctrl for action in chosen.body.actions]] += 0.1
        measured = deployed.inputs | measure(controller.model, data, about)
        measured |= {"last_ctrl": data.ctrl} | ({} if goal is None else {"goal": goal})
        given = [torch.tensor(np.ravel(measured[name])).float() for name in deployed.inputs]
        controller.reset()
        expected = controller.act(data, goal=goal)
        assert controller.status in ([], ["command"])
        assert deployed(*given)[0].detach().numpy() == pytest.approx(expected, abs=1e-4)


def test_the_file_matches_the_controller_on_each_step_and_runs_without_torch():
    original = write(quadruped(), "my robot é.urdf")
    policy = random_policy(config={"sensors": "onboard"}, memory=8, rounds=1)
    file = gnnpolicy.export(policy, original, out="my robot é.onnx", task="walk")
    onnx.checker.check_model(file)
    assert str(Path(gnnpolicy.__file__).parent).encode() not in file.read_bytes()
    driver, controller = Driver(file), policy.bind(original, task="walk")
    model, about, goal = controller.model, driver.about, (0.4, 0.0, -0.5)
    assert driver.inputs.keys() == IMU | {"goal", "last_ctrl", "state"}
    assert (about["dt"], about["control_rate"]) == (controller.dt, 1 / controller.dt)
    assert about["joints"] == [model.joint(i).name for i in range(1, model.njnt)]
    assert about["actuators"] == [model.actuator(i).name for i in range(model.nu)]
    data = mujoco.MjData(model)
    controller.reset(data)
    for _ in range(100):
        ctrl = driver.act(measure(model, data, about) | {"goal": goal})
        assert ctrl == pytest.approx(controller.act(data, goal=goal), abs=1e-4)
        data.ctrl[:] = ctrl
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))

    Path(original).unlink()
    words = ["-m", "gnnpolicy_runtime", file.resolve(), *map(str, goal), "--seconds", "0.5"]
    command = [sys.executable, "-X", "importtime", *words]
    done = subprocess.run(command, cwd=PROJECT / "runtime", capture_output=True, text=True)
    assert "the root is at" in done.stdout
    assert not {"torch", "gnnpolicy"} & set(done.stderr.split())


def test_the_command_exports_a_published_network_and_leaves_the_robots_file(capsys):
    robot = shutil.copy(case(3), "robot.xml")
    run = gnnpolicy.train(robot, steps=1, preset="nervenet", config=QUICK)
    assert main(["export", str(run.path), "--out", "robot.onnx"]) == 0
    said = " ".join(capsys.readouterr().err.split())
    assert "robot.body.mjz" in said and "drives robot.xml" in said
    assert Path(robot).read_text() == case(3).read_text()
    driver, controller = Driver("robot.onnx"), run.policy.bind()
    data = random_state(controller._task.body)
    ctrl = driver.act(measure(controller.model, data, driver.about))
    assert ctrl == pytest.approx(controller.act(data), abs=1e-4)


def test_what_cannot_be_exported_is_refused(small_run, monkeypatch):
    with pytest.raises(Error, match=r"End the file's name in \.onnx"):
        gnnpolicy.export(small_run, out="policy.pt")
    with pytest.raises(Error, match="drives no robot"):
        gnnpolicy.export(gnnpolicy.train("CartPole-v1", steps=1, config=QUICK), out="a.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(Error, match=r"pip install .gnnpolicy\[onnx\]"):
        gnnpolicy.export(small_run, out="a.onnx")
    assert not list(Path().glob("a.*"))


def test_a_layer_that_cannot_be_exported_gets_the_refusal_alone(capfd):
    run = gnnpolicy.train("snake-2", steps=1, layer=lambda w: RGCNConv(w, w, 3), config=QUICK)
    capfd.readouterr()
    with pytest.raises(Error, match="cannot write this network as ONNX"):
        gnnpolicy.export(run, out="a.onnx")
    assert capfd.readouterr() == ("", "") and not list(Path().glob("a.*"))


def test_a_policy_of_several_bodies_needs_one_to_be_named():
    with pytest.raises(Error, match=r"trained on robot-0.*Name that robot"):
        gnnpolicy.export("locomotion", out="a.onnx")


@pytest.mark.parametrize(
    ("body", "config", "message"),
    [
        (None, {"body.servo.kp": 25}, "name the file as well"),
        (DEMO, {"task.payload": 1}, "no effect on an export"),
        (DEMO, {"learner.lr": 0.1}, "no effect on an export"),
    ],
)
def test_a_setting_that_the_export_would_ignore_is_refused(small_run, body, config, message):
    with pytest.raises(Error, match=message):
        gnnpolicy.export(small_run, body, out="a.onnx", config=config)


def test_body_settings_reach_the_export_and_only_its_own_body_file_is_replaced():
    def export_with(kp):
        config = {"body": {"servo": {"kp": kp}, "dt": 0.01}}
        return Driver(gnnpolicy.export("locomotion", DEMO, out="a.onnx", config=config))

    def assert_refused_and_kept():
        before = {file: file.read_bytes() for file in Path().iterdir()}
        with pytest.raises(Error, match=r"would replace a\.body\.mjz"):
            export_with(30)
        assert {file: file.read_bytes() for file in Path().iterdir()} == before

    body_file = Path("a.body.mjz")
    body_file.write_text("the user's own")
    assert_refused_and_kept()
    Path("a.onnx").write_text("not a model")
    assert_refused_and_kept()
    body_file.unlink()
    for kp in (20, 25):
        about = export_with(kp).about
        assert about["servos"]["kp"] == [kp] * 12 and about["dt"] == 0.01
        assert mujoco.MjSpec.from_file(str(body_file)).compile().actuator_gainprm[0, 0] == kp
    with zipfile.ZipFile(body_file, "a") as archive:
        archive.writestr("notes.txt", "an edit")
    assert_refused_and_kept()


def test_a_body_file_is_replaced_by_the_same_body_without_its_onnx_file():
    for name, year in (("old.mjz", 2000), ("new.mjz", 2020)):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr(zipfile.ZipInfo("model.xml", (year, 1, 1, 0, 0, 0)), "<mujoco/>")
    assert Path("old.mjz").read_bytes() != Path("new.mjz").read_bytes()
    check_replaceable(Path("old.mjz"), digest(Path("new.mjz")), Path("missing.onnx"))


CART = """<mujoco><worldbody><body pos="0 0 .1"><freejoint/><geom type="box" size=".2 .1 .02"/>
<body pos=".2 0 0"><joint name="wheel" axis="0 1 0"/><geom size=".1"/></body>
<body pos="0 0 .1"><joint name="turret"/><geom size=".03"/></body>
<body pos="-.2 0 0"><joint name="belt" axis="0 1 0"/><geom size=".1"/></body></body></worldbody>
<tendon><fixed name="belt"><joint joint="belt" coef=".3"/></fixed></tendon>
<actuator><motor joint="wheel"/><position joint="turret"/><motor tendon="belt"/></actuator>
</mujoco>"""


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    policy = random_policy(config={"sensors": "onboard"}, rounds=1)
    out = tmp_path_factory.mktemp("cart") / "cart.onnx"
    return gnnpolicy.export(policy, mujoco.MjSpec.from_string(CART), out=out, task="walk")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gyro": [0, 0, 0]}, "no input 'gyro'.*root_gyro"),
        ({"goal": 0.4}, "goal takes 3 numbers, and got 1"),
        ({"root_gyro": None}, "needs a reading of root_gyro"),
    ],
)
def test_the_driver_refuses_an_unknown_name_a_wrong_size_and_a_missing_sensor(
    cart, change, message
):
    driver = Driver(cart)
    readings = driver.about["home"]
    driver.act(readings)
    with pytest.raises(ValueError, match=message):
        driver.act({name: x for name, x in (readings | change).items() if x is not None})


def test_the_driver_takes_a_quaternion_with_w_last_and_shows_a_wrong_order(cart):
    driver = Driver(cart)
    nose_up = Rotation.from_euler("y", -0.3).as_quat()
    driver.update({"root_quat_xyzw": nose_up})
    assert driver.up() == pytest.approx([np.sin(0.3), 0, np.cos(0.3)], abs=1e-6)
    driver.update({"root_quat": nose_up})
    assert driver.up()[0] < 0


def test_a_million_turns_of_a_wheel_change_no_control(cart):
    controls = []
    for turns in (0, 1e6):
        driver = Driver(cart)
        angles = [0.3 + 2 * np.pi * turns, 0, 0]
        controls.append(driver.act(driver.about["home"] | {"joint_pos": angles}))
    assert driver.about["wheels"] == [0]
    assert controls[1] == pytest.approx(controls[0], abs=1e-5)
