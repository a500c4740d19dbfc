"""Files as makers publish them get the right legs, forward and stance, or a note that says why."""

import re
import shutil
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from disguise import disguised
from limbed import CORNERS, SOLE, X, Y, Z, angle, assert_stands, four, hips, limb, load, mjcf
from standing import SERVOS
from support import CASES, from_xml, noted

import gnnpolicy
from gnnpolicy import Error, load_body
from gnnpolicy.policies.leg_kind import obstacle
from gnnpolicy.robots.scene.surface import Surface
from gnnpolicy.runs import bodies as stored
from gnnpolicy.tasks.terrain.open_ground import on_open_ground

REPORTED = CASES / "reported"
DOUBT = "cannot be told"
CENTRED_SOLE = SOLE.replace(".02 0 -.03", "0 0 -.03")


def reported(name):
    return load_body(REPORTED / name, config=SERVOS)


def names(body, leg=0):
    return [body.model.joint(joint).name for joint in body.legs[leg].joints]


def biped(axes=(Z, X, Y, Y, Y, X), end=SOLE, knee="-.1 2.4", more=""):
    bones = (0.02, 0.02, 0.2, 0.2, 0.001, 0.001)
    legs = "".join(
        limb(side, f"0 {y} 0", axes, bones, end=end, radius=0.025)
        for side, y in (("l", 0.08), ("r", -0.08))
    )
    legs = re.sub(r'(<joint name="[lr]3")', rf'\1 range="{knee}"', legs)
    return mjcf(legs + more, 'size=".05 .1 .1" pos="0 0 .1"', limit="-1.2 1.2")


def with_part(text, carrier, part):
    """Hang a part, named after each side, on the link `carrier` of both legs."""
    for side in "lr":
        joint = re.search(f'<joint name="{side}{carrier}"[^>]*>', text)[0]
        hung = part(side)
        motors = [f'<motor joint="{name}"/>' for name in re.findall('joint name="(.*?)"', hung)]
        text = text.replace(joint, joint + hung).replace(
            "<actuator>", "<actuator>" + "".join(motors)
        )
    return text


def test_a_canted_hip_has_a_thigh_and_bent_knees():
    body = reported("canted_hip.urdf")
    assert body.legs[0].reach == pytest.approx(0.77, abs=0.02)  # from the hip at -0.09 to the sole
    assert angle(body, "left_shin_joint") > 0.5 and len(body.actions) == 12
    assert_stands(body)


def test_a_hip_whose_three_axes_are_all_canted_stands():
    axes = ("1 -1.155 -1.291", "0 1 -.894", "1.8 .894 1")
    body = load(biped((*axes, Y, Y, X)))
    assert body.legs[0].reach > 0.4 and angle(body, "l3") > 0.5
    assert_stands(body)


def test_a_biped_with_centred_soles_faces_as_its_knees_say():
    body = reported("faces_back.urdf")
    assert body.home.axes.forward == "-x" and noted(body, DOUBT)
    assert names(body)[0].startswith("left") and angle(body, "left_shin_joint") > 0.5
    assert not noted(load(biped(end=CENTRED_SOLE)), DOUBT)


def test_knees_like_a_birds_bend_within_their_limits_and_the_toes_say_forward():
    body = load(biped(knee="-2.4 .1"))
    assert body.home.axes.forward == "+x" and noted(body, DOUBT) and angle(body, "l3") < -0.5
    assert_stands(body)


def test_a_wide_range_of_roll_turns_no_robot_sideways():
    assert reported("wide_roll_range.xml").home.axes.forward == "+x"
    without_keyframe = re.sub("<keyframe>.*", "", (REPORTED / "wide_roll_range.xml").read_text())
    body = load(without_keyframe)
    assert body.home.axes.forward == "+x"
    assert angle(body, "front_left_thigh_joint") == pytest.approx(0, abs=0.05)


def test_a_wide_robot_faces_the_way_that_its_feet_can_step():
    places = {"a": ".3 .1 0", "b": ".3 -.1 0", "c": "-.3 .1 0", "d": "-.3 -.1 0"}
    body = load(mjcf("".join(limb(*leg, (X, X), (0.2, 0.2)) for leg in places.items())))
    assert body.home.axes.forward == "+y" and noted(body, "can step only across")


def test_a_cut_linkage_is_no_part_of_a_leg():
    body = reported("knee_rod.urdf")
    assert [len(leg.joints) for leg in body.legs] == [6, 6]
    assert names(body)[-1] == "left_foot_joint" and noted(body, "no leg: left_crank_joint")
    assert_stands(body)


