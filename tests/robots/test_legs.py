"""Legs are told from arms, heads, tails and fingers, and every robot on legs stands."""

import mujoco
import numpy as np
import pytest
from disguise import PLAIN, disguised
from limbed import CORNERS, SOLE, X, Y, Z, angle, assert_stands, four, hips, limb, load, mjcf
from standing import SERVOS
from support import CASES, from_xml, noted, random_policy

import gnnpolicy
from gnnpolicy import Error, load_body
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.pose.stance_ik import StanceSolver
from gnnpolicy.runs import bodies as stored

REPORTED = CASES / "reported"


def humanoid(end=SOLE):
    parts = '<body pos="0 0 .1"><joint name="waist" axis="0 0 1"/><geom size=".1" pos="0 0 .1"/>'
    parts += limb("neck", "0 0 .2", (Z, Y), (0.03, 0.08), (0, 0, 1))
    legs = ""
    for side, y in (("l", 1), ("r", -1)):
        parts += limb(
            f"{side}arm", f"0 {0.16 * y} .15", (Y, X, Z, Y, Y), (0.01, 0.1, 0.1, 0.2, 0.02)
        )
        bones = (0.02, 0.02, 0.2, 0.2, 0.005)
        legs += limb(f"{side}leg", f"0 {0.08 * y} 0", (Z, X, Y, Y, Y), bones, end=end, radius=0.025)
    return mjcf(parts + "</body>" + legs, 'size=".05 .1 .05"')


TOE = '<joint axis="0 1 0" stiffness="40" damping=".5"/><geom size=".025"/>'
FINGERS = "".join(
    limb(f"finger{y}", f"0 {y} 0", (Y, Y), (0.02, 0.02), (1, 0, 0), "", 0.005)
    for y in (-0.02, 0.02)
)
REAR = limb("hl", "-.2 .1 0") + limb("hr", "-.2 -.1 0")
FRONT = limb("fl", ".2 .1 0") + limb("fr", ".2 -.1 0")
QUADRUPEDS = {
    "with an arm": four() + limb("arm", "0 0 .05", (Z, Y, Y), (0.05, 0.2, 0.2), (0, 0, 1), FINGERS),
    "with a head and a tail": four()
    + limb("neck", ".22 0 0", (Z, Y), (0.05, 0.2), (1, 0, 0))
    + limb("tail", "-.22 0 0", (Z, Y, Y), (0.02, 0.2, 0.2), (-1, 0, 0), radius=0.005),
    "with a spine": REAR
    + f'<body><joint name="spine"/><geom size=".05" pos=".1 0 0"/>{FRONT}</body>',
    "with passive toes": four(end=TOE),
    "with simpler front legs": REAR
    + limb("fl", ".2 .1 0", (Y, Y), (0.17, 0.17))
    + limb("fr", ".2 -.1 0", (Y, Y), (0.17, 0.17)),
    "with one odd leg": FRONT
    + limb("hl", "-.2 .1 0")
    + limb("hr", "-.2 -.1 0", (Y, Y), (0.2, 0.25)),
}


@pytest.mark.parametrize("kind", QUADRUPEDS)
def test_a_quadruped_has_four_legs_in_order_and_stands(kind):
    body = load(mjcf(QUADRUPEDS[kind]))
    assert hips(body) == ["fl0", "hl0", "fr0", "hr0"]
    assert (body.home.axes.up, body.home.axes.forward) == ("+z", "+x")
    assert_stands(body)


def test_a_leg_is_measured_and_bent_as_by_hand():
    body = load(mjcf(four()))
    leg = body.legs[0]
    assert [body.model.joint(joint).name for joint in leg.joints] == ["fl0", "fl1", "fl2"]
    assert (body.model.body(leg.foot).name, leg.flat) == ("fl_end", False)
    assert [*leg.point, leg.radius, leg.reach] == pytest.approx([0, 0, 0, 0.02, 0.4])
    assert body.leg_length == pytest.approx(0.72 * 0.4)
    assert angle(body, "fl2") == pytest.approx(-2 * np.arccos(0.72), abs=0.02)  # it points back


def test_a_humanoid_is_a_biped_on_level_soles_with_its_knees_ahead():
    body = load(humanoid())
    assert hips(body) == ["lleg0", "rleg0"] and all(leg.flat for leg in body.legs)
    assert body.home.data.body("lleg_end").xmat[8] == pytest.approx(1, abs=1e-4)
    assert body.legs[0].point == pytest.approx([0.02, 0, -0.04], abs=1e-4)
    assert 0.5 < angle(body, "lleg3") < 1 and noted(body, "active balance")
    assert_stands(body)


def test_three_legs_will_do():
    body = load(mjcf(FRONT + limb("hind", "-.2 0 0")))
    assert hips(body) == ["fl0", "hind0", "fr0"]
    assert_stands(body)


def test_feet_may_collide_only_through_pairs():
    pairs = "".join(f'<pair geom1="floor" geom2="{name}_ball"/>' for name in CORNERS)
    text = mjcf(four(), more=f"<contact>{pairs}</contact>")
    body = load(text.replace('<geom conaffinity="0"/>', '<geom contype="0" conaffinity="0"/>'))
    assert len(body.legs) == 4
    assert_stands(body)


