"""The realistic robots, against MuJoCo's own kinematics and dynamics."""

from copy import copy
from functools import cache
from pathlib import Path

import mujoco
import numpy as np
import pytest
from disguise import AXES, PLAIN, disguised
from mujoco.batch import Batch

import gnnpolicy
from gnnpolicy.robots.generators.plans import draw_anatomy
from gnnpolicy.robots.generators.realistic import PLANS, robot
from gnnpolicy.robots.scene.floor import lowest_point

each_plan = pytest.mark.parametrize("plan", range(len(PLANS)))


@cache
def models_of(plan):
    return [robot(plan + len(PLANS) * seed).compile() for seed in range(3)]


def at_home(model):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    mujoco.mj_forward(model, data)
    return data


@each_plan
def test_robots_of_a_plan_have_their_legs_on_the_same_sides(plan):
    """They share one graph too."""
    sides = set()
    for seed in range(12):
        rng = np.random.default_rng(plan + len(PLANS) * seed)
        sides.add(tuple(leg.sole[1] > 0 for leg in draw_anatomy(rng, PLANS[plan]).legs))
    assert len(sides) == 1


@each_plan
def test_robots_of_a_plan_share_a_batch(plan):
    models = models_of(plan)
    batch = Batch(models[0], len(models), 1)
    batch.set_models(models)
    batch.reset(keyframe=0)
    batch.step(nstep=6)
    for model, qpos in zip(models, batch.qpos, strict=True):
        assert model.body_parentid.tolist() == models[0].body_parentid.tolist()
        assert model.geom_bodyid.tolist() == models[0].geom_bodyid.tolist()
        assert model.actuator_trnid[:, 0].tolist() == list(range(1, model.njnt))
        data = at_home(model)
        mujoco.mj_step(model, data, 6)
        np.testing.assert_allclose(qpos, data.qpos, atol=1e-9)


@each_plan
def test_a_robot_holds_its_keyframe(plan):
    for model in models_of(plan):
        data = at_home(model)
        # On soft ankles or none, a biped topples within a few times sqrt(height / g).
        seconds = 2 * np.sqrt(data.qpos[2] / 9.81) if PLANS[plan].legs == 2 else 2
        height = data.qpos[2]
        mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
        assert data.body("trunk").xmat[8] > np.cos(np.radians(6))
        assert data.qpos[2] == pytest.approx(height, rel=0.1)


