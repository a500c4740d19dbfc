"""Files that a robot names by their ROS package."""

from pathlib import Path

import pytest
from support import noted
from urdf import arm, include, joint, link, mesh, write, write_mesh, xacro

from gnnpolicy import Error, load_body
from gnnpolicy.robots.io.assets.paths import locate
from gnnpolicy.robots.io.xacro.expansion import expand_xacro
from gnnpolicy.robots.io.xml_scan import scan

ARM_MASS = 3.5


def package(folder, name):
    Path(folder).mkdir(parents=True)
    Path(folder, "package.xml").write_text(f"<package><name> {name} </name></package>")


def load_of(name, mass):
    return link(name, mass) + joint("base", name, kind="fixed", limit="")


@pytest.fixture(autouse=True)
def workspace(monkeypatch):
    """Two packages with files of the same names, in folders that are not named as they are."""
    monkeypatch.delenv("ROS_PACKAGE_PATH", raising=False)
    package("ws [1]/src/bot-main", "bot")
    package("ws [1]/src/vendor/deep/pack-1.0", "pack")
    for folder, mass in (("bot-main", 0.25), ("vendor/deep/pack-1.0", 3)):
        xacro(f"ws [1]/src/{folder}/urdf/load.xacro", load_of("load", mass))
        write_mesh(f"ws [1]/src/{folder}/meshes/part.obj")


def robot(text):
    return xacro("ws [1]/src/bot-main/urdf/r.xacro", arm() + text)


@pytest.mark.parametrize("entry", ["ws [1]", "ws [1]/src", "ws [1]/src/vendor/deep/pack-1.0"])
def test_a_package_is_found_at_any_depth_and_beats_a_namesake(entry, monkeypatch):
    monkeypatch.setenv("ROS_PACKAGE_PATH", entry)
    body = load_body(robot(include("$(find pack)/urdf/load.xacro")))
    assert body.model.body_mass.sum() == ARM_MASS + 3
    assert noted(body, "pack-1.0")
    found = locate("package://pack/meshes/part.obj", Path("ws [1]/src/bot-main/urdf").resolve())
    assert found.samefile("ws [1]/src/vendor/deep/pack-1.0/meshes/part.obj")


@pytest.mark.parametrize("name", ["load.xacro", "l*.xacro"])
def test_a_missing_packages_include_is_not_taken_from_another(name):
    with pytest.raises(Error, match="ROS_PACKAGE_PATH"):
        load_body(robot(include(f"$(find pack)/urdf/{name}")))


def test_a_missing_packages_mesh_is_not_taken_from_another():
    text = arm(shape=mesh("package://pack/meshes/part.obj"))
    with pytest.raises(Error, match="ROS_PACKAGE_PATH"):
        load_body(write(text, "ws [1]/src/bot-main/urdf/r.urdf"))


def test_one_unmarked_folder_is_not_taken_for_two_packages():
    Path("ws [1]/src/bot-main/package.xml").unlink()
    both = include("$(find bot)/urdf/load.xacro") + include("$(find pack)/urdf/load.xacro")
    with pytest.raises(Error, match="both packages 'bot' and 'pack'"):
        load_body(robot(both))


@pytest.mark.parametrize("pattern", ["$(find bot)/urdf/extras/*.xacro", "extras/[ab].xacro"])
def test_a_pattern_includes_every_match(pattern):
    for name, mass in (("a", 1), ("b", 2)):
        xacro(f"ws [1]/src/bot-main/urdf/extras/{name}.xacro", load_of(name, mass))
    body = load_body(robot(include(pattern)))
    assert body.model.body_mass.sum() == ARM_MASS + 3
    assert not noted(body, "warns")


def test_the_expanded_text_has_uris_for_meshes_and_real_paths_elsewhere():
    text = f"""{mesh("file://$(find bot)/meshes/part.obj")}{mesh("$(find bot)/meshes/part.obj")}
    <parameters>$(find bot)/a.yaml $(find absent)/b.yaml package://bot/c</parameters>
    <plugin filename="file://$(find bot)/d.so"/>"""
    root = scan(expand_xacro(robot(text), []))
    folder = Path("ws [1]/src/bot-main").resolve().as_posix()
    assert {item["filename"] for item in root.find("mesh")} == {"package://bot/meshes/part.obj"}
    parameters = f"{folder}/a.yaml $(find absent)/b.yaml package://bot/c"
    assert root.find("parameters")[0].text == parameters
    assert root.find("plugin")[0]["filename"] == f"file://{folder}/d.so"
