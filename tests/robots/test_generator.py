"""The realistic robots, against MuJoCo's own kinematics and dynamics."""

from functools import cache

import mujoco
import numpy as np
import pytest
from mujoco.batch import Batch

from gnnpolicy.robots.generators.realistic import PLANS, robot

each_plan = pytest.mark.parametrize("plan", range(len(PLANS)))


@cache
def models_of(plan):
    return [robot(plan + len(PLANS) * seed).compile() for seed in range(5)]


def at_home(model):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    mujoco.mj_forward(model, data)
    return data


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
    seconds = 1 if PLANS[plan].legs == 2 else 2  # a biped needs active balance in the end
    for model in models_of(plan):
        data = at_home(model)
        height = data.qpos[2]
        mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
        assert data.body("trunk").xmat[8] > np.cos(np.radians(6))
        assert data.qpos[2] == pytest.approx(height, rel=0.1)
