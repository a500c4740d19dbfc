"""Floors, motors and delays, as MuJoCo's reference defines them."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from mujoco.batch import Batch
from support import CASES, hold, noted, simulator, state_of

from gnnpolicy import Error, load_body
from gnnpolicy.runs.bodies import store
from gnnpolicy.sim.on_request import ON_REQUEST, OneByOne

SPEC = CASES / "spec"
SLAB = '<geom type="box" size="5 5 .5" pos="0 0 -.5"/>'
PLANE = '<geom type="plane" size="0 0 1"/>'
MOTOR = 'ctrlrange="-100 100" forcerange="-2 2"'


def changed(name, *pairs):
    text = (SPEC / name).read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    Path("r.xml").write_text(text)
    return "r.xml"


def assert_stands_at(body, floor):
    assert body.home.floor == pytest.approx(floor, abs=1e-6)
    assert hold(body, seconds=0.5).qpos[2] == pytest.approx(floor + 0.25, abs=0.04)


@pytest.mark.parametrize(
    ("name", "floor"),
    [("box_inside", 0), ("hfield_inside", 0.5), ("mocap_floor", 0.55), ("tiles", 0.5)],
)
def test_the_floor_is_found_in_the_file_and_in_its_stored_copy(name, floor):
    body = load_body(SPEC / f"{name}.xml")
    assert_stands_at(body, floor)
    assert not noted(body, "no floor")
    assert_stands_at(store(body, Path("copy"), "run", 0.02).load(), floor)


def grid(size, z):
    tile = f'<geom type="box" size="{size} {size} .1" pos="-.6 -.65 {z}"/>'
    row = f'<replicate count="13" offset="0 .1 0">{tile}</replicate>'
    return f'<replicate count="13" offset=".1 0 0">{row}</replicate>'


@pytest.mark.parametrize(
    ("world", "floor"),
    [
        pytest.param('<geom type="box" size="5 5 .005" pos="0 0 -.005"/>', 0, id="thin slab"),
        pytest.param('<geom type="cylinder" size="5 .5" pos="0 0 -.2"/>', 0.3, id="disc"),
        pytest.param(SLAB + '<geom type="box" size="5 5 .1" pos="0 0 2"/>', 0, id="ceiling"),
        pytest.param(grid(0.05, -0.1), 0, id="sunk into tiles"),
        pytest.param(grid(0.05, -0.05) + PLANE, 0.05, id="tiles on a plane"),
        pytest.param(PLANE + '<geom size=".02"/>', 0, id="pebble"),
        pytest.param(f'<body mocap="true"><body>{SLAB}</body></body>', 0, id="on a mocap body"),
    ],
)
def test_other_floors(world, floor):
    assert_stands_at(load_body(changed("box_inside.xml", (SLAB, world))), floor)


def test_a_robot_that_starts_inside_a_mesh_stands_on_it():
    corners = " ".join(f"{x} {y} {z}" for x in (-5, 5) for y in (-4, 4) for z in (-1, 0.2))
    asset = f'<asset><mesh name="m" vertex="{corners}"/></asset><worldbody>'
    file = changed("box_inside.xml", (SLAB, '<geom type="mesh" mesh="m"/>'), ("<worldbody>", asset))
    assert_stands_at(load_body(file), 0.2)


def test_geoms_that_collide_only_through_pairs_need_a_pair_with_a_floor():
    with pytest.raises(Error, match=r"only through <pair>.*contype"):
        load_body(SPEC / "pair_only.xml")
    floor = '<worldbody><geom name="floor" type="plane" size="0 0 1"/>'
    pairs = "<contact>" + "".join(f'<pair geom1="floor" geom2="g{i}"/>' for i in range(4))
    file = changed("pair_only.xml", ("<worldbody>", floor), ("<contact>", pairs))
    assert_stands_at(load_body(file), 0)


def at_rest_with(body, action):
    data = mujoco.MjData(body.model)
    body.put_home(data)
    body.write_ctrl(data.ctrl, np.full(len(body.actions), action))
    mujoco.mj_forward(body.model, data)
    return data


@pytest.mark.parametrize(
    ("changes", "ctrl", "torque"),
    [
        ([], 24, 10),
        ([('j0" nominal="24 10 30"', 'j0" nominal="12 3 50"')], 12, 3),
        ([('j0" nominal', 'j0" ctrlrange="-6 6" nominal')], 6, 2.5),
        ([('j0" nominal', 'j0" input="ff" nominal')], 10, 10),
        ([('nominal="24 10 30"', 'motorconst=".5" resistance="2" saturation="3 0 0"')], 12, 3),
        (
            [
                (' nominal="24 10 30"', ""),
                ("<worldbody>", '<default><dcmotor nominal="48 20 30"/></default><worldbody>'),
            ],
            48,
            20,
        ),
    ],
)
def test_a_full_action_is_a_dc_motors_nominal_voltage(changes, ctrl, torque):
    given = load_body(changed("dc2.xml", *changes))
    for body in (given, store(given, Path("copy"), "run", 0.02).load()):
        data = at_rest_with(body, 1)
        assert (data.ctrl[0], data.qfrc_actuator[6]) == pytest.approx((ctrl, torque), rel=1e-4)
        assert np.linalg.norm(body.actions[0].effect) == pytest.approx(torque, rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "torque"),
    [
        ([], 2),
        ([(MOTOR, MOTOR + ' gear="-3"')], -6),
        ([("<motor", '<general gainprm="10"')], 2),
        ([(' forcerange="-2 2"', ' gear="5"'), ("<joint ", '<joint actuatorfrcrange="-4 4" ')], 4),
        ([('forcerange="-2 2"', 'forcerange="-200 200"')], 100),
    ],
)
def test_a_full_action_is_the_force_that_a_motor_has(changes, torque):
    body = load_body(changed("over.xml", *changes))
    for action in (1, 0.5, -1):
        assert at_rest_with(body, action).qfrc_actuator[6] == pytest.approx(action * torque)


def test_a_delayed_servo_holds_its_home_pose_from_the_first_step():
    body = load_body(changed("delay.xml", ("<worldbody>", '<option gravity="0 0 0"/><worldbody>')))
    data = mujoco.MjData(body.model)
    body.put_home(data)
    mujoco.mj_step(body.model, data, 20)
    assert data.qpos[7] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("file", ["derived.xml", "derived_sensor.xml"])
@pytest.mark.parametrize("name", ON_REQUEST)
def test_fields_that_mujoco_fills_only_for_sensors(file, name):
    model = mujoco.MjModel.from_xml_path(str(SPEC / file))
    batch, data = Batch(model, 2, 1, persistent=True), mujoco.MjData(model)
    batch.bind("ctrl")[:] = data.ctrl[:] = 0.3
    batch.step(nstep=40, stage=mujoco.mjtStage.mjSTAGE_VEL.value)
    mujoco.mj_step(model, data, 40)
    for stage in (
        "forward",
        "rnePostConstraint",
        "subtreeVel",
        "energyPos",
        "energyVel",
        "inverse",
    ):
        getattr(mujoco, f"mj_{stage}")(model, data)
    values = OneByOne(batch, model).field(name, solved=False)
    assert np.abs(values).max() > 0.1 and np.allclose(values[1], getattr(data, name), atol=1e-4)


def test_a_task_reads_those_fields_and_a_delayed_servo_starts_at_home():
    env = simulator(SPEC / "delay.xml")
    state = state_of(env)
    assert state.history[:, 27:52] == pytest.approx(0.5)  # the first servo's 25 past controls
    for _ in range(25):
        env.step(torch.zeros(4, 3))
    weight = 9.81 * state.body.mass
    assert state.cfrc_ext[:, :, 5].sum(axis=1) == pytest.approx(weight, rel=0.2)
    assert state.subtree_linvel.any() and state.cacc.any()
