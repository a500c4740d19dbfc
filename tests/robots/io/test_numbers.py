"""Numbers that no robot has, in URDF and in MJCF."""

from pathlib import Path

import numpy as np
import pytest
from support import DEMO, noted, task_for
from urdf import LIMIT, arm, link, quadruped, write

from gnnpolicy import Error, load_body

MJCF = """<mujoco><compiler angle="radian"/><option gravity="0 0 -9.8"/><worldbody>
<body name="inf" pos="0 0 1"><joint name="nan" range="-1 1" damping="0.1" armature="0.1"/>
<geom size=".1" mass="1" friction="1"/></body></worldbody>
<actuator><position joint="nan" kp="9" forcerange="-inf inf"/></actuator></mujoco>"""


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ('value="3"', 'value="-3"', "negative"),
        ('value="3"', 'value="nan"', "not finite"),
        ('value="3"', 'value="inf"', "not finite"),
        ('value="3"', 'value="1e999"', "not finite"),
        ('ixy="0"', 'ixy="NaN"', "not finite"),
        ('xyz="0 0 0"', 'xyz="nan 0 0"', "not finite"),
        ('xyz="0 1 0"', 'xyz="0 inf 0"', "not finite"),
        ('size=".4', 'size="-.4', "negative"),
        ('velocity="8"', 'velocity="-20"', "negative"),
        ('effort="10"', 'effort="-10"', "negative"),
        ('effort="10"', 'effort="nan"', "not finite"),
        ("<limit", '<dynamics damping="-1"/><limit', "negative"),
    ],
)
def test_a_urdfs_impossible_number_is_refused_with_its_line(good, bad, message):
    with pytest.raises(Error, match=rf"Line \d+ has <.*{message}"):
        load_body(write(quadruped().replace(good, bad, 1)))


@pytest.mark.parametrize("included", [False, True])
@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ('mass="1"', 'mass="nan"', "not finite"),
        ('mass="1"', 'mass="inf"', "not finite"),
        ('pos="0 0 1"', 'pos="nan 0 1"', "not finite"),
        ("-9.8", "-inf", "not finite"),
        ('damping="', 'damping="-', "negative"),
        ('armature="', 'armature="-', "negative"),
        ('friction="', 'friction="-', "negative"),
        ('kp="', 'kp="-', "negative"),
    ],
)
def test_an_mjcfs_impossible_number_is_refused_with_its_line(good, bad, message, included):
    Path("part.xml").write_text(MJCF.replace(good, bad))
    Path("scene.xml").write_text('<mujoco><include file="part.xml"/></mujoco>')
    with pytest.raises(Error, match=rf"Line \d+ has <.*{message}"):
        load_body("scene.xml" if included else "part.xml")


def test_names_and_infinite_ranges_are_no_slips():
    Path("r.xml").write_text(MJCF)
    assert load_body("r.xml").model.joint("nan").range.tolist() == [-1, 1]


def limited(low, high):
    return write(arm().replace(LIMIT, f'<limit lower="{low}" upper="{high}" effort="9"/>', 1))


@pytest.mark.parametrize(("low", "high"), [(-40, 40), (-180, 180), (0, 360), (-22, 5), (-28.6, 0)])
def test_limits_in_degrees_are_refused(low, high):
    with pytest.raises(Error, match="look like degrees: 'to_column'"):
        load_body(limited(low, high))
    Path("r.xml").write_text(MJCF.replace('"-1 1"', f'"{low} {high}"'))
    with pytest.raises(Error, match="look like degrees"):
        load_body("r.xml")


@pytest.mark.parametrize("end", [6.98, 12.57, 31.416])
def test_a_joint_may_turn_several_times(end):
    assert load_body(limited(-end, end)).model.jnt_range[0].tolist() == [-end, end]


def test_a_joint_with_one_endless_limit_keeps_its_other_stop():
    model = load_body(limited(-0.5, "inf")).model
    assert model.jnt_limited[0]
    assert model.jnt_range[0] == pytest.approx([-0.5, 2 * np.pi])


def test_a_guessed_mass_is_noted_on_a_root_that_moves():
    legs = quadruped().split("\n", 1)[1]
    file = write(link("trunk", None, '<box size=".4 .2 .06"/>', "0 0 0") + legs)
    assert noted(load_body(file), "'trunk' has no mass, so 4.8 kg")
    assert not noted(load_body(file, config={"body": {"root": "fixed"}}), "has no mass")


@pytest.mark.parametrize("dt", [0.0125, 0.001])
@pytest.mark.parametrize("source", [DEMO, "Hopper-v5", "robot-0"])
def test_the_physics_step_is_fitted_to_the_period_that_is_asked_for(source, dt):
    task = task_for(source, config={"body.dt": dt})
    assert task.dt == pytest.approx(dt, rel=1e-9)
    assert task.body.model.opt.timestep <= load_body(source).model.opt.timestep
