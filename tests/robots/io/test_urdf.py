"""URDFs as their makers publish them."""

import mujoco
import numpy as np
import pytest
from support import QUICK, case, hold, noted
from urdf import BOX, LIMIT, arm, joint, link, quadruped, write

from gnnpolicy import Error, load_body, train


def load(text, **body):
    return load_body(write(text), config={"body": body})


def assert_stands(body, height=0.2):
    data = hold(body, seconds=2)
    assert data.xipos[body.model.body("trunk").id, 2] == pytest.approx(height, abs=0.025)
    assert np.abs(data.qvel).max() < 0.05


def test_a_walker_keeps_its_base_and_mass_and_gets_servos():
    body = load_body(case(11))
    assert (body.robot.root, body.model.ntree, body.mass) == ("free", 1, pytest.approx(4.1))
    kinds = {action.target: action.kind for action in body.actions}
    assert kinds == {"wheel_spin": "velocity", "left_hip": "position"}
    assert body.model.joint("left_hip").id in np.flatnonzero(body.model.jnt_actfrcrange[:, 1] == 7)
    assert body.home.gap > 0
    for words in ("floats", "no floor", "servos are added", "wheels", "mimic", "No effort limit"):
        assert noted(body, words)


def test_a_mimic_joint_is_one_coupling_and_follows():
    body = load_body(case(11), config={"body.root": "fixed"})
    assert body.model.neq == 1 and sum(edge.type == "coupling" for edge in body.edges) == 2
    data = hold(body, [0, 0.5])
    assert data.joint("left_hip").qpos[0] > 0.3
    assert data.joint("right_hip").qpos[0] == pytest.approx(
        -data.joint("left_hip").qpos[0], abs=0.02
    )


def test_a_fixed_base_does_not_jam_its_first_link():
    body = load_body(case(12))
    assert body.robot.root == "fixed" and noted(body, "overlap at rest")
    assert hold(body, 1 / 3).qpos[0] == pytest.approx(1, abs=0.05)


def test_an_impossible_inertia_is_changed_a_little_and_named():
    body = load_body(case(15))
    assert noted(body, "made possible: arm")
    assert np.allclose(sorted(body.model.body("arm").inertia), [0.005, 0.005, 0.01], rtol=1e-3)


@pytest.mark.parametrize(
    ("prefix", "root"),
    [
        ("", "free"),
        (
            '<link name="base_footprint"/>' + joint("base_footprint", "trunk", "0 0 .3", "fixed"),
            "free",
        ),
        ('<link name="world"/>' + joint("world", "trunk", kind="floating"), "free"),
        ('<link name="odom"/>' + joint("odom", "trunk", kind="floating"), "free"),
        ('<link name="world"/>' + joint("world", "trunk", "0 0 1", "fixed"), "fixed"),
        ('<link name="world"/>' + joint("world", "trunk", kind="planar", limit=""), "planar"),
    ],
)
def test_dummy_root_links(prefix, root):
    body = load(prefix + quadruped())
    assert (body.robot.root, len(body.nodes), len(body.actions)) == (root, 5, 4)
    assert body.model.body_mass.sum() == pytest.approx(5)
    if root != "fixed":
        assert_stands(body)
    freed = load(prefix + quadruped(), root="free")
    assert freed.robot.root == "free" and freed.mass == pytest.approx(5)
    assert_stands(freed)
    assert load(prefix + quadruped(), root="fixed").robot.root == "fixed"


def chain(count, step, masses=None):
    text = link("0", at="0 0 0")
    for i in range(1, count):
        text += link(i, masses[i] if masses else 0.5, at="0 0 0") + joint(
            i - 1, i, step, axis="0 0 1"
        )
    return text


def sprawled(directions):
    text = link("hub", 2, at="0 0 0")
    for i, (x, y) in enumerate(directions):
        text += link(i, at=f"{x / 5} {y / 5} 0") + joint("hub", i, f"{x / 9} {y / 9} 0")
    return text


FINGERS = "".join(link(f, 0.02) + joint(3, f, f"0 {y} -.1") for f, y in (("a", 0.07), ("b", -0.07)))


