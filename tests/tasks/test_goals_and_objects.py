"""A user's task with a goal of its own, objects in its scene, and a success."""

import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest

import gnnpolicy
from gnnpolicy import Error, Task
from gnnpolicy.cli.main import main
from gnnpolicy_runtime import Driver

EXAMPLE = Path(__file__).parents[2] / "examples" / "push.py"
PUSH = runpy.run_path(EXAMPLE)
QUICK = {"learner.sims": 4, "learner.horizon": 8, "task.length": 10}


def task_with_goal(goal, size):
    class Given(Task):
        goal_size = size

        def reset(self, state, sims, rng):
            state.goal[sims] = goal

        def reward(self, state):
            return -np.abs(state.action).sum(axis=1)

        def ended(self, state):
            return self.success(state)

        def success(self, state):
            return (np.arange(state.sims) < 3) & (state.steps >= 2)

    return Given


def column(env, observation, name):
    return observation[:, env.features.index(name)]


@pytest.mark.parametrize("size", [1, 3, 5])
def test_every_node_reads_the_goal_as_it_is(size):
    goal = [0.5, 0.2, 0.1, -3.0, 7.0][:size]
    env = gnnpolicy.make_env("reacher-3", task_with_goal(goal, size))
    observation, _ = env.reset(seed=0)
    names = ["goal_x", "goal_y", "goal_z", "goal[3]", "goal[4]"]
    for name, value in zip(names, goal, strict=False):
        np.testing.assert_allclose(column(env, observation, name), value, rtol=1e-6)
    np.testing.assert_allclose(column(env, observation, "forward_x"), 1, atol=1e-6)


def test_a_goal_that_is_not_declared_is_refused():
    with pytest.raises(Error, match="goal_size = 3"):
        gnnpolicy.make_env("reacher-3", task_with_goal([0.5, 0.2, 0.1], 0)).reset()


@pytest.mark.parametrize("size", [2, 5])
def test_a_controller_and_an_export_take_the_goal(size, tmp_path):
    goal = np.linspace(0.1, 0.5, size)
    task = task_with_goal(goal, size)
    run = gnnpolicy.train("reacher-3", task=task, steps=64, out=tmp_path, config=QUICK, threads=1)
    controller = run.policy.bind(task=task)
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    ctrl = controller.act(data, goal=goal)
    assert not np.allclose(ctrl, controller.act(data, goal=[*goal[:-1], 9.0]), atol=1e-7)
    with pytest.raises(Error, match=f"{size} numbers"):
        controller.act(data, goal=[1, 2, 3])
    driver = Driver(gnnpolicy.export(run, task=task, out=tmp_path / "arm.onnx"))
    np.testing.assert_allclose(driver.act(driver.about["home"] | {"goal": goal}), ctrl, atol=1e-5)

    [row] = gnnpolicy.evaluate(run, task=task, episodes=4)
    assert (row["success_rate"], row["fell"]) == (0.75, 0)
    with pytest.raises(Error, match="reads a goal of"):
        gnnpolicy.evaluate(run, task=task_with_goal(np.zeros(4), 4))


def test_an_object_is_a_node_that_knows_its_place_from_the_tip():
    env = gnnpolicy.make_env(PUSH["arm"](0.25, 0.25), PUSH["Push"])
    observation, _ = env.reset(seed=0)
    assert env.graph.num_nodes == 4
    assert sorted(env.graph.edge_index[1, env.graph.edge_index[0] == 3].tolist()) == [0, 1, 2]
    model = env._simulations.task.body.model
    data = mujoco.MjData(model)
    data.qpos = env._simulations._env.state.data("qpos")[0].numpy()
    mujoco.mj_kinematics(model, data)
    seen = [column(env, observation, f"to_com_{axis}")[3] for axis in "xyz"]
    np.testing.assert_allclose(seen, data.body("block").xpos - data.site("tip").xpos, atol=1e-6)


def test_objects_are_refused_where_they_cannot_be_seen(tmp_path):
    arm = PUSH["arm"](0.25, 0.25)
    keywords = {"steps": 1, "out": tmp_path, "config": QUICK, "threads": 1}
    with pytest.raises(Error, match="none for the task's objects"):
        gnnpolicy.train(arm, task=PUSH["Push"], preset="mlp", **keywords)
    with pytest.raises(Error, match="Did you mean"):
        gnnpolicy.train(arm, task=type("Typo", (PUSH["Push"],), {"objects": "blok"}), **keywords)
    run = gnnpolicy.train(arm, task=PUSH["Push"], **keywords)
    with pytest.raises(Error, match="cannot measure"):
        gnnpolicy.export(run, task=PUSH["Push"], out=tmp_path / "arm.onnx")


def test_eval_and_compare_show_the_success_rate(tmp_path, capsys):
    (tmp_path / "arm.xml").write_text(PUSH["arm"](0.25, 0.25).to_xml())
    (tmp_path / "push.py").write_text(EXAMPLE.read_text().replace("NEAR = 0.03", "NEAR = 9.0"))
    lines = ['bodies = "arm.xml"', 'task.name = "push.py:Push"', "task.length = 5", "seeds = [0]"]
    (tmp_path / "push.toml").write_text("\n".join([*lines, "steps = 1", "[variants.ours]"]))
    result = gnnpolicy.compare(tmp_path / "push.toml", out=tmp_path / "out", jobs=1)
    [variant] = result["variants"]
    assert variant["trained"]["success_rate"] == 1
    assert "trained_success_rate" in (tmp_path / "out" / "table.csv").read_text()
    main(["eval", variant["runs"][0], "--task", f"{tmp_path}/push.py:Push"])
    assert "100%" in capsys.readouterr().out
