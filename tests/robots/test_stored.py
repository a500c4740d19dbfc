"""A run's copies of its bodies: those of older releases, edited files and damaged copies."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import CASES, case, from_xml, random_policy

from gnnpolicy import Error, load_body
from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Origin
from gnnpolicy.robots.scene.surface import SKY, Surface
from gnnpolicy.runs import bodies
from gnnpolicy.runs.bodies import StoredBody, may_resume_with, store
from gnnpolicy.runs.sources import source_digest

CONFIG = BodyConfig(home=AS_IN_FILE)
OLD = sorted(path.stem for path in (CASES / "stored").glob("*.mjz"))
TETRAHEDRON = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def source(name):
    return next(path for path in CASES.rglob(f"{name}.*") if path.suffix != ".mjz")


def old_copy(name):
    """The fingerprint is left out, as if reading had changed it."""
    file = CASES / "stored" / f"{name}.mjz"
    return StoredBody(Origin(source(name).name), file, CONFIG, "run", 0.02, "", 0, format=1)


def as_first_stored(name):
    return old_copy(name).load()


def stored_again(name):
    return store(as_first_stored(name), Path("0"), "run", 0.02).load()


def marked_by_the_second_release(name):
    spec = mujoco.MjSpec.from_file(str(old_copy(name).file))
    spec.add_numeric(name="gnnpolicy/legacy", data=[1], size=1)
    spec.encode(f"{name}.mjz", spec.compile())
    return replace(old_copy(name), file=Path(f"{name}.mjz"), format=2).load()


@pytest.mark.parametrize("load", [as_first_stored, stored_again, marked_by_the_second_release])
def test_an_old_body_keeps_its_floor_its_scaling_and_its_damping(load):
    tiled = load("tiles")
    assert tiled.home.floor == 0
    assert Surface(tiled).under(np.array([0, 0, SKY])) == 0
    assert load("over").actions[0].span == 100
    assert np.linalg.norm(load("dc2").actions[0].effect) == pytest.approx(1)
    assert len(load("prism_locked").actions) == 2
    assert load("safety").actions[1].high == 1
    assert not joint_servos(load("safety")).damping.any()


def with_numeric(name, data):
    numeric = f'<custom><numeric name="gnnpolicy/{name}" data="{data}"/></custom><worldbody>'
    return from_xml(source("over").read_text().replace("<worldbody>", numeric))


def test_any_file_can_state_those_numbers():
    assert with_numeric("floor", "0.25").home.floor == 0.25
    assert [action.span for action in with_numeric("range/actuator 1", "-3 5").actions] == [
        2,
        4,
        2,
        2,
    ]
    assert np.linalg.norm(with_numeric("gain/actuator 0", "3").actions[0].effect) == pytest.approx(
        6
    )


@pytest.mark.parametrize(
    ("name", "data"),
    [("floor", "1 2"), ("range/actuator 0", "1"), ("range/actuator 0", "1 -1")],
)
def test_wrong_stated_numbers_are_named(name, data):
    with pytest.raises(Error, match=f"gnnpolicy/{name}"):
        with_numeric(name, data)


@pytest.mark.parametrize("name", OLD)
def test_an_old_run_resumes_with_its_own_file_and_says_so_but_with_no_other(name, caplog):
    assert may_resume_with(source(name), old_copy(name))
    assert "goes on with the run's copy" in caplog.text
    assert not may_resume_with(case(1), old_copy(name))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('<mass value="1"/>', '<mass value="1.01"/>'),
        ('xyz="0 0 .3"', 'xyz="0 0 .31"'),
        (".05 .05 .2", ".05 .06 .2"),
        ('"j1"', '"hip"'),
    ],
)
def test_an_old_run_refuses_a_file_with_other_masses_sizes_or_joints(old, new):
    file = Path(shutil.copy(source("safety"), "."))
    file.write_text(file.read_text().replace(old, new, 1))
    assert not may_resume_with(file, old_copy("safety"))


def test_a_file_that_no_longer_loads_does_not_hide_the_runs_copy():
    Path("broken.urdf").write_text("<robot>")
    with pytest.raises(Error, match="name no body"):
        may_resume_with("broken.urdf", old_copy("safety"))


def policy_of(file):
    policy = random_policy()
    policy.bodies = [store(load_body(file), Path("0"), "run", 0.02, file)]
    return policy


def test_a_runs_own_file_gives_its_copy_however_files_are_read_by_then(monkeypatch):
    policy = policy_of(source("over"))
    renamed = shutil.copy(source("over"), "renamed.xml")
    monkeypatch.setattr(bodies, "resolve", lambda *_: load_body("snake-3"))
    body = policy.task_on(renamed).body
    assert (body.name, len(body.actions)) == ("renamed.xml", 4)
    assert may_resume_with(renamed, policy.bodies[0])


def test_an_edit_other_settings_or_a_lost_copy_ask_for_a_fresh_reading():
    file = Path(shutil.copy(source("over"), "."))
    policy = policy_of(file)
    finer = replace(policy.config, body=BodyConfig(timestep=0.001))
    assert policy.with_config(finer).task_on(file).body.model.opt.timestep == 0.001
    file.write_text(file.read_text().replace('forcerange="-2 2"', 'forcerange="-3 3"', 1))
    assert policy.task_on(file).body.actions[0].span == 3
    assert not may_resume_with(file, policy.bodies[0])
    policy.bodies[0].file.unlink()
    assert policy.task_on(source("over")).body.actions[0].span == 2


def test_an_old_runs_file_is_read_afresh_with_a_note(caplog):
    policy = random_policy()
    policy.bodies = [old_copy("over")]
    with caplog.at_level(logging.INFO):
        assert policy.task_on(source("over")).body.actions[0].span == 2
    assert "name no body" in caplog.text


@pytest.mark.parametrize(
    ("main", "edited"),
    [
        ("scene.xml", "parts/bot.xml"),
        ("scene.xml", "parts/hand.xml"),
        ("scene.xml", "meshes/hat.obj"),
        ("robot.urdf", "meshes/hat.obj"),
    ],
)
def test_the_digest_covers_every_file_that_a_robot_names_and_not_its_place(main, edited):
    files = {
        "scene.xml": '<mujoco><compiler meshdir="meshes"/><include file="parts/bot.xml"/></mujoco>',
        "parts/bot.xml": '<mujoco><mesh file="hat.obj"/><model file="hand.xml"/></mujoco>',
        "parts/hand.xml": '<mujoco><include file="../scene.xml"/></mujoco>',
        "robot.urdf": '<robot><mesh filename="package://bot/meshes/hat.obj"/></robot>',
        "meshes/hat.obj": TETRAHEDRON,
    }
    for name, text in files.items():
        Path("bot", name).parent.mkdir(parents=True, exist_ok=True)
        Path("bot", name).write_text(text)
    moved = Path(shutil.copytree("bot", "elsewhere/bot"))
    assert source_digest(moved / main) == source_digest(Path("bot", main)) != ""
    (moved / edited).write_text(files[edited] + "\n")
    assert source_digest(moved / main) != source_digest(Path("bot", main))


@pytest.mark.parametrize("given", [case(11), "Hopper-v5"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_copy_is_named_and_the_original_is_not_blamed(given, share):
    stored = store(load_body(given), Path("0"), "run", 0.02)
    content = stored.file.read_bytes()
    stored.file.write_bytes(content[: int(share * len(content))])
    with pytest.raises(Error, match=rf"^The run's file {stored.file} is damaged\. Restore it"):
        stored.load()


def test_a_runs_file_is_never_run_as_xacro():
    stored = store(load_body(case(11)), Path("0"), "run", 0.02)
    Path("0.xacro").write_text(case(11).read_text())
    with pytest.raises(Error, match="damaged"):
        replace(stored, file=Path("0.xacro"), digest="").load()
