"""Files for an old MuJoCo load as the robots that their hand-converted twins are."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import SEED, case, noted

import gnnpolicy
from gnnpolicy.robots.design.files.source import open_source
from gnnpolicy.robots.io.files import read_file
from gnnpolicy.robots.loading import build
from gnnpolicy.runs.bodies import write_body

# The arm is turned a quarter about z, so the world's (x, y, z) is (y, -x, z) in it.
OLD = """
<compiler coordinate="global"/>
<default>
<default class="far"><joint pos="1 2 1" axis="1 0 0"/><site pos="1 3 1"/></default></default>
<worldbody>
  <body name="arm" pos="1 0 1" euler="0 0 90">
    <inertial pos="1 1 1" mass="2" fullinertia=".3 .4 .5 .01 .02 .03"/>
    <joint name="a" axis="0 1 0"/>
    <geom type="box" size=".1" fromto="1 0 1 1 0 0"/>
    <geom type="box" size=".1 .2 .3" pos="2 0 1" axisangle="0 0 1 120"/>
    <camera pos="1 -2 1"/><light pos="0 0 3" dir="1 0 0"/>
    <body name="hand" childclass="far" pos="1 2 1">
      <inertial pos="1 2 2" zaxis="1 0 0" mass="1" diaginertia=".1 .2 .25"/>
      <joint/><site/><geom type="capsule" size=".1" fromto="1 2 1 3 2 1"/>
      <body name="finger">
        <joint type="ball" pos="4 2 1"/>
        <geom type="box" size=".1 .2 .3" pos="5 2 1" euler="90 0 0"/>
      </body>
    </body>
  </body>
</worldbody>
<equality>
  <connect body1="arm" body2="finger" anchor="2 2 2"/>
  <weld body1="arm" body2="hand" anchor="2 2 2"/>
</equality>
<actuator><motor joint="a"/></actuator>"""
TWIN = """
<worldbody>
  <body name="arm" pos="1 0 1" euler="0 0 90">
    <inertial pos="1 0 0" mass="2" fullinertia=".4 .3 .5 -.01 .03 -.02"/>
    <joint name="a" pos="0 1 -1" axis="1 0 0"/>
    <geom type="box" size=".1 .1 .5" pos="0 0 -.5" euler="0 0 -90"/>
    <geom type="box" size=".1 .2 .3" pos="0 -1 0" euler="0 0 30"/>
    <camera pos="-2 0 0" euler="0 0 -90"/><light pos="0 1 2" dir="0 -1 0"/>
    <body name="hand" pos="2 0 0" euler="0 0 -90">
      <inertial pos="0 0 1" zaxis="1 0 0" mass="1" diaginertia=".1 .2 .25"/>
      <joint axis="1 0 0"/><site pos="0 1 0"/><geom type="capsule" size=".1" fromto="0 0 0 2 0 0"/>
      <body name="finger" pos="4 0 0" euler="90 0 0">
        <joint type="ball" pos="-1 0 0"/><geom type="box" size=".1 .2 .3"/>
      </body>
    </body>
  </body>
</worldbody>
<equality>
  <connect body1="arm" body2="finger" anchor="2 -1 1"/>
  <weld body1="arm" body2="hand" anchor="1 0 1"/>