def rod(name, at, way):
    return limb(name, at, (Y, Y), (0.02, 0.13), (0, 0, way), end="", radius=0.006)


@pytest.mark.parametrize(
    ("carrier", "part"),
    [
        (1, lambda side: rod(f"{side}rod", "-.04 0 -.02", -1)),
        (3, lambda side: rod(f"{side}a", "-.04 .02 -.03", -1) + rod(f"{side}b", "-.04 -.02 0", -1)),
        (5, lambda side: rod(f"{side}rod", "-.04 0 0", 1)),
    ],
    ids=["a crank at the hip", "two rods down the shin", "a rod up from the heel"],
)
def test_a_linkage_may_be_cut_anywhere(carrier, part):
    plain = load(biped())
    body = load(with_part(biped(), carrier, part))
    assert names(body) == names(plain)
    assert body.legs[0].reach == pytest.approx(plain.legs[0].reach)
    assert body.legs[0].point == pytest.approx(plain.legs[0].point, abs=1e-4)


def test_short_legs_along_a_long_spine_are_no_loose_parts():
    chain = limb("tail", "-.2 0 0", (Z, Z, Z, Z), [0.2] * 4, (-1, 0, 0), radius=0.03)
    for segment in "02":
        legs = "".join(
            limb(f"s{segment}{y}", f"0 {y} 0", bones=(0.02, 0.07, 0.07)) for y in (0.08, -0.08)
        )
        chain = re.sub(f'(<joint name="tail{segment}"[^>]*>)', rf"\1{legs}", chain)
    body = load(mjcf(chain))
    assert len(body.legs) == 4 and not noted(body, "dangle")


def test_arms_that_outweigh_the_legs_are_not_stood_on(tmp_path):
    arms = "".join(
        limb(f"arm{y}", f"0 {y} .2", (Y, X, Y), (0.02, 0.17, 0.17), radius=0.05)
        for y in (0.2, -0.2)
    )
    body = load(biped(more=arms))
    assert hips(body) == ["l0", "r0"] and noted(body, "stays up in simulation")
    assert hips(stored.store(body, tmp_path / "body", "run", 0.02).load()) == ["l0", "r0"]


def test_knees_that_could_bend_either_way_bend_the_way_that_holds():
    usual = load(mjcf(four()))
    assert angle(usual, "fl2") < -1 and noted(usual, "They point back, and it stays up")
    # These knees can only push toward negative angles, which holds a knee that points ahead.
    text = re.sub('(joint="..2") ctrlrange="-30 30"', r'\1 ctrlrange="-30 .01"', mjcf(four()))
    body = load(text)
    assert all(angle(body, f"{leg}2") > 1 for leg in CORNERS)
    assert noted(body, "does not stay up with them back")
    assert_stands(body)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (mjcf(four()), None),
        (biped(), None),
        (mjcf(four(axes=(Y, Y), bones=(0.2, 0.2))), "cannot step sideways"),
        (biped((Y, X, Y, Y, Y, X)), "cannot turn"),
    ],
    ids=["quadruped", "biped", "no roll", "no yaw"],
)
def test_a_note_says_which_steps_it_cannot_make(text, words):
    found = re.findall(r"cannot (?:step \w+|turn)", " ".join(load(text).notes))
    assert found == ([words] if words else [])


def test_point_feet_are_noted_and_weak_arms_are_not():
    assert noted(reported("point_feet.urdf"), "no soles")
    assert not noted(reported("light_arms.urdf"), "placeholders")


def test_a_robot_starts_clear_of_its_scene_and_a_stored_copy_does_too(tmp_path):
    body = reported("block_behind.xml")
    assert noted(body, "would start inside block") and noted(body, "leave out: block, wall")
    for copy in (body, stored.store(body, tmp_path / "body", "run", 0.02).load()):
        data = mujoco.MjData(copy.model)
        copy.put_home(data)
        mujoco.mj_forward(copy.model, data)
        assert copy.model.geom("block").id not in data.contact.geom


def test_open_ground_keeps_the_floors_height_and_friction():
    table = '<geom type="box" size="1 1 .1" pos="0 0 .1" friction=".4" conaffinity="1"/>'
    body = load(mjcf(four()).replace("<worldbody>", f"<worldbody>{table}"))
    opened = on_open_ground(body)
    [floor] = Surface(opened).geoms
    assert Surface(opened).flat and opened.level == pytest.approx(0.2)
    assert opened.model.geom_friction[floor, 0] == pytest.approx(0.4)
    assert np.allclose(opened.home.data.qpos, body.home.data.qpos)
    assert on_open_ground(opened) is opened