@pytest.mark.parametrize(
    ("text", "root"),
    [
        pytest.param(arm(), "fixed", id="arm"),
        pytest.param(chain(4, "0 0 -.3") + FINGERS, "fixed", id="hanging arm with fingers"),
        pytest.param(chain(6, ".3 0 0", [4, 4, 8, 2, 1, 0.2]), "fixed", id="arm stretched level"),
        pytest.param(sprawled([(1, 0.4), (1, 0), (1, -0.4)]), "fixed", id="hand"),
        pytest.param(chain(6, ".3 0 0"), "free", id="snake"),
        pytest.param(sprawled([(1, 1), (1, -1), (-1, 1), (-1, -1)]), "free", id="spider"),
    ],
)
def test_the_shape_decides_whether_the_base_floats(text, root):
    assert load(text).robot.root == root


@pytest.mark.parametrize("hollow", ['<link name="{}"/>', link("{}", 0, None, inertia=(0, 0, 0))])
def test_a_massless_moving_link_gets_a_little_mass(hollow):
    text = quadruped().replace(
        '<parent link="trunk"/><child link="leg0"/>', '<parent link="hip"/><child link="leg0"/>'
    )
    body = load(text + hollow.format("hip") + joint("trunk", "hip", axis="0 0 1"))
    assert noted(body, "without mass") and body.mass == pytest.approx(5.005)
    assert_stands(body)


def test_a_sensor_link_without_an_inertial_weighs_nothing():
    body = load(quadruped() + link("lidar", None) + joint("trunk", "lidar", "0 0 .3", "fixed"))
    assert body.mass == pytest.approx(5)


def test_a_leg_without_an_inertial_weighs_what_its_shape_holds():
    assert load(quadruped(mass=None)).mass == pytest.approx(3 + 4 * 1000 * 0.06 * 0.06 * 0.2)


@pytest.mark.parametrize(
    "inertia", [(0, 0, 0), (1e-3, 1e-3, 0), (-1e-3, 1e-3, 1e-3), (1e-3, 1e-3, 5e-3)]
)
def test_bad_inertias_stand_and_can_be_stored(inertia):
    body = load(quadruped(inertia=inertia))
    assert noted(body, "made possible") and body.mass == pytest.approx(5)
    assert_stands(train(body, steps=1, config=QUICK).policy.task_on("robot.urdf").body)


@pytest.mark.parametrize(
    ("visual", "words"), [(BOX, "the visual ones collide"), (None, "no shapes at all")]
)
def test_a_robot_without_collision_shapes_still_stands(visual, words):
    body = load(quadruped(trunk=None, shape=None, visual=visual))
    assert noted(body, words) and body.mass == pytest.approx(5)
    assert_stands(body, 0.2 if visual else 0.22)


def test_links_that_overlap_at_rest_are_freed_from_each_other():
    body = load(quadruped(shape='<box size=".06 .25 .2"/>'))
    assert noted(body, "leg0 and leg1")
    assert_stands(body)


def test_the_home_pose_bends_a_knee_and_keeps_the_foot_under_the_hip():
    knee, text = LIMIT.replace('lower="-1" upper="1"', 'lower="-2" upper="-.8"'), quadruped()
    for i in range(4):
        text += link(f"shin{i}", 0.1, '<sphere radius=".001"/>', "0 0 -.2")
        text += joint(f"leg{i}", f"shin{i}", "0 0 -.2", limit=knee)
    body = load(text)
    assert np.allclose(body.home.data.qpos[7:], [0.7, -1.4] * 4, atol=0.01)
    assert np.allclose([action.neutral for action in body.actions], body.home.data.qpos[7:])
    assert_stands(body, 0.4 * np.cos(0.7))


def test_an_arms_servos_hold_it_near_any_pose():
    data = hold(load(arm()), [0.5, 1, 0.5], seconds=2)
    assert np.allclose(data.qpos, [0.5, 1, 0.5], atol=0.1) and np.abs(data.qvel).max() < 0.01


