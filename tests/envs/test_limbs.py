"""The pattern policy: its kinematics, its symmetries, and its way through training."""

import copy
from functools import cache

import mujoco
import numpy as np
import pytest
import torch
from disguise import PLAIN, disguised
from support import (
    DEMO,
    case,
    forward,
    mujoco_batch,
    pattern_run,
    simulator,
    state_of,
    task_for,
    unclocked,
)

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.envs.interface import Observed
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.policies.pattern.observation import COLUMNS, LIMB_FEATURES
from gnnpolicy.robots.legs.leg_model import JOINTS, leg_model
from gnnpolicy.runs.policy import Policy
from gnnpolicy.training import defaults

PATTERN = defaults.complete({"network.kind": "pattern"}, {}, {})
BRIEF = {"learner.sims": 4, "learner.horizon": 4, "task.length": 6, "threads": 1}


@cache
def random_policy():
    actor, _ = make_networks(PATTERN.network, ModelSpec(), 0)
    generator = torch.Generator().manual_seed(0)
    for parameter in actor.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    return Policy(actor, PATTERN, [], ModelSpec())


def feet_of(body, qpos):
    data = mujoco.MjData(body.model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(body.model, data)
    bodies = [data.body(leg.foot) for leg in body.legs]
    pairs = zip(bodies, body.legs, strict=True)
    return np.array([foot.xpos + foot.xmat.reshape(3, 3) @ leg.point for foot, leg in pairs])


@pytest.mark.parametrize("number", [0, 1, 2, 6, 10])
def test_a_leg_sees_its_foot_where_mujoco_puts_it(number):
    env = simulator(f"robot-{number}", sims=1, config=PATTERN)
    state, rng = state_of(env), np.random.default_rng(number)
    body, home = state.body, state.body.home.data.qpos
    state.qpos[0] = home + np.r_[np.zeros(7), rng.uniform(-0.2, 0.2, len(home) - 7)]
    forward(env)
    moved = (feet_of(body, state.qpos[0]) - feet_of(body, home)) / body.leg_length
    moved[:, 1] *= leg_model(body).side
    seen = env.observe()[:, 0, COLUMNS["foot"]][:, :3].numpy()
    assert np.abs(moved).max() > 0.1 and seen == pytest.approx(moved, abs=0.015)


@pytest.mark.parametrize("number", [0, 2])
def test_an_action_moves_the_foot_as_far_as_it_says(number):
    env = simulator(f"robot-{number}", sims=1, config=PATTERN)
    body = state_of(env).body
    model, blank = leg_model(body), Observed(torch.zeros_like(env.observe()))
    action = torch.tensor([[1.0], [-0.5], [0.7]]).repeat(len(body.legs), 1)
    still, targets = (env.action_map(x, blank)[0].numpy() for x in (0 * action, action))
    qpos = body.home.data.qpos + np.r_[np.zeros(7), targets - still]
    moved = (feet_of(body, qpos) - feet_of(body, body.home.data.qpos)) / body.leg_length
    moved[:, 1] *= model.side
    assert moved == pytest.approx(np.tile([0.22, -0.08, 0.098], (len(moved), 1)), abs=0.02)
    assert model.jacobian.shape == (len(moved), 6, JOINTS)


@pytest.mark.parametrize(("number", "lifted_together"), [(0, [0, 3]), (2, [0, 2, 4]), (1, [0])])
def test_neighbours_alternate(number, lifted_together):
    phase = leg_model(gnnpolicy.load_body(f"robot-{number}")).phase
    assert np.flatnonzero(phase == phase[0]).tolist() == lifted_together


def test_swapping_the_sides_swaps_the_actions():
    graph, actor = simulator("robot-2", sims=1, config=PATTERN).graph, random_policy().actor
    seen = torch.randn(6, 2, len(LIMB_FEATURES), generator=torch.Generator().manual_seed(0))
    mean = actor(seen, graph)[0].mean
    assert torch.allclose(actor(seen.roll(3, 0), graph)[0].mean, mean.roll(9, 0), atol=1e-5)
    seen[5] += 1  # and every leg hears of another
    assert (actor(seen, graph)[0].mean != mean).all()


def path_of(controller, goal, seconds):
    """Return the data after a controller has driven its model for a while."""
    model, data = controller.model, mujoco.MjData(controller.model)
    controller.reset(data)
    while data.time < seconds:
        data.ctrl[:] = controller.act(data, goal=goal)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
    return data


@pytest.mark.parametrize("number", [0, 1])
def test_reversed_reordered_and_turned_joints_change_no_motion(number):
    spelling = {"reverse": True, "reorder": True, "rotate": True}
    copies = [disguised(number, 3, **PLAIN | changes) for changes in ({}, spelling)]
    controllers = [random_policy().bind(one.spec) for one in copies]
    first, second = (path_of(one, (0.3, 0.1, 0.4), 0.3).subtree_com[1] for one in controllers)
    assert first == pytest.approx(second, abs=2e-3)


def test_the_policy_needs_no_height_heading_or_linear_velocity():
    controller = random_policy().bind("robot-0")
    data = path_of(controller, (0.3, 0, 0), 0.1)
    moved = copy.copy(data)
    moved.qpos[:3] += 1
    moved.qvel[:3] += 2
    mujoco.mju_mulQuat(moved.qpos[3:7], np.array([0.8, 0, 0, 0.6]), data.qpos[3:7])
    ctrls = [controller.reset() or controller.act(one, goal=(0.3, 0, 0)) for one in (data, moved)]
    assert ctrls[0] == pytest.approx(ctrls[1], abs=1e-5)


def test_the_controller_acts_as_training_does():
    task = task_for("robot-5", config=PATTERN)
    env, controller = simulator("robot-5", sims=1, config=PATTERN), random_policy().bind("robot-5")
    state, data, seen = state_of(env), mujoco.MjData(task.body.model), env.observe()
    for _ in range(10):
        data.qpos[:], data.qvel[:] = state.qpos[0], state.qvel[0]
        ctrl = controller.act(data, goal=state_of(env).goal[0])
        seen = env.step(random_policy().actor(seen, env.graph)[0].mean.detach()).observation
        assert ctrl == pytest.approx(state.ctrl[0], abs=1e-5)


def test_a_model_with_torque_motors_gets_torques_at_every_physics_step():
    model = disguised(12, 0, **PLAIN | {"motors": True}).spec.compile()
    controller = gnnpolicy.load_run(pattern_run()).policy.bind(model)
    assert controller.model is model and controller.dt == model.opt.timestep
    assert not model.actuator_biasprm.any()
    assert path_of(controller, (0.4, 0, 0), 3).qpos[0] == pytest.approx(1.0, abs=0.25)


@pytest.mark.parametrize("kind", ["pattern", "graph"])
def test_siblings_differ_and_a_run_of_them_resumes_exactly(kind):
    config = BRIEF | {"network.kind": kind, "task.random.siblings": 0.5}
    job = {"bodies": ["robot-0", "robot-3"], "config": config | {"task.random.delay": 0.02}}
    whole = gnnpolicy.train(steps=80, **job)
    gnnpolicy.train(steps=48, out="halves", **job)
    resumed = gnnpolicy.train(steps=80, out="halves", resume=True, **job)
    assert unclocked(resumed.metrics) == unclocked(whole.metrics)
    batch = mujoco_batch(simulator("robot-0", config=config | {"network.kind": "pattern"}))
    assert len({batch.get_model(sim).body_mass.sum() for sim in range(3)}) == 3


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("walker-horse", "only in a plane"),
        ("reacher-2", "base is fixed"),
        (case(1), "fewer than two legs"),
    ],
)
def test_a_body_that_it_cannot_drive_gets_the_reason_and_another_command(body, words):
    with pytest.raises(Error, match=f"{words}.*gnnpolicy train"):
        gnnpolicy.evaluate("locomotion", body)


def test_fine_tuning_needs_no_other_setting_and_training_without_it_gets_a_tip(caplog):
    caplog.set_level("INFO", "gnnpolicy")
    tuned = gnnpolicy.train(DEMO, init=pattern_run(), steps=1, config=BRIEF)
    assert tuned.config.network.kind == "pattern" and tuned.policy.bodies[0].task == "walk"
    shipped = gnnpolicy.load_run(pattern_run()).policy.actor.normaliser
    assert torch.equal(tuned.policy.actor.normaliser.mean, shipped.mean)
    assert "Tip" not in caplog.text
    gnnpolicy.train(DEMO, steps=1, config=BRIEF)
    assert "--init locomotion" in caplog.text
