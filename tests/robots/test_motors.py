"""A servo as its user describes it: the gains, and a torque that falls with speed."""

from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest

from gnnpolicy.config.body import BodyConfig, ServoConfig
from gnnpolicy.config.task import TaskConfig
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.loading import resolve
from gnnpolicy.runs.bodies import store
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask

URDF = """<robot name="arm"><link name="world"/><link name="arm"><inertial><mass value="1"/>
<inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="j" type="revolute"><parent link="world"/><child link="arm"/><axis xyz="0 0 1"/>
<limit lower="-3" upper="3" effort="20" velocity="10"/><dynamics damping="0.1"/></joint></robot>"""
MJCF = """<mujoco><worldbody><body><joint name="j" damping="{}"/><geom size=".1"/></body>
</worldbody><actuator>{}</actuator></mujoco>"""
SERVO = ServoConfig(kp=30, kd=0.6, torque=20, speed=10, motors=True)
FILES = {
    "arm.urdf": (URDF, 0.1),
    "motor.xml": (MJCF.format(0.1, '<motor joint="j"/>'), 0.1),
    "servo.xml": (MJCF.format(0.1, '<position joint="j" kp="9" kv="1"/>'), 0.1),
    "damped_by_its_joint.xml": (MJCF.format(2, '<position joint="j" kp="100"/>'), 0),
}


def load(name, servo=SERVO):
    Path(name).write_text(FILES[name][0])
    return store(resolve(name, BodyConfig(servo=servo)), Path("copy"), "reach", 0.02).load()


def torque(body, error, speed):
    """Return all that acts on the joint, and what the state takes to be the motor's part."""
    data = mujoco.MjData(body.model)
    state = RobotState.of(TensorTask(body, TaskConfig(), 0.02))
    [batch] = state.simulation.batches
    batch.array("qfrc_actuator")  # a field is kept from its first reading on
    data.ctrl[:] = batch.array("ctrl")[:] = error
    data.qvel[:] = batch.array("qvel")[:] = speed
    mujoco.mj_forward(body.model, data)
    batch._batch.forward()
    return (data.qfrc_actuator + data.qfrc_passive)[0], state.torque[0, 0].item()


@pytest.mark.parametrize("name", FILES)
def test_the_users_gains_are_all_that_the_servo_has(name):
    body, own = load(name), FILES[name][1]
    pd, servos = 30 * 0.1 - 0.6 * 0.5, joint_servos(body)
    assert torque(body, 0.1, 0.5) == pytest.approx((pd - own * 0.5, pd), abs=0.003)
    assert (servos.kp, servos.kd - servos.damping, servos.speed) == pytest.approx((30, 0.6, 10))


@pytest.mark.parametrize("kd", [0, 0.6, 5])
@pytest.mark.parametrize("name", FILES)
def test_a_motor_has_its_torque_at_rest_and_none_at_its_top_speed(name, kd):
    body = load(name, replace(SERVO, kd=kd))
    available = [torque(body, 3, speed)[0] for speed in (0, 5, 10)]
    assert available[::2] == pytest.approx([20, 0], abs=1e-3)
    assert (np.diff(available) < -3).all()


def test_a_file_that_was_prepared_once_takes_other_gains():
    again = resolve(load("arm.urdf").source, BodyConfig(servo=ServoConfig(kd=1.5)))
    servos = joint_servos(again)
    assert (servos.kd - servos.damping, servos.damping) == pytest.approx((1.5, 0.1))
    assert torque(again, 3, 10)[0] == pytest.approx(0, abs=1e-3)
