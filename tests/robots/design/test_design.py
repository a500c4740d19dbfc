"""A robot's design parameters: the robot that they give, and the file that comes back."""

import codecs
import re
import tomllib
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from designs import PNG, design_of, saved, values
from support import DEMO, PROJECT, SEED

import gnnpolicy
from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error
from gnnpolicy.robots.actuators.joint_servos import joint_servos

TEXT = Path(DEMO).read_text()
NUMBER = re.compile(rb"-?[\d.]+(?:e[-+]?\d+)?")
CORNERS = {"fl": (1, 1), "fr": (1, -1), "hl": (-1, 1), "hr": (-1, -1)}
# The thigh runs along (0, 0.6, 0.8) in a frame that is turned, so that no axis is its line.
LEG = """
<body name="{n}_hip" pos="{x} {y} 0"><joint name="{n}_roll" axis="1 0 0"/>
  <geom size=".02" mass="1"/>
  <body name="{n}_thigh" zaxis="0 .6 -.8"><joint name="{n}_pitch" axis="0 -.8 .6"/>
    <geom type="capsule" fromto="0 0 0 0 .12 .16" size=".01" mass="1"/>
    <body name="{n}_shin" pos="0 .12 .16" quat="0.3162278 0.9486833 0 0">
      <joint name="{n}_knee" axis="0 1 0" range="-150 -10"/>
      <geom name="{n}_bar" type="box" pos="0 0 -.09" size=".01 .01 .09" mass=".3"/>
      <geom name="{n}_toe" pos="0 0 -.2" size=".02" mass="0"/>
</body></body></body>"""


def mjcf(actuator='position kp="60" kv="2" forcerange="-16 16"'):
    legs = [LEG.format(n=n, x=0.2 * x, y=0.1 * y) for n, (x, y) in CORNERS.items()]
    joints = [f"{n}_{joint}" for n in CORNERS for joint in ("roll", "pitch", "knee")]
    return f"""<mujoco><default><joint armature=".01" range="-90 90"/></default><worldbody>
<body name="trunk" pos="0 0 .5"><freejoint/><geom type="box" size=".15 .05 .03" mass="6"/>
{"".join(legs)}</body></worldbody>
<actuator>{"".join(f'<{actuator} joint="{joint}"/>' for joint in joints)}</actuator></mujoco>"""


@cache
def demo():
    return design_of(DEMO, hips=True)


def table(design, chosen):
    return {name: row["now"] for row in design.changes(chosen) for name in row["name"].split(", ")}


def drawn(design, rng):
    return design.within_budget(design.original * rng.uniform(0.85, 1.2, len(design.original)))


def test_the_usual_parameters_are_mirrored_and_hold_no_gains():
    parameters = {one.name: one for one in demo().parameters}
    kinds = {name.rpartition(".")[2] for name in parameters}
    assert kinds == {"length", "motor", "gear", "hips_along", "hips_across"}
    thigh = parameters["front_left_thigh.length"]
    assert (thigh.was, thigh.low, thigh.high) == pytest.approx((0.11, 0.11 / 1.5, 0.165))
    assert [one.name for one in thigh.members] == [thigh.name, "front_right_thigh.length"]
    assert parameters["trunk.hips_along"].was == pytest.approx(2 * 0.118)
    assert parameters["hind_left_knee.motor"].was == 5


def test_a_shorter_link_moves_the_next_joint_along_its_own_line():
    design = design_of(saved(mjcf(), "robot.xml"))
    model = design.build(values(design, fl_thigh__length=0.15)).model
    for name, expected in {"fl": 0.75, "fr": 0.75, "hl": 1}.items():
        assert model.body(f"{name}_shin").pos == pytest.approx(expected * np.array([0, 0.12, 0.16]))
        capsule = model.geom(model.body(f"{name}_thigh").geomadr[0])
        assert capsule.size[:2] == pytest.approx([0.01, expected * 0.1])


