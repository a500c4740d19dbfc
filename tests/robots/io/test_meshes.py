"""Finding and converting meshes."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from support import CASES, QUICK, case, hold, noted
from urdf import arm, joint, link, mesh, quadruped, write, write_mesh

from gnnpolicy import Error, load_body, train
from gnnpolicy.runs.bodies import store

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
HANGER = """<mujoco><compiler meshdir="parts"/><asset><mesh file="{}"/></asset><worldbody><body>
  <joint name="j"/><geom size=".1"/><geom type="mesh" mesh="part" {}/></body></worldbody>
  <actuator><motor joint="j"/></actuator></mujoco>"""


def mesh_sizes(model):
    """Return each tetrahedron's scale, from its longest edge."""
    clouds = [
        model.mesh_vert[a : a + n]
        for a, n in zip(model.mesh_vertadr, model.mesh_vertnum, strict=True)
    ]
    return sorted(
        round(np.linalg.norm(c - c[:, None], axis=2).max().item() / 2**0.5, 4) for c in clouds
    )


def test_a_package_path_is_found_from_any_working_directory():
    assert load_body(case(13)).model.nmesh == 1


@pytest.mark.parametrize(
    "written",
    [
        "package://bot/meshes/part one.obj",
        "package://bot_description/meshes/part one.obj",
        "package://meshes/part%20one.obj",
        "$(find bot)/meshes/part one.obj",
        "file:///home/author/ws/src/bot/meshes/part one.obj",
        "C:\\Users\\author\\bot\\meshes\\part one.obj",
        "../Meshes/Part One.OBJ",
        "../meshes/part one.obj",
    ],
)
def test_the_ways_that_authors_write_a_path(written):
    write_mesh("bot/meshes/part one.obj")
    assert mesh_sizes(load_body(write(arm(shape=mesh(written)), "bot/urdf/r.urdf")).model) == [0.1]


def test_another_package_is_found_on_the_ros_path(tmp_path, monkeypatch):
    write_mesh("far/away/gripper/meshes/part.obj")
    file = write(arm(shape=mesh("package://gripper/meshes/part.obj")), "bot/r.urdf")
    with pytest.raises(Error, match=r"package://gripper/meshes/part\.obj.*ROS_PACKAGE_PATH"):
        load_body(file)
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path / "far" / "away"))
    assert load_body(file).model.nmesh == 1


def test_one_file_name_in_two_folders_stays_two_meshes_even_when_stored():
    write_mesh("bot/visual/part.obj", 0.2)
    write_mesh("bot/collision/part.obj", 0.1)
    shapes = {
        "shape": mesh("package://bot/collision/part.obj"),
        "visual": mesh("package://bot/visual/part.obj"),
    }
    run = train(write(arm(**shapes), "bot/r.urdf"), steps=1, config=QUICK)
    shutil.rmtree("bot")
    assert mesh_sizes(run.policy.bind().model) == [0.1, 0.2]


def test_a_text_stl_is_converted():
    write_mesh("part.STL")
    body = load_body(write(arm(shape=mesh("part.STL"))))
    assert mesh_sizes(body.model) == [0.1] and noted(body, "converted: part.STL")


def test_collada_is_converted_in_its_own_unit():
    write_mesh("part.obj", 100)
    text = trimesh.load_mesh("part.obj").export(file_type="dae").decode()
    assert "<up_axis>" in text
    Path("part.dae").write_text(
        text.replace("<up_axis>", '<unit name="mm" meter="0.001"/><up_axis>')
    )
    assert mesh_sizes(load_body(write(arm(shape=mesh("part.dae")))).model) == [0.1]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("part.stl", POINTER, "git lfs pull"),
        ("part.stl", "", "Export it again"),
        ("part.dae", "<COLLADA", "Export it again"),
        ("part.step", "ISO-10303-21;", "Export it again"),
        ("part.obj", None, "is not in"),
    ],
)
def test_a_bad_visual_mesh_is_a_note_and_a_bad_collision_mesh_an_error(name, content, words):
    if content is not None:
        Path(name).write_text(content)
    body = load_body(write(arm(visual=mesh(name))))
    assert noted(body, words) and noted(body, name) and body.model.nmesh == 0
    with pytest.raises(Error, match=f"collision mesh '{name}'.*{words}"):
        load_body(write(arm(shape=mesh(name))))


