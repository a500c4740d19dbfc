"""Scenes as people compose them."""

import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import CASES, QUICK, case, hold, noted, random_policy

from gnnpolicy import Error, load_body, train
from gnnpolicy.runs.bodies import fingerprint


def scene(world):
    shutil.copy(CASES / "parts" / "09_robot.xml", "part.xml")
    Path("scene.xml").write_text(f"""<mujoco><option integrator="implicitfast"/>
      <asset><model name="part" file="part.xml"/></asset>
      <worldbody><geom type="plane" size="5 5 .1"/>{world}</worldbody></mujoco>""")
    return "scene.xml"


def attached(prefix, y):
    return f'<frame pos="0 {y} .4"><attach model="part" body="trunk" prefix="{prefix}"/></frame>'


def test_an_attached_robot_stands_in_its_own_keyframe_and_trains():
    run = train(scene(attached("a/", 0)), steps=1, config=QUICK)
    body = run.policy.task_on(run.policy.bodies[0]).body
    assert [action.neutral for action in body.actions] == [-0.4, 0.4]
    assert hold(body).qpos[2] == pytest.approx(0.279, abs=0.003)


def test_of_two_robots_one_is_chosen_and_the_other_is_left_alone():
    file = scene(attached("a/", 0) + attached("b/", 2))
    first, second = load_body(file), load_body(file, config={"body.robot": "b/front"})
    assert noted(first, "--body.robot") and first.mass == pytest.approx(2.6)
    assert [[a.ctrl for a in body.actions] for body in (first, second)] == [[0, 1], [2, 3]]
    assert [a.neutral for a in second.actions] == [-0.4, 0.4]
    assert second.nodes[0].com[:2].tolist() == [0, 2]
    controller = random_policy().bind(second)
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    assert np.array_equal(controller.act(data)[:2], data.ctrl[:2])
    with pytest.raises(Error, match="Did you mean 'b/trunk'"):
        load_body(file, config={"body.robot": "b/trnk"})


def test_replicated_legs_are_all_found_and_stored():
    Path("r.xml").write_text("""<mujoco><worldbody><body pos="0 0 .3"><freejoint/><geom size=".1"/>
      <replicate count="5" euler="0 0 72"><body pos=".1 0 0"><joint name="hip" axis="0 1 0"/>
      <geom type="capsule" size=".02" fromto="0 0 0 .2 0 -.2"/></body></replicate>
      </body></worldbody>
      <actuator><motor joint="hip" ctrlrange="-1 1"/></actuator></mujoco>""")
    body = load_body("r.xml")
    assert len({action.node for action in body.actions}) == 5
    stored = train("r.xml", steps=1, config=QUICK).policy.bind().model
    assert np.allclose(stored.body_pos, body.model.body_pos, atol=1e-5)


def test_a_robot_on_a_table_stands_on_the_table():
    table = '<geom type="box" size="1 1 .1" pos="0 0 .2"/>'
    Path("r.xml").write_text(
        case(1).read_text().replace('<body name="trunk"', table + '<body name="trunk"')
    )
    body = load_body("r.xml")
    assert body.home.floor == pytest.approx(0.3) and 0 < body.home.gap < 0.01


def test_an_added_floor_ignores_the_files_defaults():
    text = case(1).read_text().replace('<geom name="floor" type="plane" size="5 5 .1"/>', "")
    Path("r.xml").write_text(
        text.replace('size=".03"', 'size=".03" contype="4" conaffinity="0" euler="0 1 0"')
    )
    run = train("r.xml", steps=1, config=QUICK)
    assert hold(run.policy.task_on(run.policy.bodies[0]).body, seconds=2).qpos[2] > 0


@pytest.mark.parametrize(("number", "root"), [(9, "fixed"), (3, "free"), (3, "fixed")])
def test_body_root_overrides_an_mjcf_too(number, root):
    body = load_body(case(number), config={"body.root": root})
    assert body.robot.root == root and len(body.nodes) == len(load_body(case(number)).nodes)
    assert body.home.data.qpos[-1] == load_body(case(number)).home.data.qpos[-1]


def test_a_jammed_mjcf_is_reported():
    Path("r.xml").write_text("""<mujoco><worldbody><body name="base"><geom size=".1"/>
      <body name="turret" pos="0 0 .15"><joint/><geom size=".1"/></body></body>
      </worldbody></mujoco>""")
    assert noted(load_body("r.xml"), "base and turret")


def edited(number, old, new):
    assert old in case(number).read_text()
    Path("r.xml").write_text(case(number).read_text().replace(old, new, 1))
    return "r.xml"


