"""Which files go with a design, and where."""

import ntpath
import os
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import pytest
from designs import PNG, design_of, saved, values
from support import CASES

import gnnpolicy
from gnnpolicy.errors import Error
from gnnpolicy.robots.design.files.assets import inside

FOLDER = CASES / "design"
URDF = (FOLDER / "transmission.urdf").read_text()
MJCF = (FOLDER / "rotor_on_servo.xml").read_text()
MESHED_MJCF = (FOLDER / "strippath/dog.xml").read_text()
STL = (FOLDER / "strippath/meshes/thigh.stl").read_bytes()
PRIVATE = "my private notes"


def longer(design, name):
    """Write a design whose front thighs are longer, and return its files by their places."""
    chosen = values(design, fl_thigh__length=0.16)
    design.build(chosen)
    design.write(chosen, Path("out") / name)
    files = filter(Path.is_file, Path("out").rglob("*"))
    return {file.relative_to("out").as_posix(): file.read_bytes() for file in files}


def with_visual(shape):
    return URDF.replace('<link name="trunk">', f'<link name="trunk"><visual>{shape}</visual>')


def in_urdf_mesh(path):
    return with_visual(f'<geometry><mesh filename="{path}"/></geometry>')


def in_urdf_texture(path):
    material = f'<material name="skin"><texture filename="{path}"/></material>'
    return with_visual(f'<geometry><sphere radius="0.01"/></geometry>{material}')


def in_urdf_extension(path):
    gazebo = f'<gazebo><skin file="{path}"/><hfield file="{path}"/></gazebo>'
    return URDF.replace("</robot>", f"{gazebo}</robot>")


def in_mjcf_mesh(path):
    return MJCF.replace("<worldbody>", f'<asset><mesh name="m" file="{path}"/></asset><worldbody>')


def in_mjcf_texture(path):
    asset = f'<asset><texture name="t" type="2d" file="{path}"/></asset>'
    return MJCF.replace("<worldbody>", f'<compiler discardvisual="true"/>{asset}<worldbody>')


@pytest.mark.parametrize(
    ("named", "name"),
    [
        *((in_urdf_mesh, f"notes.{suffix}") for suffix in ("txt", "stl", "obj", "dae")),
        (in_urdf_texture, "notes.txt"),
        (in_urdf_texture, "notes.png"),
        (in_urdf_extension, "notes.skn"),
        (in_mjcf_mesh, "notes.stl"),
        (in_mjcf_texture, "notes.png"),
    ],
)
def test_a_file_that_is_no_mesh_or_image_is_not_copied(named, name):
    saved(PRIVATE, name)
    design = design_of(saved(named(f"../../{name}"), "robots/dog/robot.xml"))
    files = longer(design, f"robot{design.suffix}")
    assert all(place.startswith("robot.") for place in files)
    assert any(name in note and "not copied" in note for note in design.notes)
    assert gnnpolicy.load_body(f"out/robot{design.suffix}").legs


def test_a_mesh_brings_only_real_materials_and_images():
    solid = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    saved(f"mtllib notes.mtl\nmtllib paint.mtl\n{solid}", "dog/shell.obj")
    saved("newmtl paint\nmap_Kd notes.png\nmap_Ks real.png\nmap_d ../far.png\n", "dog/paint.mtl")
    for name in ("dog/notes.mtl", "dog/notes.png"):
        saved(PRIVATE, name)
    for name in ("dog/real.png", "far.png"):
        saved(PNG, name)
    files = longer(design_of(saved(in_urdf_mesh("shell.obj"), "dog/robot.urdf")), "robot.urdf")
    assert set(files) == {"robot.urdf", "shell.obj", "paint.mtl", "real.png"}


def test_an_empty_mesh_comes_without_its_text():
    saved(f"# {PRIVATE}\n", "dog/notes.obj")
    text = in_urdf_mesh("notes.obj").replace("visual>", "collision>")
    files = longer(design_of(saved(text, "dog/robot.urdf")), "robot.urdf")
    assert PRIVATE.encode() not in b"".join(files.values())
    assert gnnpolicy.load_body("out/robot.urdf").legs
    assert mujoco.MjModel.from_xml_path("out/robot.portable.urdf").nmesh == 0