@pytest.mark.parametrize("number", range(2 * len(PLANS)))
def test_a_disguise_is_the_same_robot(number):
    """At any pose, upright, every part is where the original's is, and has the same inertia."""
    original = models_of(number % len(PLANS))[number // len(PLANS)]
    disguise = disguised(number, seed=0, keyframe=True)
    model, scale = disguise.spec.compile(), disguise.choices["scale"]
    data, truth = at_home(model), at_home(original)
    frame = data.body("trunk").xmat.reshape(3, 3)
    np.testing.assert_allclose(frame @ AXES[disguise.up], [0, 0, 1], atol=1e-9)
    np.testing.assert_allclose(frame @ AXES[disguise.forward], [1, 0, 0], atol=1e-9)
    np.testing.assert_allclose(data.subtree_com[1], scale * truth.subtree_com[1], atol=1e-9)

    rng = np.random.default_rng(number)
    angles = {name: rng.uniform(*model.joint(name).range) for name in disguise.home}
    for name, angle in disguise.undisguised(angles).items():
        data.joint(name).qpos, truth.joint(name).qpos = angles[name], angle
    mujoco.mj_forward(model, data)
    mujoco.mj_forward(original, truth)
    for name in angles:
        ends = [disguise.undisguised({name: end})[name] for end in model.joint(name).range]
        np.testing.assert_allclose(sorted(ends), original.joint(name).range, atol=1e-9)
        np.testing.assert_allclose(data.body(name).xipos, scale * truth.body(name).xipos, atol=1e-9)
        inertia = scale**5 * truth.body(name).crb
        np.testing.assert_allclose(data.body(name).crb[:6], inertia[:6], rtol=1e-6, atol=1e-9)
    for leg, (_, foot) in enumerate(disguise.legs):
        name = f"leg{leg}_foot"
        assert model.geom(name).bodyid == model.body(foot).id
        np.testing.assert_allclose(data.geom(name).xpos, scale * truth.geom(name).xpos, atol=1e-9)
        np.testing.assert_allclose(data.geom(name).xmat, truth.geom(name).xmat, atol=1e-9)


def test_zero_poses_are_straight_flat_and_folded():
    drops = {}
    for zero in ("straight", "standing", "folded", "flat"):
        model = disguised(0, seed=0, **PLAIN | {"zero": zero}).spec.compile()
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        drops[zero] = data.joint("leg0_1").xanchor[2] - data.geom("leg0_foot").xpos[2]
    assert drops["straight"] > drops["standing"] > drops["folded"] > 0.01
    assert drops["flat"] == pytest.approx(0, abs=1e-9)


@each_plan
def test_a_stance_is_on_the_ground_and_its_targets_carry_the_weight(plan):
    for model in map(copy, models_of(plan)):
        model.opt.gravity = 0, 0, -9.81
        data = at_home(model)
        feet = [model.geom(f"leg{leg}_foot").id for leg in range(PLANS[plan].legs)]
        heights = [lowest_point(model, data, foot) for foot in feet]
        assert min(heights) == pytest.approx(0, abs=1e-9)
        assert max(heights) < (0.03 * 0.45 if PLANS[plan].rough else 1e-9)
        low, high = model.jnt_range[1:].T
        assert np.all((low < data.qpos[7:] - 0.1) & (data.qpos[7:] + 0.1 < high))

        # Upward forces under the feet must cancel all that gravity and the servos leave.
        jacobians = np.zeros((len(feet), 3, model.nv))
        for jacobian, foot in zip(jacobians, feet, strict=True):
            point = data.geom_xpos[foot].copy()
            if PLANS[plan].legs == 2:  # a flat foot is pressed abreast of the centre of mass
                point[0] = data.subtree_com[1, 0]
                assert abs(point[0] - data.geom_xpos[foot, 0]) < 0.31 * model.geom_size[foot, 0]
            mujoco.mj_jac(model, data, jacobian, None, point, model.geom_bodyid[foot])
        servos = model.actuator_gainprm[:, 0] * (data.ctrl - data.qpos[7:])
        left = data.qfrc_bias - np.concatenate([np.zeros(6), servos])
        forces = np.linalg.lstsq(jacobians[:, 2].T, left)[0]
        np.testing.assert_allclose(forces @ jacobians[:, 2], left, atol=1e-8)
        assert forces.min() > -1e-8
        alive = model.actuator_forcerange[:, 1] > 0.01 * model.actuator_forcerange.max()
        assert np.all(2 * np.abs(servos[alive]) < model.actuator_forcerange[alive, 1])


@pytest.mark.parametrize("number", [11, 23, 35])
def test_the_last_plan_is_a_biped_on_point_feet(number):
    legs = gnnpolicy.load_body(f"robot-{number}").legs
    assert [(len(leg.joints), leg.flat) for leg in legs] == [(3, False), (3, False)]


def test_bipeds_range_from_soft_to_stiff_and_from_slender_to_stocky():
    knees, ankles, heads, lengths = [], [], [], []
    for seed in range(40):
        model = robot(1 + len(PLANS) * seed).compile()
        length = model.qpos0[2]
        knee_kp, ankle_kp = model.actuator_gainprm[3:5, 0]
        knees.append(knee_kp / (model.body_mass.sum() * 9.81 * length))
        ankles.append(ankle_kp / knee_kp)
        heads.append(model.geom_size[model.body("trunk").geomadr[0] + 2, 0] / length)
        lengths.append(length)
    assert min(knees) < 0.5 < 2 < max(knees)
    assert min(ankles) < 0.4
    assert max(ankles) == pytest.approx(1)
    assert set(np.round(heads, 2)) == {0.13, 0.24}
    assert 0.23 < min(lengths) < 0.3 < 0.6 < max(lengths) < 0.7


def test_some_hexapods_have_one_dead_leg():
    dead = []
    for seed in range(18):
        torques = np.array([servo.forcerange[1] for servo in robot(2 + 12 * seed).actuators])
        dead.append(int(np.sum(torques < 1e-3 * torques.max())))
    assert set(dead) == {0, 3}


@each_plan
def test_only_rough_plans_have_a_slope(plan):
    for model in models_of(plan):
        assert np.linalg.norm(model.opt.gravity) == pytest.approx(9.81)
        slope = np.degrees(np.arctan2(np.hypot(*model.opt.gravity[:2]), -model.opt.gravity[2]))
        assert 0 < slope <= 3 if PLANS[plan].rough else slope == 0


def test_the_demo_robot_loads_as_written():
    body = gnnpolicy.load_body(Path(__file__).parents[2] / "assets" / "robots" / "demo.urdf")
    assert body.model.body_mass.sum() == pytest.approx(4)
    assert body.model.nu == 12
