"""Files as people save them, and the limits of size."""

import time
import zipfile
from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import CASES, QUICK, case, random_policy
from urdf import joint, link, write

import gnnpolicy
from gnnpolicy import Error, load_body, train
from gnnpolicy.config import settings
from gnnpolicy.runs.bodies import fingerprint

STRESS = CASES / "stress"
SAVES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "blank first line": lambda text: f"\n{text}\n\n".encode(),
}
SETTINGS = '# réglages\nsteps = 1e6\n[learner]\nkl = "penalty"\n'


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_another_editors_file_gives_the_same_result(save):
    for number in (1, 11):
        file = Path(f"Mon Robot é{case(number).suffix.upper()}")
        file.write_bytes(save(case(number).read_text()))
        assert fingerprint(load_body(file)) == fingerprint(load_body(case(number)))
    Path("my.toml").write_bytes(save(SETTINGS))
    assert settings.read("my.toml") == {"steps": 1_000_000, "learner.kl": "penalty"}


def test_a_windows_code_page_in_a_comment_is_harmless():
    Path("r.urdf").write_bytes(case(11).read_text().replace("<!--", "<!-- © 90°").encode("cp1252"))
    assert fingerprint(load_body("r.urdf")) == fingerprint(load_body(case(11)))


def test_utf_16_is_named_as_the_cause():
    Path("r.xml").write_text(case(1).read_text(), encoding="utf-16")
    Path("my.toml").write_text(SETTINGS, encoding="utf-16")
    for call in (lambda: load_body("r.xml"), lambda: settings.read("my.toml")):
        with pytest.raises(Error, match="UTF-8"):
            call()


def test_a_name_is_read_in_the_declared_encoding_and_never_garbled():
    assert load_body(STRESS / "latin1.urdf").model.joint("hüfte_l").name == "hüfte_l"
    Path("r.urdf").write_bytes(case(11).read_text().replace("left_hip", "hüfte").encode("cp1252"))
    with pytest.raises(Error, match=r"Line \d+ has a name that is not UTF-8"):
        load_body("r.urdf")


def test_a_comment_may_come_before_the_declaration():
    body = load_body(STRESS / "comment_first.urdf")
    assert fingerprint(body) == fingerprint(load_body(case(11)))


def test_a_fault_in_an_included_file_names_that_file():
    with pytest.raises(Error, match=r"09_robot\.xml.*UTF-16"):
        load_body(STRESS / "inc_u16" / "s.xml")
    Path("part.xml").write_text('<!-- (c) -->\n<?xml version="1.0"?><mujoco/>')
    Path("r.xml").write_text('<mujoco><include file="part.xml"/></mujoco>')
    with pytest.raises(Error, match=r"part\.xml.*comment comes before"):
        load_body("r.xml")


def test_an_included_file_may_have_its_includers_name():
    Path("parts").mkdir()
    Path("parts/r.xml").write_text(case(1).read_text())
    Path("r.xml").write_text('<mujoco><include file="parts/r.xml"/></mujoco>')
    assert fingerprint(load_body("r.xml")) == fingerprint(load_body(case(1)))


def test_odd_names_survive_a_stored_run():
    name = 'genou <é> & "co"'
    escaped = "genou &lt;é&gt; &amp; &quot;co&quot;"
    Path("r.urdf").write_text(case(11).read_text().replace("left_hip", escaped), encoding="utf-8")
    assert train("r.urdf", steps=1, config=QUICK).policy.bind().model.joint(name).name == name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[learner]\nepoch = 3", "Did you mean 'learner.epochs'"),
        ("[learnr]\nepochs = 3", "Did you mean 'learner.epochs'"),
        ("gamma = 0.9", "Did you mean 'learner.gamma'"),
        ("[learner]\ngamma = 0,9", "not valid TOML.*line 2"),
        ('[learner]\ngamma = "0,9"', "must be a number"),
        ("[learner]\nepochs = true", "whole number"),
        ("[learner]\nlr = 1\nLR = 2", "given twice"),
        ("[task]\nname = 3", "must be text"),
    ],
)
def test_a_mistake_in_a_config_file_is_named(text, message):
    Path("my.toml").write_text(text)
    with pytest.raises(Error, match=f"my.toml.*{message}"):
        settings.read("my.toml")