def test_a_longer_bar_weighs_and_turns_as_a_longer_bar_does():
    design = design_of(saved(mjcf(), "robot.xml"))
    model = design.build(values(design, fl_shin__length=0.25)).model
    shin, (x, y, z) = model.body("fl_shin"), np.square([0.02, 0.02, 0.18 * 1.25])
    assert shin.mass[0] == pytest.approx(0.375) and shin.ipos == pytest.approx([0, 0, -0.1125])
    assert sorted(shin.inertia) == pytest.approx(0.375 / 12 * np.array([x + y, y + z, x + z]), 1e-4)
    assert model.geom("fl_bar").size == pytest.approx([0.01, 0.01, (0.18 + 0.05) / 2])
    toe = model.geom("fl_toe")
    assert toe.pos == pytest.approx([0, 0, -0.25]) and toe.size[0] == 0.02


def test_hips_move_apart_about_their_middle():
    model = demo().build(values(demo(), trunk__hips_along=0.3, trunk__hips_across=0.1)).model
    assert model.body("front_left_hip").pos == pytest.approx([0.15, 0.05, 0])
    assert model.body("hind_right_hip").pos == pytest.approx([-0.15, -0.05, 0])


def test_a_stronger_motor_makes_the_link_that_carries_it_heavier():
    body = demo().build(values(demo(), front_left_knee__motor=7.5))
    more = 0.058 * (7.5**0.66 - 5**0.66)
    assert body.model.body("front_right_thigh").mass[0] == pytest.approx(0.24 + more, 1e-5)
    assert body.mass == pytest.approx(4 + 2 * more, 1e-5)
    assert body.model.jnt_actfrcrange[body.model.joint("front_right_knee").id, 1] == 7.5


def top_speed(model, name):
    """Return the speed at which a joint's passive forces take up all of its servo's torque."""
    data, joint = mujoco.MjData(model), model.joint(name)
    actuator = np.flatnonzero(model.actuator_trnid[:, 0] == joint.id)[0]
    model.actuator_ctrllimited[actuator], data.ctrl[actuator], data.joint(name).qvel = False, 99, 1
    mujoco.mj_forward(model, data)
    torque, drag = data.joint(name).qfrc_actuator[0], -data.joint(name).qfrc_passive[0]
    return torque, torque / drag


@pytest.mark.parametrize(
    ("text", "speed"),
    [
        (mjcf(), 20),
        (mjcf('motor gear="16" ctrlrange="-1 1"'), 20),
        (mjcf('motor ctrlrange="-16 16"'), 20),
        (mjcf().replace("armature", 'damping=".8" armature'), 0),
    ],
    ids=["servo", "geared", "direct", "damped"],
)
def test_a_gear_trades_speed_for_torque_and_the_file_says_so(text, speed):
    toml = f"body.servo = {{ motors = true, speed = {speed}, kp = 60 }}"
    design = design_of(saved(text, "robot.xml"), toml)
    chosen = values(design, fl_knee__gear=1.25)
    assert table(design, chosen)["fr_knee.speed"] == 16 and "mass" not in table(design, chosen)
    path = design.write(chosen, "out/robot.xml")
    loaded = gnnpolicy.load_body(path, config={"body.servo.motors": True, "body.servo.kp": 60})
    for model in (design.build(chosen).model, loaded.model):
        assert top_speed(model, "fr_knee") == pytest.approx((20, 16))
        assert top_speed(model, "hr_knee") == pytest.approx((16, 20))
        assert model.joint("fr_knee").armature[0] == pytest.approx(0.01 * 1.25**2)


def test_a_top_speed_from_the_settings_leaves_a_servos_damping_as_it_was():
    design = design_of(saved(mjcf(), "robot.xml"), "body.servo.speed = 20")
    chosen = values(design, fl_knee__gear=1.25, fl_pitch__motor=12)
    assert joint_servos(design.build(chosen)).kd[1:] == pytest.approx(2)
    again = design_of(design.write(chosen, "out/robot.xml"))
    text = again.write(values(again, fl_knee__gear=0.8), "again/robot.xml").read_text()
    assert text.count("/fl_knee") == 1 and '/fl_knee" data="20"' in text
    with pytest.raises(Error, match="more than 0"):
        gnnpolicy.load_body(saved(text.replace('data="20"', 'data="-1"'), "bad.xml"))


