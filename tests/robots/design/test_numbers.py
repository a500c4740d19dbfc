"""A design changes a number wherever its file states it. Plain MuJoCo reads the result."""

import re
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from designs import design_of, saved, values
from scipy.spatial.transform import Rotation
from support import CASES

FOLDER = CASES / "design"


def text_of(name):
    return (FOLDER / name).read_text()


def written_model(design, **changes):
    chosen = values(design, **changes)
    design.build(chosen)  # which refuses an unsound design
    return mujoco.MjModel.from_xml_path(str(design.write(chosen, f"out/robot{design.suffix}")))


def drag(model, joint, speed):
    """Return the passive torque against a joint that turns at a speed."""
    data = mujoco.MjData(model)
    data.joint(joint).qvel = speed
    mujoco.mj_forward(model, data)
    return -data.joint(joint).qfrc_passive[0]


def rotor(model, joint):
    """Return the part of a joint's inertia that goes when all armatures do."""
    dof = model.joint(joint).dofadr[0]
    whole = model.dof_M0[dof]
    model.dof_armature[:] = model.actuator_armature[:] = 0
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return whole - model.dof_M0[dof]


ROTORS = {name: text_of(f"rotor_on_{name}.xml") for name in ("joint", "motor", "servo")}
ROTORS["both"] = (
    ROTORS["motor"]
    .replace('armature="0.0002" damping="0.004"', 'armature="0.0001" damping="0.001"')
    .replace('axis="0 1 0" ', 'axis="0 1 0" armature="0.01" damping="0.3"')
)


@pytest.mark.parametrize("place", ROTORS)
@pytest.mark.parametrize(("size", "gear"), [(1.4, 1), (0.8, 1.25)])
def test_rotor_and_damping_scale_alike_on_a_joint_and_on_its_actuator(place, size, gear):
    design = design_of(saved(ROTORS[place], "robot.xml"))
    model = written_model(design, fl_knee__motor=8 * size, fl_knee__gear=gear)
    assert drag(model, "fr_knee", 1) == pytest.approx(0.4 * size * gear**2, 1e-4)
    assert drag(model, "hr_knee", 1) == pytest.approx(0.4)
    assert rotor(model, "fr_knee") == pytest.approx(0.02 * size**1.25 * gear**2, 1e-4)


def test_a_torque_from_the_settings_leaves_an_actuators_rotor_as_it_was():
    toml = "body.servo = { motors = true, torque = 6 }"
    model = written_model(design_of(saved(ROTORS["motor"], "robot.xml"), toml), fl_hip__motor=7)
    assert model.actuator_gear[2, 0] == pytest.approx(7.5)
    assert drag(model, "fl_knee", 1) == pytest.approx(0.4, 1e-4)
    assert rotor(model, "fl_knee") == pytest.approx(0.02, 1e-4)


@pytest.mark.parametrize(
    "text",
    [  # Each takes up the 8 N m at 10 rad/s.
        text_of("drag_squared.xml").replace("0.4 0.001", "0.4 0.04"),
        text_of("drag_squared.xml").replace("0.4 0.001", "0 0 0.008"),
        ROTORS["motor"].replace('"0.004"', '"0.002 0.0002 0.00004"'),
    ],
    ids=["quadratic", "cubic", "actuator"],
)
def test_damping_of_any_power_takes_up_the_torque_at_the_new_top_speed(text):
    design = design_of(saved(text, "robot.xml"))
    changes = {"fl_knee__motor": 10, "fl_knee__gear": 1.25}
    rows = {row["name"]: row for row in design.changes(values(design, **changes))}
    speed = rows["fl_knee.speed, fr_knee.speed"]
    assert (speed["was"], speed["now"]) == (10, 8)
    assert drag(written_model(design, **changes), "fr_knee", 8) == pytest.approx(12.5, 1e-4)


@pytest.mark.parametrize("gear", [1, 1.25])
def test_a_springdamper_does_not_follow_a_longer_link(gear):
    original = mujoco.MjModel.from_xml_path(str(FOLDER / "springdamper.xml"))
    design = design_of(FOLDER / "springdamper.xml")
    model = written_model(design, fl_shin__length=0.17, fl_knee__gear=gear)
    assert model.jnt_stiffness == pytest.approx(original.jnt_stiffness, 1e-5)
    for joint, factor in {"fl_knee": gear**2, "fl_hip": 1}.items():
        assert drag(model, joint, 1) == pytest.approx(factor * drag(original, joint, 1), 1e-5)