def test_keys_and_choices_may_be_in_any_case():
    read = settings.read({"Learner": {"KL": "Penalty", "gae-lambda": 1}})
    assert read == {"learner.kl": "penalty", "learner.gae_lambda": 1.0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<mujoco><option collision="some"/></mujoco>', "all, dynamic, predefined"),
        ('<mujoco><worldbody><geom size=".1/2"/></worldbody></mujoco>', "size"),
        ("<mujoco><worldbody>", "malformed"),
        ('<mujoco><include file="gone.xml"/></mujoco>', "gone.xml"),
        ("<mujoco/>", "no joints"),
        ('<robot name="r"><link name="a"/></robot>', "no moving joints"),
        ('<sdf version="1.6"/>', "MJCF or URDF"),
        (f"<robot>{joint('a', 'b')}{joint('b', 'a')}</robot>", "loop"),
        ("<![ nonsense", "MJCF or URDF"),
        ("", "is empty"),
        ("<!DOCTYPE html>\n<html><body><p>robot.urdf", "web page"),
        ('<?xml version="1.0"?><sdf><model name="r"/></sdf>', "is SDF"),
        ("version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_its_cause(text, message):
    Path("r.xml").write_text(text)
    with pytest.raises(Error, match=f"Cannot use r.xml.*{message}"):
        load_body("r.xml")


def test_a_robot_without_actuators_can_be_inspected_but_not_trained():
    Path("r.xml").write_text(case(1).read_text().split("<actuator>")[0] + "</mujoco>")
    assert len(gnnpolicy.inspect("r.xml")["nodes"]) == 5
    with pytest.raises(Error, match="has no actuators"):
        train("r.xml")


def star():
    """A URDF with 50 arms of 20 joints."""
    text = link(0, 500)
    for i in range(1, 1001):
        parent, at = (i - 1, "0 0 -.2") if i % 20 != 1 else (0, f"{np.cos(i)} {np.sin(i)} 0")
        text += link(i, shape='<sphere radius=".01"/>') + joint(parent, i, at)
    return write(text)


@pytest.mark.parametrize("source", ["centipede-334", "star"])
def test_a_body_of_1000_joints_loads_and_acts(source):
    controller = random_policy().bind(star() if source == "star" else source)
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    ctrl = controller.act(data)
    assert len(ctrl) == 1000 and np.isfinite(ctrl).all()


BOMB = '<replicate count="1000">' * 3 + '<geom size="1"/>' + "</replicate>" * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"<mujoco><worldbody>{BOMB}</worldbody></mujoco>", "parts"),
        ("<mujoco><worldbody>" + "<body>" * 100_000, "nesting"),
        ("<mujoco><worldbody>" + "<body><joint/></body>" * 100_000, "joints"),
        ("<mujoco>" + " " * 21_000_000, "bytes"),
        ("<robot>" + "".join(joint(i, i + 1, kind="fixed") for i in range(5000)), "chain"),
    ],
    ids=lambda value: value[:12],
)
def test_past_a_limit_the_refusal_is_quick(text, message):
    Path("r.xml").write_text(text)
    began = time.process_time()
    with pytest.raises(Error, match=f"{message}.*the limit is"):
        load_body("r.xml")
    assert time.process_time() - began < 3


def packed(files, archive):
    """Write files, of which the first is r.xml, into a folder or an archive."""
    if not archive:
        for name, text in files.items():
            Path(name).write_text(text)
        return "r.xml"
    with zipfile.ZipFile("r.mjz", "w") as out:
        for name, text in files.items():
            out.writestr(name, text)
    return "r.mjz"


def attaching(file, count=1):
    attach = f'<replicate count="{count}"><attach model="m" body="b" prefix="p"/></replicate>'
    asset = f'<asset><model name="m" file="{file}"/></asset>'
    return f'<mujoco>{asset}<worldbody><body name="b">{attach}</body></worldbody></mujoco>'


INCLUDES = '<mujoco><include file="a.xml"/></mujoco>'
GEOMS = '<mujoco><worldbody><replicate count="{}"><geom size="1"/></replicate></worldbody></mujoco>'


@pytest.mark.parametrize("archive", [False, True])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"r.xml": attaching("r.xml")}, "attaches itself: r.xml -> r.xml"),
        ({"r.xml": INCLUDES, "a.xml": attaching("./r.xml")}, "r.xml -> a.xml -> r.xml"),
        ({"r.xml": INCLUDES, "a.xml": GEOMS.format(50_001)}, "the limit is"),
        ({"r.xml": GEOMS.format(49_000)}, "replicate.*the limit is"),
        ({"r.xml": attaching("a.xml", 100), "a.xml": GEOMS.format(1000)}, "parts.*the limit is"),
        ({"r.xml": INCLUDES, "a.xml": "<mujoco/>" + " " * 2000}, "a.xml.*bytes, and the limit"),
        ({"r.xml": '<mujoco><flexcomp count="99 99 99"/></mujoco>'}, "parts.*the limit is"),
    ],
)
def test_cycles_and_limits_are_seen_through_other_files(files, message, archive, monkeypatch):
    monkeypatch.setattr("gnnpolicy.robots.io.limits.MAX_FILE_BYTES", 2000)
    with pytest.raises(Error, match=message):
        load_body(packed(files, archive))


def test_an_archive_loads_and_a_cut_one_is_called_damaged():
    file = Path(packed({"r.xml": INCLUDES, "a.xml": case(1).read_text()}, archive=True))
    assert fingerprint(load_body(file)) == fingerprint(load_body(case(1)))
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(Error, match=r"r\.mjz.*damaged"):
        load_body(file)


def test_a_range_is_refused_before_its_bodies_are_built():
    began = time.process_time()
    with pytest.raises(Error, match="no body 'centipede-401'"):
        train("centipede-3..401")
    assert time.process_time() - began < 3


def test_a_run_that_cannot_fit_in_memory_is_refused():
    with pytest.raises(Error, match=r"at most 100,000.*--learner\.sims"):
        train("centipede-20", config={"learner.sims": 1e6})