def test_a_motor_stronger_than_its_servo_keeps_its_own_top_speed():
    design = design_of(saved(TEXT.replace('effort="5"', 'effort="40"')))
    path = design.write(values(design, front_left_knee__gear=1.25), "out/robot.urdf")
    joints = ElementTree.parse(path).findall("joint/limit")
    own = ElementTree.parse("robot.urdf").find("joint[@name='front_left_knee']/limit")
    speeds = [float(limit.get("velocity")) for limit in joints if limit.get("effort") == "50"]
    assert speeds == pytest.approx([float(own.get("velocity")) / 1.25] * 2)


def test_designs_keep_to_their_bounds_and_budgets():
    design, rng = demo(), np.random.default_rng(SEED)
    for _ in range(3):
        chosen = design.within_budget(design.original * rng.uniform(1.1, 2, len(design.original)))
        pairs = list(zip(design.parameters, chosen, strict=True))
        assert all(one.low <= value <= one.high for one, value in pairs)
        assert sum(value for one, value in pairs if one.unit == "N m") <= 2 * 13 + 1e-6
        assert 3.9 < design.build(chosen).mass < 4.0001


def test_plain_mujoco_finds_the_tables_numbers_in_the_file():
    design = demo()
    chosen = drawn(design, np.random.default_rng(SEED))
    path, rows = design.write(chosen, "out/robot.urdf"), table(design, chosen)
    plain, built = mujoco.MjModel.from_xml_path(str(path)), design.build(chosen)
    for leg in ("front_left", "front_right", "hind_left", "hind_right"):
        assert plain.body(f"{leg}_shin").pos == pytest.approx([0, 0, -rows[f"{leg}_thigh.length"]])
        assert plain.body(f"{leg}_thigh").mass[0] == pytest.approx(rows[f"{leg}_thigh.mass"])
        torque = plain.jnt_actfrcrange[plain.joint(f"{leg}_knee").id, 1]
        assert torque == pytest.approx(rows[f"{leg}_knee.torque"])
    loaded = gnnpolicy.load_body(path)
    assert loaded.mass == pytest.approx(rows.get("mass", 4), 1e-5)
    assert np.array_equal(loaded.model.actuator_biasprm, built.model.actuator_biasprm)
    assert np.array_equal(loaded.home.data.qpos, built.home.data.qpos)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8
        + TEXT.replace("\n", "\r\n").replace("The front", "Vorn, 0.11 \xe9").encode(),
        TEXT.replace('"1.0"', '"1.0" encoding="ISO-8859-1"')
        .replace("_thigh", " cuisse \xe9 &amp;")
        .replace('"', "'")
        .encode("latin-1"),
    ],
    ids=["BOM and CRLF", "Latin-1"],
)
def test_the_file_differs_only_in_the_numbers_that_changed(content):
    design = design_of(saved(content, "mon robot/b\xeate.URDF"))
    assert design.write(design.original, "same/robot.urdf").read_bytes() == content
    chosen = drawn(design, np.random.default_rng(SEED))
    written = design.write(chosen, "all/robot.urdf").read_bytes()
    assert written != content and NUMBER.sub(b"", written) == NUMBER.sub(b"", content)
    written = design.write(
        values(design, front_left_roll__gear=1.25), "one/robot.urdf"
    ).read_bytes()
    pairs = zip(NUMBER.findall(content), NUMBER.findall(written), strict=True)
    changed = [(float(was), float(now)) for was, now in pairs if was != now]
    assert changed == [(4, 5), (20, 16), (0.02, 0.03125), (0.02, 0.025)] * 2


