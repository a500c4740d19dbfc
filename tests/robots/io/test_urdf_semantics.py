"""Joints and origins, as the URDF specification defines them."""

import mujoco
import numpy as np
import pytest
from support import CASES, hold, noted
from urdf import LIMIT, arm, joint, link, write

from gnnpolicy import Error, load_body
from gnnpolicy.robots.io.files import read_file

SPEC = CASES / "spec"
TOOL = link("tool", at="0 0 0")


def with_tool(kind, limit, extra=""):
    limit = f'<limit {limit} effort="10" velocity="8"/>{extra}'
    return load_body(write(arm() + TOOL + joint("fore", "tool", "0 0 .3", kind, limit=limit)))


def test_a_quaternion_turns_a_joint():
    model = load_body(SPEC / "version11.urdf").model
    assert model.body("a").quat == pytest.approx([0.5**0.5, 0, 0.5**0.5, 0], abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_any_quaternion_turns_a_shape_and_an_inertia(seed):
    w, x, y, z = quat = np.random.default_rng(seed).normal(size=4)
    text = arm().replace('rpy="0 0 0"', f'quat_xyzw="{x} {y} {z} {w}"')
    model, rotation = load_body(write(text)).model, np.zeros(9)
    quat /= np.linalg.norm(quat)
    fore = model.body("fore")
    assert abs(model.geom_quat[fore.geomadr[0]] @ quat) == pytest.approx(1)
    thinnest = np.zeros(3)
    mujoco.mju_rotVecQuat(thinnest, np.eye(3)[fore.inertia.argmin()], fore.iquat)
    mujoco.mju_quat2Mat(rotation, quat)
    assert abs(thinnest @ rotation[2::3]) == pytest.approx(1)


@pytest.mark.parametrize("turn", ['quat_xyzw="0 0 0 0"', 'rpy="0 0 1" quat_xyzw="0 0 0 1"'])
def test_an_unclear_turn_is_refused(turn):
    with pytest.raises(Error, match="Line 3 must give either rpy, or quat_xyzw"):
        load_body(write(arm().replace('rpy="0 0 0"', turn)))


def test_a_limit_that_is_left_out_is_zero():
    upper, lower = load_body(SPEC / "only_upper.urdf"), with_tool("prismatic", 'lower="-.2"')
    for body, ends in ((upper, [0, 1]), (lower, [-0.2, 0])):
        assert body.model.jnt_limited[-1] and body.model.jnt_range[-1].tolist() == ends
    assert not with_tool("continuous", 'upper="1"').model.jnt_limited[-1]


def test_a_floating_joint_inside_a_robot_is_refused():
    with pytest.raises(Error, match=r"'j2' hangs on 'a'.*'world'"):
        load_body(SPEC / "floating_mid.urdf")
    with pytest.raises(Error, match="'to_tool' hangs on 'base'"):
        load_body(write(arm() + TOOL + joint("base", "tool", kind="floating")))


def test_a_planar_root_is_not_driven_whatever_its_effort():
    body = load_body(SPEC / "planar_root_lim.urdf")
    assert (body.robot.root, [action.target for action in body.actions]) == ("planar", ["j1"])


def test_a_loose_object_is_not_the_robot():
    body = load_body(SPEC / "world_and_object.urdf")
    assert (body.robot.root, [action.target for action in body.actions]) == ("fixed", ["j1"])


def test_an_option_that_the_file_sets_is_kept_even_if_it_is_mujocos_default():
    option, kinds = load_body(SPEC / "mj_euler.urdf").model.opt, mujoco.mjtIntegrator
    assert (option.timestep, option.integrator) == (0.002, kinds.mjINT_EULER)
    option = load_body(write(arm() + '<mujoco><option timestep=".002"/></mujoco>')).model.opt
    assert (option.timestep, option.integrator) == (0.002, kinds.mjINT_IMPLICITFAST)


def test_targets_keep_to_soft_limits_and_the_stops_stay():
    body = load_body(SPEC / "safety.urdf")
    assert [(action.low, action.high) for action in body.actions] == [(-1, 1), (-0.2, 0.2)]
    assert body.model.joint("j2").range.tolist() == [-1, 1] and noted(body, "soft limits")


@pytest.mark.parametrize(
    ("soft", "ends"),
    [('soft_lower_limit="-5" soft_upper_limit=".5"', (-1, 0.5)), ('k_velocity="10"', (-1, 1))],
)
def test_soft_limits_never_widen_or_close_a_range(soft, ends):
    action = with_tool("revolute", 'lower="-1" upper="1"', f"<safety_controller {soft}/>").actions[
        3
    ]
    assert (action.low, action.high) == ends


def test_equal_limits_lock_a_joint_at_that_position():
    body = load_body(SPEC / "prism_locked.urdf")
    assert [action.target for action in body.actions] == ["j1"] and noted(body, "locked: j2")
    slid = with_tool("prismatic", 'lower=".1" upper=".1"').model
    assert slid.njnt == 3 and slid.body("tool").pos == pytest.approx([0, 0.1, 0.3])
    turned = with_tool("revolute", 'lower="1" upper="1"').model
    assert turned.body("tool").quat == pytest.approx([np.cos(0.5), 0, np.sin(0.5), 0])


def test_a_follower_whose_limits_jam_its_leader_is_noted():
    assert noted(load_body(SPEC / "mimic_limit_conflict.urdf"), "j2 allows [0, 1], and j1 asks")
    free = with_tool("revolute", 'lower="-2" upper="2"', '<mimic joint="to_fore" multiplier="-2"/>')
    assert not noted(free, "jam") and hold(free, [0, 0, 0.5]).qpos[3] < -0.9


def initial(value):
    param = f'<param name="initial_value">{value}</param>'
    interfaces = "".join(
        f'<state_interface name="{name}">{inner}</state_interface>'
        for name, inner in (("position", param), ("velocity", param.replace(value, "9")))
    )
    return f'<ros2_control><joint name="to_fore">{interfaces}</joint></ros2_control>'


def test_the_initial_position_is_read():
    assert read_file(write(arm() + initial(" -0.7\n"))).urdf.initial == {"to_fore": -0.7}


@pytest.mark.parametrize(
    "text",
    [
        arm().replace('velocity="8"', 'velocity="5,0"'),
        arm().replace(LIMIT, LIMIT + '<safety_controller soft_upper_limit="0,5"/>'),
        arm().replace(LIMIT, LIMIT + '<mimic joint="to_fore" multiplier="0,5"/>', 1),
        arm() + initial("0,7"),
    ],
    ids=["velocity", "soft limit", "multiplier", "initial value"],
)
def test_a_decimal_comma_is_refused(text):
    with pytest.raises(Error, match="point for decimals"):
        load_body(write(text))


def test_shapes_may_share_a_name(capfd):
    body = load_body(write(arm().replace("<collision>", '<collision name="shape">')))
    assert body.model.ngeom == 4 and capfd.readouterr() == ("", "")