def test_all_that_mujoco_reads_comes_along():
    sizes = (2).to_bytes(4, "little") * 2
    contents = {"a.stl": STL, "b.bin": PNG, "c.png": PNG, "d.bin": sizes + bytes(16)}
    for name, content in contents.items():
        saved(content, f"shared/{name}")
    assets = (
        '<compiler assetdir="../shared"/><asset><mesh file="a.stl"/>'
        '<texture type="2d" file="b.bin" content_type="image/png"/>'
        '<texture name="box" type="cube" fileup="c.png"/>'
        '<hfield file="d.bin" size="1 1 1 1"/></asset><worldbody>'
    )
    design = design_of(saved(MJCF.replace("<worldbody>", assets), "dog/robot.xml"))
    assert set(longer(design, "robot.xml")) == {"robot.xml", *(f"shared/{n}" for n in contents)}
    model = mujoco.MjModel.from_xml_path("out/robot.xml")
    assert (model.nmesh, model.ntex, model.nhfield) == (1, 2, 1)


@pytest.mark.parametrize("name", ["dog.urdf", "dog.xml"])
def test_a_mesh_goes_where_strippath_looks_for_it(name):
    files = longer(design_of(FOLDER / "strippath" / name), name)
    assert [place for place in files if not place.startswith("dog.")] == ["meshes/thigh.stl"]
    for place in files.keys() - {"meshes/thigh.stl"}:
        assert mujoco.MjModel.from_xml_path(f"out/{place}").nmesh == 2
        assert gnnpolicy.load_body(f"out/{place}").legs


@pytest.mark.parametrize("compiler", ['meshdir="meshes" strippath="true"', 'meshdir="meshes"'])
def test_a_portable_urdfs_paths_start_at_the_file(compiler):
    text = (FOLDER / "strippath/dog.urdf").read_text()
    text = text.replace('meshdir="meshes" strippath="true"', compiler)
    saved(STL, "dog/meshes/thigh.stl")
    robot = saved(text.replace("package://dog_description/meshes/", ""), "dog/dog.urdf")
    files = longer(design_of(robot), "dog.urdf")
    meshes = ElementTree.fromstring(files["dog.portable.urdf"]).iter("mesh")
    assert {mesh.get("filename") for mesh in meshes} == {"meshes/thigh.stl"} <= files.keys()
    for name in ("dog.urdf", "dog.portable.urdf"):
        assert mujoco.MjModel.from_xml_path(f"out/{name}").nmesh == 2


@pytest.mark.parametrize(
    ("folder", "file"),
    [("", "../cad/a.stl"), ("", "{}/cad/a.stl"), ("{}/cad", "a.stl"), ("{}/dog", "../cad/a.stl")],
)
def test_a_design_outlives_meshes_outside_the_robots_folder(folder, file):
    saved(STL, "cad/a.stl")
    text = MESHED_MJCF.replace('"meshes" strippath="true"', f'"{folder.format(Path.cwd())}"')
    text = text.replace("cad/export/thigh.stl", file.format(Path.cwd()))
    files = longer(design_of(saved(text, "dog/dog.xml")), "dog.xml")
    assert set(files) == {"dog.xml", "cad/a.stl"}
    shutil.rmtree("cad")
    assert mujoco.MjModel.from_xml_path("out/dog.xml").nmesh == 2


@pytest.mark.parametrize(("top", "folder"), [("", ""), ("", "meshes/"), ("dog/", "meshes/")])
def test_an_archives_meshes_come_along_and_nothing_else_of_it(top, folder):
    text = MESHED_MJCF.replace('"meshes" strippath="true"', f'"{folder}"')
    text = text.replace("</asset>", '<mesh name="spare" file="spare/thigh.stl"/></asset>')
    meshes = {f"{folder}cad/export/thigh.stl": STL, f"{folder}spare/thigh.stl": b"spare" + STL[5:]}
    with zipfile.ZipFile("dog.mjz", "w") as archive:
        for name, content in (meshes | {"dog.xml": text, "notes.txt": PRIVATE}).items():
            archive.writestr(top + name, content)
    saved(PRIVATE, f"{folder}cad/export/thigh.stl")  # a namesake beside the archive
    files = longer(design_of("dog.mjz"), "dog.xml")
    assert files.pop("dog.xml") and files == meshes
    assert mujoco.MjModel.from_xml_path("out/dog.xml").nmesh == 3


