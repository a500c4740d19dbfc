"""An export takes the readings of the robot's own IMU, wherever and however that is mounted."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from support import DEMO, from_xml, random_policy, random_state

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.deploy.deployed import Deployed
from gnnpolicy.robots.imu import find_imu
from gnnpolicy.training.evaluation import with_settings

WAISTED = """<mujoco><worldbody><body name="pelvis" pos="0 0 1" euler="20 30 40"><freejoint/>
<geom size=".1"/>{pelvis}<body name="belly" pos="0 0 .2" euler="50 0 10"><geom size=".05"/>
<joint name="yaw" axis="1 2 3" ref="25"/><joint name="lift" type="slide"/><joint name="roll"
axis="1 0 0"/><body name="torso" pos="0 0 .2" euler="0 70 0"><joint name="pitch" axis="0 1 0"/>
<geom size=".05"/>{torso}<body name="head" pos="0 0 .2"><joint name="neck" type="ball"/>
<geom size=".05"/></body></body></body></body></worldbody><actuator><position joint="yaw"/>
<position joint="pitch"/></actuator><sensor>{sensors}</sensor></mujoco>"""
IN_PELVIS = '<site name="imu_in_pelvis" euler="180 0 90"/>'
IN_TORSO = '<site name="torso_imu" pos=".1 0 0" euler="10 -100 35"/>'


def waisted(pelvis="", torso="", sensors="", **config):
    return from_xml(WAISTED.format(pelvis=pelvis, torso=torso, sensors=sensors), **config)


@pytest.mark.parametrize("site", ["imu_in_pelvis", "torso_imu"])
def test_mujocos_own_sensors_give_the_controls_of_the_controller(site):
    sensors = f'<framequat objtype="site" objname="{site}"/><gyro site="{site}"/>'
    body = waisted(IN_PELVIS, IN_TORSO, sensors)
    policy = random_policy(config={"sensors": "onboard"})
    controller = policy.bind(body)
    deployed = Deployed(policy.actor, controller._task, policy.config).requires_grad_(False)
    assert deployed.imu.describe()["imu"]["name"] == site and "root_quat" not in deployed.inputs
    data = mujoco.MjData(body.model)
    controller.reset(data)
    assert deployed.inputs["imu_quat"] == pytest.approx(data.sensordata[:4])
    for seed in range(3):
        data = random_state(body, seed)
        mujoco.mj_forward(body.model, data)
        inputs = deployed.inputs | {
            "joint_pos": data.qpos[7:],
            "joint_vel": data.qvel[6:],
            "imu_quat": data.sensordata[:4],
            "imu_gyro": data.sensordata[4:],
            "last_ctrl": data.ctrl,
        }
        tensors = {name: torch.tensor(inputs[name]).float() for name in deployed.inputs}
        at_root = deployed.imu.at_root(tensors)
        assert at_root["root_gyro"].numpy() == pytest.approx(data.qvel[3:6], abs=1e-5)
        assert abs(at_root["root_quat"].numpy() @ data.xquat[1]) == pytest.approx(1, abs=1e-6)
        ctrl, _ = deployed(*tensors.values())
        assert ctrl.numpy() == pytest.approx(controller.act(data), abs=1e-4)
        assert not controller.status


@pytest.mark.parametrize(
    ("sites", "setting", "name", "note"),
    [
        ({}, "auto", "pelvis", None),
        ({"torso": IN_TORSO}, "auto", "torso_imu", "--body.imu root"),
        ({"torso": IN_TORSO}, "root", "pelvis", None),
        ({"torso": '<site name="maximum"/><site name="camera_imu"/>'}, "auto", "pelvis", None),
        ({"pelvis": '<site name="IMU"/><site name="baseImu"/>'}, "auto", "IMU", None),
        ({"pelvis": IN_PELVIS, "torso": IN_TORSO}, "auto", "pelvis", "name it with --body.imu"),
        ({"pelvis": IN_PELVIS}, "torso", "torso", "the IMU 'torso'"),
    ],
)
def test_the_only_imu_is_found_and_a_note_tells_of_any_other_frame(sites, setting, name, note):
    body = waisted(**sites, body={"imu": setting})
    assert find_imu(body.model, body.robot, setting).name == name
    notes = [text for text in body.notes if "IMU" in text]
    assert [note in text for text in notes] == ([True] if note else [])


@pytest.mark.parametrize(("name", "cause"), [("torso_im", "torso_imu"), ("head", "beyond 'neck'")])
def test_an_imu_that_cannot_be_used_is_refused(name, cause):
    body = waisted(torso=IN_TORSO, body={"imu": name})
    with pytest.raises(Error, match=cause):
        gnnpolicy.export(random_policy(), body, out="a.onnx")


def test_a_urdfs_imu_link_may_be_upside_down_and_a_stored_body_takes_the_setting():
    link = """<link name="imu_link"/><joint name="mount" type="fixed"><parent link="trunk"/>
    <child link="imu_link"/><origin rpy="0 3.14159265 0"/></joint></robot>"""
    policy = gnnpolicy.load_run("locomotion").policy
    Path("turned.urdf").write_text(Path(DEMO).read_text().replace("</robot>", link))
    task = policy.task_on("turned.urdf", plain=True)
    turned = Deployed(policy.actor, task, policy.config)
    assert np.abs(turned.inputs["imu_quat"]) == pytest.approx([0, 0, 1, 0], abs=1e-6)
    config = with_settings(policy, {"body.imu": "root"}, has_bodies=False).config
    assert "root_quat" in Deployed(policy.actor, task, config).inputs