def test_the_trial_does_not_walk_into_a_wall(monkeypatch):
    monkeypatch.setattr("gnnpolicy.training.walking_trial.SECONDS", 3.5)  # it is 0.6 m away
    [row] = gnnpolicy.evaluate(
        "locomotion",
        REPORTED / "block_behind.xml",
        episodes=1,
        agility=False,
        config={"task": {"length": 5}},
    )
    assert row["trial"]["walks"] and row["trial"]["follows"]


def test_a_bare_mjcf_floats_and_gets_servos_within_its_limits():
    body = reported("bare_quadruped.xml")
    assert (len(body.legs), len(body.actions), body.mass) == (4, 12, pytest.approx(12))
    assert body.model.joint("front_left_shin_joint").id in body.legs[0].joints
    assert body.model.jnt_actfrcrange[3] == pytest.approx([-36.4, 36.4])
    assert_stands(body)


def test_a_bare_mjcf_may_be_in_degrees_with_unnamed_joints():
    text = re.sub("<actuator>.*</actuator>|<compiler[^>]*>", "", mjcf(four(), limit="-150 150"))
    body = load(re.sub('<joint name="[^"]*"', "<joint", text))
    assert np.allclose(body.model.actuator_ctrlrange, np.radians([-150, 150]))
    assert_stands(body)


def test_a_bare_mjcf_whose_legs_hang_on_the_world_is_told_of_both_lacks():
    body = from_xml(f"<mujoco><worldbody>{four()}</worldbody></mujoco>")
    assert "no actuators, and its base is fixed" in obstacle(body)


def test_old_flags_are_dropped_or_renamed_with_a_note(tmp_path):
    assert noted(reported("sensornoise.xml"), "dropped: <flag sensornoise>")
    old = '<option mpr_iterations="7" apirate="9"><flag passive="disable"/></option><worldbody>'
    (tmp_path / "old.xml").write_text(mjcf(four()).replace("<worldbody>", old, 1))
    body = load_body(tmp_path / "old.xml")
    bits = mujoco.mjtDisableBit
    assert body.model.opt.ccd_iterations == 7 and noted(body, "<option apirate>")
    assert body.model.opt.disableflags == bits.mjDSBL_SPRING.value | bits.mjDSBL_DAMPER.value


@pytest.mark.parametrize(
    ("compiler", "written", "place"),
    [
        ("", "ground.png", "assets"),
        ('meshdir="meshes"', "/home/author/ground.png", "."),
        ('meshdir="meshes" strippath="true"', "../ground.png", "."),
    ],
)
def test_a_height_field_is_found_near_the_file(tmp_path, compiler, written, place):
    for folder in ("meshes", "assets"):
        (tmp_path / folder).mkdir()
    shutil.copy(REPORTED / "terrain/assets/ground.png", tmp_path / place)
    field = f'<compiler {compiler}/><asset><hfield file="{written}" size="1 1 .1 .1"/></asset>'
    (tmp_path / "robot.xml").write_text(mjcf(four(), more=field))
    assert load_body(tmp_path / "robot.xml").model.nhfield == 1


def test_no_height_field_is_guessed_among_namesakes(tmp_path):
    for folder in ("first", "second"):
        shutil.copytree(REPORTED / "terrain/assets", tmp_path / folder)
    field = '<asset><hfield file="ground.png" size="1 1 .1 .1"/></asset>'
    (tmp_path / "robot.xml").write_text(mjcf(four(), more=field))
    with pytest.raises(Error, match=r"ground\.png"):
        load_body(tmp_path / "robot.xml")


@pytest.mark.parametrize(
    ("family", "number"), [("awkward", 5), ("awkward", 10), ("wheeled", 0), ("linked", 1)]
)
def test_a_disguised_robot_that_faces_back_is_read_rightly_or_doubted(family, number):
    robot = disguised(number, 0, family, backward=True, centred=True, sideways=True)
    body = load_body(robot.spec, config=SERVOS)
    legs = [[body.model.joint(joint).name for joint in leg.chain] for leg in body.legs]
    assert sorted(legs) == [joints for joints, _ in robot.legs]
    assert body.home.axes.forward[1] == robot.forward[1]
    assert body.home.axes.forward == robot.forward or noted(body, DOUBT)


def test_a_body_that_was_stored_with_plain_legs_keeps_them(tmp_path):
    body = load_body(REPORTED / "canted_hip.urdf", config=SERVOS)
    copy = stored.store(body, tmp_path / "body", "run", 0.02)
    assert copy.load().legs[0].reach == pytest.approx(body.legs[0].reach, abs=1e-4)
    assert replace(copy, format=3).load().legs[0].reach == pytest.approx(0.385, abs=0.01)
