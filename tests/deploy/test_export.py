"""An exported policy gives what `Controller` gives, from what a robot measures."""

import shutil
import subprocess
import sys
from pathlib import Path

import drive
import mujoco
import numpy as np
import onnx
import pytest
import torch
from support import QUICK, case, random_policy, random_state
from urdf import arm, quadruped, write

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.cli.main import main
from gnnpolicy.deploy.deployed import Deployed
from gnnpolicy.training.export import _describe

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
    assert inputs is None or deployed.inputs.keys() == inputs
    for seed in range(3):
        data = random_state(chosen.body, seed)
        data.act[:] += 0.3
        data.ctrl[[action.ctrl for action in chosen.body.actions]] += 0.1
        measured = about["home"] | drive.measure(controller.model, data, about)
        measured |= {"last_ctrl": data.ctrl} | ({} if goal is None else {"goal": goal})
        given = [torch.tensor(np.ravel(measured[name])).float() for name in deployed.inputs]
        expected = controller.act(data, goal=goal)
        assert deployed(*given)[0].detach().numpy() == pytest.approx(expected, abs=1e-4)


def test_the_file_matches_the_controller_on_each_step_and_runs_without_torch():
    original = write(quadruped(), "my robot é.urdf")
    policy = random_policy(config={"sensors": "onboard"}, memory=8, rounds=1)
    file = gnnpolicy.export(policy, original, out="my robot é.onnx", task="walk")
    onnx.checker.check_model(file)
    assert str(Path(gnnpolicy.__file__).parent).encode() not in file.read_bytes()
    driver, controller = drive.Driver(file), policy.bind(original, task="walk")
    model, about, goal = controller.model, driver.about, (0.4, 0.0, -0.5)
    assert driver.inputs.keys() == IMU | {"goal", "last_ctrl", "state"}
    assert (about["dt"], about["control_rate"]) == (controller.dt, 1 / controller.dt)
    assert about["joints"] == [model.joint(i).name for i in range(1, model.njnt)]
    assert about["actuators"] == [model.actuator(i).name for i in range(model.nu)]
    data = mujoco.MjData(model)
    controller.reset(data)
    for _ in range(100):
        ctrl = driver.act(drive.measure(model, data, about) | {"goal": goal})
        assert ctrl == pytest.approx(controller.act(data, goal=goal), abs=1e-4)
        data.ctrl[:] = ctrl
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))

    Path(original).unlink()
    command = [sys.executable, "-X", "importtime", drive.__file__, file, *map(str, goal)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "the root is at" in done.stdout
    assert not {"torch", "gnnpolicy"} & set(done.stderr.split())


def test_the_command_exports_a_published_network_and_leaves_the_robots_file(capsys):
    robot = shutil.copy(case(3), "robot.xml")
    run = gnnpolicy.train(robot, steps=1, preset="nervenet", config=QUICK)
    assert main(["export", str(run.path), "--out", "robot.onnx"]) == 0
    assert "robot.body.mjz" in capsys.readouterr().err
    assert Path(robot).read_text() == case(3).read_text()
    driver, controller = drive.Driver("robot.onnx"), run.policy.bind()
    data = random_state(controller._task.body)
    ctrl = driver.act(drive.measure(controller.model, data, driver.about))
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
