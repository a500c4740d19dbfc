"""Xacro files, in packages as people lay them out."""

import shutil
import sys
from pathlib import Path

import pytest
from support import noted
from urdf import arm, include, joint, link, mesh, write, write_mesh, xacro

from gnnpolicy import Error, load_body
from gnnpolicy.robots.io.xacro.expansion import expand_xacro
from gnnpolicy.robots.io.xml_scan import scan
from gnnpolicy.robots.loading import expand
from gnnpolicy.runs.bodies import fingerprint, store

MACRO = f"""<xacro:macro name="segment" params="name parent mass:=${{2 * half}}">
  {link("${name}", "${mass}", at="0 0 .1")}{joint("${parent}", "${name}", "0 0 .2")}
</xacro:macro>"""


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
        (include("$(find lidar)/urdf/lidar.xacro"), "lidar./urdf/lidar.xacro.*ROS_PACKAGE_PATH"),
        (include("r.xacro"), "includes itself"),
        ('<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/>', "calls itself"),
        (arm(mass="${weight}"), "'weight' is not defined"),
        (arm(mass="$(arg weight)"), "weight.*xacro:arg"),
        ("<xacro:leg/>", "unknown macro name: xacro:leg"),
        (MACRO, "only defines macros"),
        (include("$(find lidar)/urdf/*.xacro"), "lidar/urdf.*ROS_PACKAGE_PATH"),
        (arm(mass="${'1'*10**10}"), "10,000,000,000 letters"),
        (arm(mass="${9**9**9}"), "power is too large"),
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


@pytest.mark.parametrize("name", ["r.xacro.urdf", "r.xacro.xml", "r.urdf"])
def test_only_a_name_that_ends_in_xacro_is_expanded(name):
    xacro(f"folder/{name}", arm(mass="${1 + 1}"))
    xacro("folder/other.xacro", arm())
    (file,) = expand("folder")
    with pytest.raises(Error, match="unexpanded xacro"):
        load_body(file)


def test_an_expansion_is_stopped_at_its_time_limit(monkeypatch):
    monkeypatch.setattr("gnnpolicy.robots.io.limits.MAX_XACRO_SECONDS", 1)
    with pytest.raises(Error, match="not expanded after 1 s"):
        load_body(xacro("r.xacro", arm(mass="${python.sum(python.range(10**15))}")))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
def test_an_expansion_is_stopped_at_its_memory_limit():
    with pytest.raises(Error, match="ran out of memory"):
        load_body(xacro("r.xacro", arm(mass="${'1'.ljust(2 * 10**9)}")))


def values(*expressions, before="", name="r.xacro"):
    text = before + "".join(f'<value of="{expression}"/>' for expression in expressions)
    return [value["of"] for value in scan(expand_xacro(xacro(name, text), [])).find("value")]


def test_expressions_compute_with_numbers_text_and_data(monkeypatch):
    monkeypatch.setenv("ROBOT_MODEL", "b2")
    xacro("bot/urdf/part.xacro", '<xacro:property name="width" value="${2 * 3}"/>')
    Path("bot/config").mkdir()
    Path("bot/config/a.yaml").write_text("leg: {mass: 2, _ends: [1, 5]}\nturn: !degrees 90 * 2")
    before = """<xacro:property name="data" value="${xacro.load_yaml('../config/a.yaml')}"/>
    <xacro:property name="form" value="{}_{side:>2}"/><xacro:arg name="n" default="4"/>
    <xacro:include filename="part.xacro" ns="part"/>"""
    expected = {
        "${round(degrees(atan2(1, 1)) + math.sqrt(4) * 2**-1)}": "46",
        "${data.leg.mass + data['leg']._ends[1] + part.width}": "13",
        "${data.turn == pi}": "True",
        "${data.get('arm', 7)} ${python.sorted(data.keys())[0]}": "7 leg",
        "${'-'.join([word.upper() for word in 'a b'.split()]) * 2}": "A-BA-B",
        "${python.sum(end * part.width for end in data.leg._ends)}": "36",
        "${list(map(lambda end: -end, data.leg._ends))[::-1]}": "[-5, -1]",
        "${list(map(str.strip, [' a']))[0]} ${dict(a=1)['a']} ${'%.1f' % 2}": "a 1 2.0",
        "${form.format('leg', side='l')}": "leg_ l",
        "${python.type(1) == int} ${'form' in python.vars()}": "True True",
        "${unknown if False else xacro.arg('n')}": "4",
        "$(eval n * 2)": "8",
        "$(env ROBOT_MODEL) $(optenv ROBOT_LIDAR none)": "b2 none",
    }
    assert values(*expected, before=before, name="bot/urdf/r.xacro") == list(expected.values())


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("${[item.__class__ for item in [1]]}", "uses '.__class__'"),
        ("${(item for item in [1]).gi_frame}", "uses '.gi_frame'"),
        ("${python.vars(xacro.load_yaml)}", "takes 0 positional"),
        ("${python.type('a', (), dict())}", "takes 1 positional"),
        ("${form.format(1)}", "uses the field '0.real'"),
        ("$(eval open)", "'open' is not defined"),
        ("${xacro.load_yaml('../other.yaml')}", "neither in the robot's folder"),
        ("${xacro.load_yaml('$(find bot)/../other.yaml')}", "neither in the robot's folder"),
        ("${xacro.load_yaml('.private/a.yaml')}", "hidden"),
        ("${xacro.load_yaml('unit.yaml')}", "uses '.__class__'"),
    ],
)
def test_expressions_reach_nothing_else(expression, message):
    Path("bot/.private").mkdir(parents=True)
    Path("other.yaml").write_text("a: 1")
    Path("bot/.private/a.yaml").write_text("a: 1")
    Path("bot/unit.yaml").write_text("a: !degrees (lambda:pi.__class__)()")
    form = '<xacro:property name="form" value="{0.real}"/>'
    with pytest.raises(Error, match=message):
        values(expression, before=form, name="bot/r.xacro")


def test_python_files_beside_the_robot_are_not_imported():
    Path("yaml.py").write_text("raise SystemExit(3)")
    assert values("$(eval 1 + 1)") == ["2"]