def meshed():
    """Save the demo with a mesh on each thigh, in a package. Return the URDF's path."""
    corners = [(x, y, z) for x in (-0.01, 0.01) for y in (-0.01, 0.01) for z in (-0.11, 0)]
    faces = [
        "1 2 4",
        "1 4 3",
        "5 7 8",
        "5 8 6",
        "1 5 6",
        "1 6 2",
        "3 4 8",
        "3 8 7",
        "1 3 7",
        "1 7 5",
        "2 6 8",
        "2 8 4",
    ]
    lines = ["mtllib paint.mtl", *("v {} {} {}".format(*corner) for corner in corners)]
    saved("\n".join([*lines, *(f"f {face}" for face in faces)]), "bot/meshes/bar.obj")
    saved("newmtl paint\r\nmap_Kd wood grain.png\r\n", "bot/meshes/paint.mtl")
    saved(PNG, "bot/meshes/wood grain.png")
    shape = '<collision><geometry><mesh filename="package://bot/meshes/bar.obj"/></geometry>'
    text = re.sub(r'<link name="\w+_thigh">', rf"\g<0>{shape}</collision>", TEXT)
    return saved(text, "bot/urdf/robot.urdf")


@pytest.mark.parametrize(("meshes", "extent"), [("stretch", 0.143), ("keep", 0.11)])
def test_meshes_stretch_or_stay_and_come_along(meshes, extent):
    design = design_of(meshed(), f"search.design.meshes = '{meshes}'")
    path = design.write(values(design, front_left_thigh__length=0.143), "out/robot.urdf")
    assert "package://bot/meshes/bar.obj" in path.read_text()
    assert Path("out/bot/meshes/wood grain.png").read_bytes() == PNG
    Path("bot").rename("gone")
    assert gnnpolicy.load_body(path).model.nmesh
    model = mujoco.MjModel.from_xml_path("out/robot.portable.urdf")
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    for name, expected in {"front_left": extent, "hind_left": 0.11}.items():
        geom = model.body(f"{name}_thigh").geomadr[0]
        mesh = model.mesh(model.geom_dataid[geom])
        points = model.mesh_vert[mesh.vertadr[0] :][:8] @ data.geom_xmat[geom].reshape(3, 3).T
        heights = points[:, 2] + data.geom_xpos[geom, 2]
        assert (heights.min(), heights.max()) == pytest.approx((-expected, 0), abs=1e-6)
    assert model.body("front_left_shin").pos[2] == pytest.approx(-0.143)


def test_an_mjcf_keeps_its_includes_and_stands_in_its_own_keyframe():
    pose = "0 0 .34 1 0 0 0" + " 0 .6435 -1.287" * 4
    key = f'<keyframe><key name="home" qpos="{pose}" ctrl="{"0 .6435 -1.287 " * 4}"/></keyframe>'
    saved(mjcf().replace("</mujoco>", f"{key}</mujoco>"), "parts/legs.xml")
    scene = saved('<mujoco><!-- mine --><include file="parts/legs.xml"/></mujoco>', "scene.xml")
    design = design_of(scene)
    chosen = values(design, fl_thigh__length=0.23, hl_shin__length=0.18)
    path = design.write(chosen, "out/scene.xml")
    assert path.read_bytes() == scene.read_bytes()
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_kinematics(model, data)
    assert [data.geom(f"{n}_toe").xpos[2] for n in CORNERS] == pytest.approx([0.02] * 4, abs=1e-3)
    assert data.ctrl == pytest.approx(data.qpos[7:], abs=1e-5)
    with pytest.raises(Error, match="overwrite the robot's own"):
        design.write(chosen, "other.xml")


def test_a_bipeds_hips_move_without_its_trunk():
    design = design_of("Humanoid-v5", "search.design.vary = ['*hips_across']")
    before, after = (design.build(design.original * factor).model for factor in (1, 1.2))
    moved = np.flatnonzero(np.abs(after.body_pos - before.body_pos).max(axis=1) > 1e-6)
    assert {after.body(body).name for body in moved} == {"left_thigh", "right_thigh"}
    assert after.body("left_thigh").pos[1] == pytest.approx(0.12)


