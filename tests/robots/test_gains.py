"""Gains and limits for each joint: those that the user gives, and the default ones."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from disguise import PLAIN, disguised
from support import DEMO

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.cli.flags import parse
from gnnpolicy.cli.main import main
from gnnpolicy.config import settings
from gnnpolicy.deploy.pd import PdLoop
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.runs.bodies import fingerprint

JOINTS = ("left_hip", "left_knee", "Right_Knee[0]")
LINK = """<link name="{0}"><inertial><mass value="1"/>
<inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="{0}" type="revolute"><parent link="world"/><child link="{0}"/><axis xyz="0 0 1"/>
<limit lower="-3" upper="3" effort="20" velocity="50"/></joint>"""
WALKING = {"body.servo.motors": True}


def mjcf(actuator):
    links = "".join(f'<body><joint name="{name}"/><geom size=".2"/></body>' for name in JOINTS)
    actuators = "".join(actuator.format(name) for name in JOINTS)
    return f"""<mujoco><default><geom contype="0"/></default><worldbody><body>{links}</body>
    </worldbody><actuator>{actuators}</actuator></mujoco>"""


FILES = {
    "arm.urdf": f'<robot name="r"><link name="world"/>{"".join(map(LINK.format, JOINTS))}</robot>',
    "motors.xml": mjcf('<motor joint="{}" gear="20" ctrlrange="-1 1"/>'),
    "servos.xml": mjcf('<position joint="{}" kp="9" kv="1" forcerange="-20 20"/>'),
}


def load(name, **servo):
    Path(name).write_text(FILES[name])
    return gnnpolicy.load_body(name, config={"body.servo": servo | {"motors": True}})


def torques(body, error, speed=0.0, joints=JOINTS):
    """Return what MuJoCo puts on each joint when all servos are off their targets."""
    model = body.model
    data = mujoco.MjData(model)
    data.ctrl[:] = data.qpos[model.jnt_qposadr[model.actuator_trnid[:, 0]]] + error
    data.qvel[:] = speed
    mujoco.mj_forward(model, data)
    felt = data.qfrc_actuator + data.qfrc_damper
    return np.array([felt[model.joint(name).dofadr[0]] for name in joints])


@pytest.mark.parametrize("name", FILES)
def test_each_joint_gets_the_gains_and_limits_of_its_pattern(name):
    body = load(
        name,
        kp={"*hip": 100, "*knee*": 150},
        kd={"*": 2, "right_knee[0]": 4},
        torque={"left_?ip": 30},
        speed={"*hip": 10, "*knee*": 40},
    )
    assert torques(body, 0.1) == pytest.approx([10, 15, 15])
    assert torques(body, 0, speed=0.01) == pytest.approx([-0.02, -0.02, -0.04], abs=1e-6)
    assert torques(body, 3) == pytest.approx([30, 20, 20])
    assert torques(body, 3, speed=10)[0] == pytest.approx(0, abs=1e-6)
    assert torques(body, 3, speed=40)[1:] == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize("name", FILES)
def test_a_joint_that_no_pattern_names_keeps_its_servo(name):
    plain = load(name)
    body = load(name, kp={"*knee*": 77, "left_knee": 0}, kd={"right*": 3})
    for error, speed in ((0.01, 0), (0, 0.1), (3, 5)):
        assert torques(body, error, speed)[:2] == pytest.approx(torques(plain, error, speed)[:2])
    assert torques(body, 0.1)[2] == pytest.approx(7.7)


@pytest.mark.parametrize("name", FILES)
def test_a_table_for_all_joints_is_a_plain_number(name):
    numbers = {"kp": 30, "kd": 0.6, "torque": 12, "speed": 9}
    tables = {key: {"*": value} for key, value in numbers.items()}
    assert fingerprint(load(name, **tables)) == fingerprint(load(name, **numbers))


def test_the_order_of_patterns_does_not_matter():
    entries = [("left_knee", 3), ("*", 1), ("*knee*", 2)]
    for table in (dict(entries), dict(reversed(entries))):
        assert torques(load("servos.xml", kp=table), 1) == pytest.approx([1, 3, 2])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"knee": 1}, r"'knee' in body.servo.kp matches no joint.*left_hip, left_knee, Right_Knee"),
        ({"left*": 1, "*knee*": 2}, "'left_knee' different values"),
        ({"*": -1}, r"\* in body.servo.kp must be at least 0"),
        ("*=stiff", "must be a number"),
        ([1, 2], "must be a number"),
    ],
)
@pytest.mark.parametrize("name", FILES)
def test_a_bad_table_is_refused(name, table, message):
    with pytest.raises(Error, match=message):
        load(name, kp=table)


def test_flags_and_toml_give_the_same_table():
    Path("gains.toml").write_text('[body]\nservo.kp = { "*hip*" = 100, "*knee*" = 150 }')
    Path("kp=1.urdf").touch()
    expected = {"body.servo.kp": {"*hip*": 100, "*knee*": 150}}
    assert settings.read("gains.toml") == expected
    for entries in (["*hip*=100", "*knee*=150"], ["*hip*=100,*knee*=150"]):
        _, arguments, given = parse(["inspect", "--body.servo.kp", *entries, "kp=1.urdf"])
        assert (arguments["body"], settings.read(given)) == ("kp=1.urdf", expected)
    _, arguments, given = parse(["inspect", "--body.servo.kp", "30", "robot-0"])
    assert (arguments["body"], settings.read(given)) == ("robot-0", {"body.servo.kp": 30})


def test_inspect_shows_each_servo_of_a_generated_robot(capsys):
    flags = ["--body.servo.kp", "*=21", "leg?_2=34.5", "--body.servo.kd", "0.75"]
    assert main(["inspect", "robot-0", *flags]) == 0
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()]
    assert ["leg3_1", "21", "0.75"] in rows
    assert ["leg3_2", "34.5", "0.75"] in rows


def test_a_run_keeps_a_table():
    table = {"*": 9.0, "*knee*": 14.0}
    brief = {"learner.sims": 2, "learner.horizon": 2, "threads": 1, "network.kind": "limbs"}
    gnnpolicy.train(DEMO, steps=1, config=brief | {"body.servo.kp": table}, out="run")
    run = gnnpolicy.load_run("run")
    assert run.config.body.servo.kp == table
    assert settings.read("run/config.toml")["body.servo.kp"] == table
    assert run.policy.bind().model.actuator_gainprm[:, 0].tolist() == [9, 9, 14] * 4


def test_a_pd_loop_takes_a_table():
    model = mujoco.MjModel.from_xml_string(FILES["motors.xml"])
    body = gnnpolicy.load_body(model, config={"body.servo.kp": {"*hip": 10, "*knee*": 15}})
    servos = joint_servos(body)
    gains = (servos.kp[servos.motor], servos.kd[servos.motor])
    ctrl = PdLoop(body)(np.full(3, 0.1), *gains, mujoco.MjData(model))
    assert 20 * ctrl == pytest.approx([1, 1.5, 1.5])


def test_default_gains_suit_each_joints_motor_and_load():
    spec = disguised(5, 0, **PLAIN | {"motors": True, "keyframe": True}).spec
    for joint in spec.joints[1:]:
        joint.damping[0] = 0
        joint.armature = 1e-4
    plain = gnnpolicy.load_body(spec)
    unit = plain.mass * 9.81 * plain.leg_length
    strengths = {"leg0_3": 0.7, "leg0_4": 0.05, "arm0_2": 0.05, "arm1_2": 2, "arm0_0": 0.04}
    for name, strength in strengths.items():
        spec.actuator(name).gear[0] = strength * unit
    body = gnnpolicy.load_body(spec, config=WALKING)
    knee, ankle, elbow, strong_elbow, shoulder = torques(body, 1e-3, joints=strengths) / 1e-3 / unit
    assert knee == pytest.approx(1.2)
    assert ankle == pytest.approx(0.05 / 0.1)
    assert elbow == pytest.approx(0.05 / 0.5, rel=0.5)
    assert strong_elbow == pytest.approx(1.2)
    assert 1.5 * elbow < shoulder <= 0.04 / 0.1 + 1e-9  # its motor is weaker, and its load greater