@pytest.mark.parametrize("servo", ["motors = true", "motors = true, speed = 15", "kd = 1"])
def test_a_springdamper_and_an_actuators_damping_are_counted_once_under_a_servo(servo):
    text = ROTORS["motor"].replace('axis="0 1 0" ', 'axis="0 1 0" springdamper="0.5 1"')
    design = design_of(saved(text, "robot.xml"), f"body.servo = {{ {servo} }}")
    model = written_model(design, fl_knee__gear=1.25)
    original = mujoco.MjModel.from_xml_path("robot.xml")
    assert drag(model, "fl_knee", 1) == pytest.approx(1.25**2 * drag(original, "fl_knee", 1), 1e-4)


def tensor_of(body):
    axes = Rotation.from_quat(np.roll(body.iquat, -1)).as_matrix()
    return (axes * body.inertia) @ axes.T


TURNED = (
    '<frame pos="1 0 0"/><frame pos="0 0 -0.05" euler="1.5707963268 0 0"><frame pos="0 -0.01 0">'
    '<inertial pos="0 -0.01 0" mass="0.2" {}/></frame></frame><frame pos="0 1 0"/>'
)


@pytest.mark.parametrize(
    "inertial",
    [
        r"\g<0>",
        TURNED.format('diaginertia="4e-4 1e-4 4e-4"'),
        TURNED.format('fullinertia="4e-4 1e-4 4e-4 0 0 0"'),
        TURNED.format('euler="1.5707963268 0 0" diaginertia="4e-4 4e-4 1e-4"'),
    ],
    ids=["shifted", "turned", "full", "turned twice"],
)
def test_an_inertial_in_a_frame_is_written_in_that_frame(inertial):
    text = re.sub("<frame.*?</frame>", inertial, text_of("inertial_in_frame.xml"))
    design = design_of(saved(text, "robot.xml"), "search.design.motor_mass = 0.01")
    thigh = written_model(design, fl_knee__motor=8.08).body("fl_thigh")
    assert thigh.mass[0] > 0.2 and thigh.ipos == pytest.approx([0, 0, -0.07], abs=1e-7)
    thigh = written_model(design, fl_thigh__length=0.182).body("fl_thigh")
    assert thigh.ipos == pytest.approx([0, 0, -0.091], abs=1e-7)
    across = 0.5e-4 + 3.5e-4 * 1.3**2  # only the second moment along the link grows
    expected = np.diag([across, across, 1e-4]) * thigh.mass[0] / 0.2
    assert tensor_of(thigh) == pytest.approx(expected, abs=1e-8)


def test_transmissions_and_control_limits_follow_the_motor():
    more = (
        '<command_interface name="velocity"><param name="max"> <!-- 5 --> 14 </param>'
        '</command_interface><command_interface name="position"><param name="min">-2.5</param>'
        '</command_interface></joint><transmission><joint name="fr_knee">'
        "<mechanical_reduction>5</mechanical_reduction></joint></transmission></ros2_control>"
    )
    design = design_of(saved(text_of("transmission.urdf").replace("</joint></ros2_control>", more)))
    chosen = values(design, fl_knee__gear=1.4, fl_knee__motor=4)
    robot = ElementTree.parse(design.write(chosen, "out/robot.urdf"))
    assert robot.findtext(".//mechanicalReduction") == "12.6"
    assert robot.findtext(".//mechanical_reduction") == "7"
    assert [float(param.text) for param in robot.iter("param")] == [-5.6, 5.6, 10, -2.5]
    assert not design.notes


def test_a_reduction_that_two_joints_share_stays_with_a_note():
    text = text_of("transmission.urdf").replace("<actuator", '<joint name="fl_hip"/><actuator')
    design = design_of(saved(text))
    path = design.write(values(design, fl_knee__gear=1.4), "out/robot.urdf")
    assert ElementTree.parse(path).findtext(".//mechanicalReduction") == "9"
    [note] = design.notes
    assert "<transmission>" in note and "fl_hip" in note and "fl_knee" in note