def test_a_design_never_overwrites_a_mesh_of_the_robots():
    saved(STL, "a.stl")
    other = saved(b"another" + STL[7:], "dog/a.stl")
    assets = '<mesh name="m" file="../a.stl"/><mesh name="n" file="../dog/a.stl"/>'
    text = MJCF.replace("<worldbody>", f"<asset>{assets}</asset><worldbody>")
    design = design_of(saved(text, "dog/dog.xml"))
    with pytest.raises(Error, match="overwrite the robot's own"):
        design.write(design.original, "dog/new.xml")
    assert other.read_bytes().startswith(b"another")


def test_a_xacros_design_has_paths_that_ros_and_mujoco_can_follow():
    text = (FOLDER / "parent_path/urdf/dog.urdf").read_text()
    text = text.replace("../meshes/", "file://$(find dog)/meshes/").replace(
        "</robot>", "<gazebo><parameters>$(find dog)/gains.yaml</parameters></gazebo></robot>"
    )
    saved(STL, "dog/meshes/thigh.stl")
    files = longer(design_of(saved(text, "dog/urdf/dog.urdf.xacro")), "dog.urdf")
    for name, scheme in {"dog.urdf": "package://", "dog.portable.urdf": ""}.items():
        robot = ElementTree.fromstring(files[name])
        paths = {mesh.get("filename") for mesh in robot.iter("mesh")}
        assert paths == {f"{scheme}dog/meshes/thigh.stl"}
        assert Path(robot.findtext(".//parameters")) == Path("dog/gains.yaml").resolve()
    shutil.rmtree("dog")
    assert gnnpolicy.load_body("out/dog.urdf").legs
    assert mujoco.MjModel.from_xml_path("out/dog.portable.urdf").nmesh == 2


def test_a_stored_path_with_two_schemes_comes_back_with_one():
    saved(STL, "stored/dog/a.stl")
    robot = saved(in_urdf_mesh("file://package://dog/a.stl"), "stored/dog.urdf")
    assert b'"package://dog/a.stl"' in longer(design_of(robot), "dog.urdf")["dog.urdf"]


@pytest.mark.parametrize("rules", [os.path, ntpath])
def test_a_place_stays_in_its_folder_by_any_systems_rules(rules, monkeypatch):
    places = {
        "../meshes/thigh.stl": "meshes/thigh.stl",
        "..\\..\\meshes\\thigh.stl": "meshes/thigh.stl",
        "C:/cad/a.stl": "cad/a.stl",
        "C:\\cad\\..\\..\\a.stl": "a.stl",
        "C:a.stl": "C_a.stl",
        "\\\\server\\cad\\a.stl": "server/cad/a.stl",
        "/cad/./part:1.stl": "cad/part_1.stl",
    }
    with monkeypatch.context() as patch:
        patch.setattr(os, "path", rules)
        found = {written: inside(written) for written in places}
    assert found == places


@pytest.mark.parametrize("path", ["../meshes/", "..\\meshes\\", "C:\\cad\\meshes\\"])
def test_a_path_that_leads_out_is_changed_to_that_of_the_copy(path):
    saved(STL, "dog/meshes/thigh.stl")
    text = (FOLDER / "parent_path/urdf/dog.urdf").read_text().replace("../meshes/", path)
    files = longer(design_of(saved(text, "dog/urdf/dog.urdf")), "dog.urdf")
    [place] = {mesh.get("filename") for mesh in ElementTree.parse("out/dog.urdf").iter("mesh")}
    assert place.endswith("meshes/thigh.stl") and set(files) == {"dog.urdf", place}
    assert mujoco.MjModel.from_xml_path("out/dog.urdf").nmesh == 2