def test_servo_settings_beat_the_file():
    body = load(arm(), servo={"torque": 2.5, "speed": 0.5, "kp": 40})
    assert np.allclose(body.model.jnt_actfrcrange, [-2.5, 2.5])
    assert np.allclose(body.model.actuator_gainprm[:, 0], 40)
    assert hold(body, [1, 0, 0], seconds=0.5).qvel[0] == pytest.approx(0.5, rel=0.02)
    assert not noted(body, "placeholder")


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ('effort="0" velocity="0"', "No effort limit"),
        ('effort="0.01" velocity="8"', "Efforts too low"),
        ('effort="1000" velocity="8"', "Very high efforts"),
        ('effort="10" velocity="0.1"', "--body.servo.speed"),
        ('effort="10" velocity="1000"', "--body.servo.speed"),
    ],
)
def test_placeholder_limits_are_noted(limits, words):
    assert noted(load(quadruped(f'<limit lower="-1" upper="1" {limits}/>')), words)
    assert not noted(load(quadruped()), words)


def test_a_ball_joint_gets_three_servos():
    body = load(arm() + link("hand") + joint("fore", "hand", "0 .1 .2", "spherical", limit=""))
    assert [action.target for action in body.actions][3:] == ["to_hand"] * 3
    turn = np.zeros(3)
    mujoco.mju_quat2Vel(turn, hold(body, [0, 0, 0, 0, 0, 0.4]).joint("to_hand").qpos, 1)
    assert np.allclose(turn, [0, 0, 0.6], atol=0.05)


@pytest.mark.parametrize(
    "addition",
    [
        '<xacro:leg side="left"/>',
        '<xacro:include filename="legs.xacro"/>',
        '<xacro:macro name="leg"><link name="x"/></xacro:macro>',
        link("${prefix}tail") + joint("trunk", "${prefix}tail"),
        link("tail", "$(arg mass)") + joint("trunk", "tail"),
    ],
)
def test_unexpanded_xacro_is_refused_with_its_line(addition):
    with pytest.raises(Error, match=r"Line 12 holds unexpanded xacro.*xacro robot"):
        load(quadruped() + addition)


@pytest.mark.parametrize(
    "addition",
    [
        '<!-- made by xacro -- from <xacro:leg size="${size}"/> -->',
        '<gazebo><sensor:camera name="a & b"><x>$(find sim)/${y}</x></sensor:camera></gazebo>',
        '<ros2_control><joint name="to_leg0"><limit velocity=".1"/></joint></ros2_control>',
        "<mujoco/>",
        '<mujoco><option gravity="0 0 -9.81"/></mujoco>',
        '<mujoco><compiler discardvisual="true" fusestatic="true"/></mujoco>',
        '<mujoco>\n<compiler balanceinertia="true"/></mujoco>',
    ],
)
def test_harmless_extras_change_nothing(addition):
    plain, extended = load(quadruped()), load(quadruped() + addition)
    assert extended.notes == plain.notes
    assert np.array_equal(extended.model.dof_damping, plain.model.dof_damping)


@pytest.mark.parametrize("number", [11, 12, 13, 15])
def test_the_stored_robot_is_the_prepared_one(number):
    given = load_body(case(number))
    stored = train(case(number), steps=100, config=QUICK).policy.bind().model
    for field in (
        "body_mass",
        "dof_armature",
        "dof_damping",
        "jnt_actfrcrange",
        "actuator_biasprm",
        "exclude_signature",
        "eq_data",
    ):
        assert np.allclose(getattr(stored, field), getattr(given.model, field), rtol=1e-4)


@pytest.mark.parametrize(
    "limits",
    [
        'lower="0" upper="0"',
        'lower="1" upper="-1"',
        'lower="-1e16" upper="1e16"',
        'lower="-inf" upper="inf"',
        "",
    ],
)
@pytest.mark.parametrize("effort", ["10", "-1", "inf"])
def test_limits_that_mean_nothing_are_noted_and_dropped(limits, effort):
    body = load(arm().replace('lower="-1" upper="1" effort="10"', f'{limits} effort="{effort}"'))
    assert noted(body, "taken as none: to_column") and noted(body, "No effort") == (effort != "10")
    assert np.allclose(hold(body, [0.5, 0, 0]).qpos, [np.pi / 2, 0, 0], atol=0.05)