NOT_LEGS = {
    "a hand": "".join(
        limb(f"f{y}", f".22 {y} 0", (Z, Y, Y), (0.02, 0.05, 0.05), (1, 0, 0))
        for y in (-0.06, 0, 0.06)
    ),
    "two arms on a trunk": "".join(limb(f"arm{y}", f"0 {y} .8", (Y, X, Y)) for y in (-0.2, 0.2)),
    "a snake": limb("front", ".22 0 0", (Z, Y, Z, Y), [0.2] * 4, (1, 0, 0))
    + limb("back", "-.22 0 0", (Z, Y, Z, Y), [0.2] * 4, (-1, 0, 0)),
    "wheels on struts": four(
        axes=(X, Y),
        bones=(0.02, 0.3),
        end='<joint name="{name}_axle" axis="0 1 0" limited="false"/><geom size=".06"/>',
    ),
}


@pytest.mark.parametrize("kind", NOT_LEGS)
def test_other_limbs_are_not_legs(kind):
    body = load(mjcf(NOT_LEGS[kind]))
    assert body.legs == () and not body.home.data.qpos[7:].any()


def keyed(*knees, name="home"):
    angles = " ".join(f"0 {-knee / 2} {knee}" for knee in knees)
    key = f'<keyframe><key name="{name}" qpos="0 0 .4 1 0 0 0 {angles}"/></keyframe>'
    return mjcf(four(), more=key)


def test_a_keyframe_that_stands_wins():
    assert load(keyed(1, -1, 1, -1)).home.data.qpos[9::3] == pytest.approx([1, -1, 1, -1])


def test_a_keyframe_that_does_not_stand_decides_how_the_knees_bend():
    body = load(keyed(2.5, -0.4, 1, -1))
    assert body.home.data.qpos[9::3] == pytest.approx(1.53 * np.array([1, -1, 1, -1]), abs=0.02)
    assert noted(body, "is off the floor")


def test_body_home_names_a_keyframe_or_some_joints():
    body = load(keyed(2.5, -0.4, 1, -1, name="odd"), home="odd")
    assert angle(body, "fl2") == 2.5 and noted(body, "cannot stand")
    body = load(mjcf(four()), home={f"{name}2": 1.0 for name in CORNERS})
    assert [angle(body, "hr1"), angle(body, "hr2")] == pytest.approx([-0.5, 1], abs=0.05)
    assert_stands(body)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"home": "hom"}, "Did you mean 'home'"),
        ({"home": {"fl22": 1}}, "Did you mean 'fl2'"),
        ({"home": {"fl2": 90}}, "outside its limits"),
        ({"forward": "+z"}, "since up is"),
    ],
)
def test_a_wrong_pose_or_axis_is_refused(body, words):
    with pytest.raises(Error, match=words):
        load(keyed(1, 1, 1, 1), **body)


def test_a_note_names_the_joint_that_is_too_weak_or_the_limit_in_the_way():
    weak = keyed(1, 1, 1, 1).replace('"hr2" ctrlrange="-30 30"', '"hr2" ctrlrange="-.1 .1"')
    assert noted(load(weak), "too weak to hold the home pose: hr2.")
    stiff = mjcf(four(axes=(Y, Y), bones=(0.2, 0.2)), limit="1.5 1.6")
    assert noted(load(stiff), "cannot stand") and noted(load(stiff), "in the way: fl0")


def test_motors_become_servos_within_their_own_limits():
    text = keyed(1, 1, 1, 1).replace('ctrlrange="-30 30"', 'gear="-20" ctrlrange="-1 .5"')
    body, plain = load(text), from_xml(text)
    model, weight = body.model, body.mass * 9.81 * 0.72 * 0.4
    assert {a.kind for a in plain.actions} == {"force"}
    assert np.allclose(model.actuator_forcerange, [-10, 20])
    assert np.allclose(model.actuator_gear[:, 0], 1)
    assert np.allclose(model.actuator_gainprm[:, 0], 1.3 * weight)
    assert np.allclose(joint_servos(plain).kp[1:], 1.3 * weight)
    data = mujoco.MjData(model)
    body.put_home(data)
    mujoco.mj_step(model, data, 1000)
    assert np.allclose(data.qpos[7:], body.home.data.qpos[7:], atol=0.02)


def test_servo_settings_apply_to_an_mjcfs_own_servos():
    text = keyed(1, 1, 1, 1).replace("<motor", '<position kp="70" kv="2"')
    assert np.allclose(load(text).model.actuator_biasprm[:, :3], [0, -70, -2])
    model = from_xml(text, body={"servo": {"kp": 30, "kd": 1, "torque": 6, "speed": 3}}).model
    assert np.allclose(model.actuator_biasprm[:, :2], [0, -30])
    assert np.allclose(model.dof_damping[6:] - model.actuator_biasprm[:, 2], 1)
    assert np.allclose(model.actuator_forcerange, [-6, 6])