def test_mjcf_meshes_follow_the_same_rules():
    file, seen_only = Path("robot.xml"), 'contype="0" conaffinity="0" density="0"'
    write_mesh("parts/part.stl")
    file.write_text(HANGER.format("part.stl", ""))
    assert mesh_sizes(train(file, steps=1, config=QUICK).policy.bind().model) == [0.1]
    Path("parts/part.stl").write_text(POINTER)
    with pytest.raises(Error, match="git lfs pull"):
        load_body(file)
    file.write_text(HANGER.format("part.stl", seen_only))
    assert noted(load_body(file), "git lfs pull")


def test_without_trimesh_the_error_names_the_extra(monkeypatch):
    write_mesh("part.stl")
    monkeypatch.setitem(sys.modules, "trimesh", None)
    with pytest.raises(Error, match=r'pip install "gnnpolicy\[meshes\]"'):
        load_body(write(arm(shape=mesh("part.stl"))))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("sensor_mesh_elsewhere", "small fixed parts are left out. The first, 'package://some_cam"),
        ("empty_mesh", "Empty meshes are left out: header_only.STL"),
        ("flat_mesh", "thickness: sheet.stl"),
    ],
)
def test_a_mesh_that_the_robot_can_do_without(name, words):
    body = load_body(CASES / "reported" / f"{name}.urdf")
    assert (body.mass, len(body.actions)) == (pytest.approx(1.45), 8) and noted(body, words)
    assert store(body, Path("copy"), "run", 0.02).load().model.ngeom == body.model.ngeom


@pytest.mark.parametrize(("parent", "mass"), [("leg0", 0.01), ("trunk", 3)], ids=["foot", "hull"])
def test_a_fixed_part_that_matters_needs_its_mesh(parent, mass):
    part = link("part", mass, mesh("gone.stl")) + joint(parent, "part", kind="fixed")
    with pytest.raises(Error, match=r"collision mesh 'gone\.stl'"):
        load_body(write(quadruped() + part))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.stl", bytes(84)), ("a.stl", b"solid a\r\nendsolid a\r\n"), ("a.obj", b"# Blender\no a\n")],
)
def test_an_empty_mesh_in_any_form_is_left_out(name, content):
    Path(name).write_bytes(content)
    assert noted(load_body(write(arm(shape=mesh(name)))), "Empty meshes are left out")


@pytest.mark.parametrize("faces", ["f 1 2 3", "f 1 2 3\nf 2 4 3"], ids=["triangle", "sheet"])
def test_a_flat_foot_still_carries_the_robot(faces):
    corners = [f"v {x} {y} -.1" for x in (-0.03, 0.03) for y in (-0.03, 0.03)]
    Path("parts").mkdir()
    Path("parts/part.obj").write_text("\n".join([*corners, faces]))
    body = load_body(write(quadruped(shape=mesh("parts/part.obj"))))
    assert hold(body, seconds=0.5).qpos[2] == pytest.approx(0.2, abs=0.02)
    Path("robot.xml").write_text(HANGER.format("part.obj", ""))
    assert noted(load_body("robot.xml"), "thickness")


def test_a_height_field_is_looked_for_as_a_mesh_is():
    given = load_body(CASES / "reported" / "terrain" / "terrain_path.xml")
    for body in (given, store(given, Path("copy"), "run", 0.02).load()):
        assert (body.model.nhfield, body.mass, len(body.actions)) == (1, pytest.approx(1.2), 4)
