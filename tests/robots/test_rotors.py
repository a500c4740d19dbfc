"""Damping and armature are the same to the library whether a joint or its actuator holds them."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import CASES

from gnnpolicy.config.body import BodyConfig, ServoConfig
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.rotors import joint_armature, joint_damping
from gnnpolicy.robots.descriptors import describe_nodes
from gnnpolicy.robots.legs.leg_model import leg_model
from gnnpolicy.robots.loading import build, resolve
from gnnpolicy.runs.bodies import store

MJCF = """<mujoco><default><general {on_actuator}/></default><worldbody><body>
<joint name="j" {on_joint}/><inertial pos="0 0 0" mass="1" diaginertia=".1 .1 .1"/></body>
</worldbody><actuator><{actuator} joint="j" gear="{gear}"/></actuator></mujoco>"""
ROTOR = 'armature="0.02" damping="0.4"'
MOTOR = 'motor ctrlrange="-2 2"'


def robot(actuator, gear, on_joint=False):
    """A joint with a damping of 0.4 v + 0.01 v|v| and an armature of 0.02."""
    share = 1 if on_joint else 1 / gear**2
    rotor = f'damping="{0.4 * share} {0.01 * share}" armature="{0.02 * share}"'
    holders = {"on_joint": rotor * on_joint, "on_actuator": rotor * (not on_joint)}
    return MJCF.format(actuator=actuator, gear=gear, **holders)


def load(text, **servo):
    Path("r.xml").write_text(text)
    body = resolve("r.xml", BodyConfig(servo=ServoConfig(**servo)))
    return store(body, Path("copy"), "reach", 0.02).load()


def acceleration(model, speed):
    data = mujoco.MjData(model)
    data.qvel[:] = speed
    data.ctrl[:] = 0.1
    mujoco.mj_forward(model, data)
    return data.qacc[0]


@pytest.mark.parametrize("gear", [1, 10, -2])
@pytest.mark.parametrize("actuator", [MOTOR, "position", "velocity", 'intvelocity actrange="0 1"'])
def test_the_sums_are_what_mujoco_simulates(actuator, gear):
    model = mujoco.MjModel.from_xml_string(robot(actuator, gear))
    data = mujoco.MjData(model)
    data.qvel[:] = 1
    mujoco.mj_forward(model, data)
    assert joint_damping(model) + 0.01 == pytest.approx(-data.qfrc_passive)
    assert joint_armature(model) + 0.1 == pytest.approx(model.dof_M0)


@pytest.mark.parametrize("gear", [1, 10, -2])
@pytest.mark.parametrize(
    ("actuator", "servo"),
    [
        (MOTOR, {}),
        (MOTOR, {"motors": True}),
        (MOTOR, {"motors": True, "kd": 0.7, "speed": 10}),
        ('position kp="30"', {}),
        ('position kp="30"', {"kd": 0.7}),
        ('position kp="30" kv="1"', {"speed": 10, "torque": 20}),
    ],
)
def test_a_robot_is_the_same_with_its_rotor_on_the_actuator(actuator, servo, gear):
    body = load(robot(actuator, gear), **servo)
    twin = load(robot(actuator, gear, on_joint=True), **servo)
    for speed in (0, 3):
        assert acceleration(body.model, speed) == pytest.approx(acceleration(twin.model, speed))
    for name, values in vars(joint_servos(body)).items():
        assert np.allclose(values, getattr(joint_servos(twin), name)), name


@pytest.mark.parametrize(("kv", "kd", "mechanism"), [(0, 0.4, 0), (1, 1, 0.4)])
def test_an_actuators_damping_is_the_servos_only_without_kv(kv, kd, mechanism):
    servos = joint_servos(load(robot(f'position kp="30" kv="{kv}"', 1)))
    assert (servos.kd - servos.damping, servos.damping) == pytest.approx((kd, mechanism))


def test_a_top_speed_holds_on_a_joint_with_a_springdamper():
    spring = 'springdamper="1 0.1"'
    text = MJCF.format(actuator='position kp="300" kv="1"', gear=1, on_joint=spring, on_actuator="")
    model = load(text, speed=10, torque=20).model
    assert model.dof_damping[0] == pytest.approx(20 / 10)


def quadruped_with(name, old="", new=""):
    text = (CASES / "design" / "rotor_on_servo.xml").read_text().replace(old, new)
    Path(name).write_text(text.replace(ROTOR, "") if new else text)
    return resolve(name, BodyConfig())


def observed(body):
    return np.append(leg_model(body).descriptors, describe_nodes(body))


def test_a_policy_is_told_the_same_of_a_rotor_on_the_actuator():
    body = quadruped_with("servo.xml")
    twin = quadruped_with("joint.xml", "<joint axis=", '<joint damping=".4" armature=".02" axis=')
    assert observed(body) == pytest.approx(observed(twin))
    copy = store(body, Path("copy"), "walk", 0.02).load()
    assert observed(copy) == pytest.approx(observed(twin), abs=1e-4)


def test_a_model_can_keep_its_actuators_rotors_from_the_policy():
    body = quadruped_with("servo.xml")
    body.source.add_numeric(name="gnnpolicy/rotors", data=[0], size=1)
    hidden = build(body.source, body.origin, body.config)
    bare = quadruped_with("bare.xml", ROTOR, " ")
    assert observed(hidden) == pytest.approx(observed(bare))
