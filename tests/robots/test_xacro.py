"""Xacro files, in packages as people lay them out."""

import shutil
import sys
from pathlib import Path

import pytest
from support import noted
from urdf import arm, joint, link, mesh, write, write_mesh

from gnnpolicy import Error, load_body
from gnnpolicy.robots.stored import fingerprint, store

MACRO = f"""<xacro:macro name="segment" params="name parent mass:=${{2 * half}}">
  {link("${name}", "${mass}", at="0 0 .1")}{joint("${parent}", "${name}", "0 0 .2")}
</xacro:macro>"""


def xacro(name, text, encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    robot = f'<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">\n{text}</robot>'
    path.write_text(f'<!-- © -->\n<?xml version="1.0"?>\n{robot}', encoding=encoding)
    return path


def include(name):
    return f'<xacro:include filename="{name}"/>'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize(
    "written",
    ["$(find bot)/urdf/parts/a.xacro", "$(find renamed)/urdf/parts/a.xacro", "parts/a.xacro"],
)
def test_a_xacro_is_the_robot_that_it_expands_to(written, encoding):
    xacro("my ws/bot/urdf/parts/a.xacro", include("b.xacro"), encoding)
    xacro("my ws/bot/urdf/parts/b.xacro", MACRO, encoding)
    file = xacro(
        "my ws/bot/urdf/r.urdf.XACRO",
        f"""<xacro:arg name="half" default="0.25"/><xacro:property name="half" value="$(arg half)"/>
        {include(written)}{link("base")}<xacro:segment name="a" parent="base"/>
        <xacro:if value="${{half > 0}}"><xacro:segment name="b" parent="a" mass="1"/></xacro:if>
        <gazebo><plugin><file>$(find not_installed)/gains.yaml</file></plugin></gazebo>""",
        encoding,
    )
    by_hand = link("base") + link("a", 0.5, at="0 0 .1") + link("b", 1, at="0 0 .1")
    by_hand += joint("base", "a", "0 0 .2") + joint("a", "b", "0 0 .2")
    assert fingerprint(load_body(file)) == fingerprint(load_body(write(by_hand)))


@pytest.mark.parametrize("prefix", ["package://hand", "$(find hand)", "file://$(find hand)"])
def test_meshes_and_yaml_are_found_and_a_run_keeps_only_the_result(prefix, monkeypatch):
    write_mesh("src/hand/meshes/part.obj")
    Path("src/hand/sizes.yaml").write_text("mass: 0.75")
    sizes = (
        """<xacro:property name="sizes" value="${xacro.load_yaml('$(find hand)/sizes.yaml')}"/>"""
    )
    robot = arm(mass="${sizes.mass}", shape=mesh(f"{prefix}/meshes/part.obj"))
    stored = store(load_body(xacro("src/bot/r.xacro", sizes + robot)), Path("0"), "reach", 0.02)
    shutil.rmtree("src")
    monkeypatch.setitem(sys.modules, "xacro", None)
    model = stored.load().model
    assert (model.nmesh, model.body("fore").mass[0]) == (1, 0.75)


def test_xacros_warnings_are_notes(capfd):
    body = load_body(xacro("r.xacro", include("none*.xacro") + arm()))
    assert noted(body, "Xacro warns") and capfd.readouterr() == ("", "")


def bomb(levels):
    calls = ("<link/>", *(f"<xacro:m{level}/>" * 10 for level in range(levels)))
    macros = (f'<xacro:macro name="m{i}">{call}</xacro:macro>' for i, call in enumerate(calls))
    return "".join(macros) + f"<xacro:m{levels}/>"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (include("$(find lidar)/urdf/lidar.xacro"), "lidar/urdf/lidar.xacro.*ROS_PACKAGE_PATH"),
        (include("r.xacro"), "includes itself"),
        ('<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/>', "calls itself"),
        (arm(mass="${weight}"), "'weight' is not defined"),
        (arm(mass="$(arg weight)"), "weight.*xacro:arg"),
        ("<xacro:leg/>", "unknown macro name: xacro:leg"),
        (MACRO, "only defines macros"),
        ("<link>", "mismatched tag: line 4"),
        (bomb(9), "elements or more when expanded"),
    ],
    ids=lambda value: value[:16],
)
def test_a_xacro_that_cannot_be_expanded_is_refused_with_its_cause(text, message, monkeypatch):
    monkeypatch.setattr("gnnpolicy.robots.io.limits.MAX_XACRO_ELEMENTS", 2000)
    with pytest.raises(Error, match=f"Cannot use r.xacro.*{message}"):
        load_body(xacro("r.xacro", text))


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xacro", None)
    with pytest.raises(Error, match=r'pip install "gnnpolicy\[xacro\]"'):
        load_body(xacro("r.xacro", arm()))