def test_unsound_designs_are_refused():
    lengths = {"front_left_thigh": 0.165, "front_left_shin": 0.165, "hind_left_thigh": 0.074}
    unlike = {f"{name}__length": value for name, value in lengths.items()}
    with pytest.raises(Error, match="legs are too unlike"):
        demo().build(values(demo(), **unlike, hind_left_shin__length=0.074))
    wide = mjcf().replace('size=".02" mass="1"', 'size=".08" mass="1"')
    design = design_of(saved(wide, "robot.xml"), "search.design.vary = '*across'")
    assert 0.16 < design.parameters[-1].low < 0.2  # two balls of 0.08 m
    with pytest.raises(Error, match="fl_hip and fr_hip overlap"):
        design.build(values(design, trunk__hips_across=0.15))
    for bad in ([0.2, 0.2], [np.nan], [-0.2]):
        with pytest.raises(Error, match=r"finite numbers|more than 0"):
            design.build(bad)


def test_the_user_chooses_ties_freezes_and_bounds():
    page = (PROJECT / "docs/guides/optimise-a-design.md").read_text("utf-8")
    design = design_of(DEMO, re.findall("```toml\n(.*?)```", page, re.DOTALL)[0])
    found = {one.name: (len(one.members), one.low, one.high) for one in design.parameters}
    assert found == {
        "front_left_thigh.length": (8, pytest.approx(0.09), pytest.approx(0.14)),
        "front_left_pitch.gear": (2, pytest.approx(1 / 1.5), 1.5),
        "front_left_knee.motor": (2, 4, 8),
        "front_left_knee.gear": (2, pytest.approx(1 / 1.5), 1.5),
        "hind_left_pitch.gear": (2, pytest.approx(1 / 1.5), 1.5),
        "hind_left_knee.motor": (2, 4, 8),
        "hind_left_knee.gear": (2, pytest.approx(1 / 1.5), 1.5),
    }


@pytest.mark.parametrize(
    ("toml", "members"),
    [
        ("search.design.vary = 'FRONT_RIGHT_thigh.length'", [2]),
        ("search = { symmetry = 'off', design.vary = 'front*thigh.length' }", [1, 1]),
        ("search.design = { alike = true, vary = ['*.length'] }", [4, 4, 4]),
        ("search.design = { vary = '*.length', tied = ['*thigh.*', '*shin.*'] }", [2, 8, 2]),
        ("search.design = { vary = '*.length', tied = [['*thigh.*'], ['*shin.*']] }", [2, 4, 4, 2]),
    ],
)
def test_what_changes_together(toml, members):
    assert [len(one.members) for one in design_of(DEMO, toml).parameters] == members


def test_a_hip_shifts_ahead_and_outward():
    design = design_of(DEMO, "search.design.vary = ['front*.ahead', 'front*.outward']")
    model = design.build([-0.01, 0.02]).model
    assert model.body("front_right_hip").pos == pytest.approx([0.108, -0.06, 0])


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("vary = ['front_left_thigh.lenght']", "Did you mean 'front_left_thigh.length'"),
        ("frozen = ['*']", "Nothing in"),
        ("bounds = { '*thigh.length' = [90, 140] }", "it is 0.11 m"),
        ("bounds = { '*thigh.length' = [0.2, 0.1] }", "must be at least 0.2"),
        ("bounds = { '*thigh.length' = 0.1 }", "a lowest and a highest"),
        ("bounds = { '*.length' = [0.08, 0.1], '*shin.*' = [0.12, 0.13] }", "No value keeps"),
        ("bounds = { '*.length' = [0.3, 0.4], '*.motor' = [5, 6] }", "over the budget"),
        ("bounds = { '*.ahead' = [0, 0.01] }", "Add them to search.design.vary"),
        ("tied = ['front_left_thigh.length']", "a group of one"),
    ],
)
def test_a_mistake_in_the_settings_is_named(toml, words):
    with pytest.raises(Error, match=words):
        design_of(DEMO, f"[search.design]\n{toml}")


def test_flags_and_files_give_the_same_settings():
    toml = "[search.design]\nbounds = { Shin.length = [0.1, 0.3] }\ntied = [['a', 'b'], ['c', 'd']]"
    flags = {"search.design.bounds": "Shin.length=0.1:0.3", "search.design.tied": ["a,b", "c, d"]}
    given = settings.read(tomllib.loads(toml))
    assert given == settings.read(flags)
    assert settings.read(settings.apply(Config(), given)).items() >= given.items()