def test_a_gantrys_slides_are_driven_and_a_planar_roots_are_not():
    def slides(limit):
        text = (
            link("world", None, None)
            + link("x")
            + link("base")
            + joint("world", "x", kind="prismatic", axis="1 0 0", limit=limit)
        )
        return load(
            arm().replace(link("base", 2, at="0 0 .1"), text)
            + joint("x", "base", kind="prismatic", limit=limit)
        )

    gantry = slides('<limit lower="-1" upper="1" effort="0" velocity="0"/>')
    assert (gantry.robot.root, len(gantry.actions)) == ("fixed", 5)
    planar = slides('<limit lower="1" upper="-1" effort="0" velocity="0"/>')
    assert (planar.robot.root, len(planar.actions)) == ("planar", 3)
    assert np.allclose(hold(planar, [0, 1, 1], seconds=2).qpos[3:], 0.4, atol=0.1)


def test_a_link_that_no_joint_holds_is_left_out():
    body = load(link("camera", at="0 0 0", shape='<box size="1 1 1"/>') + quadruped())
    assert noted(body, "left out: camera")
    assert_stands(body)


@pytest.mark.parametrize(
    "twin", [link("leg0"), link("tail") + joint("trunk", "tail").replace("to_tail", "to_leg0")]
)
def test_a_name_used_twice_is_refused(twin):
    with pytest.raises(Error, match=r"second (link|joint) named '(to_)?leg0'"):
        load(quadruped() + twin)


def test_a_shape_without_size_is_left_out():
    assert noted(load(arm(visual='<box size="0 0 0"/>')), "without size are left out, in: fore")


def test_a_mimic_starts_at_its_offset_and_one_without_a_leader_is_noted():
    def with_finger(leader):
        mimic = f'{LIMIT}<mimic joint="{leader}" offset=".5"/>'
        return load(arm() + link("finger") + joint("fore", "finger", "0 .1 .2", limit=mimic))

    assert with_finger("to_fore").home.data.joint("to_finger").qpos[0] == 0.5
    assert noted(with_finger("nothing"), "move alone: to_finger")


def test_a_spec_parsed_from_a_urdf_is_repaired_like_the_file():
    body = load_body(mujoco.MjSpec.from_file(str(write(quadruped()))))
    assert len(body.actions) == 4
    assert_stands(body)


def jointed(count, limit):
    """A trunk with rows of legs that have a hip and a knee."""
    text = link("trunk", 3, '<box size=".6 .2 .06"/>', "0 0 0", (0.01, 0.04, 0.05))
    for x in np.linspace(-0.25, 0.25, count // 2):
        for y in (0.15, -0.15):
            thigh, shin = f"thigh{x}{y}", f"shin{x}{y}"
            text += link(thigh) + joint("trunk", thigh, f"{x} {y} 0", limit=limit)
            text += link(shin) + joint(thigh, shin, "0 0 -.2", limit=limit)
    return text


def test_a_legged_robots_placeholder_limits_are_replaced():
    text = jointed(4, '<limit lower="-1" upper="1" effort="1000" velocity="1000"/>')
    body, kept = load(text), load(text, home="file")
    assert np.allclose(body.model.jnt_actfrcrange[1:, 1], 0.75 * 7 * 9.81 * 0.4)
    assert noted(body, "suit its size are taken; set --body.servo.torque")
    assert noted(body, "suit its size are taken; set --body.servo.speed")
    assert np.allclose(kept.model.jnt_actfrcrange[1:, 1], 1000)


def test_six_legs_drawn_with_y_up_float_and_stand():
    text = jointed(6, '<limit lower="-1" upper="1" effort="20" velocity="8"/>')
    fixed = joint("cad", "trunk", kind="fixed").replace('xyz="0 0 0"', 'rpy="-1.570796 0 0"')
    body = load(link("cad", None, None) + fixed + text)
    assert (body.robot.root, body.home.axes.up, len(body.legs)) == ("free", "+y", 6)
    assert body.height == pytest.approx(0.4, abs=1e-3)


def test_body_up_turns_a_fixed_base():
    body = load(arm(), up="+y")
    assert body.robot.root == "fixed" and np.allclose(body.home.data.xaxis[0], [0, -1, 0])
