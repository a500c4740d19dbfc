"""`Policy.bind`, `Controller` and `evaluate`."""

import copy

import mujoco
import numpy as np
import pytest
import torch
from support import QUICK, case, random_policy, random_state, state_of

from gnnpolicy import Error, evaluate, load_body, train
from gnnpolicy.policies.kinds import env_for


@pytest.mark.parametrize("source", ["centipede-4", case(4), case(5), case(9)])
def test_a_plain_mujoco_loop_follows_the_simulator(source):
    policy = random_policy()
    controller, sim = (
        policy.bind(source),
        env_for([policy.task_on(source)], policy.config, 1, 0, 1),
    )
    model, state, goal = controller.model, state_of(sim), None
    data = mujoco.MjData(model)
    controller.reset(data)
    data.qpos[:], data.qvel[:] = state.qpos[0], state.qvel[0]
    if sim.state.robot_tasks[0].name == "reach":
        goal = state.goal[0].copy()
    for _ in range(4):
        with torch.no_grad():
            assert not sim.step(policy.actor(sim.observe(), sim.graph)[0].mean).episodes
        data.ctrl[:] = controller.act(data, goal=goal)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
        assert np.allclose(data.ctrl, state.ctrl[0], atol=1e-4)
        assert np.allclose(data.qpos, state.qpos[0], atol=1e-4)


def test_act_ignores_stale_fields_repeats_and_leaves_data_untouched():
    body = load_body(case(1))
    controller, fresh, stale = random_policy().bind(body), random_state(body), random_state(body, 1)
    stale.qpos[:], stale.qvel[:] = fresh.qpos, fresh.qvel
    before = copy.copy(stale)
    assert np.array_equal(controller.act(stale), controller.act(fresh))
    assert np.array_equal(controller.act(stale), controller.act(stale))
    for field in ("qpos", "qvel", "ctrl", "xpos", "cvel", "qacc_warmstart"):
        assert np.array_equal(getattr(stale, field), getattr(before, field))


def test_a_callers_model_is_used_as_it_is():
    model = mujoco.MjModel.from_xml_path(str(case(9).parent / "parts" / "09_robot.xml"))
    geoms, controller = model.ngeom, random_policy().bind(model)
    assert controller.model is model and model.ngeom == geoms
    data = mujoco.MjData(model)
    controller.reset(data)
    assert data.qpos[2] == 0.281 and controller.act(data).shape == (2,)


def test_the_period_is_the_arguments_else_the_bodys_else_the_runs():
    policy = train("Hopper-v5", steps=1, config=QUICK).policy
    assert policy.bind().dt == 0.008
    assert policy.bind("centipede-4").dt == 0.05
    assert policy.bind("centipede-4", task="run").dt == 0.05
    assert policy.bind(case(1)).dt == 0.008
    assert policy.bind("centipede-4", dt=0.033).dt == 0.03
    assert policy.bind("centipede-4", dt=1e-4).dt == 0.01


def test_the_task_is_the_arguments_else_the_bodys_else_the_runs_if_it_fits(small_run):
    def task(body, **keywords):
        return evaluate(small_run, body, episodes=1, **keywords)[0]["task"]

    assert task("snake-3", task="RUN") == "run"
    assert task("snake-3") == "snake"
    assert task(load_body("centipede-6").source) == "centipede"
    assert [task(case(1)), task(case(2))] == ["run", "reach"]


def test_wrong_data_and_goals_are_refused(small_run):
    controller = small_run.policy.bind(case(1))
    data = mujoco.MjData(controller.model)
    with pytest.raises(Error, match="does not belong"):
        controller.act(mujoco.MjData(load_body(case(3)).model))
    with pytest.raises(Error, match="a heading in radians"):
        controller.act(data, goal=(1, 2, 3))


def test_evaluation_repeats_and_a_row_does_not_depend_on_its_neighbours(small_run):
    rows = evaluate(small_run.policy, ["snake-3", "centipede-6"], episodes=3)
    assert evaluate(small_run.policy, "centipede-6", episodes=3) == rows[1:]
    assert rows[0]["return_mean"] == pytest.approx(np.mean(rows[0]["returns"]))
    for change in ({"seed": 1}, {"stochastic": True}):
        assert evaluate(small_run, "snake-3", episodes=3, **change) != rows[:1]


def test_more_episodes_than_simulations_are_all_different(small_run):
    assert len(set(evaluate(small_run, "snake-3", episodes=60)[0]["returns"])) == 60


def test_distance_is_what_the_reward_paid_for(small_run):
    row = evaluate(small_run, "Swimmer-v5", episodes=2)[0]
    assert row["distance"] == pytest.approx(row["return_mean"] * 0.04, abs=1e-4)
    assert row["speed"] == pytest.approx(row["distance"] / (25 * 0.04))
