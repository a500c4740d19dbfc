"""A run's copies of its bodies: those of the first release, and damaged ones."""

import shutil
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import CASES, case, random_policy

from gnnpolicy import Error, load_body
from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.robots.body import Origin
from gnnpolicy.runs.bodies import StoredBody, as_trained, fingerprint, same_robot, store

CONFIG = BodyConfig(home=AS_IN_FILE)
OLD = sorted(path.stem for path in (CASES / "stored").glob("*.mjz"))


def source(name):
    return next(path for path in CASES.rglob(f"{name}.*") if path.suffix != ".mjz")


def old_copy(name):
    """The fingerprint is left out, as if reading had changed it."""
    file = CASES / "stored" / f"{name}.mjz"
    return StoredBody(Origin(source(name).name), file, CONFIG, "run", 0.02, "", 0, is_legacy=True)


def as_first_released(name):
    body = load_body(source(name))
    return as_trained(body, [old_copy(name)], CONFIG)


def test_an_old_run_keeps_its_floor_and_its_scaling_even_when_stored_again():
    for keep in (lambda body: body, lambda body: store(body, Path("0"), "run", 0.02).load()):
        assert keep(as_first_released("tiles")).home.floor == 0
        assert keep(as_first_released("over")).actions[0].span == 100
        assert np.linalg.norm(keep(as_first_released("dc2")).actions[0].effect) == pytest.approx(1)
    assert len(as_first_released("prism_locked").actions) == 2
    assert as_first_released("safety").actions[1].high == 1


def test_a_callers_model_of_an_old_runs_robot_is_scaled_as_in_training():
    model = mujoco.MjModel.from_xml_path(str(source("over")))
    body = load_body(model)
    copy = as_trained(body, [replace(old_copy("over"), fingerprint=fingerprint(body))], CONFIG)
    assert copy.model is model and (body.actions[0].span, copy.actions[0].span) == (2, 100)


@pytest.mark.parametrize("name", OLD)
def test_a_file_is_the_robot_that_was_stored_of_it_and_no_other(name):
    body = load_body(source(name))
    other = "dc2" if name == "over" else "over"
    assert same_robot(body, old_copy(name)) and not same_robot(body, old_copy(other))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("safety", '<mass value="1"/>', '<mass value="1.01"/>'),
        ("safety", 'xyz="0 0 .3"', 'xyz="0 0 .31"'),
        ("safety", ".05 .05 .2", ".05 .06 .2"),
        ("safety", 'ixx=".01"', 'ixx=".011"'),
        ("safety", 'upper="1"', 'upper="1.1"'),
        ("safety", 'effort="20"', 'effort="21"'),
        ("safety", 'velocity="5"', 'velocity="6"'),
        ("safety", '<axis xyz="0 1 0"/>', '<axis xyz="0 -1 0"/>'),
        ("safety", "<limit", '<dynamics friction=".1"/><limit'),
        ("safety", '"j1"', '"hip"'),
        ("over", 'forcerange="-2 2"', 'forcerange="-3 3"'),
        ("over", 'damping=".5"', 'damping=".6"'),
        ("over", "<worldbody>", '<option timestep=".001"/><worldbody>'),
        ("tiles", "-.7 -.7 .4", "-.7 -.7 .3"),
    ],
)
def test_an_edited_file_is_another_robot(name, old, new):
    file = Path(shutil.copy(source(name), "."))
    unedited = load_body(file)
    assert as_trained(unedited, [old_copy(name)], CONFIG) is not unedited
    file.write_text(file.read_text().replace(old, new, 1))
    body = load_body(file)
    assert as_trained(body, [old_copy(name)], CONFIG) is body


def test_other_settings_ask_for_a_fresh_reading():
    body = load_body(source("over"), config={"body.servo.span": 0.1})
    assert as_trained(body, [old_copy("over")], CONFIG) is body
    body = load_body(source("over"))
    assert as_trained(body, [old_copy("over")], BodyConfig()) is body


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
        replace(stored, file=Path("0.xacro")).load()


def test_a_policy_that_is_given_an_old_runs_own_file_uses_the_stored_copy():
    policy = random_policy(config={"body.home": AS_IN_FILE})
    policy.bodies = [old_copy("over")]
    assert policy.task_on(source("over")).body.actions[0].span == 100
