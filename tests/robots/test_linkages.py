"""Legs with rods, four-bars, gears and differentials. MuJoCo's own constraints are the oracle."""

import copy
from dataclasses import replace
from functools import cache
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from designs import design_of, saved, values
from linked_robots import GRIPPER, MJCF, PUSHROD
from support import SEED, from_xml, hold, noted, simulator

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.deploy.deployed import Deployed
from gnnpolicy.robots.generators import linked
from gnnpolicy.robots.legs.leg_model import SOLE, leg_model
from gnnpolicy.runs.bodies import store
from gnnpolicy.sim.batch import data_layout
from gnnpolicy.training.exporting.export import _describe
from gnnpolicy_runtime.simulation import measure

SERVOS = {"body.servo.motors": True}
GENERATED = [f"linked-{number}" for number in range(len(linked.PLANS))]
HIP = "yaw roll pitch"


@cache
def loaded(name):
    return from_xml(MJCF[name], **SERVOS) if name in MJCF else gnnpolicy.load_body(name)


@cache
def locomotion():
    return gnnpolicy.load_run("locomotion").policy


def names(body, joints):
    return {body.model.joint(joint).name.split("left_")[1] for joint in joints}


def gap(model, qpos):
    """Return the largest error of any equality, in m or rad."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_forward(model, data)
    return np.abs(data.efc_pos[: data.ne]).max()


def with_equality(text, equality):
    return text.replace("<equality>", f"<equality>{equality}", 1)


@pytest.mark.parametrize(
    ("name", "motors", "bones"),
    [
        ("two_rods", f"{HIP} knee upper lower", f"{HIP} knee ankle tilt"),
        ("piston", f"{HIP} piston ankle tilt", f"{HIP} knee ankle tilt"),
        ("geared", f"{HIP} rotor ankle tilt", f"{HIP} knee ankle tilt"),
        ("belts", f"{HIP} knee inner_shaft outer_shaft", f"{HIP} knee ankle tilt"),
        ("bird", f"{HIP} knee toe", f"{HIP} knee tarsus toe"),
        ("five_bars", "roll fore aft", "roll aft knee"),
    ],
)
def test_a_leg_runs_down_its_bones_and_is_driven_by_its_motors(name, motors, bones):
    body = loaded(name)
    assert len(body.legs) == (4 if name == "five_bars" else 2)
    assert names(body, body.legs[0].joints) == set(motors.split())
    assert names(body, body.legs[0].chain) == set(bones.split())


@pytest.mark.parametrize("name", MJCF)
def test_a_stance_is_solved_with_the_loops_closed(name):
    body = loaded(name)
    assert noted(body, "is solved") and not noted(body, "cannot stand")
    assert gap(body.model, body.home.data.qpos) < 1e-5


def foot_when_settled(body, model, turn):
    """Drive the first leg's servos `turn` from home. Return their turn, and the foot's motion."""
    leg = body.legs[0]
    addresses = model.jnt_qposadr[list(leg.joints)]
    data = mujoco.MjData(model)
    data.qpos[:] = body.home.data.qpos
    targets = data.qpos.copy()
    targets[addresses] += turn
    data.ctrl[:] = targets[model.jnt_qposadr[model.actuator_trnid[:, 0]]]
    mujoco.mj_step(model, data, round(0.8 / model.opt.timestep))
    mujoco.mj_kinematics(model, data)

    def in_trunk(pose):
        trunk = pose.xmat[body.robot.root_body].reshape(3, 3)
        foot = pose.xmat[leg.foot].reshape(3, 3)
        point = pose.xpos[leg.foot] + foot @ leg.point - pose.xpos[body.robot.root_body]
        return point @ trunk, trunk.T @ foot

    point, rotation = in_trunk(data)
    home_point, home_rotation = in_trunk(body.home.data)
    change = rotation @ home_rotation.T
    sole_turn = (change - change.T)[[2, 0, 1], [1, 2, 0]] / 2
    motion = np.append((point - home_point) / body.leg_length, SOLE * sole_turn)
    return (data.qpos - body.home.data.qpos)[addresses], motion


@pytest.mark.parametrize("name", [*MJCF, *GENERATED])
def test_the_jacobian_and_the_hessian_are_those_of_mujocos_constraints(name):
    body = loaded(name)
    model = copy.copy(body.model)
    model.opt.gravity[:] = 0
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    model.dof_frictionloss[:] = 0
    legs = leg_model(body)
    motors = len(body.legs[0].joints)
    jacobian = legs.jacobian[0, :, :motors]
    hessian = legs.hessian[0].reshape(3, 6, 6)[:, :motors, :motors]
    rows = 6 if len(body.legs) == 2 else 3
    rng = np.random.default_rng(SEED)
    for _ in range(2):
        turn = 0.05 * rng.uniform(-1, 1, motors) / legs.ratio[0, :motors]
        forth, ahead = foot_when_settled(body, model, turn)
        back, behind = foot_when_settled(body, model, -turn)
        assert forth * legs.ratio[0, :motors] == pytest.approx(
            turn * legs.ratio[0, :motors], abs=0.01
        )
        assert (ahead - behind)[:rows] == pytest.approx(
            (jacobian @ (forth - back))[:rows], abs=6e-4
        )
        curve = (ahead + behind - jacobian @ (forth + back))[:3]
        expected = (hessian @ forth @ forth + hessian @ back @ back) / 2
        assert curve == pytest.approx(expected, abs=3e-5)


def test_a_geared_motor_is_described_and_limited_as_the_knee_feels_it():
    geared = leg_model(loaded("geared"))
    direct = leg_model(loaded("two_rods"))
    knee = 3
    assert geared.ratio[0, knee] == pytest.approx(1 / 6)
    assert geared.give[0, knee] == pytest.approx(36 * direct.give[0, knee], rel=0.01)
    # The knee's limits are -0.1 and 2, and the motor has none of its own.
    assert [geared.low[0, knee], geared.high[0, knee]] == pytest.approx([-12, 0.6], abs=0.05)


@pytest.mark.parametrize("name", ["five_bars", "linked-0"])
def test_the_servos_carry_the_weight_through_the_linkages(name):
    body = loaded(name)
    motors = body.model.jnt_qposadr[[joint for leg in body.legs for joint in leg.joints]]
    assert hold(body).qpos[motors] == pytest.approx(body.home.data.qpos[motors], abs=0.03)


@pytest.mark.parametrize(("joint", "position"), [("knee", 0.9), ("piston", -0.04)])
def test_a_home_pose_may_place_a_bone_or_its_motor(joint, position):
    home = {f"{side}_{joint}": position for side in ("left", "right")}
    body = from_xml(MJCF["piston"], **SERVOS, **{"body.home": home})
    assert body.home.data.joint(f"left_{joint}").qpos == pytest.approx(position)
    assert gap(body.model, body.home.data.qpos) < 1e-5 and not noted(body, "cannot stand")


@pytest.mark.parametrize("name", ["two_rods", "five_bars", "geared"])
def test_episodes_start_in_different_poses_with_the_loops_closed(name):
    body = loaded(name)
    starts = simulator(body, sims=8).state.data("qpos").numpy()
    assert (
        starts[:, body.model.jnt_qposadr[body.legs[0].linkages[0].linkage.motors[0]]].std() > 3e-3
    )
    assert max(gap(body.model, qpos) for qpos in starts) < 1e-3


def test_only_default_constraints_under_servos_are_made_rigid():
    assert (
        noted(loaded("pushrod"), "made rigid") and loaded("pushrod").model.eq_solimp[0, 0] > 0.999
    )
    chosen = MJCF["pushrod"].replace("<connect", '<connect solref=".01 1"')
    for body in (from_xml(chosen, **SERVOS), from_xml(MJCF["pushrod"])):
        assert not noted(body, "made rigid") and body.model.eq_solimp[0, 0] == 0.9


def test_a_keyframe_keeps_its_pose_when_tendons_get_shafts():
    leg = "0 0 -.35 .72 -.37 0 "
    key = f'<keyframe><key name="home" qpos="0 0 .83 1 0 0 0 {leg * 2}"/></keyframe></mujoco>'
    body = from_xml(MJCF["belts"].replace("</mujoco>", key), **SERVOS)
    assert noted(body, "keyframe 'home'") and noted(body, "given a joint")
    assert body.model.key_qpos[0, 7:] == pytest.approx([*map(float, leg.split() * 2), *[-0.37] * 4])


@pytest.mark.parametrize("name", ["gripper", *MJCF])
def test_locomotion_walks_it_untouched(name):
    controller = locomotion().bind(GRIPPER if name == "gripper" else loaded(name))
    model = controller.model
    data = mujoco.MjData(model)
    controller.reset(data)
    height = data.qpos[2]
    while data.time < 2.5:
        data.ctrl[:] = controller.act(data, goal=(0.4, 0.0, 0.0))
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
    assert 0.6 < data.qpos[0] < 1.2 and data.qpos[2] > 0.85 * height
    if name == "gripper":
        assert abs(data.joint("rocker_joint").qpos[0]) < 0.05


def test_the_function_that_is_exported_needs_only_the_motors_encoders():
    policy = locomotion()
    controller = policy.bind(PUSHROD)
    model = controller.model
    deployed = Deployed(policy.actor, controller._task, policy.config)
    about = _describe(deployed, controller._task)
    assert set(about["joints"]) == {model.joint(j).name for j in model.actuator_trnid[:, 0]}
    data = mujoco.MjData(model)
    controller.reset(data)
    inputs = deployed.inputs | {"goal": (0.4, 0, 0)}
    for _ in range(20):
        inputs |= measure(model, data, about)
        given = [torch.tensor(np.array(inputs[name])).float() for name in deployed.inputs]
        ctrl, inputs["state"], *_ = (output.detach().numpy() for output in deployed(*given))
        data.ctrl[:] = controller.act(data, goal=inputs["goal"])
        assert ctrl == pytest.approx(data.ctrl, abs=1e-3)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))


@pytest.mark.parametrize(
    "equality",
    [
        '<connect name="extra" body1="trunk" anchor="0 0 0"/>',
        '<connect name="extra" body1="left_shin" body2="right_shin" anchor="0 0 0"/>',
        '<weld name="extra" body1="left_foot" body2="left_thigh"/>',
    ],
    ids=["to the world", "between legs", "between motors"],
)
def test_a_loop_that_is_no_legs_own_is_refused(equality):
    spec = mujoco.MjSpec.from_string(with_equality(MJCF["pushrod"], equality))
    with pytest.raises(Error, match=r"closed loop of 'extra'.*gnnpolicy train"):
        locomotion().bind(spec)


def test_a_body_that_was_stored_without_linkages_is_read_without_them():
    stored = store(loaded("geared"), Path("body"), "walk", 0.02)
    assert len(stored.load().linkages) == 2
    old = replace(stored, format=3).load()
    assert not old.linkages and all(leg.joints == leg.chain for leg in old.legs)


def test_a_design_bends_its_keyframe_through_the_gears():
    original = loaded("geared")
    qpos = " ".join(map(str, original.home.data.qpos))
    text = MJCF["geared"].replace(
        "</mujoco>", f'<keyframe><key qpos="{qpos}"/></keyframe></mujoco>'
    )
    design = design_of(saved(text, "robot.xml"), "body.servo.motors = true")
    body = design.build(values(design, left_thigh__length=0.38))
    assert body.legs[0].reach == pytest.approx(original.legs[0].reach + 0.05, abs=1e-3)
    assert not noted(body, "is solved") and gap(body.model, body.model.key_qpos[0]) < 1e-4
    with pytest.raises(Error, match="motors on tendons"):
        design_of(saved(MJCF["belts"], "belts.xml"), "body.servo.motors = true")


@pytest.mark.parametrize("plan", range(len(linked.PLANS)))
def test_generated_linkages_stand_as_their_plain_robots_and_share_a_batch(plan):
    layouts = set()
    for family in range(4):
        number = family * len(linked.PLANS) + plan
        body = gnnpolicy.load_body(f"linked-{number}")
        plain = gnnpolicy.load_body(f"robot-{linked.plain_number(number)}")
        assert body.home.keyframe == 0 and gap(body.model, body.home.data.qpos) < 1e-9
        for leg, plain_leg in zip(body.legs, plain.legs, strict=True):
            assert len(leg.linkages) == len(linked.PLANS[plan].linkages)
            assert len(leg.joints) == len(plain_leg.joints)
            assert leg.patch == pytest.approx(plain_leg.patch)
        layouts.add(data_layout(body.model))
    assert len(layouts) == 1