@pytest.mark.parametrize(
    "inertia", ['diaginertia="{0} {0} {1}"', 'fullinertia="{0} {0} {1} 0 0 0"']
)
def test_a_flat_plate_survives_the_rounding_of_a_stored_run(inertia):
    plate = f'<inertial pos="0 0 0" mass="1" {inertia.format(0.0008333333333, 0.001666666666)}/>'
    run = train(edited(1, "<freejoint/>", "<freejoint/>" + plate), steps=1, config=QUICK)
    assert run.policy.bind().model.body_inertia[1].max() == pytest.approx(0.0016667, rel=1e-4)


@pytest.mark.parametrize(
    "holder", ["<body mocap='true' pos='0 0 .3'>{}</body>", "<frame pos='0 0 .3'>{}</frame>"]
)
def test_a_marker_under_the_robot_is_not_its_floor(holder):
    marker = holder.format('<geom type="sphere" size=".03"/>')
    assert load_body(edited(1, "<worldbody>", "<worldbody>" + marker)).home.floor == 0


def test_a_robot_welded_to_the_world_is_fixed():
    body = load_body(
        edited(1, "<actuator>", '<equality><weld body1="trunk"/></equality><actuator>')
    )
    assert body.robot.root == "fixed" and body.home.data.qpos[2] == 0.5
    assert train(body, steps=1, config=QUICK).policy.bodies[0].task == "reach"


def test_a_keyframe_that_hovers_keeps_its_height_and_thrust():
    key = '<keyframe><key name="hover" qpos="0 0 2 1 0 0 0 0 0 0" ctrl="0 0 21 0"/></keyframe>'
    body = load_body(edited(4, "<actuator>", key + "<actuator>"))
    thrust = body.actions[2]
    assert (body.home.data.qpos[2], thrust.neutral, thrust.low, thrust.high) == (2, 21, 0, 30)


def test_a_missing_texture_is_a_note():
    asset = '<asset><texture name="t" type="2d" file="gone.png"/></asset>'
    assert noted(load_body(edited(1, "<worldbody>", asset + "<worldbody>")), "gone.png")


def test_two_fixed_arms_are_one_machine_unless_one_is_chosen():
    arms = "".join(
        f'<body name="base{i}" pos="0 {i} 0"><body><joint name="j{i}"/><geom size=".1"/>'
        "</body></body>"
        for i in (0, 1)
    )
    motors = '<actuator><motor joint="j0"/><motor joint="j1"/></actuator>'
    Path("r.xml").write_text(f"<mujoco><worldbody>{arms}</worldbody>{motors}</mujoco>")
    assert len(load_body("r.xml").actions) == 2
    assert [a.target for a in load_body("r.xml", config={"body.robot": "base1"}).actions] == ["j1"]


@pytest.mark.parametrize("setting", [{"robot": "nobody"}, {"servo.kp": 5}])
def test_a_setting_that_cannot_apply_is_noted(setting):
    assert noted(load_body(case(1), config={"body": setting}), f"body.{next(iter(setting))}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<default>", '<option gravity="0 0 -1"/><default>'),
        ('gear="10"', 'gear="10" forcerange="-1 1"'),
        ('damping=".2"', 'damping=".2" frictionloss="1"'),
        ("<actuator>", '<equality><joint joint1="rear_hip"/></equality><actuator>'),
    ],
)
def test_any_change_of_physics_changes_the_fingerprint_and_a_colour_does_not(old, new):
    original = fingerprint(load_body(case(1)))
    assert fingerprint(load_body(edited(1, old, new))) != original
    assert fingerprint(load_body(edited(1, 'size=".03"', 'size=".03" rgba="1 0 0 1"'))) == original


def test_a_disabled_actuator_gets_no_action():
    file = Path(edited(1, 'gear="-5"', 'gear="-5" group="2"'))
    file.write_text(
        file.read_text().replace("<default>", '<option actuatorgroupdisable="2"/><default>')
    )
    body = load_body(file)
    assert [action.ctrl for action in body.actions] == [0, 2] and noted(body, "1 of 3 controls")


def test_a_floor_that_only_contact_pairs_name_is_added():
    text = """<mujoco><worldbody><body pos="0 0 .1"><freejoint/>
      <geom name="a" size=".1" contype="0"/>
      <body pos=".3 0 0"><joint name="hinge"/><geom name="b" size=".1" contype="0"/></body></body>
      </worldbody><actuator><motor joint="hinge"/></actuator>
      <contact><pair geom1="a" geom2="ground"/><pair geom1="b" geom2="ground"/></contact>
    </mujoco>"""
    file = Path("robot.xml")
    file.write_text(text)
    body = load_body(file)
    assert noted(body, "a floor 'ground' is added")
    assert hold(body).qpos[2] == pytest.approx(0.1, abs=0.005)
    file.write_text(text.replace('geom1="b" geom2="ground"', 'geom1="b" geom2="a"'))
    with pytest.raises(Error, match="not found"):
        load_body(file)