def test_a_callers_model_gets_the_same_stance_and_gains_that_it_can_apply_itself():
    model = mujoco.MjModel.from_xml_string(mjcf(four()))
    body = load_body(model, config=SERVOS)
    assert np.allclose(body.home.data.qpos, load(mjcf(four())).home.data.qpos)
    assert not model.actuator_biasprm.any()
    servos = joint_servos(body)
    kp = servos.kp[1:]
    kd = (servos.kd - servos.damping)[1:]
    data, home = mujoco.MjData(model), body.home.data.qpos
    data.qpos[:] = home
    for _ in range(500):
        data.ctrl[:] = body.holding_torques[6:] + kp * (home - data.qpos)[7:] - kd * data.qvel[6:]
        mujoco.mj_step(model, data)
    assert np.allclose(data.qpos, home, atol=0.02)


def test_a_stored_body_keeps_its_stance_and_a_variation_stands_anew(tmp_path, monkeypatch):
    body = load_body(REPORTED / "y_up.urdf", config=SERVOS)
    assert_stands(load_body(f"{REPORTED}/y_up.urdf@lengths-1", config=SERVOS))
    monkeypatch.delattr(StanceSolver, "solve")
    again = stored.store(body, tmp_path / "body", "run", 0.02).load()
    assert np.allclose(again.home.data.qpos, body.home.data.qpos, atol=1e-5)
    assert again.home.axes == body.home.axes and hips(again) == hips(body)
    assert np.allclose(again.scaling, body.scaling, atol=1e-4)


@pytest.mark.parametrize("name", ["y_up", "faces_y", "initial_value", "flat_zero_pose"])
def test_body_home_file_takes_a_file_as_it_is(name):
    home = load_body(REPORTED / f"{name}.urdf", config={"body": {"home": "file"}}).home
    assert home.heading == 0 and list(home.data.qpos[3:7]) == [1, 0, 0, 0]
    assert not home.data.qpos[7:].any()


@pytest.mark.parametrize(
    "name", ["home_tips_over", "flat_zero_pose", "initial_value", "y_up", "faces_y"]
)
def test_a_reported_robot_stands(name):
    body = load_body(REPORTED / f"{name}.urdf")
    assert len(body.legs) == 4
    assert_stands(body, 2.0)


def test_inspect_gives_the_legs_the_axes_and_the_pose():
    found = gnnpolicy.inspect(REPORTED / "initial_value.urdf")
    assert found["legs"][0] == {"joints": ["fl_hip", "fl_knee"], "foot": "fl_shank"}
    assert [found["home"][name] for name in ("hr_hip", "hr_knee")] == [0.7, -1.4]
    found = gnnpolicy.inspect(REPORTED / "y_up.urdf")
    assert (found["root"], found["up"], found["forward"]) == ("free", "+y", "+x")
    assert found["height"] == pytest.approx(0.16) and "Up is +y" in str(found["notes"])
    found = gnnpolicy.inspect(REPORTED / "faces_y.urdf")
    assert found["forward"] == "+y" and "Forward is +y" in str(found["notes"])


def test_rotary_legs_keep_turning():
    body = load_body(REPORTED / "rotary_legs.urdf")
    assert body.mass == pytest.approx(2.3) and [a.kind for a in body.actions] == ["velocity"] * 6
    data = mujoco.MjData(body.model)
    body.put_home(data)
    body.write_ctrl(data.ctrl, np.ones(6))
    mujoco.mj_step(body.model, data, 400)
    assert data.qpos[7:].min() > 2 * np.pi


@pytest.mark.parametrize("number", [0, 2, 3, 5, 6, 9])
def test_a_disguise_changes_neither_the_legs_nor_the_stance(number):
    stances = []
    for robot in (disguised(number, 0, **PLAIN), disguised(number, 0, reverse=True, rotate=True)):
        body = load_body(robot.spec, config=SERVOS)
        model = body.model
        legs = [
            ([model.joint(joint).name for joint in leg.joints], model.body(leg.foot).name)
            for leg in body.legs
        ]
        assert legs == robot.legs
        assert (body.home.axes.up, body.home.axes.forward) == (robot.up, robot.forward)
        angles = {name: angle(body, name) for joints, _ in legs for name in joints}
        stances.append(robot.undisguised(angles))
    assert stances[1] == pytest.approx(stances[0], abs=0.02)
    assert_stands(body)


def test_a_stored_variation_keeps_its_own_stance(tmp_path, monkeypatch):
    body = load_body(f"{REPORTED}/initial_value.urdf@lengths-1")
    monkeypatch.delattr(StanceSolver, "solve")
    again = stored.store(body, tmp_path / "body", "run", 0.02).load()
    assert np.allclose(again.home.data.qpos, body.home.data.qpos, atol=1e-5)


def test_a_policy_of_a_built_in_body_finds_the_same_pose_in_its_model(tmp_path):
    body, policy = load_body("legged-0"), random_policy()
    policy.bodies = [stored.store(body, tmp_path / "body", "run", 0.02)]
    assert np.array_equal(policy.task_on(body.model).body.home.data.qpos, body.home.data.qpos)