</equality>
<actuator><motor joint="a"/></actuator>"""
PLACED = "xpos xmat xipos cinert xanchor xaxis geom_xpos geom_xmat site_xpos site_xmat cam_xpos"


def write(inside, name="robot.xml", newline=None, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(f"<mujoco>{inside}</mujoco>", encoding, newline=newline)
    return Path(name)


def model_of(inside):
    return read_file(write(inside)).spec.compile()


def forward(model):
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return data


def assert_is_the_twin(model, tolerance=1e-6):
    twin = mujoco.MjModel.from_xml_string(f"<mujoco>{TWIN}</mujoco>")
    for name in ("geom_size", "body_mass", "eq_data"):
        assert np.allclose(getattr(model, name), getattr(twin, name), atol=tolerance), name
    ours, theirs = forward(model), forward(twin)
    for data in (ours, theirs):
        data.ctrl[:] = 1
        mujoco.mj_step(data.model, data, 50)
    assert np.abs(ours.qpos - model.qpos0).max() > 1e-3
    for name in [*PLACED.split(), "cam_xmat", "light_xpos", "light_xdir"]:
        assert np.allclose(getattr(ours, name), getattr(theirs, name), atol=tolerance), name


def test_global_coordinates_give_the_twin_and_a_run_stores_it():
    body = gnnpolicy.load_body(write(OLD))
    assert noted(body, 'coordinate="global"')
    assert_is_the_twin(body.model)
    stored = build(write_body(body, Path("stored")), body.origin, body.config)
    assert_is_the_twin(stored.model, 1e-3)


def test_the_old_parts_may_be_in_included_files_as_people_save_them():
    setting, rest = OLD.strip().split("\n", 1)
    write(f"\n<!-- é -->\n{setting}\n", "one/part.xml", "\r\n", "utf-8-sig")
    write(f'<include file="one/part.xml"/><option collision="all"/>{rest}', "two/part.xml")
    assert_is_the_twin(model_of('<compiler coordinate="local"/><include file="two/part.xml"/>'))


def test_the_last_compiler_element_decides():
    assert_is_the_twin(
        model_of(f'<compiler coordinate="global"/><compiler coordinate="local"/>{TWIN}')
    )


@pytest.mark.parametrize("angle", ["degree", "radian"])
def test_every_part_is_where_the_file_says_in_the_world(angle):
    rng = np.random.default_rng(SEED)
    points, angles = rng.uniform(-2, 2, (2, 6, 3, 3))
    scale = 180 / np.pi if angle == "degree" else 1

    def words(numbers):
        return " ".join(map(str, numbers))

    chain = "".join(
        f'<body pos="{words(p[0])}" euler="{words(a[0] * scale)}">'
        f'<joint pos="{words(p[1])}" axis="{words(a[1])}"/>'
        f'<geom type="box" size=".1 .2 .3" pos="{words(p[2])}" euler="{words(a[2] * scale)}"/>'
        for p, a in zip(points, angles, strict=True)
    )
    compiler = f'<compiler coordinate="global" angle="{angle}" eulerseq="zyx"/>'
    data = forward(model_of(f"{compiler}<worldbody>{chain}{'</body>' * 6}</worldbody>"))
    assert np.allclose(np.stack([data.xpos[1:], data.xanchor, data.geom_xpos], axis=1), points)
    assert np.allclose(data.xaxis, angles[:, 1] / np.linalg.norm(angles[:, 1], axis=1)[:, None])
    for found, given in ((data.xmat[1:], angles[:, 0]), (data.geom_xmat, angles[:, 2])):
        assert np.allclose(found, Rotation.from_euler("ZYX", given).as_matrix().reshape(-1, 9))


def test_a_fraction_in_a_bodys_pos_moves_only_its_frame():
    text = case(14).read_text().replace('"lower" pos="0 0 .7"', '"lower" pos="0.13/2 0 .7"')
    Path("robot.xml").write_text(text)
    body = gnnpolicy.load_body("robot.xml")
    assert noted(body, '"0.13/2 0 .7" as "0.13 0 0"')
    data = forward(body.model)
    assert np.allclose(data.body("lower").xpos, [0.13, 0, 0])
    assert np.allclose(data.geom("lower").xpos, [0, 0, 0.55])


@pytest.mark.parametrize(
    ("collision", "touching"),
    [("all", {"ab", "ac"}), ("dynamic", {"ab"}), ("predefined", {"ac"})],
)
def test_each_kind_of_collision_has_its_meaning(collision, touching):
    notes = []
    path = write(f"""<option collision="{collision}" timestep=".01"/>
    <worldbody><geom name="a" type="plane" size="1 1 1"/>
      <body><freejoint/><geom name="b" size=".1"/></body>
      <body pos="1 0 0"><freejoint/><geom name="c" size=".1" contype="0" conaffinity="0"/></body>
    </worldbody><contact><pair geom1="a" geom2="c"/></contact>""")
    model = read_file(path, notes).spec.compile()
    found = {"".join(model.geom(x).name for x in pair) for pair in forward(model).contact.geom}
    assert found == touching and model.opt.timestep == 0.01
    assert f'collision="{collision}"' in notes[0]


def test_a_design_is_made_on_the_local_form():
    body, notes = gnnpolicy.load_body(write(OLD)), []
    source = open_source(body, notes)
    assert not any(element["coordinate"] for element in source.file_of)
    assert "local coordinates" in notes[0]
    assert_is_the_twin(source.load(body.origin, body.config).model, 1e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<site/>", "<frame><site/></frame>", "Line 14 has <frame>"),
        ('pos="1 0 1"', 'pos="1,5 0 1"', "a point for decimals"),
        ('pos="2 0 1"', 'pos="2/3 0 1"', "plain number"),
        ('axisangle="0 0 1 120"', 'axisangle="0 0 0 120"', "axisangle"),
        ('type="capsule"', 'type="sphere"', "fromto"),
        ('type="capsule"', 'type="capsule" pos="1 1 1"', "fromto"),
    ],
)
def test_a_fault_in_an_old_file_is_named(old, new, message):
    with pytest.raises(gnnpolicy.Error, match=message):
        gnnpolicy.load_body(write(OLD.replace(old, new)))


def test_an_attached_old_file_is_refused():
    write(OLD, "old.xml")
    with pytest.raises(gnnpolicy.Error, match="Give that file itself"):
        gnnpolicy.load_body(write('<asset><model name="old" file="old.xml"/></asset>'))
